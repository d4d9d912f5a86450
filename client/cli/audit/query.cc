#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "audit/reader/policies.h"
#include "audit/reader/skim.h"
#include "audit/reader/survey.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/audit/places.h"
#include "client/cli/audit/printer.h"
#include "client/cli/audit/secret_matcher.h"
#include "client/cli/audit/stream.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

using audit::Field;
using audit::Text;
using audit::Value;

constexpr const char* kEvents[] = {
    "spawn",         "exit",        "refusal",  "denied",     "notice",       "signature",
    "sandbox_start", "sandbox_end", "share",    "home_reset", "home_restore", "guard_restore",
    "connect",       "use",         "logout",   "reload",     "policy",       "suppressed",
    "prune",         "torn",        "question", "answer"};

bool HasLabel(const Value& fields, const std::string& wanted) {
  const size_t equals = wanted.find('=');
  const Value& value = Field(Field(fields, "labels"), wanted.substr(0, equals));
  return !value.is_null() &&
         (equals == std::string::npos || Text(value) == wanted.substr(equals + 1));
}

bool IsCaller(const Value& caller, const std::vector<std::string>& wanted) {
  return absl::c_any_of(std::array{"user", "uid", "parent"}, [&](const char* key) {
    return caller.contains(key) && absl::c_linear_search(wanted, Text(caller, key));
  });
}

class Filter {
 public:
  Filter(const AuditFlags& flags, SecretMatcher& secrets, const audit::Span& span)
      : flags_(flags), secrets_(secrets), span_(span) {}

  bool Passes(const audit::Record& record) {
    // The survey has told what is left of those before.
    return record.time >= span_.since && IsWanted(record.fields) && record.time <= span_.until &&
           IsWantedEvent(record.fields);
  }

  bool PassesEarlier(const Value& spawn, bool running) {
    if (!IsWanted(spawn)) return false;
    if (!running) running_.erase(IdIn(spawn, "spawn_id"));
    if (spawn.contains("sandbox_id")) sandboxes_.insert(IdIn(spawn, "sandbox_id"));
    return IsWantedEvent(spawn);
  }

 private:
  static std::string IdIn(const Value& fields, const char* key) {
    constexpr size_t kMaxIdBytes = 64;
    return Text(fields, key).substr(0, kMaxIdBytes);
  }

  bool IsWantedEvent(const Value& fields) const {
    return flags_.events.empty() || absl::c_linear_search(flags_.events, Text(fields, "event"));
  }

  bool IsWanted(const Value& fields) {
    return (flags_.profiles.empty() || AnyGlobMatches(flags_.profiles, Text(fields, "profile"))) &&
           (flags_.callers.empty() || IsCaller(Field(fields, "caller"), flags_.callers)) &&
           IsOfWantedSpawn(fields);
  }

  bool IsOfWantedSpawn(const Value& fields) {
    constexpr size_t kMaxRunning = 16384;
    if (flags_.secrets.empty() && flags_.labels.empty()) return true;
    const std::string event = Text(fields, "event");
    const std::string id = IdIn(fields, "spawn_id");
    const bool has_labels =
        absl::c_all_of(flags_.labels, std::bind_front(HasLabel, std::cref(fields)));
    // Its spawn's record may have been pruned.
    if (event == "exit")
      return running_.erase(id) + running_long_.erase(id) > 0 ||
             (has_labels && flags_.secrets.empty());
    if (event == "sandbox_end") return sandboxes_.erase(IdIn(fields, "sandbox_id")) > 0;
    // A denial, a notice or a signature has the labels of its spawn.
    const bool labelled = running_.contains(id) || running_long_.contains(id) || has_labels;
    const bool wanted = labelled && (flags_.secrets.empty() || secrets_.Matches(fields));
    if (wanted && event == "spawn") {
      // Spawns of a killed broker never exit, so the oldest are forgotten.
      if (running_.size() == kMaxRunning) running_long_ = std::exchange(running_, {});
      running_.insert(id);
    }
    return wanted;
  }

  const AuditFlags& flags_;
  SecretMatcher& secrets_;
  const audit::Span span_;
  std::set<std::string> running_;
  std::set<std::string> running_long_;
  std::set<std::string> sandboxes_;  // Of the earlier spawns.
};

absl::Status PrintEarlier(const std::vector<audit::EarlierSpawn>& spawns, Filter& filter,
                          RecordStream& stream, RecordPrinter& printer) {
  for (const audit::EarlierSpawn& spawn : spawns) {
    audit::LineReader reader(*spawn.path, spawn.offset);
    const std::optional<audit::Record> record =
        reader.Next().value_or(false) ? audit::ParseRecord(reader.line()) : std::nullopt;
    if (!record) {
      stream.Skip(absl::StrCat("cannot read the spawn at byte ", spawn.offset, " of ", *spawn.path,
                               ". Run `spawnctl audit verify`."));
    } else if (filter.PassesEarlier(record->fields, spawn.running)) {
      RETURN_IF_ERROR(
          printer.Write(printer.Format(*record, reader.line(),
                                       spawn.running ? "(had not ended by --since)"
                                                     : "(its sandbox had not ended by --since)")));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<int> Query(const Arguments& arguments) {
  const AuditFlags& flags = arguments.audit;
  for (const std::string& event : flags.events) {
    if (absl::c_linear_search(kEvents, event)) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no event ", Quoted(event), ". Give one of ", absl::StrJoin(kEvents, ", "), "."));
  }
  ASSIGN_OR_RETURN(const absl::Time since,
                   flags.since ? audit::ParseTime(*flags.since) : absl::InfinitePast());
  ASSIGN_OR_RETURN(const absl::Time until,
                   flags.until ? audit::ParseTime(*flags.until) : absl::InfiniteFuture());
  if (since > until) return absl::InvalidArgumentError("--since is after --until. Swap them.");
  ASSIGN_OR_RETURN(const std::vector<std::string> places, AuditDirectories(arguments));
  ASSIGN_OR_RETURN(const std::vector<audit::Log> logs, audit::FindLogs(places));

  const audit::Span span = {since, until};
  RecordStream stream(since);
  RecordPrinter printer(arguments.global.json);
  SecretMatcher secrets(flags.secrets);
  Filter filter(flags, secrets, span);
  if (!flags.secrets.empty() || (!flags.labels.empty() && flags.since)) {
    const auto skip = [&stream](absl::string_view why) { stream.Skip(why); };
    const std::vector<audit::EarlierSpawn> earlier = audit::Survey(
        logs, span,
        [&](const std::string& path, const audit::Record& record) {
          if (const absl::Status learnt = secrets.Learn(path, record); !learnt.ok())
            skip(learnt.message());
        },
        skip);
    secrets.Settle();
    RETURN_IF_ERROR(PrintEarlier(earlier, filter, stream, printer));
  }
  RETURN_IF_ERROR(stream.Add(span.FilesOf(logs)));
  RETURN_IF_ERROR(stream.Drain([&](const audit::Record& record, absl::string_view line) {
    return filter.Passes(record) ? printer.Print(record, line) : absl::OkStatus();
  }));
  RETURN_IF_ERROR(printer.Flush());
  RETURN_IF_ERROR(secrets.CheckKnown());
  return stream.skipped_any() ? kExitFindings : 0;
}

}  // namespace

int AuditQueryCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Query(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
