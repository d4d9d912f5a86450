#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/edit/policy_editor.h"

namespace spawnd::cli {

// Marks the files that `allow` may replace. It goes in a comment at the top.
inline constexpr char kWrittenByAllow[] = "Written by `spawnctl allow`, which may replace it.";

// A tool's user settings for a worker, which does not have the user's own. Never a credential.
struct SettingsFile {
  std::string name;  // Relative to the home. Empty: there is none.
  std::string text;
  bool needed = false;  // False if it says only what the tool would do anyway.
};

// Gives a profile such files. Each is kept beside the policy, and named in filesystem.home_files.
// Destroying this before Keep() puts the earlier ones back.
class SettingsFiles {
 public:
  SettingsFiles(PolicyEditor& editor, const policy::Access& access);
  SettingsFiles(const SettingsFiles&) = delete;
  ~SettingsFiles();

  // If the profile or its worker has a file of that name, that stays, and `notes` says so.
  absl::Status Add(const SettingsFile& file, std::vector<std::string>& notes);

  // An error if a profile that inherits such a file would lose one of its workers' own.
  absl::Status CheckReplacesNothing(const policy::Access& old, const policy::Access& now) const;

  // Also puts them in the profile's kept home, for the workers that are running.
  void Keep(std::vector<std::string>& notes);

 private:
  struct Written {
    SettingsFile file;
    std::string path;
    std::optional<std::string> earlier;
    bool in_use = false;
  };

  PolicyEditor& editor_;
  const policy::Access& access_;
  std::string kept_home_;  // "" if there is none that this user owns.
  std::vector<Written> written_;
};

}  // namespace spawnd::cli
