#include "policy/plan/config.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/strip.h"
#include "base/paths.h"

namespace spawnd::policy {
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

// The usual places are protected even when this broker uses others: another broker may use them.
std::vector<BrokerConfig::Place> ProtectedPlaces(const Places& places,
                                                 const std::string& account_home) {
  std::vector<BrokerConfig::Place> all = {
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

BrokerConfig ConfigOfThisProcess(const Places& places, bool system) {
  BrokerConfig config = {.system = system,
                         .owner = LookUpAccount(geteuid(), getegid()),
                         .agent_socket = PathFromEnvironment("SSH_AUTH_SOCK")};
  config.state_dir = places.state_dir;
  config.policy_path = places.policy;
  config.owner.groups = OwnGroups();
  config.protected_places = ProtectedPlaces(places, config.owner.home);
  config.owner.home = HomeDirectory();
  utsname machine = {};
  uname(&machine);
  config.credentials_dir = PathFromEnvironment("CREDENTIALS_DIRECTORY");
  config.hostname = machine.nodename;
  const char* search_path = getenv("PATH");
  config.search_path = search_path != nullptr ? search_path : "/usr/local/bin:/usr/bin:/bin";
  for (const char* name :
       {"spawnd", "spawnd-launcher", "spawnd-gate", "spawnd-proxy", "spawnd-init", "spawnd-connect",
        "spawnd-probe", "spawnd-rpc", "spawnd-policy", "spawnd-ssh", "spawnd-git", "spawnctl"}) {
    if (absl::StatusOr<std::string> path = spawnd::FindProgram(name); path.ok()) {
      config.programs.push_back(*std::move(path));
    }
  }
  config.spawnctl = spawnd::FindProgram("spawnctl").value_or("");
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, strcspn(*entry, "="));
    std::string path = PathFromEnvironment(name.c_str());
    if (!path.empty()) config.path_variables[name] = std::move(path);
  }
  return config;
}

}  // namespace spawnd::policy
