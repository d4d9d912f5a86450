#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/secret.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

using Variables = std::map<std::string, Secret>;

// Whether `name` is a secret whose value each request brings.
bool IsBrought(const Profile& profile, const std::string& name);

// Refuses, as VARIABLE_NOT_ALLOWED, a name that a request may not offer as a plain variable.
absl::Status CheckOffered(const Profile& profile, const std::string& name);

// The value of SPAWND_MANAGED: the names and patterns that spawnd decides anew for each command,
// present or not, sorted and with spaces between.
std::string ManagedNames(const Profile& profile);

// For Started.managed: the names in such a value, and those of `variables` that its patterns match.
std::set<std::string> ExactNames(const std::string& managed, const Variables& variables);

// What a worker's environment is made from, read for this one spawn.
struct EnvironmentSources {
  const Variables* broker = nullptr;   // The broker's environment, for `inherit`.
  const Variables* offered = nullptr;  // The request's, for both kinds of `from_caller`.
  std::vector<Secret> files;           // The content of each of env.files.
  Variables secrets;                   // The value of each of the profile's other secrets.
};

struct Environment {
  Variables variables;
  // Those of `variables` whose value came from an env file or a secret, and the logins, sorted.
  Strings secret_names;
  // Those from env files, once with each file that has a part in the value.
  std::multimap<std::string, std::string> filed;

  // The content of the file that each of these variables names.
  Variables files;

  // NAME=VALUE and a NUL for each variable.
  Secret ToBlock() const;
};

// Builds an environment from nothing, later winning: `base`, inherit, from_caller, files, secrets
// and set. Then `unset` removes, and `require` is checked. No error quotes a value.
absl::StatusOr<Environment> BuildEnvironment(const Profile& profile,
                                             const std::map<std::string, std::string>& base,
                                             const EnvironmentSources& sources);

}  // namespace spawnd::policy
