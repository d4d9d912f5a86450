#include "broker/config.h"

#include <unistd.h>

#include "base/daemon/programs.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "policy/model/load/load.h"
#include "policy/plan/config.h"
#include "policy/plan/paths/host.h"

namespace spawnd::broker {
namespace {

absl::StatusOr<std::string> OpenStateDirectory(const std::string& path) {
  if (const absl::Status made = MakeDirectories(path, 0700); !made.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(made.message(), ". Name another state directory with --state-dir."));
  }
  const policy::Resolved state = policy::LocalHost().Resolve(path);
  if (!state.is_directory() || state.owner != geteuid() || (state.mode & S_IWOTH) != 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("the state directory ", path, " must be a directory that uid ", geteuid(),
                     " owns and others cannot write. Correct it with chown and chmod 700, or name "
                     "another with --state-dir."));
  }
  return state.path;
}

}  // namespace

absl::StatusOr<policy::BrokerConfig> GatherConfig(const Places& places, bool system) {
  ASSIGN_OR_RETURN(std::string state_dir, OpenStateDirectory(places.state_dir));
  if (system) RETURN_IF_ERROR(policy::CheckOnlyRootCanChange(places.state_dir));
  policy::BrokerConfig config = policy::ConfigOfThisProcess(places, system);
  config.state_dir = std::move(state_dir);
  return config;
}

absl::StatusOr<StartHelper> HoldHelpers(const policy::BrokerConfig& config) {
  RETURN_IF_ERROR(HoldPrograms(config.programs));
  // Only some profiles miss the others.
  for (const char* name : {"spawnd-gate", "spawnd-launcher", "spawnd-policy", "spawnd-rpc"}) {
    RETURN_IF_ERROR(ProgramPath(name).status());
  }
  return [](const std::string& name, std::vector<int> fds) -> absl::StatusOr<Process> {
    ASSIGN_OR_RETURN(const std::string program, ProgramPath(name));
    fds.insert(fds.begin(), {-1, -1, -1});
    return StartProgram({.argv = {program}, .fds = std::move(fds), .directory = "/"});
  };
}

policy::Variables OwnEnvironment() {
  policy::Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const absl::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals == absl::string_view::npos || equals == 0) continue;
    variables.emplace(text.substr(0, equals), Secret(text.substr(equals + 1)));
  }
  return variables;
}

}  // namespace spawnd::broker
