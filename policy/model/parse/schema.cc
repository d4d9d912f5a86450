#include "policy/model/parse/schema.h"

#include <initializer_list>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/parse/key_hint.h"
#include "policy/model/values/agent_values.h"
#include "policy/model/values/backend_values.h"
#include "policy/model/values/limit_values.h"
#include "policy/model/values/network_values.h"
#include "policy/model/values/values.h"

namespace spawnd::policy {
namespace {

// clang-format off
// For the hint, when one of these is written directly in a profile.
constexpr absl::string_view kNestedInProfile[] = {
    "env.files", "env.allow", "env.require", "env.set", "env.path", "env.inherit",
    "env.from_caller", "env.unset",
    "ssh_agent.mode", "ssh_agent.socket", "ssh_agent.known_hosts", "ssh_agent.keys",
    "ssh_agent.hosts", "ssh_agent.sign",
    "workspace.roots", "workspace.writable", "workspace.read_only", "workspace.hide",
    "filesystem.read", "filesystem.write", "filesystem.home_files", "filesystem.hide",
    "filesystem.home", "filesystem.tmp",
    "network.mode", "network.allow", "network.local_ports", "network.publish", "network.upstream",
    "network.ca_files",
    "syscalls.allow", "syscalls.deny", "limits.timeout", "limits.concurrent",
    "limits.memory", "limits.cpus", "limits.processes", "limits.idle",
};
// clang-format on

using V = const Value&;

struct Key {
  absl::string_view name;
  absl::FunctionRef<void(V)> read;
};

std::string Hint(V entry, absl::string_view section, std::initializer_list<Key> keys) {
  std::vector<absl::string_view> names;
  for (const Key& key : keys) names.push_back(key.name);
  if (section == "profile") return KeyHint(entry.key(), names, kNestedInProfile);
  return KeyHint(entry.key(), names, {});
}

// Hands each entry of `table` to its key's reader. False if some entry has none.
bool ReadTable(V table, absl::string_view section, std::initializer_list<Key> keys) {
  bool all_known = table.IsTable();
  for (V entry : table.Entries()) {
    const Key* key = absl::c_find_if(keys, [&](const Key& k) { return k.name == entry.key(); });
    if (key != keys.end()) {
      key->read(entry);
      continue;
    }
    all_known = false;
    const std::string place = absl::StrCat(
        Quoted(entry.key()), table.key().empty() ? "" : " in [" + table.dotted_key() + "]");
    entry.FailKey(absl::StrCat("unknown key ", place, "; ", Hint(entry, section, keys)));
  }
  return all_known;
}

template <typename T>
std::optional<T> Choice(V value, std::initializer_list<std::pair<absl::string_view, T>> choices) {
  const std::optional<std::string> text = value.IsString() ? value.String() : "";
  if (!text) return std::nullopt;
  Strings names;
  for (const auto& [name, choice] : choices) {
    if (name == *text) return choice;
    names.push_back(Quoted(name));
  }
  return value.Fail("expected " + absl::StrJoin(names, " or "));
}

template <typename T>
void Set(T& field, std::optional<T> value) {
  if (value) field = *std::move(value);
}

void ReadLiterals(V table, std::map<std::string, std::string>& variables) {
  for (V entry : table.Entries()) {
    if (!CheckVariableKey(entry)) continue;
    std::string& value = variables[entry.key()];
    Set(value, entry.String());
    if (IsLiteralCredential(entry.key(), value)) entry.Blank(kBlank);
    if (entry.key().size() + value.size() + 2 > kMaxVariableBytes) {
      entry.Fail("past the limit of 128 KiB for one variable");
    }
  }
}

void ReadEnv(V table, Env& env) {
  ReadTable(table, "env",
            {{"files", [&](V v) { env.files = ListOf(v, HostPath); }},
             {"allow", [&](V v) { env.allow = ListOf(v, VariablePattern); }},
             {"require", [&](V v) { env.require = ListOf(v, VariablePattern); }},
             {"set", [&](V v) { ReadLiterals(v, env.set); }},
             {"path", [&](V v) { env.path = ListOf(v, SearchPathEntry); }},
             {"inherit", [&](V v) { env.inherit = ListOf(v, VariablePattern); }},
             {"from_caller", [&](V v) { env.from_caller = ListOf(v, VariablePattern); }},
             {"unset", [&](V v) { env.unset = ListOf(v, VariablePattern); }}});
}

void ReadSecrets(V table, std::map<std::string, SecretSource>& secrets) {
  for (V entry : table.Entries()) {
    if (!CheckVariableKey(entry)) continue;
    SecretSource source = {.directory = entry.directory()};
    const bool all_known =
        ReadTable(entry, "secret",
                  {{"file", [&](V v) { Set(source.file, HostPath(v)); }},
                   {"command", [&](V v) { Set(source.command, SecretCommand(v)); }},
                   {"credential", [&](V v) { Set(source.credential, CredentialName(v)); }},
                   {"cache", [&](V v) { source.cache = Duration(v); }},
                   {"hosts", [&](V v) { source.hosts = SecretHosts(v); }},
                   {"id", [&](V v) { Set(source.id, NonEmptyString(v)); }}});
    const auto has = [&](absl::string_view key) { return entry.Find(key) ? 1 : 0; };
    if (all_known && has("file") + has("command") + has("credential") != 1) {
      entry.Fail(R"(a secret needs exactly one of "file", "command" and "credential")");
    }
    secrets[entry.key()] = std::move(source);
  }
}

void ReadSshAgent(V table, SshAgent& agent) {
  using Mode = SshAgent::Mode;
  const auto read_mode = [&](V v) {
    // A bad mode refuses the policy. Guess what was meant, so as not to blame other keys as well.
    const Mode guess = table.Find("keys") ? Mode::kFilter : Mode::kForward;
    agent.mode =
        Choice<Mode>(v,
                     {{"off", Mode::kOff}, {"forward", Mode::kForward}, {"filter", Mode::kFilter}})
            .value_or(guess);
  };
  ReadTable(table, "ssh_agent",
            {{"mode", read_mode},
             {"socket", [&](V v) { Set(agent.socket, HostPath(v)); }},
             {"keys", [&](V v) { ReadAgentKeys(v, agent); }},
             {"hosts", [&](V v) { agent.hosts = ListOf(v, AgentLogin); }},
             {"sign", [&](V v) { agent.sign = ListOf(v, SignatureNamespace); }},
             {"known_hosts", [&](V v) { agent.known_hosts = ListOf(v, HostPath); }}});
}

void ReadWorkspace(V table, Workspace& workspace) {
  ReadTable(table, "workspace",
            {{"roots", [&](V v) { workspace.roots = ListOf(v, HostPath); }},
             {"writable", [&](V v) { Set(workspace.writable, v.Bool()); }},
             {"read_only", [&](V v) { workspace.read_only = ListOf(v, WorkspacePath); }},
             {"hide", [&](V v) { workspace.hide = ListOf(v, WorkspacePath); }}});
}

std::optional<Grant> ReadGrant(V value) {
  Grant grant;
  if (!value.IsTable()) {
    Set(grant.from, HostPath(value));
    return grant;
  }
  const auto read_to = [&](V v) {
    if (const std::optional<std::string> text = v.String()) Set(grant.to, SandboxPath(v, *text));
  };
  const bool all_known = ReadTable(
      value, "grant", {{"from", [&](V v) { Set(grant.from, HostPath(v)); }}, {"to", read_to}});
  if (all_known && !value.Find("from")) return value.Fail(R"(a grant needs "from")");
  return grant;
}

void ReadHomeFiles(V table, std::vector<Grant>& files) {
  std::map<std::string, std::string> sources;
  for (V entry : table.Entries()) {
    const std::optional<std::string> to = SandboxPath(entry, entry.key());
    if (!to) continue;
    if (to->front() == '/') {
      entry.Fail("the key must be a path relative to the worker's home");
    } else if (entry.IsTable()) {
      entry.Fail("expected a host path; a key that holds a dot goes in quotes");
    } else if (!sources.emplace(*to, HostPath(entry).value_or("")).second) {
      entry.Fail("another key names the same file; remove one");
    }
  }
  for (const Grant& inherited : files) sources.emplace(inherited.to, inherited.from);
  files.clear();
  for (const auto& [to, from] : sources) files.push_back({.from = from, .to = to});
}

std::optional<Lifetime> ReadLifetime(V value) {
  return Choice<Lifetime>(value,
                          {{"private", Lifetime::kPrivate}, {"profile", Lifetime::kProfile}});
}

void ReadFilesystem(V table, Filesystem& filesystem) {
  ReadTable(table, "filesystem",
            {{"read", [&](V v) { filesystem.read = ListOf(v, ReadGrant); }},
             {"write", [&](V v) { filesystem.write = ListOf(v, ReadGrant); }},
             {"home_files", [&](V v) { ReadHomeFiles(v, filesystem.home_files); }},
             {"hide", [&](V v) { filesystem.hide = ListOf(v, HiddenHostPath); }},
             {"home", [&](V v) { Set(filesystem.home, ReadLifetime(v)); }},
             {"tmp", [&](V v) { Set(filesystem.tmp, ReadLifetime(v)); }}});
}

void ReadNetwork(V table, Network& network) {
  using Mode = Network::Mode;
  const auto read_mode = [&](V v) {
    // As with the agent, a guess keeps a bad mode from putting the blame on other keys as well.
    network.mode =
        Choice<Mode>(v, {{"none", Mode::kNone}, {"proxy", Mode::kProxy}, {"host", Mode::kHost}})
            .value_or(Mode::kProxy);
  };
  ReadTable(table, "network",
            {{"mode", read_mode},
             {"allow", [&](V v) { network.allow = ListOf(v, AllowedHost); }},
             {"local_ports", [&](V v) { network.local_ports = LocalPorts(v); }},
             {"publish", [&](V v) { network.publish = ListOf(v, PublishedPorts); }},
             {"upstream", [&](V v) { network.upstream = Upstream(v); }},
             {"ca_files", [&](V v) { network.ca_files = ListOf(v, HostPath); }}});
}

void ReadSyscalls(V table, Syscalls& syscalls) {
  ReadTable(table, "syscalls",
            {{"allow", [&](V v) { syscalls.allow = ListOf(v, AllowedSyscall); }},
             {"deny", [&](V v) { syscalls.deny = ListOf(v, DeniedSyscall); }}});
}

void ReadLimits(V table, Limits& limits) {
  ReadTable(table, "limits",
            {{"timeout", [&](V v) { limits.timeout = Duration(v); }},
             {"concurrent", [&](V v) { limits.concurrent = Count(v); }},
             {"idle", [&](V v) { limits.idle = Duration(v); }},
             {"memory", [&](V v) { limits.memory_bytes = MemoryLimit(v); }},
             {"cpus", [&](V v) { limits.cpus = CpuLimit(v); }},
             {"processes", [&](V v) { limits.processes = ProcessLimit(v); }}});
}

Backend ReadBackend(V table) {
  using Type = Backend::Type;
  Backend backend;
  bool type_known = true;
  const auto read_type = [&](V v) {
    const std::optional<Type> type = Choice<Type>(
        v, {{"local", Type::kLocal}, {"ssh", Type::kSsh}, {"container", Type::kContainer}});
    type_known = type.has_value();
    Set(backend.type, type);
  };
  const bool all_known =
      ReadTable(table, "backend",
                {{"type", read_type},
                 {"user", [&](V v) { Set(backend.user, BackendUser(v)); }},
                 {"cwd", [&](V v) { Set(backend.cwd, NonEmptyString(v)); }},
                 {"host", [&](V v) { Set(backend.host, RemoteHost(v)); }},
                 {"port", [&](V v) { Set(backend.port, Port(v)); }},
                 {"identity", [&](V v) { Set(backend.identity, HostPath(v)); }},
                 {"known_hosts", [&](V v) { backend.known_hosts = OneOrMoreHostPaths(v); }},
                 {"unconfined", [](V) {}},  // It has one valid value, which is checked below.
                 {"engine", [&](V v) { Set(backend.engine, Engine(v)); }},
                 {"image", [&](V v) { Set(backend.image, Image(v)); }}});
  if (all_known && type_known) CompleteBackend(table, backend);
  return backend;
}

// Words for people, which stay out of the archive if they hold a token.
std::optional<std::string> Remark(V value) {
  std::optional<std::string> text = value.String();
  if (text && HoldsToken(*text)) value.Blank(kBlank);
  return text;
}

void ReadAcceptances(V table, std::map<std::string, std::string>& reasons) {
  for (V entry : table.Entries()) {
    const std::optional<std::string> why = entry.IsString() ? Remark(entry) : "";
    if (why && absl::StripAsciiWhitespace(*why).empty()) {
      entry.Fail("expected the reason for accepting this finding, in quotes");
    }
    Set(reasons[entry.key()], why);
  }
}

Strings AsWritten(V list) {
  Strings names;
  if (!list.IsList()) return names;
  for (V item : list.Items()) {
    names.push_back(item.IsString() ? item.String().value_or("")
                                    : absl::StrCat(item.Integer().value_or(0)));
  }
  return names;
}

bool HasItems(V table, absl::string_view key) {
  const std::optional<Value> list = table.Find(key);
  return list && !list->IsEmptyList();
}

CallerRule ReadCaller(V table, Names& names) {
  CallerRule rule = {.line = table.value_line()};
  const bool all_known =
      ReadTable(table, "caller",
                {{"users",
                  [&](V v) {
                    rule.users = names.Users(v);
                    rule.user_names = AsWritten(v);
                  }},
                 {"groups",
                  [&](V v) {
                    rule.groups = names.Groups(v);
                    rule.group_names = AsWritten(v);
                  }},
                 {"profiles", [&](V v) { rule.profiles = names.ProfilePatterns(v); }},
                 {"concurrent", [&](V v) { rule.concurrent = Count(v); }}});
  if (all_known && !HasItems(table, "users") && !HasItems(table, "groups")) {
    table.Fail(R"(this rule matches nobody; name someone in "users" or "groups")");
  }
  if (all_known && !table.Find("profiles")) {
    table.Fail(R"(a rule needs "profiles", the list of those that it grants)");
  }
  return rule;
}

}  // namespace

TopLevel ReadTopLevel(V root, bool is_main_file) {
  TopLevel top;
  const auto read_version = [](V v) {
    if (v.Integer() != 1) v.Fail("this version of spawnd reads only version = 1, with no quotes");
  };
  const auto allowed_here = [&](V v) {
    if (!is_main_file) {
      v.FailKey(
          absl::StrCat("only the main policy file may have ", Quoted(v.key()), "; move it there"));
    }
    return is_main_file;
  };
  const auto read_include = [&](V v) {
    if (allowed_here(v)) top.includes = v.Items();
  };
  const auto read_callers = [&](V v) {
    if (allowed_here(v)) top.callers = v;
  };
  ReadTable(root, "policy",
            {{"version", read_version},
             {"include", read_include},
             {"callers", read_callers},
             {"profiles", [&](V v) { top.profiles = v.Entries(); }}});
  if (is_main_file && !root.Find("version")) {
    root.FailKey("the policy has no version; put version = 1 on its first line");
  }
  return top;
}

std::vector<CallerRule> ReadCallers(V list, Names& names) {
  std::vector<CallerRule> rules;
  if (list.IsTable()) {
    list.Fail("expected a list of rules; start each with [[callers]], in double brackets");
    return rules;
  }
  for (V table : list.Items()) rules.push_back(ReadCaller(table, names));
  return rules;
}

void ReadProfile(V table, Names& names, Profile& profile) {
  ReadTable(table, "profile",
            {{"description", [&](V v) { Set(profile.description, Remark(v)); }},
             {"extends", [](V) {}},  // Already followed, to find what `profile` inherits.
             {"commands", [&](V v) { profile.commands = ListOf(v, CommandPattern); }},
             {"may_spawn", [&](V v) { profile.may_spawn = names.ProfilePatterns(v); }},
             {"run_as", [&](V v) { profile.run_as = names.RunAs(v); }},
             {"env", [&](V v) { ReadEnv(v, profile.env); }},
             {"secrets", [&](V v) { ReadSecrets(v, profile.secrets); }},
             {"ssh_agent", [&](V v) { ReadSshAgent(v, profile.ssh_agent); }},
             {"workspace", [&](V v) { ReadWorkspace(v, profile.workspace); }},
             {"filesystem", [&](V v) { ReadFilesystem(v, profile.filesystem); }},
             {"network", [&](V v) { ReadNetwork(v, profile.network); }},
             {"syscalls", [&](V v) { ReadSyscalls(v, profile.syscalls); }},
             {"limits", [&](V v) { ReadLimits(v, profile.limits); }},
             {"accept", [&](V v) { ReadAcceptances(v, profile.accept); }},
             {"backend", [&](V v) { profile.backend = ReadBackend(v); }}});
}

}  // namespace spawnd::policy
