// What one profile's keys give under one policy and not under the other. The table of keys compares
// each key. This adds what a change uncovers for later spawns, such as a value that another
// replaced.

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/env/environment.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/keys/widens_use.h"
#include "policy/model/routes.h"
#include "policy/plan/network.h"
#include "policy/plan/sensitive/wide_roots.h"
#include "policy/review/diff/changes_parts.h"
#include "policy/review/diff/subsumes.h"

namespace spawnd::policy {
namespace {

using Direction = Change::Direction;
using absl::c_linear_search;

// The variables that spawnd may set by itself.
const Strings& BaseNames() {
  static const Strings* const names = [] {
    auto* all = new Strings{"PATH",
                            "HOME",
                            "USER",
                            "LOGNAME",
                            "SHELL",
                            "LANG",
                            "TMPDIR",
                            "PWD",
                            "TERM",
                            "SPAWND_PROFILE",
                            "SPAWND_MANAGED",
                            "SPAWND_SOCKET",
                            "GIT_CONFIG_PARAMETERS",
                            "GIT_CONFIG_SYSTEM"};
    all->insert(all->end(), std::begin(kProxyVariables), std::end(kProxyVariables));
    all->insert(all->end(), std::begin(kCertificateVariables), std::end(kCertificateVariables));
    return all;
  }();
  return *names;
}

// Whether `list`, which is `inherit` or `from_caller`, lets `name` in.
bool LetsIn(const Profile& profile, const Strings& list, const std::string& name) {
  if (!AnyGlobMatches(list, name)) return false;
  Profile probe = profile;
  probe.env.from_caller = list;
  return CheckOffered(probe, name).ok();
}

// Which layers of the environment may give `name` a value.
auto LayersOf(const Profile& profile, const std::string& name) {
  return std::tuple(NetworkVariables(profile).contains(name),
                    LetsIn(profile, profile.env.inherit, name),
                    AnyGlobMatches(profile.env.allow, name) ? profile.env.files : Strings(),
                    profile.secrets.contains(name), profile.env.set.contains(name));
}

// `list` with only those that `other` has too, and no entry straight after itself.
Strings Shared(Strings list, const Strings& other) {
  std::erase_if(list, [&](const std::string& each) { return !c_linear_search(other, each); });
  list.erase(std::unique(list.begin(), list.end()), list.end());
  return list;
}

Strings FirstOfEach(Strings list) {
  std::set<std::string> seen;
  std::erase_if(list, [&](const std::string& each) { return !seen.insert(each).second; });
  return list;
}

// Whether `now`, which has no rules, surely holds back the use of `old` that `lost` ends with.
bool IsHeldBack(const std::string& lost, const SecretSource& now, const SecretSource& old) {
  for (const std::string& rule : old.requests.value_or(Strings())) {
    if (!lost.ends_with(" for " + rule)) continue;
    // Only a rule lets a lease be traded for other keys.
    return widens::AnyCoversRule(now.ask, rule) ||
           (now.kind == SecretSource::Kind::kAws && AnyGlobMatches({"* sts*", "* iam*"}, rule));
  }
  for (const auto& [place, refs] : old.push.value_or(RefsByRepository())) {
    for (const std::string& ref : refs) {
      if (lost.ends_with(absl::StrCat(" push ", ref, " to ", place)))
        return widens::CoversRef(now.ask_push, place, ref);
    }
  }
  return absl::c_any_of(old.fetch.value_or(Strings()), [&](const std::string& place) {
    return lost.ends_with(" fetch " + place) &&
           widens::AnyCoversRule(now.ask, "POST " + place + "/**");
  });
}

// Finds what `b` has and `a` has not. It runs once each way.
class Gains {
 public:
  Gains(const Access& a, const Access& b, Direction direction, const Review& review, bool nested,
        Changes& changes)
      : before_(a),
        after_(b),
        a_(a.profile),
        b_(b.profile),
        direction_(direction),
        review_(review),
        nested_(nested),
        changes_(changes) {}

