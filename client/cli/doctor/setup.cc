// Which broker `run` would use, its policy and its state directory.

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cstdlib>

#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/doctor/checks.h"
#include "policy/model/parse/load.h"
#include "policy/review/checks/ceiling.h"

namespace spawnd::cli::doctor {
namespace {

constexpr char kEnableFix[] = "systemctl --user enable --now spawnd.socket";
constexpr char kPolicyFix[] = "Correct the policy. spawnctl policy check lists all of its errors.";

bool Exists(const std::string& path) {
  struct stat info;
  return lstat(path.c_str(), &info) == 0;
}

std::string CountProfiles(size_t count) {
  return absl::StrCat(count, count == 1 ? " profile" : " profiles");
}

std::string RestartFix(bool system) {
  return absl::StrCat("Restart the broker: systemctl ", system ? "" : "--user ",
                      "restart spawnd.service");
}

bool SocketIsNamed(const GlobalOptions& options) {
  const char* named = getenv("SPAWND_SOCKET");
  return !options.socket.empty() || (named != nullptr && named[0] != '\0');
}

// The client passes over a default socket only if nothing listens on it.
void CheckPassedOver(const std::string& chosen, Findings& findings) {
  for (const std::string& path : {UserPlaces().socket, SystemPlaces().socket}) {
    if (path == chosen) return;
    if (!Exists(path)) continue;
    findings.push_back({Level::kProblem, "broker",
                        absl::StrCat("the socket ", path, " is stale: no broker listens on it"),
                        "Start its broker again, or remove it."});
  }
}

Finding Unreachable(const GlobalOptions& options, const absl::Status& error) {
  Finding problem = ProblemFrom("broker", error, "Check the socket's path and who may use it.");
  if (options.socket.empty() && SocketIsNamed(options)) {
    problem.fix += " $SPAWND_SOCKET names this one; unset it to use the defaults.";
  }
  return problem;
}

Finding CheckVersion(const Patient& patient) {
  const v1::BrokerStatus& broker = patient.status;
  const std::string what =
      absl::StrCat(broker.system() ? "the system broker" : "the per-user broker", " at ",
                   patient.client.socket_path(), " is version ", broker.version());
  if (broker.version() == SPAWND_VERSION) return {Level::kOk, "broker", what};
  return {Level::kProblem, "broker", what + ", but spawnctl is version " SPAWND_VERSION,
          "Install one version of both. " + RestartFix(broker.system())};
}

Finding CheckPolicyFile(const std::string& path) {
  const absl::StatusOr<policy::Policy> loaded =
      policy::LoadPolicy(path, {.owner = geteuid(), .home = HomeDirectory()});
  if (!loaded.ok()) {
    return {Level::kProblem, "policy", std::string(loaded.status().message()), kPolicyFix};
  }
  return {Level::kOk, "policy", path + " has " + CountProfiles(loaded->profiles.size())};
}

bool IsOwn(const v1::BrokerStatus& broker) { return broker.uid() == geteuid() && !InSandbox(); }

Finding CheckLoadedPolicy(const v1::BrokerStatus& broker) {
  if (!broker.policy_problem().empty()) {
    return {
        Level::kProblem, "policy",
        "the broker has no policy in force, and refuses every spawn:\n" + broker.policy_problem(),
        absl::StrCat("Write or correct ", broker.policy_path(), ", then run spawnctl reload.")};
  }
  if (!broker.policy_changed()) {
    return {Level::kOk, "policy",
            absl::StrCat(broker.policy_path(), " is in force, and gives you ",
                         CountProfiles(broker.profile_count()))};
  }
  Finding changed = {Level::kProblem, "policy",
                     broker.policy_path() + " has changed since the broker loaded it",
                     "As the broker's owner, run spawnctl reload."};
  if (!IsOwn(broker) || broker.system()) return changed;
  if (const Finding file = CheckPolicyFile(broker.policy_path()); file.level != Level::kOk) {
    absl::StrAppend(&changed.message, ", and now has errors:\n", file.message);
    changed.fix = "Correct the policy, then run spawnctl reload.";
  }
  return changed;
}

Finding CheckPrivatePolicy(const absl::StatusOr<std::string>& path) {
  if (!path.ok()) return ProblemFrom("policy", path.status(), "Correct that path's permissions.");
  if (!path->empty()) return CheckPolicyFile(*path);
  const std::string usual = UserPlaces().policy;
  return {Level::kNote, "policy", "there is none, so the only profile is the built-in one",
          usual.empty() ? "Name one with --policy." : "For profiles of your own, write " + usual};
}

// Whether a broker could create `path`, if need be, and write in it.
absl::Status CheckWritable(std::string path) {
  while (path != "/" && !Exists(path)) path = Dirname(path);
  RETURN_IF_ERROR(Check(access((path + "/.").c_str(), W_OK | X_OK), "cannot write in ", path));
  struct statvfs disk;
  RETURN_IF_ERROR(Check(statvfs(path.c_str(), &disk), "cannot examine ", path));
  if (disk.f_blocks == 0 || (geteuid() == 0 ? disk.f_bfree : disk.f_bavail) > 0) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("the disk that holds ", path, " is full. Free some space for the audit log."));
}

Finding CheckStateDirectory(const std::string& given) {
  const std::string path = given.empty() ? "" : AbsolutePath(given).value_or("");
  if (path.empty()) {
    return {Level::kProblem, "state", "there is no home to keep a state directory in",
            "Set HOME or XDG_STATE_HOME, or give --state-dir an absolute path."};
  }
  const std::string fix = "Correct it with chown and chmod 700, or name another with --state-dir.";
  struct stat info;
  const bool exists = stat(path.c_str(), &info) == 0;
  if (exists &&
      (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || (info.st_mode & S_IWOTH) != 0)) {
    return {Level::kProblem, "state",
            path + " must be a directory that you own and others cannot write", fix};
  }
  for (const char* below : {"audit", "homes"}) {
    const absl::Status writable = CheckWritable(JoinPath(path, below));
    if (!writable.ok()) return ProblemFrom("state", writable, fix);
  }
  return {Level::kOk, "state", path + (exists ? " is yours and writable" : " can be created")};
}

absl::StatusOr<Patient> Examine(const absl::StatusOr<Client>& client) {
  RETURN_IF_ERROR(client.status());
  ASSIGN_OR_RETURN(const v1::ListResponse list, client->List());
  return Patient{*client, list.broker()};
}

std::optional<Patient> CheckRunning(const Patient& patient, Findings& findings) {
  const v1::BrokerStatus& broker = patient.status;
  findings.push_back(CheckVersion(patient));
  findings.push_back(CheckLoadedPolicy(broker));
  if (IsOwn(broker)) findings.push_back(CheckStateDirectory(broker.state_dir()));
  if (!broker.policy_problem().empty()) return std::nullopt;
  return patient;
}

std::optional<Patient> CheckPrivate(const GlobalOptions& options, Scratch& scratch,
                                    bool sandbox_works, Findings& findings) {
  const absl::StatusOr<std::string> path = PrivatePolicyPath(options);
  const Finding policy = CheckPrivatePolicy(path);
  findings.push_back(policy);
  findings.push_back(
      CheckStateDirectory(options.state_dir.empty() ? UserPlaces().state_dir : options.state_dir));
  // Each profile would only repeat the probe's failure.
  if (policy.level == Level::kProblem || !sandbox_works) return std::nullopt;
  const absl::StatusOr<Patient> patient = Examine(scratch.StartBroker(*path));
  if (patient.ok()) return *patient;
  findings.push_back(ProblemFrom("broker", patient.status(), kPolicyFix));
  return std::nullopt;
}

}  // namespace

