#include "broker/upgrade.h"

#include "absl/algorithm/container.h"
#include "base/daemon/programs.h"

namespace spawnd::broker {
namespace {

// Until the files have been still for this long, more may follow.
constexpr absl::Duration kSettlingTime = absl::Seconds(1);
constexpr std::chrono::milliseconds kUsualCheckTime(100);
// How long the result of a spawn that has ended may wait for its caller.
constexpr absl::Duration kResultPatience = absl::Minutes(10);
// For the calls that were sent just before their clients saw their channels close.
constexpr absl::Duration kLastCallsTime = absl::Milliseconds(200);

std::optional<uint64_t> LookForWork(Broker& broker) {
  const std::optional<uint64_t> idle = broker.registry.Idle();
  const auto in_use = [](const auto& sandbox) {
    return sandbox->named() && sandbox->HasProcesses();
  };
  if (!idle || broker.registry.programs_exposed || absl::c_any_of(broker.sandboxes.All(), in_use) ||
      !broker.IsReplaceable())
    return std::nullopt;
  // A new broker that cannot even run must not leave the callers with none.
  absl::StatusOr<Process> trial =
      Process::Start({.argv = {ProgramPath("spawnd").value_or(""), "--version"},
                      .fds = {-1, -1, -1},
                      .inherit_environment = true});
  return trial.ok() && trial->Wait() == 0 ? idle : std::nullopt;
}

}  // namespace

bool GiveWayToUpgrade(Broker& broker, Acceptor& acceptor, WorkCheck& check) {
  const std::optional<absl::Duration> age = TimeSinceUpgrade();
  if (!age || *age < kSettlingTime) return false;
  if (!check.valid()) {
    check = std::async(LookForWork, std::ref(broker));
    check.wait_for(kUsualCheckTime);
  }
  if (check.wait_for(std::chrono::seconds(0)) == std::future_status::timeout) return false;
  const std::optional<uint64_t> idle = check.get();
  const absl::Time ended = acceptor.last_kept();
  const bool owed =
      ended != absl::InfinitePast() && std::min(*age, MonotonicNow() - ended) < kResultPatience;
  // A client that is halfway through connecting would have one connection to each broker.
  if (!idle || owed || acceptor.greeting() || !broker.registry.CloseIfIdleSince(*idle))
    return false;
  Log(Level::kInfo, "spawnd was upgraded, and the new broker takes over");
  // A client then connects again before its next call, and waits in the backlog for the new broker.
  acceptor.CloseChannels();
  absl::SleepFor(kLastCallsTime);
  return true;
}

}  // namespace spawnd::broker
