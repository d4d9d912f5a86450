#include "policy/plan/sensitive/command_files.h"

#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "policy/plan/access.h"
#include "policy/plan/paths/protected_paths.h"

namespace spawnd::policy {
namespace {

// Programs, and where they keep secrets or settings that name other programs.
constexpr std::pair<const char*, const char*> kStores[] = {
    {" pass gopass ", "~/.password-store $PASSWORD_STORE_DIR"},
    {" gopass ", "~/.config/gopass ~/.local/share/gopass"},
    {" gpg gpg2 pass gopass sops ", "~/.gnupg $GNUPGHOME"},
    {" gh ", "~/.config/gh $XDG_CONFIG_HOME/gh $GH_CONFIG_DIR"},
    {" gh secret-tool ", "~/.local/share/keyrings $XDG_DATA_HOME/keyrings"},
    {" aws aws-vault ", "~/.aws ~/.awsvault $AWS_CONFIG_FILE $AWS_SHARED_CREDENTIALS_FILE"},
    {" gcloud ", "~/.config/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS"},
    {" vault ", "~/.vault-token ~/.vault $VAULT_CONFIG_PATH"},
    {" az ", "~/.azure $AZURE_CONFIG_DIR"},
    {" op ", "~/.op ~/.config/op $XDG_CONFIG_HOME/op $OP_CONFIG_DIR"},
    {" sops ", "~/.config/sops $XDG_CONFIG_HOME/sops $SOPS_AGE_KEY_FILE"},
};

// As a shell would split a script, without its quotes.
Strings ShellWords(absl::string_view script) {
  Strings words(1);
  char quote = 0;
  for (size_t i = 0; i < script.size(); ++i) {
    const char c = script[i];
    if (c == '\\' && quote != '\'' && i + 1 < script.size()) {
      words.back() += script[++i];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (quote == 0 && absl::StrContains(" \t\n;|&<>()`", c)) {
      const size_t next = script.find_first_not_of(" \t", i);
      const bool ends = next != script.npos && absl::StrContains("\n;|&>", script[next]);
      if (ends && words.back() == "cd") words.emplace_back("~");
      if (!words.back().empty()) words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

class CommandReader {
 public:
  CommandReader(const SecretSource& secret, const BrokerConfig& broker, const Host& host)
      : secret_(secret), broker_(broker), host_(host), entered_(secret.directory) {}

  std::vector<CommandFile> Read(const std::string& home) && {
    variables_["HOME"] = broker_.owner.home;
    AddStores(secret_.command[0]);
    for (size_t i = 1; i < secret_.command.size(); ++i) {
      const std::string argument = ExpandHome(secret_.command[i], home);
      if (AddWord(argument)) continue;
      for (const std::string& word : ShellWords(argument)) {
        if (word != argument && AddWord(word)) continue;
        // As in --file=PATH, file://PATH, "$(cat PATH)" and open('PATH').
        if (const size_t at = word.find('='); at != word.npos && AddWord(word.substr(at + 1))) {
          continue;
        }
        for (const absl::string_view piece : absl::StrSplit(
                 word + " " + Substitute(word), absl::ByAnyChar(" \t\n;|&<>()`'\"=,:@"))) {
          if (piece != word) AddWord(std::string(piece));
        }
      }
    }
    return std::move(files_);
  }

 private:
  // Replaces each variable that is known or has a default. From the right, because they can nest.
  std::string Substitute(std::string word) const {
    for (size_t at = word.size(); at > 0 && (at = word.rfind('$', at - 1)) != word.npos;) {
      const bool braced = word[at + 1] == '{';
      const size_t first = at + (braced ? 2 : 1);
      size_t last = first;
      while (absl::ascii_isalnum(word[last]) || word[last] == '_') ++last;
      const size_t end = braced ? word.find('}', last) : last - 1;
      if (end == word.npos) continue;
      const auto set = variables_.find(word.substr(first, last - first));
      const size_t sign = word.find_first_of("-=", last);
      const bool known = set != variables_.end();
      if (!known && sign >= std::min(end, last + 2)) continue;
      word.replace(at, end + 1 - at, known ? set->second : word.substr(sign + 1, end - sign - 1));
    }
    return word;
  }

  // As by the command's shell. Empty if it starts with a variable that is not known.
  std::string Expand(const std::string& word) const {
    const std::string expanded = ExpandHome(Substitute(word), broker_.owner.home);
    return expanded.starts_with('$') ? "" : expanded;
  }

  void AddStores(const std::string& word) {
    for (const auto& [programs, places] : kStores) {
      if (!absl::StrContains(programs, " " + Basename(word) + " ")) continue;
      for (const absl::string_view place : absl::StrSplit(places, ' ')) {
        const std::string path = Expand(std::string(place));
        if (path.starts_with('/')) Keep({path, host_.Resolve(path), /*store=*/true});
      }
    }
  }

  // Returns whether `word` names something that exists.
  bool AddWord(std::string word) {
    if (word.empty()) return false;
    const std::string before = std::exchange(previous_, word);
    const bool enters =
        word.starts_with("-C") || absl::StrContains(" cd pushd -C --directory --chdir ",
                                                    " " + before.substr(0, before.find('=')) + " ");
    AddStores(word);
    if (word.size() > 2 && word[0] == '-' && word[1] != '-') word.erase(0, 2);  // As in -CDIR.
    word = Expand(word);
    bool found = false;
    for (const std::string& base : std::set{secret_.directory, entered_}) {
      found |= AddPath(base, word, enters);
    }
    // A pattern, or a path with a variable in it, stands for the directory in which that begins.
    const size_t open = word.find_first_of("*?[{$");
    if (!found && open < word.find(' ')) {
      AddPath(entered_, word.substr(0, word.rfind('/', open) + 1), /*enters=*/false);
    }
    return found;
  }

  bool AddPath(const std::string& base, const std::string& word, bool enters) {
    if (word.empty()) return false;
    const Resolved file = host_.Resolve(JoinPath(base, word));
    if (file.is_directory()) {
      if (!enters && word.find('/') >= word.find(' ')) return false;
      if (enters) entered_ = file.path;
      // Such as a home or /tmp, which cannot be protected whole.
      if (IsWithin(broker_.owner.home, file.path) || IsWithin(secret_.directory, file.path) ||
          (file.mode & S_ISVTX) != 0) {
        return true;
      }
    }
    // A worker could create it. But "/prod/key" is more likely a name in some vault.
    const auto could_appear = [&] {
      return absl::StrContains(word, '/') && !absl::StrContains(word, ' ') && !InBase(file.path) &&
             (IsWithin(file.path, broker_.owner.home) ||
              host_.Resolve(Dirname(file.path)).exists());
    };
    if (file.exists() || could_appear()) Keep({JoinPath(base, word), file});
    return file.exists();
  }

  void Keep(CommandFile found) {
    const Resolved& file = found.file;
    const bool of_system = (InBase(file.path) && file.owner == 0 && (file.mode & S_IROTH) != 0) ||
                           S_ISCHR(file.mode) || IsWithin(file.path, "/proc");
    if (!of_system && seen_.insert(found.named).second) files_.push_back(std::move(found));
  }

  const SecretSource& secret_;
  const BrokerConfig& broker_;
  const Host& host_;
  std::string entered_;  // The directory that it last changed to.
  std::map<std::string, std::string> variables_ = broker_.path_variables;
  std::string previous_;
  std::set<std::string> seen_;
  std::vector<CommandFile> files_;
};

}  // namespace

std::vector<CommandFile> FilesOfCommand(const SecretSource& secret, const std::string& home,
                                        const BrokerConfig& broker, const Host& host) {
  if (secret.command.empty()) return {};
  return CommandReader(secret, broker, host).Read(home);
}

}  // namespace spawnd::policy
