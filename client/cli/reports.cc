// The commands that make one call: profiles, describe, ps, status, kill, stop, reload, share, home
// and guard.

#include <csignal>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/every_broker.h"
#include "client/cli/json.h"
#include "client/cli/message_json.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {
namespace {

absl::StatusOr<int> ReportMessage(const google::protobuf::Message& message) {
  ASSIGN_OR_RETURN(const Json json, ToJson(message));
  return ReportJson(json);
}

// A row for each value that is set, under its dotted key; and one for each table in a list.
void Flatten(const std::string& key, const Json& value, Rows& rows) {
  if (value.is_object()) {
    for (const auto& member : value.items()) {
      Flatten(absl::StrCat(key, key.empty() ? "" : ".", member.key()), member.value(), rows);
    }
  } else if (value.is_array() && !value.empty() && value[0].is_object()) {
    for (const Json& element : value) rows.push_back({key, element.dump()});
  } else if (!(value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty())) {
    rows.push_back({key, value.is_string() ? value.get<std::string>() : value.dump()});
  }
}

int ReportFields(const Json& json, const Arguments& arguments) {
  if (arguments.global.json) return ReportJson(json);
  Rows rows;
  Flatten("", json, rows);
  return Report(Table(rows));
}

absl::StatusOr<v1::DescribeResponse> Describe(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  return client.Describe(arguments.operand);
}

// The protocol's JSON leaves out a duration that is not set, and has 0 or "" for the others.
void ShowUnsetAsNull(Json& profile) {
  Json& limits = profile["limits"];
  limits.emplace("timeout", nullptr);
  limits.emplace("idle", nullptr);
  for (const char* key : {"concurrent", "memory_bytes", "cpus", "processes", "tmp_bytes"}) {
    if (limits[key] == 0 || limits[key] == "0") limits[key] = nullptr;
  }
  if (profile.value("run_as", "").empty()) profile["run_as"] = nullptr;
  for (Json& secret : profile["secrets"]) secret.emplace("cache", nullptr);
}

std::string OrDash(const std::string& cell) { return cell.empty() ? "-" : cell; }

std::string Age(const google::protobuf::Timestamp& since) {
  return absl::FormatDuration(absl::Seconds(absl::ToUnixSeconds(absl::Now()) - since.seconds()));
}

// As --publish takes them.
std::string Ports(const google::protobuf::RepeatedPtrField<v1::PublishedPort>& published) {
  return OrDash(absl::StrJoin(published, ",", [](std::string* out, const v1::PublishedPort& one) {
    absl::StrAppend(out, one.host_port(), ":", one.port());
  }));
}

absl::StatusOr<int> Profiles(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::DescribeResponse response, Describe(arguments));
  if (arguments.global.json) {
    ASSIGN_OR_RETURN(Json json, ToJson(response));
    for (Json& profile : json["profiles"]) ShowUnsetAsNull(profile);
    return ReportJson(json);
  }
  Rows rows = {{"PROFILE", "BACKEND", "TARGET", "NETWORK", "SSH-AGENT", "RUN-AS", "MAY-SPAWN",
                "DESCRIPTION"}};
  for (const v1::Profile& profile : response.profiles()) {
    rows.push_back({profile.name(), profile.backend().type(), OrDash(profile.backend().target()),
                    profile.network().mode(), profile.ssh_agent().mode(), OrDash(profile.run_as()),
                    OrDash(absl::StrJoin(profile.may_spawn(), ",")), profile.description()});
  }
  return Report(Table(rows));
}

absl::StatusOr<int> DescribeOne(const Arguments& arguments) {
  if (arguments.operand.empty()) {
    return absl::InvalidArgumentError("the profile name \"\" is empty. See spawnctl profiles.");
  }
  ASSIGN_OR_RETURN(const v1::DescribeResponse response, Describe(arguments));
  if (response.profiles().empty()) return absl::DataLossError("the broker's reply is empty");
  ASSIGN_OR_RETURN(Json json, ToJson(response.profiles(0)));
  ShowUnsetAsNull(json);
  return ReportFields(json, arguments);
}

