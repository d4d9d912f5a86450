#pragma once

#include "policy/model/parse/document.h"
#include "policy/model/policy.h"

namespace spawnd::policy {

// A profile while `extends` is being followed.
struct ProfileNode {
  enum class State { kNew, kWaiting, kOrdered };

  const Value* table = nullptr;
  std::optional<Value> with_parent;  // What `table` points to once the parent is known.
  ProfileNode* parent = nullptr;
  State state = State::kNew;
  bool orphan = false;  // An `extends` here or above is at fault, and has been reported.
  // By this profile or one that extends it.
  bool agent_used = false;
  bool network_used = false;
  int depth = 0;
  size_t weight = 0;
  Profile profile;
};

}  // namespace spawnd::policy
