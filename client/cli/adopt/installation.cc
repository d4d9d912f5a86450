#include "client/cli/adopt/installation.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/adopt/draft.h"

namespace spawnd::cli {
namespace {

constexpr int kMaxLinks = 40;

std::string Variable(const char* name) {
  const char* value = getenv(name);
  return value == nullptr ? "" : value;
}

// The program itself may be a link, but its directory is real. Empty if there is none.
std::string FindInPath(const std::string& program) {
  const std::vector<std::string> directories = absl::StrSplit(Variable("PATH"), ':');
  for (const std::string& directory : directories) {
    if (!directory.starts_with('/')) continue;
    std::string path = JoinPath(RealPath(directory), program);
    std::error_code error;
    if (std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return "";
}

// The tree that an installer keeps `file` in, so that a grant outlasts an update. Else `file`.
std::string TreeOf(const std::string& file) {
  for (const absl::string_view tree :
       {"/.claude/local/", "/node_modules/", "/claude/versions/", "/packages/standalone/"}) {
    const size_t at = absl::string_view(file).find(tree);
    if (at != absl::string_view::npos) return file.substr(0, at + tree.size() - 1);
  }
  return file;
}

bool IsNodeScript(const std::string& file) {
  const absl::StatusOr<UniqueFd> fd = OpenRegularFile(file);
  char start[256];
  const ssize_t size = fd.ok() ? read(fd->get(), start, sizeof(start)) : 0;
  absl::string_view line(start, size > 0 ? size : 0);
  line = line.substr(0, line.find('\n'));
  return absl::StartsWith(line, "#!") && absl::StrContains(line, "node");
}

void AddToPath(const std::string& directory, Installation& installation) {
  if (directory == "/usr/local/bin" || directory == "/usr/bin" || directory == "/bin") return;
  if (!absl::c_linear_search(installation.path, directory)) installation.path.push_back(directory);
}

void AddGrant(const std::string& path, Installation& installation) {
  const auto holds = [&](const std::string& grant) { return IsWithin(path, grant); };
  if (holds("/usr") || holds("/etc") || absl::c_any_of(installation.path, holds) ||
      absl::c_any_of(installation.read, holds)) {
    return;
  }
  installation.read.push_back(path);
}

absl::Status CheckHoldsNoLogin(const std::string& program, const std::string& grant) {
  const std::string home = HomeDirectory();
  for (const std::string& login : {home, home + "/.claude", home + "/.codex",
                                   Variable("CLAUDE_CONFIG_DIR"), Variable("CODEX_HOME")}) {
    if (!login.starts_with('/') || !IsWithin(RealPath(login), grant)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat(program, " needs ", grant, ", which also holds your own credentials. ",
                     "Move the program to a directory such as ~/.local/bin."));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Installation> FindAgent(const std::string& program) {
  const std::string found = FindInPath(program);
  if (found.empty()) {
    return absl::NotFoundError(program + " is not in PATH. Install it, or add its directory.");
  }
  Installation installation;
  AddToPath(Dirname(found), installation);
  const std::string real = RealPath(found);
  if (IsNodeScript(real) || absl::StrContains(real, "/node_modules/")) {
    const std::string node = FindInPath("node");
    if (!node.empty()) {
      AddToPath(Dirname(RealPath(node)), installation);
    } else if (IsNodeScript(real)) {
      return absl::NotFoundError(program + " needs node, which is not in PATH. Install it.");
    }
  }
  AddGrant(TreeOf(real), installation);
  // Each link on the way must lead somewhere in the sandbox too.
  std::string step = found;
  for (int i = 0; i < kMaxLinks; ++i) {
    const absl::StatusOr<std::string> target = ReadLink(AT_FDCWD, step);
    if (!target.ok()) break;
    AddGrant(TreeOf(step) == step ? Dirname(step) : TreeOf(step), installation);
    const std::string next = NormalizePath(JoinPath(Dirname(step), *target));
    step = JoinPath(RealPath(Dirname(next)), Basename(next));
    if (step != next) AddGrant(TreeOf(next) == next ? Dirname(next) : TreeOf(next), installation);
  }
  for (const auto* grants : {&installation.path, &installation.read}) {
    for (const std::string& grant : *grants) {
      RETURN_IF_ERROR(CheckHoldsNoLogin(program, RealPath(grant)));
    }
  }
  return installation;
}

}  // namespace spawnd::cli