// In the words of run's options.
std::string Narrowing(const v1::Restriction& only) {
  std::vector<std::string> words;
  if (only.read_only()) words.emplace_back("read-only");
  if (only.no_network()) words.emplace_back("no-network");
  if (only.no_agent()) words.emplace_back("no-agent");
  if (only.has_only_secrets() && only.only_secrets().names().empty())
    words.emplace_back("no-secrets");
  for (const std::string& host : only.only_hosts().names()) words.push_back("only-host=" + host);
  for (const std::string& name : only.only_secrets().names())
    words.push_back("only-secret=" + name);
  return OrDash(absl::StrJoin(words, ","));
}

// Adds a column before the last, if it has something to say.
template <typename Infos>
Rows WithNarrowing(Rows rows, const Infos& infos) {
  if (absl::c_none_of(infos, [](const auto& one) { return one.has_restrict(); })) return rows;
  rows[0].insert(rows[0].end() - 1, "NARROWED");
  for (int i = 0; i < infos.size(); ++i)
    rows[i + 1].insert(rows[i + 1].end() - 1, Narrowing(infos[i].restrict()));
  return rows;
}

std::string SandboxTable(const v1::ListResponse& response) {
  Rows rows = {{"ID", "PARENT", "PROFILE", "SANDBOX", "UID", "BACKEND", "TARGET", "AGE", "RUNNING",
                "IDLE", "PORTS", "WORKSPACE"}};
  for (const v1::SandboxInfo& box : response.sandboxes()) {
    rows.push_back({box.sandbox_id(), OrDash(box.parent_id()), box.profile(), box.name(),
                    absl::StrCat(box.caller_uid()), box.backend().type(),
                    OrDash(box.backend().target()), Age(box.start_time()),
                    absl::StrCat(box.running()), box.running() > 0 ? "-" : Age(box.last_use_time()),
                    Ports(box.published()), OrDash(box.workspace())});
  }
  return Table(WithNarrowing(rows, response.sandboxes()));
}

std::string SpawnTable(const v1::ListResponse& response) {
  Rows rows = {{"ID", "PARENT", "PROFILE", "SANDBOX", "UID", "PID", "AGE", "PORTS", "COMMAND"}};
  // Only when it has something to say, so that a script that reads the columns goes on working.
  const bool marked =
      absl::c_any_of(response.spawns(), [](const auto& one) { return one.detached(); });
  if (marked) rows[0].insert(rows[0].end() - 1, "DETACHED");
  for (const v1::SpawnInfo& spawn : response.spawns()) {
    rows.push_back({spawn.spawn_id(), OrDash(spawn.parent_id()), spawn.profile(),
                    OrDash(spawn.sandbox()), absl::StrCat(spawn.caller_uid()),
                    spawn.pid() == 0 ? "-" : absl::StrCat(spawn.pid()), Age(spawn.start_time()),
                    Ports(spawn.published())});
    if (marked) rows.back().emplace_back(spawn.detached() ? "yes" : "-");
    rows.back().push_back(absl::StrJoin(spawn.argv(), " "));
  }
  return Table(WithNarrowing(rows, response.spawns()));
}

// As "exit 3", or "signal 15 (timeout)".
std::string Outcome(const v1::Exited& exited) {
  std::string text = exited.has_signal() ? absl::StrCat("signal ", exited.signal())
                                         : absl::StrCat("exit ", exited.exit_code());
  if (exited.cause() == v1::Exited::CAUSE_FINISHED) return text;
  const std::string cause = absl::AsciiStrToLower(v1::Exited::Cause_Name(exited.cause()));
  return absl::StrCat(text, " (", absl::StripPrefix(cause, "cause_"), ")");
}

std::string FinishedTable(const v1::ListResponse& response) {
  Rows rows = {{"ID", "PROFILE", "SANDBOX", "UID", "AGE", "FINISHED", "COMMAND"}};
  for (const v1::SpawnInfo& spawn : response.finished()) {
    rows.push_back({spawn.spawn_id(), spawn.profile(), OrDash(spawn.sandbox()),
                    absl::StrCat(spawn.caller_uid()), Age(spawn.start_time()),
                    spawn.has_exited() ? Outcome(spawn.exited()) : "lost",
                    absl::StrJoin(spawn.argv(), " ")});
  }
  return Table(rows);
}

// What some brokers answered has been printed, with the exit code `reported`.
absl::StatusOr<int> UnlessOneFailed(const absl::Status& asked, int reported) {
  RETURN_IF_ERROR(asked);
  return reported;
}

