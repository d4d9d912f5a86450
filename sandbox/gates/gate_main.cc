// spawnd-gate: stands between one sandbox and the real ssh-agent. It parses what a worker wrote, so
// it gives up everything first: it can use the sockets that it is handed, and nothing else.

#include <sys/prctl.h>

#include <list>

#include "base/frame.h"
#include "base/status.h"
#include "sandbox/gates/agent_relay.h"
#include "sandbox/lockdown.h"

namespace spawnd::gates {
namespace {

constexpr int kControlFd = 3;
constexpr size_t kMaxConfigBytes = 32 << 20;
constexpr size_t kMaxConnections = 256;

absl::Status Confine() {
  RETURN_IF_ERROR(Check(prctl(PR_SET_DUMPABLE, 0), "cannot turn core dumps off"));
  ASSIGN_OR_RETURN(const std::string filter,
                   sandbox::CompileFilter({"brk", "close", "exit_group", "futex", "madvise", "mmap",
                                           "mremap", "munmap", "poll", "ppoll", "recvfrom",
                                           "recvmsg", "restart_syscall", "sendmsg", "sendto"}));
  RETURN_IF_ERROR(sandbox::DropCapabilities());
  RETURN_IF_ERROR(sandbox::ForbidFileAccess());
  return sandbox::InstallFilter(filter);
}

// Returns when the broker closes its socket, or dies.
absl::Status Serve(const GateConfig& config) {
  const Reporter report = [](const GateReport& event) {
    // Nothing goes on unrecorded.
    if (!SendMessage(kControlFd, event).ok()) _exit(1);
  };
  std::list<AgentRelay> relays;
  while (true) {
    std::vector<pollfd> fds = {{kControlFd, POLLIN}};
    for (const AgentRelay& relay : relays) fds.push_back(relay.Wanted());
    RETURN_IF_ERROR(Check(TEMP_FAILURE_RETRY(poll(fds.data(), fds.size(), -1)), "cannot wait"));
    auto relay = relays.begin();
    for (size_t i = 1; i < fds.size(); ++i) {
      relay = fds[i].revents == 0 || relay->Advance() ? std::next(relay) : relays.erase(relay);
    }
    if (fds[0].revents == 0) continue;
    std::vector<UniqueFd> sockets;
    RETURN_IF_ERROR(ReceiveMessage<AgentConnection>(kControlFd, 0, &sockets).status());
    if (sockets.size() == 2 && relays.size() < kMaxConnections) {
      relays.emplace_back(std::move(sockets[0]), std::move(sockets[1]),
                          AgentFilter(config, report));
    }
  }
}

absl::Status Run() {
  RETURN_IF_ERROR(Confine());
  ASSIGN_OR_RETURN(const auto config, ReceiveMessage<GateConfig>(kControlFd, kMaxConfigBytes));
  return Serve(config);
}

}  // namespace
}  // namespace spawnd::gates

int main() {
  const absl::Status status = spawnd::gates::Run();
  if (spawnd::IsClosed(status)) return 0;
  spawnd::gates::GateReport report;
  report.set_reason("AGENT_UNAVAILABLE");
  report.set_message(absl::StrCat("the ssh-agent's gate failed: ", status.message()));
  spawnd::SendMessage(spawnd::gates::kControlFd, report).IgnoreError();
  return 1;
}
