#pragma once

#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/lockdown/call_groups.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/commands.h"
#include "policy/model/credentials.h"
#include "policy/model/keys/comparison.h"
#include "policy/model/keys/widens_use.h"
#include "policy/model/routes.h"

// The comparators of the table of keys, which alone includes this. Each reports what the value
// `has` gives and the value `had` does not. A pattern is covered by one that matches it as if it
// were a name: only a "*" matches a "*".
namespace spawnd::policy::widens {

using C = Comparison;

// Those that serve any key.

// The key gives no access.
inline constexpr auto kNever = [](C&, const auto&, const auto&) {};

// Another row compares it, together with its own key.
inline constexpr auto kWithAnother = kNever;

template <typename T>
std::string Text(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return absl::StrCat(value);
  } else {
    return ToText(value);
  }
}

// No user, machine or image is less than another.
inline constexpr auto kAnyChange = [](C& c, const auto& had, const auto& has) {
  const auto show = [](const std::string& text) { return text.empty() ? "unset" : Quoted(text); };
  if (had != has) c.Differs("is ", show(Text(has)), ", not ", show(Text(had)));
};

// A higher limit widens, and so does none.
inline constexpr auto kLimit = [](C& c, const auto& had, const auto& has) {
  if (!had || (has && *has <= *had)) return;
  const std::string low = Text(*had);
  const std::string high = has ? Text(*has) : "none";
  c.Report(absl::StrCat("its limit is ", high, ", not ", low),
           absl::StrCat("its limit is ", low, ", not ", high));
};

// A limit that has a default.
struct Bound {
  uint64_t usual;
  void operator()(C& c, std::optional<uint64_t> had, std::optional<uint64_t> has) const {
    kLimit(c, std::optional(had.value_or(usual)), std::optional(has.value_or(usual)));
  }
};

// Each new entry of a list widens.
struct Entries {
  const char* may;
  template <typename List>
  void operator()(C& c, const List& had, const List& has) const {
    for (const auto& entry : has) {
      if (!absl::c_linear_search(had, entry)) c.May(may, Text(entry));
    }
  }
};

// True is wider than false, and a later choice than an earlier.
struct Rises {
  const char* may;
  template <typename T>
  void operator()(C& c, T had, T has) const {
    if (has > had) c.May(may);
  }
};

// Commands and users.

// No policy holds the byte 0xff, no ref a ":", and only "..." takes a word that starts with "-".
inline bool CoversCommand(const Profile& profile, Strings pattern) {
  for (std::string& word : pattern) {
    if (word == "{ref}") word = "\xff";
    if (word == "*") word = ":\xff";
    if (word == "...") word = "-\xff";
  }
  return CheckCommand(profile, pattern).ok();
}

using Patterns = std::optional<std::vector<Strings>>;
inline void Commands(C& c, const Patterns&, const Patterns& has) {
  if (!has && !CoversCommand(c.a, {"..."})) c.May("run any command");
  for (const Strings& pattern : has.value_or(std::vector<Strings>())) {
    if (CoversCommand(c.a, pattern)) continue;
    c.May("run ", Quoted(absl::StrJoin(WithoutTokens(pattern), " ")));
  }
}

inline void Spawns(C& c, const Strings& had, const Strings& has) {
  for (const std::string& pattern : has) {
    if (!AnyGlobMatches(had, pattern)) c.May("spawn ", Quoted(pattern));
  }
}

inline void User(C& c, const std::optional<Account>& had, const std::optional<Account>& has) {
  if (had == has) return;
  c.Differs("runs as ", has ? has->name : "its caller", ", not ", had ? had->name : "its caller");
}

inline void SpawnApproval(C& c, bool had, bool has) {
  if (had && !has) c.Lifts("needs approval for each spawn");
}

// With nothing to ask on one side, the keys that ask show all of the change.
struct Approving {
  const char* kind;
  void operator()(C& c, const std::vector<Approver>& had, const std::vector<Approver>& has) const {
    if (!AsksAnything(c.a) || !AsksAnything(c.b)) return;
    if (c.b.approvers.empty() && !c.a.approvers.empty() && &has == &c.b.approvers.users)
      c.May("be approved by the broker's owner");
    for (const Approver& one : has) {
      if (absl::c_none_of(had, [&one](const Approver& old) { return old.id == one.id; }))
        c.May("be approved by ", kind, one.name);
    }
  }
};

// Variables and secrets.

inline void EnvFiles(C& c, const Strings& had, const Strings& has) {
  if (!c.b.env.allow.empty()) Entries{"take variables from "}(c, had, has);
}

inline void EnvFileNames(C& c, const Strings& had, const Strings& has) {
  if (c.b.env.files.empty()) return;
  for (const std::string& glob : has) {
    if (!AnyGlobMatches(had, glob)) c.May("take ", glob, " from its env files");
  }
}