absl::StatusOr<int> Ps(const Arguments& arguments) {
  v1::ListResponse all;
  bool answered = false;
  const absl::Status asked =
      AskEveryBroker(arguments.global, [&](const Client& client, const std::string&) {
        ASSIGN_OR_RETURN(const v1::ListResponse response, client.List(arguments.all));
        all.MergeFrom(response);
        answered = true;
        return absl::OkStatus();
      });
  if (!answered) return asked;
  all.clear_broker();
  std::stable_sort(all.mutable_spawns()->pointer_begin(), all.mutable_spawns()->pointer_end(),
                   [](const v1::SpawnInfo* a, const v1::SpawnInfo* b) {
                     return a->start_time().seconds() < b->start_time().seconds();
                   });
  if (arguments.global.json) {
    ASSIGN_OR_RETURN(const int code, ReportMessage(all));
    return UnlessOneFailed(asked, code);
  }
  std::string text = SpawnTable(all);
  if (!all.finished().empty()) text += "\n" + FinishedTable(all);
  if (!all.sandboxes().empty()) text += "\n" + SandboxTable(all);
  return UnlessOneFailed(asked, Report(text));
}

std::string Remarks(const v1::BrokerStatus& broker) {
  std::string text;
  if (!broker.policy_problem().empty()) {
    text = "\nThe broker has no policy in force, and refuses every spawn:\n" +
           Indented(broker.policy_problem(), 2);
  } else if (broker.policy_changed()) {
    text =
        "\nThe policy on disk differs from the one that is loaded. "
        "The broker's owner can apply it with spawnctl reload.\n";
  }
  if (!broker.ceiling_problem().empty())
    text += "\nThe broker refuses every spawn:\n" + Indented(broker.ceiling_problem(), 2);
  if (broker.upgrade_waiting()) {
    text +=
        "\nspawnd was upgraded, and the new broker is waiting. It takes over when no spawn is "
        "running, no named sandbox has a process in it, and the policy on disk is valid. If a "
        "worker could write where spawnd is installed, check the new programs and restart it "
        "yourself.\n";
  }
  if (!broker.limits_problem().empty()) {
    text += "\nA profile that sets a limit which the broker cannot enforce is refused:\n" +
            Indented(broker.limits_problem(), 2);
  }
  return text;
}

std::string StatusText(Json json, const v1::BrokerStatus& broker) {
  json.erase("policy_problem");
  json.erase("ceiling_problem");
  json.erase("limits_problem");
  Rows rows;
  Flatten("", json, rows);
  return Table(rows) + Remarks(broker);
}

absl::StatusOr<int> Status(const Arguments& arguments) {
  Json running = Json::object();
  Json others = Json::array();
  std::string text;
  Rows rows = {{"PRIVATE-BROKER", "AGE", "SPAWNS", "POLICY"}};
  const absl::Status asked = AskEveryBroker(arguments.global, [&](const Client& client,
                                                                  const std::string& control) {
    ASSIGN_OR_RETURN(const v1::ListResponse response, client.List());
    const v1::BrokerStatus& broker = response.broker();
    ASSIGN_OR_RETURN(Json json, ToJson(broker));
    json["socket"] = ToUtf8(control.empty() ? client.socket_path() : control);
    json["spawn_count"] = response.spawns_size();
    json["sandbox_count"] = response.sandboxes_size();
    if (control.empty()) {
      text = StatusText(json, broker);
      running = std::move(json);
      return absl::OkStatus();
    }
    rows.push_back(
        {absl::StrCat(broker.pid()), Age(broker.start_time()), absl::StrCat(response.spawns_size()),
         broker.policy_path() + (broker.policy_changed() ? " (changed: reload it)" : "")});
    others.push_back(std::move(json));
    return absl::OkStatus();
  });
  const bool only_private = running.empty();
  if (only_private && others.empty()) return asked;
  if (only_private && asked.ok()) text = "No broker is running but these, each for one command.\n";
  if (!others.empty()) absl::StrAppend(&text, text.empty() ? "" : "\n", Table(rows));
  if (!others.empty()) running["private_brokers"] = std::move(others);
  const int code = arguments.global.json ? ReportJson(running) : Report(text);
  // Scripts ask `status` whether there is a broker to call.
  return UnlessOneFailed(asked, code == 0 && only_private ? kExitFindings : code);
}

