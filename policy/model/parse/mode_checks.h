#pragma once

#include <vector>

#include "policy/model/parse/profile_node.h"

namespace spawnd::policy {

// Reports each key that the mode of its profile's ssh-agent or network would ignore or lack.
void CheckModes(const std::vector<ProfileNode*>& parents_first);

}  // namespace spawnd::policy
