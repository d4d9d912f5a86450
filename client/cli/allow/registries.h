#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/allow/settings_file.h"
#include "client/cli/allow/user_tools.h"

namespace spawnd::cli {

// Where one of the user's tools gets its packages, by its user settings.
struct Registry {
  std::vector<policy::HostRule> hosts;
  SettingsFile settings;
  std::vector<std::string> notes;
};

// `preset` is a word such as "@npm". No worker may be able to write in `safe_directory`.
absl::StatusOr<Registry> FindRegistry(const std::string& preset, const UserTools& tools,
                                      const std::string& safe_directory);

}  // namespace spawnd::cli
