#include "helpers/git/view/renames.h"

#include <fcntl.h>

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
  const std::string project = LookOrAbsent(settings.trees(0).path()).id;
  lists_[0] = start + NameFor(project);
  lists_[1] = start + NameFor(project + " " + absl::StrJoin(settings.hide().patterns(), "\n"));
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
      const std::string& list = lists_[found->second];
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
  for (const bool by_policy : {false, true}) {
    watcher_.NeedContent(result, lists_[by_policy]);
    const std::string text = Content(lists_[by_policy], 16 * kMaxFileBytes).value_or("");
    for (const absl::string_view entry : absl::StrSplit(text, '\0', absl::SkipEmpty())) {
      const auto [id, path] =
          std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits(' ', 1)));
      if (TreeOf(settings_, path) != nullptr && LookOrAbsent(path).id == id)
        paths[path] = by_policy;
    }
  }
  return paths;
}

}  // namespace spawnd::git