  void Find() {
    ByTable();
    OutsideVariables("env.inherit", a_.env.inherit, b_.env.inherit, " from the broker");
    OutsideVariables("env.from_caller", a_.env.from_caller, b_.env.from_caller, " from its caller");
    EnvFiles();
    OtherVariables();
    Secrets();
    Agent();
    Roots();
    Grants();
    GrantsForChildren();
    Ports();
    Notes();
  }

 private:
  bool forwards() const { return direction_ == Direction::kWidens; }

  void Add(Direction direction, const std::string& key, std::string message) {
    if (!said_.emplace(key, message).second) return;
    changes_.push_back(
        {.direction = direction, .profile = b_.name, .key = key, .message = std::move(message)});
  }

  // Something that `b` may do and `a` may not.
  template <typename... Words>
  void May(const std::string& key, const Words&... words) {
    Add(direction_, key, absl::StrCat(forwards() ? "may now " : "may no longer ", words...));
  }

  // A restriction that `a` has and `b` has not.
  template <typename... Words>
  void Lifts(const std::string& key, const Words&... words) {
    Add(direction_, key, absl::StrCat(forwards() ? "no longer " : "now ", words...));
  }

  // Its reverse does not narrow.
  template <typename... Words>
  void Widens(const std::string& key, const Words&... words) {
    if (forwards()) Add(direction_, key, absl::StrCat(words...));
  }

  std::string Real(const std::string& path) const {
    return path.starts_with('/') ? review_.host().Resolve(path).path : path;
  }

  Strings RootsOf(const Profile& profile) const {
    Strings roots = profile.workspace.roots;
    for (std::string& root : roots) root = Real(root);
    return roots;
  }

  // On the way back: whether what is lost may be a setting that held a program back.
  bool MayHaveRestrained(const Gain& gain) const {
    if (forwards() || (b_.commands && b_.commands->empty())) return false;
    const auto names = [&gain](const std::string& entry) {
      return gain.lost.ends_with(" " + entry);
    };
    const auto is_setting = [](const auto& set) {
      return !IsLiteralCredential(set.first, set.second);
    };
    const absl::string_view row = gain.row->name;
    if (row == "env.set") {
      return absl::c_any_of(b_.env.set,
                            [&](const auto& set) { return names(set.first) && is_setting(set); });
    }
    if (row == "env.unset") {
      return absl::c_any_of(a_.env.unset, [&](const std::string& glob) {
        const auto removes = [&](const auto& set) {
          return GlobMatches(glob, set.first) && is_setting(set);
        };
        return names(glob) &&
               (absl::c_any_of(b_.env.set, removes) || GlobMatches(glob, "GIT_CONFIG_PARAMETERS"));
      });
    }
    if (row == "filesystem.read") {
      return absl::c_any_of(b_.filesystem.read, [&](const Grant& grant) {
        return grant.to != grant.from && IsWithin(grant.to, after_.home) && names(grant.to);
      });
    }
    return row == "workspace.hide" || row == "filesystem.hide" || row == "filesystem.home_files";
  }

  // On the way back. The table doubts in favour of "wider", so some of what it finds is no loss.
  void DropDoubts(Gain& gain) const {
    const absl::string_view row = gain.row->name;
    const bool asked = row == "network.ask";
    if ((asked || row == "network.allow") && a_.network.mode == Network::Mode::kProxy) {
      const std::vector<HostRule> left = asked ? AllowedOrAsked(a_.network) : a_.network.allow;
      for (const HostRule& rule : asked ? b_.network.ask : b_.network.allow) {
        const auto opens = [&](int port) {
          return Opens(left, {rule.host, rule.wildcard, port, rule.prefix_bits});
        };
        // Only "*" has it now.
        if (gain.lost.ends_with(" " + rule.ToString()) &&
            (rule.port == 0 ? opens(80) && opens(443) : opens(rule.port)))
          gain.lost += " if that leads to this machine";
      }
    }
    if (!absl::EndsWith(row, ".requests") && !absl::EndsWith(row, ".git.fetch") &&
        !absl::EndsWith(row, ".git.push"))
      return;
    for (const auto& [name, secret] : a_.secrets) {
      if (secret.HasRules() || !gain.key.starts_with(secret.Table(name) + ".")) continue;
      if (!IsHeldBack(gain.lost, secret, b_.secrets.at(name))) gain.lost.clear();
    }
  }

