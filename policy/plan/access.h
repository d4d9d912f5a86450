#ifndef SPAWND_POLICY_PLAN_ACCESS_H_
#define SPAWND_POLICY_PLAN_ACCESS_H_

#include <string>

#include "absl/status/statusor.h"
#include "policy/plan/context.h"
#include "policy/policy.h"

namespace spawnd::policy {

// One caller's use of one profile: the part of a plan that no request changes. Describe shows it.
struct Access {
  Caller caller;
  Account worker;
  std::string home;  // The worker's, inside the sandbox.
  Profile profile;   // With "~" expanded, and the `to` of every grant absolute.
  bool operator==(const Access&) const = default;
};

// Refuses a caller that may use nothing at all.
absl::Status CheckCaller(const Caller& caller, const BrokerFacts& broker);

// Whether the caller may act for the whole broker.
bool IsOwner(const Caller& caller, const BrokerFacts& broker);

// The names of the profiles that the caller may use, sorted.
Strings UsableProfiles(const Policy& policy, const Caller& caller, const BrokerFacts& broker);

absl::StatusOr<Access> Authorize(const Policy& policy, const Caller& caller,
                                 const std::string& profile, const BrokerFacts& broker);

// "file:PATH" or "command:PROGRAM". Arguments are left out: they can hold a credential of their
// own.
std::string SourceOf(const SecretSource& secret);

// `path` with a leading "~" step replaced by `home`. Unchanged if there is no home.
std::string ExpandHome(const std::string& path, const std::string& home);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_ACCESS_H_
