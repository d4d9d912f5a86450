#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/covers.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

struct WorkspacePlan {
  // The workspace, then its git directory if that lies outside it. Empty if the spawn has none.
  std::vector<Resolved> trees;
  std::string cwd;
  bool writable = false;
  // The records of those outside the workspace, each with the path of its ".git".
  std::map<std::string, std::string> other_worktrees;
  Covers covers;

  std::string path() const { return trees.empty() ? "" : trees[0].path; }
};

// Chooses the workspace and the working directory for a request.
absl::StatusOr<WorkspacePlan> PlanWorkspace(const Access& access, const Request& request,
                                            const PathChecker& checker);

}  // namespace spawnd::policy
