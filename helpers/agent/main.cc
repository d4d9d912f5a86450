// spawnd-gate: stands between one sandbox and the real ssh-agent. It parses what a worker wrote, so
// it gives up everything first: it can use the sockets that it is handed, and nothing else.

#include <list>
#include <optional>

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
constexpr size_t kMaxFrameBytes = 16;
constexpr size_t kMaxConfigBytes = 32 << 20;
constexpr size_t kMaxConnections = 256;

absl::Status Confine() {
  return sandbox::ConfineHelper(
      sandbox::Allow({"brk", "clock_gettime", "close", "exit_group", "futex", "madvise", "mmap",
                      "mremap", "munmap", "poll", "ppoll", "read", "recvfrom", "recvmsg",
                      "restart_syscall", "sendmsg", "sendto"}));
}

bool Report(const GateReport& report) {
  // If the broker cannot record the report, the gate must not carry on.
  if (!SendMessage(kReportsFd, report).ok()) _exit(1);
  const absl::StatusOr<Receipt> receipt = ReceiveMessage<Receipt>(kReportsFd, kMaxFrameBytes);
  if (!receipt.ok()) _exit(1);
  return receipt->may_sign();
}

void ReportUnavailable(absl::string_view why) {
  GateReport report;
  report.mutable_denial()->set_reason(AGENT_UNAVAILABLE);
  report.mutable_denial()->set_message(absl::StrCat("the ssh-agent's gate ", why));
  Report(report);
}

class Gate {
 public:
  // Reads the rules from `file`, and closes it.
  absl::Status Configure(UniqueFd file) {
    ASSIGN_OR_RETURN(const std::string bytes, ReadAll(file.get(), kMaxConfigBytes));
    GateConfig config;
    if (!config.ParseFromString(bytes)) return absl::DataLossError("malformed settings");
    config_ = std::move(config);
    rules_.emplace(config_, ++version_);
    return absl::OkStatus();
  }

  // Once the broker has no more connections to give, this reads what the worker has already sent,
  // so that its last refusals are reported, and returns.
  absl::Status Serve() {
    while (true) {
      std::vector<pollfd> fds = {{ending_ ? -1 : kConnectionsFd, POLLIN}};
      for (const AgentRelay& relay : relays_) fds.push_back(relay.Wanted());
      const int ready = TEMP_FAILURE_RETRY(poll(fds.data(), fds.size(), ending_ ? 0 : -1));
      if (ready <= 0) return Check(ready, "cannot wait");
      if (fds[0].revents != 0) TakeNews();
      auto relay = relays_.begin();
      for (size_t i = 1; i < fds.size(); ++i) {
        relay = fds[i].revents == 0 || relay->Advance() ? std::next(relay) : relays_.erase(relay);
      }
      RETURN_IF_ERROR(failure_);
      for (; turned_away_ > 0; --turned_away_) {
        ReportUnavailable(
            absl::StrCat("takes ", kMaxConnections, " connections at once. Close some."));
      }
    }
  }

 private:
  // All that the broker has sent so far.
  void TakeNews() {
    for (pollfd news = {kConnectionsFd, POLLIN};
         failure_.ok() && !ending_ && TEMP_FAILURE_RETRY(poll(&news, 1, 0)) != 0;) {
      failure_ = TakeMessage();
    }
  }

  absl::Status TakeMessage() {
    std::vector<UniqueFd> fds;
    const auto said = ReceiveMessage<ToGate>(kConnectionsFd, kMaxFrameBytes, &fds);
    ending_ = IsClosed(said.status());
    if (!said.ok()) return ending_ ? absl::OkStatus() : said.status();
    fds.resize(2);
    if (said->configure()) return Configure(std::move(fds[0]));
    if (relays_.size() >= kMaxConnections) {
      ++turned_away_;
    } else {
      relays_.emplace_back(std::move(fds[0]), std::move(fds[1]), AgentFilter(*rules_, report_));
    }
    return absl::OkStatus();
  }

  const Reporter report_ = [this](const GateReport& report) {
    const bool may_sign = Report(report);
    TakeNews();
    return may_sign && failure_.ok();
  };
  GateConfig config_;
  std::optional<AgentRules> rules_;
  unsigned version_ = 0;
  std::list<AgentRelay> relays_;
  size_t turned_away_ = 0;
  bool ending_ = false;
  absl::Status failure_;
};

absl::Status Run() {
  RETURN_IF_ERROR(StartCrypto());
  RETURN_IF_ERROR(Confine());
  Gate gate;
  RETURN_IF_ERROR(gate.Configure(UniqueFd(kConfigFd)));
  return gate.Serve();
}

}  // namespace
}  // namespace spawnd::gates

int main() {
  const absl::Status status = spawnd::gates::Run();
  if (status.ok()) return 0;
  spawnd::gates::ReportUnavailable(absl::StrCat("failed: ", status.message()));
  return 1;
}
