#include "policy/plan/plan.h"

#include <algorithm>
#include <climits>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/commands.h"
#include "policy/model/env/environment.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/load/load.h"
#include "policy/plan/backends/backend.h"
#include "policy/plan/network.h"
#include "policy/plan/paths/layout.h"
#include "policy/plan/paths/path_checker.h"
#include "policy/plan/paths/system_files.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxLabels = 64;
constexpr size_t kMaxLabelKeyBytes = 128;
constexpr size_t kMaxLabelValueBytes = 1024;
constexpr size_t kMaxTermBytes = 64;
constexpr int kMaxDepth = 8;
constexpr size_t kMaxAddedDirectories = 16;

bool HasNul(const std::string& text) { return text.find('\0') != std::string::npos; }

absl::Status CheckArguments(const Strings& argv) {
  if (argv.empty() || argv[0].empty()) {
    return Refuse(reason::kInvalidRequest, "the command is empty. Name a program to run.");
  }
  for (size_t i = 0; i < argv.size(); ++i) {
    if (HasNul(argv[i])) {
      return Refuse(reason::kInvalidRequest, "argument ", i,
                    " holds a NUL byte, which no program can be given. Send it on standard input.");
    }
    if (argv[i].size() >= kMaxVariableBytes) {
      return Refuse(reason::kLimitExceeded, "argument ", i,
                    " is over the kernel's limit of 128 KiB. Send it on standard input.");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckLabels(const std::map<std::string, std::string>& labels) {
  const bool too_long = std::any_of(labels.begin(), labels.end(), [](const auto& label) {
    return label.first.size() > kMaxLabelKeyBytes || label.second.size() > kMaxLabelValueBytes;
  });
  if (!too_long && labels.size() <= kMaxLabels) return absl::OkStatus();
  return Refuse(reason::kLimitExceeded, "a request takes at most ", kMaxLabels,
                " labels, with keys of ", kMaxLabelKeyBytes, " bytes and values of ",
                kMaxLabelValueBytes, ". Send fewer or shorter ones.");
}

absl::Status CheckRequest(const Request& request) {
  RETURN_IF_ERROR(CheckArguments(request.argv));
  RETURN_IF_ERROR(CheckLabels(request.labels));
  if (request.add_dirs.size() > kMaxAddedDirectories) {
    return Refuse(reason::kLimitExceeded, "a request adds at most ", kMaxAddedDirectories,
                  " directories. Add one that holds several of them.");
  }
  Strings paths = {request.cwd, request.workspace, request.caller_cwd, request.agent_socket};
  std::erase(paths, "");
  for (const AddedDirectory& added : request.add_dirs) paths.push_back(added.path);
  for (const std::string& path : paths) {
    if (!path.starts_with('/') || HasNul(path) || path.size() >= PATH_MAX) {
      return Refuse(reason::kInvalidRequest, Quoted(path),
                    " is not a usable path. Give an absolute one, under ", PATH_MAX, " bytes.");
    }
  }
  if (request.timeout && *request.timeout <= absl::ZeroDuration()) {
    return Refuse(reason::kInvalidRequest, "the timeout must be positive. Leave it out for none.");
  }
  if (!request.sandbox.empty() && !IsProfileName(request.sandbox)) {
    return Refuse(reason::kInvalidRequest, Quoted(request.sandbox.substr(0, kMaxLabelKeyBytes)),
                  " cannot name a sandbox. Use at most ", kMaxProfileNameBytes,
                  R"( letters, digits, ".", "_" and "-", starting with a letter or digit.)");
  }
  const std::string term = request.term.value_or("");
  const bool plain = std::all_of(term.begin(), term.end(), [](char c) {
    return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.' || c == '_';
  });
  if (!plain || term.size() > kMaxTermBytes) {
    return Refuse(reason::kInvalidRequest, Quoted(term),
                  " is not a terminal's name. Give one such as \"xterm-256color\".");
  }
  return absl::OkStatus();
}

// What no request can get around, although the caller may use the profile.
absl::Status CheckAccess(const Access& access, const BrokerConfig& broker) {
  const std::string profile = absl::StrCat("profile ", Quoted(access.profile.name));
  if (broker.system && access.worker.uid == 0) {
    return Refuse(reason::kCannotEnforce, "a system broker runs no worker as root. Give ", profile,
                  " a run_as, or call as another user.");
  }
  if (Depth(access.caller) > kMaxDepth) {
    return Refuse(reason::kLimitExceeded, "spawns may be nested ", kMaxDepth,
                  " deep. Start this one from higher up.");
  }
  if (const auto keys = UnenforceableKeys(access.profile, broker.system); !keys.empty()) {
    return Refuse(reason::kCannotEnforce, keys[0].message);
  }
  const SshAgent& agent = access.profile.ssh_agent;
  if (access.caller.parent != nullptr && agent.mode != SshAgent::Mode::kOff &&
      agent.socket.empty()) {
    return Refuse(reason::kSourceUnavailable, profile,
                  " uses the caller's ssh-agent, and a worker has none to offer. Set its "
                  "ssh_agent.socket.");
  }
  return absl::OkStatus();
}

std::vector<UpstreamAgent> UpstreamAgents(const Access& access, const Request& request,
                                          const BrokerConfig& broker) {
  const SshAgent& agent = access.profile.ssh_agent;
  if (agent.mode == SshAgent::Mode::kOff) return {};
  if (!agent.socket.empty()) return {{agent.socket}};
  std::vector<UpstreamAgent> agents;
  if (!request.agent_socket.empty()) agents.push_back({request.agent_socket, true});
  if (!broker.system && IsOwner(access.caller, broker) && !broker.agent_socket.empty()) {
    agents.push_back({broker.agent_socket});
  }
  return agents;
}

std::map<std::string, std::string> BaseEnvironment(const SpawnPlan& plan, const Request& request,
                                                   const Host& host) {
  const Access& access = plan.access;
  Strings path = access.profile.env.path;
  path.emplace_back("/usr/local/bin:/usr/bin:/bin");
  if (!access.profile.may_spawn.empty()) path.emplace_back(kProgramDirectory);
  std::map<std::string, std::string> base = {
      {"PATH", absl::StrJoin(path, ":")},
      {"HOME", access.home},
      {"USER", access.worker.name},
      {"LOGNAME", access.worker.name},
      {"SHELL", LoginShell(host)},
      {"LANG", "C.UTF-8"},
      {"TMPDIR", "/tmp"},
      {"SPAWND_PROFILE", access.profile.name},
      {"SPAWND_MANAGED", ManagedNames(access.profile)},
  };
  if (request.term) base["TERM"] = request.term->empty() ? "xterm-256color" : *request.term;
  if (access.profile.ssh_agent.mode != SshAgent::Mode::kOff) base["SSH_AUTH_SOCK"] = kAgentSocket;
  if (!access.profile.may_spawn.empty()) base["SPAWND_SOCKET"] = kBrokerSocket;
  base.merge(NetworkVariables(access.profile));
  return base;
}

// A setuid or setgid program left in the workspace would give the caller the worker's ids.
mode_t ForbiddenModeBits(const Access& access) {
  const Caller& caller = access.caller;
  if (access.worker.uid == caller.uid) return 0;
  const auto shared = [&](gid_t group) {
    return group == caller.gid || absl::c_linear_search(caller.groups, group);
  };
  // Directories in a group's workspace are setgid, and chmod and cp hand that bit back.
  const bool no_other_group =
      shared(access.worker.gid) && absl::c_all_of(access.worker.groups, shared);
  return no_other_group ? S_ISUID : S_ISUID | S_ISGID;
}

absl::Status PlanLocal(const Request& request, const BrokerConfig& broker,
                       const PathChecker& checker, SpawnPlan& plan) {
  ASSIGN_OR_RETURN(plan.workspace, PlanWorkspace(plan.access, request, checker));
  ASSIGN_OR_RETURN(plan.mounts,
                   PlanLayout(plan.access, plan.workspace, plan.agent,
                              SystemFiles(plan.access, broker, checker), broker, checker));
  plan.cwd = plan.workspace.cwd.empty() ? plan.access.home : plan.workspace.cwd;
  plan.forbidden_mode_bits = ForbiddenModeBits(plan.access);
  return absl::OkStatus();
}

absl::Status PlanBackend(const Request& request, const BrokerConfig& broker,
                         const PathChecker& checker, SpawnPlan& plan) {
  // In the order of Backend::Type.
  constexpr decltype(&PlanLocal) kPlanners[] = {PlanLocal, PlanSsh, PlanContainer};
  static_assert(std::size(kPlanners) == std::size(kBackends));
  const auto type = static_cast<size_t>(plan.access.profile.backend.type);
  return kPlanners[type](request, broker, checker, plan);
}

// Whether a `cwd` that gives no workspace means the sandbox's directory, and not a project that the
// profile may not use. It looks at no file, so the answer tells nothing about the host.
bool MeansSandbox(const std::string& cwd, const Request& request, const Access& access) {
  const Profile& profile = access.profile;
  // Clients put their own directory before a relative path, so such a one means the host's.
  const bool callers = request.caller_cwd.size() > 1 && IsWithin(request.cwd, request.caller_cwd);
  if ((callers && request.cwd != "/tmp") || CoversPath(profile.workspace.roots, cwd)) return false;
  // A new /tmp is empty, and a kept one may have the empty mount points of former workspaces.
  const bool own_tmp = !request.sandbox.empty() && profile.filesystem.tmp == Lifetime::kPrivate;
  return BackendOf(profile).remote || !request.workspace.empty() || cwd == "/" || cwd == "/tmp" ||
         (own_tmp && IsWithin(cwd, "/tmp")) ||
         (IsWithin(cwd, access.home) && access.home != access.requester.home) ||
         (profile.backend.cwd.size() > 1 && IsWithin(cwd, NormalizePath(profile.backend.cwd)));
}

// Whether the sandbox lacks `cwd`, or has it only as the way to a mount, without the host's files.
bool Lacks(const SpawnPlan& plan, const std::string& cwd) {
  if (cwd == "/" || cwd == "/tmp" || cwd == plan.access.home) return false;
  const Mount* under = MountAt(plan.mounts, cwd);
  if (under == nullptr && BackendOf(plan.access.profile).uses_launcher) return true;
  if (under != nullptr && under->kind != Mount::Kind::kState && under->kind != Mount::Kind::kTmpfs)
    return false;
  return absl::c_any_of(plan.mounts, [&](const Mount& mount) {
    return mount.source == mount.target && IsWithin(mount.target, cwd);
  });
}

// The request's `cwd` is a host directory that picks the workspace, or else one of the sandbox.
absl::Status PlanDirectories(const Request& request, const BrokerConfig& broker,
                             const PathChecker& checker, SpawnPlan& plan) {
  const std::string cwd = NormalizePath(request.cwd);
  absl::Status on_host;
  if (request.cwd.empty() || !request.no_workspace) {
    on_host = PlanBackend(request, broker, checker, plan);
    if (request.cwd.empty() || ReasonOf(on_host) != reason::kWorkspaceNotAllowed.name ||
        !MeansSandbox(cwd, request, plan.access)) {
      return on_host;
    }
  }
  // In another directory, an allowed command such as make would run other code.
  if (plan.access.profile.commands) {
    return Refuse(reason::kWorkspaceNotAllowed, checker.who(), " has `commands`, so its working ",
                  "directory (-C) must lie in a workspace. Choose one there, or leave it out.");
  }
  Request rest = request;
  rest.cwd = rest.caller_cwd = "";
  RETURN_IF_ERROR(PlanBackend(rest, broker, checker, plan));
  plan.cwd = cwd;
  return on_host.ok() || !Lacks(plan, cwd) ? absl::OkStatus() : on_host;
}

absl::Status PlanCommand(const Request& request, const BrokerConfig& broker, SpawnPlan& plan) {
  const Profile& profile = plan.access.profile;
  RETURN_IF_ERROR(CheckRequest(request));
  RETURN_IF_ERROR(CheckAccess(plan.access, broker));
  RETURN_IF_ERROR(CheckCommand(profile, request.argv));
  plan.offered = request.offered;
  std::erase_if(plan.offered, [&](const std::string& name) { return IsBrought(profile, name); });
  for (const std::string& name : plan.offered) RETURN_IF_ERROR(CheckOffered(profile, name));
  RETURN_IF_ERROR(CheckPublications(plan.access, request.publish));
  plan.publish = request.publish;
  plan.argv = request.argv;
  plan.labels = request.labels;
  plan.timeout = profile.limits.timeout;
  if (request.timeout) {
    plan.timeout = std::min(*request.timeout, plan.timeout.value_or(*request.timeout));
  }
  return absl::OkStatus();
}

}  // namespace

Request WithoutCommand(Request request) {
  request.argv = request.offered = {};
  request.labels = {};
  request.publish = {};
  request.timeout = std::nullopt;
  return request;
}

SpawnPlan NoteRestless(const SpawnPlan& earlier, SpawnPlan later) {
  later.restless = earlier.restless;
  for (const Mount& mount : earlier.mounts) {
    if (!absl::c_linear_search(later.mounts, mount)) later.restless.push_back(mount.source);
  }
  return later;
}

absl::StatusOr<SpawnPlan> PlanAgain(SpawnPlan earlier, const Request& request,
                                    const BrokerConfig& broker) {
  RETURN_IF_ERROR(PlanCommand(request, broker, earlier));
  return earlier;
}

absl::StatusOr<SpawnPlan> MakePlan(Access access, const Request& request,
                                   const BrokerConfig& broker,
                                   const ProtectedPaths& protected_paths, const Views& views) {
  SpawnPlan plan = {.access = std::move(access), .sandbox = request.sandbox};
  RETURN_IF_ERROR(PlanCommand(request, broker, plan));

  // A worker's idea of an agent's path means nothing on the host.
  const PathChecker checker(plan.access, broker, protected_paths, views,
                            plan.access.caller.parent == nullptr ? request.agent_socket : "");
  ASSIGN_OR_RETURN(plan.sources, PlanSources(plan.access, broker, checker));
  ASSIGN_OR_RETURN(plan.agent, PlanAgent(plan.access, checker));
  plan.base_env = BaseEnvironment(plan, request, views.worker);
  plan.upstream_agents = UpstreamAgents(plan.access, request, broker);
  RETURN_IF_ERROR(PlanDirectories(request, broker, checker, plan));
  if (BackendOf(plan.access.profile).remote) return plan;
  plan.base_env["PWD"] = plan.cwd;
  RETURN_IF_ERROR(PlanGuard(broker, checker, plan));
  return plan;
}

}  // namespace spawnd::policy
