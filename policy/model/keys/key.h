#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <variant>

#include "policy/model/backends.h"
#include "policy/model/policy.h"

// The columns of the table of keys, and the ways to walk it. The rows are in rows.h.
namespace spawnd::policy {

class Comparison;

// The value of a key in one profile. Whatever visits it must handle each type, or fail to compile.
using Field = std::variant<
    const bool*, const int*, const std::string*, const Strings*, const std::optional<Strings>*,
    const std::optional<std::vector<Strings>>*, const std::optional<absl::Duration>*,
    const std::optional<size_t>*, const std::optional<double>*, const std::optional<Account>*,
    const std::optional<UpstreamProxy>*, const std::optional<std::vector<Login>>*,
    const std::vector<int>*, const std::vector<PortRange>*, const std::vector<HostRule>*,
    const std::vector<Grant>*, const std::map<std::string, std::string>*,
    const std::map<std::string, SecretSource>*, const SshAgent*, const SshAgent::Mode*,
    const Network::Mode*, const Lifetime*, const Backend::Type*, const std::optional<bool>*,
    const std::optional<Url>*, const std::optional<RefsByRepository>*, const RefsByRepository*,
    const std::vector<Approver>*>;

// What the host paths in a key's value are for. In each of them "~" is expanded.
struct PathRole {
  enum Kind {
    kNone,
    kHidden,
    kRoot,      // Of workspaces.
    kReadable,  // A grant.
    kWritable,  // A grant.
    kCopied,    // Into the sandbox.
    // The rest are protected paths. No worker may reach these:
    kSocket,
    kSecret,
    kEnvFile,  // Except in a workspace of its own profile.
    // No worker may change these:
    kTrusted,
    kProgram,  // The first word alone, and only if it is a path.
  };
  Kind kind;
  const char* holds;  // For a protected path: completes "which holds ...".

  // Whether the files' content has a say in what a worker gets.
  bool is_source() const { return kind == kSecret || kind == kEnvFile || kind == kTrusted; }
};

// What a running spawn loses when the key narrows. If it loses several, the first is named.
enum class Loses {
  kUser,
  kBackend,
  kCommand,
  kSecrets,
  kVariables,
  kAgent,
  kWorkspace,
  kFiles,
  kProtectedPath,
  kNetwork,
  kSystemCalls,
  kTimeout,
  kResources,
  kNothing,  // The key counts only as a spawn starts.
};

// The backends that can enforce a key. For a key of `backend` itself, those that take it.
class Support {
 public:
  constexpr Support(std::initializer_list<Backend::Type> types, const char* fix) : fix_(fix) {
    for (const Backend::Type type : types) bits_ |= 1U << static_cast<int>(type);
  }
  bool Has(Backend::Type type) const { return (bits_ >> static_cast<int>(type) & 1) != 0; }
  const char* fix() const { return fix_; }  // For a profile that sets the key on another backend.

 private:
  unsigned bits_ = 0;
  const char* fix_;
};

// Whether a reload changes the key for workers that are running: see live.h.
enum class Applies {
  kAtStart,
  kLive,
  kIfNarrowed,
  kToPlaceholder,  // Live for a secret that has `hosts`.
};

// How `explain` and Describe show the key.
struct Display {
  const char* if_unset;  // What having no value means. Null: `explain` leaves the key out.
  const char* field;     // Its name in the protocol's Profile: "" for the key's own, null for none.
};

// Stands for a row's reader, which only the parser is compiled with.
struct ReadByParser {};

// One row. Every column must be given.
struct Key {
  // `member` finds the value; `secret` names the secret, for a key of one.
  // `reader` returns the value, or an optional one, or takes the inherited one to change.
  // `widens` reports to a Comparison what its second value gives and its first does not.
  // `when` says whether the profile's modes leave the key in use.
  template <typename T, typename Widens>
  requires std::is_invocable_v<Widens, Comparison&, const T&, const T&> Key(
      const char* key, T& (*member)(Profile&, const std::string& secret), ReadByParser /*reader*/,
      PathRole role, Widens widens, Loses what, Support support, Applies live,
      bool (*when)(const Profile&), Display how)
      : name(key),
        paths(role),
        loses(what),
        backends(support),
        applies(live),
        in_use(when),
        shown(how),
        field([member](const Profile& profile, const std::string& secret) -> Field {
          return &member(const_cast<Profile&>(profile), secret);
        }),

