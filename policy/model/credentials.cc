#include "policy/model/credentials.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/placeholder.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

constexpr char kWordEnds[] = " \t\r\n;&|<>()$`\"'";
constexpr char kTakePasswords[] = "curl sshpass login mongosh redis-cli mysql mysqldump mariadb 7z";

bool IsWordIn(absl::string_view word, absl::string_view list) {
  return absl::c_linear_search(absl::StrSplit(list, ' '), word);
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

// Whether a word of a label is an id. Tokens can be hexadecimal too, so `key` has a say.
bool IsIdentifier(const std::string& key, absl::string_view word) {
  const auto has = [&key](const char* list) {
    return AnyGlobMatches(absl::StrSplit(list, ' '), key);
  };
  if (has("*secret* *token* *auth* *key* *pass* *cookie* *sess* *bearer* sid *.sid *.pat"))
    return false;
  const bool hex = word.find_first_not_of("0123456789abcdefABCDEF-") == word.npos;
  const bool ulid =
      word.size() == 26 && word[0] == '0' && absl::c_all_of(word, absl::ascii_isalnum);
  return ulid || has("*id *ids *run tracestate") ||
         (hex &&
          has("*commit* *sha* *hash* *digest* *rev* *ref *trace* *span* *parent* *base *head "
              "*range *image *version *task* *job* *build* *request* *correlation* git b3")) ||
         IsWordIn(word.substr(0, word.find_first_of("-_")),
                  "00 run job task trace span req request thread msg build");
}

bool HasPasswordInUrl(absl::string_view text) {
  for (size_t at; (at = text.find("://")) != text.npos;) {
    text.remove_prefix(at + 3);
    const absl::string_view host = text.substr(0, text.find_first_of("/ "));
    if (absl::StrContains(host, '@') && host.find(':') < host.rfind('@')) return true;
  }
  return false;
}

// Such as "Authorization:" or "X-Api-Key:".
bool IsCredentialField(absl::string_view word) {
  return absl::ConsumeSuffix(&word, ":") &&
         (absl::EndsWithIgnoreCase(word, "authorization") || IsCredentialName(word));
}

// Follows the words of one command, for the credentials that only their place gives away.
struct CommandWords {
  // Where a credential begins in the next word; past its end if none does. It is `joined` if only a
  // quote parts it from the last.
  size_t Next(absl::string_view word, bool joined = false) {
    const absl::string_view before = std::exchange(last, word);
    if (field && IsWordIn(word, "Basic basic Bearer bearer Token token")) return word.npos;
    // A colon by itself is JSON's, after a name in quotes.
    const bool follows_field = field;
    field = IsCredentialField(word == ":" ? absl::StrCat(before, word) : std::string(word));
    // Any other scheme is blanked, since it may be the value; and so is what follows it.
    field |= absl::EndsWithIgnoreCase(before, "authorization:") &&
             absl::c_all_of(word, absl::ascii_isalpha);
    if (word != ":" && (follows_field || IsValue(before, word, joined))) return 0;
    if (!word.empty()) FollowProgram(before, word);
    const size_t equals = word.find('='), value = word.find(':') + 1;
    if (equals != word.npos && IsCredentialName(word.substr(0, equals))) return equals + 1;
    if (IsWordIn(before, "-H --header") && IsCredentialField(word.substr(0, value))) return value;
    // --user=VALUE or -uVALUE.
    const size_t end = std::min(absl::StartsWith(word, "--") ? equals : 2, word.size());
    const size_t start = end + (end == equals);
    if (start >= word.size()) return word.npos;
    return IsValue(word.substr(0, end), word.substr(start), /*joined=*/true) ? start : word.npos;
  }

  bool IsValue(absl::string_view option, absl::string_view value, bool joined) const {
    if (joined && absl::ConsumeSuffix(&option, "=") && IsCredentialName(option)) return true;
    if (absl::EndsWithIgnoreCase(option, "bearer")) return value.size() > 6;
    if (!absl::StartsWith(option, "-")) return absl::EndsWith(option, ":Basic");
    if (IsWordIn(absl::StrCat(program, option), "sshpass-p login-p mongosh-p redis-cli-a"))
      return true;
    const bool letters = absl::c_any_of(value, absl::ascii_isalpha);
    // Elsewhere, not -pthread, -print0, -p2222 or -p8080:80/tcp.
    if (option == "-p" && joined) {
      return IsWordIn(program, "mysql mysqldump mariadb 7z") ||
             (letters && value.size() > 5 && value.find_first_of("/:=") == value.npos &&
              value.find_first_not_of("abcdefghijklmnopqrstuvwxyz-_") != value.npos);
    }
    // Not -u 1000:1000, `date -u +%H:%M` or `git push -u a:b`.
    if (IsWordIn(option, "-u -U --user --proxy-user --auth") ||
        (program == "curl" && absl::EndsWithIgnoreCase(option, "u") && option[1] != '-')) {
      return letters && !program.starts_with("git") && value[0] != '+' &&
             absl::StrContains(value, ':') && !absl::StrContains(value, "://");
    }
    return !absl::StrContains(option, '=') && IsCredentialName(option);
  }

  // A list that starts with a space has the empty word.
  void FollowProgram(absl::string_view before, absl::string_view word) {
    constexpr char kTakeCommits[] =
        "bisect blame branch cat-file checkout cherry-pick diff fetch log merge merge-base pull "
        "push rebase reset restore rev-list rev-parse revert show switch tag update-ref worktree";
    const std::string name = absl::StrContains(word, ':') ? "" : Basename(word);
    const bool text = word[0] == '#' || IsWordIn(word, "-m --message -o --push-option --exec run");
    const bool verb = program == "git" && word[0] != '-' && !IsWordIn(before, " -C -c");
    const bool known = name == "ssh" || IsWordIn(name, kTakePasswords) ||
                       (name == "git" && IsWordIn(program, " ssh sshpass"));
    if (verb) program = IsWordIn(word, kTakeCommits) ? "git revisions" : "git other";
    if (text && program == "git revisions") program = "git other";
    if (known && program != "git revisions") program = name;
  }

  // The hash of a commit or an image looks as random as a token, so it is overwritten.
  void HideHashes(std::string& word) const {
    const bool revision =
        program == "git revisions" && word.find_first_of("@?") == word.npos &&
        (!absl::StrContains(word, '=') || word.starts_with("--force-with-lease="));
    if (absl::StrContains(word, "://")) return;
    for (const absl::string_view part : absl::StrSplit(word, absl::ByAnyChar(":.^~+"))) {
      const size_t at = part.data() - word.data();
      const std::string_view whole = word, next = whole.substr(at + part.size());
      const bool push =
          at <= 1 && (next == ":main" || next == ":master" || next.starts_with(":refs/"));
      const bool image = part.size() == 64 && whole.substr(0, at).ends_with("sha256:");
      if ((part.size() == 40 || part.size() == 64) && absl::c_all_of(part, absl::ascii_isxdigit) &&
          (revision || push || image))
        std::fill_n(&word[at], part.size(), 'x');
    }
  }

  std::string program;  // The latest known one. It need not be the first word: `sudo mysql`.
  absl::string_view last;
  bool field = false;  // Whether the next word is the value of a credential's field.
};

// `text` goes on from `command`. Unless it `runs`, it has no commits.
std::string BlankWords(absl::string_view text, CommandWords command, bool runs) {
  const bool has_key = absl::StrContains(text, "PRIVATE KEY-----");
  const auto is_key_line = [has_key](absl::string_view word) {
    constexpr size_t kShortest = 16;
    return has_key && word.size() >= kShortest && absl::c_all_of(word, [](char c) {
             return absl::ascii_isalnum(c) || c == '+' || c == '/' || c == '=';
           });
  };
  std::string result;
  // A word ends wherever a shell's might, so that no command hides behind one.
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of(kWordEnds, at), text.size());
    const absl::string_view word = text.substr(at, end - at), gap = text.substr(end, 1);
    const bool joined = at > 1 && absl::StrContains("\"'", text[at - 1]) && text[at - 2] != ' ';
    size_t from = word.empty() || word == "\\" ? word.npos : command.Next(word, joined);
    std::string kept(word.substr(0, from));
    if (runs) command.HideHashes(kept);
    if (is_key_line(word) || (!absl::StrContains(kept, "-----") && HoldsToken(kept))) from = 0;
    // A URL's password may have a "$" or a "&" in it.
    const absl::string_view ahead =
        absl::StrContains(kept, "://") ? text.substr(at, word.size() + 256) : "";
    if (HasPasswordInUrl(ahead.substr(0, ahead.find_first_of(" \t\n")))) from = 0;
    if (from == 0 && gap != " ") command.field = false;
    absl::StrAppend(&result, word.substr(0, from), from < word.size() ? kBlank : "", gap);
    if (word != "\\" && !absl::StrContains(" \t\"'", gap))
      command = {.program = gap == "$" ? command.program : ""};
    at = end + 1;
  }
  return result;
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
  return secret.token_url || secret.from_caller || absl::c_any_of(secret.command, reads_it) ||
         (!secret.command.empty() && !IsWordIn(Basename(secret.command[0]), kStores));
}