using Values = std::map<std::string, std::string>;
inline void Literals(C& c, const Values& had, const Values& has) {
  for (const auto& [name, value] : has) {
    if (!had.contains(name)) {
      c.Report("now sets " + name, "no longer sets " + name);
    } else if (had.at(name) != value) {
      c.Differs("sets ", name, " to another value");
    } else {
      continue;
    }
    c.PointLastAt("env.set." + name);
  }
}

struct OutsideNames {
  const char* from;
  void operator()(C& c, const Strings& had, const Strings& has) const {
    const Strings own = OwnNames(c.b);
    for (const std::string& glob : has) {
      if (AnyGlobMatches(had, glob) || AnyGlobMatches(own, glob)) continue;
      c.May("take ", glob, " from ", from);
    }
  }
};

inline void Removals(C& c, const Strings& had, const Strings& has) {
  for (const std::string& glob : had) {
    if (!AnyGlobMatches(has, glob)) c.Lifts("removes ", glob);
  }
}

inline void Requirements(C& c, const Strings& had, const Strings& has) {
  for (const std::string& glob : had) {
    const auto meets = [&glob](const std::string& kept) { return GlobMatches(glob, kept); };
    if (absl::c_none_of(has, meets)) c.Lifts("requires ", glob);
  }
}

using Sources = std::map<std::string, SecretSource>;
inline void Secrets(C& c, const Sources& had, const Sources& has) {
  for (const auto& [name, is] : has) {
    const auto found = had.find(name);
    const SecretSource* was = found == had.end() ? nullptr : &found->second;
    const bool same_source =
        was != nullptr && was->kind == is.kind && SourceOf(*was) == SourceOf(is);
    if (was == nullptr) {
      c.May(is.hosts.empty() ? "hold " : "use ", is.Label(name), ", from ", SourceOf(is));
    } else if (!same_source) {
      c.Differs("takes ", is.Label(name), " from ", SourceOf(is), ", not ", SourceOf(*was));
    } else if (was->command != is.command) {
      // They can hold a credential that no guess would find, so they are not shown.
      c.Differs("runs ", is.command[0], " with other arguments");
    } else if (!is.command.empty() && was->directory != is.directory) {
      c.Differs("runs ", is.command[0], " in ", is.directory, ", not ", was->directory);
    } else {
      continue;
    }
    c.PointLastAt(absl::StrCat(is.Table(name), same_source ? ".command" : ""));
  }
}

inline void Cache(C& c, std::optional<absl::Duration> had, std::optional<absl::Duration> has) {
  if (has && has > had) c.May("reuse ", Named(c), " for ", ToText(*has));
}

// No hosts is the widest: the worker has the value itself.
inline void SecretHosts(C& c, const std::vector<HostRule>& had, const std::vector<HostRule>& has) {
  if (had.empty()) return;
  if (has.empty()) c.May("hold the value of ", c.slot.secret);
  for (const HostRule& rule : has) {
    const auto covers = [&rule](const HostRule& old) {
      return NamesHosts(old, rule) && (old.port == 0 || old.port == rule.port);
    };
    if (absl::c_none_of(had, covers)) c.May("send ", Named(c), " to ", rule.ToString());
  }
}

// The ssh-agent.

inline bool HadAgent(const C& c) { return c.a.ssh_agent.mode != SshAgent::Mode::kOff; }
inline bool HadWholeAgent(const C& c) { return c.a.ssh_agent.mode == SshAgent::Mode::kForward; }

// A filter that is turned on has at least one key, and that is its gain.
inline void AgentMode(C& c, SshAgent::Mode had, SshAgent::Mode has) {
  if (has == SshAgent::Mode::kForward && had != has) c.May("sign anything with every key");
}

inline void AgentSocket(C& c, const std::string& had, const std::string& has) {
  if (!HadAgent(c) || had == has) return;
  c.Differs("uses another agent: ", has.empty() ? "its caller's" : has);
}

// A file can take trust away too, so fewer files are not less.
using Files = std::optional<Strings>;
inline void KnownHosts(C& c, const Files& had, const Files& has) {
  const auto all = [](const Files& files, const Account& worker) {
    const Strings paths = files.value_or(Strings{JoinPath(worker.home, ".ssh/known_hosts")});
    return std::set(paths.begin(), paths.end());
  };
  if (all(had, c.worker_a) != all(has, c.worker_b)) c.Differs("trusts other files of host keys");
}

inline void AgentKnownHosts(C& c, const Files& had, const Files& has) {
  if (HadAgent(c)) KnownHosts(c, had, has);
}

inline void BackendKnownHosts(C& c, const Files& had, const Files& has) {
  if (BackendOf(c.b).logs_in) KnownHosts(c, had, has);
}

