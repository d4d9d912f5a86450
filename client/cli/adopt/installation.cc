#include "client/cli/adopt/installation.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/adopt/agents.h"
#include "client/cli/adopt/draft.h"

namespace spawnd::cli {
namespace {

constexpr int kMaxLinks = 40;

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

// Like Find(). For a version manager's shim, it is the program that the shim stands for.
absl::StatusOr<std::string> FindBehindShim(const std::string& program, const UserTools& tools) {
  std::string found = tools.Find(program);
  if (found.empty()) {
    return absl::NotFoundError(program +
                               " is not in PATH, outside the directories that workers can write. "
                               "Install it, or add its directory.");
  }
  const std::string real = RealPath(found);
  const std::string directory = Dirname(found);
  std::string manager;
  if (Basename(real) == "mise") manager = real;
  if (Basename(real) == "volta-shim") manager = JoinPath(Dirname(real), "volta");
  if (directory.ends_with("asdf/shims")) manager = "asdf";
  if (directory.ends_with("nodenv/shims")) manager = "nodenv";
  if (manager.empty()) return found;
  std::string behind = tools.Ask({manager, "which", program}).value_or("");
  behind = behind.substr(0, behind.find('\n'));
  if (!behind.starts_with('/')) {
    return absl::NotFoundError(
        absl::StrCat(found, " is a shim, and `", manager, " which ", program,
                     "` finds nothing outside a project. Set a global version."));
  }
  return JoinPath(RealPath(Dirname(behind)), Basename(behind));
}

// With npm and npx, and the libraries of a build such as conda's. Not the whole prefix, whose
// etc/npmrc may hold a token.
void AddNode(const std::string& node, Installation& installation) {
  AddToPath(Dirname(node), installation);
  if (Basename(Dirname(node)) != "bin") return;
  const std::string prefix = Dirname(Dirname(node));
  const bool shared = IsWithin(RealPath(HomeDirectory() + "/.local"), prefix);
  for (const char* part : {shared ? "lib/node_modules" : "lib", "include/node"}) {
    const std::string path = JoinPath(prefix, part);
    if (access(path.c_str(), F_OK) == 0) AddGrant(path, installation);
  }
}

}  // namespace

bool HoldsLogin(const std::string& path) {
  const std::string real = RealPath(path);
  return absl::c_any_of(SavedLogins(),
                        [&real](const std::string& login) { return IsWithin(login, real); });
}

absl::StatusOr<Installation> FindAgent(const std::string& program, const UserTools& tools) {
  ASSIGN_OR_RETURN(const std::string found, FindBehindShim(program, tools));
  Installation installation;
  AddToPath(Dirname(found), installation);
  const std::string real = RealPath(found);
  // Even a native agent starts most MCP servers with npx.
  const absl::StatusOr<std::string> node = FindBehindShim("node", tools);
  if (node.ok() && (IsNodeScript(real) || !HoldsLogin(Dirname(RealPath(*node))))) {
    AddNode(RealPath(*node), installation);
  } else if (IsNodeScript(real)) {
    return absl::NotFoundError(absl::StrCat(program, " needs node: ", node.status().message()));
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
      if (!HoldsLogin(grant)) continue;
      return absl::FailedPreconditionError(
          absl::StrCat(program, " needs ", grant, ", which also holds your own credentials. ",
                       "Move the program to a directory such as ~/.local/bin."));
    }
  }
  return installation;
}

}  // namespace spawnd::cli