// `verb` stands before each one's id.
std::string RevokedLines(const google::protobuf::RepeatedPtrField<v1::RevokedSpawn>& revoked,
                         absl::string_view verb) {
  std::string text;
  for (const v1::RevokedSpawn& spawn : revoked) {
    const std::string what = spawn.sandbox().empty() ? Printable(spawn.spawn_id())
                                                     : "sandbox " + Quoted(spawn.sandbox());
    absl::StrAppend(&text, verb, " ", what, " (", Printable(spawn.profile()),
                    "): ", Printable(spawn.message()), "\n");
  }
  return text;
}

absl::StatusOr<v1::ReloadResponse> ReloadOne(const Client& client, bool stop_revoked) {
  absl::StatusOr<v1::ReloadResponse> response = client.Reload(stop_revoked);
  if (RefusalReason(response.status()) != reason::kInvalidPolicy.name) return response;
  return absl::FailedPreconditionError(
      absl::StrCat("nothing was reloaded, and the last good policy is still in force:\n",
                   response.status().message()));
}

absl::StatusOr<int> Reload(const Arguments& arguments) {
  v1::ReloadResponse all;
  Json others = Json::array();
  std::string text;
  absl::Status not_the_owner;
  const absl::Status asked =
      AskEveryBroker(arguments.global, [&](const Client& client, const std::string& control) {
        const absl::StatusOr<v1::ReloadResponse> response =
            ReloadOne(client, arguments.stop_revoked);
        if (control.empty() && RefusalReason(response.status()) == reason::kCallerNotAllowed.name) {
          not_the_owner = response.status();
          return absl::OkStatus();
        }
        RETURN_IF_ERROR(response.status());
        const uint32_t count = response->profile_count();
        if (text.empty()) all.set_profile_count(count);
        all.mutable_stopped()->MergeFrom(response->stopped());
        all.mutable_holding()->MergeFrom(response->holding());
        absl::StrAppend(&text, "reloaded: ", count, count == 1 ? " profile" : " profiles",
                        control.empty() ? "\n" : ", in a private broker\n",
                        RevokedLines(response->stopped(), "stopped"),
                        RevokedLines(response->holding(), "still running"));
        if (!control.empty())
          others.push_back({{"socket", ToUtf8(control)}, {"profile_count", count}});
        return absl::OkStatus();
      });
  // Another user's broker is no failure for one who has private brokers to reload.
  if (text.empty() && asked.ok()) return not_the_owner;
  if (!not_the_owner.ok()) Complain(not_the_owner.message());
  if (text.empty()) return asked;
  if (!all.holding().empty()) {
    text +=
        "That cannot be taken back while they run. To stop them: spawnctl reload --stop-revoked\n";
  }
  ASSIGN_OR_RETURN(Json json, ToJson(all));
  if (!others.empty()) json["private_brokers"] = std::move(others);
  return UnlessOneFailed(asked, arguments.global.json ? ReportJson(json) : Report(text));
}

absl::StatusOr<int> Stop(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Client client, ConnectToRunning(arguments.global));
  RETURN_IF_ERROR(client.Stop(arguments.profile, arguments.operand));
  return 0;
}

// As the audit commands show it.
std::string LocalTime(const google::protobuf::Timestamp& time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%S%Ez", absl::FromUnixSeconds(time.seconds()),
                          absl::LocalTimeZone());
}

absl::StatusOr<int> ShareProject(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  const std::string directory = arguments.operand.empty() ? "." : arguments.operand;
  ASSIGN_OR_RETURN(const v1::ShareResponse response, client.Share(arguments.profile, directory));
  if (arguments.global.json) return ReportMessage(response);
  const std::string text =
      response.profiles().empty()
          ? absl::StrCat("nothing to share: ", arguments.profile,
                         " conflicts with no profile that has written ", response.project())
          : absl::StrCat(arguments.profile, " now accepts the writes of ",
                         absl::StrJoin(response.profiles(), ", "), " in ", response.project());
  return Report(Printable(text) + "\n");
}

absl::StatusOr<int> HomeList(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::HomesResponse response, client.Homes());
  if (arguments.global.json) return ReportMessage(response);
  Rows rows = {{"PROFILE", "SET-ASIDE", "PATH"}};
  for (const v1::HomesResponse::Home& home : response.homes()) {
    rows.push_back({home.profile(),
                    home.has_set_aside_time() ? LocalTime(home.set_aside_time()) : "-",
                    home.path()});
  }
  return Report(Table(rows));
}

