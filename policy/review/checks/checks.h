#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/string_view.h"
#include "policy/review/findings.h"

// The parts of FindRisks().
namespace spawnd::policy {

// Null if no finding has this id.
const Rule* FindRule(absl::string_view id);

// What each profile is for.
struct Roles {
  std::set<std::string> granted;  // To a caller outside any sandbox.
  std::set<std::string> named;    // By a pattern of may_spawn, or one of [[callers]] but "*".
  std::set<std::string> idle;     // Others extend it, and nothing can run under it.
};
Roles RolesOf(const Review& review, const Reach& reach);

class Findings {
 public:
  Findings(const Review& review, const std::set<std::string>& idle)
      : review_(review), idle_(idle) {}

  // A finding at `key` of a profile. Those that come from one line are one, unless they differ in
  // `subject` or in being accepted.
  void Add(absl::string_view id, const Profile& profile, const std::string& key,
           const std::string& subject, std::string message);

  // One that belongs to no profile, so that none can accept it.
  void Add(absl::string_view id, const Problem& problem);

  bool IsIdle(const Profile& profile) const { return idle_.contains(profile.name); }

  // The key at which that profile has a finding with this id, accepted or not. Or null.
  const std::string* KeyOf(const std::string& id, const Profile& profile) const;

  std::vector<Finding> Ranked() &&;

 private:
  struct Shared {
    size_t index;
    size_t others = 0;  // Profiles that have it too.
    std::string latest;
  };

  const Review& review_;
  const std::set<std::string>& idle_;
  std::vector<Finding> found_;
  std::map<std::pair<std::string, std::string>, std::string> keys_;  // By id and profile.
  std::map<std::tuple<const Rule*, std::string, int, std::string, bool>, Shared> shared_;
};

// `profile "NAME"`, to start a message with.
std::string Who(const Profile& profile);

// What the policy's text alone shows.
void CheckProfiles(const Review& review, const Reach& reach, Findings& findings);
// Who can get to another profile's credentials.
void CheckRoutes(const Review& review, const Reach& reach, const Roles& roles, Findings& findings);
// Where a worker, or a placeholder's value, may go.
void CheckNetworks(const Review& review, Findings& findings);
// Whether approvals hold workers back. It builds on the other checks' findings.
void CheckApprovals(const Review& review, const Reach& reach, Findings& findings);
// The files that the policy names, and what a broker would refuse.
void CheckSources(const Review& review, Findings& findings);
// What the ceiling forbids.
void CheckAgainstCeiling(const Review& review, Findings& findings);
// What is in the env files.
void CheckEnvFiles(const Review& review, Findings& findings);
// Variables that name a file which the sandbox lacks.
void CheckNamedFiles(const Review& review, Findings& findings);

}  // namespace spawnd::policy
