// What one profile's keys give under one policy and not under the other.

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/model/env/environment.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"
#include "policy/plan/network.h"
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
                            "GIT_CONFIG_PARAMETERS"};
    all->insert(all->end(), std::begin(kProxyVariables), std::end(kProxyVariables));
    all->insert(all->end(), std::begin(kCertificateVariables), std::end(kCertificateVariables));
    return all;
  }();
  return *names;
}

// The names that nothing from outside may supply.
Strings OwnNames(const Profile& profile) {
  Strings names = profile.env.allow;
  for (const auto& [name, secret] : profile.secrets) names.push_back(name);
  return names;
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

std::set<std::string> KnownHosts(const std::optional<Strings>& files, const Access& access) {
  if (!files) return {JoinPath(access.worker.home, ".ssh/known_hosts")};
  return {files->begin(), files->end()};
}

std::string ToText(absl::Duration duration) { return absl::FormatDuration(duration); }
std::string ToText(double number) { return absl::StrCat(number); }
std::string ToText(uint64_t number) { return absl::StrCat(number); }

// A directory or file of the host, in a sandbox.
struct Bind {
  std::string target;
  std::string source;
  std::string key;
  bool writable = false;
  bool public_only = false;
};

// By target.
using Binds = std::map<std::string, Bind>;

// What is seen at `target`.
std::optional<Bind> SeenAt(const Binds& binds, const std::string& target) {
  for (std::string dir = target;; dir = Dirname(dir)) {
    if (const auto found = binds.find(dir); found != binds.end()) {
      Bind bind = found->second;
      bind.source = Rebase(target, dir, bind.source);
      bind.target = target;
      return bind;
    }
    if (dir == Dirname(dir)) return std::nullopt;
  }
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
    Commands();
    OutsideVariables("env.inherit", a_.env.inherit, b_.env.inherit, " from the broker");
    OutsideVariables("env.from_caller", a_.env.from_caller, b_.env.from_caller, " from its caller");
    EnvFiles();
    OtherVariables();
    Secrets();
    Agent();
    Roots();
    Grants();
    GrantsForChildren();
    Files();
    Ports();
    Routes();
    Limits();
    Target();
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

  void Commands() {
    if (!b_.commands && !CoversCommand(a_, {"..."})) May("commands", "run any command");
    for (const Strings& pattern : b_.commands.value_or(std::vector<Strings>())) {
      if (CoversCommand(a_, pattern)) continue;
      May("commands", "run ", Quoted(absl::StrJoin(WithoutTokens(pattern), " ")));
    }
  }

  void OutsideVariables(const char* key, const Strings& had, const Strings& has, const char* from) {
    const Strings own = OwnNames(b_);
    for (const std::string& glob : has) {
      if (!CoversGlob(had, glob) && !CoversGlob(own, glob)) May(key, "take ", glob, from);
    }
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
    for (const std::string& glob : b_.env.allow) {
      if (!CoversGlob(a_.env.allow, glob)) May("env.allow", "take ", glob, " from its env files");
    }
    for (const std::string& file : has) {
      if (!c_linear_search(had, file)) May("env.files", "take variables from ", file);
    }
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
    for (const auto& [name, value] : b_.env.set) {
      const auto had = a_.env.set.find(name);
      if (had == a_.env.set.end()) {
        Add(direction_, "env.set." + name, (forwards() ? "now sets " : "no longer sets ") + name);
      } else if (had->second != value) {
        Widens("env.set." + name, "sets ", name, " to another value");
      }
    }
    for (const auto& [name, value] : a_.env.set) {
      if (b_.env.set.contains(name) || CoversGlob(b_.env.unset, name)) continue;
      for (const Strings& layer : {OwnNames(b_), b_.env.inherit, b_.env.from_caller, BaseNames()}) {
        if (!CoversGlob(layer, name)) continue;
        Widens("env.set." + name, "may now get the value of ", name, " that this replaced");
      }
    }
    for (const std::string& glob : a_.env.unset) {
      if (!CoversGlob(b_.env.unset, glob)) Lifts("env.unset", "removes ", glob);
    }
    for (const std::string& glob : a_.env.require) {
      const auto meets = [&glob](const std::string& kept) { return CoversGlob({glob}, kept); };
      if (absl::c_none_of(b_.env.require, meets)) Lifts("env.require", "requires ", glob);
    }
    for (const std::string& name : BaseNames()) {
      if (AnyGlobMatches(a_.env.require, name) && LayersOf(a_, name) != LayersOf(b_, name)) {
        Widens("env.require", "gets ", name, " from elsewhere, which may meet the requirement");
      }
    }
    const Strings had = FirstOfEach(a_.env.path);
    const Strings has = FirstOfEach(b_.env.path);
    for (const std::string& dir : has) {
      if (!c_linear_search(had, dir)) May("env.path", "find programs in ", dir);
    }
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

  void Secrets() {
    for (const auto& [name, secret] : b_.secrets) {
      if (const auto had = a_.secrets.find(name); had != a_.secrets.end()) {
        OneSecret(name, had->second, secret);
      } else {
        May("secrets." + name, secret.hosts.empty() ? "hold " : "use ", name, ", from ",
            SourceOf(secret));
      }
    }
    for (const auto& [name, secret] : a_.secrets) {
      if (!b_.secrets.contains(name) && !b_.env.files.empty() && CoversGlob(b_.env.allow, name)) {
        Widens("secrets." + name, "may now take ", name, " from its env files instead");
      }
    }
  }

  void OneSecret(const std::string& name, const SecretSource& had, const SecretSource& has) {
    const std::string key = "secrets." + name;
    // A command's arguments can hold a credential that no guess would find.
    if (SourceOf(had) != SourceOf(has)) {
      Widens(key, "takes ", name, " from ", SourceOf(has), ", not ", SourceOf(had));
    } else if (had.command != has.command) {
      Widens(key + ".command", "runs ", has.command[0], " with other arguments");
    } else if (!has.command.empty() && had.directory != has.directory) {
      Widens(key + ".command", "runs ", has.command[0], " in ", has.directory, ", not ",
             had.directory);
    }
    const absl::Duration cache = has.cache.value_or(absl::ZeroDuration());
    if (cache > had.cache.value_or(absl::ZeroDuration())) {
      May(key + ".cache", "reuse ", name, " for ", ToText(cache));
    }
    if (had.hosts.empty()) return;
    if (has.hosts.empty()) May(key + ".hosts", "hold the value of ", name);
    for (const HostRule& rule : has.hosts) {
      if (!CoversHost(had.hosts, rule)) May(key + ".hosts", "send ", name, " to ", rule.ToString());
    }
  }

  void Agent() {
    using Mode = SshAgent::Mode;
    const SshAgent& had = a_.ssh_agent;
    const SshAgent& has = b_.ssh_agent;
    if (nested_ && had.mode != Mode::kOff && had.socket.empty() && has.mode == Mode::kOff) {
      Widens("ssh_agent.mode", "can now be spawned by a worker, which had no agent to offer it");
    }
    if (has.mode == Mode::kOff) return;
    if (had.mode != Mode::kOff && had.socket != has.socket) {
      Widens("ssh_agent.socket",
             "uses another agent: ", has.socket.empty() ? "its caller's" : has.socket);
    }
    if (had.mode != Mode::kOff &&
        KnownHosts(had.known_hosts, before_) != KnownHosts(has.known_hosts, after_)) {
      Widens("ssh_agent.known_hosts", "trusts other files of host keys");
    }
    if (had.mode == Mode::kForward) return;
    if (has.mode == Mode::kForward) return May("ssh_agent.mode", "sign anything with every key");
    const SshAgent filter = had.mode == Mode::kOff ? SshAgent{.hosts = std::vector<Login>()} : had;
    for (const auto list : {&SshAgent::fingerprints, &SshAgent::key_files}) {
      for (const std::string& key : has.*list) {
        if (!c_linear_search(filter.*list, key)) May("ssh_agent.keys", "use the key ", key);
      }
    }
    for (const std::string& space : has.sign) {
      if (!c_linear_search(filter.sign, space)) May("ssh_agent.sign", "sign for ", Quoted(space));
    }
    if (!filter.hosts) return;
    if (!has.hosts) return May("ssh_agent.hosts", "log in anywhere");
    for (const Login& login : *has.hosts) {
      if (!CoversLogin(*filter.hosts, login))
        May("ssh_agent.hosts", "log in to ", login.ToString());
    }
  }

  void Roots() {
    const Strings had = RootsOf(a_);
    const Strings has = RootsOf(b_);
    const Workspace& was = a_.workspace;
    const Workspace& is = b_.workspace;
    for (const std::string& root : has) {
      if (!CoversPath(had, root)) May("workspace.roots", "work in ", root);
      for (std::string dir = Dirname(root); dir != Dirname(dir); dir = Dirname(dir)) {
        if (dir.starts_with('/') && CoversPath(had, dir) && !CoversPath(has, dir) &&
            review_.host().Resolve(JoinPath(dir, ".git")).exists()) {
          Widens("workspace.roots", "may now work in ", root,
                 " without what held for the work tree ", dir);
        }
      }
    }
    if (had.empty() || has.empty()) return;
    if (is.writable && !was.writable) May("workspace.writable", "change its workspace");
    for (const std::string& path : was.hide) {
      if (!CoversPath(is.hide, path)) Lifts("workspace.hide", "hides ", path);
    }
    for (const std::string& path : was.read_only) {
      if (CoversPath(is.read_only, path) || CoversPath(is.hide, path)) continue;
      Lifts("workspace.read_only", "keeps ", path, " read-only");
    }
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

  // As the layout has them when there is no workspace.
  Binds BindsOf(const Access& access) const {
    const Profile& profile = access.profile;
    const bool container = BackendOf(profile).has_image;
    Binds binds;
    if (!container) {
      binds["/usr"] = {"/usr", "/usr"};
      binds["/etc"] = {.target = "/etc", .source = "/etc", .public_only = access.worker.uid == 0};
    }
    const auto add = [&](const Grant& grant, const char* key, bool writable) {
      const std::string source = Real(grant.from);
      const bool in_place = grant.to == grant.from && (!container || source == grant.from);
      const std::optional<Bind> seen = SeenAt(binds, source);
      if (in_place && !writable && seen && seen->source == source && !seen->public_only) return;
      const std::string& target = in_place ? source : grant.to;
      binds[target] = {target, source, key, writable};
    };
    for (const Grant& grant : profile.filesystem.read) add(grant, "filesystem.read", false);
    for (const Grant& grant : profile.filesystem.write) add(grant, "filesystem.write", true);
    for (const std::string& dir : profile.env.path) add({dir, dir}, "env.path", false);
    return binds;
  }

  void Grants() {
    const Binds had = BindsOf(before_);
    const Binds has = BindsOf(after_);
    const Strings roots = RootsOf(b_);
    Binds all = has;
    all.insert(had.begin(), had.end());
    for (const auto& [target, bind] : all) {
      const std::optional<Bind> was = SeenAt(had, target);
      const std::optional<Bind> is = SeenAt(has, target);
      if (is && (!was || was->source != is->source || is->writable > was->writable ||
                 is->public_only < was->public_only)) {
        May(bind.key.empty() ? "backend" : bind.key, is->writable ? "write " : "read ", is->source,
            is->source == target ? "" : " at " + target);
      } else if (CoversPath(roots, target)) {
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

  void Files() {
    const Filesystem& had = a_.filesystem;
    const Filesystem& has = b_.filesystem;
    for (const Grant& file : has.home_files) {
      if (c_linear_search(had.home_files, file)) continue;
      May("filesystem.home_files", "read a copy of ", file.from, " at ", file.to);
    }
    for (const std::string& path : had.hide) {
      if (c_linear_search(has.hide, path)) continue;
      if (!CoversPath(has.hide, path) || Real(path) != path)
        Lifts("filesystem.hide", "hides ", path);
    }
    if (has.home > had.home) May("filesystem.home", "keep its home between spawns");
    if (has.tmp > had.tmp) May("filesystem.tmp", "keep /tmp between spawns");
    for (const std::string& call : b_.syscalls.allow) {
      if (!c_linear_search(a_.syscalls.allow, call)) May("syscalls.allow", "call ", call);
    }
    for (const std::string& call : a_.syscalls.deny) {
      if (!c_linear_search(b_.syscalls.deny, call)) Lifts("syscalls.deny", "denies ", call);
    }
  }

  void Ports() {
    const Network& had = a_.network;
    const Network& has = b_.network;
    for (const int port : has.local_ports) {
      if (had.mode == Network::Mode::kHost || c_linear_search(had.local_ports, port)) continue;
      May("network.local_ports", "reach the host's port ", port);
    }
    for (const PortRange& range : has.publish) {
      if (CoversPorts(had.publish, range)) continue;
      May("network.publish", "publish ", range.first,
          range.last == range.first ? "" : absl::StrCat("-", range.last));
    }
    for (const int port : had.local_ports) {
      if (MayPublish(has, port) && !c_linear_search(has.local_ports, port)) {
        May("network.local_ports", "publish ", port);
      }
    }
  }

  void Routes() {
    using Mode = Network::Mode;
    const Network had = a_.network.mode == Mode::kProxy ? a_.network : Network();
    const Network& has = b_.network;
    if (has.mode > a_.network.mode) {
      May("network.mode", has.mode == Mode::kHost ? "use the host's network" : "use the proxy");
    }
    if (has.mode != Mode::kProxy) return;
    if (had.upstream != has.upstream) {
      const std::string to =
          has.upstream ? HostRule{has.upstream->host, false, has.upstream->port}.ToString() : "";
      const bool same = had.upstream && has.upstream && had.upstream->host == has.upstream->host &&
                        had.upstream->port == has.upstream->port;
      Widens("network.upstream", to.empty() ? "connects without its upstream proxy"
                                 : same     ? "gives other credentials to " + to
                                            : "connects through " + to);
    }
    for (const std::string& file : has.ca_files) {
      if (!c_linear_search(had.ca_files, file)) May("network.ca_files", "trust ", file);
    }
    if (a_.network.mode == Mode::kHost) return;
    for (const HostRule& rule : has.allow) {
      if (!CoversRoute(had.allow, rule)) May("network.allow", "connect to ", rule.ToString());
    }
    // Limiting the agent to a host also opens the proxy to it.
    for (const Login& login : b_.ssh_agent.hosts.value_or(std::vector<Login>())) {
      const std::string host = CanonicalHost(login.host).value_or("");
      if (KeyThatOpens(b_, host, login.port) != nullptr &&
          KeyThatOpens(a_, host, login.port) == nullptr) {
        May("ssh_agent.hosts", "connect to ", HostRule{host, false, login.port}.ToString());
      }
    }
  }

  template <typename T>
  void Limit(const char* key, const std::optional<T>& had, const std::optional<T>& has) {
    if (!had || (has && *has <= *had)) return;
    const std::string low = ToText(*had);
    const std::string high = has ? ToText(*has) : "none";
    Add(direction_, key,
        absl::StrCat("its limit is ", forwards() ? high : low, ", not ", forwards() ? low : high));
  }

  void Limits() {
    Limit("limits.timeout", a_.limits.timeout, b_.limits.timeout);
    Limit("limits.concurrent", a_.limits.concurrent, b_.limits.concurrent);
    Limit("limits.idle", a_.limits.idle, b_.limits.idle);
    Limit("limits.memory", a_.limits.memory_bytes, b_.limits.memory_bytes);
    Limit("limits.cpus", a_.limits.cpus, b_.limits.cpus);
    Limit("limits.processes", a_.limits.processes, b_.limits.processes);
  }

  // No user, machine or image is less than another.
  void Target() {
    const auto differs = [this](const char* key, const std::string& had, const std::string& has) {
      const auto show = [](const std::string& text) {
        return text.empty() ? "unset" : Quoted(text);
      };
      if (had != has) Widens(key, "is ", show(has), ", not ", show(had));
    };
    if (a_.run_as != b_.run_as) {
      Widens("run_as", "runs as ", b_.run_as ? b_.run_as->name : "its caller", ", not ",
             a_.run_as ? a_.run_as->name : "its caller");
    }
    const Backend& had = a_.backend;
    const Backend& has = b_.backend;
    differs("backend.type", BackendOf(a_).name, BackendOf(b_).name);
    differs("backend.user", had.user, has.user);
    differs("backend.cwd", had.cwd, has.cwd);
    differs("backend.host", had.host, has.host);
    differs("backend.port", absl::StrCat(had.port), absl::StrCat(has.port));
    differs("backend.identity", had.identity, has.identity);
    differs("backend.engine", had.engine, has.engine);
    differs("backend.image", had.image, has.image);
    if (BackendOf(b_).logs_in &&
        KnownHosts(had.known_hosts, before_) != KnownHosts(has.known_hosts, after_)) {
      Widens("backend.known_hosts", "trusts other files of host keys");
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
        neutral("secrets." + name + ".id", "is logged as " + Quoted(SecretId(b_, name)));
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

template <typename... Fields>
void Reset(Fields&... fields) {
  ((fields = Fields()), ...);
}

// `profile` without the fields that have a rule. A field that is added to Profile stays, so that
// any change of it widens until it has one.
Profile Unjudged(Profile profile, const Profile& other) {
  Reset(profile.description, profile.commands, profile.may_spawn, profile.run_as, profile.accept);
  Env& env = profile.env;
  Reset(env.files, env.allow, env.require, env.set, env.path, env.inherit, env.from_caller,
        env.unset);
  std::erase_if(profile.secrets,
                [&](const auto& own) { return !other.secrets.contains(own.first); });
  for (auto& [name, secret] : profile.secrets) {
    Reset(secret.credential, secret.file, secret.command, secret.directory, secret.id, secret.cache,
          secret.hosts);
  }
  SshAgent& agent = profile.ssh_agent;
  Reset(agent.mode, agent.socket, agent.known_hosts, agent.fingerprints, agent.key_files,
        agent.hosts, agent.sign);
  Workspace& workspace = profile.workspace;
  Reset(workspace.roots, workspace.writable, workspace.read_only, workspace.hide);
  Filesystem& files = profile.filesystem;
  Reset(files.read, files.write, files.home_files, files.hide, files.home, files.tmp);
  Network& network = profile.network;
  Reset(network.mode, network.local_ports, network.publish, network.allow, network.upstream,
        network.ca_files, profile.syscalls.allow, profile.syscalls.deny);
  Limits& limits = profile.limits;
  Reset(limits.timeout, limits.concurrent, limits.idle, limits.memory_bytes, limits.cpus,
        limits.processes);
  Backend& backend = profile.backend;
  Reset(backend.type, backend.user, backend.cwd, backend.host, backend.port, backend.identity,
        backend.known_hosts, backend.engine, backend.image);
  return profile;
}

// The entries of lists are judged whole. This stops compiling when one gains a field.
[[maybe_unused]] void PinEntries(const Grant& grant, const HostRule& rule, const Login& login,
                                 const PortRange& range) {
  [[maybe_unused]] const auto& [from, to] = grant;
  [[maybe_unused]] const auto& [name, wildcard, rule_port] = rule;
  [[maybe_unused]] const auto& [user, host, login_port] = login;
  [[maybe_unused]] const auto& [first, last] = range;
}

}  // namespace

Changes CompareKeys(const Access& old, const Access& now, const Review& review, bool nested) {
  Changes changes;
  Gains(old, now, Direction::kWidens, review, nested, changes).Find();
  Gains(now, old, Direction::kNarrows, review, nested, changes).Find();
  if (Unjudged(old.profile, now.profile) != Unjudged(now.profile, old.profile)) {
    changes.push_back({.profile = now.profile.name, .message = "differs in a key with no rule"});
  }
  return changes;
}

}  // namespace spawnd::policy
