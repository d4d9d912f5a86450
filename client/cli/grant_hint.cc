#include "client/cli/grant_hint.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/places.h"

namespace spawnd::cli {
namespace {

// The program that the command starts with, looking through `sh -c`.
std::string ProgramOf(const std::vector<std::string>& argv) {
  const bool script = argv.size() > 2 && Basename(argv[0]).ends_with("sh") &&
                      argv[1].starts_with('-') && argv[1].ends_with('c');
  if (!script) return argv[0];
  for (const absl::string_view word :
       absl::StrSplit(argv[2], absl::ByAnyChar(" \t\n;|&"), absl::SkipEmpty())) {
    if (word != "exec" && !absl::StrContains(word, '=')) return std::string(word);
  }
  return "";
}

bool IsProgram(const std::string& path) {
  struct stat info;
  return path.starts_with('/') && stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

std::string FindOnHost(const std::string& program) {
  if (absl::StrContains(program, '/')) return IsProgram(program) ? NormalizePath(program) : "";
  const char* path = getenv("PATH");
  for (const absl::string_view dir : absl::StrSplit(path == nullptr ? "" : path, ':')) {
    const std::string candidate = JoinPath(dir, program);
    if (IsProgram(candidate)) return NormalizePath(candidate);
  }
  return "";
}

bool IsOnPath(const std::string& dir, const v1::Profile& profile) {
  const auto& path = profile.env().path();
  return dir == "/usr/local/bin" || dir == "/usr/bin" || dir == "/bin" ||
         std::count(path.begin(), path.end(), dir) > 0;
}

bool IsGranted(const std::string& path, const v1::Profile& profile) {
  std::vector<std::string> dirs = {"/usr", "/bin", "/sbin", "/etc"};
  dirs.insert(dirs.end(), profile.env().path().begin(), profile.env().path().end());
  for (const auto* grants : {&profile.filesystem().read(), &profile.filesystem().write()}) {
    for (const v1::Profile::Grant& grant : *grants) dirs.push_back(grant.to());
  }
  return std::any_of(dirs.begin(), dirs.end(),
                     [&path](const std::string& dir) { return IsWithin(path, dir); });
}

// Where the program's installation starts: above its bin directory, unless that is a place as
// wide as the home or ~/.local.
std::string PrefixOf(const std::string& program) {
  const std::string dir = Dirname(program);
  const std::string name = Basename(dir);
  std::string prefix = name == "bin" || name == "shims" ? Dirname(dir) : dir;
  const auto is_wide = [local = JoinPath(HomeDirectory(), ".local")](const std::string& path) {
    return path == "/" || IsWithin(local, path);
  };
  if (is_wide(prefix)) prefix = is_wide(dir) ? program : dir;
  return prefix;
}

}  // namespace

std::string GrantHint(const std::vector<std::string>& argv, const v1::Profile& profile) {
  const std::string program = ProgramOf(argv);
  const std::string found = FindOnHost(program);
  char resolved[PATH_MAX];
  if (found.empty() || realpath(found.c_str(), resolved) == nullptr) return "";

  std::vector<std::string> keys;
  if (!absl::StrContains(program, '/') && !IsOnPath(Dirname(found), profile)) {
    keys.push_back(absl::StrCat("env.path = [\"", Dirname(found), "\"]"));
  }
  std::set<std::string> prefixes = {PrefixOf(found)};
  if (!IsWithin(resolved, PrefixOf(found))) prefixes.insert(PrefixOf(resolved));
  std::erase_if(prefixes, [&profile](const std::string& dir) { return IsGranted(dir, profile); });
  if (!prefixes.empty()) {
    keys.push_back(absl::StrCat("filesystem.read = [\"", absl::StrJoin(prefixes, "\", \""), "\"]"));
  }
  if (keys.empty()) return "";
  return absl::StrCat("you have ", found, ", which profile \"", profile.name(),
                      "\" does not grant. In the policy, add ", absl::StrJoin(keys, " and "), ".");
}

}  // namespace spawnd::cli
