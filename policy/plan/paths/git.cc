#include "policy/plan/paths/git.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/paths.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxPointerBytes = 8 << 10;
constexpr size_t kMaxConfigBytes = 1 << 20;

// The path that the one-line `file` holds after `prefix`, or "".
std::string ReadPointer(const std::string& file, absl::string_view prefix, const Host& host) {
  const std::string text = host.Read(file, kMaxPointerBytes).value_or("");
  absl::string_view path = absl::StripTrailingAsciiWhitespace(text);
  if (!absl::ConsumePrefix(&path, prefix) || path.empty() || text.find('\0') != std::string::npos) {
    return "";
  }
  return NormalizePath(JoinPath(Dirname(file), path));
}

// A value as git writes it, with quotes and backslashes around and before unusual characters.
std::string Unquote(absl::string_view value) {
  return absl::StrReplaceAll(value, {{"\\\\", "\\"}, {"\\\"", "\""}, {"\\t", "\t"}, {"\"", ""}});
}

// core.worktree, as git writes it for a submodule, or "". A sparse checkout moves it to the second
// file.
std::string ConfiguredWorkTree(const std::string& git_dir, const Host& host) {
  for (const char* name : {"config", "config.worktree"}) {
    const std::string text = host.Read(JoinPath(git_dir, name), kMaxConfigBytes).value_or("");
    for (absl::string_view line : absl::StrSplit(text, '\n')) {
      line = absl::StripAsciiWhitespace(line);
      if (absl::ConsumePrefix(&line, "worktree = ")) {
        return NormalizePath(JoinPath(git_dir, Unquote(line)));
      }
    }
  }
  return "";
}

Resolved ResolveWithoutLinks(const std::string& path, const Host& host) {
  Resolved resolved = host.Resolve(path);
  return resolved.links.empty() ? resolved : Resolved{.error = ELOOP};
}

}  // namespace

std::optional<GitDirectories> FindOutsideGitDirectories(const std::string& work_tree,
                                                        const Host& host) {
  const std::string pointer = JoinPath(work_tree, ".git");
  const std::string own = ReadPointer(pointer, "gitdir: ", host);
  if (own.empty() || IsWithin(own, work_tree)) return std::nullopt;

  // By position, not by the "commondir" file, which the worktree's workers can rewrite.
  const bool linked = Basename(Dirname(own)) == "worktrees" &&
                      ReadPointer(JoinPath(own, "gitdir"), "", host) == pointer;
  const bool submodule =
      absl::StrContains(own, "/modules/") && ConfiguredWorkTree(own, host) == work_tree;
  if (!linked && !submodule) return std::nullopt;
  Resolved common = ResolveWithoutLinks(linked ? Dirname(Dirname(own)) : own, host);
  // Any directory above the work tree could be dressed up as a git directory by a worker that had
  // it.
  if (!common.is_directory() || IsWithin(work_tree, common.path) ||
      !host.Resolve(JoinPath(common.path, "HEAD")).is_file() ||
      !host.Resolve(JoinPath(common.path, "objects")).is_directory()) {
    return std::nullopt;
  }
  return GitDirectories{own, std::move(common)};
}

std::map<std::string, std::string> OtherWorktreeRecords(const std::string& common,
                                                        const std::string& work_tree,
                                                        const Host& host) {
  const std::string directory = JoinPath(common, "worktrees");
  std::map<std::string, std::string> records;
  for (const std::string& name : host.List(directory).value_or(Strings())) {
    const std::string record = JoinPath(directory, name);
    const std::string pointer = ReadPointer(JoinPath(record, "gitdir"), "", host);
    if (!pointer.empty() && !IsWithin(pointer, work_tree)) records[record] = pointer;
  }
  return records;
}

bool IsLinkedWorktree(const std::string& dot_git, const Host& host) {
  return Basename(dot_git) == ".git" &&
         !ReadPointer(host.Resolve(dot_git).path, "gitdir: ", host).empty();
}

}  // namespace spawnd::policy
