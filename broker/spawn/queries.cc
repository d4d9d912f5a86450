#include "broker/spawn/queries.h"

#include <csignal>

#include "absl/strings/str_join.h"
#include "base/daemon/programs.h"
#include "base/daemon/proto_time.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/guard/items.h"
#include "broker/secrets/impersonation.h"
#include "broker/secrets/logins.h"
#include "broker/spawn/describe.h"
#include "policy/model/backends.h"
#include "policy/model/load/load.h"
#include "proto/checks.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxListedArgvBytes = 2048;

bool Owns(const policy::Caller& caller, const SpawnRecord& spawn) {
  return policy::Owns(caller, spawn.plan->access.caller);
}

// The caller's words with only its own secrets blanked. To blank the spawn's too would tell it
// whether it had guessed one.
SpawnRecord AsItsCallerWrote(const SpawnRecord& record,
                             const std::shared_ptr<const Redactor>& callers_secrets) {
  const auto blank = [&](const std::string& text) { return Blank(callers_secrets, text); };
  const policy::SpawnPlan& plan = *record.plan;
  SpawnRecord shown = {.id = record.id,
                       .plan = record.plan,
                       .workspace = blank(plan.workspace.path()),
                       .published = record.published,
                       .start_time = record.start_time,
                       .pid = record.pid,
                       .detached = record.detached};
  for (const std::string& argument : plan.argv) shown.argv.push_back(blank(argument));
  for (const auto& [key, value] : plan.labels)
    shown.labels[ToUtf8(blank(key))] = ToUtf8(blank(value));
  return shown;
}

v1::SpawnInfo ToInfo(const SpawnRecord& record) {
  const policy::Access& access = record.plan->access;
  v1::SpawnInfo info;
  info.set_spawn_id(record.id);
  info.set_profile(access.profile.name);
  size_t room = kMaxListedArgvBytes;
  for (const std::string& argument : record.argv) {
    if (argument.size() >= room) {
      info.add_argv(ToUtf8(argument.substr(0, room)) + "...");
      break;
    }
    info.add_argv(ToUtf8(argument));
    room -= argument.size() + 1;
  }
  *info.mutable_backend() = DescribeBackend(access);
  info.set_workspace(ToUtf8(record.workspace));
  info.set_pid(record.pid);
  info.set_detached(record.detached);
  DescribeRestriction(access.restriction, info);
  ToProto(record.start_time, info.mutable_start_time());
  info.set_caller_uid(access.caller.uid);
  info.set_parent_id(access.caller.parent_id);
  info.set_sandbox(record.plan->sandbox);
  DescribePorts(record.published, *info.mutable_published());
  info.mutable_labels()->insert(record.labels.begin(), record.labels.end());
  return info;
}

v1::SandboxInfo ToInfo(const ManagedSandbox& sandbox, const ManagedSandbox::State& state,
                       bool for_owner) {
  const policy::Access& access = sandbox.plan().access;
  v1::SandboxInfo info;
  info.set_sandbox_id(sandbox.id());
  info.set_profile(access.profile.name);
  info.set_name(sandbox.plan().sandbox);
  *info.mutable_backend() = DescribeBackend(access);
  info.set_workspace(
      ToUtf8((for_owner ? state.latest : AsItsCallerWrote(state.latest, state.callers_secrets))
                 .workspace));
  ToProto(sandbox.start_time(), info.mutable_start_time());
  ToProto(state.last_use, info.mutable_last_use_time());
  info.set_running(state.running);
  DescribeRestriction(access.restriction, info);
  if (const Network* network = sandbox.network()) {
    DescribePorts(network->published(), *info.mutable_published());
  }
  info.set_caller_uid(access.caller.uid);
  info.set_parent_id(access.caller.parent_id);
  return info;
}

}  // namespace

absl::Status Queries::CheckCall(const Caller& caller,
                                const google::protobuf::Message& request) const {
  RETURN_IF_ERROR(policy::CheckCaller(policies.Current()->policy(), caller, config));
  return CheckKnownFields(request);
}

absl::Status Queries::Health(const Caller& caller) const {
  if (stopping.raised()) return Refuse(reason::kShuttingDown, "the broker is stopping.");
  RETURN_IF_ERROR(policies.CurrentCeiling().status());
  return policies.For(caller).status();
}

