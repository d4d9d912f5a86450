#include "audit/reader/skim.h"

#include <cstring>

#include "absl/strings/match.h"
#include "audit/writer/chain.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "base/paths.h"

namespace spawnd::audit {
namespace {

// Its first moment.
std::optional<absl::Time> DayOf(const std::string& path) {
  const std::string name = Basename(path);
  absl::Time day;
  const bool dated =
      FirstSeqOf(name) &&
      absl::ParseTime("%Y-%m-%d.jsonl", name.substr(name.find('-') + 1), &day, nullptr);
  return dated ? std::optional(day) : std::nullopt;
}

// string_view's own search stops at each quote.
size_t OffsetOf(absl::string_view text, absl::string_view key) {
  const void* found =
      text.empty() ? nullptr : memmem(text.data(), text.size(), key.data(), key.size());
  return found == nullptr ? text.size() : static_cast<const char*>(found) - text.data();
}

absl::string_view StringAfter(absl::string_view text, absl::string_view key) {
  text.remove_prefix(std::min(text.size(), OffsetOf(text, key) + key.size()));
  return text.substr(0, text.find('"'));
}

bool HasBrokersLayout(absl::string_view line) {
  return absl::StartsWith(line, R"({"v":1,"seq":)") && absl::EndsWith(line, R"("})");
}

// True if it cannot be read, so that the search reports that.
bool MayEndTorn(const std::string& path) {
  size_t lines = 1;
  const absl::StatusOr<uint64_t> offset = FindLastLines(path, lines);
  LineReader reader(path, offset.value_or(0));
  return !offset.ok() || !reader.Next().ok() || MayBe(reader.line(), "torn");
}

}  // namespace

bool Span::Follows(const std::string& path) const {
  const std::optional<absl::Time> day = DayOf(path);
  return day && *day + absl::Hours(24) <= since;
}

bool Span::Touches(const std::string& path) const {
  return !Follows(path) && DayOf(path).value_or(until) <= until;
}

std::vector<Log> Span::FilesOf(std::vector<Log> logs) const {
  for (Log& log : logs) {
    Log kept;
    for (auto path = log.begin(); path != log.end(); ++path) {
      // A `torn` record stays in the file that it mends, and has the day on which the next began.
      const bool last = path + 1 == log.end();
      const bool borders = Follows(*path) ? last || !Follows(path[1]) : !last && Touches(path[1]);
      if (Touches(*path) || (borders && MayEndTorn(*path))) kept.push_back(*path);
    }
    log = std::move(kept);
  }
  std::erase(logs, Log());
  return logs;
}

std::optional<Skimmed> Skim(absl::string_view line) {
  if (!HasBrokersLayout(line)) return std::nullopt;
  // A caller chooses the keys of its labels. Elsewhere, a quote in its text is escaped.
  constexpr absl::string_view kLabels = R"(,"labels":)";
  const absl::string_view own = line.substr(0, OffsetOf(line, kLabels));
  Skimmed parts = {.time = StringAfter(own, R"(,"time":")"),
                   .event = StringAfter(own, R"(,"event":")"),
                   .spawn_id = StringAfter(own, R"(,"spawn_id":")")};
  if (parts.event == "spawn" || parts.event == "sandbox_end")
    parts.sandbox_id = StringAfter(own, R"(,"sandbox_id":")");
  if (parts.event == "spawn") parts.held = own.substr(OffsetOf(own, R"(,"secrets":)"));
  return parts.event.empty() ? std::nullopt : std::optional(parts);
}

bool IsOlder(absl::string_view line, absl::Time time) {
  absl::Time written;
  return time != absl::InfinitePast() && HasBrokersLayout(line) &&
         absl::ParseTime(absl::RFC3339_full, StringAfter(line, R"(,"time":")"), &written,
                         nullptr) &&
         written < time;
}

}  // namespace spawnd::audit
