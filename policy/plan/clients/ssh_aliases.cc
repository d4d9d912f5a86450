#include "policy/plan/clients/ssh_aliases.h"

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
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

// The work grows with their product. What is past them is left out.
constexpr size_t kMaxSshLines = 2048;
constexpr size_t kMaxSshWords = 16;
constexpr size_t kMaxSshAliases = 512;

// Adds the words of each line, with Include followed, while there are `files_left`.
void ReadSshLines(const std::string& path, const std::string& home, const Host& host,
                  int& files_left, std::vector<Strings>& lines) {
  const std::string real = host.Resolve(path).path;
  if (--files_left < 0 || IsWithin(real, "/proc")) return;
  const std::string text = host.Read(real, 256 << 10).value_or("");
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    Strings words = absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t\r=\""),
                                   absl::SkipEmpty());
    if (lines.size() == kMaxSshLines) return;
    if (words.size() < 2) continue;
    words.resize(std::min(words.size(), kMaxSshWords));
    absl::AsciiStrToLower(words.data());
    lines.push_back(words);
    for (size_t i = 1; words[0] == "include" && i < words.size() && files_left > 0; ++i) {
      const std::string pattern = JoinPath(home + "/.ssh", ExpandHome(words[i], home));
      const std::string directory = host.Resolve(Dirname(pattern)).path;
      --files_left;
      const Strings names = host.List(directory).value_or(Strings());
      for (const std::string& name : std::set(names.begin(), names.end())) {
        if (fnmatch(Basename(pattern).c_str(), name.c_str(), FNM_PERIOD) == 0)
          ReadSshLines(JoinPath(directory, name), home, host, files_left, lines);
      }
    }
  }
}

bool IsPlainSshWord(const std::string& word) {
  return !word.empty() && absl::c_all_of(word, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_' || c == '@';
  });
}

}  // namespace

std::string SshAliases(const Access& access, const Host& host) {
  const std::string& home = access.worker.home;
  std::vector<Strings> lines = {{"host", "*"}};
  int files_left = home.empty() ? 0 : 128;
  ReadSshLines(home + "/.ssh/config", home, host, files_left, lines);
  std::map<std::string, std::map<std::string, std::string>> aliases;
  for (const Strings& words : lines) {
    for (size_t i = 1; words[0] == "host" && i < words.size(); ++i) {
      if (aliases.size() < kMaxSshAliases && IsPlainSshWord(words[i])) aliases[words[i]];
    }
  }
  // Those that the present block is for. A Match can run commands, so its block is left out.
  std::set<std::string> meant;
  for (Strings& words : lines) {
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
  std::string text;
  for (auto& [alias, values] : aliases) {
    const std::string name =
        absl::StrReplaceAll(values.emplace("hostname", alias).first->second, {{"%h", alias}});
    const std::string real = CanonicalHost(name).value_or("");
    int port = Login().port;
    if (values.contains("port") && !absl::SimpleAtoi(values["port"], &port)) continue;
    if (KeyThatOpens(access.profile, real, port) == nullptr) continue;
    absl::StrAppend(&text, "Host ", alias, "\n  HostName ", real, "\n  Port ", port, "\n");
    if (IsPlainSshWord(values["user"])) absl::StrAppend(&text, "  User ", values["user"], "\n");
  }
  return text;
}

}  // namespace spawnd::policy
