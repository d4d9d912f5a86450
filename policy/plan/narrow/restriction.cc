#include "policy/plan/narrow/restriction.h"

#include <climits>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

using HostList = std::vector<HostRule>;

constexpr Reason kRestricted = {"RESTRICTED", absl::StatusCode::kPermissionDenied};
constexpr size_t kMaxOnlyNames = 256;

// What both lists have. An entry with no port has every port.
HostList InBoth(const HostList& a, const HostList& b) {
  const auto names = [](const HostRule& wide, const HostRule& one) {
    return NamesHosts(wide, one) ||
           (wide.host == "localhost" && !wide.wildcard && !one.wildcard && IsLocalhost(one.host));
  };
  HostList both;
  for (const HostRule& x : a) {
    for (const HostRule& y : b) {
      if (x.port != 0 && y.port != 0 && x.port != y.port) continue;
      if (!names(x, y) && !names(y, x)) continue;
      both.emplace_back(names(x, y) ? y : x).port = std::max(x.port, y.port);
    }
  }
  return both;
}

HostRule RouteTo(const Login& login) {
  return {CanonicalHost(login.host).value_or(""), false, login.port};
}

// Whether the profile opens some of `wanted`, or may ask for it.
bool ReachesAny(const Profile& profile, const HostList& wanted) {
  const Network& network = profile.network;
  HostList routes;
  for (const HostList* list : {&network.allow, &network.ask}) {
    for (const HostRule& rule : *list)
      for (const int port : {80, 443})
        routes.emplace_back(rule).port = rule.port == 0 ? port : rule.port;
  }
  for (const Login& login : AgentLogins(profile)) routes.push_back(RouteTo(login));
  if (network.mode != Network::Mode::kProxy) routes.clear();
  for (const int port : network.local_ports) routes.push_back({"localhost", false, port});
  return absl::c_any_of(InBoth(wanted, routes), [&](const HostRule& one) {
    return one.wildcard || !IsListed(network.deny, one.host, one.port) ||
           KeyThatOpens(profile, one.host, one.port) != nullptr;
  });
}

// network.allow stays whole: a name needs the entries of its private addresses, and an entry of its
// own would open more than "*" does.
void NarrowNetwork(const HostList& hosts, Profile& profile) {
  const auto left_out = [&hosts](const HostRule& one) { return InBoth(hosts, {one}).empty(); };
  Network& network = profile.network;
  std::erase_if(network.local_ports, [&](int port) {
    return left_out({"localhost", false, port});
  });
  if (auto& logins = profile.ssh_agent.hosts)
    std::erase_if(*logins, [&](const Login& login) { return left_out(RouteTo(login)); });
  if (hosts.empty() || network.mode == Network::Mode::kHost) network = {};
  if (!hosts.empty()) return;
  // With a proxy goes the rule that no glob lets these in from outside.
  Strings& unset = profile.env.unset;
  unset.insert(unset.end(), std::begin(kProxyVariables), std::end(kProxyVariables));
  unset.insert(unset.end(), std::begin(kCertificateVariables), std::end(kCertificateVariables));
}

// For variables whose source is not read.
void StopRequiring(const Strings& patterns, Env& env) {
  std::erase_if(env.require, [&patterns](const std::string& required) {
    return absl::c_any_of(patterns, [&required](const std::string& each) {
      return GlobMatches(required, each) || GlobMatches(each, required);
    });
  });
}

bool MayHaveVariable(const Env& env, const std::string& name) {
  return env.set.contains(name) || AnyGlobMatches(env.allow, name) ||
         AnyGlobMatches(env.inherit, name) || AnyGlobMatches(env.from_caller, name);
}

