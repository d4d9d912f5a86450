#include "client/cli/allow/registry_url.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "policy/model/credentials.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::cli {
namespace {

// Some registries take a token as a step of the path.
bool MayHoldToken(const std::string& path) {
  constexpr size_t kShortestToken = 16;
  const auto is_odd = [](absl::string_view step) {
    size_t run = 0;
    size_t longest = 0;
    for (const char c : step)
      longest = std::max(longest, run = absl::ascii_isalnum(c) ? run + 1 : 0);
    const bool digits = absl::c_any_of(step, absl::ascii_isdigit);
    const bool mixed =
        absl::c_any_of(step, absl::ascii_isupper) && absl::c_any_of(step, absl::ascii_islower);
    const bool uuid = step.size() >= 32 && absl::c_all_of(step, [](char c) {
                        return absl::ascii_isxdigit(c) || c == '-';
                      });
    return uuid || (longest >= kShortestToken && (digits || mixed)) ||
           (step.size() >= kShortestToken && digits && mixed);
  };
  const std::vector<absl::string_view> steps = absl::StrSplit(path, '/');
  return absl::c_any_of(steps, [&](absl::string_view step) {
    return is_odd(step) || policy::BlankTokens(step) != step;
  });
}

}  // namespace

std::optional<RegistryUrl> ParseRegistryUrl(absl::string_view text) {
  constexpr size_t kAbsent = absl::string_view::npos;
  const size_t colon = text.find("://");
  const std::string scheme = absl::AsciiStrToLower(text.substr(0, colon));
  const std::string protocol = scheme.substr(scheme.rfind('+') + 1);
  if (colon == kAbsent || !policy::IsWord(scheme, "+") ||
      (protocol != "http" && protocol != "https")) {
    return std::nullopt;
  }
  text.remove_prefix(colon + 3);
  absl::string_view authority = text.substr(0, text.find_first_of("/?#"));
  const absl::string_view rest = text.substr(authority.size());
  const size_t at = authority.rfind('@');
  if (at != kAbsent) authority.remove_prefix(at + 1);
  // Unless it starts a scope's name, a later "@" ends a password that has a slash in it.
  if (const size_t later = rest.rfind('@'); later != kAbsent && rest[later - 1] != '/') {
    return std::nullopt;
  }
  const std::optional<policy::HostRule> host = policy::ParseHostRule(authority);
  if (!host || host->wildcard) return std::nullopt;
  const std::string path(rest.substr(0, rest.find_first_of("?#")));
  RegistryUrl url = {.host = *host, .had_credential = at != kAbsent || path.size() < rest.size()};
  // These characters mean nothing in any of the settings' formats.
  if (policy::IsWord("/" + path, "/._~%@+:-") && !MayHoldToken(path)) {
    url.clean = absl::StrCat(scheme, "://", host->ToString(), path);
  }
  if (url.host.port == 80 || url.host.port == 443) url.host.port = 0;
  return url;
}

}  // namespace spawnd::cli
