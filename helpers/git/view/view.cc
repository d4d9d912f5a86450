#include "helpers/git/view/view.h"

#include "absl/algorithm/container.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "helpers/git/files.h"
#include "helpers/git/view/disguise.h"
#include "helpers/git/view/worktrees.h"

namespace spawnd::git {
namespace {

// The watcher's names.
constexpr char kCoveredFiles[] = "covers";
constexpr char kDisguises[] = "disguises";
constexpr char kWorktreeLocks[] = "locks";

// Each is a mount in every sandbox. Further repositories are only checked.
constexpr size_t kMaxCopies = 128;
constexpr size_t kMaxCovers = 4096;

}  // namespace

View::View(const Settings& settings, Watcher& watcher, const Checker& checker, const Notify& notify)
    : settings_(settings),
      watcher_(watcher),
      checker_(checker),
      notify_(notify),
      hiding_(settings, watcher, notify),
      venvs_(settings, watcher, notify),
      // No version of a helper that this one replaces may come again.
      version_(std::stoull(RandomHex(7), nullptr, 16)) {}

// The workspace's own repository with its submodules or, in a directory of projects, each of those.
bool View::IsPersons(const std::string& git_directory) const {
  const Settings::Tree* tree = TreeOf(settings_, git_directory);
  if (tree == nullptr) return false;
  const std::vector<std::string> tops = Tops(settings_);
  const auto in_dot_git = [&](const std::string& top) {
    return IsWithin(git_directory, top + "/.git");
  };
  const auto tree_found = checker_.findings().find(Checker::kGitDirectory + tree->path());
  const bool is_git_tree = !absl::c_linear_search(tops, tree->path()) &&
                           tree_found != checker_.findings().end() &&
                           !tree_found->second.repository.empty();
  if (is_git_tree || in_dot_git(tree->path()) || absl::c_any_of(tops, in_dot_git)) {
    return true;
  }
  const std::string name = NameFor(LookOrAbsent(git_directory).id);
  if (Basename(git_directory) != ".git" || IsMarked(settings_, "made", name)) return false;
  return WorkTreeOf(work_trees_, Dirname(git_directory)) == nullptr ||
         IsMarked(settings_, "copied", name);
}

void View::AddCopy(const std::string& path, bool is_directory) {
  const FileInfo info = LookOrAbsent(path);
  if (is_directory ? !info.is_directory() : !info.is_file()) return;
  const bool is_protected = IsProtected(settings_, path);
  if (is_directory && is_protected) closed_.insert(path);
  const auto holds = [&path](const std::string& other) { return IsWithin(other, path); };
  if (is_protected ||
      absl::c_any_of(settings_.kept(), [&](const auto& kept) { return holds(kept.path()); }) ||
      absl::c_any_of(work_trees_, [&](const WorkTree& tree) {
        return holds(tree.path) || holds(tree.common);
      })) {
    return;
  }
  // By its directory's identity, so that a new repository does not get an old one's.
  const std::string directory = LookOrAbsent(Dirname(path)).id;
  const std::string name =
      absl::StrCat(is_directory ? "hooks-" : "config-", NameFor(directory + Basename(path)));
  if (!copies_.emplace("copy " + name, PrivateCopy{path, name, is_directory}).second) return;
  fixed_.push_back(
      MakeCover(is_directory ? Cover::PRIVATE_DIRECTORY : Cover::PRIVATE_FILE, path, name));
  watcher_.CountMoves(path);
  if (is_directory) closed_.insert(path);
}

// Or a worker could move it away, covers and all, and make another.
void View::FixDotGit(const WorkTree& tree) {
  const std::string dot_git = JoinPath(tree.path, ".git");
  fixed_.push_back(
      MakeCover(tree.git_directory != dot_git ? Cover::READ_ONLY : Cover::PIN, dot_git));
  const std::string commondir = JoinPath(tree.git_directory, "commondir");
  if (LookOrAbsent(commondir).is_file()) fixed_.push_back(MakeCover(Cover::READ_ONLY, commondir));
}

absl::Status View::AddCopies(const std::string& path, const Findings& found) {
  const bool writable = IsWritable(settings_, path);
  if (found.work_tree && writable && absl::c_linear_search(Tops(settings_), path))
    FixDotGit(*found.work_tree);
  if (!found.work_tree && found.repository.empty()) return absl::OkStatus();
  const bool wanted =
      IsPersons(found.work_tree ? found.work_tree->common : path) && copies_.size() < kMaxCopies;
  const std::string config = JoinPath(path, "config");
  if (!found.work_tree && (wanted || found.has_credential) && LookOrAbsent(config).is_file()) {
    AddCopy(config, false);
    RETURN_IF_ERROR(Mark(settings_, "copied", NameFor(LookOrAbsent(path).id)));
    // A cover needs something to lie on.
    const std::string hooks = JoinPath(path, "hooks");
    if (wanted && writable && !IsProtected(settings_, hooks)) MakeDirectory(hooks).IgnoreError();
  }
  for (const std::string& hooks : found.hook_directories) {
    if (wanted && (writable || settings_.strict())) AddCopy(hooks, true);
  }
  return absl::OkStatus();
}

absl::Status View::ChooseCopies() {
  const std::map<std::string, PrivateCopy> before = std::exchange(copies_, {});
  fixed_.clear();
  closed_.clear();
  work_trees_.clear();
  lists_changed_ = true;
  for (const auto& [result, found] : checker_.findings()) {
    if (found.work_tree) work_trees_.push_back(*found.work_tree);
  }
  // The shortest paths first, so that the workspace's own is never left out.
  std::multimap<size_t, std::string> results;
  for (const auto& [result, found] : checker_.findings()) {
    if (settings_.guard()) results.emplace(absl::c_count(result, '/'), result);
  }
  absl::Status status;
  for (const auto& [depth, result] : results) {
    status.Update(AddCopies(result.substr(1), checker_.findings().at(result)));
  }
  if (settings_.nested()) closed_.clear();
  for (const auto& [result, copy] : before) {
    if (!copies_.contains(result)) watcher_.Reset(result);
  }
  for (const auto& [result, copy] : copies_) {
    const auto was = before.find(result);
    if (was == before.end() || was->second.path != copy.path) watcher_.MakeStale(result);
  }
  return status;
}

absl::Status View::MergeCopies(bool settled, bool quiet) {
  const MergeContext context = {settings_, watcher_, notify_, settled, quiet};
  const std::set<std::string> waited =
      settled ? std::exchange(waiting_, {}) : std::set<std::string>();
  for (const auto& [result, copy] : copies_) {
    if (!watcher_.IsStale(result) && !waited.contains(result)) continue;
    watcher_.Reset(result);
    const absl::Status merged = Merge(context, copy, result);
    if (merged.ok()) continue;
    waiting_.insert(result);
    // While workers run, a copy that is behind does no harm.
    if (quiet && !absl::IsAborted(merged)) return merged;
  }
  return absl::OkStatus();
}

absl::Status View::DisguiseHidden() {
  if (!watcher_.IsStale(kDisguises) && hiding_disguised_ == hiding_.version())
    return absl::OkStatus();
  watcher_.Reset(kDisguises);
  hiding_disguised_ = 0;
  std::map<const WorkTree*, std::vector<std::string>> by_tree;
  for (const std::string& path : hiding_.hidden()) {
    if (IsWritable(settings_, path)) by_tree[WorkTreeOf(work_trees_, path)].push_back(path);
  }
  by_tree.erase(nullptr);
  disguises_.clear();
  lists_changed_ = true;
  for (const auto& [tree, paths] : by_tree) {
    RETURN_IF_ERROR(Disguise({settings_, watcher_, notify_, kDisguises}, *tree, paths, disguises_));
  }
  hiding_disguised_ = hiding_.version();
  return absl::OkStatus();
}

absl::Status View::ListCovers() {
  // A file that was looked for while it was on the move may be missing from the list.
  if (std::exchange(moves_seen_, watcher_.moves()) != watcher_.moves()) ++version_;
  lists_changed_ |= venvs_.Update();
  const bool moved = watcher_.IsStale(kCoveredFiles);
  if (!moved && !lists_changed_ && hiding_listed_ == hiding_.version()) return absl::OkStatus();
  if (hiding_.hidden().size() + fixed_.size() + venvs_.unusable().size() > kMaxCovers) {
    return absl::OutOfRangeError(absl::StrCat(
        "over ", kMaxCovers, " files there would need a cover. Hide their directories instead"));
  }
  watcher_.Reset(kCoveredFiles);
  lists_changed_ = false;
  hiding_listed_ = hiding_.version();
  covers_ = fixed_;
  for (const std::string& venv : venvs_.unusable())
    covers_.push_back(MakeCover(Cover::READ_ONLY, venv));
  for (const std::string& path : hiding_.hidden()) {
    covers_.push_back(MakeCover(Cover::HIDE, path));
    watcher_.WatchOpens(path);
    watcher_.CountMoves(path);
    // Or renaming a directory would take the file out of its pattern's reach.
    if (!MatchesHide(settings_, path)) continue;
    const std::string& top = TreeOf(settings_, path)->path();
    const std::string name = JoinPath(top, Basename(path));
    if (MatchesHide(settings_, name) && MatchesHide(settings_, Rebase(name, top, top + "/\1/\1")))
      continue;
    for (std::string above = Dirname(path); above != top; above = Dirname(above)) {
      covers_.push_back(MakeCover(Cover::PIN, above));
    }
  }
  covers_.insert(covers_.end(), disguises_.begin(), disguises_.end());
  std::string covered;
  const auto note = [&](const std::string& path) {
    watcher_.NeedName(kCoveredFiles, path);
    absl::StrAppend(&covered, path, " ", LookOrAbsent(path).id, "\n");
  };
  for (const Cover& cover : covers_) {
    note(cover.path());
    covered += cover.from();
  }
  for (const Settings::Kept& kept : settings_.kept()) {
    note(kept.path());
    if (kept.hidden()) watcher_.WatchOpens(kept.path());
  }
  // A new file can get the last one's identity, so only a poll goes by that alone.
  if (covered != covered_ || (moved && !watcher_.polls())) ++version_;
  covered_ = std::move(covered);
  return absl::OkStatus();
}

void View::LockWorktrees() {
  if (!watcher_.IsStale(kWorktreeLocks) && findings_locked_ == checker_.findings_version()) return;
  watcher_.Reset(kWorktreeLocks);
  findings_locked_ = checker_.findings_version();
  std::set<std::string> commons;
  for (const auto& [result, found] : checker_.findings()) {
    if (found.work_tree) commons.insert(found.work_tree->common);
  }
  for (const std::string& common : commons) {
    LockHomeWorktrees(settings_, watcher_, kWorktreeLocks, common);
  }
}

absl::Status View::Prepare(const std::string& cwd, bool quiet, bool commands_running) {
  if (findings_seen_ != checker_.findings_version()) RETURN_IF_ERROR(ChooseCopies());
  findings_seen_ = checker_.findings_version();
  RETURN_IF_ERROR(MergeCopies(/*settled=*/true, quiet));
  RETURN_IF_ERROR(hiding_.Decide(cwd, work_trees_, commands_running));
  RETURN_IF_ERROR(DisguiseHidden());
  LockWorktrees();
  return ListCovers();
}

absl::Status View::Conclude(bool commands_running) {
  RETURN_IF_ERROR(hiding_.FollowRenames());
  RETURN_IF_ERROR(hiding_.Update(commands_running));
  // Only for its notice. A failure would come again before the next command.
  DisguiseHidden().IgnoreError();
  return Update(/*settled=*/true, commands_running);
}

absl::Status View::Update(bool settled, bool commands_running) {
  if (settled) RETURN_IF_ERROR(hiding_.FollowRenames());
  RETURN_IF_ERROR(hiding_.Update(commands_running));
  RETURN_IF_ERROR(MergeCopies(settled, /*quiet=*/false));
  LockWorktrees();
  return ListCovers();
}

}  // namespace spawnd::git
