#ifndef SPAWND_CLIENT_CLI_POLICY_VERIFY_CLAIMS_H_
#define SPAWND_CLIENT_CLI_POLICY_VERIFY_CLAIMS_H_

#include <map>
#include <string>
#include <vector>

#include "policy/analysis/review.h"

namespace spawnd::cli {

// What spawnd-probe printed: the values of each key.
using Observations = std::map<std::string, policy::Strings>;

struct Comparison {
  std::string area;
  std::string subject;
  std::string claimed;
  std::string found;
};

// The paths that the probe is to look at.
policy::Strings PathsToProbe(const policy::Review& review, const policy::SpawnPlan& plan);

// Each claim of `plan` beside what was found. What cannot be told goes to Review::Skip().
std::vector<Comparison> Compare(const policy::Review& review, const policy::SpawnPlan& plan,
                                const Observations& seen, int listener_port);

}  // namespace spawnd::cli

#endif  // SPAWND_CLIENT_CLI_POLICY_VERIFY_CLAIMS_H_
