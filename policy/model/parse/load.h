#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "policy/model/load/load.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

struct LoadOptions {
  // The files may belong to this user or to root, and nobody else may be able to change them.
  uid_t owner = 0;
  // What "~" means in `include`.
  std::string home;
  // For a system broker, which alone can honour `run_as`.
  bool system = false;

  // If not null, it stands in for this machine, and reports its own problems.
  PolicyInputs* inputs = nullptr;

  // The rest are for reviews. A broker sets none.
  // Who can change the files does not matter, and users and groups need not exist: see
  // ImaginedUser().
  bool offline = false;
  // If not empty, relative paths start as if the main file lay in this directory.
  std::string directory;
  // If not null, these are the policy's files, the main one first, and none is opened.
  const std::vector<SourceFile>* files = nullptr;
};

// Reads the policy at the absolute `path`, with its includes. It opens no secret source. Any
// problem makes it an INVALID_POLICY refusal that lists the first few; `problems` gets them all.
absl::StatusOr<Policy> LoadPolicy(const std::string& path, const LoadOptions& options,
                                  std::vector<Problem>* problems = nullptr);

// An account for a name or a number that this machine need not know. A name's id is made from the
// name, so that it is the same in every policy.
Account ImaginedUser(const std::string& name);
gid_t ImaginedGroup(const std::string& name);

}  // namespace spawnd::policy
