#include "helpers/git/config/rules.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace spawnd::git {
namespace {

// Risky unless the value is a Boolean. The endings catch other tools' keys, and later gits'.
constexpr char kProgramKeys[] =
    "*cmd *command *program *helper *hook *hooks *driver *editor *pager *path *exec *script *shell "
    "*tool *browser *viewer *askpass *proxy *filter core.fsmonitor pager.* diff.external "
    "diff.*.textconv filter.* remote.*.uploadpack remote.*.receivepack remote.*.vcs hook.* "
    "init.templatedir instaweb.* sendemail.*smtpserver imap.tunnel protocol.*allow pull.twohead "
    "pull.octopus lfs.customtransfer.* lfs.extension.* lfs.*standalonetransferagent lfs.storage "
    "http.*sslca* http.*cookiefile http.*curloptresolve format.outputdirectory fsck.skiplist "
    "extensions.refstorage";
constexpr char kHarmlessKeys[] = "remote.*.partialclonefilter submodule.*.path color.* advice.*";
constexpr char kUrlKeys[] =
    "remote.*.url remote.*.pushurl submodule.*.url branch.*.remote branch.*.pushremote "
    "remote.pushdefault";
constexpr char kCredentialKeys[] =
    "*.extraheader *token *password *pass *passwd *secret *apikey *.api-key *.cookie";
// An alias for one of these runs nothing, unless an option says so.
constexpr char kPlainCommands[] =
    "add blame branch checkout cherry-pick commit diff fetch log merge pull push rebase reflog "
    "reset restore revert rev-parse shortlog show stash status switch tag";

bool IsBoolean(const Setting& setting) {
  const std::string text = absl::AsciiStrToLower(setting.text());
  return text.empty() || IsOneOf("true false yes no on off 0 1", text);
}

// Options that run a program or write a file, with the abbreviations that git accepts.
bool HasRiskyOption(const std::string& text) {
  std::string bare = text;
  std::erase_if(bare, [](char c) { return c == '"' || c == '\'' || c == '\\'; });
  const std::vector<absl::string_view> words = absl::StrSplit(bare, absl::ByAnyChar(" \t\n\r"));
  const bool has_strategy = !IsOneOf("status* commit* log* show* branch* diff* tag* clean*", bare);
  return absl::c_any_of(words, [&](absl::string_view word) {
    if (absl::StartsWith(word, "--")) return IsOneOf("--ex* --upl* --rece* --str* --ou*", word);
    return has_strategy && IsOneOf("-*x* -*s* *::*", word);
  });
}

// Through a helper, git-remote-NAME.
bool NeedsHelper(absl::string_view url) {
  const size_t colon = url.find(':');
  if (colon == absl::string_view::npos || url.find_first_of("/[") < colon) return false;
  return url.substr(colon, 2) == "::" ||
         (url.substr(colon, 3) == "://" &&
          !IsOneOf("https http ssh git file git+ssh ssh+git", url.substr(0, colon)));
}

std::optional<std::string> UrlOf(const Setting& setting) {
  if (IsOneOf("url.*.insteadof url.*.pushinsteadof", setting.key)) return setting.subsection();
  return IsOneOf(kUrlKeys, setting.key) ? setting.value : std::nullopt;
}

// Takes "user:password@" out of each URL. An ssh URL keeps its user, which is no secret.
std::string WithoutUserInfo(std::string text) {
  for (size_t at = 0; (at = text.find("://", at)) != std::string::npos;) {
    const bool ssh = absl::EndsWith(text.substr(0, at), "ssh");
    at += 3;
    const std::string authority = text.substr(at, text.find_first_of("/ ", at) - at);
    const size_t end = authority.rfind('@');
    if (end != std::string::npos && (!ssh || authority.find(':') < end)) text.erase(at, end + 1);
  }
  return text;
}

bool IsMadeOf(absl::string_view text, absl::string_view punctuation) {
  return !text.empty() && text[0] != '-' && absl::c_all_of(text, [punctuation](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(punctuation, c);
  });
}

// https://host/path, ssh://user@host/path or user@host:path, with no credential.
bool IsPlainUrl(const std::string& url) {
  if (!IsMadeOf(url, "@:/._~+-%") || WithoutUserInfo(url) != url || NeedsHelper(url)) return false;
  absl::string_view rest = url;
  if (absl::StrContains(url, "@-")) return false;
  if (absl::ConsumePrefix(&rest, "https://") || absl::ConsumePrefix(&rest, "ssh://")) {
    return !rest.empty() && absl::ascii_isalnum(rest[0]);
  }
  return !absl::StrContains(url, "://") && url.find(':') < url.find('/');
}

bool IsText(const std::string& text) { return text.size() <= 1024 && Printable(text) == text; }

class Carrier {
 public:
  Carrier(const std::map<std::string, Values>& changes, const Config& host)
      : changes_(changes), host_(ByKey(host)) {}

  std::map<std::string, Values> Choose() {
    // Each round may rest on the one before.
    for (const char* round : {"*.url", "*.remote", "*"}) {
      for (const auto& [key, values] : changes_) {
        if (!GlobMatches(round, key) || chosen_.contains(key) || values.size() > 1) continue;
        const bool carried = values.empty()
                                 ? IsOneOf("branch.*.merge branch.*.remote branch.*.rebase", key)
                                 : values[0] && IsText(key) && MaySet({key, values[0]});
        if (carried) chosen_[key] = values;
      }
    }
    return std::move(chosen_);
  }

