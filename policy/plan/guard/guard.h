#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

struct SpawnPlan;

// What spawnd-git needs for a spawn, besides its mounts. Only that helper reads a repository.
struct GuardPlan {
  // One of the person's own files of git settings.
  struct Global {
    std::string path;
    std::string real_path;
    std::string content;
  };

  bool guard = false;           // git.guard, of this profile or of one that spawned it.
  bool strict = false;          // A worker asked for it, and its `commands` list git.
  std::vector<Strings> show;    // Absolute patterns, from this profile and those that spawned it.
  std::vector<Resolved> trees;  // The workspace's, and the writable grants with repositories.
  std::vector<Global> globals;
  std::string store;  // In the state directory.
  std::string view;   // There too, and mounted at kGitView.
};

// After the backend's part. It adds the view to the mounts, and git's variables.
absl::Status PlanGuard(const BrokerConfig& broker, const PathChecker& checker, SpawnPlan& plan);

// Whether one of the absolute `patterns` names `path` or a directory above it.
bool IsBelowPattern(const Strings& patterns, const std::string& path);

}  // namespace spawnd::policy
