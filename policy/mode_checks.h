#ifndef SPAWND_POLICY_MODE_CHECKS_H_
#define SPAWND_POLICY_MODE_CHECKS_H_

#include <vector>

#include "policy/profile_node.h"

namespace spawnd::policy {

// Reports each key that the mode of its profile's ssh-agent or network would ignore or lack.
void CheckModes(const std::vector<ProfileNode*>& parents_first);

}  // namespace spawnd::policy

#endif  // SPAWND_POLICY_MODE_CHECKS_H_