absl::StatusOr<int> HomeReset(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::HomesResponse response, client.ResetHome(arguments.profile));
  if (arguments.global.json) return ReportMessage(response);
  const std::string name = Printable(arguments.profile);
  return Report(absl::StrCat("the next spawn of ", name,
                             " gets an empty home. To undo that: spawnctl home restore -p ", name,
                             "\n"));
}

absl::StatusOr<int> HomeRestore(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::HomesResponse response, client.RestoreHome(arguments.profile));
  if (arguments.global.json) return ReportMessage(response);
  return Report(absl::StrCat("restored the home of ", Printable(arguments.profile), "\n"));
}

absl::StatusOr<int> GuardList(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::GuardResponse response, client.Guard());
  if (arguments.global.json) return ReportMessage(response);
  if (response.items().empty()) return Report("nothing is set aside\n");
  std::string text;
  for (const v1::GuardResponse::Item& item : response.items()) {
    absl::StrAppend(&text, text.empty() ? "" : "\n",
                    Table({{"id", item.id()},
                           {"time", LocalTime(item.time())},
                           {"profile", OrDash(item.profile())},
                           {"path", item.path()},
                           {"what", item.what()}}));
    // A worker wrote these lines. The bar keeps them from passing for the fields of another item.
    for (const absl::string_view line : absl::StrSplit(item.preview(), '\n', absl::SkipEmpty())) {
      absl::StrAppend(&text, "  | ", Printable(absl::StrReplaceAll(line, {{"\t", "    "}})), "\n");
    }
  }
  return Report(text);
}

absl::StatusOr<int> GuardRestore(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::GuardResponse response, client.RestoreItem(arguments.operand));
  if (arguments.global.json) return ReportMessage(response);
  return Report(absl::StrCat("restored ", Printable(response.restored().path()), ": ",
                             Printable(response.restored().what()), "\n"));
}

absl::StatusOr<int> ListLogins(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::LoginsResponse response, client.Logins(arguments.profile));
  if (arguments.global.json) return ReportMessage(response);
  if (response.logins().empty()) return Report("no login is stored\n");
  Rows rows = {{"PROFILE", "NAME", "REFRESHED"}};
  for (const v1::LoginsResponse::Login& login : response.logins())
    rows.push_back({login.profile(), login.name(), LocalTime(login.time())});
  return Report(Table(rows));
}

absl::StatusOr<int> Logout(const Arguments& arguments) {
  BrokerAccess broker;
  ASSIGN_OR_RETURN(const Client client, broker.Connect(arguments.global));
  ASSIGN_OR_RETURN(const v1::LoginsResponse response,
                   client.Logout(arguments.profile, arguments.operand));
  if (arguments.global.json) return ReportMessage(response);
  return Report(absl::StrCat("forgot the login ", Printable(arguments.operand), " of ",
                             Printable(arguments.profile), ". Its provider has not been told.\n"));
}

int ExitCode(const absl::StatusOr<int>& code) {
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace

int ProfilesCommand(const Arguments& arguments) { return ExitCode(Profiles(arguments)); }
int DescribeCommand(const Arguments& arguments) { return ExitCode(DescribeOne(arguments)); }
int PsCommand(const Arguments& arguments) { return ExitCode(Ps(arguments)); }
int StatusCommand(const Arguments& arguments) { return ExitCode(Status(arguments)); }
int ReloadCommand(const Arguments& arguments) { return ExitCode(Reload(arguments)); }
int StopCommand(const Arguments& arguments) { return ExitCode(Stop(arguments)); }
int ShareCommand(const Arguments& arguments) { return ExitCode(ShareProject(arguments)); }
int HomeListCommand(const Arguments& arguments) { return ExitCode(HomeList(arguments)); }
int HomeResetCommand(const Arguments& arguments) { return ExitCode(HomeReset(arguments)); }
int HomeRestoreCommand(const Arguments& arguments) { return ExitCode(HomeRestore(arguments)); }
int LoginsCommand(const Arguments& arguments) { return ExitCode(ListLogins(arguments)); }
int LogoutCommand(const Arguments& arguments) { return ExitCode(Logout(arguments)); }
int GuardListCommand(const Arguments& arguments) { return ExitCode(GuardList(arguments)); }
int GuardRestoreCommand(const Arguments& arguments) { return ExitCode(GuardRestore(arguments)); }

}  // namespace spawnd::cli
