#include "helpers/git/workspace.h"

#include <fcntl.h>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

absl::string_view LastStep(absl::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

const Settings::Tree* TreeOf(const Settings& settings, const std::string& path) {
  const auto found = absl::c_find_if(settings.trees(), [&](const Settings::Tree& tree) {
    return !tree.shallow() && IsWithin(path, tree.path());
  });
  return found == settings.trees().end() ? nullptr : &*found;
}

bool IsWritable(const Settings& settings, const std::string& path) {
  // The innermost tree decides.
  std::pair<size_t, bool> found;
  for (const Settings::Tree& tree : settings.trees()) {
    if (IsWithin(path, tree.path())) found = std::max(found, {tree.path().size(), tree.writable()});
  }
  return found.second;
}

std::vector<std::string> Tops(const Settings& settings) {
  std::vector<std::string> tops(settings.added().begin(), settings.added().end());
  if (!settings.workspace().empty()) tops.push_back(settings.workspace());
  return tops;
}

bool Matches(const Settings::Patterns& patterns, const std::string& path) {
  return absl::c_any_of(patterns.patterns(), [&](const std::string& pattern) {
    // The first test is the cheap one.
    return GlobMatches(LastStep(pattern), LastStep(path)) && PathMatches(pattern, path);
  });
}

bool MatchesHide(const Settings& settings, const std::string& path) {
  return Matches(settings.hide(), path);
}

bool IsHidden(const Settings& settings, const std::string& path) {
  for (std::string above = path; above != "/"; above = Dirname(above)) {
    if (MatchesHide(settings, above)) return true;
  }
  return absl::c_any_of(settings.kept(), [&](const Settings::Kept& kept) {
    return kept.hidden() && IsWithin(path, kept.path());
  });
}

bool IsProtected(const Settings& settings, const std::string& path) {
  return IsHidden(settings, path) || absl::c_any_of(settings.kept(), [&](const auto& kept) {
           return IsWithin(path, kept.path());
         });
}

bool HasEnvFileName(const std::string& path) {
  const absl::string_view name = LastStep(path);
  return name == ".env" || name == ".envrc" || absl::StartsWith(name, ".env.");
}

bool IsRunByOtherTools(const std::string& path) {
  constexpr const char* kPatterns[] = {".envrc",
                                       ".mcp.json",
                                       ".pre-commit-config.yaml",
                                       "lefthook*.yml",
                                       ".lefthook*.yml",
                                       ".vscode/tasks.json",
                                       ".vscode/settings.json",
                                       ".vscode/mcp.json",
                                       ".cursor/mcp.json",
                                       ".claude/settings*.json",
                                       ".gemini/settings.json",
                                       ".codex/config.toml",
                                       ".husky/*"};
  const absl::string_view name = LastStep(path);
  const size_t parent = path.rfind('/', path.size() - name.size() - 2) + 1;
  const absl::string_view two_steps = absl::string_view(path).substr(parent);
  if (name[0] != '.' && name[0] != 'l' && two_steps[0] != '.') return false;
  return !absl::StrContains(path, "/node_modules/") &&
         absl::c_any_of(kPatterns, [&](absl::string_view pattern) {
           return GlobMatches(pattern, absl::StrContains(pattern, '/') ? two_steps : name);
         });
}

std::string Named(const Settings& settings, const std::string& path) {
  const std::string& top = settings.workspace();
  const bool inside = !top.empty() && path != top && IsWithin(path, top);
  return Printable(inside ? path.substr(top.size() + 1) : path);
}

std::string NameFor(const std::string& text) { return Sha256Hex(text).substr(0, 32); }

bool IsMarked(const Settings& settings, const char* kind, const std::string& name) {
  return LookOrAbsent(absl::StrCat(settings.store(), "/", kind, "/", name)).exists();
}

absl::Status Mark(const Settings& settings, const char* kind, const std::string& name) {
  const std::string directory = JoinPath(settings.store(), kind);
  RETURN_IF_ERROR(MakeDirectory(directory));
  return OpenPath(JoinPath(directory, name), O_WRONLY | O_CREAT, 0600).status();
}

}  // namespace spawnd::git
