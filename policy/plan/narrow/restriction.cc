#include "policy/plan/narrow/restriction.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

using HostList = std::vector<HostRule>;

constexpr Reason kRestricted = {"RESTRICTED", absl::StatusCode::kPermissionDenied};
constexpr size_t kMaxOnlyHosts = 256;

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
  if (!hosts.empty() && network.mode != Network::Mode::kHost) return;
  // With the proxy goes the rule that no glob lets these in from outside.
  if (std::exchange(network, {}).mode != Network::Mode::kProxy) return;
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

void NarrowFiles(const std::set<std::string>& names, const std::string& home, Profile& profile) {
  Env& env = profile.env;
  // A workspace may hold its profile's own env files. No other mount shows one.
  for (const std::string& file : env.files) {
    if (!InBase(file) || CoversPath(profile.workspace.roots, file))
      profile.filesystem.hide.push_back(file);
  }
  profile.workspace.show.clear();
  std::erase_if(profile.filesystem.home_files, [&](const Grant& copy) {
    return !names.contains(copy.to.substr(home.size() + 1));
  });
  const auto is_filed = [&](const std::string& name) {
    return AnyGlobMatches(env.allow, name) && !profile.secrets.contains(name);
  };
  if (absl::c_none_of(names, is_filed) && !std::exchange(env.files, {}).empty())
    StopRequiring(env.allow, env);
}

}  // namespace

void Narrow(Access& access) {
  const Restriction& only = access.restriction;
  Profile& profile = access.profile;
  if (only.no_agent) profile.ssh_agent = {};
  if (only.hosts) NarrowNetwork(*only.hosts, profile);
  if (only.secrets) NarrowFiles(*only.secrets, access.home, profile);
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
              .withheld = true};
    StopRequiring(secret.Variables(name), profile.env);
  }
}

absl::Status Restrict(const Restriction& wanted, Access& access) {
  Restriction& only = access.restriction;
  if (wanted.empty() && only.empty()) return absl::OkStatus();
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
  const HostList inherited = only.hosts.value_or(HostList());
  if (!own.empty() && own.size() + inherited.size() > kMaxOnlyHosts) {
    return Refuse(reason::kLimitExceeded, "--only-host takes ", kMaxOnlyHosts,
                  " hosts, with those that are inherited. Use a wildcard.");
  }
  only.read_only |= wanted.read_only;
  only.no_agent |= wanted.no_agent;
  if (wanted.hosts) {
    HostList& hosts = only.hosts.emplace(only.hosts ? InBoth(own, inherited) : own);
    absl::c_sort(hosts, [](const auto& a, const auto& b) { return a.ToString() < b.ToString(); });
    hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  }
  if (!only.secrets) only.secrets = wanted.secrets;
  if (wanted.secrets)
    std::erase_if(*only.secrets, [&](const auto& name) { return !wanted.secrets->contains(name); });
  Narrow(access);
  // Not in Narrow(), or a reload that adds a placeholder would take a running worker's home.
  if (absl::c_any_of(profile.secrets, [](const auto& named) { return named.second.withheld; }))
    profile.filesystem.home = profile.filesystem.tmp = Lifetime::kPrivate;
  for (const HostRule& host : own) {
    if (ReachesAny(profile, InBoth({host}, *only.hosts))) continue;
    return Refuse(reason::kInvalidRequest, "--only-host can only take away, and ", who,
                  " would not let this run reach ", host.ToString(), ". Leave that host out.");
  }
  return absl::OkStatus();
}

absl::Status Withhold(const Restriction& wanted, const Profile& whole, const SpawnPlan& plan,
                      Environment& environment) {
  const Profile& profile = plan.access.profile;
  const auto& only = plan.access.restriction.secrets;
  if (!only) return absl::OkStatus();
  std::set<std::string> kept = *only, given, all;
  for (const auto& [name, secret] : profile.secrets) {
    all.insert(secret.Label(name));
    if (!IsOverridden(profile, name)) given.insert(secret.Label(name));
    for (const std::string& variable : secret.Variables(name))
      if (!profile.env.set.contains(variable)) kept.insert(variable);
  }
  for (auto& [name, value] : std::exchange(environment.variables, {})) {
    if (only->contains(name)) given.insert(name);
    if (!kept.contains(name) && (std::erase(environment.secret_names, name) != 0 ||
                                 IsLiteralCredential(name, value.Reveal()) ||
                                 (!profile.env.set.contains(name) && IsCredentialName(name)))) {
      environment.filed.erase(name);
      if (!plan.base_env.contains(name)) continue;
      value = Secret(plan.base_env.at(name));
    }
    environment.variables[name] = std::move(value);
  }
  for (const Grant& copy : whole.filesystem.home_files) {
    all.insert(copy.to);
    if (only->contains(copy.to)) given.insert(copy.to);
  }
  all.insert(whole.env.allow.begin(), whole.env.allow.end());
  for (const std::string& name : wanted.secrets.value_or(std::set<std::string>())) {
    if (given.contains(name)) continue;
    return Refuse(reason::kInvalidRequest, "--only-secret can only take away, and profile ",
                  Quoted(profile.name), " would not give this run ", Quoted(BlankTokens(name)),
                  ". It has ", all.empty() ? "none" : Printable(absl::StrJoin(all, ", ")), ".");
  }
  return absl::OkStatus();
}

absl::Status CheckReach(const Access& access, const std::string& host, int port) {
  const auto& only = access.restriction.hosts;
  if (!only || IsListed(*only, host, port)) return absl::OkStatus();
  return Refuse(kRestricted, "this run of profile ", Quoted(access.profile.name),
                " is narrowed to other hosts, so it may not reach ",
                Printable(HostRule{host, false, port}.ToString()), ". Name it with --only-host.");
}

}  // namespace spawnd::policy
