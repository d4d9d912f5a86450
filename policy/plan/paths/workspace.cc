#include "policy/plan/paths/workspace.h"

#include <algorithm>
#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/keys/comparison.h"
#include "policy/plan/paths/git.h"
#include "policy/plan/paths/parent_view.h"
#include "policy/plan/sensitive/wide_roots.h"

namespace spawnd::policy {
namespace {

constexpr char kAdded[] = "added directory";

class WorkspacePlanner {
 public:
  WorkspacePlanner(const Access& access, const ParentView& parent, const PathChecker& checker)
      : access_(access),
        settings_(access.profile.workspace),
        checker_(checker),
        host_(checker.views().caller),
        parent_(parent) {}

  absl::StatusOr<WorkspacePlan> Plan(const Request& request, bool with_workspace) {
    RETURN_IF_ERROR(FindRoots());
    plan_.covers = parent_.covers();
    if (with_workspace) RETURN_IF_ERROR(AddWorkspace(request));
    RETURN_IF_ERROR(AddDirectories(request.add_dirs));
    if (with_workspace)
      RETURN_IF_ERROR(ChooseCwd(start_, request.cwd.empty() && !request.workspace.empty()));
    // A workspace may hold its profile's own env files, which no other mount can show.
    for (const std::string& file :
         access_.restriction.secrets ? access_.profile.env.files : Strings()) {
      const std::string real = checker_.views().broker.Resolve(file).path;
      if (!plan_.TreeAt(real).empty()) plan_.covers.hide.push_back(real);
    }
    // Last, so that it is refused or mounted just as it would be writable.
    if (access_.restriction.read_only) {
      plan_.writable = false;
      for (const Resolved& tree : plan_.trees) plan_.read_only_trees.insert(tree.path);
      for (AddedDirectory& added : plan_.added) added.read_only = true;
    }
    return std::move(plan_);
  }

 private:
  absl::Status AddWorkspace(const Request& request) {
    start_ = request.cwd.empty() ? request.caller_cwd : request.cwd;
    const bool optional = request.cwd.empty() && !request.workspace.empty();
    if (optional && !parent_.CheckRequested(start_).ok()) start_.clear();
    RETURN_IF_ERROR(parent_.CheckRequested(start_));
    RETURN_IF_ERROR(parent_.CheckRequested(request.workspace));
    ASSIGN_OR_RETURN(const Resolved top, request.workspace.empty()
                                             ? WorkTreeAround(start_)
                                             : Directory(request.workspace, "workspace"));
    plan_.top = top.path;
    return AddTop(top, "its workspace",
                  "Run from a project directory, or name one with --workspace.", false);
  }

  // The writable ones go first, and outer ones before inner, so that each sees what it lies in.
  absl::Status AddDirectories(const std::vector<AddedDirectory>& requested) {
    std::map<std::pair<bool, std::string>, Resolved> in_order;
    for (const auto& [path, read_only] : requested) {
      RETURN_IF_ERROR(parent_.CheckRequested(path));
      ASSIGN_OR_RETURN(const Resolved top, Directory(path, kAdded));
      in_order[{read_only, top.path}] = top;
    }
    for (const auto& [key, top] : in_order) {
      const bool read_only = key.first;
      plan_.added.push_back({top.path, read_only});
      RETURN_IF_ERROR(
          AddTop(top, "an added directory", "Give --add-dir a narrower one.", read_only));
      if (!read_only || plan_.HoldsWritable(top.path)) continue;
      // It may lie in a writable tree or grant.
      plan_.covers.read_only.push_back(top.path);
      plan_.read_only_trees.insert(top.path);
    }
    // Or a worker could rename the way to an inner tree, and put its own files at that path.
    for (const Resolved& tree : plan_.trees) {
      if (!requested.empty() && plan_.IsWritable(Dirname(tree.path)))
        plan_.covers.pin.push_back(Dirname(tree.path));
    }
    // The worker may commit in each worktree that it can write.
    std::erase_if(plan_.other_worktrees,
                  [this](const auto& record) { return plan_.IsWritable(record.second); });
    return absl::OkStatus();
  }

  absl::Status AddTop(const Resolved& top, absl::string_view as, absl::string_view fix,
                      bool read_only) {
    RETURN_IF_ERROR(AddTree(top, as, fix, read_only));
    RETURN_IF_ERROR(CheckOutsideGit(top.path, as));
    return AddGitAndCovers(top, read_only);
  }

  absl::Status FindRoots() {
    for (const std::string& root : settings_.roots) {
      const Resolved resolved = host_.Resolve(root);
      RETURN_IF_ERROR(checker_.CheckPolicyLinks(resolved, "workspace.roots"));
      roots_.push_back(resolved.path);
    }
    return absl::OkStatus();
  }

  bool InRoots(const std::string& path) const {
    return std::any_of(roots_.begin(), roots_.end(),
                       [&](const std::string& root) { return IsWithin(path, root); });
  }

  std::string LeftOut(const std::string& path) const {
    return LeftOutOf(roots_, path, access_, host_);
  }

