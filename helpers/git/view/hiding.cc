#include "helpers/git/view/hiding.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

// The watcher's names: for what must be decided at once, and for what can wait for a command.
constexpr char kHiddenFiles[] = "hidden";
constexpr char kTrackedFiles[] = "tracked";

}  // namespace

const WorkTree* WorkTreeOf(const std::vector<WorkTree>& trees, const std::string& path) {
  const WorkTree* innermost = nullptr;
  for (const WorkTree& tree : trees) {
    const bool deeper = innermost == nullptr || tree.path.size() > innermost->path.size();
    if (deeper && IsWithin(Dirname(path), tree.path)) innermost = &tree;
  }
  return innermost;
}

void Hiding::NoteChanges(const std::set<std::string>& notable_paths) {
  for (const std::string& path : notable_paths) {
    const bool named = MatchesHide(settings_, path);
    if (!named && (!HasEnvFileName(path) || IsShown(path))) continue;
    watcher_.MakeStale(kHiddenFiles);
    std::set<std::string>& files = named ? named_ : env_files_;
    const auto found = watcher_.notable().find(path);
    const mode_t type = found == watcher_.notable().end() ? 0 : found->second;
    if (named ? type != 0 && !S_ISLNK(type) : S_ISREG(type) || S_ISFIFO(type)) {
      files.insert(path);
    } else {
      files.erase(path);
    }
  }
}

bool Hiding::IsShown(const std::string& path) const {
  return absl::c_linear_search(settings_.own_env_files(), path) ||
         absl::c_all_of(settings_.show(), [&](const auto& each) { return Matches(each, path); });
}

Hiding::EnvFile Hiding::Describe(const std::string& path) const {
  EnvFile file = {.key = NameFor(absl::StrCat(LookOrAbsent(Dirname(path)).id, "/", Basename(path))),
                  .id = LookOrAbsent(path).id,
                  .in_reach = reach_.contains(Dirname(path))};
  file.was_hidden = hidden_ids_.contains(file.id) || IsMarked(settings_, "hidden", file.key);
  return file;
}

std::string Hiding::MadePath(const EnvFile& file) const {
  return absl::StrCat(settings_.store(), "/written/", NameFor(settings_.profile() + file.key));
}

// Whether this profile's worker made it, and nobody else has changed it.
bool Hiding::IsWorkers(const std::string& path, const EnvFile& file, bool commands_running) {
  if (hidden_ids_.contains(file.id) || !IsWritable(settings_, path)) return false;
  const std::string record = MadePath(file);
  const std::string recorded = Content(record).value_or("");
  if (recorded.empty() && (!commands_running || known_.contains(file.key))) return false;
  watcher_.NeedContent(kHiddenFiles, path);
  const std::string now = Fingerprint(path, LookOrAbsent(path));
  if (now == recorded) return true;
  if (commands_running) {
    return MakeDirectory(Dirname(record)).ok() && Replace(record, now, 0600).ok();
  }
  Remove(record).IgnoreError();
  return false;
}

// A worker can add any name to the index, even before the file exists. So one that was hidden, or
// whose entry the person may not have seen, counts only if git has all of it.
std::set<std::string> Hiding::TrackedAmong(const std::map<std::string, EnvFile>& files) {
  std::map<const WorkTree*, std::vector<std::string>> by_tree;
  for (const auto& [path, file] : files) by_tree[WorkTreeOf(work_trees_, path)].push_back(path);
  by_tree.erase(nullptr);
  std::set<std::string> tracked;
  for (const auto& [tree, paths] : by_tree) {
    watcher_.NeedName(kTrackedFiles, JoinPath(tree->git_directory, "index"));
    const auto blobs = Tracked(*tree, paths);
    if (!blobs.ok()) continue;
    const std::string empty = blobs->empty() ? "" : BlobId(*tree, "").value_or("");
    for (const auto& [path, entry] : *blobs) {
      const auto file = files.find(path);
      if (file == files.end()) continue;
      if (file->second.was_hidden || entry.unlisted || entry.blob == empty) {
        watcher_.NeedContent(kHiddenFiles, path);
        const absl::StatusOr<std::string> content = Content(path);
        if (!content.ok() || BlobId(*tree, *content).value_or("") != entry.blob) continue;
      }
      tracked.insert(path);
    }
  }
  return tracked;
}

