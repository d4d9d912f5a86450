#include "policy/review/routes/each_caller.h"

#include <grp.h>
#include <pwd.h>

#include <deque>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "policy/model/keys/key.h"

namespace spawnd::policy {
namespace {

constexpr char kNobody[] = "@nobody";

bool DiffersByCaller(const Profile& profile) {
  if (!profile.workspace.roots.empty()) return true;
  return !profile.run_as && absl::c_any_of(SlotsOf(profile), [](const Slot& slot) {
    return absl::c_any_of(slot.Paths(), [](const std::string* at) { return IsWithin(*at, "~"); });
  });
}

class Copier {
 public:
  Copier(const Review& review, const Reach& reach)
      : review_(review), reach_(reach), own_(review.profiles().begin()->second.requester) {}

  std::unique_ptr<Review> Copy(const std::vector<CallerRule>& rules, const std::string& path) {
    FindResident(path);
    for (const CallerRule& rule : rules) {
      for (size_t i = 0; i < rule.users.size(); ++i) {
        Give(rule, {.users = {rule.users[i]}, .user_names = {rule.user_names[i]}},
             User(rule.users[i], rule.user_names[i]));
      }
      for (size_t i = 0; i < rule.groups.size(); ++i) {
        for (const Account& member : Members(rule.groups[i], rule.group_names[i]))
          Give(rule, {.groups = {rule.groups[i]}, .group_names = {rule.group_names[i]}}, member);
      }
    }
    Follow();
    // What nobody may use is listed all the same.
    const Account nobody = ImaginedUser(kNobody);
    for (const auto& [name, profile] : review_.policy().profiles) {
      if (!used_.contains(name)) Want(nobody, name);
    }
    Follow();
    if (!IsFull()) return review_.With(std::move(rules_), std::move(copies_));
    review_.Skip("each caller's own home: there are too many, so all are taken to share one");
    return nullptr;
  }

 private:
  bool IsFull() const {
    return copies_.size() + rules_.size() > 20'000 + (4 * review_.profiles().size());
  }

  Account User(uid_t uid, const std::string& name) const {
    if (uid == own_.uid) return own_;
    return review_.offline() ? ImaginedUser(name) : FindUser(uid).value_or(ImaginedUser(name));
  }

  void FindResident(const std::string& path) {
    if (path.empty()) return;
    std::optional<Account> found;
    if (!own_.home.empty() && IsWithin(path, own_.home)) {
      found = own_;
    } else if (!review_.offline()) {
      std::string seen = path;
      while (seen != "/" && !review_.host().Resolve(seen).exists()) seen = Dirname(seen);
      found = FindUser(review_.host().Resolve(seen).owner);
    } else if (constexpr size_t kStart = sizeof("/home"); path.starts_with("/home/")) {
      found = ImaginedUser(path.substr(kStart, path.find('/', kStart) - kStart));
    }
    if (found && !found->home.empty() && IsWithin(path, found->home)) resident_ = std::move(found);
  }

  // If none is known, a made-up one stands for them.
  const std::vector<Account>& Members(gid_t gid, const std::string& name) {
    const auto [entry, is_new] = members_.try_emplace(gid);
    std::vector<Account>& members = entry->second;
    if (!is_new) return members;
    if (review_.offline()) review_.Skip("who is in which group: offline. Use --as and --groups");
    for (const uid_t uid : review_.offline() ? std::set<uid_t>() : groups_.Listed(gid)) {
      if (uid != own_.uid) members.push_back(User(uid, absl::StrCat(uid)));
    }
    if (IsMember(own_, gid)) members.push_back(own_);
    if (resident_ &&
        (IsMember(*resident_, gid) || (review_.offline() && resident_->groups.empty())))
      members.push_back(*resident_);
    if (members.empty()) members.push_back(ImaginedUser("@" + name));
    return members;
  }

  // Returns what the copies of `pattern` for that account will match.
  std::string Want(const Account& account, const std::string& pattern) {
    const auto entry = accounts_.try_emplace(account.uid, account).first;
    if (wanted_.emplace(account.uid, pattern).second) queue_.emplace_back(&entry->second, pattern);
    return absl::StrCat(account.uid, "/", pattern);
  }

