#include "policy/review/who_can.h"

#include <array>
#include <deque>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/keys/key.h"
#include "policy/review/routes/approvals.h"
#include "policy/review/routes/each_caller.h"
#include "policy/review/routes/granted_files.h"

namespace spawnd::policy {
namespace {

using Kind = Holding::Kind;

constexpr size_t kMaxSteps = 12;
constexpr char kFingerprint[] = "SHA256:";

// From best to worst.
enum Rank { kValue, kPossiblyValue, kUse, kPossiblyUse, kRanks };

Rank RankOf(bool has_value, bool possibly) {
  return has_value ? (possibly ? kPossiblyValue : kValue) : (possibly ? kPossiblyUse : kUse);
}

std::string PublicHalf(const std::string& key) {
  return key.ends_with(".pub") ? key : key + ".pub";
}

bool IsKey(const Holding& one) { return one.kind == Kind::kAgentKey || one.kind == Kind::kLogin; }

class Finder {
 public:
  // Unless `approved`, no spawn that needs approval is on a route.
  Finder(const Review& review, const Reach& reach, const std::string& secret,
         const std::string& path, bool approved)
      : review_(review),
        reach_(reach),
        secret_(secret),
        approved_(approved),
        real_path_(review.host().Resolve(path).path) {}

  WhoCan Find() {
    FindHolders();
    given_ = holders_;
    WhoCan found = {.kept = {inherited_, files_}};
    for (int rank = 0; rank < kRanks; ++rank) Spread(static_cast<Rank>(rank));
    for (const auto& [name, rank] : ranks_) {
      if (MayStart(name)) found.profiles.push_back(RouteOf(name));
    }
    const Policy& policy = review_.policy();
    if (!policy.callers && !review_.config().system)
      Offer("user " + review_.config().owner.name, "*");
    for (const CallerRule& rule : policy.callers.value_or(std::vector<CallerRule>())) {
      for (const std::string& pattern : rule.profiles) {
        for (const std::string& name : rule.user_names) Offer("user " + name, pattern);
        for (const std::string& name : rule.group_names) Offer("group " + name, pattern);
      }
    }
    for (const auto& [who, start] : callers_) {
      Route route = RouteOf(start.second);
      route.through = std::exchange(route.who, who);
      route.has_value = start.first < kUse;
      found.callers.push_back(std::move(route));
    }
    for (std::vector<Route>* routes : {&found.profiles, &found.callers}) {
      absl::c_stable_sort(*routes, [](const Route& a, const Route& b) {
        return std::pair(RankOf(a.has_value, a.possibly), a.steps.size()) <
               std::pair(RankOf(b.has_value, b.possibly), b.steps.size());
      });
    }
    return found;
  }

 private:
  // A caller's rank, and the profile that gives it that.
  using Start = std::pair<Rank, std::string>;
  using Holders = std::map<std::string, const Holding*>;

  bool MayStart(const std::string& profile) const {
    return approved_ || !review_.profiles().at(profile).profile.ask;
  }

  const std::string& Real(const std::string& path) {
    const auto [entry, is_new] = real_.try_emplace(path);
    if (is_new) entry->second = review_.host().Resolve(path).path;
    return entry->second;
  }

  // Of the key with either half at `path`, or "". Only the public half is read.
  std::string FingerprintOf(const std::string& path) const {
    const Strings* keys = path.empty() ? nullptr : review_.KeysIn(PublicHalf(path));
    return keys != nullptr && keys->size() == 1 ? keys->front() : "";
  }

  // What a secret is, whatever a profile calls it. Empty for any other kind.
  std::string Identity(const Profile& profile, const Holding& one) {
    if (one.kind == Kind::kAgentKey) return one.name;
    if (one.kind == Kind::kLogin) return wants_key_ ? FingerprintOf(one.source) : "";
    if (one.kind != Kind::kSecret && one.kind != Kind::kPlaceholder) return "";
    const SecretSource& secret = profile.secrets.at(one.name);
    if (secret.token_url || secret.from_caller) return "";
    if (!secret.file.empty()) return "file " + Real(secret.file);
    return absl::StrCat(secret.credential, "/", absl::StrJoin(secret.command, "\n"));
  }

  // The secret as a path, for that profile's caller.
  const std::string& PathFor(const Access& access) {
    if (!review_.config().system || !IsWithin(secret_, "~")) return real_path_;
    return Real(ExpandHome(secret_, access.requester.home));
  }

  bool IsAtPath(const Access& access, const Holding& one) {
    if (one.source.empty()) return false;
    const std::string& source = Real(one.source);
    const std::string& path = PathFor(access);
    return IsKey(one) ? PublicHalf(source) == PublicHalf(path) : source == path;
  }

