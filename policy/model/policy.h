#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "base/accounts.h"

// A policy as plain data, after `include` and `extends`. Names follow the policy's keys.
//
// A host path is normalized, and is either absolute or starts at "~", which only the plan can
// expand because it depends on who the worker runs as.
namespace spawnd::policy {

using Strings = std::vector<std::string>;

inline constexpr size_t kMaxEnvFileBytes = 1 << 20;
// The kernel's limit on NAME=VALUE with its final NUL.
inline constexpr size_t kMaxVariableBytes = 128 << 10;

struct Env {
  Strings files;  // Host paths.
  Strings allow;
  Strings require;
  std::map<std::string, std::string> set;
  Strings path;  // Host paths.
  Strings inherit;
  Strings from_caller;
  Strings unset;
  bool operator==(const Env&) const = default;
};

// One entry of network.allow, ask, deny or quiet, or of a secret's hosts. "*" is a wildcard with no
// host.
struct HostRule {
  std::string host;       // As CanonicalHost() gives it, and without "*.".
  bool wildcard = false;  // Any name below `host`, at any depth, but not `host`.
  int port = 0;           // 0: 80 and 443; for a secret, whichever network.allow opens.
  int prefix_bits = -1;   // If not -1, `host` is the first address of a range.
  bool operator==(const HostRule&) const = default;

  // As the policy would write it.
  std::string ToString() const {
    const bool bracket = host.find(':') != std::string::npos;
    return (!wildcard      ? ""
            : host.empty() ? "*"
                           : "*.") +
           (bracket ? "[" + host + "]" : host) +
           (prefix_bits < 0 ? "" : "/" + std::to_string(prefix_bits)) +
           (port == 0 ? "" : ":" + std::to_string(port));
  }
};

// An https URL.
struct Url {
  HostRule host;
  std::string path;  // With any query.
  bool operator==(const Url&) const = default;
};

using RefsByRepository = std::map<std::string, Strings>;

// Profile::secrets holds `logins` and `aws` too, so that nothing which guards secrets misses them.
// A login is under this and its name, which makes no variable's. `aws` is under its secret key's.
inline constexpr char kLoginPrefix[] = "logins.";
inline constexpr char kAwsSecretKey[] = "AWS_SECRET_ACCESS_KEY";
inline constexpr char kAwsKeyId[] = "AWS_ACCESS_KEY_ID";

// Exactly one of `file`, `credential`, `command`, `token_url` and `from_caller` is set.
struct SecretSource {
  enum class Kind { kVariable, kLogin, kAws };
  std::string credential;  // The name of one of the broker's systemd credentials.
  std::string file;        // A host path.
  Strings command;         // The program is a host path, or a bare name for the broker's PATH.
  std::string directory;   // Where the command runs: that of the policy file that names it.
  std::string id;          // Empty if the policy gives none.
  std::optional<absl::Duration> cache;
  std::vector<HostRule> hosts;  // If there are any, the worker gets a placeholder.
  Kind kind = Kind::kVariable;
  std::optional<Url> token_url;
  // With any of these three, whatever is not listed is refused. policy/requests reads them.
  std::optional<Strings> requests;
  std::optional<Strings> fetch;
  std::optional<RefsByRepository> push;
  std::optional<bool> exclusive;
  Strings swap_in;
  bool as_file = false;
  bool from_caller = false;  // Each request brings the value, among its variables.
  // What needs approval, unless the three above list it. With none of those, the rest passes.
  Strings ask;
  RefsByRepository ask_push;
  // No key sets this. In a narrowed run it marks what is left of a secret that was taken away: it
  // has no source and no value, but keeps its variables from others and its hosts watched.
  bool withheld = false;
  bool operator==(const SecretSource&) const = default;

  bool HasGitRules() const { return fetch || push || (requests && !ask_push.empty()); }
  bool HasRules() const { return requests || HasGitRules(); }
  bool Asks() const { return !ask.empty() || !ask_push.empty(); }
  bool IsExclusive() const { return exclusive.value_or(HasRules() || Asks()); }