absl::Status Hiding::Hide(const std::string& path, const EnvFile& file) {
  hidden_ids_.insert(file.id);
  RETURN_IF_ERROR(Mark(settings_, "hidden", file.key));
  const std::string told = NameFor(settings_.profile() + file.key);
  if (IsMarked(settings_, "told", told)) return absl::OkStatus();
  const std::string name = Named(settings_, path);
  std::string entry = name;
  for (const std::string& top : settings_.added()) {
    if (name.starts_with('/') && IsWithin(path, top))
      entry = Printable(path.substr(top.size() + 1));
  }
  notify_(Notice::HIDDEN, path,
          absl::StrCat(name,
                       " looks empty to this profile, because git does not track it and it may "
                       "hold secrets. To show it, add \"",
                       entry, "\" to workspace.show"),
          "");
  return Mark(settings_, "told", told);
}

absl::Status Hiding::Decide(const std::string& cwd, const std::vector<WorkTree>& work_trees,
                            bool commands_running) {
  RETURN_IF_ERROR(FollowRenames());
  work_trees_ = work_trees;
  const size_t reached = reach_.size();
  for (const std::string& top : Tops(settings_)) {
    reach_.insert(top);
    for (std::string dir = cwd; IsWithin(dir, top); dir = Dirname(dir)) reach_.insert(dir);
  }
  for (const WorkTree& tree : work_trees) reach_.insert(tree.path);
  if (reach_.size() != reached || watcher_.IsStale(kTrackedFiles)) watcher_.MakeStale(kHiddenFiles);
  return Update(commands_running);
}

absl::Status Hiding::FollowRenames() {
  ASSIGN_OR_RETURN(const bool looked, renames_.Follow());
  if (looked) watcher_.MakeStale(kHiddenFiles);
  return absl::OkStatus();
}

absl::Status Hiding::Update(bool commands_running) {
  if (!watcher_.IsStale(kHiddenFiles)) return absl::OkStatus();
  watcher_.Reset(kHiddenFiles);
  watcher_.Reset(kTrackedFiles);
  // Another profile's helper may hide more.
  if (!env_files_.empty())
    watcher_.NeedListing(kHiddenFiles, JoinPath(settings_.store(), "hidden"));
  if (!commands_running) known_.clear();
  std::set<std::string> hidden = named_;
  std::map<std::string, bool> renamed = renames_.Load(kHiddenFiles);
  for (const auto& [path, by_policy] : renamed) {
    if (by_policy || (!HasEnvFileName(path) && !IsShown(path))) hidden.insert(path);
    if (!by_policy) hidden_ids_.insert(LookOrAbsent(path).id);
  }
  std::map<std::string, EnvFile> undecided;
  for (const std::string& path : env_files_) {
    if (IsHidden(settings_, path)) continue;
    const EnvFile file = Describe(path);
    if (!commands_running) known_.insert(file.key);
    if (IsWorkers(path, file, commands_running) || (!file.in_reach && !file.was_hidden)) continue;
    // Its cover must come back at once, with no wait for git.
    if (commands_running && hidden_.contains(path)) {
      hidden.insert(path);
      hidden_ids_.insert(file.id);
      watcher_.MakeStale(kTrackedFiles);
    } else {
      undecided[path] = file;
    }
  }
  const std::set<std::string> tracked = TrackedAmong(undecided);
  absl::Status status;
  for (const auto& [path, file] : undecided) {
    if (tracked.contains(path)) continue;
    hidden.insert(path);
    status.Update(Hide(path, file));
  }
  for (const std::string& path : hidden) {
    const auto below = Below(hidden, path);
    hidden.erase(below.begin(), below.end());
  }
  for (const std::string& path : hidden)
    renames_.Track(path, named_.contains(path) || renamed[path]);
  if (!status.ok()) watcher_.MakeStale(kHiddenFiles);
  if (hidden != hidden_) ++version_;
  hidden_ = std::move(hidden);
  return status;
}

}  // namespace spawnd::git