absl::Status Queries::Signal(const Caller& caller, const v1::SignalRequest& request) const {
  RETURN_IF_ERROR(CheckCall(caller, request));
  if (request.has_stop_sandbox()) {
    if (!request.spawn_id().empty() || request.signal() != 0 || request.process_group() ||
        request.tree() || request.has_grace()) {
      return Refuse(reason::kInvalidRequest, "stop_sandbox takes no other field. Leave them out.");
    }
    return sandboxes.Stop(caller, request.stop_sandbox().profile(), request.stop_sandbox().name());
  }
  RETURN_IF_ERROR(CheckSignal(request.signal()));
  RETURN_IF_ERROR(CheckGrace(request.grace()));
  absl::Status result =
      Refuse(reason::kUnknownSpawn, "no running spawn of yours has the id ",
             Quoted(request.spawn_id()), ". It may have ended; `spawnctl ps` lists the others.");
  const bool owner = policy::IsOwner(caller, config);
  registry.With(request.spawn_id(), [&](const SpawnRecord& spawn, Supervisor& supervisor) {
    if (!owner && !Owns(caller, spawn)) return;
    if (supervisor.Signal(request).ok()) result = absl::OkStatus();
  });
  return result;
}

absl::Status Queries::TryPlan(const LoadedPolicy& loaded, policy::Access access) const {
  RETURN_IF_ERROR(loaded.CheckCeiling(access));
  if (access.profile.commands && access.profile.commands->empty())
    return Refuse(reason::kCommandNotAllowed, "its `commands` are empty. Add a pattern there.");
  access.profile.commands.reset();
  ASSIGN_OR_RETURN(const auto protected_paths, loaded.planner().ProtectedPaths(access));
  const Impersonation rights(access, config);
  const policy::Request request = {.argv = {"true"}, .no_workspace = true};
  RETURN_IF_ERROR(MakePlan(access, request, config, *protected_paths, rights.views()).status());
  if (!policy::BackendOf(access.profile).uses_launcher) return absl::OkStatus();
  const policy::Limits& limits = access.profile.limits;
  return cgroups.CheckEnforceable(
      {limits.memory_bytes, limits.cpus, access.worker.uid == 0 ? limits.processes : std::nullopt});
}

absl::StatusOr<v1::DescribeResponse> Queries::Describe(const Caller& caller,
                                                       const v1::DescribeRequest& request) const {
  v1::DescribeResponse response;
  ASSIGN_OR_RETURN(const auto loaded, policies.For(caller));
  RETURN_IF_ERROR(CheckCall(caller, request));
  for (const std::string& name : request.profile().empty()
                                     ? policy::UsableProfiles(loaded->policy(), caller, config)
                                     : policy::Strings{request.profile()}) {
    const auto access = policy::Authorize(loaded->policy(), caller, name, config, LookUpAccount);
    if (!access.ok()) return policies.Advise(access.status());
    v1::Profile& profile = *response.add_profiles() = DescribeProfile(*access);
    if (request.profile().empty() || request.settings_only()) continue;
    const absl::Status refusal = TryPlan(*loaded, *access);
    profile.set_refusal(ToUtf8(refusal.message()));
    profile.set_refusal_reason(ReasonOf(refusal));
  }
  return response;
}

absl::StatusOr<v1::ListResponse> Queries::List(const Caller& caller,
                                               const v1::ListRequest& request) const {
  v1::ListResponse response;
  RETURN_IF_ERROR(CheckCall(caller, request));
  const bool owner = policy::IsOwner(caller, config);
  if (request.all() && !owner) {
    return Refuse(reason::kCallerNotAllowed,
                  "only the broker's owner may list every caller's spawns. Leave out --all.");
  }
  for (const auto& [spawn, callers_secrets] : registry.List()) {
    if (!request.all() && !Owns(caller, *spawn)) continue;
    *response.add_spawns() = Show(caller, *spawn, callers_secrets);
  }

  for (const std::shared_ptr<ManagedSandbox>& sandbox : sandboxes.All()) {
    const ManagedSandbox::State state = sandbox->state();
    if (sandbox->named() && state.open && !state.ending &&
        (request.all() || policy::Owns(caller, sandbox->plan().access.caller))) {
      *response.add_sandboxes() = ToInfo(*sandbox, state, owner);
    }
  }

  approvals.List(caller, response);
  *response.mutable_broker() = StatusFor(caller);
  return response;
}

