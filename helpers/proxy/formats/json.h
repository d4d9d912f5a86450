#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace spawnd::proxy {

using Json = nlohmann::json;

// Unset if it is malformed, is nested over 64 deep, or repeats a key, which parsers differ on.
std::optional<Json> ParseJson(absl::string_view text);

// Null if there is none.
const Json& Member(const Json& object, const std::string& key);
// "" unless it is a string.
std::string TextOf(const Json& object, const std::string& key);

}  // namespace spawnd::proxy
