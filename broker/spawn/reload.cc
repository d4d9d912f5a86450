#include "broker/spawn/reload.h"

#include <systemd/sd-daemon.h>

#include "base/daemon/log.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

void AddStopped(const std::string& id, const policy::SpawnPlan& plan, const absl::Status& verdict,
                v1::RevokedSpawn& stopped) {
  stopped.set_spawn_id(id);
  stopped.set_profile(plan.access.profile.name);
  stopped.set_message(ToUtf8(verdict.message()));
}

// What a sandbox's earlier commands left running still has the access that they had.
void StopRevokedSandboxes(const PolicyStore& policies, const Sandboxes& sandboxes,
                          v1::ReloadResponse& response) {
  for (const std::shared_ptr<ManagedSandbox>& sandbox : sandboxes.All()) {
    ManagedSandbox::State state = sandbox->state();
    auto plan = std::make_shared<policy::SpawnPlan>(*state.latest.plan);
    plan->offered = std::move(state.offered);
    state.latest.plan = std::move(plan);
    const absl::Status verdict = policies.CheckStillGranted(state.latest);
    if (verdict.ok()) continue;
    if (!sandbox->named()) {
      sandbox->Retire("");
      continue;
    }
    sandbox->End(Ending::kRevoked, std::string(verdict.message()));
    v1::RevokedSpawn& stopped = *response.add_stopped();
    AddStopped(sandbox->id(), sandbox->plan(), verdict, stopped);
    stopped.set_sandbox(sandbox->plan().sandbox);
  }
}

void StopRevokedSpawns(const PolicyStore& policies, Registry& registry,
                       v1::ReloadResponse& response) {
  // First: a spawn that is not listed yet will see this, and check itself.
  ++registry.revocations;
  // All are judged before any is stopped, since a spawn's children end with it.
  std::vector<std::pair<std::shared_ptr<const SpawnRecord>, absl::Status>> revoked;
  for (const Registry::Running& running : registry.List()) {
    absl::Status verdict = policies.CheckStillGranted(*running.record);
    if (!verdict.ok()) revoked.emplace_back(running.record, std::move(verdict));
  }
  // Children first, so that each is told the true cause.
  for (auto next = revoked.rbegin(); next != revoked.rend(); ++next) {
    registry.With(next->first->id,
                  [](const SpawnRecord&, Supervisor& supervisor) { supervisor.Revoke(); });
  }
  for (const auto& [spawn, verdict] : revoked)
    AddStopped(spawn->id, *spawn->plan, verdict, *response.add_stopped());
}

}  // namespace

absl::StatusOr<v1::ReloadResponse> Reloader::Reload(bool stop_revoked) const {
  v1::ReloadResponse response;
  if (supervised) sd_notify(/*unset_environment=*/0, "RELOADING=1");
  absl::Status loaded = policies.Load();
  if (supervised) sd_notify(/*unset_environment=*/0, "READY=1");
  if (loaded.ok()) {
    response.set_profile_count(policies.Current()->policy().profiles.size());
    if (stop_revoked) {
      StopRevokedSpawns(policies, registry, response);
      StopRevokedSandboxes(policies, sandboxes, response);
    }
    Log(Level::kInfo, "reloaded the policy: ", response.profile_count(), " profiles");
  } else {
    Log(Level::kError, "keeping the last good policy: ", loaded.message());
  }
  audit.Reload(policies.Current()->version().get(), loaded, response);
  RETURN_IF_ERROR(loaded);
  return response;
}

}  // namespace spawnd::broker
