#pragma once

#include <string>
#include <vector>

#include "policy/review/reach.h"

namespace spawnd::policy {

// One profile's or caller's best route to a secret.
struct Route {
  std::string who;         // A profile's name; or "user NAME" or "group NAME".
  std::string through;     // For a caller, the profile that it starts at.
  bool has_value = false;  // If not, it can only use the secret.
  bool possibly = false;   // A file that would tell could not be read.
  // From the profile to the one that is given the secret. A long route is cut short, and goes on as
  // that of its last profile.
  std::vector<Step> steps;
  const Holding* holding = nullptr;  // Null if it is cut short.
  std::string holder;
  std::string approvers;  // If it has this access only with approval: whose, for a person.
  // Then, what it has with none: "value", "use", either after "possibly ", or "".
  std::string without_approval;
};

struct WhoCan {
  std::vector<Route> profiles;
  std::vector<Route> callers;
  std::vector<std::shared_ptr<const void>> kept;  // Routes point into these.
};

// `secret` is an id, a variable's name, a source's path or a key's fingerprint. `path` is the same
// as an absolute path. Another name for the same source counts too. Under a system broker, a
// `secret` that starts at "~" is in each caller's own home.
WhoCan FindWhoCan(const Review& review, const Reach& reach, const std::string& secret,
                  const std::string& path);

}  // namespace spawnd::policy
