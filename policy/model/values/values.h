#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "policy/model/parse/document.h"
#include "policy/model/policy.h"

// Readers for the kinds of value that a policy holds. One that returns nothing has reported why.
// None quotes the value: a secret may have been pasted in the wrong place.
namespace spawnd::policy {

template <typename T>
std::vector<T> ListOf(const Value& list, std::optional<T> (*read)(const Value&)) {
  std::vector<T> result;
  for (const Value& item : list.Items()) {
    if (std::optional<T> value = read(item)) result.push_back(*std::move(value));
  }
  return result;
}

std::optional<std::string> NonEmptyString(const Value& value);
std::optional<size_t> Count(const Value& value);  // Positive.
std::optional<absl::Duration> Duration(const Value& value);

// A host path as policy.h describes it. A relative one starts at the directory of its file.
std::optional<std::string> HostPath(const Value& value);
std::optional<std::string> SearchPathEntry(const Value& value);
std::optional<std::string> HiddenHostPath(const Value& value);
std::optional<std::string> WorkspacePath(const Value& value);

// Where `text`, which is `value` or its key, lies in a sandbox: see Grant::to.
std::optional<std::string> SandboxPath(const Value& value, const std::string& text);

// Whether the key of `entry` may name a variable.
bool CheckVariableKey(const Value& entry);
std::optional<std::string> VariablePattern(const Value& value);

std::optional<Strings> CommandPattern(const Value& value);
std::optional<Strings> SecretCommand(const Value& value);
std::optional<std::string> CredentialName(const Value& value);

std::optional<std::string> AllowedSyscall(const Value& value);
std::optional<std::string> DeniedSyscall(const Value& value);

}  // namespace spawnd::policy
