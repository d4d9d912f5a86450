#include "helpers/git/risks/examine.h"

#include <cstring>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/links.h"
#include "base/paths.h"
#include "base/text.h"
#include "helpers/git/config/rules.h"
#include "helpers/git/files.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {
namespace {

using RiskKind = Risk::Kind;

constexpr size_t kMaxPointerBytes = 1 << 20;
constexpr size_t kMaxIncludes = 64;
constexpr size_t kMaxHooks = 4096;

std::string Expand(const Settings& settings, const std::string& directory,
                   const std::string& path) {
  return path.starts_with("~/") ? settings.home() + path.substr(1) : JoinPath(directory, path);
}

// Any other is the program git-merge-NAME.
bool IsOwnStrategy(absl::string_view name) {
  constexpr absl::string_view kOwn[] = {"",        "ort",  "recursive", "resolve",
                                        "octopus", "ours", "subtree"};
  return absl::c_linear_search(kOwn, absl::StripTrailingAsciiWhitespace(name));
}

class Examiner {
 public:
  Examiner(const ExamineContext& context, const std::string& result)
      : context_(context),
        settings_(context.settings),
        watcher_(context.watcher),
        result_(result) {}

  Findings Take() { return std::move(found_); }

  void GitDirectory(const std::string& path) {
    if (!IsGitDirectory(path)) return;
    Risk& repository = Add(RiskKind::kRepository, JoinPath(path, "HEAD"), "", "");
    found_.repository = repository.key;
    git_directory_ = path;
    watcher_.NeedLinks(result_, path);
    // Git writes through a link, and looks for submodules behind one.
    for (const auto& [link, type] : Below(watcher_.notable(), path)) {
      // That is how `git init` sees whether links work.
      const bool probe = S_ISLNK(type) && Basename(link).size() == strlen("tXXXXXX") &&
                         Basename(link)[0] == 't' &&
                         (LinkTarget(link).value_or("") == "testing" || !Info(link).exists());
      if (S_ISLNK(type) && !probe) AddLink(link);
    }
    const std::string common = CommonDirectory(path);
    if (common == path) ConfigFile(JoinPath(path, "config"));
    ConfigFile(JoinPath(path, "config.worktree"));
    Rebase(path);
    if (common != path) return;
    // A push runs hooks from here, and so does anything in a bare repository.
    hooks_paths_.emplace_back("hooks");
    HookDirectories(path, nullptr);
    for (const char* name : {"remotes", "branches"}) {
      for (const std::string& file : FilesBelow(JoinPath(path, name))) AddFile(file, "the remote");
    }
  }

  // Git trusts the names in an index, so one can lead it to a repository or a file anywhere.
  void Index(const std::string& path) {
    const std::string index = JoinPath(path, "index");
    if (!IsGitDirectory(path)) return;
    watcher_.NeedContent(result_, index);
    if (!Info(index).exists()) return;
    for (const DirectoryEntry& entry : Seen(Entries(path))) {
      if (entry.name.starts_with("sharedindex."))
        watcher_.NeedContent(result_, JoinPath(path, entry.name));
    }
    if (context_.accepting) return;
    const bool is_record = Basename(Dirname(path)) == "worktrees";
    WorkTree tree = {"", path, is_record ? Dirname(Dirname(path)) : path};
    absl::StatusOr<std::string> names = IndexNames(tree);
    // The bytes must not be one index with SHA-1 and another with SHA-256.
    const std::string settings =
        absl::AsciiStrToLower(Content(JoinPath(tree.common, "config")).value_or(""));
    if (!names.ok() || absl::StrContains(settings, "objectformat")) {
      tree.sha256 = true;
      const absl::StatusOr<std::string> others = IndexNames(tree);
      if (others.ok()) names = names.value_or("") + *others;
    }
    if (absl::IsUnimplemented(names.status())) return found_.status.Update(names.status());
    bool plain = names.ok();
    for (const absl::string_view name :
         absl::StrSplit(plain ? *names : absl::string_view(), '\0', absl::SkipEmpty())) {
      plain = plain && IsPlainIndexName(name);
    }
    if (plain) return;
    Add(RiskKind::kFile, index,
        names.ok() ? "an index with names outside the work tree" : "the unreadable index",
        Info(index).stamp)
        .can_wait = absl::IsInvalidArgument(names.status());
  }

