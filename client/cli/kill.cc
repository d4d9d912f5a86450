// spawnctl kill.

#include <csignal>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/every_broker.h"
#include "client/cli/run/request.h"

namespace spawnd::cli {
namespace {

absl::StatusOr<int> ParseSignal(const std::string& text) {
  if (int number; absl::SimpleAtoi(text, &number) && number > 0 && number < NSIG) return number;
  const std::string upper = absl::AsciiStrToUpper(text);
  for (int number = 1; number < NSIG; ++number) {
    const char* name = sigabbrev_np(number);
    if (name != nullptr && absl::StripPrefix(upper, "SIG") == name) return number;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "unknown signal ", Quoted(text), ". Give a name such as TERM, or a number from 1 to 64."));
}

absl::Status Kill(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const int signal, ParseSignal(arguments.signal));
  SignalOptions options = {.tree = arguments.spawn.tree};
  ASSIGN_OR_RETURN(options.grace, ParseGrace(arguments.spawn.grace));
  return AskBrokerOfSpawn(arguments.global, [&](const Client& client) {
    return client.Signal(arguments.operand, signal, options);
  });
}

}  // namespace

int KillCommand(const Arguments& arguments) {
  const absl::Status status = Kill(arguments);
  return status.ok() ? 0 : CouldNotRun(status);
}

}  // namespace spawnd::cli
