#include "client/cli/detached/missing_program.h"

#include "client/cli/arguments.h"
#include "client/cli/console.h"
#include "client/cli/run/grant_hint.h"

namespace spawnd::cli {

MissingProgramHint::MissingProgramHint(Client client, const std::string& id)
    : client_(std::move(client)) {
  const v1::ListResponse list = client_.List().value_or(v1::ListResponse());
  for (const auto* spawns : {&list.spawns(), &list.finished()}) {
    for (const v1::SpawnInfo& spawn : *spawns) {
      if (spawn.spawn_id() == id) spawn_ = spawn;
    }
  }
}

void MissingProgramHint::PrintFor(int exit_code) const {
  if (exit_code != kExitNotFound || spawn_.argv().empty()) return;
  const v1::DescribeResponse described =
      client_.Describe(spawn_.profile(), /*settings_only=*/true).value_or(v1::DescribeResponse());
  for (const v1::Profile& profile : described.profiles()) {
    Complain(GrantHint({spawn_.argv().begin(), spawn_.argv().end()}, profile));
  }
}

}  // namespace spawnd::cli
