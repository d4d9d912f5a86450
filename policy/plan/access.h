#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "policy/model/policy.h"
#include "policy/plan/callers.h"
#include "policy/plan/context.h"

namespace spawnd::policy {

// One caller's use of one profile: the part of a plan that no request changes. Describe shows it.
struct Access {
  Caller caller;
  Account requester;  // Whose rights open the paths that a request names.
  Account worker;
  std::string home;  // The worker's, inside the sandbox.
  Profile profile;   // With "~" expanded, and the `to` of every grant absolute.
  // Which home is kept for it: what its directory adds to the profile's name, and its identity.
  std::string home_suffix;
  uint64_t home_id = 0;
  Restriction restriction;  // Its request's and its ancestors'. `profile` is narrowed by it.
  bool operator==(const Access&) const = default;
};

using AccountLookup = absl::FunctionRef<Account(uid_t, gid_t)>;

// A profile that the caller may not use is refused like one that does not exist. A narrowed worker
// gets it narrowed.
absl::StatusOr<Access> Authorize(const Policy& policy, const Caller& caller,
                                 const std::string& profile, const BrokerConfig& broker,
                                 AccountLookup look_up);

// The second half of that, which does not ask whether the profile is granted.
absl::StatusOr<Access> AccessTo(const Profile& profile, const Caller& caller, Account requester);

// The reason of a refusal as the audit log gives it, which tells those two apart.
std::string TrueReason(const absl::Status& refusal);

// What the audit log and reports call a variable that comes from a secret or an env file.
std::string SecretId(const Profile& profile, const std::string& name);

// `path` with a leading "~" step replaced by `home`. Unchanged if there is no home.
std::string ExpandHome(const std::string& path, const std::string& home);

}  // namespace spawnd::policy
