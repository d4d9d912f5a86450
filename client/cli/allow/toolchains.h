#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/allow/settings_file.h"
#include "client/cli/allow/user_tools.h"

namespace spawnd::cli {

// What a worker needs to use one of the user's toolchains. It can change none of the user's files.
struct Toolchain {
  std::vector<std::string> path;
  std::vector<std::string> read;
  std::vector<std::string> hide;  // Settings in `read` that may hold credentials.
  std::map<std::string, std::string> variables;
  // Where the user has a store that the tool must write. The profile gets one of its own there.
  std::string store;
  SettingsFile settings;
};

// `name` is one of kToolchains.
absl::StatusOr<Toolchain> FindToolchain(const std::string& name, const UserTools& tools);

}  // namespace spawnd::cli