  void WorkTreeAt(const std::string& path) {
    const std::optional<std::string> own = GitDirectoryOf(path);
    if (!own || !Info(*own).is_directory()) return;
    // The git directory's own findings have these.
    const size_t count = found_.risks.size();
    git_directory_ = *own;
    WorkTree tree = {path, *own, CommonDirectory(*own)};
    ConfigFile(JoinPath(tree.common, "config"));
    ConfigFile(JoinPath(*own, "config.worktree"));
    found_.risks.resize(count);
    tree.sha256 = sha256_;
    found_.work_tree = tree;
    if (!settings_.guard()) return;
    const std::string usual = JoinPath(tree.common, "hooks");
    if (Info(usual).is_link()) hooks_paths_.push_back(usual);
    HookDirectories(path, &tree);
  }

  // It may be hidden, and reading it would look like a worker's doing.
  void ProjectCode(const std::string& path) {
    watcher_.NeedContent(result_, path);
    const FileInfo info = Info(path);
    if (!info.exists() || info.is_directory()) return;
    Add(RiskKind::kProjectCode, path, "", info.stamp).can_wait = true;
    if (info.is_link()) LinkedCode(path);
  }

  void GlobalFiles() {
    for (const std::string& path : context_.globals.global_files()) ConfigFile(path);
    for (const std::string& path : context_.globals.global_hooks()) {
      if (path.starts_with('/')) hooks_paths_.push_back(path);
    }
    for (const std::string& path : hooks_paths_) {
      if (path.starts_with('/')) Hooks(path, nullptr);
    }
  }

 private:
  template <typename T>
  T Seen(absl::StatusOr<T> value) {
    found_.status.Update(value.status());
    return std::move(value).value_or(T());
  }

  FileInfo Info(const std::string& path) {
    watcher_.NeedName(result_, path);
    return Seen(Look(path));
  }

  absl::StatusOr<std::string> Text(const std::string& path, size_t limit = kMaxFileBytes) {
    watcher_.NeedContent(result_, path);
    absl::StatusOr<std::string> text = Content(path, limit);
    return IsAbsence(text.status()) ? "" : text;
  }

  Risk& Add(RiskKind kind, const std::string& path, std::string what, const std::string& detail) {
    const std::string directory = Seen(Look(Dirname(path))).id;
    return found_.risks.emplace_back(
        Risk{.kind = kind,
             .path = path,
             .what = std::move(what),
             .key = NameFor(absl::StrCat(static_cast<int>(kind), " ", directory, "/",
                                         Basename(path), "/", detail)),
             .directory_id = directory});
  }

  Risk& AddFile(const std::string& path, std::string what) {
    watcher_.NeedContent(result_, path);
    return Add(RiskKind::kFile, path, std::move(what), Fingerprint(path, Info(path)));
  }

  // Returns whether it is the person's.
  bool AddLink(const std::string& path) {
    return Info(path).is_link() && context_.is_accepted(AddFile(path, "the link").key);
  }

  struct Destination {
    std::string path;
    bool outside = false;  // Some step is not in the trees, so only the host knows the rest.
    std::vector<std::string> links;
  };

