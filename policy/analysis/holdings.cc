#include "policy/analysis/holdings.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/credentials.h"
#include "policy/plan/backend.h"
#include "policy/variable_names.h"

namespace spawnd::policy {
namespace {

using Kind = Holding::Kind;

bool IsOneOf(absl::string_view word, absl::string_view list) {
  const std::vector<absl::string_view> words = absl::StrSplit(list, ' ');
  return absl::c_linear_search(words, word);
}

bool IsOverridden(const Profile& profile, const std::string& name) {
  return profile.env.set.contains(name) || AnyGlobMatches(profile.env.unset, name);
}

void AddEnvFiles(const Review& review, const Profile& profile, std::vector<Holding>& found) {
  std::map<std::string, Holding> latest;
  for (const std::string& file : profile.env.files) {
    if (profile.env.allow.empty()) break;
    const Strings* names = review.NamesIn(file);
    for (const std::string& name : names != nullptr ? *names : profile.env.allow) {
      if (!AnyGlobMatches(profile.env.allow, name) || name == kAgentVariable ||
          profile.secrets.contains(name) || IsOverridden(profile, name)) {
        continue;
      }
      Holding holding = {Kind::kEnvFile, name,        SecretId(profile, name),
                         file,           "env.allow", names == nullptr};
      if (holding.possibly) {
        found.push_back(std::move(holding));
      } else {
        latest.insert_or_assign(name, std::move(holding));
      }
    }
  }
  for (auto& [name, holding] : latest) found.push_back(std::move(holding));
}

void AddAgentKeys(const Review& review, const SshAgent& agent, std::vector<Holding>& found) {
  const auto add = [&found](const std::string& key, const std::string& file, bool possibly) {
    found.push_back({Kind::kAgentKey, key, key.empty() ? "ssh-agent" : key, file,
                     key.empty() && file.empty() ? "ssh_agent.mode" : "ssh_agent.keys", possibly});
  };
  if (agent.mode == SshAgent::Mode::kForward) add("", "", false);
  if (agent.mode != SshAgent::Mode::kFilter) return;
  for (const std::string& key : agent.fingerprints) add(key, "", false);
  for (const std::string& file : agent.key_files) {
    const Strings* keys = review.KeysIn(file);
    for (const std::string& key : keys != nullptr ? *keys : Strings{""})
      add(key, file, keys == nullptr);
  }
}

}  // namespace

std::string Holding::ToString() const {
  if (kind == Kind::kLogin) return "the ssh login " + name;
  if (kind != Kind::kAgentKey) return name;
  if (!name.empty()) return "the ssh key " + name;
  return source.empty() ? "every key in the ssh-agent" : "the ssh key of " + source;
}

std::vector<Holding> HoldingsOf(const Review& review, const Access& access) {
  const Profile& profile = access.profile;
  std::vector<Holding> found;
  for (const auto& [name, secret] : profile.secrets) {
    if (IsOverridden(profile, name)) continue;
    found.push_back({secret.hosts.empty() ? Kind::kSecret : Kind::kPlaceholder, name,
                     SecretId(profile, name), secret.file, "secrets." + name});
  }
  AddEnvFiles(review, profile, found);
  for (const auto& [name, value] : profile.env.set) {
    if (!IsLiteralCredential(name, value) || AnyGlobMatches(profile.env.unset, name)) continue;
    found.push_back({Kind::kLiteral, name, "set:" + name, "", "env.set." + name});
  }
  for (const std::string& pattern : profile.env.inherit) {
    const bool glob = absl::StrContains(pattern, '*');
    if (pattern != "*" && !IsCredentialName(absl::StrReplaceAll(pattern, {{"*", "_"}}))) continue;
    if (IsOverridden(profile, pattern) || profile.secrets.contains(pattern) ||
        AnyGlobMatches(profile.env.allow, pattern)) {
      continue;
    }
    found.push_back({Kind::kInherited, pattern, "inherit:" + pattern, "", "env.inherit", glob});
  }
  AddAgentKeys(review, profile.ssh_agent, found);
  if (profile.backend.type == Backend::Type::kSsh) {
    const std::string target = BackendTarget(access);
    found.push_back({Kind::kLogin, target, "ssh:" + target, profile.backend.identity, "backend"});
  }
  return found;
}

bool RunsAnything(const Strings& words) {
  // Those that read a program from their input, unless they are given one.
  constexpr char kInterpreters[] =
      "sh bash dash ash zsh ksh fish csh tcsh python pypy perl ruby irb node nodejs deno bun php "
      "lua luajit tclsh Rscript R pwsh gdb sqlite vi vim nvim emacs ed ex script";
  constexpr char kRunners[] =
      "env xargs find sudo doas su nohup nice ionice timeout time setsid stdbuf watch strace "
      "ltrace "
      "busybox awk gawk mawk sed ssh tmux screen flock chroot unshare nsenter npx uvx tar rsync "
      "make git npm spawnctl";
  if (words.empty()) return false;
  if (words[0] == "*" || words[0] == "...") return true;
  std::string program = Basename(words[0]);
  program.erase(program.find_last_not_of("0123456789.") + 1);
  const auto open = [](const std::string& word) { return word == "*" || word == "..."; };
  const auto operand = std::find_if(words.begin() + 1, words.end(),
                                    [](const std::string& word) { return !word.starts_with('-'); });
  if (IsOneOf(program, kInterpreters)) {
    const bool only_tells = words.size() == 2 && IsOneOf(words[1], "--version --help -V");
    return operand == words.end() ? !only_tells : open(*operand);
  }
  if (IsOneOf(program, "env printenv") && words.size() == 1) return true;
  if (!IsOneOf(program, kRunners) || operand == words.end()) return false;
  // After a subcommand or a target, what is left open is that one's business.
  if (IsOneOf(program, "make git npm"))
    return *operand == "..." || (*operand == "*" && program == "make");
  return std::any_of(operand, words.end(), open);
}

bool RunsAnything(const Profile& profile) {
  return !profile.commands || absl::c_any_of(*profile.commands, [](const Strings& words) {
    return RunsAnything(words);
  });
}

}  // namespace spawnd::policy