// `wanted` without what a descendant could get. `hosts` are those of it that the ancestors leave.
Restriction OwnPart(const Policy& policy, Restriction wanted, const HostList& hosts,
                    const Access& access) {
  const auto& inherited = access.restriction.secrets;
  std::set<std::string> seen = {access.profile.name};
  for (Strings next = access.profile.may_spawn; !next.empty();) {
    const Strings patterns = std::exchange(next, {});
    for (const auto& named : policy.profiles) {
      if (!AnyGlobMatches(patterns, named.first) || !seen.insert(named.first).second) continue;
      const Profile& child = named.second;
      absl::c_copy(child.may_spawn, std::back_inserter(next));
      const auto reaches = [&](const auto& one) { return ReachesAny(child, InBoth({one}, hosts)); };
      const auto gets = [&](const std::string& name) {
        const auto is_copy = [&name](const Grant& copy) { return copy.to == name; };
        return name.size() <= NAME_MAX && (!inherited || inherited->contains(name)) &&
               (child.secrets.contains(name == "aws" ? kAwsSecretKey : name) ||
                (MayHaveVariable(child.env, name) && IsVariableName(name) && !HoldsToken(name)) ||
                absl::c_any_of(child.filesystem.home_files, is_copy));
      };
      if (wanted.hosts) std::erase_if(*wanted.hosts, reaches);
      if (wanted.secrets) std::erase_if(*wanted.secrets, gets);
    }
  }
  return wanted;
}

// Refuses a name that is none of the profile's secrets or copied files, and no variable.
absl::Status CheckSecretNames(const Restriction& wanted, const Access& access,
                              absl::FunctionRef<bool(const std::string&)> is_variable) {
  const Profile& profile = access.profile;
  const auto& only = access.restriction.secrets;
  std::set<std::string> given, withheld;
  for (const auto& [name, secret] : profile.secrets)
    if (secret.withheld || !IsOverridden(profile, name))
      (secret.withheld ? withheld : given).insert(secret.Label(name));
  for (const Grant& copy : profile.filesystem.home_files)
    given.insert(copy.to.substr(access.home.size() + 1));
  for (const std::string& name : wanted.secrets.value_or(std::set<std::string>())) {
    if (given.contains(name) || (name.size() <= NAME_MAX && is_variable(name))) continue;
    given.insert(profile.env.allow.begin(), profile.env.allow.end());
    const std::string has = given.empty() ? "none" : Printable(absl::StrJoin(given, ", "));
    return Refuse(reason::kInvalidRequest, "--only-secret can only take away, and this run of ",
                  Quoted(profile.name), " would not get ",
                  Quoted(BlankTokens(name.substr(0, PATH_MAX))), ". ",
                  only && !only->contains(name) ? "Its parent is narrowed: name it there too."
                  : withheld.contains(name) ? "It is a placeholder, whose hosts --no-network or "
                                              "--only-host leaves out, here or for a parent."
                                            : "It has " + has + ".");
  }
  return absl::OkStatus();
}

}  // namespace

bool ReadsEnvFiles(const Access& access) {
  const auto& only = access.restriction.secrets;
  return !only || absl::c_any_of(*only, [&access](const std::string& name) {
    return AnyGlobMatches(access.profile.env.allow, name) && !access.profile.secrets.contains(name);
  });
}

void Narrow(Access& access) {
  const Restriction& only = access.restriction;
  Profile& profile = access.profile;
  if (only.no_agent) profile.ssh_agent = {};
  if (only.hosts) NarrowNetwork(*only.hosts, profile);
  if (only.secrets) profile.workspace.show.clear();
  std::erase_if(profile.filesystem.home_files, [&](const Grant& copy) {
    return only.secrets && !only.secrets->contains(copy.to.substr(access.home.size() + 1));
  });
  if (!ReadsEnvFiles(access)) StopRequiring(profile.env.allow, profile.env);
  // What is kept may hold secrets, and a later run with the whole profile executes parts of it.
  if (only.read_only || only.secrets)
    profile.filesystem.home = profile.filesystem.tmp = Lifetime::kPrivate;
  for (auto& [name, secret] : profile.secrets) {
    const bool offline = profile.network.mode != Network::Mode::kProxy;
    const bool useless = only.hosts && !secret.hosts.empty() &&
                         (offline || InBoth(*only.hosts, secret.hosts).empty());
    if (!useless && (!only.secrets || only.secrets->contains(secret.Label(name)))) continue;
    secret = {.hosts = offline ? HostList() : secret.hosts,
              .kind = secret.kind,
              .token_url = secret.token_url,
              .requests = Strings(),
              .exclusive = secret.IsExclusive(),
              .swap_in = secret.swap_in,
              .from_caller = secret.from_caller,
              .withheld = true};
    StopRequiring(secret.Variables(name), profile.env);
  }
}

void NarrowAgain(const Access& old, const Profile& whole, Access& now) {
  // The host's network has all that the worker had, and a reload cannot give it.
  if (old.restriction.hosts && whole.network.mode == Network::Mode::kHost)
    now.profile.network = old.profile.network;
  now.restriction = old.restriction;
  Narrow(now);
}

