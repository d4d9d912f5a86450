#include "broker/agent_gate.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cstring>

#include "base/files.h"
#include "base/frame.h"
#include "base/socket.h"
#include "base/text.h"
#include "broker/agent_upstream.h"
#include "sandbox/gates/gate.pb.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxReportBytes = 8 << 10;
// The gate reads a worker's bytes, so the broker does not trust it to finish a frame.
constexpr timeval kGatePatience = {.tv_sec = 2};
constexpr int kMaxDrainedReports = 1024;
constexpr char kUnavailable[] = "AGENT_UNAVAILABLE";

}  // namespace

AgentGate::AgentGate(Broker& broker, const SpawnRecord& record, UniqueFd listener,
                     std::shared_ptr<const policy::ProtectedPaths> protected_paths,
                     OnDenied on_denied)
    : broker_(broker),
      record_(record),
      plan_(*record.plan),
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
  ASSIGN_OR_RETURN(const UniqueFd upstream, DialAgent(plan_, broker_.facts, *protected_paths_));
  if (!control_.valid()) RETURN_IF_ERROR(StartGate());
  return SendMessage(control_.get(), gates::AgentConnection(), {worker.get(), upstream.get()},
                     MSG_DONTWAIT);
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
  on_denied_(denied, {});
}

}  // namespace spawnd::broker