v1::SpawnInfo Queries::Show(const Caller& caller, const SpawnRecord& spawn,
                            const std::shared_ptr<const Redactor>& callers_secrets) const {
  return policy::IsOwner(caller, config) ? ToInfo(spawn)
                                         : ToInfo(AsItsCallerWrote(spawn, callers_secrets));
}

v1::BrokerStatus Queries::StatusFor(const Caller& caller) const {
  const bool owner = policy::IsOwner(caller, config);
  v1::BrokerStatus status;
  status.set_policy_problem(ToUtf8(policies.For(caller).status().message()));
  const std::shared_ptr<const LoadedPolicy> loaded = policies.Current();

  status.mutable_enforceable_limits()->Add(cgroups.enforceable().begin(),
                                           cgroups.enforceable().end());
  status.set_limits_problem(ToUtf8(cgroups.problem()));
  status.set_version(SPAWND_VERSION);
  status.set_pid(getpid());
  status.set_uid(config.owner.uid);
  ToProto(start_time, status.mutable_start_time());
  status.set_policy_path(ToUtf8(policies.path()));
  ToProto(loaded->load_time(), status.mutable_policy_load_time());
  status.set_profile_count(policy::UsableProfiles(loaded->policy(), caller, config).size());
  status.set_state_dir(ToUtf8(config.state_dir));
  status.set_policy_changed(policy::FilesHaveChanged(loaded->policy()));
  status.set_prepared_sandboxes(pool.Count(
      [&](const policy::Caller& whose) { return owner || policy::Owns(caller, whose); }));
  status.set_system(config.system);
  status.set_is_private(config.is_private);
  const absl::StatusOr<SharedCeiling> ceiling = policies.CurrentCeiling();
  if (!ceiling.ok() || *ceiling != nullptr) status.set_ceiling_path(policy::kCeilingPath);
  status.set_ceiling_problem(ToUtf8(ceiling.status().message()));
  status.set_upgrade_waiting(!config.is_private && TimeSinceUpgrade().has_value());
  return status;
}

absl::StatusOr<v1::ReloadResponse> Queries::Reload(const Caller& caller,
                                                   const v1::ReloadRequest& request) const {
  RETURN_IF_ERROR(CheckCall(caller, request));
  if (!policy::IsOwner(caller, config)) {
    return Refuse(reason::kCallerNotAllowed, "only the broker's owner, uid ", config.owner.uid,
                  ", may reload the policy, and only from outside any sandbox.");
  }
  return reloader.Reload(request.stop_revoked());
}

absl::Status Queries::CheckOutsideCall(const Caller& caller,
                                       const google::protobuf::Message& request) const {
  RETURN_IF_ERROR(CheckCall(caller, request));
  if (caller.parent == nullptr) return absl::OkStatus();
  return Refuse(reason::kCallerNotAllowed,
                "a worker may not make this call. Make it from outside any sandbox.");
}

absl::StatusOr<v1::ApproveResponse> Queries::Approve(const Caller& caller,
                                                     const v1::ApproveRequest& request) const {
  RETURN_IF_ERROR(policies.For(caller).status());
  RETURN_IF_ERROR(CheckOutsideCall(caller, request));
  return approvals.Answer(caller, request);
}

absl::StatusOr<v1::ShareResponse> Queries::Share(const Caller& caller,
                                                 const v1::ShareRequest& request) const {
  ASSIGN_OR_RETURN(const auto loaded, policies.For(caller));
  RETURN_IF_ERROR(CheckOutsideCall(caller, request));
  const std::string& directory = request.directory();
  if (!directory.starts_with('/') || directory.size() >= PATH_MAX ||
      directory.find('\0') != std::string::npos) {
    return Refuse(reason::kInvalidRequest, Quoted(directory),
                  " is not a usable path. Give an absolute one, under ", PATH_MAX, " bytes.");
  }
  ASSIGN_OR_RETURN(
      const policy::Access access,
      policy::Authorize(loaded->policy(), caller, request.profile(), config, LookUpAccount));
  ASSIGN_OR_RETURN(const auto protected_paths, loaded->planner().ProtectedPaths(access));
  const Impersonation rights(access, config);
  const policy::PathChecker checker(access, config, *protected_paths, rights.views(), "");
  const auto planned = policy::PlanWorkspace(access, {.cwd = directory}, checker);
  policy::WorkspacePlan workspace = planned.value_or(policy::WorkspacePlan());
  // A grant may be a file, lie outside the roots, or be only a part of a work tree.
  const policy::Resolved named = rights.views().caller.Resolve(directory);
  if (named.exists() && named.links.empty() && checker.CheckExposure(named.path, {}).ok())
    workspace.trees.push_back(named);
  if (workspace.top.empty() && !workspace.trees.empty()) workspace.top = named.path;
  v1::ShareResponse response;
  response.set_project(ToUtf8(workspace.path()));
  RETURN_IF_ERROR(AsRefusal(projects.Share(access, workspace.trees, [&](const auto& writers) {
    if (writers.empty() && !planned.ok()) return planned.status();
    response.mutable_profiles()->Add(writers.begin(), writers.end());
    return audit.Change("share", loaded->version().get(), caller, request.profile(),
                        {{"project", workspace.path()}, {"profiles", absl::StrJoin(writers, " ")}});
  })));
  return response;
}

