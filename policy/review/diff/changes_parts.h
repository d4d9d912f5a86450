#pragma once

#include <set>
#include <string>
#include <vector>

#include "policy/review/diff/changes.h"

// The parts of ChangesBetween(). None sets the place of a profile's change.
namespace spawnd::policy {

using Changes = std::vector<Change>;

// The profiles that somebody may use under the new policy.
struct Usable {
  std::set<std::string> all;
  std::set<std::string> nested;  // By a worker.
};

// Who may use which profile: [[callers]] and may_spawn.
Usable CompareCallers(const Review& old, const Review& now, Changes& changes);

// The other keys of one profile. `review` is the new policy.
Changes CompareKeys(const Access& old, const Access& now, const Review& review, bool nested);

// The content of the files that lie beside the two policies.
void CompareContents(const Review& old, const Review& now, const Usable& usable, Changes& changes);

// What the planner refused and now accepts, though no key need have widened, and the reverse.
// `changes` has those of the keys.
void CompareRefusals(const Review& old, const Review& now, const Usable& usable, Changes& changes);

}  // namespace spawnd::policy
