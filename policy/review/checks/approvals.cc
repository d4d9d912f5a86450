// Approvals that hold nobody back.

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

}  // namespace

void CheckApprovals(const Review& review, const Reach& reach, Findings& findings) {
  CheckAskKeys(review, findings);
  ApprovalChecks checks(review, reach, findings);
  for (const auto& [login, step] : reach.LocalLogins()) checks.CheckLogin(login, step);
  for (const auto& [name, access] : review.profiles()) checks.CheckWaysOut(access);
}

}  // namespace spawnd::policy
