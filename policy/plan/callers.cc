#include "policy/plan/callers.h"

#include "absl/algorithm/container.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/routes.h"
#include "policy/plan/plan.h"

namespace spawnd::policy {
namespace {

bool IsMember(const Policy& policy, const Caller& caller, gid_t group) {
  return (group == caller.gid || absl::c_linear_search(caller.groups, group)) &&
         !policy.departures.contains({caller.uid, group});
}

bool Matches(const Policy& policy, const CallerRule& rule, const Caller& caller) {
  return absl::c_linear_search(rule.users, caller.uid) ||
         absl::c_any_of(rule.groups, [&](gid_t group) { return IsMember(policy, caller, group); });
}

bool IsAmong(const Policy& policy, const Approvers& approvers, const Caller& caller) {
  return absl::c_any_of(approvers.users,
                        [&](const Approver& one) { return one.id == caller.uid; }) ||
         absl::c_any_of(approvers.groups,
                        [&](const Approver& one) { return IsMember(policy, caller, one.id); });
}

}  // namespace

bool IsOwner(const Caller& caller, const BrokerConfig& broker) {
  return !caller.escaped && caller.parent == nullptr && caller.uid == broker.owner.uid;
}

bool IsKnown(const Policy& policy, const Caller& caller, const BrokerConfig& broker) {
  if (caller.escaped) return false;
  if (caller.parent != nullptr || IsOwner(caller, broker)) return true;
  const auto matches = [&](const CallerRule& rule) { return Matches(policy, rule, caller); };
  const auto names = [&](const auto& one) {
    return IsAmong(policy, one.second.approvers, caller) && AsksAnything(one.second);
  };
  return (policy.callers && absl::c_any_of(*policy.callers, matches)) ||
         absl::c_any_of(policy.profiles, names);
}

bool MayApprove(const Policy& policy, const Caller& caller, const std::string& profile, uid_t asker,
                const BrokerConfig& broker) {
  const auto found = policy.profiles.find(profile);
  if (caller.escaped || caller.parent != nullptr || found == policy.profiles.end()) return false;
  // The owner of a per-user broker could as well edit the policy.
  if (caller.uid == asker && (broker.system || !IsOwner(caller, broker))) return false;
  const Approvers& approvers = found->second.approvers;
  return approvers.empty() ? IsOwner(caller, broker) : IsAmong(policy, approvers, caller);
}

absl::Status CheckCaller(const Policy& policy, const Caller& caller, const BrokerConfig& broker) {
  if (caller.hidden) {
    return Refuse(reason::kCallerNotAllowed,
                  "the broker cannot tell whether this process is in a sandbox: it has a pid "
                  "namespace of its own, and /proc is mounted with hidepid. Call from the broker's "
                  "pid namespace, or mount /proc with hidepid=2 and gid= the broker's group.");
  }
  if (caller.escaped) {
    return Refuse(reason::kCallerNotAllowed,
                  "the broker's main socket does not serve a process in a sandbox or a rootless "
                  "container, or one that exited after connecting. Call from outside it, or give "
                  "the sandbox's profile may_spawn.");
  }
  // To a stranger, a system broker looks as if it had no profiles.
  if (broker.system || IsKnown(policy, caller, broker)) return absl::OkStatus();
  return Refuse(reason::kCallerNotAllowed, "uid ", caller.uid,
                " may not use this broker, which belongs to uid ", broker.owner.uid,
                ". Start a broker of your own, or ask for a [[callers]] entry.");
}

bool MayUse(const Policy& policy, const Caller& caller, const std::string& profile,
            const BrokerConfig& broker) {
  if (caller.escaped) return false;
  if (caller.parent != nullptr) {
    const Access& parent = caller.parent->access;
    const auto found = policy.profiles.find(parent.profile.name);
    return found != policy.profiles.end() && AnyGlobMatches(found->second.may_spawn, profile) &&
           MayUse(policy, parent.caller, parent.profile.name, broker);
  }
  if (!policy.callers) return !broker.system && IsOwner(caller, broker);
  return absl::c_any_of(*policy.callers, [&](const CallerRule& rule) {
    return Matches(policy, rule, caller) && AnyGlobMatches(rule.profiles, profile);
  });
}

Strings UsableProfiles(const Policy& policy, const Caller& caller, const BrokerConfig& broker) {
  Strings names;
  for (const auto& [name, profile] : policy.profiles) {
    if (MayUse(policy, caller, name, broker)) names.push_back(name);
  }
  return names;
}

bool Owns(const Caller& caller, const Caller& asker) {
  if (caller.escaped) return false;
  if (caller.parent == nullptr) return caller.uid == asker.uid;
  return asker.parent != nullptr &&
         (asker.parent == caller.parent || Owns(caller, asker.parent->access.caller));
}

size_t SpawnLimit(const Policy& policy, const Caller& caller) {
  if (!policy.callers) return kDefaultSpawnsPerCaller;
  std::optional<size_t> limit;
  for (const CallerRule& rule : *policy.callers) {
    if (Matches(policy, rule, caller)) limit = std::max(limit, rule.concurrent);
  }
  return limit.value_or(kDefaultSpawnsPerCaller);
}

int Depth(const Caller& caller) {
  return caller.parent == nullptr ? 0 : 1 + Depth(caller.parent->access.caller);
}

}  // namespace spawnd::policy