  // Each of these takes its name in Profile::secrets. What messages call it,
  std::string Label(const std::string& name) const { return kind == Kind::kAws ? "aws" : name; }
  // its table in the policy,
  std::string Table(const std::string& name) const {
    return kind == Kind::kVariable ? "secrets." + name : Label(name);
  }
  // and the variables that only it may supply.
  Strings Variables(const std::string& name) const {
    if (kind == Kind::kAws) return {kAwsKeyId, kAwsSecretKey, "AWS_SESSION_TOKEN"};
    return kind == Kind::kLogin ? Strings() : Strings{name};
  }
};

// One entry of ssh_agent.hosts: [USER@]HOST[:PORT].
struct Login {
  std::string user;  // Empty: any.
  std::string host;  // In lower case, and without brackets.
  int port = 22;
  bool operator==(const Login&) const = default;

  // As the policy would write it.
  std::string ToString() const {
    const bool bracket = host.find(':') != std::string::npos;
    return (user.empty() ? "" : user + "@") + (bracket ? "[" + host + "]" : host) +
           (port == 22 ? "" : ":" + std::to_string(port));
  }
};

struct SshAgent {
  enum class Mode { kOff, kForward, kFilter };
  Mode mode = Mode::kOff;
  std::string socket;                  // A host path, or empty.
  std::optional<Strings> known_hosts;  // Host paths. Unset: ~/.ssh/known_hosts, if there is one.
  // The rest count only in kFilter, where there is at least one key.
  Strings fingerprints;  // Those of `keys` that are "SHA256:" and 43 base64 digits.
  Strings key_files;     // The others: host paths.
  std::optional<std::vector<Login>> hosts;  // Unset: any login. Empty: none.
  Strings sign;
  bool operator==(const SshAgent&) const = default;
};

struct Workspace {
  Strings roots;  // Host paths.
  bool writable = true;
  Strings read_only;    // Normalized, relative to the workspace and below it.
  Strings hide;         // The same, as patterns for PathMatches().
  Strings show;         // Patterns too: env files that stay visible.
  Strings shared_with;  // Profiles' names, or patterns with "*".
  bool operator==(const Workspace&) const = default;
};

struct Git {
  bool guard = true;
  std::string settings = "user";  // Or "none".
  std::string name;               // Empty: the user's.
  std::string email;
  bool operator==(const Git&) const = default;
};

struct Grant {
  std::string from;  // A host path.
  // Normalized. Empty: the same path. Relative: below the worker's home. Else absolute.
  std::string to;
  bool optional = false;  // It is skipped if `from` is absent.
  bool operator==(const Grant&) const = default;
};

enum class Lifetime { kPrivate, kProfile };

struct Filesystem {
  std::vector<Grant> read;
  std::vector<Grant> write;
  std::vector<Grant> home_files;  // `to` is always relative.
  Strings hide;                   // Host paths.
  Lifetime home = Lifetime::kProfile;
  Lifetime tmp = Lifetime::kPrivate;
  bool operator==(const Filesystem&) const = default;
};

struct PortRange {
  int first = 0;
  int last = 0;
  bool operator==(const PortRange&) const = default;
};

struct UpstreamProxy {
  std::string host;  // As CanonicalHost() gives it.
  int port = 0;
  std::string credentials;  // USER:PASSWORD, decoded, or empty. Never to be shown.
  bool operator==(const UpstreamProxy&) const = default;
};

inline constexpr size_t kMaxLocalPorts = 48;

struct Network {
  enum class Mode { kNone, kProxy, kHost };
  Mode mode = Mode::kNone;
  // These three count unless the mode is kHost.
  std::vector<int> local_ports;
  std::vector<PortRange> publish;
  std::string publish_to = "caller";  // Or "all".
  // The rest count only in kProxy.
  std::vector<HostRule> allow;
  std::vector<HostRule> deny;
  std::vector<HostRule> quiet;
  std::optional<UpstreamProxy> upstream;
  Strings ca_files;           // Host paths.
  std::vector<HostRule> ask;  // Open only with an approval.
  bool operator==(const Network&) const = default;
};

// Names of system calls, and the groups "@debug" and "@nested".
struct Syscalls {
  Strings allow;
  Strings deny;
  bool operator==(const Syscalls&) const = default;
};

// The bounds of a profile that sets none.
inline constexpr uint64_t kDefaultTmpBytes = uint64_t{4} << 30;
inline constexpr size_t kDefaultProcesses = 8192;

struct Limits {
  std::optional<absl::Duration> timeout;
  std::optional<size_t> concurrent;    // For each caller.
  std::optional<absl::Duration> idle;  // Of a named sandbox.
  std::optional<uint64_t> tmp_bytes;   // For each file system in memory.
  // For each sandbox, through a cgroup.
  std::optional<uint64_t> memory_bytes;
  std::optional<double> cpus;
  std::optional<size_t> processes;
  bool operator==(const Limits&) const = default;
};

struct Backend {
  enum class Type { kLocal, kSsh, kContainer };
  Type type = Type::kLocal;
  std::string user;  // Empty: the worker's.
  std::string cwd;   // On the remote machine or in the container. May be empty.
  // For ssh.
  std::string host;  // In lower case, and without brackets.
  int port = 22;
  std::string identity;                // A host path, or empty.
  std::optional<Strings> known_hosts;  // Host paths. Unset: ~/.ssh/known_hosts.
  // For a container.
  std::string engine;  // "podman", "docker", or the host path of either.
  std::string image;
  bool operator==(const Backend&) const = default;
};

// A user or a group.
struct Approver {
  std::string name;  // As it was written, which may be the number.
  uint32_t id = 0;
  bool operator==(const Approver&) const = default;
};

// Who may answer a profile's questions. With none, the broker's owner.
struct Approvers {
  std::vector<Approver> users;
  std::vector<Approver> groups;
  bool operator==(const Approvers&) const = default;
  bool empty() const { return users.empty() && groups.empty(); }
};

// Where the keys of a profile were written. Moving a key changes no profile.
class Origins {
 public:
  struct Place {
    std::string profile;
    std::string file;
    int line = 0;
  };