  void Give(const CallerRule& rule, CallerRule copy, const Account& account) {
    if (IsFull()) return;
    for (const std::string& pattern : rule.profiles)
      copy.profiles.push_back(Want(account, pattern));
    rules_.push_back(std::move(copy));
  }

  void Follow() {
    for (; !queue_.empty() && !IsFull(); queue_.pop_front()) {
      const auto [account, pattern] = queue_.front();
      for (const std::string& name : reach_.Matching(pattern)) Add(*account, name);
    }
  }

  void Add(const Account& account, const std::string& name) {
    const std::string prefix = absl::StrCat(account.uid, "/");
    used_.insert(name);
    if (copies_.contains(prefix + name)) return;
    absl::StatusOr<Access> access =
        AccessTo(review_.policy().profiles.at(name),
                 {.uid = account.uid, .gid = account.gid, .groups = account.groups}, account);
    // The broker refuses it too: the account has no home.
    if (!access.ok()) return;
    Profile& profile = access->profile;
    profile.name = prefix + name;
    // A child's "~" is the home of its parent's worker.
    for (std::string& pattern : profile.may_spawn) pattern = Want(access->worker, pattern);
    for (std::string& pattern : profile.workspace.shared_with) pattern.insert(0, "*/");
    copies_.emplace(prefix + name, *std::move(access));
  }

  const Review& review_;
  const Reach& reach_;
  const Account& own_;  // The caller under review.
  std::optional<Account> resident_;
  GroupMembers groups_;
  std::map<gid_t, std::vector<Account>> members_;
  std::map<uid_t, Account> accounts_;
  std::set<std::pair<uid_t, std::string>> wanted_;
  std::deque<std::pair<const Account*, std::string>> queue_;
  std::set<std::string> used_;
  std::vector<CallerRule> rules_;
  std::map<std::string, Access> copies_;
};

}  // namespace

std::set<uid_t> GroupMembers::Listed(gid_t gid) {
  if (by_primary_group_.empty()) {
    setpwent();
    while (const passwd* user = getpwent()) by_primary_group_[user->pw_gid].insert(user->pw_uid);
    endpwent();
  }
  std::set<uid_t> uids = by_primary_group_[gid];
  Strings names;
  if (const group* entry = getgrgid(gid)) {
    for (char** name = entry->gr_mem; *name != nullptr; ++name) names.emplace_back(*name);
  }
  for (const std::string& name : names) {
    if (const std::optional<Account> user = FindUser(name)) uids.insert(user->uid);
  }
  return uids;
}

std::unique_ptr<Review> ForEachCaller(const Review& review, const Reach& reach,
                                      const std::string& path) {
  const Policy& policy = review.policy();
  const auto differs = [](const auto& named) { return DiffersByCaller(named.second); };
  if (!review.config().system || !policy.callers || absl::c_none_of(policy.profiles, differs))
    return nullptr;
  return Copier(review, reach).Copy(*policy.callers, path);
}

std::string WithoutCaller(const std::string& name) { return name.substr(name.find('/') + 1); }

Step WithoutCaller(const Review& copies, Step step, bool any_home) {
  const Access& from = copies.profiles().at(step.from);
  if (from.profile.name != WithoutCaller(step.from) &&
      (any_home || from.requester.name.starts_with('@')))
    step.detail = FromCallersHome(from, step.detail);
  step.from = WithoutCaller(step.from);
  step.to = WithoutCaller(step.to);
  if (step.kind == Step::Kind::kSpawn) step.detail = WithoutCaller(step.detail);
  return step;
}

bool IsNobodys(const Access& access) { return access.requester.name == kNobody; }

std::string FromCallersHome(const Access& access, const std::string& path) {
  const std::string& home = access.requester.home;
  return home.size() > 1 && IsWithin(path, home) ? Rebase(path, home, "~") : path;
}

bool IsMember(const Account& account, gid_t group) {
  return account.gid == group || absl::c_linear_search(account.groups, group);
}

}  // namespace spawnd::policy
