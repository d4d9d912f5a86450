#include "broker/mediation/agent_upstream.h"

#include <fcntl.h>

#include <cstring>

#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"
#include "policy/model/load/load.h"

namespace spawnd::broker {
namespace {

absl::StatusOr<UniqueFd> Connect(const policy::UpstreamAgent& agent, const policy::Access& access,
                                 const policy::ProtectedPaths& protected_paths) {
  // Resolved each time: a link such as ~/.ssh/agent.sock moves when the user logs in again.
  const policy::Resolved socket = policy::LocalHost().Resolve(agent.socket);
  if (protected_paths.PlantedLink(socket) != nullptr) {
    return absl::PermissionDeniedError("a link on the way lies where workers can write");
  }
  const absl::StatusOr<UniqueFd> place = OpenNoLinks(AT_FDCWD, socket.path, O_PATH);
  absl::StatusOr<UniqueFd> upstream =
      place.ok() ? ConnectUnix(FdPath(place->get()), SOCK_NONBLOCK) : place.status();
  if (!upstream.ok()) return absl::UnavailableError(strerror(errno));
  ASSIGN_OR_RETURN(const ucred peer, PeerCredentials(upstream->get()));
  if (agent.from_request && peer.uid != access.caller.uid) {
    return absl::PermissionDeniedError("it belongs to another user");
  }
  return upstream;
}

// A system broker lends root's rights only to a path that root alone decides.
absl::StatusOr<UniqueFd> Dial(const policy::UpstreamAgent& agent, const policy::Access& access,
                              const policy::BrokerConfig& config,
                              const policy::ProtectedPaths& protected_paths) {
  if (config.system && !agent.from_request && policy::CheckOnlyRootCanChange(agent.socket).ok()) {
    return Connect(agent, access, protected_paths);
  }
  absl::StatusOr<UniqueFd> upstream;
  RETURN_IF_ERROR(ActAs(agent.from_request ? access.requester : access.worker, config,
                        [&] { upstream = Connect(agent, access, protected_paths); }));
  return upstream;
}

}  // namespace

absl::StatusOr<UniqueFd> DialAgent(const policy::SpawnPlan& plan,
                                   const policy::BrokerConfig& config,
                                   const policy::ProtectedPaths& protected_paths) {
  std::string tried;
  for (const policy::UpstreamAgent& agent : plan.upstream_agents) {
    absl::StatusOr<UniqueFd> upstream = Dial(agent, plan.access, config, protected_paths);
    if (upstream.ok()) return upstream;
    absl::StrAppend(&tried, tried.empty() ? " at " : " or ", Printable(agent.socket), " (",
                    upstream.status().message(), ")");
  }
  return absl::UnavailableError(absl::StrCat(
      "no ssh-agent is running", tried,
      ". Start one and set SSH_AUTH_SOCK, or correct the profile's ssh_agent.socket."));
}

}  // namespace spawnd::broker
