#include "broker/mediation/agent_gate.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>

#include "base/daemon/event.h"
#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/mediation/agent_upstream.h"
#include "helpers/agent/gate.pb.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxReportBytes = 8 << 10;
constexpr size_t kMaxDetailBytes = 256;
constexpr absl::Duration kGateDrainPatience = absl::Seconds(2);
constexpr char kUnavailable[] = "AGENT_UNAVAILABLE";

gates::GateConfig MakeConfig(const policy::SpawnPlan& plan) {
  const policy::SshAgent& agent = plan.access.profile.ssh_agent;
  gates::GateConfig config;
  config.set_profile(plan.access.profile.name);
  if (agent.mode == policy::SshAgent::Mode::kOff) return config;  // A filter with no keys.
  config.set_forward(agent.mode == policy::SshAgent::Mode::kForward);
  config.mutable_fingerprints()->Add(agent.fingerprints.begin(), agent.fingerprints.end());
  config.mutable_keys()->Add(plan.agent.keys.begin(), plan.agent.keys.end());
  config.mutable_namespaces()->Add(agent.sign.begin(), agent.sign.end());
  config.set_any_host(!agent.hosts);
  if (!agent.hosts) return config;
  for (const policy::Login& login : *agent.hosts) {
    gates::GateConfig::Host& host = *config.add_hosts();
    host.set_user(login.user);
    host.set_name(login.host);
    host.set_port(login.port);
  }
  config.set_known_hosts(plan.agent.known_hosts);
  return config;
}

// A file, because known_hosts may be more than a socket takes without waiting.
absl::StatusOr<UniqueFd> ConfigFile(const policy::SpawnPlan& plan) {
  UniqueFd file(memfd_create("gate", MFD_CLOEXEC));
  RETURN_IF_ERROR(Check(file.get(), "cannot start the agent's gate"));
  RETURN_IF_ERROR(WriteAll(file.get(), MakeConfig(plan).SerializeAsString()));
  RETURN_IF_ERROR(Check(lseek(file.get(), 0, SEEK_SET), "cannot start the agent's gate"));
  return file;
}

AuditLog::Details DetailsOf(const gates::AgentUse& use, const Redactor& secrets) {
  AuditLog::Details details;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) details[name] = Printable(secrets.Blank(value).substr(0, kMaxDetailBytes));
  };
  add("key", use.key());
  add("purpose", use.purpose());
  add("user", use.user());
  // In every record, "host" is the broker's machine.
  add("remote_host", use.host());
  add("host_key", use.host_key());
  add("namespace", use.sign_namespace());
  return details;
}

bool ReadableBy(int fd, absl::Time deadline) {
  pollfd fds[] = {{fd, POLLIN}};
  return PollUntil(fds, deadline).ok() && (fds[0].revents & POLLIN) != 0;
}

}  // namespace

void AgentGate::Work(std::span<const pollfd> fds) {
  if (fds[1].revents != 0) ReadReport();
  if (fds[0].revents != 0) Accept();
}

// The gate looks for new settings after each receipt, so it needs no time and gives no answer.
void AgentGate::Follow(const std::shared_ptr<const PolicyTerm>& /*term*/) {
  const auto old = std::exchange(plan_, context_.rules);
  const policy::SshAgent& had = old->access.profile.ssh_agent;
  const policy::SshAgent& has = plan().access.profile.ssh_agent;
  if (!reports_.valid() || (had == has && old->agent.keys == plan().agent.keys &&
                            old->agent.known_hosts == plan().agent.known_hosts)) {
    return;
  }
  gates::ToGate message;
  message.set_configure(true);
  const absl::StatusOr<UniqueFd> config = ConfigFile(plan());
  if (had.socket == has.socket && config.ok() &&
      SendMessage(connections_.get(), message, {config->get()}).ok()) {
    return;
  }
  StopGate();
  Deny(kUnavailable,
       "the policy changed, which closed the connections to the ssh-agent. Try again.");
}

