#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/covers.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

struct WorkspacePlan {
  std::string top;                    // The workspace, or "".
  std::vector<AddedDirectory> added;  // Sorted, and with no links.
  // What is mounted for those and their git directories. The workspace is first.
  std::vector<Resolved> trees;
  std::set<std::string> read_only_trees;
  std::string cwd;        // Empty without a workspace.
  bool writable = false;  // Some tree is.
  // The records of those outside the workspace, each with the path of its ".git".
  std::map<std::string, std::string> other_worktrees;
  Covers covers;

  const std::string& path() const { return top; }
  // The workspace and the added directories, which have the same protections.
  Strings Tops() const;
  // The innermost tree that holds `path`, or "".
  std::string TreeAt(const std::string& path) const;
  bool IsWritable(const std::string& path) const;
  // Whether a writable tree lies below `path`.
  bool HoldsWritable(const std::string& path) const;
};

// Chooses the workspace, the added directories and the working directory for a request.
absl::StatusOr<WorkspacePlan> PlanWorkspace(const Access& access, const Request& request,
                                            const PathChecker& checker);

}  // namespace spawnd::policy
