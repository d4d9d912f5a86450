#pragma once

#include <string>

#include "policy/model/policy.h"

// A loaded profile keeps no `extends`, but its origins have a mark for each table of its chain.
namespace spawnd::policy {

// No policy can have this key.
inline std::string MarkOfDepth(size_t depth) { return "#" + std::to_string(depth); }

// The profiles that `profile` extends, the farthest first.
inline Strings AncestorsOf(const Profile& profile) {
  Strings names;
  while (const auto table = profile.origins.Find(MarkOfDepth(names.size()))) {
    if (table->profile == profile.name) break;
    names.push_back(table->profile);
  }
  return names;
}

}  // namespace spawnd::policy