  // Unset if it is not the secret; else whether it only may be.
  std::optional<bool> Match(const Access& access, const Holding& one) {
    const Profile& profile = access.profile;
    if (IsAtPath(access, one)) return one.possibly && one.kind == Kind::kEnvFile;
    if (one.id == secret_ || one.name == secret_) return one.possibly;
    if (one.kind == Kind::kLogin) {
      // With no identity, it logs in with the usual key files or any key of the broker's agent.
      return wants_key_ && FingerprintOf(one.source).empty() ? std::optional(true) : std::nullopt;
    }
    if (one.kind == Kind::kAgentKey) {
      return one.name.empty() && wants_key_ ? std::optional(true) : std::nullopt;
    }
    if (one.possibly && IsVariableName(secret_) && GlobMatches(one.name, secret_)) return true;
    const auto secret = profile.secrets.find(one.name);
    if (secret == profile.secrets.end()) return std::nullopt;
    const SecretSource& source = secret->second;
    const bool named =
        SourceOf(source) == secret_ || one.key == secret_ || one.name == kLoginPrefix + secret_ ||
        absl::c_linear_search(source.Variables(one.name), secret_) ||
        source.credential == secret_ ||
        (!source.command.empty() && absl::c_any_of(source.command, [&](const std::string& word) {
          return word.find('/') != std::string::npos && (word == secret_ || word == real_path_);
        }));
    return named ? std::optional(false) : std::nullopt;
  }

  void FindHolders() {
    std::set<std::string> identities;
    for (const auto& [name, access] : review_.profiles()) {
      for (const Holding& one : reach_.HoldingsOf(name)) {
        if (!Match(access, one).has_value()) continue;
        wants_key_ =
            wants_key_ || one.kind == Kind::kAgentKey || (IsKey(one) && IsAtPath(access, one));
        identities.insert(Identity(access.profile, one));
      }
    }
    if (secret_.starts_with(kFingerprint)) identities.insert(secret_);
    if (names_key_file_) identities.insert(FingerprintOf(real_path_));
    identities.erase("");
    GrantedFiles granted(review_, secret_);
    for (const auto& [name, access] : review_.profiles()) {
      // Nothing ever runs under it.
      if (access.profile.commands && access.profile.commands->empty()) continue;
      for (const Holding& one : reach_.HoldingsOf(name)) {
        const std::optional<bool> possibly =
            identities.contains(Identity(access.profile, one)) ? false : Match(access, one);
        if (possibly) holders_[RankOf(one.has_value(), *possibly)].emplace(name, &one);
      }
      if (std::optional<Holding> file = granted.Find(access, PathFor(access))) {
        const Holding& one = files_->emplace_back(*std::move(file));
        holders_[RankOf(true, one.possibly)].emplace(name, &one);
      }
      // Reach leaves out what does not look like a credential, but this was asked for by name.
      const Env& env = access.profile.env;
      if (IsVariableName(secret_) && AnyGlobMatches(env.inherit, secret_) &&
          !AnyGlobMatches(env.unset, secret_) && !AnyGlobMatches(env.allow, secret_) &&
          !env.set.contains(secret_) && !access.profile.secrets.contains(secret_)) {
        holders_[kPossiblyValue].emplace(name, inherited_.get());
      }
    }
  }

  // A profile that is given the secret in any form, for whoever can read its source. Or null.
  const std::pair<const std::string, const Holding*>* AnyHolder(bool possibly) const {
    for (const Rank rank : {kValue, kUse, kPossiblyValue, kPossiblyUse}) {
      if (!given_[rank].empty() && (possibly || rank % 2 == 0)) return &*given_[rank].begin();
    }
    return nullptr;
  }

  void Spread(Rank rank) {
    const bool possibly = rank % 2 == 1;
    // Whoever cannot get the value of a profile that has it may still get that profile to use it.
    if (rank >= kUse) holders_[rank].merge(Holders(holders_[rank - kUse]));
    // And a step that is only possible may lead to one that surely has it.
    if (possibly) holders_[rank].merge(Holders(holders_[rank - 1]));
    Strings targets;
    for (const auto& [name, holding] : holders_[rank]) {
      ranks_.emplace(targets.emplace_back(name), rank);
    }
    const auto* holder = AnyHolder(possibly);
    for (Step login : reach_.OwnerLogins()) {
      if (holder == nullptr || login.possibly > possibly || holders_[rank].contains(login.from))
        continue;
      login.to = holder->first;
      if (routes_[rank].emplace(login.from, login).second) targets.push_back(login.from);
    }
    routes_[rank].merge(reach_.RoutesTo(targets, /*controlling=*/rank < kUse, possibly, approved_));
    for (const auto& [name, step] : routes_[rank]) ranks_.emplace(name, rank);
  }

  Route RouteOf(const std::string& profile) const {
    const Rank rank = ranks_.at(profile);
    Route route = {.who = profile, .has_value = rank < kUse, .possibly = rank % 2 == 1};
    for (const std::string* at = &profile; route.steps.size() <= kMaxSteps;) {
      if (const auto held = holders_[rank].find(*at); held != holders_[rank].end()) {
        route.holder = *at;
        route.holding = held->second;
        break;
      }
      const Step& step = routes_[rank].at(*at);
      route.steps.push_back(step);
      at = &step.to;
      if (step.kind != Step::Kind::kOwner) continue;
      std::tie(route.holder, route.holding) = *AnyHolder(route.possibly);
      break;
    }
    return route;
  }

