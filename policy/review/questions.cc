#include "policy/review/questions.h"

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/commands.h"
#include "policy/model/credentials.h"
#include "policy/model/env/environment.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"
#include "policy/plan/paths/covers.h"
#include "policy/review/routes/machines.h"

namespace spawnd::policy {
namespace {

using MountKind = Mount::Kind;

// The mount that decides what can be done at `target`. A pin changes nothing there.
std::optional<Mount> Deciding(const SpawnPlan& plan, const std::string& target, bool covers) {
  std::vector<Mount> mounts;
  for (const Mount& mount : plan.mounts) {
    const bool counts = mount.kind < MountKind::kPin || (covers && mount.kind != MountKind::kPin);
    if (counts && IsWithin(target, mount.target)) mounts.push_back(mount);
  }
  const Mount* found = MountAt(mounts, target);
  return found == nullptr ? std::nullopt : std::optional(*found);
}

bool AnyHolds(const Review& review, const Strings& directories, const std::string& path) {
  return absl::c_any_of(directories, [&](const std::string& directory) {
    return IsWithin(path, review.host().Resolve(directory).path);
  });
}

std::string KeyOf(const Review& review, const SpawnPlan& plan, const std::string& path,
                  const Sighting& sighting) {
  const Profile& profile = plan.access.profile;
  const Filesystem& files = profile.filesystem;
  const auto is_source = [&](const Grant& grant) {
    return review.host().Resolve(grant.from).path == sighting.bind->source;
  };
  if (sighting.hidden) {
    if (AnyHolds(review, files.hide, path)) return "filesystem.hide";
    return AnyHolds(review, plan.workspace.covers.hide, path) ? "workspace.hide" : "";
  }
  if (!sighting.writable && AnyHolds(review, plan.workspace.covers.read_only, path)) {
    return "workspace.read_only";
  }
  if (absl::c_any_of(files.write, is_source)) return "filesystem.write";
  for (const Resolved& tree : plan.workspace.trees) {
    if (tree.path != sighting.bind->target) continue;
    return profile.workspace.writable ? "workspace.roots" : "workspace.writable";
  }
  if (absl::c_any_of(files.read, is_source)) return "filesystem.read";
  return AnyHolds(review, profile.env.path, path) ? "env.path" : "";
}

// What spawnd-git hides is in no mount of the plan. Only that helper asks git what it tracks.
std::optional<Answer> HiddenByName(const Review& review, const SpawnPlan& plan,
                                   const Resolved& file) {
  const std::string top = plan.workspace.path();
  if (top.empty() || !IsWithin(file.path, top)) return std::nullopt;
  const auto names = [&](const std::string& pattern) {
    return IsBelowPattern({JoinPath(top, pattern)}, file.path);
  };
  const Profile& profile = plan.access.profile;
  if (absl::c_any_of(profile.workspace.hide, names))
    return Answer{false, "hidden: it looks empty at " + file.path, "workspace.hide"};
  const std::string name = Basename(file.path);
  if (!(name == ".env" || name == ".envrc" || name.starts_with(".env.")) ||
      (file.is_directory() && !review.offline()) || !IsWithin(plan.cwd, Dirname(file.path)) ||
      absl::c_any_of(profile.workspace.show, names) ||
      AnyHolds(review, profile.env.files, file.path)) {
    return std::nullopt;
  }
  return Answer{
      false, "an env file: it looks empty, unless git tracks it or this profile's worker made it",
      "workspace.show"};
}

std::optional<Answer> Shown(const Review& review, const SpawnPlan& plan, const Resolved& file) {
  std::optional<Answer> answer;
  for (const Sighting& sighting : Sightings(plan, file.path)) {
    if (!sighting.hidden && sighting.target == file.path) {
      if (std::optional<Answer> hidden = HiddenByName(review, plan, file)) {
        if (!answer) answer = std::move(hidden);
        continue;
      }
    }
    const bool withheld = sighting.bind->public_only && file.exists() && (file.mode & S_IROTH) == 0;
    const bool allowed = !sighting.hidden && !withheld;
    const std::string how = absl::StrCat(sighting.hidden     ? "hidden: it looks empty"
                                         : withheld          ? "not public, so unreadable"
                                         : sighting.writable ? "writable"
                                                             : "read-only",
                                         " at ", sighting.target);
    if (!answer) answer.emplace();
    absl::StrAppend(&answer->why, answer->why.empty() ? "" : "; ", how);
    if (!answer->allowed) answer->key = KeyOf(review, plan, file.path, sighting);
    answer->allowed |= allowed;
  }
  return answer;
}

std::optional<Answer> Copied(const Review& review, const Profile& profile,
                             const std::string& path) {
  for (const Grant& copy : profile.filesystem.home_files) {
    if (review.host().Resolve(copy.from).path != path) continue;
    return Answer{true, "a copy is at " + copy.to, "filesystem.home_files"};
  }
  return std::nullopt;
}

std::string Signed(const Profile& profile, const std::string& host, int port) {
  const SshAgent& agent = profile.ssh_agent;
  if (agent.mode == SshAgent::Mode::kOff) return "";
  if (agent.mode == SshAgent::Mode::kForward || !agent.hosts) return "; the agent signs any login";
  Strings logins;
  for (const Login& login : *agent.hosts) {
    if (CanonicalHost(login.host) == host && (port == 0 || port == login.port)) {
      logins.push_back(login.ToString());
    }
  }
  return logins.empty() ? "; the agent signs no login there"
                        : "; the agent signs logins to " + absl::StrJoin(logins, ", ");
}

Answer RouteAnswer(const Profile& profile, const std::string& host, int port) {
  const Network& network = profile.network;
  if (BackendOf(profile).remote) {
    return {true, "it has the remote machine's network", "backend.type"};
  }
  if (network.mode == Network::Mode::kHost) {
    return {true, "it has the host's network", "network.mode"};
  }
  // Local ports are brought in with no proxy too.
  const Profile proxied = {.network = {Network::Mode::kProxy, network.local_ports}};
  if (const char* key = KeyThatOpens(proxied, host, port)) {
    return {true, absl::StrCat("port ", port, " of the host's loopback is brought in"), key};
  }
  if (network.mode == Network::Mode::kNone) return {false, "it has no network", "network.mode"};
  const char* key = KeyThatOpens(profile, host, port);
  if (key == nullptr && IsListed(network.deny, host, port)) {
    return {false, absl::StrCat("an entry denies port ", port), "network.deny"};
  }
  const bool asks = key == nullptr && NeedsApproval(profile, host, port);
  if (asks) key = "network.ask";
  if (key == nullptr) return {false, absl::StrCat("no entry opens port ", port), "network.allow"};
  std::string why = absl::StrCat("the proxy ", asks ? "asks before it " : "", "opens port ", port);
  if (network.upstream) {
    why += ", through network.upstream, which chooses the address";
  } else if (!IsAddress(host)) {
    why += ", if the name has a public address or one that network.allow lists";
  }
  if (const Strings secrets = SecretsFor(profile, host, port); !secrets.empty()) {
    absl::StrAppend(&why, "; over TLS it swaps the placeholders of ", absl::StrJoin(secrets, ", "));
  }
  return {true, why, key, asks};
}

}  // namespace

Request WithUsableWorkspace(const Review& review, const Access& access, Request request) {
  if (!request.cwd.empty() || !request.workspace.empty()) return request;
  const std::string here = review.host().Resolve(request.caller_cwd).path;
  request.no_workspace =
      request.caller_cwd.empty() || !AnyHolds(review, access.profile.workspace.roots, here);
  return request;
}

// Builds the environment with each source's key in the place of its values.
std::map<std::string, std::string> VariableSources(const Review& review, const SpawnPlan& plan,
                                                   const Strings& inherited, const Strings& filed) {
  Profile profile = plan.access.profile;
  profile.env.require = profile.env.path = {};
  std::map<std::string, std::string> base = plan.base_env;
  for (auto& [name, value] : base) value = "base";
  for (auto& [name, value] : profile.env.set) value = "env.set." + name;
  Variables broker;
  for (const std::string& name : inherited) broker[name] = Secret("env.inherit");
  EnvironmentSources sources = {.broker = &broker};
  for (const std::string& file : profile.env.files) {
    const Strings* names = review.NamesIn(file);
    Secret& text = sources.files.emplace_back();
    for (const std::string& name : names != nullptr ? *names : filed) {
      if (IsVariableName(name)) text.Append(name + "=env.allow\n");
    }
  }
  for (auto& [name, secret] : profile.secrets) {
    sources.secrets[name] = Secret(secret.Table(name));
    secret.as_file = false;
  }
  std::map<std::string, std::string> keys;
  if (const auto built = BuildEnvironment(profile, base, sources); built.ok()) {
    for (const auto& [name, key] : built->variables) keys[name] = std::string(key.Reveal());
  }
  return keys;
}

bool IsKeyOfPlaceholder(const Profile& profile, const std::string& key) {
  absl::string_view name = key;
  return name == "aws" || (absl::ConsumePrefix(&name, "secrets.") &&
                           !profile.secrets.at(std::string(name)).hosts.empty());
}

std::vector<Sighting> Sightings(const SpawnPlan& plan, const std::string& path) {
  std::vector<Sighting> found;
  for (const Mount& bind : plan.mounts) {
    if (bind.kind != MountKind::kBind || !IsWithin(path, bind.source)) continue;
    const std::string target = Rebase(path, bind.source, bind.target);
    if (Deciding(plan, target, /*covers=*/false) != bind) continue;
    const Mount top = Deciding(plan, target, /*covers=*/true).value_or(bind);
    found.push_back({target, &bind, top.writable, top.kind == MountKind::kHide});
  }
  return found;
}

bool IsWritable(const SpawnPlan& plan, const std::string& target) {
  const std::optional<Mount> top = Deciding(plan, target, /*covers=*/true);
  return top && top->writable;
}

absl::StatusOr<Answer> AskVariable(const Review& review, const SpawnPlan& plan,
                                   const std::string& name) {
  if (!IsVariableName(name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--variable takes a name alone: ", kVariableNameRule, "."));
  }
  const Profile& profile = plan.access.profile;
  const std::string key = VariableSources(review, plan, {name}, {name})[name];
  const bool certain = !VariableSources(review, plan)[name].empty();
  if (key.starts_with("env.set.")) return Answer{true, "the policy gives its value", key};
  if (key == "aws")
    return Answer{true, "a made-up key, for which the proxy signs with the lease", key};
  if (key.starts_with("secrets.")) {
    return Answer{
        true,
        absl::StrCat(profile.secrets.at(name).as_file ? "the name of a file that holds " : "",
                     IsKeyOfPlaceholder(profile, key) ? "a placeholder for" : "the value of",
                     " the secret ", SecretId(profile, name),
                     IsBrought(profile, name) ? ", which each request must bring" : ""),
        key};
  }
  if (key == "env.allow") {
    return Answer{true, certain ? "from an env file" : "possibly: an env file cannot be read", key};
  }
  if (name != kAgentVariable && AnyGlobMatches(profile.env.unset, name)) {
    return Answer{false, "it is removed", "env.unset"};
  }
  if (CheckOffered(profile, name).ok()) {
    return Answer{true,
                  absl::StrCat("the caller may set it",
                               key.empty()     ? ""
                               : key == "base" ? "; else spawnd does"
                                               : "; else it comes from the broker's environment"),
                  "env.from_caller"};
  }
  if (key == "env.inherit") return Answer{true, "from the broker's environment, if set there", key};
  if (!key.empty()) return Answer{true, "spawnd sets it", ""};
  if (name == kAgentVariable) {
    const bool on = profile.ssh_agent.mode != SshAgent::Mode::kOff;
    return Answer{on, on ? "the agent is on" : "the agent is off", "ssh_agent.mode"};
  }
  if (name == "TERM") return Answer{true, "spawnd sets it, with a terminal", ""};
  if (AnyGlobMatches(profile.env.allow, name)) {
    return Answer{false, "only an env file may supply it, and none does", "env.allow"};
  }
  if (BackendOf(profile).remote &&
      absl::c_linear_search(Strings{"HOME", "USER", "LOGNAME", "SHELL", "PATH"}, name)) {
    return Answer{true, "the remote account's own", "backend.type"};
  }
  return Answer{false, "no key supplies it", ""};
}

Answer AskPath(const Review& review, const SpawnPlan& plan, const std::string& path, bool named) {
  const Profile& profile = plan.access.profile;
  if (BackendOf(profile).remote) {
    const Backend& backend = profile.backend;
    const auto place =
        Machines(review)
            .Of({"", backend.host, backend.port}, backend.known_hosts, plan.access.worker)
            .place;
    return {true,
            absl::StrCat("nothing confines it: it has all that ", BackendTarget(plan.access),
                         " may read or write, ",
                         place == Machines::Machine::kHere        ? "and that is this machine"
                         : place == Machines::Machine::kMaybeHere ? "and that may be this machine"
                                                                  : "at that path of that machine"),
            "backend.type"};
  }
  const Host& host = review.host();
  const Resolved file = host.Resolve(path);
  std::optional<Answer> answer = Shown(review, plan, file);
  if (!answer) answer = Copied(review, profile, file.path);
  if (answer) return *answer;

  const ProtectedPaths survey(review.policy(), review.config(), plan.access.worker.home,
                              {host, host, host});
  for (const ProtectedPaths::Entry* entry : survey.Overlapping(file.path)) {
    if (IsWithin(file.path, entry->path) && !entry->readable &&
        entry->env_file_of != profile.name) {
      return {false, absl::StrCat("protected: ", entry->path, " holds ", entry->holds), ""};
    }
  }
  if (named || !AnyHolds(review, profile.workspace.roots, file.path)) {
    return {false, "no workspace or grant holds it", ""};
  }
  // An imagined machine would take any path for a directory.
  std::string directory = file.path;
  if (review.offline() && AnyHolds(review, profile.workspace.roots, Dirname(directory))) {
    while (AnyHolds(review, profile.workspace.roots, Dirname(Dirname(directory))) &&
           directory != "/") {
      directory = Dirname(directory);
    }
  }
  while (!host.Resolve(directory).is_directory() && directory != "/") {
    directory = Dirname(directory);
  }
  const absl::StatusOr<SpawnPlan> there = review.Plan(plan.access, {.cwd = directory});
  if (!there.ok()) return {false, std::string(there.status().message()), "workspace.roots"};
  Answer found = Shown(review, *there, file).value_or(Answer{false, "not visible", ""});
  if (!there->workspace.path().empty())
    absl::StrAppend(&found.why, ", with the workspace ", there->workspace.path());
  return found;
}

absl::StatusOr<Answer> AskHost(const Profile& profile, const std::string& text) {
  absl::string_view name = text;
  int port = 0;
  bool valid = true;
  if (const size_t colon = text.rfind(':');
      colon != std::string::npos && !CanonicalHost(text) && !text.ends_with(']')) {
    valid = absl::SimpleAtoi(name.substr(colon + 1), &port) && port > 0 && port <= UINT16_MAX;
    name = name.substr(0, colon);
  }
  if (absl::ConsumePrefix(&name, "[")) valid &= absl::ConsumeSuffix(&name, "]");
  const std::optional<std::string> host = CanonicalHost(name);
  // Not quoted: a URL may hold a password.
  if (!valid || !host) {
    return absl::InvalidArgumentError(
        "--host takes HOST[:PORT], with no scheme, user or path: as in example.com, "
        "10.0.0.7:8443 or [::1]:8080.");
  }
  // With no port, each that the profile names is tried.
  std::set<int> ports = {port};
  if (port == 0) {
    ports = {80, 443};
    ports.insert(profile.network.local_ports.begin(), profile.network.local_ports.end());
    for (const HostRule& rule : AllowedOrAsked(profile.network)) ports.insert(rule.port);
    for (const Login& login : profile.ssh_agent.hosts.value_or(std::vector<Login>())) {
      ports.insert(login.port);
    }
    ports.erase(0);
  }
  Answer answer = RouteAnswer(profile, *host, port == 0 ? 443 : port);
  const auto width = [](const Answer& one) {
    return std::pair(one.allowed, one.allowed && !one.asks);
  };
  for (const int each : ports) {
    Answer other = RouteAnswer(profile, *host, each);
    if (width(other) > width(answer)) answer = std::move(other);
  }
  Strings others;
  for (const int each : ports) {
    const Answer other = RouteAnswer(profile, *host, each);
    if (other.allowed && other.why != answer.why)
      others.push_back(absl::StrCat(each, other.asks && !answer.asks ? " with approval" : ""));
  }
  if (!others.empty()) absl::StrAppend(&answer.why, "; also port ", absl::StrJoin(others, ", "));
  if (!answer.allowed && profile.network.mode == Network::Mode::kProxy &&
      IsListed(profile.network.quiet, *host, port == 0 ? 443 : port)) {
    answer.why += ", and network.quiet keeps the refusal from being printed";
  }
  answer.why += Signed(profile, *host, port);
  return answer;
}

Answer AskCommand(const Profile& profile, const Strings& argv) {
  if (!profile.commands) return {true, "any command is allowed", "commands"};
  for (const Strings& pattern : *profile.commands) {
    if (!CheckCommand({.commands = std::vector<Strings>{pattern}}, argv).ok()) continue;
    return {true, "it matches: " + absl::StrJoin(WithoutTokens(pattern), " "), "commands"};
  }
  return {false, "it matches no pattern", "commands"};
}

Strings SecretsFor(const Profile& profile, const std::string& host, int port) {
  Strings names;
  const auto covers = [&](const HostRule& rule) {
    return NamesHost(rule, host) && (rule.port == 0 || rule.port == port);
  };
  for (const auto& [name, secret] : profile.secrets) {
    if (absl::c_any_of(secret.hosts, covers)) names.push_back(name);
  }
  return names;
}

}  // namespace spawnd::policy
