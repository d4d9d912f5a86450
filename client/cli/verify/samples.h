#pragma once

#include <string>
#include <vector>

#include "policy/model/policy.h"

namespace spawnd::cli {

// A request for the probe to send to the proxy, and what the profile says of it.
struct Sample {
  const char* area;
  std::string subject;
  bool allowed;
  std::string secret;  // The one whose placeholder it carries, or "".
  std::string text;
  bool asks = false;  // It is `allowed`, but only with approval.
};

// Some that each entry of network.allow, ask and deny and of the secrets' rules decides, and near
// misses. None goes to a name that only "*" opens, which the broker would look up.
std::vector<Sample> SamplesOf(const policy::Profile& profile);

}  // namespace spawnd::cli
