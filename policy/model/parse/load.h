#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

struct LoadOptions {
  // The files may belong to this user or to root, and nobody else may be able to change them.
  uid_t owner = 0;
  // What "~" means in `include`.
  std::string home;
  // For a system broker, which alone can honour `run_as`.
  bool system = false;

  // The rest are for reviews. A broker sets none.
  // Who can change the files does not matter, and users and groups need not exist: see
  // ImaginedUser().
  bool offline = false;
  // If not empty, relative paths start as if the main file lay in this directory.
  std::string directory;
  // If not null, these are the policy's files, the main one first, and none is opened.
  const std::vector<SourceFile>* files = nullptr;
};

// One thing wrong with a policy. The message names the cause and the fix, and quotes no value that
// could be a secret.
struct Problem {
  std::string file;
  int line = 0;  // 0 if the whole file is at fault.
  int column = 0;
  std::string message;

  // "FILE:LINE:COLUMN: MESSAGE".
  std::string ToString() const;
};

// Reads the policy at the absolute `path`, with its includes. It opens no secret source. Any
// problem makes it an INVALID_POLICY refusal that lists the first few; `problems` gets them all.
absl::StatusOr<Policy> LoadPolicy(const std::string& path, const LoadOptions& options,
                                  std::vector<Problem>* problems = nullptr);

// Whether loading `loaded` again would read other files or other text. It parses nothing.
bool FilesHaveChanged(const Policy& loaded);

// An error, with the fix, if anyone but root could change the absolute `path` or where it leads.
absl::Status CheckOnlyRootCanChange(const std::string& path);

// An account for a name or a number that this machine need not know. A name's id is made from the
// name, so that it is the same in every policy.
Account ImaginedUser(const std::string& name);
gid_t ImaginedGroup(const std::string& name);

inline constexpr char kBuiltinProfile[] = "builtin";

// For a user with no policy file: one profile with the current project, a private home, and no
// secrets, agent or network.
Policy BuiltinPolicy();

}  // namespace spawnd::policy
