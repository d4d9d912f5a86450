#pragma once

#include <string>

#include "policy/model/routes.h"
#include "policy/review/review.h"

// What needs approval, and whose, for a person.
namespace spawnd::policy {

// Such as "user ana or group release".
std::string ApproversOf(const Review& review, const Profile& profile);

inline std::string OnlyWithApproval(const std::string& approvers) {
  return "only with approval, by " + approvers;
}

// Each spawn, host and request of the profile's that does.
Strings QuestionsOf(const Profile& profile);

}  // namespace spawnd::policy
