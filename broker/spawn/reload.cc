#include "broker/spawn/reload.h"

#include <systemd/sd-daemon.h>

#include "base/daemon/log.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/sandboxes/managed_sandbox.h"
#include "broker/secrets/impersonation.h"
#include "policy/plan/revocation.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

void AddStopped(const std::string& id, const policy::SpawnPlan& plan, const absl::Status& verdict,
                v1::RevokedSpawn& stopped) {
  stopped.set_spawn_id(id);
  stopped.set_profile(plan.access.profile.name);
  stopped.set_message(ToUtf8(verdict.message()));
}

// What earlier commands left running in one holds what they did.
void StopRevokedSandboxes(Broker& broker, v1::ReloadResponse& response) {
  for (const std::shared_ptr<ManagedSandbox>& managed : broker.sandboxes.All()) {
    ManagedSandbox::State state = managed->state();
    auto plan = std::make_shared<policy::SpawnPlan>(*state.latest.plan);
    plan->offered = std::move(state.offered);
    state.latest.plan = std::move(plan);
    const absl::Status verdict = CheckStillGranted(broker, state.latest);
    if (verdict.ok()) continue;
    if (!managed->named()) {
      managed->Retire("");
      continue;
    }
    managed->End(Ending::kRevoked, std::string(verdict.message()));
    v1::RevokedSpawn& stopped = *response.add_stopped();
    AddStopped(managed->id(), managed->plan(), verdict, stopped);
    stopped.set_sandbox(managed->plan().sandbox);
  }
}

void StopRevoked(Broker& broker, v1::ReloadResponse& response) {
  // First: a spawn that is not listed yet will see this, and check itself.
  ++broker.revocations;
  std::vector<SpawnRecord> running;
  broker.registry.ForEach([&](const Registry::Entry& entry) {
    const SpawnRecord& spawn = *entry.record;
    running.push_back({.id = spawn.id, .plan = spawn.plan, .secret_names = spawn.secret_names});
  });
  // Outside the registry's lock, because this looks at the file system.
  std::map<std::string, absl::Status> verdicts;
  for (const SpawnRecord& spawn : running) verdicts[spawn.id] = CheckStillGranted(broker, spawn);
  broker.registry.ForEach([&](const Registry::Entry& entry) {
    const absl::Status& verdict = verdicts[entry.record->id];
    if (verdict.ok()) return;
    entry.control->Revoke();
    AddStopped(entry.record->id, *entry.record->plan, verdict, *response.add_stopped());
  });
  StopRevokedSandboxes(broker, response);
}

}  // namespace

absl::Status Reload(Broker& broker, bool stop_revoked, v1::ReloadResponse& response) {
  // A private broker's notification socket, if it has one, is its caller's.
  const bool supervised = broker.listener != nullptr;
  if (supervised) sd_notify(/*unset_environment=*/0, "RELOADING=1");
  absl::Status loaded = broker.LoadPolicy();
  if (supervised) sd_notify(/*unset_environment=*/0, "READY=1");
  if (loaded.ok()) {
    response.set_profile_count(broker.policies.Current()->policy().profiles.size());
    if (stop_revoked) StopRevoked(broker, response);
    Log(Level::kInfo, "reloaded the policy: ", response.profile_count(), " profiles");
  } else {
    Log(Level::kError, "keeping the last good policy: ", loaded.message());
  }
  broker.audit.Reload(broker.policies.Current()->version().get(), loaded, response);
  return loaded;
}

absl::Status CheckStillGranted(const Broker& broker, const SpawnRecord& spawn) {
  const policy::Access& old = spawn.plan->access;
  const std::shared_ptr<const LoadedPolicy> loaded = broker.policies.Current();
  const absl::StatusOr<policy::Access> now = policy::Authorize(
      loaded->policy(), old.caller, old.profile.name, broker.config, LookUpAccount);
  if (absl::IsResourceExhausted(now.status())) return now.status();
  if (!now.ok()) {
    return Refuse(reason::kRevoked, "its caller may no longer use profile ",
                  Quoted(old.profile.name));
  }
  const Impersonation rights(*now, broker.config);
  ASSIGN_OR_RETURN(const auto protected_paths, loaded->planner().ProtectedPaths(*now));
  const policy::PathChecker checker(*now, broker.config, *protected_paths, rights.views(), "");
  return policy::CheckStillGranted(*spawn.plan, spawn.secret_names, *now, checker);
}

}  // namespace spawnd::broker
