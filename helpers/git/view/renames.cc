#include "helpers/git/view/renames.h"

#include <fcntl.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "helpers/git/files.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {

Renames::Renames(const Settings& settings, Watcher& watcher)
    : settings_(settings), watcher_(watcher) {
  const std::string start = settings.store() + "/renamed/";
  std::vector<std::string> projects = Tops(settings);
  projects.push_back(settings.trees(0).path());
  for (const std::string& project : projects) {
    // The names must not depend on which other directories this spawn has.
    std::vector<std::string> patterns;
    for (const std::string& pattern : settings.hide().patterns()) {
      const auto holds = [&](const std::string& top) { return IsWithin(pattern, top); };
      if (holds(project) || std::ranges::none_of(projects, holds)) patterns.push_back(pattern);
    }
    const std::string id = LookOrAbsent(project).id;
    lists_[project] = {start + NameFor(id),
                       start + NameFor(absl::StrCat(id, " ", absl::StrJoin(patterns, "\n")))};
  }
}

void Renames::Track(const std::string& path, bool by_policy) {
  const std::string id = LookOrAbsent(path).id;
  for (auto [each, last] = tracked_.equal_range(path); each != last; ++each) {
    if (each->second.id == id) return;
  }
  if (!id.empty()) tracked_.emplace(path, File{id, by_policy});
}

absl::StatusOr<bool> Renames::Follow() {
  if (!watcher_.TakeHiddenMoved() && !watcher_.polls()) return false;
  std::map<std::string, bool> lost;
  std::set<std::string> inodes;
  std::erase_if(tracked_, [&](const auto& entry) {
    const File& file = entry.second;
    if (LookOrAbsent(entry.first).id == file.id) return false;
    lost[file.id] = file.by_policy;
    inodes.insert(file.id.substr(0, file.id.find('-')));
    return true;
  });
  std::vector<std::string> left;
  for (const Settings::Tree& tree : settings_.trees()) {
    if (!tree.shallow()) left.push_back(tree.path());
  }
  while (!lost.empty() && !left.empty()) {
    const std::string directory = std::move(left.back());
    left.pop_back();
    for (const DirectoryEntry& entry : Entries(directory).value_or(std::vector<DirectoryEntry>())) {
      const std::string path = JoinPath(directory, entry.name);
      if (S_ISDIR(entry.type)) left.push_back(path);
      if (!inodes.contains(absl::StrCat(entry.inode))) continue;
      const auto found = lost.find(LookOrAbsent(path).id);
      if (found == lost.end()) continue;
      std::string project = settings_.trees(0).path();
      for (const auto& [top, lists] : lists_) {
        if (IsWithin(path, top)) project = top;
      }
      const std::string& list = lists_[project][found->second ? 1 : 0];
      RETURN_IF_ERROR(MakeDirectory(Dirname(list)));
      ASSIGN_OR_RETURN(const UniqueFd file, OpenPath(list, O_WRONLY | O_CREAT | O_APPEND, 0600));
      RETURN_IF_ERROR(WriteAll(file.get(), absl::StrCat(found->first, " ", path) + '\0'));
      lost.erase(found);
    }
  }
  return !inodes.empty();
}

std::map<std::string, bool> Renames::Load(const std::string& result) {
  std::map<std::string, bool> paths;
  const auto load = [&](const std::string& list, bool by_policy) {
    watcher_.NeedContent(result, list);
    const std::string text = Content(list, 16 * kMaxFileBytes).value_or("");
    for (const absl::string_view entry : absl::StrSplit(text, '\0', absl::SkipEmpty())) {
      const auto [id, path] =
          std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits(' ', 1)));
      if (TreeOf(settings_, path) != nullptr && LookOrAbsent(path).id == id)
        paths[path] = by_policy;
    }
  };
  for (const auto& [project, lists] : lists_) {
    load(lists[0], false);
    load(lists[1], true);
  }
  return paths;
}

}  // namespace spawnd::git
