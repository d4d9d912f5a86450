#pragma once

#include <vector>

#include "absl/status/status.h"
#include "policy/plan/paths/mount.h"
#include "policy/plan/paths/path_checker.h"

namespace spawnd::policy {

// The mount that decides what is at `target`, or null for the root. `mounts` are in order.
const Mount* MountAt(const std::vector<Mount>& mounts, const std::string& target);

// Host paths, which need not exist.
struct Covers {
  Strings pin;  // With no links before the last step.
  Strings read_only;
  Strings hide;
  Strings records;  // Read-only too, but they come and go all the time, and guard no secret.
};

// Appends covers to `mounts`, wherever they show one of those paths. Absent ones are skipped.
absl::Status AddCovers(const Covers& covers, const PathChecker& checker,
                       std::vector<Mount>& mounts);

}  // namespace spawnd::policy