absl::StatusOr<Restriction> Restrict(const Policy& policy, const Restriction& wanted,
                                     Access& access) {
  Restriction& only = access.restriction;
  if (wanted.empty() && only.empty()) return wanted;
  Profile& profile = access.profile;
  const HostList own = wanted.hosts.value_or(HostList());
  const std::string who = absl::StrCat("profile ", Quoted(profile.name));
  if (BackendOf(profile).remote || (!own.empty() && profile.network.mode == Network::Mode::kHost)) {
    return Refuse(reason::kCannotEnforce, "this run is narrowed, and ", who,
                  BackendOf(profile).remote
                      ? " runs on another machine, where nothing is confined. Use another profile."
                      : R"( has the host's network, which --only-host cannot limit. Use )"
                        R"(--no-network, or set network.mode = "proxy".)");
  }
  HostList hosts = only.hosts && own.size() <= kMaxOnlyNames ? InBoth(own, *only.hosts) : own;
  if (hosts.size() > kMaxOnlyNames || (wanted.secrets && wanted.secrets->size() > kMaxOnlyNames)) {
    return Refuse(reason::kLimitExceeded, "--only-host and --only-secret each take ", kMaxOnlyNames,
                  " names. Give fewer.");
  }
  Restriction needed = OwnPart(policy, wanted, hosts, access);
  RETURN_IF_ERROR(CheckSecretNames(
      needed, access, [&](const std::string& name) { return MayHaveVariable(profile.env, name); }));
  absl::c_sort(hosts, [](const auto& a, const auto& b) { return a.ToString() < b.ToString(); });
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  if (wanted.hosts) only.hosts = hosts;
  only.read_only |= wanted.read_only;
  only.no_agent |= wanted.no_agent;
  if (!only.secrets) only.secrets = wanted.secrets;
  if (wanted.secrets)
    std::erase_if(*only.secrets, [&](const auto& name) { return !wanted.secrets->contains(name); });
  Narrow(access);
  // Not in Narrow(), or a reload that adds a placeholder would take a running worker's home.
  if (absl::c_any_of(profile.secrets, [](const auto& named) { return named.second.withheld; }))
    profile.filesystem.home = profile.filesystem.tmp = Lifetime::kPrivate;
  for (const HostRule& host : needed.hosts.value_or(HostList())) {
    if (ReachesAny(profile, InBoth({host}, hosts))) continue;
    return Refuse(reason::kInvalidRequest, "--only-host can only take away, and ",
                  InBoth({host}, hosts).empty() ? "its parent's own narrowing" : who,
                  " would not let this run reach ", BlankTokens(host.ToString()),
                  ". Leave that host out, or allow it there.");
  }
  return needed;
}

absl::Status Withhold(const Restriction& wanted, const SpawnPlan& plan, Environment& environment) {
  const Profile& profile = plan.access.profile;
  if (!plan.access.restriction.secrets) return absl::OkStatus();
  std::set<std::string> kept = *plan.access.restriction.secrets;
  for (const auto& [name, secret] : profile.secrets) {
    for (const std::string& variable : secret.Variables(name))
      if (!profile.env.set.contains(variable)) kept.insert(variable);
  }
  for (auto& [name, value] : std::exchange(environment.variables, {})) {
    if (!kept.contains(name) && (std::erase(environment.secret_names, name) != 0 ||
                                 IsLiteralCredential(name, value.Reveal()) ||
                                 (!profile.env.set.contains(name) && IsCredentialName(name)))) {
      if (!plan.base_env.contains(name)) continue;
      value = Secret(plan.base_env.at(name));
    }
    environment.variables[name] = std::move(value);
  }
  return CheckSecretNames(wanted, plan.access, [&environment](const std::string& name) {
    return environment.variables.contains(name);
  });
}

absl::Status CheckReach(const Access& access, const std::string& host, int port) {
  const auto& only = access.restriction.hosts;
  if (!only || IsListed(*only, host, port)) return absl::OkStatus();
  return Refuse(kRestricted, "this run of profile ", Quoted(access.profile.name),
                " is narrowed to other hosts, so it may not reach ",
                Printable(HostRule{host, false, port}.ToString()), ". Name it with --only-host.");
}

}  // namespace spawnd::policy
