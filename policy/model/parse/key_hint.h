#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace spawnd::policy {

// What to write for the unknown key `typed`: the nearest of a table's `keys` and of the `nested`
// ones, which are TABLE.KEY, or all of `keys` if none is near.
std::string KeyHint(absl::string_view typed, absl::Span<const absl::string_view> keys,
                    absl::Span<const absl::string_view> nested);

}  // namespace spawnd::policy
