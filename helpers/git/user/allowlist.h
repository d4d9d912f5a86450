#pragma once

#include <optional>

#include "helpers/git/config/settings.h"

namespace spawnd::git {

// One of the user's own settings as a worker gets it, if it does. None names a file to read. A
// command that is withheld becomes one that fails, because git must not go on without a filter.
std::optional<Setting> Allowed(const Setting& setting, bool strict);

}  // namespace spawnd::git
