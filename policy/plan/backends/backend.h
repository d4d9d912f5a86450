#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "policy/model/backends.h"
#include "policy/model/policy.h"
#include "policy/plan/access.h"

// What differs between backends before anything runs.
namespace spawnd::policy {

struct SpawnPlan;
class PathChecker;

// USER@HOST[:PORT] for ssh, the image for a container, and "" for local.
std::string BackendTarget(const Access& access);

// A key of a profile that its backend cannot enforce.
struct Unenforceable {
  std::string key;
  std::string message;  // The cause and the fix.
};
std::vector<Unenforceable> UnenforceableKeys(const Profile& profile, bool system);

// The names of the guarantees that hold in full for a profile, as docs/security.md has them.
Strings Guarantees(const Profile& profile);

// The part of MakePlan for each backend. `plan` has its access, request, sources, agent and the
// base environment of a local worker, less PWD.
absl::Status PlanSsh(const Request& request, const BrokerConfig& broker, const PathChecker& checker,
                     SpawnPlan& plan);
absl::Status PlanContainer(const Request& request, const BrokerConfig& broker,
                           const PathChecker& checker, SpawnPlan& plan);

}  // namespace spawnd::policy
