#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::proxy {

// Empty if a request's body holds GraphQL queries and nothing else, whichever of its operations a
// server runs. Otherwise, what it has.
std::string WhyNotOnlyQueries(absl::string_view content_type, absl::string_view body);

}  // namespace spawnd::proxy
