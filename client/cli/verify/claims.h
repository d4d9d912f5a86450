#pragma once

#include <map>
#include <string>
#include <vector>

#include "policy/review/review.h"

namespace spawnd::cli {

// What spawnd-probe printed: the values of each key.
using Observations = std::map<std::string, policy::Strings>;

struct Comparison {
  std::string area;
  std::string subject;
  std::string claimed;
  std::string found;
};

// The probe's last arguments: the paths to look at, and the bound on processes.
policy::Strings WhatToProbe(const policy::Review& review, const policy::SpawnPlan& plan);

// Each claim of `plan` beside what was found. What cannot be told goes to Review::Skip().
std::vector<Comparison> Compare(const policy::Review& review, const policy::SpawnPlan& plan,
                                const Observations& seen, int listener_port, bool tried_proxy);

}  // namespace spawnd::cli
