#ifndef SPAWND_POLICY_PLAN_HOME_FILES_H_
#define SPAWND_POLICY_PLAN_HOME_FILES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "policy/plan/access.h"
#include "policy/plan/guard.h"
#include "policy/plan/mount.h"

namespace spawnd::policy {

// The files copied into the worker's home: filesystem.home_files, and with an agent, known hosts.
absl::StatusOr<std::vector<Mount>> HomeFiles(const Access& access, const Guard& guard);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_PLAN_HOME_FILES_H_
