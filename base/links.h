#pragma once

#include <string>

#include "absl/functional/function_ref.h"

namespace spawnd {

// Where a path leads.
struct Way {
  std::string path;  // With no links. Past a step that failed, the rest is as written.
  int error = 0;     // The errno of that step.
  std::string failed_step;
};

// Follows the absolute `path` as the kernel does, for a caller to whom it matters who could have
// made each step. `visit` gets each step that exists, with no links before it, and for a link also
// its target, which is otherwise empty.
Way FollowLinks(const std::string& path,
                absl::FunctionRef<void(const std::string& step, const std::string& target)> visit);

}  // namespace spawnd
