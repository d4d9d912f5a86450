#include "base/placeholder.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace spawnd {

std::string_view PublicPart(std::string_view value) {
  const auto in_jwt = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (value.starts_with("eyJ") && std::ranges::count(value, '.') == 2 &&
      value.substr(value.find('.')).starts_with(".eyJ") && std::ranges::all_of(value, in_jwt)) {
    return value.substr(0, value.rfind('.') + 1);
  }
  for (const std::string_view prefix : kPublicPrefixes) {
    if (value.starts_with(prefix)) return prefix;
  }
  return {};
}

std::string MakePlaceholder(std::string_view value, std::string_view id) {
  std::string text(PublicPart(value));
  if (text.starts_with("eyJ")) text.replace(0, text.find('.') + 1, kPlaceholderJwtHead);
  return text.append(text.empty() ? kPlainPlaceholder : kPlaceholderMark).append(id);
}

bool IsPlaceholderText(std::string_view text) {
  text.remove_suffix(std::min(text.size(), kPlaceholderIdDigits));
  return text.ends_with(kPlainPlaceholder) || text.ends_with(kPlaceholderMark);
}

std::string MakeAwsKeyId(std::string_view id) {
  // AWS's own have 20 characters.
  return std::string(kAwsKeyMark) + absl::AsciiStrToUpper(std::string(id.substr(id.size() - 10)));
}

}  // namespace spawnd
