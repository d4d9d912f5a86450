#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "helpers/proxy/text/message.h"

// Where a request has placeholders, and where it has other credentials.
namespace spawnd::proxy {

struct Placeholder {
  size_t at;
  size_t size;
  std::string id;
};

// All that have the form of one, whoever's they are.
std::vector<Placeholder> PlaceholdersIn(absl::string_view text);

// In one pass, so that a real value is never searched. One for which `value_of` has none stays.
std::string Swapped(absl::string_view text,
                    absl::FunctionRef<std::optional<std::string>(const std::string& id)> value_of);

// Whether a header's or a query parameter's name says that it holds a credential.
bool IsCredentialHeader(absl::string_view name);
bool IsCredentialParameter(absl::string_view name, absl::string_view value);

// USER:PASSWORD, if the field has Basic credentials.
std::optional<std::string> BasicCredentials(const Field& field);

// Whether the field has one placeholder and nothing that could be a second credential.
bool HoldsOnlyPlaceholder(const Field& field);

}  // namespace spawnd::proxy