  // `lines` has the keys that the table at `table` writes, such as "env" and "env.allow".
  void Add(Place table, std::map<std::string, int> lines);

  // Of the key that is in force, or of the profile's own table for "". Unset for a default.
  std::optional<Place> Find(const std::string& key) const;

  bool operator==(const Origins&) const { return true; }

 private:
  struct Table;
  std::shared_ptr<const Table> nearest_;
};

struct Profile {
  std::string name;
  std::string description;
  std::optional<std::vector<Strings>> commands;  // Unset: any command.
  Strings may_spawn;                             // Names, or patterns with "*".
  std::optional<Account> run_as;                 // Never root.
  Env env;
  std::map<std::string, SecretSource> secrets;
  SshAgent ssh_agent;
  Workspace workspace;
  Git git;
  Filesystem filesystem;
  Network network;
  Syscalls syscalls;
  Limits limits;
  Backend backend;
  bool ask = false;  // Each spawn needs approval.
  Approvers approvers;
  std::map<std::string, std::string> accept;  // Why a finding is accepted, by its id.
  Origins origins;
  bool operator==(const Profile&) const = default;
};

inline constexpr size_t kDefaultSpawnsPerCaller = 1024;

// One [[callers]] table. It matches a caller that has one of its users or one of its groups.
struct CallerRule {
  std::vector<uid_t> users;
  std::vector<gid_t> groups;
  Strings profiles;  // Names, or patterns with "*".
  // Running spawns for each caller, with their descendants. Of those set, the largest counts.
  std::optional<size_t> concurrent;
  // For reports: `users` and `groups` as they were written, and the line of the main file.
  Strings user_names;
  Strings group_names;
  int line = 0;
};

struct SourceFile {
  std::string path;  // Absolute.
  std::string text;
  std::string blanked;  // The text, with each value that looks like a credential replaced.
  bool operator==(const SourceFile&) const = default;
};

struct Policy {
  // Unset if the policy has no [[callers]]. `callers = []` is set, and grants nothing.
  std::optional<std::vector<CallerRule>> callers;
  std::map<std::string, Profile> profiles;
  std::vector<SourceFile> files;  // The main file first. Empty for the built-in policy.
  std::string hash;               // SHA-256, in hexadecimal, of the files' blanked texts.
  Strings include_patterns;       // Absolute.
  // Filled in by the broker: the groups that users have left. Their processes keep a group, but no
  // rule matches them by it.
  std::set<std::pair<uid_t, gid_t>> departures;
};

}  // namespace spawnd::policy
