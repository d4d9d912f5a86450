// Approvals that hold nobody back, or that nobody can give.

#include "policy/review/routes/approvals.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "policy/model/parse/lineage.h"
#include "policy/review/checks/checks.h"
#include "policy/review/routes/each_caller.h"

namespace spawnd::policy {
namespace {

class ApprovalChecks {
 public:
  ApprovalChecks(const Review& review, const Reach& reach, Findings& findings)
      : review_(review), reach_(reach), findings_(findings) {}

  // With no user, it is whoever's key the agent has.
  void CheckLogin(const Login& login, const Step& step) {
    if (step.possibly && !(login.user.empty() && login.port == 22)) return;
    const Access& access = review_.profiles().at(step.from);
    Check(access, step.key, login.user.empty() ? access.worker.name : login.user,
          "logs in to this machine");
  }

  void CheckWaysOut(const Access& access) {
    const Profile& profile = access.profile;
    const std::string& user = access.worker.name;
    for (const char* id : {"writes-host-code", "unguarded-git"}) {
      if (const std::string* key = findings_.KeyOf(id, profile))
        Check(access, *key, user, "writes what the host runs");
    }
    if (const std::string* key = findings_.KeyOf("control-port", profile))
      Check(access, *key, "root", "reaches a service that may run programs");
    const bool reaches_sshd = profile.network.mode == Network::Mode::kHost ||
                              absl::c_linear_search(profile.network.local_ports, 22) ||
                              KeyThatOpens(profile, "127.0.0.1", 22) != nullptr;
    if (const std::string* key = findings_.KeyOf("agent-any-host", profile); key && reaches_sshd)
      Check(access, *key, user, "has an ssh-agent with which it may log in to this machine");
  }

 private:
  // Those that ask, with one for each set of approvers.
  const std::vector<const Profile*>& Asking(const std::string& pattern) {
    const auto [entry, is_new] = asking_.try_emplace(pattern);
    std::set<std::string> seen;
    for (const std::string& name : is_new ? reach_.Matching(pattern) : Strings()) {
      const Profile& profile = review_.profiles().at(name).profile;
      if (AsksAnything(profile) && seen.insert(ApproversOf(review_, profile)).second)
        entry->second.push_back(&profile);
    }
    return entry->second;
  }

  bool Approves(const std::string& name, const Access& asker, const Profile& profile) const {
    // Either can change the policy.
    if (name == "root" || name == review_.config().owner.name) return true;
    // No other approves its own request.
    if (name == asker.requester.name) return false;
    const std::optional<Account> user = review_.offline() ? ImaginedUser(name) : FindUser(name);
    return user && (absl::c_any_of(profile.approvers.users,
                                   [&user](const Approver& one) { return one.id == user->uid; }) ||
                    absl::c_any_of(profile.approvers.groups, [&user](const Approver& one) {
                      return IsMember(*user, one.id);
                    }));
  }

  void Check(const Access& access, const std::string& key, const std::string& user,
             const char* how) {
    const Profile& profile = access.profile;
    const auto report = [&](const Profile* asking) {
      if (!Approves(user, access, *asking)) return false;
      findings_.Add("approves-itself", profile, key, "",
                    absl::StrCat(Who(profile), " ", how, " as ", user, ", and so can approve ",
                                 asking == &profile ? "its own requests"
                                                    : "the requests of " + Quoted(asking->name) +
                                                          ", which it may spawn",
                                 "."));
      return true;
    };
    if (AsksAnything(profile) && report(&profile)) return;
    for (const std::string& pattern : profile.may_spawn) {
      if (absl::c_any_of(Asking(pattern), report)) return;
    }
  }

