#pragma once

#include <optional>
#include <string>
#include <vector>

#include "policy/plan/access.h"

namespace spawnd::policy {

// One key in force. What looks like a credential is blanked.
struct Setting {
  Strings key;                           // Its parts.
  std::string toml;                      // The value. Empty if the key has none.
  std::string json;                      // The same, or "null".
  std::string if_unset;                  // What having none means.
  std::optional<Origins::Place> origin;  // Unset for a default.

  std::string Name() const;
};

// In the order of docs/policy.md, less the keys that the modes and the backend leave unused.
std::vector<Setting> SettingsOf(const Access& access);

// As a string of TOML, and of JSON.
std::string QuotedValue(absl::string_view text);

}  // namespace spawnd::policy
