#include "policy/model/credentials.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/placeholder.h"

namespace spawnd::policy {
namespace {

bool IsWordIn(absl::string_view word, absl::string_view list) {
  const std::vector<absl::string_view> words = absl::StrSplit(list, ' ');
  return absl::c_linear_search(words, word);
}

bool HasKnownPrefix(absl::string_view word) {
  constexpr size_t kShortest = 16;
  const bool known = !PublicPart({word.data(), word.size()}).empty() ||
                     IsWordIn(word.substr(0, 4), "AKIA ASIA") || absl::StartsWith(word, "eyJ");
  // Not a name such as npm_config_registry.
  const bool plain = absl::c_none_of(
      word, [](char c) { return absl::ascii_isdigit(c) || absl::ascii_isupper(c); });
  return word.size() >= kShortest && !plain && known;
}

// Names and versions seldom run this long while changing between letters and digits so often.
bool IsRandom(absl::string_view word) {
  constexpr size_t kShortest = 24;
  constexpr int kFewestChanges = 6;
  for (const absl::string_view run : absl::StrSplit(word, absl::ByAnyChar("-_"))) {
    int changes = 0;
    for (size_t i = 1; i < run.size(); ++i) {
      if (absl::ascii_isdigit(run[i]) != absl::ascii_isdigit(run[i - 1])) ++changes;
    }
    if (run.size() >= kShortest && changes >= kFewestChanges) return true;
  }
  return false;
}

bool HasPasswordInUrl(absl::string_view text) {
  const size_t scheme = text.find("://");
  if (scheme == absl::string_view::npos) return false;
  text.remove_prefix(scheme + 3);
  text = text.substr(0, text.find_first_of("/ "));
  return absl::StrContains(text, '@') && text.find(':') < text.rfind('@');
}

}  // namespace

bool IsCredentialName(absl::string_view name) {
  const Strings parts =
      absl::StrSplit(absl::AsciiStrToUpper(name), absl::ByAnyChar("_-"), absl::SkipEmpty());
  if (parts.empty() ||
      IsWordIn(parts.back(),
               "FILE PATH DIR URL URI HOST NAME ID TYPE TTL LIMIT HELPER COMMAND CMD")) {
    return false;
  }
  return (parts.back() == "KEY" && parts.size() > 1 && !absl::c_linear_search(parts, "PUBLIC")) ||
         absl::c_any_of(parts, [](const std::string& part) {
           return IsWordIn(part,
                           "PAT PASS PASSWD PASSPHRASE APIKEY CREDENTIALS CREDENTIAL COOKIE") ||
                  part.ends_with("TOKEN") || part.ends_with("SECRET") || part.ends_with("PASSWORD");
         });
}

bool MayDependOnProfile(const SecretSource& secret) {
  constexpr char kStores[] =
      "age aws az base64 bw cat doppler echo gcloud gh glab gopass gpg head keyring op pass "
      "passage printf rbw secret-tool sops systemd-creds vault";
  const auto reads_it = [](const std::string& word) { return absl::StrContains(word, "SPAWND_"); };
  return secret.token_url || absl::c_any_of(secret.command, reads_it) ||
         (!secret.command.empty() && !IsWordIn(Basename(secret.command[0]), kStores));
}

bool HoldsToken(absl::string_view text) {
  if (absl::StrContains(text, "PRIVATE KEY-----") || HasPasswordInUrl(text)) return true;
  // A path may well hold a hash.
  const bool path = absl::StartsWith(text, "/") || absl::StartsWith(text, "~/");
  if (path && text.find_first_of(" \t\n") == absl::string_view::npos) return false;
  for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \t\n=:,;&?\"'.@"))) {
    if (HasKnownPrefix(word) || IsRandom(word)) return true;
  }
  return false;
}

bool IsLiteralCredential(absl::string_view name, absl::string_view value) {
  if (value == kBlank) return true;  // In an archived policy.
  // Shorter ones are switches and counts.
  constexpr size_t kShortest = 6;
  const absl::string_view last = name.substr(name.rfind('_') + 1);
  const bool hash =
      IsWordIn(last, "SHA SHA1 SHA256 HASH DIGEST CHECKSUM COMMIT REV REVISION REF") &&
      absl::c_all_of(absl::StripPrefix(value, "sha256:"), absl::ascii_isxdigit);
  if (hash && !IsCredentialName(name)) return false;
  if (IsWordIn(value, "enabled disabled required optional default")) return false;
  return HoldsToken(value) || (IsCredentialName(name) && value.size() >= kShortest &&
                               !absl::StartsWith(value, "/") && !absl::StartsWith(value, "~/"));
}

std::string BlankTokens(absl::string_view text) {
  const bool has_key = absl::StrContains(text, "PRIVATE KEY-----");
  const auto is_key_line = [has_key](absl::string_view word) {
    constexpr size_t kShortest = 16;
    return has_key && word.size() >= kShortest && absl::c_all_of(word, [](char c) {
             return absl::ascii_isalnum(c) || c == '+' || c == '/' || c == '=';
           });
  };
  std::string result;
  bool follows_option = false;
  // A word ends wherever a shell's might, so that no command hides behind one.
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of(" \t\r\n;&|<>()$`\"'", at), text.size());
    const absl::string_view word = text.substr(at, end - at);
    const size_t equals = word.find('=');
    const bool named = (absl::StartsWith(word, "--") || equals != word.npos) &&
                       IsCredentialName(word.substr(0, equals));
    if (named && equals != word.npos && equals + 1 < word.size()) {
      absl::StrAppend(&result, word.substr(0, equals + 1), kBlank);
      follows_option = false;
    } else if (!word.empty()) {
      const bool secret = std::exchange(follows_option, named) || is_key_line(word) ||
                          (!absl::StrContains(word, "-----") && HoldsToken(word));
      absl::StrAppend(&result, secret ? kBlank : word);
    }
    absl::StrAppend(&result, text.substr(end, 1));
    if (end < text.size() && !absl::StrContains(" \t\"'", text[end])) follows_option = false;
    at = end + 1;
  }
  return result;
}

Strings WithoutTokens(Strings words) {
  bool follows_option = false;
  for (std::string& word : words) {
    const size_t equals = word.find('=');
    const bool named = (word.starts_with("--") || equals != std::string::npos) &&
                       IsCredentialName(word.substr(0, equals));
    const bool pattern = word == "*" || word == "..." || word == "{ref}";
    if ((std::exchange(follows_option, named && equals == std::string::npos) && !pattern) ||
        (named && equals != std::string::npos) || HoldsToken(word)) {
      word = kBlank;
    } else {
      word = BlankTokens(word);
    }
  }
  return words;
}

}  // namespace spawnd::policy