bool NamesAnEntry(const SecretSource& secret) {
  return !MayDependOnProfile(secret) &&
         absl::c_none_of(WithoutTokens(secret.command), [](auto& word) {
           return absl::StrContains(word, kBlank) || IsWordIn(word, "login unlock") ||
                  IsWordIn(Basename(word), "echo printf");
         });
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

std::string BlankTokens(absl::string_view text) { return BlankWords(text, {}, /*runs=*/false); }

std::string BlankLabel(const std::string& key, const std::string& value) {
  if (IsCredentialName(key) || absl::StrContains(value, ' ') || absl::StrContains(value, "://"))
    return BlankTokens(value);
  // An id looks as random as a token, so the rest is judged without it.
  std::string rest = value;
  for (const absl::string_view word : absl::StrSplit(value, absl::ByAnyChar(",.:/@=;+^~"))) {
    if (IsRandom(word) && !HasKnownPrefix(word) && IsIdentifier(absl::AsciiStrToLower(key), word))
      rest.replace(word.data() - value.data(), word.size(), word.size(), 'x');
  }
  return BlankTokens(rest) == rest ? value : BlankTokens(value);
}

Strings BlankCommand(const Strings& words) {
  Strings blanked;
  CommandWords command;
  bool code = false;  // Among an interpreter's options, where any word may be its script.
  for (const std::string& word : words) {
    const CommandWords before = command;
    const bool plain = word.find_first_of(" \t\n") == word.npos;
    const bool header = IsWordIn(before.last, "-H --header"), option = word.starts_with('-');
    const size_t from = command.Next(word);
    const bool value = from == 0 || (plain && HasPasswordInUrl(word));
    const bool sure = !code && (plain || header || word.starts_with("--") ||
                                IsWordIn(before.program, kTakePasswords));
    // What may be a script is not blanked to its end, which would hide all that it does.
    const bool cut = (from == 0 && absl::StartsWith(before.last, "--")) ||
                     (sure && (value || ((option || header) && from < word.size())));
    blanked.push_back(cut ? BlankTokens(word.substr(0, value ? 0 : from)) + kBlank
                          : BlankWords(word, before, /*runs=*/true));
    const std::string name = Basename(word.substr(0, word.find_last_not_of("0123456789.") + 1));
    code = IsWordIn(name, "sh ash bash dash ksh zsh fish su python perl ruby node php") ||
           (code && (option || word.starts_with('+') || before.last.find_first_of("-+") == 0));
  }
  return blanked;
}

Strings WithoutTokens(const Strings& words) {
  Strings shown = BlankCommand(words);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string name = words[i].substr(0, words[i].find_first_of("= "));
    const bool named = words[i][name.size()] == '=' && IsCredentialName(name);
    const bool spans = shown[i].find_first_of(kWordEnds) != std::string::npos;
    if (named || (spans && HoldsToken(shown[i]))) shown[i] = kBlank;
    if (IsWordIn(words[i], "* ... {ref}")) shown[i] = words[i];
  }
  return shown;
}

}  // namespace spawnd::policy