void AgentGate::Accept() {
  const UniqueFd worker = AcceptOrPause(listener_.get(), 0);
  if (!worker.valid() || context_.vacant) return;
  if (const absl::Status connected = Connect(worker); !connected.ok()) {
    Deny(kUnavailable, connected.message());
  }
}

absl::Status AgentGate::Connect(const UniqueFd& worker) {
  if (!reports_.valid()) RETURN_IF_ERROR(StartGate());
  const absl::StatusOr<UniqueFd> upstream =
      DialAgent(plan(), context_.setup.config, *context_.protected_paths);
  // With no agent the gate still answers, with failures: a hang-up could kill the client.
  std::vector<int> sockets = {worker.get()};
  if (upstream.ok()) sockets.push_back(upstream->get());
  const absl::Status sent = SendMessage(connections_.get(), gates::ToGate(), sockets);
  if (sent.ok()) return upstream.status();
  return absl::UnavailableError(
      absl::StrCat("the ssh-agent's gate took no connection (", sent.message(), "). Try again."));
}

absl::Status AgentGate::StartGate() {
  ASSIGN_OR_RETURN(const UniqueFd config, ConfigFile(plan()));
  ASSIGN_OR_RETURN(auto connections, SocketPair());
  ASSIGN_OR_RETURN(auto reports, SocketPair());
  // A frame this small arrives whole, so half of one is an error and not a reason to wait.
  RETURN_IF_ERROR(SetNonBlocking(connections.first.get(), true));
  RETURN_IF_ERROR(SetNonBlocking(reports.first.get(), true));
  ASSIGN_OR_RETURN(
      gate_, context_.setup.start_helper(
                 "spawnd-gate", {connections.second.get(), reports.second.get(), config.get()}));
  connections_ = std::move(connections.first);
  reports_ = std::move(reports.first);
  return absl::OkStatus();
}

void AgentGate::StopGate() {
  connections_.Reset();
  reports_.Reset();
  gate_ = Process();
}

void AgentGate::ReadReport() {
  const auto report = ReceiveMessage<gates::GateReport>(reports_.get(), kMaxReportBytes);
  if (report.ok() && gates::Reason_IsValid(report->denial().reason())) {
    gates::Receipt receipt;
    receipt.set_may_sign(Record(*report));
    if (SendMessage(reports_.get(), receipt).ok()) return;
  }
  // Its connections end with it. The next one gets a new gate.
  StopGate();
  if (!draining_)
    Deny(kUnavailable, "the ssh-agent's gate ended, with its connections. Try again.");
}

bool AgentGate::Record(const gates::GateReport& report) {
  const AuditLog::Details details = DetailsOf(report.use(), *context_.secrets);
  if (report.has_denial()) {
    Deny(gates::Reason_Name(report.denial().reason()),
         context_.secrets->Blank(report.denial().message()), details);
    return false;
  }
  if (draining_ || context_.vacant) return false;
  const absl::Status audited = context_.setup.audit.Signature(context_.record, details);
  if (audited.ok()) return true;
  Deny(reason::kAuditFailed.name,
       absl::StrCat("profile ", Quoted(plan().access.profile.name),
                    " may not sign without a record: ", audited.message()),
       details);
  return false;
}

void AgentGate::Drain() {
  draining_ = true;
  const absl::Time deadline = MonotonicNow() + kGateDrainPatience;
  const auto in_time = [deadline] { return MonotonicNow() < deadline; };
  while (in_time() && ReadableBy(listener_.get(), absl::InfinitePast())) {
    Accept();
    if (ReadableBy(reports_.get(), absl::InfinitePast())) ReadReport();
  }
  // The gate takes this as the sign to finish.
  connections_.Reset();
  while (reports_.valid() && in_time() && ReadableBy(reports_.get(), deadline)) ReadReport();
  StopGate();
}

void AgentGate::Deny(absl::string_view reason, absl::string_view message,
                     const AuditLog::Details& details) {
  v1::Denied denied;
  denied.set_capability("ssh_agent");
  denied.set_reason(std::string(reason));
  denied.set_message(Printable(context_.version->Advise(reason, message)));
  context_.deny(denied, details);
}

}  // namespace spawnd::broker
