#ifndef SPAWND_POLICY_PLAN_COVERS_H_
#define SPAWND_POLICY_PLAN_COVERS_H_

#include <vector>

#include "absl/status/status.h"
#include "policy/plan/guard.h"
#include "policy/plan/mount.h"

namespace spawnd::policy {

// The mount that decides what is at `target`, or null for the root. `mounts` are in order.
const Mount* MountAt(const std::vector<Mount>& mounts, const std::string& target);

// Appends covers to `mounts`, wherever they show one of these host paths. Absent ones are skipped.
absl::Status AddCovers(const Strings& read_only, const Strings& hide, const Guard& guard,
                       std::vector<Mount>& mounts);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_COVERS_H_
