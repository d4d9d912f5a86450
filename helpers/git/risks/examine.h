#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "helpers/git/config/run_git.h"
#include "helpers/git/risks/risk.h"
#include "helpers/git/watcher.h"

// Finds all that git would run from one place. It changes nothing.
namespace spawnd::git {

struct Findings {
  absl::Status status;  // If it is an error, something was not seen.
  std::vector<Risk> risks;
  std::string repository;       // The key of a git directory's kRepository.
  bool has_credential = false;  // In that directory's own settings.
  std::optional<WorkTree> work_tree;
  // Those that are no part of the project's code, so that a worker can have a copy instead.
  std::vector<std::string> hook_directories;
};

struct ExamineContext {
  const Settings& settings;
  const Journal& globals;
  Watcher& watcher;
  // Only a link or a setting that is the person's is followed, so that a worker cannot have other
  // files set aside.
  std::function<bool(const std::string& key)> is_accepted;
  const bool& accepting;  // No worker is running.
};

// `result` is the name under which the watcher learns what was looked at.
Findings ExamineGitDirectory(const ExamineContext& context, const std::string& result,
                             const std::string& path);
// Of the git directory `path`. It is read only while a worker runs.
Findings ExamineIndex(const ExamineContext& context, const std::string& result,
                      const std::string& path);
// The directory `path` has a ".git".
Findings ExamineWorkTree(const ExamineContext& context, const std::string& result,
                         const std::string& path);
Findings ExamineProjectCode(const ExamineContext& context, const std::string& result,
                            const std::string& path);
// The files in the trees that the person's own settings are read from.
Findings ExamineGlobalFiles(const ExamineContext& context, const std::string& result,
                            const std::string& unused);

// Adds the files and hooks that the person's own settings name.
void ReadGlobals(const Settings& settings, Journal& globals);

}  // namespace spawnd::git
