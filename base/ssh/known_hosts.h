#pragma once

#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/digest/digest.h"

// How a line of known_hosts names its hosts, as sshd(8) describes it.
namespace spawnd {

// "host", or "[host]:port" off port 22.
inline std::string KnownHostsName(absl::string_view host, uint32_t port) {
  return port == 22 ? std::string(host) : absl::StrCat("[", host, "]:", port);
}

// "*" is any run of characters and "?" is any one. `name` is in lower case.
inline bool HostPatternMatches(absl::string_view pattern, absl::string_view name) {
  // Only the latest star ever needs to take more.
  size_t after_star = 0;
  size_t star_end = 0;
  size_t at = 0;
  for (size_t i = 0; i < name.size();) {
    if (at < pattern.size() && pattern[at] == '*') {
      after_star = ++at;
      star_end = i;
    } else if (at < pattern.size() &&
               (pattern[at] == '?' || absl::ascii_tolower(pattern[at]) == name[i])) {
      ++at;
      ++i;
    } else if (after_star != 0) {
      at = after_star;
      i = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', at) == absl::string_view::npos;
}

// `hosts` is a line's list of patterns, or "|1|SALT|HASH". `name` is in lower case.
inline bool HostsMatch(absl::string_view hosts, absl::string_view name) {
  if (absl::ConsumePrefix(&hosts, "|1|")) {
    constexpr size_t kSaltBytes = 20;
    const std::vector<absl::string_view> parts = absl::StrSplit(hosts, '|');
    std::string salt;
    return parts.size() == 2 && absl::Base64Unescape(parts[0], &salt) &&
           salt.size() == kSaltBytes && absl::Base64Escape(HmacSha1(salt, name)) == parts[1];
  }
  bool matched = false;
  for (absl::string_view pattern : absl::StrSplit(hosts, ',')) {
    const bool negated = absl::ConsumePrefix(&pattern, "!");
    if (!HostPatternMatches(pattern, name)) continue;
    if (negated) return false;
    matched = true;
  }
  return matched;
}

}  // namespace spawnd