inline void AgentKeys(C& c, const SshAgent& had, const SshAgent& has) {
  if (!HadWholeAgent(c)) Entries{"use the key "}(c, KeysOf(had), KeysOf(has));
}

inline void Signatures(C& c, const Strings& had, const Strings& has) {
  for (const std::string& space : has) {
    if (!HadWholeAgent(c) && !absl::c_linear_search(had, space)) c.May("sign for ", Quoted(space));
  }
}

using Hosts = std::optional<std::vector<Login>>;
inline void Logins(C& c, const Hosts& had, const Hosts& has) {
  if (HadAgent(c) && !had) return;
  if (!has) return c.May("log in anywhere");
  for (const Login& login : *has) {
    const auto covers = [&login](const Login& old) {
      return old.host == login.host && old.port == login.port &&
             (old.user.empty() || old.user == login.user);
    };
    if (!had || absl::c_none_of(*had, covers)) c.May("log in to ", login.ToString());
  }
}

// The workspace and other files.

inline bool BothHaveRoots(const C& c) {
  return !c.a.workspace.roots.empty() && !c.b.workspace.roots.empty();
}

inline void Roots(C& c, Strings had, const Strings& has) {
  for (std::string& root : had) root = c.real(root);
  for (const std::string& root : has) {
    if (!CoversPath(had, c.real(root))) c.May("work in ", c.real(root));
  }
}

inline void Writable(C& c, bool had, bool has) {
  if (BothHaveRoots(c)) Rises{"change its workspace"}(c, had, has);
}

// Whether one of `patterns` matches all that `pattern` does, or a directory above it.
inline bool CoversPattern(const Strings& patterns, const std::string& pattern) {
  return absl::c_any_of(
      patterns, [&](const std::string& each) { return PathMatches(each + "/**", pattern); });
}

inline void ReadOnly(C& c, const Strings& had, const Strings& has) {
  for (const std::string& path : had) {
    if (!BothHaveRoots(c) || CoversPath(has, path) || CoversPattern(c.b.workspace.hide, path))
      continue;
    c.Lifts("keeps ", path, " read-only");
  }
}

inline void HiddenInWorkspace(C& c, const Strings& had, const Strings& has) {
  for (const std::string& path : had) {
    if (BothHaveRoots(c) && !CoversPattern(has, path)) c.Lifts("hides ", path);
  }
}

inline void Shown(C& c, const Strings& had, const Strings& has) {
  for (const std::string& path : has) {
    const auto shows = [&path](const std::string& each) { return PathMatches(each, path); };
    if (BothHaveRoots(c) && absl::c_none_of(had, shows)) c.May("read the env file ", path);
  }
}

inline void Sharers(C& c, const Strings& had, const Strings& has) {
  for (const std::string& pattern : has) {
    if (!BothHaveRoots(c) || AnyGlobMatches(had, pattern)) continue;
    c.May("work in projects that ", Quoted(pattern), " writes");
  }
}

inline void UsersGit(C& c, const std::string& had, const std::string& has) {
  if (had != has && has == "user") c.May("read the user's git identity and settings");
}

// The guard also watches the repositories in writable grants.
inline void GitGuard(C& c, bool had, bool has) {
  if ((BothHaveRoots(c) || !c.b.filesystem.write.empty()) && had && !has)
    c.Lifts("keeps its git hooks and settings from the host");
}

inline void Mounts(C& c, const std::vector<Grant>&, const std::vector<Grant>&) {
  const Binds had = BindsOf({c.a, c.worker_a}, c.real);
  const Binds has = BindsOf({c.b, c.worker_b}, c.real);
  // A mount that is gone may uncover more.
  Binds all = has;
  all.insert(had.begin(), had.end());
  for (const auto& [target, bind] : all) {
    const std::optional<Bind> is = SeenAt(has, target);
    if (!is || !ShowsMore(SeenAt(had, target), is)) continue;
    c.May(is->writable ? "write " : "read ", is->source,
          is->source == target ? "" : " at " + target);
    c.PointLastAt(bind.key.empty() ? "backend" : bind.key);
  }
}

inline void Copies(C& c, const std::vector<Grant>& had, const std::vector<Grant>& has) {
  for (const Grant& file : has) {
    if (!absl::c_linear_search(had, file)) c.May("read a copy of ", file.from, " at ", file.to);
  }
}

// A link below a hidden directory may lead out of it.
inline void Hidden(C& c, const Strings& had, const Strings& has) {
  for (const std::string& path : had) {
    if (absl::c_linear_search(has, path)) continue;
    if (!CoversPath(has, path) || c.real(path) != path) c.Lifts("hides ", path);
  }
}

// The network.

inline bool HadHostNetwork(const C& c) { return c.a.network.mode == Network::Mode::kHost; }

inline void NetworkMode(C& c, Network::Mode had, Network::Mode has) {
  Rises{has == Network::Mode::kHost ? "use the host's network" : "use the proxy"}(c, had, has);
}

