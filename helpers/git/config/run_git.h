#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "helpers/git/config/settings.h"

// The system's git, for a few seconds at most. It never reads a repository's settings as its own,
// so none of them can make it run anything.
namespace spawnd::git {

struct WorkTree {
  std::string path;
  std::string git_directory;  // Its HEAD and index.
  std::string common;         // Its settings, hooks and objects.
  bool sha256 = false;
};

// InvalidArgument if git rejects the text. Includes are not followed.
absl::StatusOr<Config> ParseConfig(const std::string& text);

// `text` with each key given its one value, or removed. Comments and order stay.
absl::StatusOr<std::string> EditConfig(const std::string& text,
                                       const std::map<std::string, Values>& changes);

struct IndexEntry {
  std::string blob;
  bool unlisted = false;  // `git status` does not show that its file differs.
};

// The tracked files at or below `paths`, by their paths. All are absolute.
absl::StatusOr<std::map<std::string, IndexEntry>> Tracked(const WorkTree& tree,
                                                          const std::vector<std::string>& paths);

// The files there that the work tree's patterns ignore, tracked or not.
absl::StatusOr<std::vector<std::string>> Ignored(const WorkTree& tree,
                                                 const std::vector<std::string>& paths);

// Every name in the index, each ended by a NUL. `tree.path` is not used.
absl::StatusOr<std::string> IndexNames(const WorkTree& tree);

absl::StatusOr<std::string> BlobId(const WorkTree& tree, const std::string& content);

}  // namespace spawnd::git
