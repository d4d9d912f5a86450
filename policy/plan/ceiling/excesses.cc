#include "policy/plan/ceiling/excesses.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_replace.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/routes.h"
#include "policy/plan/sensitive/wide_roots.h"

namespace spawnd::policy {
namespace {

// The ceiling's key that bounds `row`, or "".
std::string BoundOf(const Ceiling& ceiling, absl::string_view row) {
  const auto found = ceiling.bounds.find(std::string(row));
  return found == ceiling.bounds.end() ? "" : found->second;
}

// Calls `visit` for each root, grant and hidden path, and each file whose content a worker gets.
void EachPlace(const Profile& profile, const Views& views,
               absl::FunctionRef<void(const Slot&, const Resolved&)> visit) {
  for (const Slot& slot : SlotsOf(profile)) {
    const PathRole::Kind kind = slot.key.paths.kind;
    const bool held =
        kind == PathRole::kEnvFile ||
        (kind == PathRole::kSecret && !slot.secret.empty() && !IsPlaceholder(profile, slot.secret));
    if (kind > PathRole::kCopied && !held) continue;
    for (const std::string* path : slot.Paths())
      visit(slot, (kind == PathRole::kRoot ? views.caller : views.worker).Resolve(*path));
  }
}

// A ceiling says which of the host's files may be had, wherever a sandbox puts them.
void AddPathExcesses(const Ceiling& ceiling, const Profile& bound, const Access& access,
                     const Views& views, std::vector<Excess>& found) {
  using enum PathRole::Kind;
  std::map<PathRole::Kind, Strings> places = {{kReadable, {"/usr"}}};
  EachPlace(bound, views, [&](const Slot& slot, const Resolved& place) {
    // Only root's links may lead the ceiling elsewhere.
    const auto is_roots = [](const Resolved::Link& link) { return link.owner == 0; };
    if (slot.key.paths.kind == kHidden || absl::c_all_of(place.links, is_roots))
      places[slot.key.paths.kind].push_back(place.path);
  });
  EachPlace(access.profile, views, [&](const Slot& slot, const Resolved& place) {
    const PathRole::Kind kind = slot.key.paths.kind;
    const std::string& path = place.path;
    const auto in = [&](PathRole::Kind role) { return CoversPath(places[role], path); };
    if (kind >= kCopied && in(kHidden))
      found.push_back({slot.Name(), "filesystem.hide", "may read a copy of " + path});
    const bool writes = kind == kWritable && ceiling.bounds.contains("filesystem.write");
    const std::string by = BoundOf(ceiling, kind == kRoot ? "workspace.roots"
                                            : writes      ? "filesystem.write"
                                                          : "filesystem.read");
    if (kind == kHidden || kind > kCopied || by.empty()) return;
    if (kind != kRoot && (in(kWritable) || (!writes && (in(kReadable) || in(kCopied))))) return;
    // A root that holds the home leaves out its dot-files, in the ceiling as in a profile.
    if (by == "workspace.roots" && in(kRoot) &&
        ((kind == kRoot && !InNarrowRoot({path}, path, access, views.caller)) ||
         LeftOutOf(places[kRoot], path, access, views.caller).empty())) {
      return;
    }
    const char* may = kind == kRoot ? "may work in " : writes ? "may write " : "may read ";
    found.push_back({slot.Name(), by, may + path});
  });
}

// Adds to the ceiling's `list` those of `wanted` that it leaves open: the names that its "*"
// covers, and if it is bounded only for the sake of local_ports, all but the loopback.
void AddOpenHosts(const std::vector<HostRule>& wanted, const std::string& by,
                  std::vector<HostRule>& list) {
  std::vector<HostRule> any;
  absl::c_copy_if(list, std::back_inserter(any), IsAnyName);
  for (const HostRule& rule : wanted) {
    const auto names = [&rule](const std::string& host) { return NamesHost(rule, host); };
    if (by == "network.local_ports" && !rule.host.starts_with("127.") &&
        absl::c_none_of(Strings{"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"}, names)) {
      list.push_back(rule);
    }
    for (const HostRule& star : any) {
      if (NamesHosts(star, rule)) list.push_back({rule.host, rule.wildcard, star.port});
    }
  }
}

// Copies to `bound` what the ceiling leaves to `profile`, so that the comparison passes over it.
void FillIn(const Ceiling& ceiling, const Profile& profile, Profile& bound) {
  bound.workspace.roots = profile.workspace.roots;
  for (auto [name, secret] : profile.secrets) {
    if (bound.secrets.contains(kAnySecret)) {
      secret.hosts = bound.secrets.at(kAnySecret).hosts;
      bound.secrets.emplace(name, secret);
    }
    if (bound.secrets.contains(name)) bound.secrets.at(name).directory = secret.directory;
  }
  std::vector<HostRule> allowed = profile.network.allow;
  for (const Login& login : AgentLogins(profile))
    allowed.push_back({CanonicalHost(login.host).value_or(""), false, login.port});
  AddOpenHosts(allowed, BoundOf(ceiling, "network.allow"), bound.network.allow);
  AddOpenHosts(profile.network.ask, "", bound.network.allow);
  AddOpenHosts(profile.network.ask, BoundOf(ceiling, "network.ask"), bound.network.ask);
}

}  // namespace

std::string Excess::ToString() const {
  return Printable(absl::StrCat(key, ": ", what, key == by ? "" : " (bounded by " + by + ")"));
}

std::vector<Excess> ExcessesOver(const Ceiling& ceiling, const Access& access, const Views& views) {
  const Profile& profile = access.profile;
  if (BackendOf(profile).remote && !ceiling.not_remote.empty())
    return {{"backend.type", ceiling.not_remote, "runs unconfined on another machine"}};
  Profile named = ceiling.profile;
  named.name = profile.name;
  absl::StatusOr<Access> bound = AccessTo(named, {}, access.worker);
  if (!bound.ok()) return {{"run_as", R"("~")", "runs as a user who has no home"}};
  std::vector<Excess> found;
  AddPathExcesses(ceiling, bound->profile, access, views, found);
  if (!ceiling.not_nested.empty() && absl::c_linear_search(profile.syscalls.allow, "@nested"))
    found.push_back(
        {"syscalls.allow", ceiling.not_nested, "may change its own mounts with @nested"});
  FillIn(ceiling, profile, bound->profile);
  // Where the ceiling bounds secrets, those rows judge it.
  for (const auto& [name, secret] : profile.secrets) {
    if (secret.from_caller && ceiling.bounds.contains("env.from_caller") &&
        !ceiling.bounds.contains("secrets") && !AnyGlobMatches(named.env.from_caller, name))
      found.push_back(
          {secret.Table(name), "env.from_caller", "may take " + name + " from its caller"});
  }
  const auto real = [&views](const std::string& path) { return views.worker.Resolve(path).path; };
  const auto wanted = [&ceiling](const Key& key) {
    return key.name != "filesystem.read" && !BoundOf(ceiling, key.name).empty();
  };
  for (const Gain& gain :
       GainsOver({bound->profile, access.worker}, {profile, access.worker}, real, wanted)) {
    found.push_back({gain.key, BoundOf(ceiling, gain.row->name),
                     absl::StrReplaceAll(gain.gained, {{"may now ", "may "},
                                                       {"no longer ", "lacks the rule that "}})});
  }
  return found;
}

absl::Status CheckWithin(const Ceiling& ceiling, const Access& access, const Views& views) {
  const std::vector<Excess> found = ExcessesOver(ceiling, access, views);
  if (found.empty()) return absl::OkStatus();
  return Refuse(reason::kCeilingExceeded, "profile ", Quoted(access.profile.name),
                " exceeds the ceiling ", kCeilingPath, " at ", found[0].ToString(),
                ". Narrow what `spawnctl policy check` lists (with --system for the system "
                "broker), or ask the machine's administrator.");
}

absl::Status CheckBroker(const Ceiling& ceiling, const BrokerConfig& broker) {
  if (broker.system || !ceiling.system_only) return absl::OkStatus();
  return Refuse(reason::kCeilingExceeded, "the ceiling ", kCeilingPath,
                R"( has brokers = "system", which forbids a user's own broker and policy. )",
                "Stop yours and leave out --policy; if no system broker then answers, tell the "
                "machine's administrator.");
}

}  // namespace spawnd::policy
