#pragma once

#include <string>

#include "absl/status/status.h"
#include "policy/model/policy.h"
#include "policy/plan/context.h"

// Who may do what.
namespace spawnd::policy {

// Whether the caller may act for the whole broker.
bool IsOwner(const Caller& caller, const BrokerConfig& broker);

// Whether the caller is the owner, a worker, or named by the policy.
bool IsKnown(const Policy& policy, const Caller& caller, const BrokerConfig& broker);

// Whether the caller may answer a question that the uid `asker` has caused under `profile`.
bool MayApprove(const Policy& policy, const Caller& caller, const std::string& profile, uid_t asker,
                const BrokerConfig& broker);

// Refuses a caller that the broker does not serve at all.
absl::Status CheckCaller(const Policy& policy, const Caller& caller, const BrokerConfig& broker);

// For a worker this asks about each of its ancestors too, as `policy` has them now.
bool MayUse(const Policy& policy, const Caller& caller, const std::string& profile,
            const BrokerConfig& broker);

// The names of the profiles that the caller may use, sorted.
Strings UsableProfiles(const Policy& policy, const Caller& caller, const BrokerConfig& broker);

// Whether a spawn that `asker` asked for is the caller's own, or descends from one that is.
bool Owns(const Caller& caller, const Caller& asker);

// How many spawns the caller's uid may run at once, with their descendants.
size_t SpawnLimit(const Policy& policy, const Caller& caller);

// How many sandboxes the caller is inside.
int Depth(const Caller& caller);

}  // namespace spawnd::policy
