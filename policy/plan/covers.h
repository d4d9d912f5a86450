#ifndef SPAWND_POLICY_PLAN_COVERS_H_
#define SPAWND_POLICY_PLAN_COVERS_H_

#include <vector>

#include "absl/status/status.h"
#include "policy/plan/guard.h"
#include "policy/plan/mount.h"

namespace spawnd::policy {

// The mount that decides what is at `target`, or null for the root. `mounts` are in order.
const Mount* MountAt(const std::vector<Mount>& mounts, const std::string& target);

// Host paths, which need not exist.
struct Covers {
  Strings pin;  // With no links before the last step.
  Strings read_only;
  Strings hide;
};

// Appends covers to `mounts`, wherever they show one of those paths. Absent ones are skipped.
absl::Status AddCovers(const Covers& covers, const Guard& guard, std::vector<Mount>& mounts);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_COVERS_H_
