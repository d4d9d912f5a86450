#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "policy/model/keys/key.h"
#include "policy/model/parse/document.h"
#include "policy/model/parse/names.h"
#include "policy/model/routes.h"

// Readers for the kinds of value that a policy holds. One that returns nothing has reported why.
// None quotes the value: a secret may have been pasted in the wrong place.
namespace spawnd::policy {

// What a reader may need besides the value.
struct Reading {
  Names& names;
  const Value& table;         // The one that holds the key.
  const std::string& secret;  // For a key of one: its name in Profile::secrets.
};

template <typename T>
std::vector<T> ListOf(const Value& list, std::optional<T> (*read)(const Value&)) {
  std::vector<T> result;
  for (const Value& item : list.Items()) {
    if (std::optional<T> value = read(item)) result.push_back(*std::move(value));
  }
  return result;
}

// The reader of a list, from that of its entries.
template <auto read>
auto Each(const Value& list) {
  return ListOf(list, read);
}

// Whether `text` has only letters, digits and `others`, and at least one.
bool IsWord(absl::string_view text, absl::string_view others);

// The index of the one of `words` that the value is.
std::optional<int> Choice(const Value& value, std::span<const char* const> words);

std::optional<bool> Flag(const Value& value);
// Words for people, which stay out of the archive if they hold a token.
std::optional<std::string> Remark(const Value& value);
std::optional<std::string> NonEmptyString(const Value& value);
std::optional<std::string> GitSettings(const Value& value);
std::optional<std::string> GitIdentity(const Value& value);  // A name or an address, or "".
std::optional<size_t> Count(const Value& value);             // Positive.
std::optional<absl::Duration> Duration(const Value& value);

// A host path as policy.h describes it. A relative one starts at the directory of its file.
std::optional<std::string> HostPath(const Value& value);
std::optional<std::string> SearchPathEntry(const Value& value);
std::optional<std::string> HiddenHostPath(const Value& value);
std::optional<std::string> WorkspacePath(const Value& value);
std::optional<std::string> WorkspacePattern(const Value& value);  // For PathMatches().

// Where `text`, which is `value` or its key, lies in a sandbox: see Grant::to.
std::optional<std::string> SandboxPath(const Value& value, const std::string& text);

std::optional<Grant> ReadGrant(const Value& value);
std::optional<Lifetime> ReadLifetime(const Value& value);

// Each of these adds the entries of `table` to those that were inherited.
void ReadHomeFiles(const Value& table, std::vector<Grant>& files);
void ReadLiterals(const Value& table, std::map<std::string, std::string>& variables);
void ReadAcceptances(const Value& table, std::map<std::string, std::string>& reasons);

Strings SpawnedProfiles(const Value& list, const Reading& reading);
Strings SharingProfiles(const Value& list, const Reading& reading);
std::optional<Account> RunAs(const Value& value, const Reading& reading);

// Whether the key of `entry` may name a variable.
bool CheckVariableKey(const Value& entry);
std::optional<std::string> VariablePattern(const Value& value);

std::optional<Strings> CommandPattern(const Value& value);
std::optional<Strings> SecretCommand(const Value& value);
std::optional<std::string> CredentialName(const Value& value);

std::optional<std::string> AllowedSyscall(const Value& value);
std::optional<std::string> DeniedSyscall(const Value& value);

// In agent_values.cc.
SshAgent::Mode AgentMode(const Value& value, const Reading& reading);
void ReadAgentKeys(const Value& list, SshAgent& agent);  // Its fingerprints and key files.
std::optional<Login> AgentLogin(const Value& value);
std::optional<std::string> SignatureNamespace(const Value& value);

// In network_values.cc.
std::optional<HostRule> ParseRoute(absl::string_view text);  // A host's rule, *[:PORT] or a range.
Network::Mode NetworkMode(const Value& value);
std::optional<HostRule> AllowedHost(const Value& value);
std::optional<HostRule> NetworkEntry(const Value& value);
std::vector<HostRule> SecretHosts(const Value& list);
std::vector<int> LocalPorts(const Value& list);
std::optional<PortRange> PublishedPorts(const Value& value);
std::optional<std::string> PortAudience(const Value& value);
std::optional<UpstreamProxy> Upstream(const Value& value);  // Nothing for "", which is no fault.

// In request_values.cc.
Strings RequestRules(const Value& list);
Strings Repositories(const Value& list);
RefsByRepository PushRules(const Value& table);
std::optional<std::string> SwapPlace(const Value& value);
std::optional<Url> TokenUrl(const Value& value);

// In ask_values.cc.
Strings AskedRequests(const Value& list);
std::vector<Approver> ApprovingUsers(const Value& list, const Reading& reading);
std::vector<Approver> ApprovingGroups(const Value& list, const Reading& reading);
// Each gives a message for each entry that would not be asked in full.
Strings UnaskedHosts(const Profile& profile);
Strings UnaskedUses(const SecretSource& secret);

// In limit_values.cc.
std::optional<uint64_t> MemoryLimit(const Value& value);  // In bytes.
std::optional<double> CpuLimit(const Value& value);
std::optional<size_t> ProcessLimit(const Value& value);

// In backend_values.cc.
std::optional<Backend::Type> BackendType(const Value& value);
std::optional<std::string> BackendUser(const Value& value);
std::optional<std::string> RemoteHost(const Value& value);
std::optional<int> Port(const Value& value);
Strings OneOrMoreHostPaths(const Value& value);
std::optional<std::string> Engine(const Value& value);
std::optional<std::string> Image(const Value& value);
// Checks that `table` has the keys of its type and no others, and fills in defaults.
void CompleteBackend(const Value& table, Backend& backend);

// Whether a secret's `command` has the value itself among its arguments.
bool EchoesItsArguments(const Strings& command);

}  // namespace spawnd::policy
