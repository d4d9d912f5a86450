#include "broker/spawn/service.h"

#include <csignal>

#include "base/daemon/proto_time.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/broker.h"
#include "broker/sandboxes/managed_sandbox.h"
#include "broker/spawn/describe.h"
#include "broker/spawn/reload.h"
#include "broker/spawn/request.h"
#include "broker/spawn/spawn.h"
#include "policy/model/parse/load.h"

namespace spawnd::broker {
namespace {

constexpr size_t kMaxListedArgvBytes = 2048;

bool Owns(const policy::Caller& caller, const Registry::Entry& entry) {
  return policy::Owns(caller, entry.record->plan->access.caller);
}

// The caller's words with only its own secrets blanked. To blank the spawn's too would tell it
// whether it had guessed one.
SpawnRecord AsItsCallerWrote(const SpawnRecord& record) {
  const auto blank = [&record](const std::string& text) {
    return Blank(record.callers_secrets, text);
  };
  const policy::SpawnPlan& plan = *record.plan;
  SpawnRecord shown = {.id = record.id,
                       .plan = record.plan,
                       .workspace = blank(plan.workspace.path()),
                       .published = record.published,
                       .start_time = record.start_time,
                       .pid = record.pid};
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
  ToProto(record.start_time, info.mutable_start_time());
  info.set_caller_uid(access.caller.uid);
  info.set_parent_id(access.caller.parent_id);
  info.set_sandbox(record.plan->sandbox);
  DescribePorts(record.published, *info.mutable_published());
  info.mutable_labels()->insert(record.labels.begin(), record.labels.end());
  return info;
}

v1::SandboxInfo ToInfo(const ManagedSandbox& managed, const ManagedSandbox::State& state,
                       bool for_owner) {
  const policy::Access& access = managed.plan().access;
  v1::SandboxInfo info;
  info.set_sandbox_id(managed.id());
  info.set_profile(access.profile.name);
  info.set_name(managed.plan().sandbox);
  *info.mutable_backend() = DescribeBackend(access);
  info.set_workspace(ToUtf8((for_owner ? state.latest : AsItsCallerWrote(state.latest)).workspace));
  ToProto(managed.start_time(), info.mutable_start_time());
  ToProto(state.last_use, info.mutable_last_use_time());
  info.set_running(state.running);
  if (const Network* network = managed.network()) {
    DescribePorts(network->published(), *info.mutable_published());
  }
  info.set_caller_uid(access.caller.uid);
  info.set_parent_id(access.caller.parent_id);
  return info;
}

}  // namespace

absl::Status Service::CheckCall(const google::protobuf::Message& request) const {
  RETURN_IF_ERROR(
      policy::CheckCaller(broker_.policies.Current()->policy(), caller_, broker_.config));
  return CheckKnownFields(request);
}

void Service::Spawn(std::shared_ptr<SpawnCall> call) {
  StartSpawn(broker_, requester_, std::move(call));
}

bool Service::Healthy() const {
  return !broker_.stopping.raised() && broker_.PolicyFor(caller_).ok();
}

absl::Status Service::Signal(const v1::SignalRequest& request, v1::SignalResponse&) {
  RETURN_IF_ERROR(CheckCall(request));
  if (request.has_stop_sandbox()) {
    if (!request.spawn_id().empty() || request.signal() != 0 || request.process_group()) {
      return Refuse(reason::kInvalidRequest, "stop_sandbox takes no other field. Leave them out.");
    }
    return broker_.sandboxes.Stop(caller_, request.stop_sandbox().profile(),
                                  request.stop_sandbox().name());
  }
  RETURN_IF_ERROR(CheckSignal(request.signal()));
  absl::Status result =
      Refuse(reason::kUnknownSpawn, "no running spawn of yours has the id ",
             Quoted(request.spawn_id()), ". It may have ended; `spawnctl ps` lists the others.");
  const bool owner = policy::IsOwner(caller_, broker_.config);
  broker_.registry.ForEach([&](const Registry::Entry& entry) {
    if (entry.record->id != request.spawn_id() || !(owner || Owns(caller_, entry))) return;
    const absl::Status sent = entry.control->Signal(request.signal(), request.process_group());
    if (sent.ok()) result = sent;
  });
  return result;
}

absl::Status Service::Describe(const v1::DescribeRequest& request, v1::DescribeResponse& response) {
  ASSIGN_OR_RETURN(const auto loaded, broker_.PolicyFor(caller_));
  RETURN_IF_ERROR(CheckCall(request));
  for (const std::string& name :
       request.profile().empty() ? policy::UsableProfiles(loaded->policy(), caller_, broker_.config)
                                 : policy::Strings{request.profile()}) {
    ASSIGN_OR_RETURN(const policy::Access access, policy::Authorize(loaded->policy(), caller_, name,
                                                                    broker_.config, LookUpAccount));
    *response.add_profiles() = DescribeProfile(access);
  }
  return absl::OkStatus();
}

absl::Status Service::List(const v1::ListRequest& request, v1::ListResponse& response) {
  RETURN_IF_ERROR(CheckCall(request));
  const bool owner = policy::IsOwner(caller_, broker_.config);
  if (request.all() && !owner) {
    return Refuse(reason::kCallerNotAllowed,
                  "only the broker's owner may list every caller's spawns. Leave out --all.");
  }
  broker_.registry.ForEach([&](const Registry::Entry& entry) {
    if (!request.all() && !Owns(caller_, entry)) return;
    *response.add_spawns() =
        owner ? ToInfo(*entry.record) : ToInfo(AsItsCallerWrote(*entry.record));
  });

  for (const std::shared_ptr<ManagedSandbox>& managed : broker_.sandboxes.All()) {
    const ManagedSandbox::State state = managed->state();
    if (managed->named() && state.open && !state.ending &&
        (request.all() || policy::Owns(caller_, managed->plan().access.caller))) {
      *response.add_sandboxes() = ToInfo(*managed, state, owner);
    }
  }

  v1::BrokerStatus& status = *response.mutable_broker();
  status.set_policy_problem(ToUtf8(broker_.PolicyFor(caller_).status().message()));
  const std::shared_ptr<const LoadedPolicy> loaded = broker_.policies.Current();
  const sandbox::CgroupTree& cgroups = broker_.local.cgroups();
  status.mutable_enforceable_limits()->Add(cgroups.enforceable().begin(),
                                           cgroups.enforceable().end());
  status.set_limits_problem(ToUtf8(cgroups.problem()));
  status.set_version(SPAWND_VERSION);
  status.set_pid(getpid());
  status.set_uid(broker_.config.owner.uid);
  ToProto(broker_.start_time, status.mutable_start_time());
  status.set_policy_path(ToUtf8(broker_.policies.path()));
  ToProto(loaded->load_time(), status.mutable_policy_load_time());
  status.set_profile_count(
      policy::UsableProfiles(loaded->policy(), caller_, broker_.config).size());
  status.set_state_dir(ToUtf8(broker_.config.state_dir));
  status.set_policy_changed(policy::FilesHaveChanged(loaded->policy()));
  status.set_prepared_sandboxes(broker_.pool.Count(
      [&](const policy::Caller& whose) { return owner || policy::Owns(caller_, whose); }));
  status.set_system(broker_.config.system);
  return absl::OkStatus();
}

absl::Status Service::Reload(const v1::ReloadRequest& request, v1::ReloadResponse& response) {
  RETURN_IF_ERROR(CheckCall(request));
  if (!policy::IsOwner(caller_, broker_.config)) {
    return Refuse(reason::kCallerNotAllowed, "only the broker's owner, uid ",
                  broker_.config.owner.uid,
                  ", may reload the policy, and only from outside any sandbox.");
  }
  return broker::Reload(broker_, request.stop_revoked(), response);
}

}  // namespace spawnd::broker
