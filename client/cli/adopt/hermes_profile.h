#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/cli/adopt/hermes_settings.h"

namespace spawnd::cli {

struct ImportedProfile {
  struct Line {
    std::string key;
    std::string value;       // As TOML.
    bool commented = false;  // Left for the person to decide.
  };
  struct Grant {
    std::string from;
    std::string to;  // Empty for the same path.
    bool writable = false;
  };

  void LeaveOut(absl::string_view why);
  // Whether a grant with a `to` holds this path of the sandbox.
  bool Mounts(const std::string& path) const;

  std::string name;
  std::string directory;  // Hermes's, for this profile.
  std::string root;       // Of its workspaces, or empty.
  std::string cwd;        // In a container, for as long as a grant holds it.
  std::vector<Line> lines;
  std::vector<Grant> grants;
  std::vector<std::string> notes;  // What was not carried over. None quotes a value.
  bool left_out = false;
  bool renamed = false;
};

// Adds what `settings` come to. The policy's loader has yet to judge the values.
void TranslateHermesProfile(HermesSettings settings, ImportedProfile& profile);

}  // namespace spawnd::cli
