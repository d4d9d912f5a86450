#include "policy/model/keys/live.h"

#include "absl/algorithm/container.h"
#include "policy/model/keys/key.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

void ApplyPlaceholders(const Profile& born, const Profile& now, Profile& live) {
  // With no placeholder at its start, a sandbox trusts no authority that could end TLS.
  if (!HasPlaceholders(born)) return;
  std::erase_if(live.secrets, [](const auto& named) { return !named.second.hosts.empty(); });
  for (auto [name, secret] : now.secrets) {
    // A worker that may now hold the value still has only its placeholder.
    const auto had = born.secrets.find(name);
    if (secret.hosts.empty() && had != born.secrets.end()) secret.hosts = had->second.hosts;
    if (!secret.hosts.empty()) live.secrets.emplace(name, std::move(secret));
  }
}

}  // namespace

Profile AppliedLive(const Profile& born, const Profile& now) {
  Profile live = born;
  for (const Key& key : Keys()) {
    if (key.applies != Applies::kLive) continue;
    // It points into `live`, which is not const.
    const auto take = [&]<typename T>(const T* value) {
      *const_cast<T*>(std::get<const T*>(key.field(live, ""))) = *value;
    };
    std::visit(take, key.field(now, ""));
  }
  ApplyPlaceholders(born, now, live);
  live.network.mode = std::min(born.network.mode, now.network.mode);
  live.network.local_ports = now.network.local_ports;
  std::erase_if(live.network.local_ports,
                [&](int port) { return !absl::c_linear_search(born.network.local_ports, port); });

  // A sandbox gains no gate that it was built without.
  if (born.may_spawn.empty()) live.may_spawn.clear();
  if (born.ssh_agent.mode == SshAgent::Mode::kOff) live.ssh_agent = born.ssh_agent;
  // The host's network can be neither given nor taken back, and has all that another mode gives.
  if (!HasNetworkGate(born) || now.network.mode == Network::Mode::kHost)
    live.network = born.network;
  return live;
}

}  // namespace spawnd::policy