  Destination Resolve(const std::string& path) {
    Destination end;
    const auto step = [&](const std::string& at, const std::string& target) {
      if (TreeOf(settings_, at) != nullptr) {
        Info(at);
        if (!target.empty()) end.links.push_back(at);
      } else if (absl::c_none_of(settings_.trees(),
                                 [&](const auto& tree) { return IsWithin(tree.path(), at); })) {
        end.outside = true;
      }
    };
    Way way = FollowLinks(path, step);
    // Looking has opened up what a worker had closed.
    for (size_t tries = 0; way.error == EACCES && tries < PATH_MAX / 2; ++tries) {
      const std::string closed = way.failed_step;
      step(closed, "");
      way = FollowLinks(path, step);
      if (way.failed_step == closed) break;
    }
    if (way.error != 0) step(way.failed_step, "");
    end.path = NormalizePath(way.path);
    end.outside = end.outside || TreeOf(settings_, end.path) == nullptr;
    return end;
  }

  // Where git would end up, if that is in the trees and only the person's links lead there.
  std::optional<std::string> Follow(const std::string& path) {
    const Destination end = Resolve(path);
    const bool accepted =
        absl::c_all_of(end.links, [this](const auto& link) { return AddLink(link); });
    if (!accepted || end.outside) return std::nullopt;
    return end.path;
  }

  // One named ".git" counts even if it is incomplete, because `git init` would keep what is there.
  // So does one that has had a private copy, whose settings must stay covered.
  bool IsGitDirectory(const std::string& path) {
    const auto has = [&](const char* name) { return Info(JoinPath(path, name)).exists(); };
    return Info(path).is_directory() &&
           (absl::EqualsIgnoreCase(Basename(path), ".git") ||
            ((has("commondir") || (has("objects") && has("refs"))) && has("HEAD")) ||
            IsMarked(settings_, "copied", NameFor(Info(path).id)));
  }

  // Whether no checkout can write there: one on the host could fill it after the last check.
  bool IsBeyondCheckouts(const std::string& path) {
    for (std::string above = path; TreeOf(settings_, above) != nullptr; above = Dirname(above)) {
      if (Basename(above) == ".git") return true;
      const std::string key = Add(RiskKind::kRepository, JoinPath(above, "HEAD"), "", "").key;
      found_.risks.pop_back();
      if (context_.is_accepted(key) && IsGitDirectory(above)) return true;
    }
    return false;
  }

  // The path in a file of one line, as git reads it. Empty if git would find none.
  std::string Pointer(const std::string& file, absl::string_view prefix) {
    const absl::StatusOr<std::string> text = Text(file, kMaxPointerBytes);
    if (!text.ok()) return "/";
    absl::string_view path = *text;
    while (absl::ConsumeSuffix(&path, "\n") || absl::ConsumeSuffix(&path, "\r")) {
    }
    if (text->empty() || !absl::ConsumePrefix(&path, prefix)) return "";
    return JoinPath(Dirname(file), path.substr(0, path.find('\0')));
  }

  // Only a linked worktree's record may take its settings from elsewhere.
  std::string CommonDirectory(const std::string& path) {
    const std::string file = JoinPath(path, "commondir");
    const std::string named = Info(file).exists() ? Pointer(file, "") : "";
    if (named.empty()) return path;
    const std::string above = Dirname(Dirname(path));
    const bool is_record = Basename(Dirname(path)) == "worktrees" && IsGitDirectory(above) &&
                           !Info(JoinPath(above, "commondir")).exists() && IsBeyondCheckouts(above);
    const Destination end = Resolve(named);
    const bool plain = end.links.empty() && !end.outside;
    if (plain && (end.path == path || (is_record && end.path == above))) return end.path;
    Risk& risk = AddFile(file, "the pointer to other settings");
    if (is_record) risk.mend = "../..\n";
    if (!context_.is_accepted(risk.key)) return is_record ? above : path;
    const std::optional<std::string> common = Follow(named);
    if (common) ConfigFile(JoinPath(*common, "config"));
    if (common) Hooks(JoinPath(*common, "hooks"), nullptr);
    return common.value_or(path);
  }

