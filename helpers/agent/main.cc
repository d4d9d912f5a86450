// spawnd-gate: stands between one sandbox and the real ssh-agent. It parses what a worker wrote, so
// it gives up everything first: it can use the sockets that it is handed, and nothing else.

#include <list>

#include "base/confine/helper.h"
#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/status.h"
#include "helpers/agent/agent_relay.h"
#include "helpers/agent/crypto.h"

namespace spawnd::gates {
namespace {

constexpr int kConnectionsFd = 3;
constexpr int kReportsFd = 4;
constexpr int kConfigFd = 5;
constexpr size_t kMaxReceiptBytes = 16;
constexpr size_t kMaxConfigBytes = 32 << 20;
constexpr size_t kMaxConnections = 256;

absl::Status Confine() {
  return sandbox::ConfineHelper(sandbox::Allow(
      {"brk", "clock_gettime", "close", "exit_group", "futex", "madvise", "mmap", "mremap",
       "munmap", "poll", "ppoll", "recvfrom", "recvmsg", "restart_syscall", "sendmsg", "sendto"}));
}

bool Report(const GateReport& report) {
  // If the broker cannot record the report, the gate must not carry on.
  if (!SendMessage(kReportsFd, report).ok()) _exit(1);
  const absl::StatusOr<Receipt> receipt = ReceiveMessage<Receipt>(kReportsFd, kMaxReceiptBytes);
  if (!receipt.ok()) _exit(1);
  return receipt->may_sign();
}

void ReportUnavailable(absl::string_view why) {
  GateReport report;
  report.mutable_denial()->set_reason(AGENT_UNAVAILABLE);
  report.mutable_denial()->set_message(absl::StrCat("the ssh-agent's gate ", why));
  Report(report);
}

// Once the broker has no more connections to give, this reads what the worker has already sent, so
// that its last refusals are reported, and returns.
absl::Status Serve(const AgentRules& rules) {
  const Reporter report = Report;
  std::list<AgentRelay> relays;
  bool ending = false;
  while (true) {
    std::vector<pollfd> fds = {{ending ? -1 : kConnectionsFd, POLLIN}};
    for (const AgentRelay& relay : relays) fds.push_back(relay.Wanted());
    const int ready = TEMP_FAILURE_RETRY(poll(fds.data(), fds.size(), ending ? 0 : -1));
    if (ready <= 0) return Check(ready, "cannot wait");
    auto relay = relays.begin();
    for (size_t i = 1; i < fds.size(); ++i) {
      relay = fds[i].revents == 0 || relay->Advance() ? std::next(relay) : relays.erase(relay);
    }
    if (fds[0].revents == 0) continue;
    std::vector<UniqueFd> sockets;
    const absl::Status got = ReceiveMessage<AgentConnection>(kConnectionsFd, 0, &sockets).status();
    ending = IsClosed(got);
    if (ending) continue;
    RETURN_IF_ERROR(got);
    if (relays.size() >= kMaxConnections) {
      ReportUnavailable(
          absl::StrCat("takes ", kMaxConnections, " connections at once. Close some."));
      continue;
    }
    sockets.resize(2);
    relays.emplace_back(std::move(sockets[0]), std::move(sockets[1]), AgentFilter(rules, report));
  }
}

absl::Status Run() {
  ASSIGN_OR_RETURN(const std::string bytes, ReadAll(UniqueFd(kConfigFd).get(), kMaxConfigBytes));
  RETURN_IF_ERROR(StartCrypto());
  RETURN_IF_ERROR(Confine());
  GateConfig config;
  if (!config.ParseFromString(bytes)) return absl::DataLossError("malformed settings");
  return Serve(AgentRules(config));
}

}  // namespace
}  // namespace spawnd::gates

int main() {
  const absl::Status status = spawnd::gates::Run();
  if (status.ok()) return 0;
  spawnd::gates::ReportUnavailable(absl::StrCat("failed: ", status.message()));
  return 1;
}
