#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "policy/review/reach.h"

// To a system broker, "~" is another directory for each caller, and each has its own records of
// who wrote a project.
namespace spawnd::policy {

// Who is in a group, by this machine's user database.
class GroupMembers {
 public:
  std::set<uid_t> Listed(gid_t gid);

 private:
  std::map<gid_t, std::set<uid_t>> by_primary_group_;
};

// `review` with a copy of each profile for each account that may use it, named "NUMBER/PROFILE".
// Null if all are alike. Whoever has `path` in its home is among the accounts.
std::unique_ptr<Review> ForEachCaller(const Review& review, const Reach& reach,
                                      const std::string& path);

// A profile's name, or a pattern, without that number.
std::string WithoutCaller(const std::string& name);
// A step between `copies`. A path in a home that is made up, or with `any_home` in any caller's,
// starts at "~".
Step WithoutCaller(const Review& copies, Step step, bool any_home);

// Whether it is the copy of a profile that no caller may use.
bool IsNobodys(const Access& access);

// `path` from "~", if it lies in the home of that profile's caller.
std::string FromCallersHome(const Access& access, const std::string& path);

// Whether `account` has `group`, as its own or a supplementary one.
bool IsMember(const Account& account, gid_t group);

}  // namespace spawnd::policy