inline void LocalPorts(C& c, const std::vector<int>& had, const std::vector<int>& has) {
  if (!HadHostNetwork(c)) Entries{"reach the host's port "}(c, had, has);
}

inline void Published(C& c, std::vector<PortRange> had, const std::vector<PortRange>& has) {
  absl::c_sort(had, [](const PortRange& x, const PortRange& y) { return x.first < y.first; });
  for (const PortRange& range : has) {
    int next = range.first;  // The first port that `had` is not known to cover.
    for (const PortRange& old : had) {
      if (old.first <= next) next = std::max(next, old.last + 1);
    }
    if (next <= range.last) c.May("publish ", ToText(range));
  }
}

inline void Audience(C& c, const std::string& had, const std::string& has) {
  if (!HadHostNetwork(c) && had != has && has == "all") c.May("serve its ports to every user");
}

inline void NewRoutes(C& c, const std::vector<HostRule>& had, const std::vector<HostRule>& has,
                      const char* may) {
  // A name's own entry also opens this machine's addresses, which "*" does not.
  std::vector<HostRule> named = had;
  std::erase_if(named, IsAnyName);
  for (const HostRule& rule : has) {
    const auto opens = [&](int port) {
      return Opens(IsAnyName(rule) ? had : named,
                   {rule.host, rule.wildcard, port, rule.prefix_bits});
    };
    if (rule.port == 0 ? opens(80) && opens(443) : opens(rule.port)) continue;
    c.May(may, rule.ToString());
  }
}

inline void AskedRoutes(C& c, const std::vector<HostRule>&, const std::vector<HostRule>& has) {
  if (HadHostNetwork(c)) return;
  const bool had_proxy = c.a.network.mode == Network::Mode::kProxy;
  NewRoutes(c, AllowedOrAsked(had_proxy ? c.a.network : Network()), has, "ask to connect to ");
}

inline void Routes(C& c, const std::vector<HostRule>& had, const std::vector<HostRule>& has) {
  if (HadHostNetwork(c)) return;
  NewRoutes(c, had, has, "connect to ");
  // Limiting the agent to a host also opens the proxy to it.
  for (const Login& login : AgentLogins(c.b)) {
    const std::string host = CanonicalHost(login.host).value_or("");
    if (KeyThatOpens(c.b, host, login.port) != nullptr &&
        KeyThatOpens(c.a, host, login.port) == nullptr) {
      c.May("connect to ", HostRule{host, false, login.port}.ToString());
      c.PointLastAt("ssh_agent.hosts");
    }
  }
}

inline void DeniedRoutes(C& c, const std::vector<HostRule>& had, const std::vector<HostRule>& has) {
  for (const HostRule& old : had) {
    const auto covers = [&old](const HostRule& rule) {
      return NamesHosts(rule, old) && (rule.port == 0 || rule.port == old.port);
    };
    if (absl::c_none_of(has, covers)) c.Lifts("denies ", old.ToString());
  }
}

using Proxy = std::optional<UpstreamProxy>;
inline void Upstream(C& c, const Proxy& had, const Proxy& has) {
  if (had == has) return;
  if (!has) return c.Differs("connects without its upstream proxy");
  const bool same = had && ToText(*had) == ToText(*has);
  c.Differs(same ? "gives other credentials to " : "connects through ",
            HostRule{has->host, false, has->port}.ToString());
}

// System calls.

// Whether `names` has `call`, by itself or in a group.
inline bool NamesCall(const Strings& names, const std::string& call) {
  const auto in_group = [&](const char* group, const char* calls) {
    return absl::c_linear_search(names, group) &&
           absl::c_linear_search(Strings(absl::StrSplit(calls, ' ')), call);
  };
  return absl::c_linear_search(names, call) || in_group("@debug", sandbox::kDebugCalls) ||
         in_group("@nested", sandbox::kNestedCalls);
}

inline void AllowedCalls(C& c, const Strings& had, const Strings& has) {
  for (const std::string& call : has) {
    if (!NamesCall(had, call)) c.May("call ", call);
  }
}

inline void DeniedCalls(C& c, const Strings& had, const Strings& has) {
  for (const std::string& call : had) {
    if (!NamesCall(has, call)) c.Lifts("denies ", call);
  }
}

// The entries of lists are judged whole. This stops compiling when one gains a field.
inline void PinEntries(const Grant& grant, const HostRule& rule, const Login& login,
                       const PortRange& range) {
  [[maybe_unused]] const auto& [from, to, optional] = grant;
  [[maybe_unused]] const auto& [name, wildcard, rule_port, prefix_bits] = rule;
  [[maybe_unused]] const auto& [user, host, login_port] = login;
  [[maybe_unused]] const auto& [first, last] = range;
}

}  // namespace spawnd::policy::widens
