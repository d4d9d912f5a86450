#pragma once

#include <map>
#include <optional>
#include <string>

#include "policy/model/policy.h"
#include "policy/plan/paths/host.h"

// Finds a work tree's git directories without running git. A worker may have written any file in
// the work tree, so nothing read there is believed on its own.
namespace spawnd::policy {

struct GitDirectories {
  std::string own;  // The work tree's HEAD and index.
  Resolved common;  // Objects, hooks and configuration. `own` is this or lies inside it.
};

// The git directories of a linked worktree or a submodule, which lie outside `work_tree`. They
// count only if they point back at it.
std::optional<GitDirectories> FindOutsideGitDirectories(const std::string& work_tree,
                                                        const Host& host);

// The records in `common` of worktrees that lie outside `work_tree`, with the ".git" that each
// names.
std::map<std::string, std::string> OtherWorktreeRecords(const std::string& common,
                                                        const std::string& work_tree,
                                                        const Host& host);

// Whether `dot_git` leads to the file of that name in a linked worktree.
bool IsLinkedWorktree(const std::string& dot_git, const Host& host);

}  // namespace spawnd::policy
