#include "policy/review/routes/approvals.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "policy/review/uses.h"

namespace spawnd::policy {

std::string ApproversOf(const Review& review, const Profile& profile) {
  // Each route through the profile repeats them.
  constexpr size_t kMaxListed = 12;
  if (profile.approvers.empty()) return "the broker's owner, " + review.config().owner.name;
  Strings names;
  for (const Approver& user : profile.approvers.users) names.push_back("user " + user.name);
  for (const Approver& group : profile.approvers.groups) names.push_back("group " + group.name);
  if (const size_t count = names.size(); count > kMaxListed + 1) {
    names.resize(kMaxListed);
    names.push_back(absl::StrCat(count - kMaxListed, " others"));
  }
  return absl::StrJoin(names, " or ");
}

Strings QuestionsOf(const Profile& profile) {
  Strings questions;
  if (profile.ask) questions.emplace_back("each spawn");
  if (profile.network.mode != Network::Mode::kProxy) return questions;
  for (const HostRule& rule : profile.network.ask)
    questions.push_back("connecting to " +
                        (IsAnyName(rule) && rule.port == 0 ? "any other host" : rule.ToString()));
  for (const auto& [name, secret] : profile.secrets) {
    for (const std::string& use : IsPlaceholder(profile, name) ? AskedUsesOf(secret) : Strings())
      questions.push_back(absl::StrCat(secret.Label(name), " for ", use));
  }
  return questions;
}

}  // namespace spawnd::policy
