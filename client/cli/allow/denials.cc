// spawnctl denials: recent refusals from the audit log, each with what would allow it.

#include <sys/stat.h>

#include <map>
#include <set>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "audit/reader/logs.h"
#include "audit/reader/policies.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/allow/hosts.h"
#include "client/cli/allow/user_tools.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/edit/policy_editor.h"
#include "client/cli/json.h"
#include "policy/model/parse/values/values.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

// Like refusals, merged.
struct Denial {
  std::string policy;  // The main file, or "" for the built-in policy.
  std::string profile;
  std::string reason;
  std::optional<policy::HostRule> entry;  // What network.allow lacked, or network.deny had.
  std::string message;                    // The latest.
  bool quiet = false;
  size_t count = 0;
  absl::Time first = absl::InfiniteFuture();
  absl::Time last = absl::InfinitePast();
  bool allowed_now = false;
  std::string command;
};

std::optional<policy::HostRule> EntryOf(const audit::Value& fields) {
  const std::string reason = audit::Text(fields, "reason");
  const bool address = reason == "ADDRESS_NOT_ALLOWED";
  if (!address && reason != "HOST_NOT_ALLOWED" && reason != "HOST_DENIED") return std::nullopt;
  const std::optional<std::string> host =
      policy::CanonicalHost(audit::Text(fields, address ? "remote_address" : "remote_host"));
  int port = 0;
  if (!policy::ParsePort(audit::Text(fields, "remote_port"), port) || port == 80 || port == 443) {
    port = 0;
  }
  return host ? std::optional(policy::HostRule{.host = *host, .port = port}) : std::nullopt;
}

// The logs of the broker that `run` would use, and of this user's private ones.
absl::StatusOr<std::vector<std::string>> LogDirectories(const GlobalOptions& global) {
  std::set<std::string> states = {global.state_dir};
  if (global.state_dir.empty()) {
    states.clear();
    const bool named = !global.socket.empty() || !VariableOf("SPAWND_SOCKET").empty();
    if (!named || !global.policy.empty()) states.insert(RealPath(UserPlaces().state_dir));
    const absl::StatusOr<Client> client = ConnectToRunning(global);
    const absl::StatusOr<v1::ListResponse> list = client.ok() ? client->List() : client.status();
    if (list.ok()) states.insert(RealPath(list->broker().state_dir()));
    if (states.empty()) return list.status();
  }
  std::vector<std::string> directories;
  absl::Status closed;
  for (const std::string& state : states) {
    const std::string directory = JoinPath(state, "audit");
    if (access(directory.c_str(), R_OK | X_OK) == 0) {
      directories.push_back(directory);
    } else if (errno != ENOENT) {
      closed = absl::PermissionDeniedError(absl::StrCat(
          ErrnoError("cannot read ", directory).message(), ". Run this as the broker's user."));
    }
  }
  if (directories.empty()) RETURN_IF_ERROR(closed);
  Complain(closed.message());
  return directories;
}

class Tally {
 public:
  Tally(std::string profile, absl::Time since) : profile_(std::move(profile)), since_(since) {}

  absl::Status Read(const std::vector<audit::Log>& logs) {
    denials_.clear();
    unlisted_ = 0;
    for (const audit::Log& log : logs) {
      for (const std::string& path : log) RETURN_IF_ERROR(ReadOne(path));
    }
    return absl::OkStatus();
  }

  // The latest comes last.
  std::vector<Denial> Sorted() const {
    std::vector<Denial> all;
    all.reserve(denials_.size());
    for (const auto& [key, denial] : denials_) all.push_back(denial);
    absl::c_stable_sort(all, [](const Denial& a, const Denial& b) { return a.last < b.last; });
    return all;
  }

  size_t unlisted() const { return unlisted_; }

