#include "policy/schema.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <numeric>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/values.h"

namespace spawnd::policy {
namespace {

// Keys, as SECTION.KEY, and values, as SECTION.KEY=VALUE, that are reserved but do not work.
// clang-format off
constexpr absl::string_view kUnsupported[] = {
    "policy.callers",
    "profile.may_spawn", "profile.run_as",
    "secret.cache", "secret.credential", "secret.hosts",
    "ssh_agent.mode=filter", "ssh_agent.hosts", "ssh_agent.keys", "ssh_agent.sign",
    "network.mode=proxy", "network.allow", "network.ca_files", "network.local_ports",
    "network.publish", "network.upstream",
    "limits.concurrent", "limits.cpus", "limits.idle", "limits.memory", "limits.processes",
    "backend.type=container", "backend.type=ssh", "backend.cwd", "backend.engine", "backend.host",
    "backend.identity", "backend.image", "backend.known_hosts", "backend.port",
    "backend.unconfined", "backend.user",
};
// clang-format on
constexpr char kNotSupported[] = "not supported by this version of spawnd";

using V = const Value&;

struct Key {
  absl::string_view name;
  absl::FunctionRef<void(V)> read;
};

size_t EditDistance(absl::string_view a, absl::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (c != b[j - 1])});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

absl::string_view Nearest(absl::string_view typed, std::initializer_list<Key> keys) {
  typed = typed.substr(0, 32);
  return std::min(keys,
                  [&](const Key& a, const Key& b) {
                    return EditDistance(typed, a.name) < EditDistance(typed, b.name);
                  })
      .name;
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
    if (absl::c_linear_search(kUnsupported, absl::StrCat(section, ".", entry.key()))) {
      entry.FailKey(absl::StrCat("key ", place, " is ", kNotSupported, "; remove it"));
    } else {
      entry.FailKey(absl::StrCat("unknown key ", place, "; did you mean ",
                                 Quoted(Nearest(entry.key(), keys)), "?"));
    }
  }
  return all_known;
}

template <typename T>
std::optional<T> Choice(V value, absl::string_view section,
                        std::initializer_list<std::pair<absl::string_view, T>> choices) {
  const std::optional<std::string> text = value.IsString() ? value.String() : "";
  if (!text) return std::nullopt;
  Strings names;
  for (const auto& [name, choice] : choices) {
    if (name == *text) return choice;
    names.push_back(Quoted(name));
  }
  const std::string valid = absl::StrJoin(names, " or ");
  if (absl::c_linear_search(kUnsupported, absl::StrCat(section, ".", value.key(), "=", *text))) {
    return value.Fail(absl::StrCat(Quoted(*text), " is ", kNotSupported, "; use ", valid));
  }
  return value.Fail("expected " + valid);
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
    SecretSource source = {.directory = Dirname(entry.file())};
    const bool all_known =
        ReadTable(entry, "secret",
                  {{"file", [&](V v) { Set(source.file, HostPath(v)); }},
                   {"command", [&](V v) { Set(source.command, SecretCommand(v)); }},
                   {"id", [&](V v) { Set(source.id, NonEmptyString(v)); }}});
    if (all_known && entry.Find("file").has_value() == entry.Find("command").has_value()) {
      entry.Fail(R"(a secret needs exactly one of "file" and "command")");
    }
    secrets[entry.key()] = std::move(source);
  }
}

void ReadSshAgent(V table, SshAgent& agent) {
  using Mode = SshAgent::Mode;
  const auto read_mode = [&](V v) {
    // A bad mode refuses the policy. Taking it for "off" would blame `socket` as well.
    agent.mode = Choice<Mode>(v, "ssh_agent", {{"off", Mode::kOff}, {"forward", Mode::kForward}})
                     .value_or(Mode::kForward);
  };
  ReadTable(table, "ssh_agent",
            {{"mode", read_mode},
             {"socket", [&](V v) { Set(agent.socket, HostPath(v)); }},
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
  return Choice<Lifetime>(value, "filesystem",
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
    Set(network.mode, Choice<Mode>(v, "network", {{"none", Mode::kNone}, {"host", Mode::kHost}}));
  };
  ReadTable(table, "network", {{"mode", read_mode}});
}

void ReadSyscalls(V table, Syscalls& syscalls) {
  ReadTable(table, "syscalls",
            {{"allow", [&](V v) { syscalls.allow = ListOf(v, AllowedSyscall); }},
             {"deny", [&](V v) { syscalls.deny = ListOf(v, DeniedSyscall); }}});
}

void ReadLimits(V table, Limits& limits) {
  ReadTable(table, "limits", {{"timeout", [&](V v) { limits.timeout = Duration(v); }}});
}

// There is one backend, so there is nothing to keep.
void ReadBackend(V table) {
  ReadTable(table, "backend", {{"type", [](V v) {
                                  Choice<bool>(v, "backend", {{"local", true}});
                                }}});
}

}  // namespace

TopLevel ReadTopLevel(V root, bool is_main_file) {
  TopLevel top;
  const auto read_version = [](V v) {
    if (!v.Equals(1)) v.Fail("this version of spawnd reads only version = 1, with no quotes");
  };
  const auto read_include = [&](V v) {
    if (is_main_file) {
      top.includes = v.Items();
    } else {
      v.FailKey("only the main policy file may have \"include\"; move it there");
    }
  };
  ReadTable(root, "policy",
            {{"version", read_version}, {"include", read_include}, {"profiles", [&](V v) {
                                                                      top.profiles = v.Entries();
                                                                    }}});
  if (is_main_file && !root.Find("version")) {
    root.FailKey("the policy has no version; put version = 1 on its first line");
  }
  return top;
}

void ReadProfile(V table, Profile& profile) {
  ReadTable(table, "profile",
            {{"description", [&](V v) { Set(profile.description, v.String()); }},
             {"extends", [](V) {}},  // Already followed, to find what `profile` inherits.
             {"commands", [&](V v) { profile.commands = ListOf(v, CommandPattern); }},
             {"env", [&](V v) { ReadEnv(v, profile.env); }},
             {"secrets", [&](V v) { ReadSecrets(v, profile.secrets); }},
             {"ssh_agent", [&](V v) { ReadSshAgent(v, profile.ssh_agent); }},
             {"workspace", [&](V v) { ReadWorkspace(v, profile.workspace); }},
             {"filesystem", [&](V v) { ReadFilesystem(v, profile.filesystem); }},
             {"network", [&](V v) { ReadNetwork(v, profile.network); }},
             {"syscalls", [&](V v) { ReadSyscalls(v, profile.syscalls); }},
             {"limits", [&](V v) { ReadLimits(v, profile.limits); }},
             {"backend", [](V v) { ReadBackend(v); }}});
}

}  // namespace spawnd::policy