  // The git guard could not see the rest of that directory.
  absl::Status CheckOutsideGit(const std::string& top, absl::string_view as) const {
    for (std::string dir = top; dir != "/"; dir = Dirname(dir)) {
      const std::string name = Basename(dir);
      const bool of_bare = (name == "hooks" || name == "modules" || name == "worktrees") &&
                           host_.Resolve(JoinPath(Dirname(dir), "HEAD")).is_file();
      if (name != ".git" && !of_bare) continue;
      return Refuse(reason::kWorkspaceNotAllowed, checker_.who(), " may not use ", Printable(top),
                    " as ", as, ": it is part of the git directory ",
                    Printable(of_bare ? Dirname(dir) : dir), ". Name the work tree instead.");
    }
    return absl::OkStatus();
  }

  // A directory that the request names.
  absl::StatusOr<Resolved> Directory(const std::string& path, absl::string_view as) const {
    Resolved resolved = host_.Resolve(path);
    RETURN_IF_ERROR(checker_.CheckLinks(resolved, as));
    if (!parent_.Has(resolved.path)) return ParentView::Outside(path);
    if (!InRoots(resolved.path)) {
      return Refuse(reason::kWorkspaceNotAllowed, checker_.who(), " may not use ", Printable(path),
                    " as its ", as, ": it lies outside workspace.roots (",
                    Printable(absl::StrJoin(settings_.roots, ", ")),
                    "). Choose a directory there, add this one, or ",
                    as == kAdded ? "leave it out." : "use --no-workspace.");
    }
    RETURN_IF_ERROR(CheckIsDirectory(resolved, path, as));
    return resolved;
  }

  static absl::Status CheckIsDirectory(const Resolved& resolved, const std::string& path,
                                       absl::string_view as) {
    if (resolved.is_directory()) return absl::OkStatus();
    return Refuse(reason::kWorkspaceNotAllowed, "cannot use ", Printable(path), " as the ", as,
                  ": ", strerror(resolved.exists() ? ENOTDIR : resolved.error),
                  ". Name a directory that exists.");
  }

  // The git work trees within the roots that are or hold `directory`, innermost first.
  Strings WorkTreesFrom(const Resolved& directory) const {
    Strings trees;
    for (std::string dir = directory.path; dir != "/" && InRoots(dir); dir = Dirname(dir)) {
      // As in git, a stranger's .git in a shared directory such as /tmp does not count.
      const Resolved git = host_.Resolve(JoinPath(dir, ".git"));
      if (git.exists() && (git.owner == directory.owner || git.owner == access_.requester.uid)) {
        trees.push_back(dir);
      }
    }
    return trees;
  }

  absl::StatusOr<Resolved> WorkTreeAround(const std::string& start) const {
    // A link that a worker may have made has no say in where the workspace is.
    const Resolved followed = host_.Resolve(start);
    const Resolved::Link* link = checker_.protected_paths().PlantedLink(followed);
    ASSIGN_OR_RETURN(const Resolved directory,
                     Directory(link == nullptr ? start : Dirname(link->path), "working directory"));
    if (const Strings trees = WorkTreesFrom(directory); !trees.empty() && parent_.Has(trees[0])) {
      // A root may name just a part of a work tree that the wide ones leave out.
      if (!InNarrowRoot(roots_, directory.path, access_, host_) || LeftOut(trees[0]).empty()) {
        return Directory(trees[0], "workspace");
      }
    }
    if (link != nullptr) RETURN_IF_ERROR(checker_.CheckLinks(followed, "working directory"));
    return directory;
  }

  absl::Status AddTree(const Resolved& tree, absl::string_view as, absl::string_view fix,
                       bool read_only) {
    const bool writable = settings_.writable && !read_only && parent_.IsWritable(tree.path);
    RETURN_IF_ERROR(checker_.CheckExposure(
        tree.path, {.as = as, .fix = fix, .writable = writable, .workspace = true}));
    if (const std::string place = LeftOut(tree.path); !place.empty()) {
      return Refuse(reason::kWorkspaceNotAllowed, checker_.who(), " may not use ",
                    Printable(tree.path), " as ", as,
                    ": a root that holds a home leaves out its dot-files and where they lead (",
                    Printable(place), "). To work there, name the directory in workspace.roots.");
    }
    if (access_.requester.uid != access_.worker.uid && !host_.MayBrowse(tree.path)) {
      return Refuse(reason::kWorkspaceNotAllowed, "uid ", access_.requester.uid, " may not read ",
                    Printable(tree.path),
                    ", so it cannot have it mounted. Choose another directory.");
    }
    const bool needless = writable
                              ? plan_.IsWritable(tree.path)
                              : !plan_.TreeAt(tree.path).empty() && !plan_.HoldsWritable(tree.path);
    if (needless) return absl::OkStatus();
    plan_.trees.push_back(tree);
    plan_.writable |= writable;
    if (!writable) plan_.read_only_trees.insert(tree.path);
    return absl::OkStatus();
  }

