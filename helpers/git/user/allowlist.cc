#include "helpers/git/user/allowlist.h"

#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "helpers/git/config/rules.h"

namespace spawnd::git {
namespace {

// The names that pass in each section. None takes a program, a path, a URL or a header.
constexpr std::pair<const char*, const char*> kAllowedNames[] = {
    {"user", "name email useconfigonly"},
    {"author", "name email"},
    {"committer", "name email"},
    {"core",
     "abbrev autocrlf bigfilethreshold checkroundtripencoding commentchar commentstring "
     "compression eol filemode ignorecase precomposeunicode quotepath safecrlf symlinks "
     "whitespace"},
    {"am", "keepcr threeway"},
    {"apply", "ignorewhitespace whitespace"},
    {"blame", "coloring date showemail"},
    {"branch", "autosetupmerge autosetuprebase sort"},
    {"checkout", "defaultremote guess"},
    {"clean", "requireforce"},
    {"clone", "defaultremotename"},
    {"column", "branch status tag ui"},
    {"commit", "cleanup status verbose"},
    {"diff",
     "algorithm colormoved colormovedws context ignoresubmodules indentheuristic interhunkcontext "
     "mnemonicprefix noprefix relative renamelimit renames submodule wserrorhighlight"},
    {"fetch", "all fsckobjects parallel prune prunetags recursesubmodules"},
    {"format", "pretty signoff"},
    {"gc", "auto pruneexpire reflogexpire reflogexpireunreachable"},
    {"grep", "column extendedregexp fullname linenumber patterntype"},
    {"i18n", "commitencoding logoutputencoding"},
    {"init", "defaultbranch defaultobjectformat"},
    {"lfs", "concurrenttransfers fetchexclude fetchinclude locksverify"},
    {"log", "abbrevcommit date decorate follow mailmap"},
    {"merge", "autostash conflictstyle ff log renamelimit renames renormalize stat"},
    {"pull", "autostash ff rebase"},
    {"push", "autosetupremote default followtags recursesubmodules useforceifincludes"},
    {"rebase", "abbreviatecommands autosquash autostash missingcommitscheck stat updaterefs"},
    {"rerere", "autoupdate enabled"},
    {"safe", "barerepository"},
    {"stash", "showincludeuntracked showpatch showstat"},
    {"status", "branch relativepaths short showstash showuntrackedfiles submodulesummary"},
    {"submodule", "fetchjobs recurse"},
    {"tag", "sort"},
    {"transfer", "fsckobjects"}};
constexpr char kAllowedKeys[] =
    "advice.* color.* pretty.* diff.*.binary diff.*.wordregex diff.*.xfuncname filter.*.required "
    "merge.*.name merge.*.recursive";
constexpr char kAllowedCommands[] =
    "filter.*.clean filter.*.smudge filter.*.process merge.*.driver";
constexpr size_t kShortestToken = 16;

// By the words in it, or a long run of letters and digits. A program may be named for secrets.
bool MayHoldCredential(const std::string& command) {
  std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(command), absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  if (!words.empty() && !absl::StrContains(words[0], '=')) words.erase(words.begin());
  return absl::c_any_of(words, [](std::string word) {
    if (IsOneOf("*token* *secret* *passw* *passphrase* *pass=* *pass:* *key=* *key:* -*pass -*key "
                "-k *authorization* *bearer* *://*",
                word)) {
      return true;
    }
    absl::c_replace_if(
        word, [](char c) { return !absl::ascii_isalnum(c); }, ' ');
    const std::vector<absl::string_view> runs = absl::StrSplit(word, ' ');
    return absl::c_any_of(runs, [](absl::string_view run) {
      return run.size() >= kShortestToken && absl::c_any_of(run, absl::ascii_isdigit);
    });
  });
}

Setting AllowedCommand(const Setting& setting, bool strict) {
  const std::string text = setting.text();
  // Its parent can write whatever a command would find in the project.
  const bool steered = strict && !(setting.subsection() == "lfs" && IsOneOf("git*lfs*", text));
  if (!steered && !MayHoldCredential(text)) return setting;
  return {setting.key,
          absl::StrCat("echo 'spawnd: your command for this filter or merge driver is withheld, ",
                       steered ? "as a worker spawned this git. Run it in that worker."
                               : "as it may hold a credential. Move it into a granted script.",
                       "' >&2; false")};
}

}  // namespace

std::optional<Setting> Allowed(const Setting& setting, bool strict) {
  if (IsOneOf(kAllowedCommands, setting.key)) return AllowedCommand(setting, strict);
  const auto lists = [&setting](const auto& row) {
    return setting.section() == row.first && !setting.subsection() &&
           IsOneOf(row.second, setting.name());
  };
  const bool allowed =
      setting.section() == "alias"
          ? !IsRisky(setting) && !MayHoldCredential(setting.text())
          : absl::c_any_of(kAllowedNames, lists) || IsOneOf(kAllowedKeys, setting.key);
  const Config kept = allowed ? ForWorker({setting}, /*strict=*/false) : Config();
  return kept.empty() ? std::nullopt : std::optional(kept[0]);
}

}  // namespace spawnd::git