  // Every git directory in the trees is examined, so a pointer to one is mostly harmless.
  std::optional<std::string> GitDirectoryOf(const std::string& work_tree) {
    const std::optional<std::string> file = Follow(JoinPath(work_tree, ".git"));
    if (!file || !Info(*file).is_file()) return file;
    const std::string named = Pointer(*file, "gitdir: ");
    if (named.empty()) return std::nullopt;
    const Destination end = Resolve(named);
    const bool harmless = !end.outside && IsBeyondCheckouts(end.path);
    if (!harmless &&
        !context_.is_accepted(AddFile(*file, "the pointer to an unguarded repository").key)) {
      return std::nullopt;
    }
    return end.outside ? std::nullopt : Follow(named);
  }

  void ConfigFile(const std::string& named) {
    const std::optional<std::string> path = Follow(named);
    if (!path || !Info(*path).exists() || !read_.insert(*path).second) return;
    const absl::StatusOr<std::string> text = Text(*path);
    const absl::StatusOr<Config> config = text.ok() ? ParseConfig(*text) : text.status();
    if (!config.ok() || read_.size() > kMaxIncludes) {
      if (absl::IsUnimplemented(config.status())) found_.status.Update(config.status());
      // Git runs nothing from a file that it rejects.
      AddFile(*path, "the unreadable settings").can_wait =
          text.ok() && absl::IsInvalidArgument(config.status());
      return;
    }
    if (*path == JoinPath(git_directory_, "config")) {
      found_.has_credential = ForWorker(*config, /*strict=*/false) != *config;
    }
    if (Info(*path).links > 1) Add(RiskKind::kSecondName, *path, "", "");
    for (const Setting& setting : *config) {
      sha256_ = sha256_ || setting == Setting{"extensions.objectformat", "sha256"};
      if (!IsRisky(setting) && !LeadsAstray(setting)) continue;
      Risk& risk = Add(RiskKind::kSetting, *path, Shown(setting.key), ToListing({setting}));
      risk.setting = setting;
      if (!context_.is_accepted(risk.key)) continue;
      if (setting.key == "core.hookspath") hooks_paths_.push_back(setting.text());
      if (IsInclude(setting)) ConfigFile(Expand(settings_, Dirname(named), setting.text()));
    }
  }

  // Whether it has git write files anywhere, or push to a repository that a worker can write and
  // nobody examines.
  bool LeadsAstray(const Setting& setting) {
    if (git_directory_.empty()) return false;
    if (setting.key == "core.worktree") {
      const Destination end = Resolve(JoinPath(git_directory_, setting.text()));
      return end.outside || !end.links.empty() || IsWithin(end.path, git_directory_) ||
             absl::StrContains(absl::AsciiStrToLower(end.path) + "/", "/.git/");
    }
    const std::optional<std::string> remote = LocalRemote(setting);
    if (!remote ||
        (setting.name() != "url" && setting.name() != "pushurl" && Basename(*remote) == *remote)) {
      return false;
    }
    const bool bare = Basename(git_directory_) != ".git";
    const Destination end =
        Resolve(Expand(settings_, bare ? git_directory_ : Dirname(git_directory_), *remote));
    // Kept homes may be reached through links that only the host has.
    const bool odd = absl::StrContains(*remote, '%') || absl::StrContains(end.path, "/homes/") ||
                     IsWithin(end.path, "/proc") || IsWithin(end.path, "/dev");
    return end.outside && (odd || !end.links.empty() ||
                           absl::c_any_of(settings_.unchecked(), [&](const std::string& place) {
                             return IsWithin(end.path, place);
                           }));
  }

