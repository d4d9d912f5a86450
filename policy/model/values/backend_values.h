#pragma once

#include <optional>
#include <string>

#include "policy/model/parse/document.h"
#include "policy/model/policy.h"

// Readers for the `backend` table, in the manner of values.h. These values become arguments of ssh
// or an engine, so none may look like an option.
namespace spawnd::policy {

std::optional<std::string> BackendUser(const Value& value);
std::optional<std::string> RemoteHost(const Value& value);
std::optional<int> Port(const Value& value);
Strings OneOrMoreHostPaths(const Value& value);
std::optional<std::string> Engine(const Value& value);
std::optional<std::string> Image(const Value& value);

// Checks that `table` has the keys of its type and no others, and fills in defaults.
void CompleteBackend(const Value& table, Backend& backend);

}  // namespace spawnd::policy
