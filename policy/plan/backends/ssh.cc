
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/ssh/known_hosts.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/plan/backends/backend.h"
#include "policy/plan/plan.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxKnownHostsBytes = 8 << 20;
constexpr const char* kDefaultKeys[] = {"id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519",
                                        "id_ed25519_sk"};

// As for a secret's command: a shell's PATH often starts in a project.
absl::StatusOr<std::string> FindSsh(const BrokerConfig& broker, const PathChecker& checker) {
  const Host& host = checker.views().broker;
  const ProtectedPaths& paths = checker.protected_paths();
  for (const absl::string_view directory : absl::StrSplit(broker.search_path, ':')) {
    if (!absl::StartsWith(directory, "/")) continue;
    const Resolved found = host.Resolve(JoinPath(directory, "ssh"));
    if (found.is_file() && (found.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0 &&
        paths.PlantedLink(found) == nullptr && !paths.WorkersCanWriteIn(Dirname(found.path))) {
      return found.path;
    }
  }
  return Refuse(reason::kBackendUnavailable, checker.who(),
                " needs ssh, which is not in the broker's PATH, or only where workers can write. "
                "Install OpenSSH's client.");
}

// Whether a line of known_hosts may bear on this host. In doubt, it does. Logging in to some other
// machine must not replace a sandbox.
bool MayConcern(absl::string_view line, const Backend& backend) {
  line = absl::StripAsciiWhitespace(line);
  if (absl::StartsWith(line, "@")) return true;
  const absl::string_view hosts = line.substr(0, line.find_first_of(" \t"));
  const std::string host = absl::AsciiStrToLower(backend.host);
  // Off port 22, ssh falls back to the bare name.
  if (HostsMatch(hosts, KnownHostsName(host, backend.port)) || HostsMatch(hosts, host) ||
      hosts.find_first_of("*?!") != absl::string_view::npos) {
    return true;
  }
  // ssh rewrites an address in its usual form before it looks it up.
  return absl::StrContains(backend.host, ':') && absl::StrContains(hosts, ':');
}

// Adds the path to the plan's inputs.
absl::StatusOr<Resolved> File(const std::string& path, const char* key, const PathChecker& checker,
                              SpawnPlan& plan) {
  ASSIGN_OR_RETURN(Resolved file, checker.Source(path, key, checker.views().broker));
  if (!file.is_file()) {
    return Refuse(reason::kSourceUnavailable, checker.who(), " cannot use ", Printable(path), " (",
                  key, "): it is not a regular file. Name one.");
  }
  plan.sources.inputs.push_back(path);
  return file;
}

// Those of `names` that exist in the user's ~/.ssh.
Strings Usual(std::span<const char* const> names, const Access& access,
              const PathChecker& checker) {
  Strings paths;
  for (const char* name : names) {
    std::string path = absl::StrCat(access.worker.home, "/.ssh/", name);
    if (!access.worker.home.empty() && checker.views().broker.Resolve(path).is_file()) {
      paths.push_back(std::move(path));
    }
  }
  return paths;
}

absl::Status PlanFiles(const PathChecker& checker, SpawnPlan& plan) {
  const Backend& backend = plan.access.profile.backend;
  std::string state;
  for (const std::string& path : backend.identity.empty()
                                     ? Usual(kDefaultKeys, plan.access, checker)
                                     : Strings{backend.identity}) {
    ASSIGN_OR_RETURN(Resolved key, File(path, "backend.identity", checker, plan));
    // The broker never reads a private key.
    struct stat about = {};
    if (key.born != 0) lstat(key.path.c_str(), &about);
    absl::StrAppend(&state, about.st_ino, " ", about.st_ctim.tv_sec, " ", about.st_ctim.tv_nsec,
                    "\n");
    plan.target.identities.push_back(std::move(key.path));
  }
  constexpr const char* kUsual[] = {"known_hosts"};
  for (const std::string& path :
       backend.known_hosts.value_or(Usual(kUsual, plan.access, checker))) {
    ASSIGN_OR_RETURN(Resolved file, File(path, "backend.known_hosts", checker, plan));
    const absl::StatusOr<std::string> text =
        checker.views().broker.Read(file.path, kMaxKnownHostsBytes);
    if (!text.ok()) {
      return Refuse(reason::kSourceUnavailable, checker.who(), " cannot read ", Printable(path),
                    " (backend.known_hosts): ", text.status().message(), ". Make it readable.");
    }
    for (const absl::string_view line : absl::StrSplit(*text, '\n')) {
      if (MayConcern(line, backend)) absl::StrAppend(&state, line, "\n");
    }
    plan.target.known_hosts.push_back(std::move(file.path));
  }
  plan.target.digest = Sha256Hex(state);
  return absl::OkStatus();
}

}  // namespace

absl::Status PlanSsh(const Request& request, const BrokerConfig& broker, const PathChecker& checker,
                     SpawnPlan& plan) {
  if (!request.cwd.empty() || !request.workspace.empty() || !request.add_dirs.empty()) {
    return Refuse(reason::kWorkspaceNotAllowed, checker.who(),
                  " runs on another machine, so it takes no --workspace, --add-dir or -C within "
                  "your own directory. Use backend.cwd, or an absolute -C with --no-workspace.");
  }
  if (request.extra_fds) {
    return Refuse(reason::kCannotEnforce, checker.who(),
                  " runs over ssh, which carries no extra descriptors. Use the standard streams.");
  }
  ASSIGN_OR_RETURN(plan.target.program, FindSsh(broker, checker));
  plan.sources.inputs.push_back(plan.target.program);
  RETURN_IF_ERROR(PlanFiles(checker, plan));
  const std::string& cwd = plan.access.profile.backend.cwd;
  plan.cwd = cwd.empty() ? "~" : cwd;
  // The remote account has its own.
  for (const char* name : {"HOME", "USER", "LOGNAME", "SHELL", "PATH", "SSH_AUTH_SOCK"}) {
    plan.base_env.erase(name);
  }
  return absl::OkStatus();
}

}  // namespace spawnd::policy
