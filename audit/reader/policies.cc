#include "audit/reader/policies.h"

#include <algorithm>
#include <map>

#include "absl/time/clock.h"
#include "audit/reader/logs.h"
#include "audit/writer/archive.h"
#include "audit/writer/chain.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::audit {
namespace {

constexpr size_t kMaxArchiveBytes = 256 << 20;

// A `policy` record.
struct Load {
  std::string directory;
  Value fields;
  absl::Time time;
};
using Loads = std::map<std::vector<std::string>, Load>;

std::vector<std::string> VersionKey(const Load& load) {
  std::vector<std::string> key = PolicyKey(load.fields);
  key.push_back(Text(load.fields, "policy"));
  return key;
}

// `latest` gets those in force at `time`, and `later` the first load of each version after it.
absl::Status FindLoads(const std::string& path, absl::Time time, absl::Time end, Loads& latest,
                       Loads& later) {
  for (LineReader reader(path);;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next());
    if (!more) return absl::OkStatus();
    if (!MayBe(reader.line(), "policy") && !MayBe(reader.line(), "prune")) continue;
    const std::optional<Record> record = ParseRecord(reader.line());
    if (!record || !MatchesItsHash(reader.line())) {
      return absl::DataLossError(
          absl::StrCat(path, ":", reader.count(), " is damaged. Run `spawnctl audit verify`."));
    }
    const std::string event = Text(record->fields, "event");
    const absl::Time until = TimeField(record->fields, "until").value_or(time);
    if (event == "prune" && time < until) {
      return absl::OutOfRangeError(absl::StrCat("the log in ", Dirname(path), " is pruned up to ",
                                                TimeText(until),
                                                ". Give a later time, or an older copy of it."));
    }
    const absl::Time loaded = TimeField(record->fields, "load_time").value_or(record->time);
    if (event != "policy" || loaded > end || List(record->fields, "files").empty()) continue;
    const Load load = {Dirname(path), record->fields, loaded};
    if (loaded > time) {
      later.try_emplace(VersionKey(load), load);
      continue;
    }
    Load& known = latest.try_emplace(PolicyKey(load.fields), load).first->second;
    if (known.time <= loaded) known = load;
  }
}

absl::StatusOr<ArchivedPolicy> Retrieve(const Load& load) {
  ArchivedPolicy policy = {.hash = Text(load.fields, "policy"),
                           .host = Text(load.fields, "host"),
                           .load_time = load.time,
                           .system = Field(load.fields, "system") == true,
                           .guards_projects = Field(load.fields, "guards_projects") == true,
                           .owner = Text(Field(load.fields, "caller"), "user"),
                           .home = Text(load.fields, "home")};
  const absl::Status damaged = absl::DataLossError(
      absl::StrCat("the archive of policy ", Quoted(policy.hash), " in ", load.directory,
                   " does not match its hash. Restore it from a copy."));
  if (!IsHash(policy.hash)) return damaged;
  ASSIGN_OR_RETURN(const std::string content,
                   ReadFile(ArchivePath(load.directory, policy.hash), kMaxArchiveBytes));
  const Value archive = Value::parse(content, nullptr, /*allow_exceptions=*/false);
  const Value::array_t& texts = List(archive, "texts");
  const Value::array_t& paths = List(load.fields, "files");
  if (texts.size() != paths.size()) return damaged;
  std::string digests;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (!texts[i].is_string()) return damaged;
    policy.files.push_back({.path = Text(paths[i]), .text = Text(texts[i])});
    digests += Sha256(policy.files.back().text);
  }
  if (Sha256Hex(digests) != policy.hash) return damaged;
  return policy;
}

absl::StatusOr<std::vector<ArchivedPolicy>> PoliciesIn(const std::vector<Log>& logs,
                                                       absl::Time since, absl::Time until) {
  Loads latest;
  Loads later;
  for (const Log& log : logs) {
    for (const std::string& path : log)
      RETURN_IF_ERROR(FindLoads(path, since, until, latest, later));
  }
  if (latest.empty() && later.empty()) {
    return absl::NotFoundError(absl::StrCat("the audit log has no policy that was loaded by ",
                                            TimeText(std::min(until, std::max(since, absl::Now()))),
                                            ". Give a later time."));
  }
  std::vector<ArchivedPolicy> policies;
  for (const auto& [key, load] : latest) {
    later.erase(VersionKey(load));
    ASSIGN_OR_RETURN(policies.emplace_back(), Retrieve(load));
  }
  for (const auto& [key, load] : later) {
    ASSIGN_OR_RETURN(policies.emplace_back(), Retrieve(load));
  }
  std::stable_sort(policies.end() - std::ssize(later), policies.end(),
                   [](const auto& a, const auto& b) { return a.load_time < b.load_time; });
  return policies;
}

}  // namespace

absl::StatusOr<ArchivedPolicy> PolicyOf(const std::string& directory, const Record& record) {
  return Retrieve({directory, record.fields, record.time});
}

absl::StatusOr<absl::Time> ParseTime(absl::string_view text) {
  if (const auto age = ParseDuration(text)) return absl::Now() - *age;
  for (const char* format :
       {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d %H:%M:%E*S%Ez", "%Y-%m-%d%ET%H:%M:%E*S",
        "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d%ET%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    absl::Time time;
    if (absl::ParseTime(format, text, absl::LocalTimeZone(), &time, nullptr)) return time;
  }
  return absl::InvalidArgumentError(
      Quoted(text) +
      " is not a time. Give one such as 2026-03-17, \"2026-03-17 14:30\" or "
      "2026-03-17T14:30:00Z, or an age such as 2h or 7d.");
}

absl::StatusOr<std::vector<ArchivedPolicy>> PoliciesBetween(
    const std::vector<std::string>& directories, absl::Time since, absl::Time until) {
  std::vector<ArchivedPolicy> policies;
  RETURN_IF_ERROR(ReadLogs(directories, [&](const std::vector<Log>& logs) -> absl::Status {
    ASSIGN_OR_RETURN(policies, PoliciesIn(logs, since, until));
    return absl::OkStatus();
  }));
  return policies;
}

}  // namespace spawnd::audit
