#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "policy/model/env/environment.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

// Where a profile's values really come from. No worker can have steered any of it.
struct SourcesPlan {
  // With no links.
  Strings env_files;
  std::map<std::string, std::string> secret_files;
  // Every file that has a say in the values, by the path that leads to it.
  Strings inputs;
  // The PATH of secret commands: the broker's, less the directories that workers can write.
  std::string search_path;
};

absl::StatusOr<SourcesPlan> PlanSources(const Access& access, const BrokerConfig& broker,
                                        const PathChecker& checker);

// The names and values that a request brings for the secrets that its worker gets, as one block.
// It refuses one that is missing or of no use.
absl::StatusOr<Secret> BroughtValues(const Access& access, const Variables& offered);

// The directories of a PATH that no worker can write in.
Strings SafeDirectories(const std::string& search_path, const PathChecker& checker);

// The path by which the broker will run `program`, which the policy's `key` names.
absl::StatusOr<std::string> FindProgram(const std::string& program, const Strings& directories,
                                        absl::string_view key, const PathChecker& checker);

}  // namespace spawnd::policy