std::optional<Patient> CheckSetup(const GlobalOptions& options, Scratch& scratch,
                                  bool sandbox_works, Findings& findings) {
  if (!options.policy.empty()) {
    findings.push_back({Level::kOk, "broker", "a private one for each command, as --policy asks"});
    return CheckPrivate(options, scratch, sandbox_works, findings);
  }
  const absl::StatusOr<Client> client = ConnectToRunning(options);
  if (absl::IsNotFound(client.status())) {
    CheckPassedOver("", findings);
    if (const auto ceiling = policy::LoadCeilingFile("", /*offline=*/false).ceiling;
        ceiling && ceiling->system_only) {
      findings.push_back({Level::kProblem, "ceiling",
                          absl::StrCat(policy::kCeilingPath, " allows only the system broker, ",
                                       "and none listens at ", SystemPlaces().socket),
                          "As root: systemctl enable --now spawnd.socket"});
      return std::nullopt;
    }
    findings.push_back({Level::kNote, "broker",
                        "none is running, so each command starts a private one", kEnableFix});
    return CheckPrivate(options, scratch, sandbox_works, findings);
  }
  if (client.ok() && !SocketIsNamed(options)) CheckPassedOver(client->socket_path(), findings);
  const absl::StatusOr<Patient> patient = Examine(client);
  if (patient.ok()) return CheckRunning(*patient, findings);
  findings.push_back(Unreachable(options, patient.status()));
  return std::nullopt;
}

}  // namespace spawnd::cli::doctor
