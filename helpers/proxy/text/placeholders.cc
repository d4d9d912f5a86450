#include "helpers/proxy/text/placeholders.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/placeholder.h"
#include "policy/requests/url.h"

namespace spawnd::proxy {
namespace {

bool IsAmong(absl::string_view word, absl::string_view list) {
  const std::vector<absl::string_view> words = absl::StrSplit(list, ' ');
  return absl::c_linear_search(words, word);
}

// How much of the end of `before` belongs to a placeholder whose mark comes next. 0: it is none.
size_t PrefixSize(std::string_view before) {
  size_t longest = 0;
  for (const std::string_view prefix : kPublicPrefixes) {
    if (before.ends_with(prefix)) longest = std::max(longest, prefix.size());
  }
  if (longest != 0 || !before.ends_with('.')) return longest;
  size_t claims = before.size() - 1;
  while (claims > 0 && (absl::ascii_isalnum(before[claims - 1]) || before[claims - 1] == '-' ||
                        before[claims - 1] == '_'))
    --claims;
  return before.substr(0, claims).ends_with(kPlaceholderJwtHead)
             ? before.size() - claims + kPlaceholderJwtHead.size()
             : 0;
}

}  // namespace

std::vector<Placeholder> PlaceholdersIn(absl::string_view bytes) {
  const std::string_view text(bytes.data(), bytes.size());
  std::vector<Placeholder> found;
  size_t used = 0;
  for (size_t at = text.find(kPlaceholderMark); at != text.npos;
       at = text.find(kPlaceholderMark, std::max(at + 1, used))) {
    const bool plain = text.substr(at).starts_with(kPlainPlaceholder);
    const size_t digits = at + (plain ? kPlainPlaceholder : kPlaceholderMark).size();
    const std::string id(text.substr(digits, kPlaceholderIdDigits));
    if (id.size() != kPlaceholderIdDigits || id.find_first_not_of("0123456789abcdef") != id.npos)
      continue;
    const size_t prefix = plain ? 0 : PrefixSize(text.substr(used, at - used));
    if (!plain && prefix == 0) continue;
    used = digits + id.size();
    found.push_back({at - prefix, used - at + prefix, id});
  }
  return found;
}

std::string Swapped(absl::string_view text,
                    absl::FunctionRef<std::optional<std::string>(const std::string& id)> value_of) {
  std::string result;
  size_t used = 0;
  for (const Placeholder& one : PlaceholdersIn(text)) {
    const std::optional<std::string> value = value_of(one.id);
    if (!value) continue;
    result.append(&text[used], one.at - used).append(*value);
    used = one.at + one.size;
    if (result.size() > text.size() + kMaxHeadBytes)
      throw Refusal(431, "with its placeholders swapped, this request has grown by over 64 KiB.");
  }
  return result.append(text.data() + used, text.size() - used);
}

bool IsCredentialHeader(absl::string_view name) {
  // Servers store and show these, and some are in every request.
  constexpr char kOtherKinds[] =
      "idempotency websocket public cache partition routing continuation page encryption surrogate "
      "consistency meta metadata tag tags";
  constexpr char kAbout[] = "id name type version ttl seconds user email md5 region url expires";
  constexpr char kWords[] =
      "auth authorization authentication cookie key pat jwt bearer credential credentials passwd";
  const std::string lower = absl::AsciiStrToLower(name);
  const std::vector<std::string> words = absl::StrSplit(absl::StripPrefix(lower, "grpc-metadata-"),
                                                        absl::ByAnyChar("-_."), absl::SkipEmpty());
  const auto other_kind = [&](const std::string& word) { return IsAmong(word, kOtherKinds); };
  const auto names_one = [&](const std::string& word) {
    return IsAmong(word, kWords) || word.ends_with("token") || word.ends_with("secret") ||
           word.ends_with("password") || word.ends_with("apikey") || word.ends_with("accesskey");
  };
  return absl::c_any_of(words, names_one) && absl::c_none_of(words, other_kind) &&
         !IsAmong(words.back(), kAbout);
}

bool IsCredentialParameter(absl::string_view name, absl::string_view value) {
  // These two also name pages and objects, so the value must look like Google's or Gitea's.
  if (name == "key") return absl::StartsWith(value, "AIza");
  if (name == "token") return value.size() == 40 && absl::c_all_of(value, absl::ascii_isxdigit);
  return IsAmong(requests::Folded(name),
                 "accesstoken apikey apitoken authtoken awsaccesskeyid clientsecret jobtoken "
                 "oauthtoken privatetoken xamzcredential xgoogcredential");
}

std::optional<std::string> BasicCredentials(const Field& field) {
  constexpr absl::string_view kScheme = "Basic ";
  std::string credentials;
  if (!field.Is("Authorization") || !absl::StartsWithIgnoreCase(field.value, kScheme) ||
      !absl::Base64Unescape(absl::StripAsciiWhitespace(field.value.substr(kScheme.size())),
                            &credentials)) {
    return std::nullopt;
  }
  return credentials;
}

bool HoldsOnlyPlaceholder(const Field& field) {
  // "x-access-token" and "gitlab-ci-token" are shorter, and tokens are longer.
  constexpr size_t kLongestLabel = 19;
  const std::optional<std::string> basic = BasicCredentials(field);
  const absl::string_view text = basic ? *basic : field.value;
  const std::vector<Placeholder> found = PlaceholdersIn(text);
  if (found.size() != 1) return false;
  const absl::string_view before = text.substr(0, found[0].at);
  const absl::string_view after = text.substr(found[0].at + found[0].size);
  if (basic && before.empty())
    return after.empty() || (after[0] == ':' && after.size() <= kLongestLabel + 1);
  if (basic) {
    // Or words, as in "gitlab+deploy-token-12345".
    const std::vector<absl::string_view> words = absl::StrSplit(before, absl::ByAnyChar("-+_.:"));
    const auto is_plain = [](absl::string_view word) {
      return word.size() <= kLongestLabel && (absl::c_all_of(word, absl::ascii_islower) ||
                                              absl::c_all_of(word, absl::ascii_isdigit));
    };
    return after.empty() && before.find(':') == before.size() - 1 &&
           (before.size() <= kLongestLabel + 1 || absl::StrContains(before, '@') ||
            absl::c_all_of(words, is_plain));
  }
  // A scheme and a name, as in: Token token="...".
  const std::vector<absl::string_view> labels =
      absl::StrSplit(before, absl::ByAnyChar(" =:\""), absl::SkipEmpty());
  const auto is_label = [](absl::string_view word) {
    return word.size() <= kLongestLabel && word.find_first_of(",;") == word.npos;
  };
  return (after.empty() || after == "\"") && labels.size() <= 2 && absl::c_all_of(labels, is_label);
}

}  // namespace spawnd::proxy
