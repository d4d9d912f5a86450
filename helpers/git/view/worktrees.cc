#include "helpers/git/view/worktrees.h"

#include <climits>

#include "absl/strings/ascii.h"
#include "base/paths.h"
#include "helpers/git/files.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {
namespace {

// Git shows it when it refuses. It tells this home's locks from any other's.
std::string LockReason(const Settings& settings, const Settings::Home& home) {
  return absl::StrCat("spawnd: it is in the home of profile ", settings.profile(), " (",
                      NameFor(home.path()).substr(0, 8), "), which the host cannot see\n");
}

void UpdateLock(const Settings& settings, Watcher& watcher, const std::string& result,
                const std::string& record) {
  const std::string pointer = JoinPath(record, "gitdir");
  const std::string lock = JoinPath(record, "locked");
  watcher.NeedContent(result, pointer);
  // Git itself holds the lock until the checkout is whole.
  watcher.NeedName(result, lock);
  const std::string text = Content(pointer, PATH_MAX).value_or("");
  const std::string dot_git =
      NormalizePath(JoinPath(record, absl::StripTrailingAsciiWhitespace(text)));
  if (TreeOf(settings, dot_git) != nullptr) return;
  for (const Settings::Home& home : settings.homes()) {
    if (!IsWithin(dot_git, home.inside())) continue;
    const std::string kept = Rebase(dot_git, home.inside(), home.path());
    watcher.NeedName(result, kept);
    const absl::StatusOr<FileInfo> found = Look(kept);
    const std::string reason = LockReason(settings, home);
    if (found.ok() && !found->exists() && Content(lock).value_or("") == reason) {
      Remove(lock).IgnoreError();
    }
    if (!found.ok() || !found->is_file() || LookOrAbsent(lock).exists()) continue;
    // Once, so that `git worktree unlock` holds until `git worktree remove`.
    const std::string name = NameFor(LookOrAbsent(record).id + found->id);
    if (!IsMarked(settings, "locked", name) && Replace(lock, reason, 0644).ok()) {
      Mark(settings, "locked", name).IgnoreError();
    }
  }
}

}  // namespace

void LockHomeWorktrees(const Settings& settings, Watcher& watcher, const std::string& result,
                       const std::string& common) {
  const std::string records = JoinPath(common, "worktrees");
  if (settings.homes().empty() || !IsWritable(settings, records)) return;
  watcher.NeedListing(result, records);
  for (const DirectoryEntry& entry : Entries(records).value_or(std::vector<DirectoryEntry>())) {
    UpdateLock(settings, watcher, result, JoinPath(records, entry.name));
  }
}

}  // namespace spawnd::git