  void Offer(const std::string& who, const std::string& pattern) {
    const auto [best, is_new] = starts_.try_emplace(pattern, kRanks, "");
    for (const std::string& name : is_new ? reach_.Matching(pattern) : Strings()) {
      const auto reached = ranks_.find(name);
      if (reached == ranks_.end() || !MayStart(name)) continue;
      const Access& access = review_.profiles().at(name);
      const bool controls = RunsAnything(access.profile) || !CallersFiles(review_, access).empty();
      const Rank rank = RankOf(reached->second < kUse && controls, reached->second % 2 == 1);
      const bool direct = holders_[reached->second].contains(name);
      if (rank < best->second.first || (rank == best->second.first && direct))
        best->second = {rank, name};
    }
    if (best->second.first == kRanks) return;
    Start& kept = callers_.try_emplace(who, best->second).first->second;
    if (best->second.first < kept.first) kept = best->second;
  }

  const Review& review_;
  const Reach& reach_;
  const std::string& secret_;
  const bool approved_;
  const std::string real_path_;
  const std::shared_ptr<const Holding> inherited_ = std::make_shared<Holding>(
      Holding{Kind::kInherited, secret_, "inherit:" + secret_, "", "env.inherit", true});
  const bool names_key_file_ = absl::StrContains(real_path_, "/.ssh/id_") ||
                               review_.host().Resolve(PublicHalf(real_path_)).is_file();
  bool wants_key_ = secret_.starts_with(kFingerprint) || names_key_file_;
  std::map<std::string, std::string> real_;
  const std::shared_ptr<std::deque<Holding>> files_ = std::make_shared<std::deque<Holding>>();
  std::array<Holders, kRanks> given_;
  std::array<Holders, kRanks> holders_;  // With those of stronger ranks.
  std::array<std::map<std::string, Step>, kRanks> routes_;
  std::map<std::string, Rank> ranks_;
  std::map<std::string, Start> starts_;  // By pattern.
  std::map<std::string, Start> callers_;
};

// Keeps the first, and so the strongest, of the routes of each profile's copies.
void MergeCopies(const Review& copies, std::vector<Route>& routes, bool of_callers) {
  std::set<std::string> seen;
  std::vector<Route> merged;
  for (Route& route : routes) {
    if (!of_callers) route.who = WithoutCaller(route.who);
    route.through = WithoutCaller(route.through);
    route.holder = WithoutCaller(route.holder);
    for (Step& step : route.steps) step = WithoutCaller(copies, step, /*any_home=*/false);
    if (seen.insert(route.who).second) merged.push_back(std::move(route));
  }
  routes = std::move(merged);
}

std::string FirstApprovers(const Review& review, const Route& route) {
  const Profile& first =
      review.profiles().at(route.through.empty() ? route.who : route.through).profile;
  if (first.ask) return ApproversOf(review, first);
  for (const Step& step : route.steps) {
    if (!step.approvers.empty()) return step.approvers;
  }
  return "the approvers of a profile further on";
}

// A route needs approval only if none that is as strong goes without.
void MarkApprovals(const Review& review, std::vector<Route>& routes,
                   const std::vector<Route>& unasked) {
  std::map<std::string, const Route*> others;
  for (const Route& route : unasked) others.emplace(route.who, &route);
  for (Route& route : routes) {
    const Route* other = others[route.who];
    if (other != nullptr && other->has_value == route.has_value &&
        other->possibly == route.possibly) {
      route = *other;
      continue;
    }
    route.approvers = FirstApprovers(review, route);
    if (other == nullptr) continue;
    route.without_approval =
        absl::StrCat(other->possibly ? "possibly " : "", other->has_value ? "value" : "use");
  }
}

}  // namespace

WhoCan FindWhoCan(const Review& review, const Reach& reach, const std::string& secret,
                  const std::string& path) {
  const bool is_path = secret.starts_with('/') ||
                       (!secret.starts_with('~') && review.host().Resolve(path).is_file());
  const std::shared_ptr<const Review> copies = ForEachCaller(review, reach, is_path ? path : "");
  const auto between = std::make_shared<const Reach>(
      copies == nullptr ? reach : Reach(*copies, reach.guards_projects()));
  const auto find = [&](bool approved) {
    WhoCan one =
        Finder(copies == nullptr ? review : *copies, *between, secret, path, approved).Find();
    if (copies == nullptr) return one;
    MergeCopies(*copies, one.profiles, /*of_callers=*/false);
    MergeCopies(*copies, one.callers, /*of_callers=*/true);
    return one;
  };
  WhoCan found = find(/*approved=*/true);
  if (reach.any_asks()) {
    const WhoCan unasked = find(/*approved=*/false);
    MarkApprovals(review, found.profiles, unasked.profiles);
    MarkApprovals(review, found.callers, unasked.callers);
    absl::c_copy(unasked.kept, std::back_inserter(found.kept));
  }
  found.kept.insert(found.kept.end(), {copies, between});
  if (copies != nullptr) review.TakeSkipped(*copies);
  return found;
}

}  // namespace spawnd::policy
