#include "helpers/git/view/disguise.h"

#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "base/paths.h"
#include "base/status.h"
#include "helpers/git/files.h"
#include "helpers/git/workspace.h"

namespace spawnd::git {
namespace {

// A pattern for `path` that git reads the same in a file of attributes and in one of exclusions.
std::string PatternFor(const WorkTree& tree, const std::string& path) {
  std::string pattern;
  for (const char c : path.substr(tree.path.size())) {
    if (c == '*' || c == '?' || c == '[' || c == '\\') pattern += '\\';
    pattern += absl::ascii_isspace(c) ? '?' : c;
  }
  return pattern;
}

// Gives the worker the host's file in info/, with `lines` added.
absl::Status Extend(const DisguiseContext& context, const WorkTree& tree, const char* name,
                    const std::string& lines, std::vector<Cover>& covers) {
  const auto& [settings, watcher, notify, result] = context;
  const std::string path = absl::StrCat(tree.common, "/info/", name);
  if (lines.empty() || IsProtected(settings, path)) return absl::OkStatus();
  watcher.NeedContent(result, path);
  if (!LookOrAbsent(path).exists()) {
    RETURN_IF_ERROR(MakeDirectory(Dirname(path)));
    RETURN_IF_ERROR(OpenPath(path, O_WRONLY | O_CREAT, 0644).status());
  }
  ASSIGN_OR_RETURN(const std::string theirs, Content(path));
  const std::string text = absl::StrCat(theirs, "\n", lines);
  const std::string from = absl::StrCat(name, "-", NameFor(tree.common));
  const std::string copy = JoinPath(settings.view(), from);
  watcher.NeedContent(result, copy);
  // What a worker has added lasts until the host's file changes.
  if (!Content(copy).value_or("").starts_with(text)) RETURN_IF_ERROR(Replace(copy, text, 0666));
  covers.push_back(MakeCover(Cover::PRIVATE_FILE, path, from));
  return absl::OkStatus();
}

// An env file is hidden and tracked only after `git add -f`, or the like.
absl::Status WarnOfEntry(const DisguiseContext& context, const std::string& path,
                         const std::string& blob) {
  const std::string told = NameFor(path + blob);
  if (IsMarked(context.settings, "told", told)) return absl::OkStatus();
  const std::string name = Named(context.settings, path);
  context.notify(Notice::HIDDEN, path,
                 absl::StrCat("git now tracks the hidden file ", name,
                              " with other content, so a checkout or reset on the "
                              "host would overwrite it. To prevent that: git rm --cached ",
                              name),
                 "");
  return Mark(context.settings, "told", told);
}

absl::StatusOr<std::string> MakeSkeleton(const Settings& settings, const std::string& directory,
                                         const std::vector<std::string>& files) {
  std::string names = directory;
  for (const std::string& file : files) absl::StrAppend(&names, "\n", file);
  const std::string from = "empty-" + NameFor(names);
  for (const std::string& file : files) {
    const std::string path = Rebase(file, directory, JoinPath(settings.view(), from));
    if (LookOrAbsent(path).exists()) continue;
    RETURN_IF_ERROR(MakeDirectory(Dirname(path)));
    RETURN_IF_ERROR(Replace(path, "", 0444 | (LookOrAbsent(file).mode & 0111)));
  }
  return from;
}

}  // namespace

Cover MakeCover(Cover::Kind kind, const std::string& path, const std::string& from) {
  Cover cover;
  cover.set_kind(kind);
  cover.set_path(path);
  cover.set_from(from);
  return cover;
}

absl::Status Disguise(const DisguiseContext& context, const WorkTree& tree,
                      const std::vector<std::string>& hidden, std::vector<Cover>& covers) {
  const auto& [settings, watcher, notify, result] = context;
  watcher.NeedName(result, JoinPath(tree.git_directory, "index"));
  const auto tracked = Tracked(tree, hidden);
  // Then the worker's git cannot commit either.
  if (absl::IsInvalidArgument(tracked.status())) return absl::OkStatus();
  RETURN_IF_ERROR(tracked.status());
  const std::vector<std::string> listed =
      Ignored(tree, hidden).value_or(std::vector<std::string>());
  const std::set<std::string> ignored(listed.begin(), listed.end());
  std::string attributes;
  std::string exclusions;
  for (const std::string& path : hidden) {
    std::vector<std::string> below;
    for (const auto& [file, blob] : Below(*tracked, path)) below.push_back(file);
    if (!below.empty()) {
      ASSIGN_OR_RETURN(const std::string from, MakeSkeleton(settings, path, below));
      covers.push_back(MakeCover(Cover::SKELETON, path, from));
    }
    if (tracked->contains(path) && !IsHidden(settings, path)) {
      RETURN_IF_ERROR(WarnOfEntry(context, path, tracked->at(path).blob));
    } else if (!below.empty() || tracked->contains(path)) {
      absl::StrAppend(&attributes, PatternFor(tree, path), below.empty() ? "" : "/**",
                      " filter=spawnd-hidden -text -ident !working-tree-encoding\n");
    } else if (!ignored.contains(path) && !LookOrAbsent(path).is_directory()) {
      absl::StrAppend(&exclusions, PatternFor(tree, path), "\n");
    }
    for (std::string above = Dirname(path); IsWithin(above, tree.path); above = Dirname(above)) {
      watcher.NeedContent(result, JoinPath(above, ".gitignore"));
    }
  }
  RETURN_IF_ERROR(Extend(context, tree, "attributes", attributes, covers));
  return Extend(context, tree, "exclude", exclusions, covers);
}

}  // namespace spawnd::git
