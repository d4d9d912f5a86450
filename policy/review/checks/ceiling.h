#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "policy/model/load/load.h"

namespace spawnd::policy {

// The ceiling that a policy is reviewed under.
struct CeilingFile {
  std::string path;               // Empty if there is none.
  std::vector<Problem> problems;  // With any, a broker refuses every spawn.
  std::optional<Ceiling> ceiling;
  // Each key that it sets, with its value in TOML. What looks like a credential is left out.
  std::vector<std::pair<std::string, std::string>> written;
};

// Reads `file`, whoever owns it. With none, it reads this machine's as a broker would, unless
// `offline`.
CeilingFile LoadCeilingFile(const std::string& file, bool offline);

}  // namespace spawnd::policy
