#include "client/cli/run/ending.h"

#include "base/refusal.h"
#include "client/cli/arguments.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

int ExitCodeOf(const absl::Status& failure) {
  Complain(failure.message());
  const std::string why = RefusalReason(failure);
  if (why == reason::kCommandNotFound.name) return kExitNotFound;
  return why == reason::kCommandNotExecutable.name ? kExitNotExecutable : kExitRunFailed;
}

// Otherwise the user would see only "Killed", or a fork that failed.
void ReportLimits(const Exit& exit) {
  const uint64_t kills = exit.usage.memory_limit_kills;
  if (exit.cause == Exit::Cause::kMemoryLimit) {
    Complain(
        "the command was killed at the profile's limits.memory. Raise it, or use less memory.");
  } else if (kills > 0) {
    Complain(absl::StrCat(kills, " of the sandbox's processes ", kills == 1 ? "was" : "were",
                          " killed at the profile's limits.memory. Raise it, or use less memory."));
  }
  if (exit.usage.process_limit_hits > 0) {
    Complain(
        "the profile's limits.processes kept the command from starting a process or thread. "
        "Raise it, or run fewer at once.");
  }
}

int ExitCodeOf(const Exit& exit) {
  ReportLimits(exit);
  switch (exit.cause) {
    case Exit::Cause::kMemoryLimit:
    case Exit::Cause::kFinished:
      return exit.exit_code ? *exit.exit_code : kExitSignalBase + exit.signal.value_or(0);
    case Exit::Cause::kTimeout:
      Complain("the command reached its timeout (--timeout, or the profile's limits.timeout)");
      return kExitTimeout;
    case Exit::Cause::kShutdown:
      Complain("the broker is stopping, and ended the command");
      break;
    case Exit::Cause::kSandboxLost:
      Complain(
          "the command's sandbox was destroyed from outside, or the connection to it was lost");
      break;
    case Exit::Cause::kStopped:
      Complain("the command's named sandbox was stopped, or replaced");
      break;
    case Exit::Cause::kRevoked:
      Complain(
          "the policy was reloaded and no longer grants what the command held, so the broker ended "
          "it. Run it again to use the new policy.");
      break;
    case Exit::Cause::kCancelled:
    case Exit::Cause::kUnknown:
      Complain("the broker ended the command. See its log.");
      break;
  }
  return kExitRunFailed;
}

}  // namespace

int ReportEnding(const absl::StatusOr<Exit>& exit) {
  return exit.ok() ? ExitCodeOf(*exit) : ExitCodeOf(exit.status());
}

}  // namespace spawnd::cli
