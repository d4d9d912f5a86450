#include "policy/model/env/variable_names.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace spawnd::policy {

bool IsVariableName(absl::string_view name) {
  return !name.empty() && !absl::ascii_isdigit(name.front()) &&
         std::all_of(name.begin(), name.end(),
                     [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

}  // namespace spawnd::policy