  void ByTable() {
    const auto real = [this](const std::string& path) { return Real(path); };
    // CompareCallers() names the profiles that may_spawn gains.
    const auto wanted = [](const Key& key) { return key.name != "may_spawn"; };
    for (Gain& gain : GainsOver({a_, before_.worker}, {b_, after_.worker}, real, wanted)) {
      if (!forwards()) DropDoubts(gain);
      std::string& message = forwards() ? gain.gained : gain.lost;
      if (message.empty()) continue;
      if (MayHaveRestrained(gain)) {
        Add(Direction::kWidens, gain.key, message + ", so a program may go by its defaults");
      } else {
        Add(direction_, gain.key, std::move(message));
      }
    }
    if (!forwards() || !a_.workspace.roots.empty() || b_.workspace.roots.empty()) return;
    // With its first workspace, it gets all that it allows there beyond the defaults.
    Profile usual = b_;
    usual.workspace.show = usual.workspace.shared_with = {};
    usual.git = {};
    for (Gain& gain : GainsOver({usual, after_.worker}, {b_, after_.worker}, real, wanted))
      Add(direction_, gain.key, std::move(gain.gained));
  }

  void OutsideVariables(const char* key, const Strings& had, const Strings& has, const char* from) {
    const Strings own = OwnNames(b_);
    for (const std::string& glob : OwnNames(a_)) {
      if (CoversGlob(own, glob) || !MeetsGlob(has, glob)) continue;
      May(key, "take ", glob, from, forwards() ? ": it has left" : ": it is in",
          " env.allow or secrets");
    }
    // No glob matches some of these, and which depends on the network.
    for (const std::string& name : BaseNames()) {
      if (CoversGlob(had, name) && !CoversGlob(OwnNames(a_), name) && LetsIn(b_, has, name) &&
          !LetsIn(a_, had, name)) {
        May(key, "take ", name, from);
      }
    }
  }

  void EnvFiles() {
    const Strings& had = a_.env.files;
    const Strings& has = b_.env.files;
    for (const std::string& file : had) {
      if (forwards() && !c_linear_search(has, file)) DroppedEnvFile(file);
    }
    if (has.empty() || b_.env.allow.empty()) return;
    if (Shared(had, has) != Shared(has, had)) {
      Widens("env.files", "reads its env files in another order, so other values may win");
    }
  }

  void DroppedEnvFile(const std::string& file) {
    const Strings* names = review_.NamesIn(file);
    if (names == nullptr && !review_.offline() && review_.host().Resolve(file).exists()) {
      Widens("env.files", "no longer needs ", file, ", whose faults may have refused its spawns");
    }
    const Strings& had = a_.env.files;
    for (auto it = std::find(had.rbegin(), had.rend(), file); it != had.rend(); ++it) {
      if (b_.env.allow.empty() || !c_linear_search(b_.env.files, *it)) continue;
      const Strings* earlier = review_.NamesIn(*it);
      if (names == nullptr || earlier == nullptr || !Shared(*earlier, *names).empty()) {
        Widens("env.files", "may now get values from ", *it, " that ", file, " replaced");
      }
    }
  }

  void OtherVariables() {
    for (const auto& [name, value] : a_.env.set) {
      if (b_.env.set.contains(name) || CoversGlob(b_.env.unset, name)) continue;
      for (const Strings& layer : {OwnNames(b_), b_.env.inherit, b_.env.from_caller, BaseNames()}) {
        if (!CoversGlob(layer, name)) continue;
        Widens("env.set." + name, "may now get the value of ", name, " that this replaced");
      }
    }
    for (const std::string& name : BaseNames()) {
      if (AnyGlobMatches(a_.env.require, name) && LayersOf(a_, name) != LayersOf(b_, name)) {
        Widens("env.require", "gets ", name, " from elsewhere, which may meet the requirement");
      }
    }
    const Strings had = FirstOfEach(a_.env.path);
    const Strings has = FirstOfEach(b_.env.path);
    if (Shared(had, has) != Shared(has, had)) {
      Widens("env.path", "searches PATH in another order, so other programs may win");
    }
    // What came after a dropped directory may now win, unless that is only the system's.
    bool followed = LayersOf(b_, "PATH") != LayersOf(Profile(), "PATH") ||
                    LetsIn(b_, b_.env.from_caller, "PATH");
    for (auto dir = had.rbegin(); dir != had.rend(); ++dir) {
      if (c_linear_search(has, *dir)) {
        followed = true;
      } else if (followed) {
        Widens("env.path", "no longer searches ", *dir, " first, so other programs may win");
      }
    }
  }

