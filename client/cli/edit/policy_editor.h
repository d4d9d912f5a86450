#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/arguments.h"
#include "client/cli/edit/toml/splice.h"
#include "policy/review/diff/changes.h"
#include "spawnd/unique_fd.h"

namespace spawnd::cli {

// An error if this process is in one of spawnd's sandboxes.
absl::Status CheckNotInSandbox();

// The policy that `run` would use: --policy, else the running broker's, else the per-user default.
// It need not exist.
absl::StatusOr<std::string> PolicyInUse(const Arguments& arguments);

// Edits a policy in memory, and then replaces its files. All that is not edited stays byte for
// byte. While the editor lives, no other can open that policy.
//
// A key is dotted and starts at its profile, as "network.allow". A value is TOML on one line: see
// TomlString(). Each edit goes to the file that defines the profile, and is an error unless the
// parser then finds that change and no other.
class PolicyEditor {
 public:
  // `path` is absolute, and the policy there must load. If nothing is there and `first_text` is not
  // empty, the policy starts as that text, and Save() creates it with mode 0600.
  static absl::StatusOr<std::unique_ptr<PolicyEditor>> Open(const Arguments& arguments,
                                                            const std::string& path,
                                                            const std::string& first_text = "");

  bool is_new() const { return is_new_; }
  // The policy as it was opened.
  const policy::Review& before() const { return *before_; }

  // Adds `values` to the end of a list, whether or not they are in it. Inherited entries stay.
  absl::Status Append(const std::string& profile, const std::string& key,
                      const std::vector<std::string>& values);
  absl::Status Set(const std::string& profile, const std::string& key, const std::string& value);
  // `text` is [profiles.NAME] tables with their comments. It goes to the end of the main file.
  absl::Status AddProfile(const std::string& text);

  // The policy as it is edited so far. An error lists what keeps it from loading.
  absl::StatusOr<std::unique_ptr<policy::Review>> Draft() const;

  struct Outcome {
    std::vector<std::string> files;  // Those that changed.
    std::vector<policy::Change> changes;
    std::vector<std::string> heirs;  // Profiles that changed because they extend an edited one.
    // For a person: the changes as `policy diff` shows them, the heirs, the files and the reloads.
    std::string report;
    size_t reloaded = 0;  // How many brokers.
    absl::Status reload;  // If not OK, the files are saved but a broker does not have them.
  };

  // What Save() would do.
  absl::StatusOr<Outcome> Preview() const;
  // Replaces the changed files, and reloads each broker that has this policy. After an error, no
  // file has changed. Call it once.
  absl::StatusOr<Outcome> Save();

 private:
  PolicyEditor() = default;
  absl::StatusOr<policy::SourceFile*> FileOf(const std::string& profile);

  GlobalOptions global_;
  policy::ReviewOptions options_;
  UniqueFd lock_;
  bool is_new_ = false;
  std::unique_ptr<policy::Review> before_;
  std::vector<policy::SourceFile> files_;  // As edited, the main one first.
  std::vector<std::string> edited_;        // Profiles.
};

}  // namespace spawnd::cli
