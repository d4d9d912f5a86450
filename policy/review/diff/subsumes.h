#pragma once

#include <string>
#include <vector>

#include "policy/model/policy.h"

// Whether a list already allows all that one entry would. In doubt, it does not.
namespace spawnd::policy {

bool CoversGlob(const Strings& globs, const std::string& glob);

// Whether some name matches both `glob` and one of `globs`.
bool MeetsGlob(const Strings& globs, const std::string& glob);

}  // namespace spawnd::policy
