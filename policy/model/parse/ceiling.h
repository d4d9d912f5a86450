#pragma once

#include <string>
#include <vector>

#include "policy/model/parse/load.h"

namespace spawnd::policy {

// Reads a ceiling's `text`, and works out which rows of the table of keys it bounds. The result
// counts only if nothing was added to `problems`. Of `options`, `inputs` and `offline` matter.
Ceiling ParseCeiling(const std::string& path, const std::string& text, LoadOptions options,
                     std::vector<Problem>& problems);

}  // namespace spawnd::policy