  void Rebase(const std::string& path) {
    const std::string steps = JoinPath(path, "rebase-merge/git-rebase-todo");
    const absl::StatusOr<std::string> text = Text(steps);
    if (!text.ok()) AddFile(steps, "the unreadable steps");
    const std::set<std::string> lines = absl::StrSplit(text.value_or(""), '\n');
    const bool was_stopped =
        Info(steps).exists() && context_.is_accepted(Add(RiskKind::kRebase, steps, "", "").key);
    for (const std::string& line : lines) {
      if (FindRebaseCommand(line) == std::string::npos) continue;
      Risk& risk = Add(RiskKind::kRebaseCommand, steps, "a rebase's command", line);
      risk.setting.value = line;
      risk.mend = was_stopped ? kSkippedOnHost : kFailsOnHost;
      // A running rebase writes the file at each step.
      risk.can_wait = true;
    }
    const std::string strategy = JoinPath(path, "rebase-merge/strategy");
    if (!IsOwnStrategy(Text(strategy).value_or("?"))) AddFile(strategy, "the merge program");
    const std::string options = JoinPath(path, "sequencer/opts");
    const absl::StatusOr<std::string> saved = Text(options);
    const absl::StatusOr<Config> config = saved.ok() ? ParseConfig(*saved) : saved.status();
    if (!config.ok() || absl::c_any_of(*config, [](const Setting& setting) {
          return setting.name() == "strategy" && !IsOwnStrategy(setting.text());
        })) {
      AddFile(options, "the merge program");
    }
  }

  // All but directories, samples and what has been set aside.
  std::vector<std::string> FilesBelow(const std::string& top) {
    std::vector<std::string> files;
    for (std::vector<std::string> left = {top}; !left.empty();) {
      const std::string directory = std::move(left.back());
      left.pop_back();
      watcher_.NeedListing(result_, directory);
      for (const DirectoryEntry& entry : Seen(Entries(directory))) {
        const std::string path = JoinPath(directory, entry.name);
        const bool idle =
            (entry.name.ends_with(".sample") || absl::StrContains(entry.name, kAsideSuffix)) &&
            (directory == top || (Info(path).mode & 0111) == 0);
        if (!idle && entry.name != ".git") (S_ISDIR(entry.type) ? left : files).push_back(path);
      }
      // Git itself runs only those at the top, which are all there by now.
      if (files.size() + left.size() > kMaxHooks) break;
    }
    return files;
  }

  void HookDirectories(const std::string& base, const WorkTree* tree) {
    for (const std::string& path : context_.globals.global_hooks()) {
      if (!path.starts_with('/')) hooks_paths_.push_back(path);
    }
    for (const std::string& named : std::set(hooks_paths_.begin(), hooks_paths_.end())) {
      if (named.empty()) continue;
      const std::string path = Expand(settings_, base, named);
      // Its work tree knows which of them are the project's code.
      const bool for_work_tree =
          tree == nullptr && Basename(base) == ".git" && !IsWithin(Resolve(path).path, base);
      if (for_work_tree) {
        Follow(path);
      } else {
        Hooks(path, tree);
      }
    }
  }

  void Hooks(const std::string& named, const WorkTree* tree) {
    const std::optional<std::string> directory = Follow(named);
    if (!directory) return;
    const std::vector<std::string> files = FilesBelow(*directory);
    // Before the index is read, since the lock becomes the index.
    const bool checking_out = tree != nullptr && !files.empty() &&
                              !IsWithin(*directory, tree->common) &&
                              Info(JoinPath(tree->git_directory, "index.lock")).exists();
    const std::optional<std::set<std::string>> ignored = IgnoredAmongCode(*directory, tree);
    if (!ignored) found_.hook_directories.push_back(*directory);
    for (const std::string& file : files) {
      if (ignored && !ignored->contains(file)) {
        ProjectCode(file);
        continue;
      }
      // Beside the project's code, such as a cache. No hook's name has a dot.
      if (ignored && (Dirname(file) != *directory || absl::StrContains(Basename(file), '.')))
        continue;
      const FileInfo info = Info(file);
      Risk& risk = AddFile(file, "the hook");
      risk.can_wait = (info.mode & 0111) == 0;
      risk.awaits_index = checking_out && !ignored && nothing_ignored_;
      // A cover on the directory does not stop a write by another name.
      if (info.links > 1) risk.directory_id.clear();
      if (info.is_link() && context_.is_accepted(risk.key)) LinkedCode(file);
    }
  }