  // A host that a secret has left may still be open, now to any credential.
  void ExclusiveHosts(const std::string& name, const SecretSource& secret) {
    const bool same = IsPlaceholder(b_, name) && b_.secrets.at(name).hosts == secret.hosts;
    if (same || !IsPlaceholder(a_, name) || b_.network.mode != Network::Mode::kProxy) return;
    for (const HostRule& host : secret.hosts) {
      const auto covers = [&host](const HostRule& rule) {
        return NamesHosts(rule, host) && (rule.port == 0 || rule.port == host.port);
      };
      const auto keeps = [&](const auto& other) {
        return IsPlaceholder(b_, other.first) && other.second.IsExclusive() &&
               absl::c_any_of(other.second.hosts, covers);
      };
      const auto meets = [&host](const HostRule& rule) {
        return NamesHosts(rule, host) || NamesHosts(host, rule);
      };
      if (absl::c_any_of(AllowedOrAsked(b_.network), meets) && absl::c_none_of(b_.secrets, keeps))
        Lifts(secret.Table(name), "refuses other credentials at ", host.ToString());
    }
  }

  // One that is still open, but no login's, gives workers real tokens.
  void TokenEndpoint(const std::string& name, const Url& url) {
    const auto keeps = [&url](const auto& other) { return other.second.token_url == url; };
    if (b_.network.mode == Network::Mode::kProxy &&
        (KeyThatOpens(b_, url.host.host, url.host.port) ||
         NeedsApproval(b_, url.host.host, url.host.port)) &&
        absl::c_none_of(b_.secrets, keeps))
      Lifts(name, "keeps the tokens of ", ToText(url), " from its workers");
  }

  void Secrets() {
    for (const auto& [name, secret] : a_.secrets) {
      if (secret.IsExclusive()) ExclusiveHosts(name, secret);
      if (secret.token_url) TokenEndpoint(name, *secret.token_url);
      if (!secret.token_url && !b_.secrets.contains(name) && !b_.env.files.empty() &&
          CoversGlob(b_.env.allow, name)) {
        Widens(secret.Table(name), "may now take ", name, " from its env files instead");
      }
    }
  }

  void Agent() {
    using Mode = SshAgent::Mode;
    const SshAgent& had = a_.ssh_agent;
    const SshAgent& has = b_.ssh_agent;
    if (nested_ && had.mode != Mode::kOff && had.socket.empty() && has.mode == Mode::kOff) {
      Widens("ssh_agent.mode", "can now be spawned by a worker, which had no agent to offer it");
    }
  }

  void Roots() {
    const Strings had = RootsOf(a_);
    const Strings has = RootsOf(b_);
    for (const std::string& root : has) {
      if (CoversPath(had, root) && InNarrowRoot(has, root, after_, review_.host()) &&
          !LeftOutOf(had, root, before_, review_.host()).empty()) {
        May("workspace.roots", "work in ", root, ", which a wide root leaves out");
      }
      for (std::string dir = Dirname(root); dir != Dirname(dir); dir = Dirname(dir)) {
        if (dir.starts_with('/') && CoversPath(had, dir) && !CoversPath(has, dir) &&
            review_.host().Resolve(JoinPath(dir, ".git")).exists()) {
          Widens("workspace.roots", "may now work in ", root,
                 " without what held for the work tree ", dir);
        }
      }
    }
    if (had.empty() || has.empty()) return;
    const auto could_replace = [](const Profile& profile) {
      return profile.workspace.writable && c_linear_search(profile.syscalls.allow, "@nested");
    };
    for (const std::string& program : review_.config().programs) {
      if (could_replace(a_) && !could_replace(b_) && CoversPath(has, program)) {
        Widens("workspace.roots", "may now use a workspace that holds ", Dirname(program),
               ", where it could have replaced spawnd's programs");
      }
    }
  }

