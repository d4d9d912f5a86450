#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/cli/adopt/hermes_settings.h"

namespace spawnd::cli {

struct ImportedProfile {
  struct Line {
    std::string key;
    std::string value;  // As TOML.
  };

  void LeaveOut(absl::string_view why);

  std::string name;
  std::vector<Line> lines;
  std::vector<std::string> notes;  // What was not carried over. None quotes a value.
  bool left_out = false;
};

// Adds what `settings` come to. The policy's loader has yet to judge the values.
void TranslateHermesProfile(HermesSettings settings, ImportedProfile& profile);

}  // namespace spawnd::cli
