#include "broker/spawn/reload.h"

#include <systemd/sd-daemon.h>

#include "base/daemon/log.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

// Gates give their helpers 5 s, so this passes only if a thread of the broker's own is stuck.
constexpr absl::Duration kGatePatience = absl::Seconds(20);

void Describe(const std::string& id, const policy::SpawnPlan& plan, const absl::Status& verdict,
              v1::RevokedSpawn& revoked) {
  revoked.set_spawn_id(id);
  revoked.set_profile(plan.access.profile.name);
  revoked.set_message(ToUtf8(verdict.message()));
}

// What a sandbox's earlier commands left running still has the access that they had.
void JudgeSandboxes(const PolicyStore& policies, const Sandboxes& sandboxes, bool stop,
                    v1::ReloadResponse& response) {
  for (const std::shared_ptr<ManagedSandbox>& sandbox : sandboxes.All()) {
    ManagedSandbox::State state = sandbox->state();
    auto plan = std::make_shared<policy::SpawnPlan>(*state.latest.plan);
    plan->offered = std::move(state.offered);
    state.latest.plan = std::move(plan);
    const absl::Status verdict =
        stop ? policies.CheckStillGranted(state.latest) : policies.CheckHoldsNoMore(state.latest);
    if (verdict.ok()) continue;
    if (!sandbox->named()) {
      if (stop) sandbox->Retire("");
      continue;
    }
    if (stop) sandbox->End(Ending::kRevoked, std::string(verdict.message()));
    v1::RevokedSpawn& revoked = stop ? *response.add_stopped() : *response.add_holding();
    Describe(sandbox->id(), sandbox->plan(), verdict, revoked);
    revoked.set_sandbox(sandbox->plan().sandbox);
  }
}

void ListHoldingSpawns(const PolicyStore& policies, const Registry& registry,
                       v1::ReloadResponse& response) {
  for (const Registry::Running& running : registry.List()) {
    const SpawnRecord& spawn = *running.record;
    const absl::Status verdict = policies.CheckHoldsNoMore(spawn);
    if (!verdict.ok()) Describe(spawn.id, *spawn.plan, verdict, *response.add_holding());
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
    Describe(spawn->id, *spawn->plan, verdict, *response.add_stopped());
}

}  // namespace

absl::StatusOr<v1::ReloadResponse> Reloader::Reload(bool stop_revoked) const {
  v1::ReloadResponse response;
  if (supervised) sd_notify(/*unset_environment=*/0, "RELOADING=1");
  std::shared_ptr<const PolicyTerm> term;
  const absl::Status loaded = policies.Load(&term);
  if (supervised) sd_notify(/*unset_environment=*/0, "READY=1");
  if (loaded.ok()) {
    response.set_profile_count(policies.Current()->policy().profiles.size());
    if (stop_revoked) {
      StopRevokedSpawns(policies, registry, response);
    } else {
      ListHoldingSpawns(policies, registry, response);
    }
    JudgeSandboxes(policies, sandboxes, stop_revoked, response);
    Log(Level::kInfo, "reloaded the policy: ", response.profile_count(), " profiles");
  } else {
    Log(Level::kError, "keeping the last good policy: ", loaded.message());
  }
  audit.Reload(policies.Current()->version().get(), loaded, response);
  RETURN_IF_ERROR(loaded);
  // Each sandbox's own thread has been at it meanwhile.
  if (AwaitRelease(std::move(term), kGatePatience)) return response;
  return Refuse(reason::kSandboxFailed,
                "the new policy is in force, but a running sandbox still goes by the old one. "
                "Look for a file system that does not answer, and reload again.");
}

}  // namespace spawnd::broker