 private:
  absl::Status ReadOne(const std::string& path) {
    struct stat info;
    if (stat(path.c_str(), &info) == 0 && absl::FromTimeT(info.st_mtime + 2) < since_) {
      return absl::OkStatus();
    }
    audit::LineReader reader(path);
    while (true) {
      ASSIGN_OR_RETURN(const bool more, reader.Next());
      if (!more) return absl::OkStatus();
      const auto may_be = [&reader](const char* event) {
        return audit::MayBe(reader.line(), event);
      };
      if (!may_be("denied") && !may_be("refusal") && !may_be("policy")) continue;
      if (const std::optional<audit::Record> record = audit::ParseRecord(reader.line()))
        Add(*record);
    }
  }

  void Add(const audit::Record& record) {
    const audit::Value& fields = record.fields;
    const std::string event = audit::Text(fields, "event");
    if (event == "policy" && !audit::List(fields, "files").empty()) {
      paths_[audit::Text(fields, "policy")] = audit::Text(audit::List(fields, "files")[0]);
    }
    const std::string profile = audit::Text(fields, "profile");
    if ((event != "denied" && event != "refusal") || record.time < since_ ||
        (!profile_.empty() && profile != profile_)) {
      return;
    }
    const auto path = paths_.find(audit::Text(fields, "policy"));
    const Denial one = {.policy = path == paths_.end() ? "" : path->second,
                        .profile = profile,
                        .reason = audit::Text(fields, "reason"),
                        .entry = EntryOf(fields),
                        .message = audit::Text(fields, "message")};
    if (denials_.size() >= 2 * kMaxListed) ForgetOldest();
    const policy::Strings key = {one.policy, profile, one.reason,
                                 one.entry ? one.entry->ToString() : one.message};
    Denial& denial = denials_.try_emplace(key, one).first->second;
    denial.message = one.message;
    denial.quiet = audit::Text(fields, "quiet") == "true";
    ++denial.count;
    denial.first = std::min(denial.first, record.time);
    denial.last = std::max(denial.last, record.time);
  }

  // A worker can ask for any number of names.
  void ForgetOldest() {
    const absl::Time middle = Sorted()[kMaxListed - 1].last;
    unlisted_ +=
        std::erase_if(denials_, [middle](const auto& each) { return each.second.last <= middle; });
  }

  static constexpr size_t kMaxListed = 1000;
  const std::string profile_;
  const absl::Time since_;
  std::map<std::string, std::string> paths_;  // By the policy's hash.
  std::map<policy::Strings, Denial> denials_;
  size_t unlisted_ = 0;
};

// Compares a refused host with the policy as it is now.
class Adviser {
 public:
  explicit Adviser(const Arguments& arguments) : arguments_(arguments) {
    Arguments plain;
    usual_ = RealPath(PolicyInUse(plain).value_or("/"));
  }

  void Advise(Denial& denial) {
    if (!denial.entry || denial.policy.empty() || !policy::IsProfileName(denial.profile)) return;
    const std::string entry = denial.entry->ToString();
    if (const policy::Profile* profile = ProfileOf(denial)) {
      const policy::Network& network = profile->network;
      if (const policy::HostRule* rule = DenierOf(network, *denial.entry)) {
        denial.message =
            absl::StrCat("Take ", Quoted(rule->ToString()), " out of its network.deny.");
        return;
      }
      denial.allowed_now = network.mode == policy::Network::Mode::kHost ||
                           (network.mode == policy::Network::Mode::kProxy &&
                            OpensAllOf(network.allow, *denial.entry));
    }
    if (denial.allowed_now) return;
    const GlobalOptions& global = arguments_.global;
    denial.command = "spawnctl allow";
    const auto add = [&denial](const char* option, const std::string& value) {
      if (!value.empty()) absl::StrAppend(&denial.command, " ", option, " ", ShellWord(value));
    };
    add("--socket", global.socket);
    if (global.socket.empty() && RealPath(denial.policy) != usual_) add("--policy", denial.policy);
    add("--state-dir", global.state_dir);
    add("-p", denial.profile);
    // A worker chooses the name, which could look like an option.
    absl::StrAppend(&denial.command, entry.starts_with('-') ? " -- " : " ", ShellWord(entry));
  }

