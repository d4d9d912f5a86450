#pragma once

#include <memory>
#include <string>

#include "policy/review/reach.h"

// To a system broker, "~" is another directory for each caller.
namespace spawnd::policy {

// `review` with a copy of each profile for each account that may use it, named "NUMBER/PROFILE".
// Null if one home will do. Whoever has `path` in its home is among the accounts.
std::unique_ptr<Review> ForEachCaller(const Review& review, const Reach& reach,
                                      const std::string& path);

// A profile's name, or a pattern, without that number.
std::string WithoutCaller(const std::string& name);

// Whether `account` has `group`, as its own or a supplementary one.
bool IsMember(const Account& account, gid_t group);

}  // namespace spawnd::policy
