#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "policy/review/holdings.h"

namespace spawnd::policy {

// The broker lets a profile work where another has written only for a reason. Each group has one,
// and all of its users accept all of its writers, so that no pair need be listed.
struct SharingGroup {
  enum class Why {
    kNothingToLose,  // The writers have every credential of the users'.
    kSharedWith,
    kMaySpawn,
  };
  Why why;
  std::vector<size_t> writers;
  std::vector<size_t> users;
};

struct Sharer {
  const Profile* profile;
  const std::vector<Holding>* holdings;
};

// Profiles go by their index. `matching` gives those that a pattern names.
std::vector<SharingGroup> SharingGroups(
    const std::vector<Sharer>& all,
    absl::FunctionRef<std::vector<size_t>(const std::string&)> matching);

// The first credential of `other` that `one` does not have as fully, or null.
const Holding* FirstLacked(const Sharer& one, const Sharer& other);

}  // namespace spawnd::policy