  Binds BindsOf(const Access& access) const {
    return policy::BindsOf({access.profile, access.worker},
                           [this](const std::string& path) { return Real(path); });
  }

  void Grants() {
    const Binds had = BindsOf(before_);
    const Binds has = BindsOf(after_);
    const Strings roots = RootsOf(b_);
    Binds all = has;
    all.insert(had.begin(), had.end());
    for (const auto& [target, bind] : all) {
      if (CoversPath(roots, target) && !ShowsMore(SeenAt(had, target), SeenAt(has, target))) {
        const auto exactly = [](const Binds& binds, const std::string& at) {
          return binds.contains(at) ? binds.at(at) : Bind{at, at};
        };
        InWorkspace(exactly(had, target), exactly(has, target), CoversPath(roots, Dirname(target)));
      }
    }
  }

  // A read grant in the workspace binds children, even if the worker has another mount over it.
  void GrantsForChildren() {
    if (b_.may_spawn.empty()) return;
    const auto read_grants = [this](Access access) {
      access.profile.filesystem.write.clear();
      access.profile.env.path.clear();
      return BindsOf(access);
    };
    const Binds has = read_grants(after_);
    const Strings roots = RootsOf(b_);
    for (const auto& [target, was] : read_grants(before_)) {
      const auto is = has.find(target);
      if (CoversPath(roots, target) && (is == has.end() || is->second.source != was.source)) {
        Lifts("filesystem.read", "keeps its children from writing ", target);
      }
    }
  }

  // A workspace lies over the grants above it, and under those in it. `key` is empty for no grant.
  void InWorkspace(const Bind& was, const Bind& is, bool below_root) {
    const std::string& key = is.key.empty() ? was.key : is.key;
    // A child's workspace is read-only if its parent's is.
    const bool may_be_read_only = !b_.workspace.writable || nested_;
    const bool unguarded = was.key == "filesystem.read" && is.key != was.key && below_root;
    if (was.source != is.source) {
      Widens(key, "sees something else at ", is.target, " in its workspace");
    } else if (is.writable ? !was.writable && may_be_read_only
                           : unguarded && b_.workspace.writable) {
      May(key, "write ", is.target, " in a workspace that holds it");
    }
  }

  void Ports() {
    const Network& had = a_.network;
    const Network& has = b_.network;
    for (const int port : had.local_ports) {
      if (MayPublish(has, port) && !c_linear_search(has.local_ports, port)) {
        May("network.local_ports", "publish ", port);
      }
    }
  }

  void Notes() {
    const auto neutral = [this](const std::string& key, const std::string& message) {
      if (forwards()) Add(Direction::kNeutral, key, message);
    };
    for (const auto& [id, reason] : b_.accept) {
      const std::string why = HoldsToken(reason) ? kBlank : Quoted(reason);
      if (const auto had = a_.accept.find(id); had == a_.accept.end()) {
        Add(direction_, "accept." + id,
            absl::StrCat(forwards() ? "now" : "no longer", " accepts ", id, ": ", why));
      } else if (had->second != reason) {
        neutral("accept." + id, "gives another reason: " + why);
      }
    }
    if (a_.description != b_.description) neutral("description", "has another description");
    for (const auto& [name, secret] : b_.secrets) {
      if (const auto had = a_.secrets.find(name);
          had != a_.secrets.end() && had->second.id != secret.id) {
        neutral(secret.Table(name) + ".id", "is logged as " + Quoted(SecretId(b_, name)));
      }
    }
  }

  const Access& before_;
  const Access& after_;
  const Profile& a_;
  const Profile& b_;
  const Direction direction_;
  const Review& review_;
  const bool nested_;
  Changes& changes_;
  std::set<std::pair<std::string, std::string>> said_;
};

}  // namespace

Changes CompareKeys(const Access& old, const Access& now, const Review& review, bool nested) {
  Changes changes;
  Gains(old, now, Direction::kWidens, review, nested, changes).Find();
  Gains(now, old, Direction::kNarrows, review, nested, changes).Find();
  return changes;
}

}  // namespace spawnd::policy
