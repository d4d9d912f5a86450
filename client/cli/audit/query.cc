#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "audit/reader/policies.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/audit/places.h"
#include "client/cli/audit/printer.h"
#include "client/cli/audit/stream.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

using audit::Field;
using audit::List;
using audit::Text;
using audit::Value;

constexpr const char* kEvents[] = {"spawn",   "exit",       "refusal",       "denied",
                                   "notice",  "signature",  "sandbox_start", "sandbox_end",
                                   "share",   "home_reset", "home_restore",  "guard_restore",
                                   "connect", "use",        "logout",        "reload",
                                   "policy",  "suppressed", "prune",         "torn"};

// Whether the spawn, signature or use could be of a secret that goes by one of some names.
class SecretMatcher {
 public:
  explicit SecretMatcher(const std::vector<std::string>& given) {
    for (const std::string& word : given) {
      const std::string path =
          NormalizePath(IsWithin(word, "~") ? Rebase(word, "~", HomeDirectory())
                                            : AbsolutePath(word).value_or(word));
      names_.insert({word, path, path + ".pub", "credential:" + word, "command:" + word,
                     "file:" + path, "logins." + word, "login:" + word});
      if (word == "aws" || word == "AWS_ACCESS_KEY_ID") names_.insert("AWS_SECRET_ACCESS_KEY");
      any_key_ |= word.starts_with("SHA256:");
    }
    names_.erase("");
  }

  bool Matches(const Value& fields) {
    if (fields.contains("secret") || Text(fields, "event") == "logout")
      return Describes(fields) || Names(Field(fields, "secret"));
    // A use does not say where its file's links lead, and the spawn before it does.
    for (const Value& secret : List(fields, "secrets")) {
      const auto names = [this](const Value& value) { return Names(value); };
      if (secret.contains("source") && absl::c_any_of(List(secret, "files"), names))
        names_.insert(Text(secret, "source"));
    }
    const Value& agent = Field(fields, "ssh_agent");
    const Value& login = Field(fields, "login");
    // A forwarded agent offers whatever keys it has.
    return Names(Field(fields, "key")) || Describes(agent) || Describes(login) ||
           (any_key_ && Text(agent, "mode") == "forward") ||
           (!login.is_null() && Names(Field(fields, "target"))) ||
           absl::c_any_of(List(fields, "secrets"), [this](const Value& s) { return Describes(s); });
  }

 private:
  bool Names(const Value& value) const { return names_.contains(Text(value)); }

  bool Describes(const Value& held) const {
    const auto names = [this](const Value& value) { return Names(value); };
    return !held.is_null() &&
           (names(Field(held, "name")) || names(Field(held, "id")) ||
            names(Field(held, "source")) || absl::c_any_of(List(held, "files"), names) ||
            absl::c_any_of(List(held, "keys"), names));
  }

  std::set<std::string> names_;
  bool any_key_ = false;
};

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
  Filter(const AuditFlags& flags, absl::Time since, absl::Time until)
      : flags_(flags), secrets_(flags.secrets), since_(since), until_(until) {}

  bool Passes(const audit::Record& record) {
    const Value& fields = record.fields;
    const std::string event = Text(fields, "event");
    if (record.time >= since_ && !earlier_) earlier_ = Running();
    return (flags_.profiles.empty() || AnyGlobMatches(flags_.profiles, Text(fields, "profile"))) &&
           (flags_.callers.empty() || IsCaller(Field(fields, "caller"), flags_.callers)) &&
           IsOfWantedSpawn(fields, event) && record.time >= since_ && record.time <= until_ &&
           (flags_.events.empty() || absl::c_linear_search(flags_.events, event));
  }

  // How many spawns with the secret or label had begun, and not ended, at the first time wanted.
  size_t earlier() const { return earlier_.value_or(Running()); }

 private:
  size_t Running() const { return running_.size() + running_long_.size(); }

  bool IsOfWantedSpawn(const Value& fields, const std::string& event) {
    constexpr size_t kMaxRunning = 16384;
    constexpr size_t kMaxIdBytes = 64;
    if (flags_.secrets.empty() && flags_.labels.empty()) return true;
    const std::string id = Text(fields, "spawn_id").substr(0, kMaxIdBytes);
    if (event == "exit") return running_.erase(id) + running_long_.erase(id) > 0;
    // A denial, a notice or a signature has the labels of its spawn.
    const bool labelled =
        running_.contains(id) || running_long_.contains(id) ||
        absl::c_all_of(flags_.labels, std::bind_front(HasLabel, std::cref(fields)));
    const bool wanted = labelled && (flags_.secrets.empty() || secrets_.Matches(fields));
    if (wanted && event == "spawn") {
      // Spawns of a killed broker never exit, so the oldest are forgotten.
      if (running_.size() == kMaxRunning) running_long_ = std::exchange(running_, {});
      running_.insert(id);
    }
    return wanted;
  }

  const AuditFlags& flags_;
  SecretMatcher secrets_;
  const absl::Time since_;
  const absl::Time until_;
  std::set<std::string> running_;
  std::set<std::string> running_long_;
  std::optional<size_t> earlier_;
};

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

  Filter filter(flags, since, until);
  RecordPrinter printer(arguments.global.json);
  RecordStream stream;
  RETURN_IF_ERROR(stream.Add(logs));
  RETURN_IF_ERROR(stream.Drain([&](const audit::Record& record, absl::string_view line) {
    return filter.Passes(record) ? printer.Print(record, line) : absl::OkStatus();
  }));
  RETURN_IF_ERROR(printer.Flush());
  if (filter.earlier() > 0) {
    Complain(absl::StrCat("matching spawns that began before --since and had not ended by then: ",
                          filter.earlier(), ". Give an earlier time to see them."));
  }
  return stream.skipped_any() ? kExitFindings : 0;
}

}  // namespace

int AuditQueryCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Query(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
