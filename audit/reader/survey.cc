#include "audit/reader/survey.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "audit/writer/chain.h"
#include "audit/writer/lines.h"

namespace spawnd::audit {
namespace {

// The spawns and named sandboxes that have begun and not ended.
class Unended {
 public:
  void Add(const Skimmed& record, const std::string& path, uint64_t offset) {
    if (record.event == "spawn") {
      const std::string sandbox(record.sandbox_id);
      spawns_[std::string(record.spawn_id)] = {{std::string(record.time), &path, offset}, sandbox};
      if (!sandbox.empty()) sandboxes_.try_emplace(sandbox);
    } else if (record.event == "sandbox_end") {
      sandboxes_.erase(std::string(record.sandbox_id));
    } else if (record.event == "exit") {
      const auto ended = spawns_.extract(std::string(record.spawn_id));
      const auto home = ended.empty() ? sandboxes_.end() : sandboxes_.find(ended.mapped().second);
      if (home != sandboxes_.end()) home->second.emplace_back(ended.mapped().first).running = false;
    }
  }

  std::vector<EarlierSpawn> Sorted() const {
    std::vector<EarlierSpawn> all;
    for (const auto& [id, spawn] : spawns_) {
      if (spawn.second.empty() || sandboxes_.contains(spawn.second)) all.push_back(spawn.first);
    }
    for (const auto& [id, ended] : sandboxes_) all.insert(all.end(), ended.begin(), ended.end());
    std::sort(all.begin(), all.end(), [](const EarlierSpawn& a, const EarlierSpawn& b) {
      return std::tie(a.time, *a.path, a.offset) < std::tie(b.time, *b.path, b.offset);
    });
    return all;
  }

 private:
  std::map<std::string, std::pair<EarlierSpawn, std::string>> spawns_;  // With its sandbox's id.
  std::map<std::string, std::vector<EarlierSpawn>> sandboxes_;          // With its ended spawns.
};

struct Surveyor {
  void Read(const std::string& path) {
    const bool old = span.Follows(path);
    const bool searched = span.Touches(path);
    for (LineReader reader(path);;) {
      const uint64_t offset = reader.offset();
      const absl::StatusOr<bool> more = reader.Next();
      if (!more.ok() && !searched && !WasPruned(more.status(), path)) skip(more.status().message());
      if (!more.value_or(false)) return;
      if (!Take(reader, old, path, offset) && !searched) {
        skip(absl::StrCat(path, ":", reader.count(),
                          " is not a record. Run `spawnctl audit verify`."));
      }
    }
  }

  // False if the line is damaged.
  bool Take(const LineReader& reader, bool old, const std::string& path, uint64_t offset) {
    const std::optional<Skimmed> parts = Skim(reader.line());
    if (parts && parts->event != "policy" && (parts->event != "spawn" || WasSeen(parts->held))) {
      if (old || IsOlder(reader.line(), span.since)) unended.Add(*parts, path, offset);
      return true;
    }
    const std::optional<Record> record = ParseRecord(reader.line());
    if (!record) return false;
    const std::string event = Text(record->fields, "event");
    if (event == "policy" || event == "spawn") learn(path, *record);
    if (parts && !parts->held.empty()) Remember(parts->held);
    if (record->time < span.since) {
      unended.Add({TimeText(record->time), event, Text(record->fields, "spawn_id"),
                   Text(record->fields, "sandbox_id")},
                  path, offset);
    }
    return true;
  }

  bool WasSeen(absl::string_view held) const { return seen.contains(std::string(held)); }

  void Remember(absl::string_view held) {
    constexpr size_t kMostRemembered = 4096;
    if (seen.size() == kMostRemembered) seen.clear();
    seen.emplace(held);
  }

  const Span& span;
  absl::FunctionRef<void(const std::string&, const Record&)> learn;
  absl::FunctionRef<void(absl::string_view)> skip;
  Unended unended;
  std::set<std::string> seen;
};

}  // namespace

std::vector<EarlierSpawn> Survey(
    const std::vector<Log>& logs, const Span& span,
    absl::FunctionRef<void(const std::string& path, const Record&)> learn,
    absl::FunctionRef<void(absl::string_view why)> skip) {
  Surveyor surveyor = {span, learn, skip};
  for (const Log& log : logs) {
    for (const std::string& path : log) surveyor.Read(path);
  }
  return surveyor.unended.Sorted();
}

}  // namespace spawnd::audit
