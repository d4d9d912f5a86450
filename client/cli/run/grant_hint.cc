#include "client/cli/run/grant_hint.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"

namespace spawnd::cli {
namespace {

// The first of `words` that is not there to start another program.
std::string FirstProgram(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const bool wrapper = word == "exec" || Basename(word) == "env" || word.starts_with('-');
    if (!wrapper && !absl::StrContains(word, '=')) return word;
  }
  return "";
}

std::string FirstProgramIn(absl::string_view line) {
  return FirstProgram(absl::StrSplit(line, absl::ByAnyChar(" \t\n;|&"), absl::SkipEmpty()));
}

// The program that the command starts with, looking through `sh -c`.
std::string ProgramOf(const std::vector<std::string>& argv) {
  const bool script = argv.size() > 2 && Basename(argv[0]).ends_with("sh") &&
                      argv[1].starts_with('-') && argv[1].ends_with('c');
  return script ? FirstProgramIn(argv[2]) : FirstProgram(argv);
}

std::string RealPath(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) == nullptr ? "" : resolved;
}

// The program on a script's "#!" line, or "".
std::string InterpreterOf(const std::string& script) {
  const absl::StatusOr<UniqueFd> file = OpenRegularFile(RealPath(script));
  char start[256] = {};
  if (!file.ok() || read(file->get(), start, sizeof start - 1) < 0) return "";
  absl::string_view line(start, strcspn(start, "\n"));
  return absl::ConsumePrefix(&line, "#!") ? FirstProgramIn(line) : "";
}

bool IsProgram(const std::string& path) {
  struct stat info;
  return path.starts_with('/') && stat(path.c_str(), &info) == 0 && S_ISREG(info.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

std::string FindOnHost(const std::string& program) {
  if (absl::StrContains(program, '/')) {
    const std::string file = JoinPath(RealPath("."), program);
    return IsProgram(file) ? NormalizePath(file) : "";
  }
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

// The workspace that a profile with roots most likely gave: the work tree around here, or here.
std::string LikelyWorkspace() {
  std::string here = RealPath(".");
  for (std::string dir = here; dir.size() > 1; dir = Dirname(dir)) {
    if (access(JoinPath(dir, ".git").c_str(), F_OK) == 0) return dir;
  }
  return here;
}

bool IsGranted(const std::string& path, const v1::Profile& profile) {
  std::vector<std::string> dirs = {"/usr", "/bin", "/sbin", "/etc"};
  const std::string workspace = profile.workspace().roots().empty() ? "" : LikelyWorkspace();
  // A workspace never holds the home.
  if (!workspace.empty() && !IsWithin(HomeDirectory(), workspace)) dirs.push_back(workspace);
  dirs.insert(dirs.end(), profile.env().path().begin(), profile.env().path().end());
  for (const auto* grants : {&profile.filesystem().read(), &profile.filesystem().write()}) {
    for (const v1::Profile::Grant& grant : *grants) dirs.push_back(grant.to());
  }
  return std::any_of(dirs.begin(), dirs.end(), [&path](const std::string& dir) {
    const std::string real = RealPath(dir);
    return IsWithin(path, dir) || (!real.empty() && IsWithin(path, real));
  });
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

std::string HintFor(const std::string& program, const v1::Profile& profile) {
  const std::string found = FindOnHost(program);
  const std::string resolved = RealPath(found);
  if (resolved.empty()) return "";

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

}  // namespace

std::string VenvHint(const std::vector<std::string>& argv, const v1::Profile& profile) {
  if (profile.backend().type() != "local" || Basename(ProgramOf(argv)) != "uv") return "";
  for (std::string dir = RealPath("."); dir.size() > 1; dir = Dirname(dir)) {
    const std::string python = RealPath(dir + "/.venv/bin/python");
    if (python.empty()) continue;
    // A worker may have made the link.
    if (IsGranted(python, profile) || !Basename(python).starts_with("python")) break;
    return absl::StrCat(
        "the Python of ", dir, "/.venv is not granted. ",
        absl::StrContains(python, "/uv/python/")
            ? absl::StrCat("Run `spawnctl allow -p ", profile.name(), " --tool uv`.")
            : absl::StrCat("Add \"", PrefixOf(python), "\" to filesystem.read."));
  }
  return "";
}

std::string GrantHint(const std::vector<std::string>& argv, const v1::Profile& profile) {
  // Another machine, or an image, has programs of its own.
  if (profile.backend().type() != "local") return "";
  const std::string program = ProgramOf(argv);
  const std::string hint = HintFor(program, profile);
  return hint.empty() ? HintFor(InterpreterOf(FindOnHost(program)), profile) : hint;
}

}  // namespace spawnd::cli