  const Review& review_;
  const Reach& reach_;
  Findings& findings_;
  std::map<std::string, std::vector<const Profile*>> asking_;  // By pattern.
};

void CheckAskKeys(const Review& review, Findings& findings) {
  std::set<std::string> used;  // Profiles that ask, and those that they extend.
  for (const auto& [name, access] : review.profiles()) {
    const Profile& profile = access.profile;
    if (!AsksAnything(profile)) continue;
    used.insert(name);
    for (std::string& base : AncestorsOf(profile)) used.insert(std::move(base));
    for (const auto& [variable, secret] : profile.secrets) {
      if (!secret.Asks() || secret.HasRules() || !IsPlaceholder(profile, variable)) continue;
      findings.Add("ask-without-rules", profile,
                   secret.Table(variable) + (secret.ask.empty() ? ".git.ask" : ".ask"), variable,
                   absl::StrCat(Who(profile), " may use ", secret.Label(variable),
                                " unasked for every other request, and one may do the same."));
    }
  }
  for (const auto& [name, access] : review.profiles()) {
    const Profile& profile = access.profile;
    const char* key = profile.approvers.users.empty() ? "approvers.groups" : "approvers.users";
    if (profile.approvers.empty() || used.contains(review.PlaceOf(profile, key).profile)) continue;
    findings.Add("nothing-to-approve", profile, key, "",
                 Who(profile) + " has approvers, but nothing in it needs approval.");
  }
}

// Under a system broker nobody approves their own request.
class SoleUsers {
 public:
  SoleUsers(const Review& review, const Reach& reach) : review_(review), reach_(reach) {}

  void Check(Findings& findings) {
    for (const CallerRule& rule : review_.policy().callers.value_or(std::vector<CallerRule>())) {
      const Sole who = Of(rule.users, rule.groups);
      for (const std::string& pattern : rule.profiles) Grant(pattern, who);
    }
    for (const auto& [name, caller] : by_profile_) {
      const Profile& profile = review_.profiles().at(name).profile;
      if (caller < 0 || !AsksAnything(profile)) continue;
      std::vector<uid_t> users;
      std::vector<gid_t> groups;
      users.reserve(profile.approvers.users.size());
      groups.reserve(profile.approvers.groups.size());
      for (const Approver& one : profile.approvers.users) users.push_back(one.id);
      for (const Approver& one : profile.approvers.groups) groups.push_back(one.id);
      if (profile.approvers.empty()) users.push_back(review_.config().owner.uid);
      if (Of(users, groups) != caller) continue;
      const char* key = !groups.empty()             ? "approvers.groups"
                        : profile.approvers.empty() ? "ask"
                                                    : "approvers.users";
      findings.Add(
          "nobody-can-approve", profile, key, "",
          absl::StrCat(Who(profile), " needs the approval of ", ApproversOf(review_, profile),
                       ", which is only its one caller, who may not give it."));
    }
  }

 private:
  using Sole = int64_t;  // A uid, or one of these two.
  static constexpr Sole kNone = -1;
  static constexpr Sole kSeveral = -2;

  // Returns whether that changed it.
  static bool Join(Sole& sole, Sole who) {
    if (who == kNone || sole == who || sole == kSeveral) return false;
    sole = sole == kNone ? who : kSeveral;
    return true;
  }

  // A group whose members are not known may have several.
  Sole Of(const std::vector<uid_t>& users, const std::vector<gid_t>& groups) {
    Sole sole = kNone;
    for (const uid_t uid : users) Join(sole, uid);
    for (const gid_t gid : groups) {
      const auto [entry, is_new] = by_group_.try_emplace(gid, kSeveral);
      if (is_new && !review_.offline()) {
        if (const std::set<uid_t> members = groups_.Listed(gid); members.size() == 1)
          entry->second = *members.begin();
      }
      Join(sole, entry->second);
    }
    return sole;
  }

  void Grant(const std::string& first, Sole who) {
    for (Strings patterns = {first}; !patterns.empty();) {
      const std::string pattern = std::move(patterns.back());
      patterns.pop_back();
      if (!Join(by_pattern_.try_emplace(pattern, kNone).first->second, who)) continue;
      for (const std::string& name : reach_.Matching(pattern)) {
        if (!Join(by_profile_.try_emplace(name, kNone).first->second, who)) continue;
        absl::c_copy(review_.profiles().at(name).profile.may_spawn, std::back_inserter(patterns));
      }
    }
  }

  const Review& review_;
  const Reach& reach_;
  GroupMembers groups_;
  std::map<gid_t, Sole> by_group_;
  std::map<std::string, Sole> by_pattern_;
  std::map<std::string, Sole> by_profile_;
};

}  // namespace

void CheckApprovals(const Review& review, const Reach& reach, Findings& findings) {
  CheckAskKeys(review, findings);
  if (review.config().system) SoleUsers(review, reach).Check(findings);
  ApprovalChecks checks(review, reach, findings);
  for (const auto& [login, step] : reach.LocalLogins()) checks.CheckLogin(login, step);
  for (const auto& [name, access] : review.profiles()) checks.CheckWaysOut(access);
}

}  // namespace spawnd::policy