  absl::Status ChooseCwd(const std::string& start, bool optional) {
    plan_.cwd = plan_.path();
    if (start.empty()) return absl::OkStatus();
    const Resolved cwd = host_.Resolve(start);
    if (CoversPath(plan_.Tops(), cwd.path) && parent_.Has(cwd.path)) {
      plan_.cwd = cwd.path;
      return CheckIsDirectory(cwd, start, "working directory");
    }
    if (optional) return absl::OkStatus();
    RETURN_IF_ERROR(checker_.CheckLinks(cwd, "working directory"));
    return Refuse(reason::kWorkspaceNotAllowed, "the working directory ", Printable(start),
                  " lies outside the workspace ", Printable(plan_.path()),
                  ". Choose a directory inside it.");
  }

  absl::Status AddGitAndCovers(const Resolved& directory, bool read_only) {
    const std::string& top = directory.path;
    std::optional<GitDirectories> git = FindOutsideGitDirectories(top, host_);
    if (git && !(InRoots(git->common.path) && parent_.Has(git->common.path))) git.reset();
    if (git) {
      RETURN_IF_ERROR(
          AddTree(git->common, "its git directory", "Move that out of the repository.", read_only));
    }
    const std::string dot_git = JoinPath(top, ".git");
    Covers& covers = plan_.covers;
    if (!read_only) {
      plan_.other_worktrees.merge(
          OtherWorktreeRecords(git ? git->common.path : dot_git, top, host_));
    }

    // Making or removing a .git moves the next spawn's workspace, and must not shed its covers or
    // widen it. So they hold from each work tree around this one too, and its .git stays put.
    Strings bases = WorkTreesFrom(directory);
    std::erase(bases, top);
    if (!bases.empty() || !settings_.read_only.empty() || !settings_.hide.empty()) {
      covers.pin.push_back(dot_git);
    }
    bases.push_back(top);

    bool follows_git = false;
    const auto place = [&](const Strings& entries, Strings& paths) {
      for (const std::string& entry : entries) {
        for (const std::string& base : bases) paths.push_back(JoinPath(base, entry));
        if (!git || !IsWithin(entry, ".git")) continue;
        paths.push_back(Rebase(entry, ".git", git->own));
        paths.push_back(Rebase(entry, ".git", git->common.path));
        follows_git = true;
      }
    };
    place(settings_.read_only, covers.read_only);
    place(settings_.hide, covers.hide);
    // Rewriting a pointer would lead git around the covers.
    if (follows_git) {
      covers.read_only.insert(covers.read_only.end(), {dot_git, JoinPath(git->own, "commondir"),
                                                       JoinPath(git->own, "gitdir")});
    }
    return absl::OkStatus();
  }

  const Access& access_;
  const Workspace& settings_;
  const PathChecker& checker_;
  const Host& host_;
  const ParentView& parent_;
  Strings roots_;
  std::string start_;  // Where the request would start.
  WorkspacePlan plan_;
};

}  // namespace

Strings WorkspacePlan::Tops() const {
  Strings tops(top.empty() ? 0 : 1, top);
  for (const AddedDirectory& directory : added) tops.push_back(directory.path);
  return tops;
}

std::string WorkspacePlan::TreeAt(const std::string& path) const {
  std::string innermost;
  for (const Resolved& tree : trees) {
    if (IsWithin(path, tree.path) && tree.path.size() > innermost.size()) innermost = tree.path;
  }
  return innermost;
}

bool WorkspacePlan::IsWritable(const std::string& path) const {
  const std::string tree = TreeAt(path);
  return !tree.empty() && !read_only_trees.contains(tree);
}

bool WorkspacePlan::HoldsWritable(const std::string& path) const {
  return absl::c_any_of(trees, [&](const Resolved& tree) {
    return tree.path != path && IsWithin(tree.path, path) && IsWritable(tree.path);
  });
}

absl::StatusOr<WorkspacePlan> PlanWorkspace(const Access& access, const Request& request,
                                            const PathChecker& checker) {
  const bool named = !request.cwd.empty() || !request.workspace.empty();
  if (named && request.no_workspace) {
    return Refuse(reason::kInvalidRequest,
                  "--workspace cannot go with --no-workspace. Leave one of them out.");
  }
  if (access.profile.workspace.roots.empty()) {
    if (!named && request.add_dirs.empty()) return WorkspacePlan();
    return Refuse(reason::kWorkspaceNotAllowed, checker.who(),
                  " has no workspace.roots, so it mounts nothing for -C, --workspace or --add-dir. "
                  "Add workspace.roots, or for a directory of the sandbox, use --no-workspace.");
  }
  const bool with_workspace = !request.no_workspace && (named || !request.caller_cwd.empty());
  if (!with_workspace && request.add_dirs.empty()) return WorkspacePlan();
  ASSIGN_OR_RETURN(const ParentView parent, ParentView::Of(access.caller, checker.views().caller));
  return WorkspacePlanner(access, parent, checker).Plan(request, with_workspace);
}

}  // namespace spawnd::policy