 private:
  const policy::Profile* ProfileOf(const Denial& denial) {
    const auto [known, is_new] = policies_.try_emplace(denial.policy);
    if (is_new) {
      known->second = policy::LoadPolicy(denial.policy,
                                         {.home = HomeDirectory(), .system = true, .offline = true})
                          .value_or(policy::Policy());
    }
    const auto found = known->second.profiles.find(denial.profile);
    return found == known->second.profiles.end() ? nullptr : &found->second;
  }

  const Arguments& arguments_;
  std::string usual_;  // The policy that `allow` edits if it is told of none.
  std::map<std::string, policy::Policy> policies_;
};

std::string DenialsText(const std::vector<Denial>& denials) {
  Rows rows = {{"LAST", "COUNT", "PROFILE", "REFUSED", "TO ALLOW IT"}};
  for (const Denial& denial : denials) {
    rows.push_back({absl::FormatTime("%Y-%m-%dT%H:%M:%S%Ez", denial.last, absl::LocalTimeZone()),
                    absl::StrCat(denial.count), denial.profile.empty() ? "-" : denial.profile,
                    (denial.entry ? denial.entry->ToString() : denial.reason) +
                        (denial.quiet ? " (quiet)" : ""),
                    denial.allowed_now       ? "allowed now"
                    : denial.command.empty() ? denial.message
                                             : denial.command});
  }
  return Table(rows, [&denials](size_t row, size_t column) {
    return column == 0 || denials[row - 1].allowed_now ? Tone::kDim : Tone::kPlain;
  });
}

Json DenialsJson(const std::vector<Denial>& denials) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const auto time = [](absl::Time when) {
    return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", when, absl::UTCTimeZone());
  };
  Json list = Json::array();
  for (const Denial& denial : denials) {
    list.push_back({{"policy", or_null(denial.policy)},
                    {"profile", denial.profile},
                    {"reason", denial.reason},
                    {"host", or_null(denial.entry ? denial.entry->ToString() : "")},
                    {"quiet", denial.quiet},
                    {"count", denial.count},
                    {"first", time(denial.first)},
                    {"last", time(denial.last)},
                    {"allowed_now", denial.allowed_now},
                    {"command", or_null(denial.command)},
                    {"message", denial.message}});
  }
  return list;
}

absl::StatusOr<int> Denials(const Arguments& arguments) {
  RETURN_IF_ERROR(CheckNotInSandbox());
  const std::string age = arguments.audit.since.value_or("1d");
  ASSIGN_OR_RETURN(const absl::Time since, audit::ParseTime(age));
  ASSIGN_OR_RETURN(const std::vector<std::string> places, LogDirectories(arguments.global));
  Tally tally(arguments.profile, since);
  if (!places.empty()) {
    const absl::Status read =
        audit::ReadLogs(places, [&tally](const auto& logs) { return tally.Read(logs); });
    if (!absl::IsNotFound(read)) RETURN_IF_ERROR(read);
  }
  std::vector<Denial> denials = tally.Sorted();
  if (const std::string& only = arguments.global.policy; !only.empty()) {
    ASSIGN_OR_RETURN(const std::string path, AbsolutePath(only));
    std::erase_if(denials, [real = RealPath(path)](const Denial& denial) {
      return RealPath(denial.policy) != real;
    });
  }
  Adviser adviser(arguments);
  for (Denial& denial : denials) adviser.Advise(denial);
  if (tally.unlisted() > 0) {
    Complain(absl::StrCat(tally.unlisted(), " older ones are left out. `spawnctl audit query ",
                          "--event denied` lists them all."));
  }
  if (arguments.global.json) return ReportJson({{"denials", DenialsJson(denials)}});
  if (!denials.empty()) return Report(DenialsText(denials));
  return Report(absl::StrCat("nothing was refused ",
                             arguments.audit.since ? "since " + Printable(age) : "in the last day",
                             "\n"));
}

}  // namespace

int DenialsCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Denials(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
