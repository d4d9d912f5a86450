#include "client/cli/adopt/agent_profile.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/links.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/adopt/installation.h"

namespace spawnd::cli {
namespace {

using Lines = std::vector<std::string>;

constexpr int kSkillDepth = 3;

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

constexpr char kTerminal[] = R"(# Your terminal and time zone.
env.from_caller = ["TERM", "COLORTERM", "NO_COLOR", "TERMINFO", "TERMINFO_DIRS", "TZ"]
)";

std::string ProfileHead(const std::string& name, const std::string& command) {
  return absl::StrCat("\n# spawnctl run -p ", name, " -- ", command, "\n[profiles.",
                      absl::StrContains(name, '.') ? TomlString(name) : name, "]\n");
}

std::string Roots(const std::string& root, const std::string& main_checkout = "") {
  return "# Where its projects may lie. A command sees only the one it starts in.\n"
         "workspace.roots = " +
         TomlList(main_checkout.empty() ? Lines{root} : Lines{root, main_checkout}) + "\n";
}

// `to` may be empty.
void AddOptionalGrant(const std::string& from, const std::string& to, Lines& grants) {
  const std::string grant =
      absl::StrCat("{ from = ", TomlString(from), to.empty() ? "" : ", to = " + TomlString(to),
                   ", optional = true }");
  if (!HoldsLogin(from) && !absl::c_linear_search(grants, grant)) grants.push_back(grant);
}

std::string ReadGrants(const Lines& grants) {
  std::string text = "filesystem.read = [\n";
  for (const std::string& grant : grants) absl::StrAppend(&text, "  ", grant, ",\n");
  return text + "]\n";
}

Lines TerminalGrants() {
  Lines grants;
  AddOptionalGrant(JoinPath(HomeDirectory(), ".terminfo"), ".terminfo", grants);
  // A terminal that is installed in the home brings its own description.
  const char* own = getenv("TERMINFO");
  if (own != nullptr && own[0] == '/' && absl::EndsWith(Basename(NormalizePath(own)), "terminfo") &&
      !IsWithin(RealPath(own), "/usr") && !IsWithin(RealPath(own), "/etc")) {
    AddOptionalGrant(NormalizePath(own), "", grants);
  }
  return grants;
}

// The built-in profile, or another policy's, may have worked in any directory of the user's but the
// home and its dot-directories.
bool MayBeProject(const std::string& directory, const UserTools& tools) {
  const std::string home = RealPath(HomeDirectory());
  return tools.WorkersCanWrite(directory) ||
         (!IsWithin(home, directory) && !directory.starts_with(home + "/.") &&
          access(directory.c_str(), W_OK) == 0);
}

// Skills keep their tokens in these. A link leads to a grant of its own, or to nothing.
void AddEnvFiles(const std::string& directory, int depth, Lines& found) {
  const UniqueFd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (const std::string& name : ListDirectory(fd.get()).value_or(Lines())) {
    const std::string path = JoinPath(RealPath(directory), name);
    if (ReadLink(fd.get(), name).ok() || absl::c_linear_search(found, path)) continue;
    if (name == ".env" || name == ".envrc" || name.starts_with(".env.")) {
      if (std::error_code error; std::filesystem::is_regular_file(path, error))
        found.push_back(path);
    } else if (depth > 0 && name[0] != '.' && name != "node_modules") {
      AddEnvFiles(path, depth - 1, found);
    }
  }
}

// Skills and commands are often links into a repository of dotfiles. Each gets a grant where its
// link leads inside, if what it leads to is plainly a skill or a page of instructions.
void AddLinkedFiles(const Agent& agent, const AgentFile& directory, const UserTools& tools,
                    Lines& grants, Lines& hide) {
  const UniqueFd fd(open(directory.from.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid() || HoldsLogin(directory.from)) return;
  AddEnvFiles(directory.from, kSkillDepth, hide);
  for (const std::string& name : ListDirectory(fd.get()).value_or(Lines())) {
    const absl::StatusOr<std::string> target = ReadLink(fd.get(), name);
    if (!target.ok()) continue;
    bool planted = false;
    FollowLinks(JoinPath(directory.from, name),
                [&](const std::string& step, const std::string& to) {
                  planted = planted || (!to.empty() && MayBeProject(Dirname(step), tools));
                });
    if (planted) continue;
    const std::string real = RealPath(JoinPath(directory.from, name));
    std::error_code error;
    if (!std::filesystem::is_regular_file(real.ends_with(".md") ? real : real + "/SKILL.md",
                                          error)) {
      continue;
    }
    // No profile has this name. It stands for the worker's home, which a relative link may leave.
    const std::string home = "/home/~";
    std::string to = NormalizePath(JoinPath(JoinPath(home, directory.to), *target));
    const bool in_home = IsWithin(to, home) && to != home;
    if (in_home) to.erase(0, home.size() + 1);
    const auto covers = [&to](const AgentFile& file) { return IsWithin("/" + to, "/" + file.to); };
    if (in_home ? absl::c_any_of(agent.files, covers)
                : !target->starts_with('/') || IsWithin(to, "/usr")) {
      continue;
    }
    AddOptionalGrant(in_home ? real : to, in_home ? to : "", grants);
    AddEnvFiles(real, kSkillDepth, hide);
  }
}

absl::StatusOr<std::string> FilesOf(const Agent& agent, const UserTools& tools) {
  ASSIGN_OR_RETURN(const Installation installation, FindAgent(agent.name, tools));
  Lines grants;
  for (const std::string& path : installation.read) grants.push_back(TomlString(path));
  for (const AgentFile& file : agent.files) AddOptionalGrant(file.from, file.to, grants);
  Lines hide;
  for (const AgentFile& file : agent.files) AddLinkedFiles(agent, file, tools, grants, hide);
  absl::c_copy(TerminalGrants(), std::back_inserter(grants));
  return absl::StrCat(
      "# Its program, and your instructions and skills. Its settings stay in a home of its own.\n",
      installation.path.empty() ? "" : "env.path = " + TomlList(installation.path) + "\n",
      ReadGrants(grants), hide.empty() ? "" : "filesystem.hide = " + TomlList(hide) + "\n",
      "filesystem.home = \"profile\"\n");
}

// Where a program that has none of the user's settings looks for npm's packages. Empty if npm is
// not there to ask.
std::string DefaultNpmHost(const UserTools& tools) {
  const std::string url =
      tools
          .Ask({"env", "-u", "npm_config_registry", "-u", "NPM_CONFIG_REGISTRY", "npm", "config",
                "get", "registry", "--userconfig=/dev/null", "--globalconfig=/dev/null/none",
                "--logs-max=0", "--no-update-notifier"})
          .value_or("");
  const Lines parts = absl::StrSplit(url, '/');
  return parts.size() > 2 && parts[0] == "https:" ? parts[2] : "";
}

void AddHosts(const Lines& hosts, Lines& allow) {
  for (const std::string& host : hosts) {
    if (!absl::c_linear_search(allow, host)) allow.push_back(host);
  }
}

std::string CredentialsOf(const Agent& agent, const AgentRequest& request, Lines& allow) {
  std::string text = "# It holds only a placeholder, which the proxy swaps at these hosts.\n";
  if (const std::optional<KeySource>& key = request.key) {
    AddHosts(key->kind->hosts, allow);
    absl::StrAppend(&text, "secrets.", key->kind->variable, " = { ",
                    key->file.empty() ? "command = " + TomlList(key->command)
                                      : "file = " + TomlString(key->file),
                    ", hosts = ", TomlList(key->kind->hosts), " }\n");
    // Wherever it can log in, the tokens must stay outside.
    if (!agent.always_reaches_login) return text;
  }
  const AgentLogin& login = agent.login;
  AddHosts(login.hosts, allow);
  AddHosts({login.token_host}, allow);
  absl::StrAppend(&text, "logins.", login.name, " = { token_url = \"https://", login.token_host,
                  login.token_path, "\", hosts = ", TomlList(login.hosts), " }\n");
  for (const std::string& line : login.variables) absl::StrAppend(&text, "env.set.", line, "\n");
  if (login.port != 0) {
    absl::StrAppend(&text, "# For the browser's callback at a login.\nnetwork.publish = [",
                    login.port, "]\n");
  }
  return text;
}

std::string NetworkOf(const Agent& agent, const AgentRequest& request, const UserTools& tools) {
  Lines allow;
  const std::string credentials = CredentialsOf(agent, request, allow);
  Lines quiet = agent.quiet;
  if (const std::string npm = agent.tries_npm ? DefaultNpmHost(tools) : ""; !npm.empty()) {
    quiet.push_back(npm);
  }
  std::string text =
      absl::StrCat("# For another host: spawnctl allow -p ", request.profile,
                   " HOST\nnetwork.mode = \"proxy\"\nnetwork.allow = ", TomlList(allow), "\n");
  absl::StrAppend(&text, "# It works without these, so only `spawnctl denials` lists its tries.\n",
                  "network.quiet = ", TomlList(quiet), "\n");
  for (const std::string& line : agent.variables) absl::StrAppend(&text, "env.set.", line, "\n");
  return text + credentials;
}

}  // namespace

std::string FirstPolicy(const std::string& root) {
  return absl::StrCat(kHeading, ProfileHead("default", "sh"), Roots(root), kTerminal,
                      ReadGrants(TerminalGrants()), kExamples);
}

absl::StatusOr<std::string> AgentProfile(const Agent& agent, const AgentRequest& request,
                                         const UserTools& tools) {
  ASSIGN_OR_RETURN(const std::string files, FilesOf(agent, tools));
  std::string text =
      absl::StrCat(ProfileHead(request.profile, agent.name),
                   "description = ", TomlString(AgentDescription(agent, request.own_account)), "\n",
                   Roots(request.root, request.main_checkout));
  if (!request.shared_with.empty()) {
    absl::StrAppend(&text, "# It works in projects that these profiles have written.\n",
                    "workspace.shared_with = ", TomlList(request.shared_with), "\n");
  }
  // Root is refused @nested.
  if (agent.nests && geteuid() != 0) {
    text += "# For its own sandbox.\nsyscalls.allow = [\"@nested\"]\n";
  }
  return absl::StrCat(text, kTerminal, files, NetworkOf(agent, request, tools));
}

}  // namespace spawnd::cli
