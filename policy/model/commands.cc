#include "policy/model/commands.h"

#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

// To git push, a leading "+" forces, a ":" names another ref or deletes one, and a "*" is many.
bool IsPlainRef(const std::string& name) {
  const auto odd = [](unsigned char c) { return c <= ' ' || c == 0x7f; };
  return !name.empty() && !absl::StrContains("-+/.", name[0]) && absl::c_none_of(name, odd) &&
         name.find_first_of(":~^?*[\\") == name.npos && !absl::StrContains(name, "..") &&
         !absl::StrContains(name, "@{");
}

bool WordMatches(const std::string& word, const std::string& argument) {
  if (word == "{ref}") return IsPlainRef(argument);
  return word == "*" ? !argument.starts_with('-') : word == argument;
}

// Only the latest "..." is ever given more arguments: whatever an earlier one could take, it can
// take too. So each argument is compared at most once with each word.
bool MatchesPattern(const Strings& pattern, const Strings& argv) {
  size_t word = 0;
  size_t argument = 0;
  std::optional<size_t> retry_word;
  size_t retry_argument = 0;
  while (argument < argv.size()) {
    if (word < pattern.size() && pattern[word] == "...") {
      retry_word = ++word;
      retry_argument = argument;
    } else if (word < pattern.size() && WordMatches(pattern[word], argv[argument])) {
      ++word;
      ++argument;
    } else if (retry_word) {
      word = *retry_word;
      argument = ++retry_argument;
    } else {
      return false;
    }
  }
  while (word < pattern.size() && pattern[word] == "...") ++word;
  return word == pattern.size();
}

}  // namespace

absl::Status CheckCommand(const Profile& profile, const Strings& argv) {
  if (!profile.commands) return absl::OkStatus();
  for (const Strings& pattern : *profile.commands) {
    if (MatchesPattern(pattern, argv)) return absl::OkStatus();
  }
  // Later arguments may be secret.
  return Refuse(reason::kCommandNotAllowed, "profile ", Quoted(profile.name), " may not run ",
                Quoted(argv.empty() ? "" : argv[0]), argv.size() > 1 ? " with these arguments" : "",
                "; add a pattern for it to profiles.", profile.name, ".commands");
}

}  // namespace spawnd::policy
