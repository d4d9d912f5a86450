// spawnctl init: writes a first policy.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/adopt/installation.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "policy/model/parse/load.h"

namespace spawnd::cli {
namespace {

constexpr char kHeading[] = R"(# A profile says what a command gets. It gets nothing else of yours.
# After an edit, run: spawnctl policy check
version = 1
)";

constexpr char kExamples[] =
    R"(# To let it use a token from a file beside this one. It holds only a placeholder, which the proxy
# swaps for the token at these hosts:
# secrets.GH_TOKEN = { file = "github.token", hosts = ["github.com", "api.github.com"] }
# network.mode = "proxy"
# network.allow = ["github.com", "api.github.com"]
)";

constexpr char kClaude[] =
    R"(network.allow = ["api.anthropic.com", "claude.ai", "platform.claude.com"]
# No updates or telemetry, whose hosts are not allowed. To log in, paste the browser's code.
env.set.CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1"
)";

constexpr char kCodex[] = R"(network.allow = ["api.openai.com", "auth.openai.com", "chatgpt.com"]
# To log in: spawnctl run -p codex --publish 1455 -- codex login
network.publish = [1455]
)";

constexpr char kNested[] =
    R"(# For its own sandbox.
syscalls.allow = ["@nested"]
)";

bool Exists(const std::string& path) {
  struct stat status;
  return lstat(path.c_str(), &status) == 0;
}

// The project around the working directory, or ~/src if that is no place for a worker.
absl::StatusOr<std::string> ChooseRoot(const std::string& policy) {
  ASSIGN_OR_RETURN(std::string here, AbsolutePath("."));
  here = RealPath(here);
  const std::string home = RealPath(HomeDirectory());
  std::string root = here;
  for (std::string dir = here; !IsWithin(home, dir); dir = Dirname(dir)) {
    if (!Exists(dir + "/.git")) continue;
    root = dir;
    break;
  }
  const bool unfit = IsWithin(home, root) || IsWithin(RealPath(policy), root) ||
                     root.starts_with(home + "/.") || IsWithin(root, "/usr") ||
                     IsWithin(root, "/etc");
  return unfit ? JoinPath(home, "src") : root;
}

std::string Profile(const std::string& name, const std::string& command, const std::string& root) {
  return absl::StrCat("\n# spawnctl run -p ", name, " -- ", command, "\n[profiles.", name, "]\n",
                      "# Where its projects may lie. A command sees only the one it starts in.\n",
                      "workspace.roots = ", TomlList({root}), "\n");
}

absl::StatusOr<std::string> AgentProfile(const std::string& agent, const std::string& root) {
  ASSIGN_OR_RETURN(const Installation installation, FindAgent(agent));
  std::string text = Profile(agent, agent, root);
  // Root is refused @nested.
  if (geteuid() != 0) text += kNested;
  if (!installation.path.empty() || !installation.read.empty()) {
    text += "# Where it is installed, read-only.\n";
  }
  if (!installation.path.empty()) text += "env.path = " + TomlList(installation.path) + "\n";
  if (!installation.read.empty()) text += "filesystem.read = " + TomlList(installation.read) + "\n";
  return absl::StrCat(text, "# It keeps its own ~/.", agent,
                      " and login in this profile's home, and cannot see yours.\n",
                      "filesystem.home = \"profile\"\nnetwork.mode = \"proxy\"\n",
                      agent == "claude" ? kClaude : kCodex);
}

absl::Status Create(const std::string& path, const std::string& text) {
  const std::string directory = Dirname(path);
  RETURN_IF_ERROR(MakeDirectories(directory, 0700));
  if (ReadLink(AT_FDCWD, directory).ok()) {
    return absl::FailedPreconditionError(directory +
                                         " is a link. Give the real path with --policy.");
  }
  ASSIGN_OR_RETURN(const UniqueFd file,
                   OpenNoLinks(AT_FDCWD, JoinPath(RealPath(directory), Basename(path)),
                               O_WRONLY | O_CREAT | O_EXCL, 0600));
  absl::Status status = WriteAll(file.get(), text);
  // A broker refuses a policy in a directory that others can write.
  if (status.ok()) status = policy::LoadPolicy(path, {geteuid(), HomeDirectory()}).status();
  if (!status.ok()) unlink(path.c_str());
  return status;
}

absl::StatusOr<std::string> Init(const Arguments& arguments) {
  const std::string& agent = arguments.operand;
  ASSIGN_OR_RETURN(const std::string path, DraftPath(arguments));
  ASSIGN_OR_RETURN(const std::string root, ChooseRoot(path));
  std::string agent_profile;
  if (!agent.empty()) {
    ASSIGN_OR_RETURN(agent_profile, AgentProfile(agent, root));
  }
  if (Exists(path)) {
    Report(agent_profile);
    return absl::AlreadyExistsError(
        absl::StrCat(path, " exists, and init never changes a policy. ",
                     agent.empty() ? "Edit it, or name a new file with --policy."
                                   : "Add the profile on standard output to it."));
  }
  const std::string text =
      absl::StrCat(kHeading, Profile("default", "sh", root), kExamples, agent_profile);
  ASSIGN_OR_RETURN(const std::vector<Objection> objections, CheckDraft(arguments, text));
  if (!objections.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("a policy for ", root, " would not pass its check: ", objections[0].message,
                     " Run init in another project."));
  }
  RETURN_IF_ERROR(Create(path, text));
  return absl::StrCat("Wrote ", Printable(path), ". In a project at or below ", Printable(root),
                      ", try:\n  spawnctl run ",
                      arguments.global.policy.empty() ? "" : "--policy " + Printable(path) + " ",
                      "-p ", agent.empty() ? "default -- sh" : agent + " -- " + agent, "\n");
}

}  // namespace

int InitCommand(const Arguments& arguments) {
  const absl::StatusOr<std::string> report = Init(arguments);
  return report.ok() ? Report(*report) : CouldNotRun(report.status());
}

}  // namespace spawnd::cli
