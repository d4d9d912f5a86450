#include "broker/upgrade.h"

#include "base/daemon/programs.h"

namespace spawnd::broker {
namespace {

// Until the files have been still for this long, more may follow.
constexpr absl::Duration kSettlingTime = absl::Seconds(1);
// How long the result of a spawn that has ended may wait for its caller.
constexpr absl::Duration kResultPatience = absl::Minutes(10);
// For the calls that were sent just before their clients saw their channels close.
constexpr absl::Duration kLastCallsTime = absl::Milliseconds(200);

bool NewBrokerRuns() {
  const std::string program = ProgramPath("spawnd").value_or("");
  absl::StatusOr<Process> trial = Process::Start(
      {.argv = {program, "--version"}, .fds = {-1, -1, -1}, .inherit_environment = true});
  return trial.ok() && trial->Wait() == 0;
}

}  // namespace

bool GiveWayToUpgrade(Broker& broker, Acceptor& acceptor) {
  const std::optional<absl::Duration> age = TimeSinceUpgrade();
  // A client that is halfway through connecting would have one connection to each broker.
  if (!age || *age < kSettlingTime || acceptor.greeting()) return false;
  const bool closed = broker.registry.CloseIfIdle([&] {
    const absl::Time ended = acceptor.last_kept();
    const bool owed =
        ended != absl::InfinitePast() && std::min(*age, MonotonicNow() - ended) < kResultPatience;
    return !owed && !broker.sandboxes.HasNamed() && broker.IsReplaceable() && NewBrokerRuns();
  });
  if (!closed) return false;
  Log(Level::kInfo, "spawnd was upgraded, and the new broker takes over");
  // A client then connects again before its next call, and waits in the backlog for the new broker.
  acceptor.CloseChannels();
  absl::SleepFor(kLastCallsTime);
  return true;
}

}  // namespace spawnd::broker
