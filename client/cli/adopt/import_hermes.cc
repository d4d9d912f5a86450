#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {

int ImportHermesCommand(const Arguments&) {
  return CouldNotRun(absl::UnimplementedError("this version of spawnctl has no such command"));
}

}  // namespace spawnd::cli
