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

class Findings {
 public:
  explicit Findings(const Review& review) : review_(review) {}

  // A finding at `key` of a profile. Those that come from one line are one, unless they differ in
  // `subject` or in being accepted.
  void Add(absl::string_view id, const Profile& profile, const std::string& key,
           const std::string& subject, std::string message);

  // One that belongs to no profile, so that none can accept it.
  void Add(absl::string_view id, const Problem& problem);

  std::vector<Finding> Ranked() &&;

 private:
  struct Shared {
    size_t index;
    size_t others = 0;  // Profiles that have it too.
    std::string latest;
  };

  const Review& review_;
  std::vector<Finding> found_;
  std::map<std::tuple<const Rule*, std::string, int, std::string, bool>, Shared> shared_;
};

// `profile "NAME"`, to start a message with.
std::string Who(const Profile& profile);

// Whether env.inherit or env.from_caller can decide this variable.
bool IsLeftOpen(const Profile& profile, const std::string& name);

// What the policy's text alone shows.
void CheckProfiles(const Review& review, const Reach& reach, Findings& findings);
// Who can get to another profile's credentials.
void CheckRoutes(const Review& review, const Reach& reach, Findings& findings);
// The files that the policy names, and what a broker would refuse.
void CheckSources(const Review& review, Findings& findings);
// What is in the env files.
void CheckEnvFiles(const Review& review, Findings& findings);
// Variables that name a file which the sandbox lacks.
void CheckNamedFiles(const Review& review, Findings& findings);

}  // namespace spawnd::policy