absl::StatusOr<v1::HomesResponse> Queries::Homes(const Caller& caller,
                                                 const v1::HomesRequest& request) const {
  ASSIGN_OR_RETURN(const auto loaded, policies.For(caller));
  RETURN_IF_ERROR(CheckOutsideCall(caller, request));
  if (const bool restore = request.has_restore(); restore || request.has_reset()) {
    const std::string& profile = restore ? request.restore() : request.reset();
    ASSIGN_OR_RETURN(const policy::Access access,
                     policy::Authorize(loaded->policy(), caller, profile, config, LookUpAccount));
    RETURN_IF_ERROR(AsRefusal(homes.Replace(access, restore, [&] {
      return audit.Change(restore ? "home_restore" : "home_reset", loaded->version().get(), caller,
                          profile, {});
    })));
  }
  const auto listed = homes.List(caller.uid);
  RETURN_IF_ERROR(AsRefusal(listed.status()));
  v1::HomesResponse response;
  for (const auto& [profile, path, set_aside] : *listed) {
    v1::HomesResponse::Home& home = *response.add_homes();
    home.set_profile(ToUtf8(profile));
    home.set_path(ToUtf8(path));
    if (set_aside != 0) ToProto(absl::FromUnixNanos(set_aside), home.mutable_set_aside_time());
  }
  return response;
}

absl::StatusOr<v1::GuardResponse> Queries::Guard(const Caller& caller,
                                                 const v1::GuardRequest& request) const {
  ASSIGN_OR_RETURN(const auto loaded, policies.For(caller));
  RETURN_IF_ERROR(CheckOutsideCall(caller, request));
  return AnswerGuardRequest(guards, config, caller.uid, request,
                            [&](const v1::GuardResponse::Item& item) {
                              // The item's notice has its path, with any secret in it blanked.
                              return audit.Change("guard_restore", loaded->version().get(), caller,
                                                  item.profile(), {{"id", item.id()}});
                            });
}

absl::StatusOr<v1::LoginsResponse> Queries::Logins(const Caller& caller,
                                                   const v1::LoginsRequest& request) const {
  ASSIGN_OR_RETURN(const auto loaded, policies.For(caller));
  RETURN_IF_ERROR(CheckOutsideCall(caller, request));
  const auto stored = ListLogins(config, caller.uid);
  RETURN_IF_ERROR(AsRefusal(stored.status()));
  v1::LoginsResponse response;
  bool pending = !request.logout().empty();
  for (const StoredLogin& login : *stored) {
    if (login.profile == request.profile() && login.name == request.logout()) {
      RETURN_IF_ERROR(audit.Change("logout", loaded->version().get(), caller, login.profile,
                                   {{"name", policy::kLoginPrefix + login.name}}));
      RETURN_IF_ERROR(AsRefusal(ForgetLogin(login)));
      pending = false;
    } else if (request.profile().empty() || login.profile == request.profile()) {
      v1::LoginsResponse::Login& entry = *response.add_logins();
      entry.set_profile(ToUtf8(login.profile));
      entry.set_name(ToUtf8(login.name));
      ToProto(login.time, entry.mutable_time());
    }
  }
  if (!pending) return response;
  return Refuse(reason::kUnknownItem, "profile ", Quoted(request.profile()),
                " has no stored login ", Quoted(request.logout()),
                ". `spawnctl logins` lists those that there are.");
}

}  // namespace spawnd::broker
