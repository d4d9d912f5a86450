// What spawnd-git makes of git's output and a rebase's steps. The input is the host's settings and
// a worker's, as `git config --list -z` prints them but with a tab for each NUL, and then the
// steps. It is also read as the user's ssh configuration.

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/text.h"
#include "helpers/git/config/rules.h"
#include "helpers/git/risks/risk.h"
#include "helpers/git/user/allowlist.h"
#include "helpers/git/user/ssh_aliases.h"
#include "helpers/git/user/translate.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

git::Config TakeConfig(absl::string_view& input) {
  std::string listing = TakeSection(input);
  std::ranges::replace(listing, '\t', '\0');
  git::Config config = git::FromListing(listing);
  REQUIRE(git::FromListing(git::ToListing(config)) == config);
  return config;
}

void OnlyHarmlessSettingsAreCarried(const git::Config& host, const git::Config& mine) {
  const git::Config base = git::ForWorker(host, /*strict=*/false);
  const auto changes = git::Differences(base, mine);
  REQUIRE(git::ByKey(git::With(base, changes)) == git::ByKey(mine));
  const auto theirs = git::ByKey(host);
  for (const auto& [key, values] : git::ToCarryBack(changes, host)) {
    REQUIRE(values.size() <= 1 && changes.at(key) == values);
    REQUIRE(!key.ends_with("url") || !theirs.contains(key));
    if (values.empty()) continue;
    const git::Setting setting = {key, values[0]};
    REQUIRE(!git::IsRisky(setting) || setting.name() == "remote");
    REQUIRE(!git::LocalRemote(setting) || setting.name() == "remote");
  }
}

// `usual` is ~/.gitconfig, and `other` each file that it names. Workers can write the second.
void NoCredentialIsTranslated(const git::Config& usual, const git::Config& other) {
  git::Question question;
  question.set_home("/h");
  question.add_shown("/h/w");
  const auto add = [&question](const std::string& path, const git::Config& config, bool theirs) {
    git::Question::File& file = *question.add_files();
    file.set_path(path);
    file.set_real_path(NormalizePath(path));
    file.set_present(true);
    file.set_workers_write(theirs);
    file.set_content(git::ToListing(config));
  };
  for (const char* path : {"/1", "/2", "/h/.gitconfig", "/h/git/ignore", "/h/git/attributes"})
    add(path, question.files_size() == 2 ? usual : git::Config(), false);
  const git::ConfigParser parse = [](const std::string& text) { return git::FromListing(text); };
  while (true) {
    const absl::StatusOr<git::Translation> made = git::Translate(question, parse);
    REQUIRE(made.ok() && question.files_size() < 1000);
    for (const std::string& path : made->wanted) add(path, other, true);
    if (!made->wanted.empty()) continue;
    REQUIRE(made->files.contains(made->start));
    break;
  }
  for (const git::Setting& setting : usual) {
    const auto allowed = git::Allowed(setting, /*strict=*/false);
    REQUIRE(!allowed || !git::IsOneOf("credential.* http.* url.* remote.* include*", allowed->key));
  }
}

// Every file has the same text.
void SshAliasesAreSingleWords(absl::string_view text) {
  git::Question question;
  git::Answer answer;
  do {
    for (const std::string& pattern : answer.wanted()) {
      question.add_files()->set_path(pattern);
      question.mutable_files()->rbegin()->set_content(std::string(text));
    }
    answer.Clear();
    git::FindSshAliases(question, answer);
    REQUIRE(question.files_size() < 5000);
  } while (!answer.wanted().empty());
  for (const git::Answer::Alias& alias : answer.aliases())
    REQUIRE((alias.name() + alias.user()).find_first_of(" \t\r\n\"") == std::string::npos);
}

void FuzzGit(absl::string_view input) {
  SshAliasesAreSingleWords(input);
  const git::Config host = TakeConfig(input);
  const git::Config mine = TakeConfig(input);
  OnlyHarmlessSettingsAreCarried(host, mine);
  NoCredentialIsTranslated(host, mine);
  for (const git::Setting& setting : mine) {
    REQUIRE(git::Shown(setting.key) == Printable(git::Shown(setting.key)));
    // No value can start a line of its own.
    const bool plain_key = !absl::StrContains(setting.key, '\n');
    REQUIRE(!plain_key || std::ranges::count(git::ToFile({setting}), '\n') == 2);
  }
  for (const absl::string_view step : absl::StrSplit(input, '\n')) {
    const std::string path = "/w/" + std::string(step);
    REQUIRE(!git::IsPlainIndexName(step) || NormalizePath(path) == path);
    const size_t command = git::FindRebaseCommand(step);
    if (command == std::string::npos) continue;
    REQUIRE(git::FindRebaseCommand(std::string(step).insert(command, git::kFailsOnHost)) ==
            std::string::npos);
  }
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::FuzzGit)
