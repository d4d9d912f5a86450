#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "policy/model/policy.h"

namespace spawnd::cli {

// What may be shown and copied of a URL in a tool's settings.
struct RegistryUrl {
  policy::HostRule host;  // One name or address. It has a port unless that is 80 or 443.
  // With no user, password, query or fragment. Empty if its path may hold a token.
  std::string clean;
  bool had_credential = false;
};

// Nothing unless it is http or https, perhaps after a prefix such as "sparse+", and its host can
// be told from its credential.
std::optional<RegistryUrl> ParseRegistryUrl(absl::string_view text);

}  // namespace spawnd::cli
