#include "broker/agent_gate.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cstring>

#include "base/files.h"
#include "base/frame.h"
#include "base/socket.h"
#include "base/text.h"
#include "broker/peer.h"
#include "sandbox/gates/gate.pb.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxReportBytes = 8 << 10;
// The gate reads a worker's bytes, so the broker does not trust it to finish a frame.
constexpr timeval kGatePatience = {.tv_sec = 2};
constexpr int kMaxDrainedReports = 1024;
constexpr char kUnavailable[] = "AGENT_UNAVAILABLE";

}  // namespace

AgentGate::AgentGate(const Broker& broker, const policy::SpawnPlan& plan, UniqueFd listener,
                     std::shared_ptr<const policy::ProtectedPaths> protected_paths,
                     OnDenied on_denied)
    : broker_(broker),
      plan_(plan),
      listener_(std::move(listener)),
      protected_paths_(std::move(protected_paths)),
      on_denied_(std::move(on_denied)) {}

void AgentGate::Accept() {
  const UniqueFd worker(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!worker.valid()) {
    // Out of descriptors, say. The listener stays readable, so trying again at once would spin.
    if (errno != EAGAIN) absl::SleepFor(absl::Milliseconds(50));
    return;
  }
  if (const absl::Status connected = Connect(worker); !connected.ok()) {
    Deny(kUnavailable, connected.message());
  }
}

absl::Status AgentGate::Connect(const UniqueFd& worker) {
  std::string tried;
  for (const policy::UpstreamAgent& agent : plan_.agents) {
    const absl::StatusOr<UniqueFd> upstream = Dial(agent);
    if (!upstream.ok()) {
      absl::StrAppend(&tried, " at ", Printable(agent.socket), " (", upstream.status().message(),
                      ")");
      continue;
    }
    if (!control_.valid()) RETURN_IF_ERROR(StartGate());
    return SendMessage(control_.get(), gates::AgentConnection(), {worker.get(), upstream->get()},
                       MSG_DONTWAIT);
  }
  return absl::UnavailableError(absl::StrCat(
      "no ssh-agent is running", tried,
      ". Start one and set SSH_AUTH_SOCK, or correct the profile's ssh_agent.socket."));
}

absl::StatusOr<UniqueFd> AgentGate::Dial(const policy::UpstreamAgent& agent) const {
  // Resolved each time: a link such as ~/.ssh/agent.sock moves when the user logs in again.
  const policy::Resolved socket = policy::LocalHost().Resolve(agent.socket);
  if (protected_paths_->PlantedLink(socket) != nullptr) {
    return absl::PermissionDeniedError("a link on the way lies where workers can write");
  }
  const absl::StatusOr<UniqueFd> place = OpenNoLinks(AT_FDCWD, socket.path, O_PATH);
  absl::StatusOr<UniqueFd> upstream =
      place.ok() ? ConnectUnix(FdPath(place->get()), SOCK_NONBLOCK) : place.status();
  if (!upstream.ok()) return absl::UnavailableError(strerror(errno));
  ASSIGN_OR_RETURN(const ucred peer, PeerCredentials(upstream->get()));
  if (agent.from_request && peer.uid != plan_.access.caller.uid) {
    return absl::PermissionDeniedError("it belongs to another user");
  }
  RETURN_IF_ERROR(SetNonBlocking(upstream->get(), false));
  return upstream;
}

absl::Status AgentGate::StartGate() {
  ASSIGN_OR_RETURN(auto control, SocketPair());
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    RETURN_IF_ERROR(Check(
        setsockopt(control.first.get(), SOL_SOCKET, option, &kGatePatience, sizeof(kGatePatience)),
        "cannot start the agent's gate"));
  }
  ASSIGN_OR_RETURN(gate_, Process::Start({.argv = {broker_.gate_program},
                                          .fds = {-1, -1, -1, control.second.get()},
                                          .directory = "/"}));
  gates::GateConfig config;
  config.set_profile(plan_.access.profile.name);
  RETURN_IF_ERROR(SendMessage(control.first.get(), config));
  control_ = std::move(control.first);
  return absl::OkStatus();
}

void AgentGate::ReadReport() {
  const auto report = ReceiveMessage<gates::GateReport>(control_.get(), kMaxReportBytes);
  if (report.ok()) return Deny(report->reason(), report->message());
  // Its connections end with it. The next one gets a new gate.
  control_.Reset();
  gate_ = Process();
}

void AgentGate::Drain() {
  for (int i = 0; i < kMaxDrainedReports && control_.valid(); ++i) {
    pollfd waiting = {control_.get(), POLLIN};
    if (poll(&waiting, 1, 0) <= 0) return;
    ReadReport();
  }
}

void AgentGate::Deny(const std::string& reason, absl::string_view message) {
  v1::Denied denied;
  denied.set_capability("ssh_agent");
  denied.set_reason(Printable(reason));
  denied.set_message(Printable(message));
  on_denied_(denied);
}

}  // namespace spawnd::broker
