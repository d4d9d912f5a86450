#include "policy/plan/state/sharing.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/routes.h"
#include "policy/plan/state/names.h"

namespace spawnd::policy {
namespace {

std::string CredentialPath(absl::string_view above, const Strings& step) {
  return absl::StrCat(above, ShortHash(absl::StrJoin(step, absl::string_view("\0", 1))), "/");
}

void AddAgentCredentials(const SshAgent& agent, Strings& all) {
  const std::string whole = CredentialPath("agent/", {agent.socket});
  if (agent.mode == SshAgent::Mode::kForward) all.push_back(whole);
  if (agent.mode != SshAgent::Mode::kFilter) return;
  for (const Strings* keys : {&agent.fingerprints, &agent.key_files}) {
    for (const std::string& name : *keys) {
      const std::string key = CredentialPath(whole, {name});
      if (!agent.hosts) all.push_back(key + "login/");
      for (const Login& login : agent.hosts.value_or(std::vector<Login>()))
        all.push_back(CredentialPath(key + "login/", {login.ToString()}));
      for (const std::string& kind : agent.sign) all.push_back(CredentialPath(key, {kind}));
    }
  }
}

}  // namespace

Strings CredentialsOf(const Profile& profile,
                      const std::multimap<std::string, std::string>& filed) {
  Strings all;
  for (const auto& [name, secret] : profile.secrets) {
    if (IsOverridden(profile, name)) continue;
    Strings source = secret.command;
    source.push_back(source.empty() ? secret.file + secret.credential : secret.directory);
    if (MayDependOnProfile(secret)) source.push_back(profile.name);
    if (secret.from_caller) source.push_back(name);
    const std::string value = CredentialPath("secret/", source);
    if (secret.hosts.empty()) all.push_back(value);
    Strings rules = secret.requests.value_or(Strings());
    for (const std::string& place : secret.fetch.value_or(Strings())) rules.push_back(place);
    for (const auto& [place, refs] : secret.push.value_or(RefsByRepository())) {
      for (const std::string& ref : refs) rules.push_back(absl::StrCat(place, ":", ref));
    }
    Strings asked = secret.ask;
    for (const auto& [place, refs] : secret.ask_push) {
      for (const std::string& ref : refs) asked.push_back(absl::StrCat(place, ":", ref));
    }
    for (const HostRule& host : secret.hosts) {
      const std::string there = CredentialPath(value, {host.ToString()});
      // A use that needs approval is a part of the same use without it.
      if (!secret.HasRules())
        all.push_back(asked.empty() ? there : CredentialPath(there + "but/", asked));
      for (const std::string& rule : secret.HasRules() ? asked : Strings())
        all.push_back(CredentialPath(there, {rule}) + "asked/");
      for (const std::string& rule : rules) all.push_back(CredentialPath(there, {rule}));
    }
  }
  for (const auto& [name, file] : filed) all.push_back(CredentialPath("env/" + name + "/", {file}));
  for (const auto& [name, value] : profile.env.set) {
    if (IsLiteralCredential(name, value)) all.push_back(CredentialPath("set/", {name, value}));
  }
  for (const Strings* list : {&profile.env.inherit, &profile.env.from_caller}) {
    for (const std::string& pattern : *list) {
      if (pattern != "*" && !IsCredentialName(absl::StrReplaceAll(pattern, {{"*", "_"}}))) continue;
      const char* kind = list == &profile.env.inherit ? "inherited/" : "offered/";
      all.push_back(pattern == "*" ? kind : CredentialPath(kind, {pattern}));
    }
  }
  AddAgentCredentials(profile.ssh_agent, all);
  return all;
}

Strings CredentialsAmong(const Profile& profile, const Strings& known) {
  Strings all = CredentialsOf(profile);
  for (const std::string& each : known) {
    if (!each.starts_with("env/")) continue;
    const std::string name = each.substr(4, each.find('/', 4) - 4);
    if (!AnyGlobMatches(profile.env.allow, name) || profile.secrets.contains(name) ||
        IsOverridden(profile, name)) {
      continue;
    }
    for (const std::string& file : profile.env.files) {
      if (each == CredentialPath("env/" + name + "/", {file})) all.push_back(each);
    }
  }
  return all;
}

bool IncludesAll(const Strings& has, const Strings& wanted) {
  const std::set<std::string> own(has.begin(), has.end());
  return absl::c_all_of(wanted, [&own](const std::string& one) {
    size_t slash = one.find('/');
    while (slash != std::string::npos && !own.contains(one.substr(0, slash + 1))) {
      slash = one.find('/', slash + 1);
    }
    return slash != std::string::npos;
  });
}

bool WritesProjects(const Profile& profile) {
  return profile.workspace.writable && !profile.workspace.roots.empty();
}

std::set<std::string> SpawnedFrom(const Policy& policy, const Profile& from) {
  std::set<std::string> seen, names;
  for (Strings patterns = from.may_spawn; !patterns.empty();) {
    const std::string pattern = patterns.back();
    patterns.pop_back();
    if (!seen.insert(pattern).second) continue;
    const std::string start = pattern.substr(0, pattern.find('*'));
    for (auto it = policy.profiles.lower_bound(start);
         it != policy.profiles.end() && it->first.starts_with(start); ++it) {
      const auto& [name, next] = *it;
      if (GlobMatches(pattern, name) && names.insert(name).second && WritesProjects(next))
        patterns.insert(patterns.end(), next.may_spawn.begin(), next.may_spawn.end());
    }
  }
  return names;
}

}  // namespace spawnd::policy