        compare([widens](Comparison& comparison, Field had, Field has) {
          widens(comparison, *std::get<const T*>(had), *std::get<const T*>(has));
        }) {}

  // The table that holds it, such as "env" or "secrets.*", or "" for the profile's own.
  absl::string_view table() const;
  absl::string_view last_part() const { return name.substr(name.rfind('.') + 1); }

  // Set for a key of which each secret of that kind has its own.
  std::optional<SecretSource::Kind> secret_kind() const;

  absl::string_view name;  // Dotted. "*" stands for a secret's name.
  PathRole paths;
  Loses loses;
  Support backends;
  Applies applies;
  bool (*in_use)(const Profile&);
  Display shown;
  std::function<Field(const Profile&, const std::string& secret)> field;

  std::function<void(Comparison&, Field had, Field has)> compare;
};

// In the order of docs/policy.md.
std::span<const Key> Keys();

// In the order of SecretSource::Kind.
inline constexpr const char* kSecretTables[] = {"secrets.*", "logins.*", "aws"};

// One key of one profile, which must outlive it.
struct Slot {
  const Key& key;
  const Profile& profile;
  const std::string& secret;  // Empty unless the key is one of a secret's.

  std::string Name() const;  // With the secret's name for "*".
  Field Get() const { return key.field(profile, secret); }
  bool IsDefault() const;
  // False if the profile's modes leave it unused, or it belongs to another type of backend.
  bool InForce() const;
  // Those in its value, if it has a path role. None is empty.
  std::vector<const std::string*> Paths() const;
};

// Every key of `profile` in the table's order, with those of each of its secrets.
std::vector<Slot> SlotsOf(const Profile& profile);

// The words for the values of each choice, in the order of its enum.
inline constexpr const char* kAgentModes[] = {"off", "forward", "filter"};
inline constexpr const char* kNetworkModes[] = {"none", "proxy", "host"};
inline constexpr const char* kLifetimes[] = {"private", "profile"};

// One value or entry as a policy would write it, without quotes or credentials.
inline std::string ToText(const std::string& text) { return text; }
inline std::string ToText(const HostRule& rule) { return rule.ToString(); }
inline std::string ToText(const Login& login) { return login.ToString(); }
inline std::string ToText(const Account& account) { return account.name; }
inline std::string ToText(const Approver& approver) { return approver.name; }
inline std::string ToText(absl::Duration duration) { return absl::FormatDuration(duration); }
inline std::string ToText(SshAgent::Mode mode) { return kAgentModes[static_cast<int>(mode)]; }
inline std::string ToText(Network::Mode mode) { return kNetworkModes[static_cast<int>(mode)]; }
inline std::string ToText(Lifetime lifetime) { return kLifetimes[static_cast<int>(lifetime)]; }
inline std::string ToText(Backend::Type type) { return kBackends[static_cast<int>(type)].name; }
std::string ToText(const PortRange& range);
std::string ToText(const UpstreamProxy& proxy);
std::string ToText(const Url& url);

// The value of ssh_agent.keys: the fingerprints, then the files.
Strings KeysOf(const SshAgent& agent);

// "file:PATH", "credential:NAME", "command:PROGRAM", "login:URL" or "caller". Arguments are left
// out: they can hold a credential of their own.
std::string SourceOf(const SecretSource& secret);

}  // namespace spawnd::policy