  void LinkedCode(const std::string& link) {
    const Destination end = Resolve(link);
    if (!end.outside && Info(end.path).is_file()) ProjectCode(end.path);
  }

  // If the project tracks hooks in `directory`: the files there that `git status` would not show.
  std::optional<std::set<std::string>> IgnoredAmongCode(const std::string& directory,
                                                        const WorkTree* tree) {
    if (tree == nullptr || !IsWithin(directory, tree->path) || IsWithin(directory, tree->common) ||
        !Info(directory).is_directory()) {
      return std::nullopt;
    }
    for (std::string above = directory; IsWithin(above, tree->path); above = Dirname(above)) {
      watcher_.NeedContent(result_, JoinPath(above, ".gitignore"));
    }
    watcher_.NeedContent(result_, JoinPath(tree->common, "info/exclude"));
    const absl::StatusOr<std::vector<std::string>> listed = Ignored(*tree, {directory});
    auto tracked = Tracked(*tree, {directory});
    if (!listed.ok() || !tracked.ok()) return std::nullopt;
    for (const std::string& file : *listed) tracked->erase(file);
    if (!tracked->empty()) return std::set(listed->begin(), listed->end());
    // A checkout writes the index after the files.
    nothing_ignored_ = listed->empty();
    if (nothing_ignored_) watcher_.NeedName(result_, JoinPath(tree->git_directory, "index"));
    return std::nullopt;
  }

  const ExamineContext& context_;
  const Settings& settings_;
  Watcher& watcher_;
  const std::string& result_;
  Findings found_;
  std::string git_directory_;
  std::set<std::string> read_;
  std::vector<std::string> hooks_paths_;
  bool sha256_ = false;
  bool nothing_ignored_ = false;  // By the last IgnoredAmongCode().
};

}  // namespace

Findings ExamineGitDirectory(const ExamineContext& context, const std::string& result,
                             const std::string& path) {
  Examiner examiner(context, result);
  examiner.GitDirectory(path);
  return examiner.Take();
}

Findings ExamineIndex(const ExamineContext& context, const std::string& result,
                      const std::string& path) {
  Examiner examiner(context, result);
  examiner.Index(path);
  return examiner.Take();
}

Findings ExamineWorkTree(const ExamineContext& context, const std::string& result,
                         const std::string& path) {
  Examiner examiner(context, result);
  examiner.WorkTreeAt(path);
  return examiner.Take();
}

Findings ExamineProjectCode(const ExamineContext& context, const std::string& result,
                            const std::string& path) {
  Examiner examiner(context, result);
  examiner.ProjectCode(path);
  return examiner.Take();
}

Findings ExamineGlobalFiles(const ExamineContext& context, const std::string& result,
                            const std::string& /*unused*/) {
  Examiner examiner(context, result);
  examiner.GlobalFiles();
  return examiner.Take();
}

void ReadGlobals(const Settings& settings, Journal& globals) {
  for (const Settings::Global& global : settings.globals()) {
    globals.add_global_files(global.real_path());
    // Most name neither, and then need no run of git.
    const std::string lower = absl::AsciiStrToLower(global.content());
    if (!absl::StrContains(lower, "path")) continue;
    for (const Setting& setting : ParseConfig(global.content()).value_or(Config())) {
      const std::string text = setting.text();
      if (IsInclude(setting))
        globals.add_global_files(Expand(settings, Dirname(global.path()), text));
      if (setting.key != "core.hookspath") continue;
      globals.add_global_hooks(text.starts_with("~/") ? Expand(settings, "", text) : text);
    }
  }
}

}  // namespace spawnd::git
