#include "helpers/git/user/ssh_aliases.h"

#include <fnmatch.h>

#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/paths.h"

namespace spawnd::git {
namespace {

using Words = std::vector<std::string>;

// The work grows with their product. What is past them is left out.
constexpr size_t kMaxSshLines = 2048;
constexpr size_t kMaxSshWords = 16;
constexpr size_t kMaxSshAliases = 512;
constexpr size_t kMaxSshNameBytes = 256;
constexpr int kMaxSshPatterns = 64;

// Adds the words of each line of the files that `pattern` matches, with Include followed.
void ReadSshLines(const std::string& pattern, const Question& question, int& patterns_left,
                  std::vector<Words>& lines, Answer& answer) {
  if (--patterns_left < 0) return;
  bool asked = absl::c_linear_search(answer.wanted(), pattern);
  for (const Question::File& file : question.files()) {
    if (file.path() != pattern) continue;
    asked = true;
    for (const absl::string_view line : absl::StrSplit(file.content(), '\n')) {
      Words words = absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r=\""),
                                   absl::SkipEmpty());
      if (lines.size() == kMaxSshLines) return;
      if (words.size() < 2) continue;
      words.resize(std::min(words.size(), kMaxSshWords));
      absl::AsciiStrToLower(words.data());
      lines.push_back(words);
      for (size_t i = 1; words[0] == "include" && i < words.size(); ++i) {
        const std::string path =
            words[i].starts_with("~/") ? question.home() + words[i].substr(1) : words[i];
        ReadSshLines(JoinPath(question.home() + "/.ssh", path), question, patterns_left, lines,
                     answer);
      }
    }
  }
  if (!asked) answer.add_wanted(pattern);
}

bool IsPlainSshWord(const std::string& word) {
  return !word.empty() && word.size() < kMaxSshNameBytes && absl::c_all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' || c == '@';
  });
}

}  // namespace

void FindSshAliases(const Question& question, Answer& answer) {
  std::vector<Words> lines = {{"host", "*"}};
  int patterns_left = kMaxSshPatterns;
  ReadSshLines(question.home() + "/.ssh/config", question, patterns_left, lines, answer);
  if (!answer.wanted().empty()) return;
  std::map<std::string, std::map<std::string, std::string>> aliases;
  for (const Words& words : lines) {
    for (size_t i = 1; words[0] == "host" && i < words.size(); ++i) {
      if (aliases.size() < kMaxSshAliases && IsPlainSshWord(words[i])) aliases[words[i]];
    }
  }
  // Those that the present block is for. A Match can run commands, so its block is left out.
  std::set<std::string> meant;
  for (Words& words : lines) {
    if (words[0] == "host" || words[0] == "match") meant.clear();
    std::stable_partition(words.begin(), words.end(), [](auto& word) { return word[0] != '!'; });
    for (size_t i = 1; words[0] == "host" && i < words.size(); ++i) {
      const std::string pattern(absl::StripPrefix(words[i], "!"));
      if (aliases.contains(words[i])) meant.insert(pattern);
      for (auto next = aliases.begin(); !aliases.contains(words[i]) && next != aliases.end();
           ++next) {
        if (fnmatch(pattern.c_str(), next->first.c_str(), 0) != 0) continue;
        pattern == words[i] ? (void)meant.insert(next->first) : (void)meant.erase(next->first);
      }
    }
    if (words[0] != "hostname" && words[0] != "port" && words[0] != "user") continue;
    // The first value counts.
    for (const std::string& alias : meant) aliases[alias].emplace(words[0], words[1]);
  }
  for (auto& [alias, values] : aliases) {
    uint32_t port = 0;
    if (!absl::SimpleAtoi(values.emplace("port", "22").first->second, &port)) continue;
    Answer::Alias& found = *answer.add_aliases();
    found.set_name(alias);
    const std::string& host = values.emplace("hostname", alias).first->second;
    found.set_host(absl::StrReplaceAll(host.substr(0, kMaxSshNameBytes), {{"%h", alias}})
                       .substr(0, kMaxSshNameBytes));
    found.set_port(port);
    if (IsPlainSshWord(values["user"])) found.set_user(values["user"]);
  }
}

}  // namespace spawnd::git
