// spawnctl wait.

#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/detached/missing_program.h"
#include "client/cli/run/ending.h"
#include "client/cli/run/shared_screen.h"

namespace spawnd::cli {

int WaitCommand(const Arguments& arguments) {
  const absl::StatusOr<Client> client = ConnectToRunning(arguments.global);
  if (!client.ok()) return ReportEnding(client.status());
  const MissingProgramHint hint(*client, arguments.operand);
  SharedScreen screen;
  const auto tell = [&screen](const auto& event) { screen.Tell(event); };
  const int code = ReportEnding(client->Wait(arguments.operand, tell, tell));
  hint.PrintFor(code);
  return code;
}

}  // namespace spawnd::cli
