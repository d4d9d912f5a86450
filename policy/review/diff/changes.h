#pragma once

#include <string>
#include <vector>

#include "policy/review/review.h"

namespace spawnd::policy {

// One difference in effective access between two policies.
struct Change {
  enum class Direction { kWidens, kNarrows, kNeutral };

  Direction direction = Direction::kWidens;
  // One of these two is set.
  std::string profile;
  std::string caller;   // "user NAME" or "group NAME".
  std::string key;      // Empty for a whole profile.
  std::string message;  // It shows no secret.
  Origins::Place place;
  bool in_old = false;  // The new policy has no such line.
  // The profile that this one gets the change from, through `extends`, or "".
  std::string base;
  // `message` as it is for a base and all of its heirs alike.
  std::string gist;
};

// What widens comes first, and whatever may widen counts as widening. Both were loaded with the
// same options, and `old` with the directory of `now`, which is told what was skipped.
std::vector<Change> ChangesBetween(const Review& old, const Review& now);

}  // namespace spawnd::policy
