#include "broker/facts.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "policy/load.h"
#include "policy/plan/host.h"

namespace spawnd::broker {
namespace {

// The absolute path in the variable `name`, after `scheme`, or "".
std::string PathFromEnvironment(const char* name, absl::string_view scheme = "") {
  const char* value = getenv(name);
  absl::string_view path = value == nullptr ? "" : value;
  const bool usable = absl::ConsumePrefix(&path, scheme) && absl::StartsWith(path, "/");
  return usable ? std::string(path) : "";
}

std::vector<gid_t> OwnGroups() {
  std::vector<gid_t> groups(std::max(getgroups(0, nullptr), 0));
  groups.resize(std::max(getgroups(groups.size(), groups.data()), 0));
  std::sort(groups.begin(), groups.end());
  return groups;
}

absl::StatusOr<std::string> OpenStateDirectory(const std::string& path) {
  if (const absl::Status made = MakeDirectories(path, 0700); !made.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(made.message(), ". Name another state directory with --state-dir."));
  }
  const policy::Resolved state = policy::LocalHost().Resolve(path);
  if (!state.is_directory() || state.owner != geteuid() || (state.mode & S_IWOTH) != 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("the state directory ", path, " must be a directory that uid ", geteuid(),
                     " owns and others cannot write. Correct it with chown and chmod 700, or name "
                     "another with --state-dir."));
  }
  return state.path;
}

// The usual places are protected even when this broker uses others: another broker may use them.
std::vector<policy::BrokerFacts::Place> ProtectedPlaces(const Places& places,
                                                        const std::string& account_home) {
  std::vector<policy::BrokerFacts::Place> all = {
      {places.state_dir, "spawnd's homes and audit log"},
      {places.socket, "the broker's socket"},
      {RuntimeDirectory(), "the session's sockets"},
      {"/run/user", "the sessions' sockets"},
      {"/run/credentials", "systemd's credentials"},
      {"/run/credstore", "systemd's credentials"},
      {"~/.config/credstore", "systemd's credentials"},
      {PathFromEnvironment("CREDENTIALS_DIRECTORY"), "the broker's credentials"},
      {PathFromEnvironment("SSH_AUTH_SOCK"), "your ssh-agent"},
      {PathFromEnvironment("DOCKER_HOST", "unix://"), "a container engine's socket"},
      {PathFromEnvironment("CONTAINER_HOST", "unix://"), "a container engine's socket"},
  };
  // ssh goes by the user database, whatever $HOME says.
  if (!account_home.empty()) all.push_back({JoinPath(account_home, ".ssh"), "ssh keys"});
  const Places in_home = {.policy = "~/.config/spawnd/policy.toml",
                          .state_dir = "~/.local/state/spawnd"};
  for (const Places& usual : {UserPlaces(), SystemPlaces(), in_home}) {
    all.push_back({Dirname(usual.policy), "the policy", /*lends_files=*/true});
    all.push_back({Dirname(usual.socket), "the broker's socket"});
    all.push_back({usual.state_dir, "spawnd's homes and audit log"});
  }
  return all;
}

}  // namespace

absl::StatusOr<policy::BrokerFacts> GatherFacts(const Places& places, bool system) {
  policy::BrokerFacts facts = {.system = system,
                               .owner = LookUpAccount(geteuid(), getegid()),
                               .agent_socket = PathFromEnvironment("SSH_AUTH_SOCK")};
  ASSIGN_OR_RETURN(facts.state_dir, OpenStateDirectory(places.state_dir));
  if (system) RETURN_IF_ERROR(policy::CheckOnlyRootCanChange(places.state_dir));
  facts.owner.groups = OwnGroups();
  facts.protected_places = ProtectedPlaces(places, facts.owner.home);
  facts.owner.home = HomeDirectory();
  utsname machine;
  RETURN_IF_ERROR(Check(uname(&machine), "cannot read the host's name"));
  facts.credentials_dir = PathFromEnvironment("CREDENTIALS_DIRECTORY");
  facts.hostname = machine.nodename;
  const char* search_path = getenv("PATH");
  facts.search_path = search_path != nullptr ? search_path : "/usr/local/bin:/usr/bin:/bin";
  for (const char* name : {"spawnd", "spawnd-launcher", "spawnd-gate", "spawnd-proxy",
                           "spawnd-init", "spawnd-connect", "spawnctl"}) {
    if (absl::StatusOr<std::string> path = FindProgram(name); path.ok()) {
      facts.programs.push_back(*std::move(path));
    }
  }
  facts.spawnctl = FindProgram("spawnctl").value_or("");
  return facts;
}

policy::Variables OwnEnvironment() {
  policy::Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == absl::string_view::npos || equals == 0) continue;
    variables.emplace(text.substr(0, equals), Secret(text.substr(equals + 1)));
  }
  return variables;
}

}  // namespace spawnd::broker