 private:
  bool Has(const std::string& key) const { return host_.contains(key) || chosen_.contains(key); }

  // Whether the host has any key with this start.
  bool Knows(const std::string& prefix) const {
    const auto next = host_.lower_bound(prefix);
    return next != host_.end() && next->first.starts_with(prefix);
  }

  bool MaySet(const Setting& setting) const {
    const std::string text = setting.text();
    const std::string name = setting.subsection().value_or("");
    const std::string prefix = absl::StrCat(setting.section(), ".", name, ".");
    const auto is = [&setting](const char* pattern) { return IsOneOf(pattern, setting.key); };
    if (!IsText(text)) return false;
    if (is("user.name user.email")) return true;
    if (is("remote.*.url")) return IsMadeOf(name, "._-") && !Knows(prefix) && IsPlainUrl(text);
    if (is("submodule.*.url")) return !Has(setting.key) && IsPlainUrl(text);
    if (is("remote.*.fetch submodule.*.active")) {
      const std::string usual =
          is("remote.*") ? absl::StrCat("+refs/heads/*:refs/remotes/", name, "/*") : "true";
      return text == usual && Has(prefix + "url") && !Has(setting.key);
    }
    if (is("branch.*.remote")) return text == "." || Has(absl::StrCat("remote.", text, ".url"));
    if (is("branch.*.rebase")) return IsBoolean(setting) || text == "merges";
    // Without its remote, it would name a branch of some other.
    const bool stranded =
        changes_.contains(prefix + "remote") && !chosen_.contains(prefix + "remote");
    return is("branch.*.merge") && !stranded && text.starts_with("refs/") &&
           text.find_first_of(":* ") == std::string::npos;
  }

  const std::map<std::string, Values>& changes_;
  const std::map<std::string, Values> host_;
  std::map<std::string, Values> chosen_;
};

}  // namespace

bool IsOneOf(absl::string_view patterns, absl::string_view word) {
  const std::vector<absl::string_view> each = absl::StrSplit(patterns, ' ');
  return absl::c_any_of(each, [word](absl::string_view one) { return GlobMatches(one, word); });
}

bool IsInclude(const Setting& setting) {
  return IsOneOf("include.path includeif.*.path", setting.key);
}

bool IsRisky(const Setting& setting) {
  const std::string text = setting.text();
  const auto is = [&setting](const char* patterns) { return IsOneOf(patterns, setting.key); };
  if (const std::optional<std::string> url = UrlOf(setting)) {
    // A rewriting rule can splice any path together.
    return NeedsHelper(*url) || (is("url.*") && LocalRemote(setting));
  }
  if (is("alias.*")) {
    return !IsOneOf(kPlainCommands, text.substr(0, text.find(' '))) || HasRiskyOption(text);
  }
  if (is("branch.*.mergeoptions")) return HasRiskyOption(text);
  if (is("http.*sslverify")) return absl::AsciiStrToLower(text) != "true";
  if (is("submodule.*.update")) return !IsOneOf("checkout rebase merge none", text);
  // "on" is as good a name for a directory or a file as any.
  if (is("core.hookspath") || IsInclude(setting)) return text != "/dev/null";
  return is(kProgramKeys) && !is(kHarmlessKeys) && !IsBoolean(setting);
}

std::optional<std::string> LocalRemote(const Setting& setting) {
  const std::optional<std::string> url = UrlOf(setting);
  if (!url) return std::nullopt;
  absl::string_view path = *url;
  if (absl::ConsumePrefix(&path, "file://")) {
    return std::string(path.substr(std::min(path.find('/'), path.size())));
  }
  if (path.find(':') < path.find('/')) return std::nullopt;
  return url;
}

Config ForWorker(const Config& host, bool strict) {
  Config config;
  for (Setting setting : host) {
    const std::string lower = absl::AsciiStrToLower(setting.text());
    const bool credential = (IsOneOf(kCredentialKeys, setting.key) && !IsBoolean(setting) &&
                             !IsOneOf("alias.* *.askpass", setting.key)) ||
                            absl::StrContains(lower, "password=");
    if (credential || (strict && IsRisky(setting))) continue;
    setting.key = WithoutUserInfo(setting.key);
    if (setting.value) setting.value = WithoutUserInfo(*setting.value);
    if (setting.value && IsOneOf("*proxy", setting.key) && !absl::StrContains(lower, "://")) {
      setting.value->erase(0, setting.value->rfind('@') + 1);
    }
    if (setting.value && IsOneOf("*url", setting.key) && lower.starts_with("http")) {
      setting.value = setting.value->substr(0, setting.value->find('?'));
    }
    config.push_back(std::move(setting));
  }
  return config;
}

std::map<std::string, Values> Differences(const Config& base, const Config& now) {
  std::map<std::string, Values> changes = ByKey(now);
  for (const auto& [key, values] : ByKey(base)) {
    if (changes[key] == values) changes.erase(key);
  }
  return changes;
}

std::map<std::string, Values> ToCarryBack(const std::map<std::string, Values>& changes,
                                          const Config& host) {
  return Carrier(changes, host).Choose();
}

Config With(Config config, const std::map<std::string, Values>& changes) {
  std::erase_if(config, [&](const Setting& setting) { return changes.contains(setting.key); });
  for (const auto& [key, values] : changes) {
    for (const std::optional<std::string>& value : values) config.push_back({key, value});
  }
  return config;
}

}  // namespace spawnd::git
