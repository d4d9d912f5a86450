// spawnctl policy diff: needs no broker, and runs no secret command.

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/json.h"
#include "client/cli/policy/common.h"

namespace spawnd::cli {
namespace {

using policy::Change;
using policy::Review;
using Direction = Change::Direction;

size_t Count(const std::vector<Change>& changes, Direction direction) {
  return absl::c_count_if(changes, [&](const Change& each) { return each.direction == direction; });
}

Json ToJson(const Review& old, const Review& now, const std::vector<Change>& changes) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json list = Json::array();
  for (const Change& change : changes) {
    list.push_back({{"direction", NameOf(change.direction)},
                    {"profile", or_null(change.profile)},
                    {"inherited_from", or_null(change.base)},
                    {"caller", or_null(change.caller)},
                    {"key", or_null(change.key)},
                    {"message", ToUtf8(change.message)},
                    {"policy", change.in_old ? "old" : "new"},
                    {"file", ToUtf8(change.place.file)},
                    {"line", change.place.line}});
  }
  return {{"old_path", ToUtf8(old.path())},
          {"new_path", ToUtf8(now.path())},
          {"widens", Count(changes, Direction::kWidens) > 0},
          {"changes", std::move(list)},
          {"skipped", now.skipped()}};
}

// One change for all that come from one line of a base.
std::vector<Change> WithHeirsMerged(const std::vector<Change>& changes) {
  constexpr size_t kMaxNamed = 12;
  std::vector<Change> merged;
  std::vector<policy::Strings> heirs;
  std::map<std::tuple<std::string, std::string, std::string>, size_t> rows;
  for (const Change& change : changes) {
    const std::string& source = change.base.empty() ? change.profile : change.base;
    const auto [entry, is_new] = rows.try_emplace({source, change.key, change.gist}, merged.size());
    // What widens comes first, so a later one that is neutral is of a profile that nobody may use.
    const bool differs = !is_new && merged[entry->second].direction != change.direction;
    if (is_new || source.empty() || (differs && change.direction != Direction::kNeutral)) {
      entry->second = merged.size();
      merged.push_back(change);
      merged.back().profile = source;
      heirs.emplace_back();
    }
    Change& row = merged[entry->second];
    if (change.base.empty()) {
      row.place = change.place;
      row.in_old = change.in_old;
    } else if (row.direction == change.direction) {
      heirs[entry->second].push_back(change.profile);
    }
  }
  for (size_t i = 0; i < merged.size(); ++i) {
    const size_t count = heirs[i].size();
    if (count == 0) continue;
    heirs[i].resize(std::min(count, kMaxNamed));
    if (merged[i].direction != Direction::kNeutral) merged[i].message = merged[i].gist;
    absl::StrAppend(&merged[i].message, " (inherited by ", absl::StrJoin(heirs[i], ", "),
                    count > kMaxNamed ? absl::StrCat(" and ", count - kMaxNamed, " more") : "",
                    ")");
  }
  return merged;
}

// An include by a full path leads both versions to the same files, so no change there can show.
absl::Status CheckIncludes(const Review& old, const Review& now) {
  if (Dirname(NormalizePath(old.path())) == Dirname(NormalizePath(now.path()))) {
    return absl::OkStatus();
  }
  for (const std::string& pattern : now.policy().include_patterns) {
    if (!absl::c_linear_search(old.policy().include_patterns, pattern)) continue;
    if (now.offline()) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot compare ", Printable(pattern),
                       ": both policies include it from this machine. Include it by a path that "
                       "starts at the policy's directory."));
    }
    now.Skip(absl::StrCat("changes in ", Printable(pattern), ": both policies include it"));
  }
  return absl::OkStatus();
}

absl::StatusOr<int> Diff(const Arguments& arguments) {
  if (arguments.operand.empty() || arguments.policy.new_file.empty()) {
    return absl::InvalidArgumentError("a policy's name is empty. Name two files.");
  }
  ASSIGN_OR_RETURN(const std::string old_path, PolicyPath(arguments, arguments.operand));
  ASSIGN_OR_RETURN(const std::string new_path, PolicyPath(arguments, arguments.policy.new_file));
  ASSIGN_OR_RETURN(policy::ReviewOptions options, ReviewOptionsFor(arguments, new_path));
  ASSIGN_OR_RETURN(const policy::ReviewOptions of_old, ReviewOptionsFor(arguments, old_path));
  options.system |= of_old.system;
  ASSIGN_OR_RETURN(const std::unique_ptr<Review> now, Review::Load(new_path, options));
  options.directory = Dirname(NormalizePath(new_path));
  ASSIGN_OR_RETURN(const std::unique_ptr<Review> old, Review::Load(old_path, options));
  RETURN_IF_ERROR(CheckIncludes(*old, *now));

  const std::vector<Change> changes = policy::ChangesBetween(*old, *now);
  const int code = arguments.global.json ? ReportJson(ToJson(*old, *now, changes))
                                         : Report(ChangesText(*old, *now, changes));
  return code == 0 && Count(changes, Direction::kWidens) > 0 ? kExitFindings : code;
}

}  // namespace

const char* NameOf(Direction direction) {
  if (direction == Direction::kNeutral) return "neutral";
  return direction == Direction::kWidens ? "widens" : "narrows";
}

std::string ChangesText(const Review& old, const Review& now, const std::vector<Change>& all) {
  const std::vector<Change> changes = WithHeirsMerged(all);
  if (changes.empty()) return Paint(Tone::kGood, "No change in access.") + "\n" + SkippedText(now);
  Rows rows = {{"CHANGE", "WHO", "KEY", "WHERE", "WHAT"}};
  for (const Change& change : changes) {
    const std::string where =
        change.in_old ? "old " + Where(old, change.place) : Where(now, change.place);
    rows.push_back({NameOf(change.direction), change.profile + change.caller,
                    change.key.empty() ? "-" : change.key, change.place.line == 0 ? "-" : where,
                    change.message});
  }
  const auto tone = [&changes](size_t row, size_t column) {
    const Direction direction = changes[row - 1].direction;
    if (column == 3 || direction == Direction::kNeutral) return Tone::kDim;
    if (column != 0) return Tone::kPlain;
    return direction == Direction::kWidens ? Tone::kBad : Tone::kGood;
  };
  const size_t widening = Count(changes, Direction::kWidens);
  return absl::StrCat(
      Table(rows, tone), "\n",
      widening > 0 ? Paint(Tone::kBad, "Access widens:") : Paint(Tone::kGood, "Nothing widens:"),
      " ", widening, " widening, ", Count(changes, Direction::kNarrows), " narrowing, ",
      Count(changes, Direction::kNeutral), " neutral.\n", SkippedText(now));
}

int PolicyDiffCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Diff(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
