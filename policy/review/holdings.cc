#include "policy/review/holdings.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/model/env/environment.h"
#include "policy/model/env/variable_names.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::policy {
namespace {

using Kind = Holding::Kind;

constexpr char kLoaderVariables[] =
    "LD_PRELOAD LD_LIBRARY_PATH LD_AUDIT GCONV_PATH BASH_ENV ZDOTDIR PROMPT_COMMAND PYTHONPATH "
    "PYTHONHOME PYTHONSTARTUP NODE_OPTIONS NODE_PATH PERL5OPT PERL5LIB RUBYOPT RUBYLIB CLASSPATH "
    "JAVA_TOOL_OPTIONS _JAVA_OPTIONS JDK_JAVA_OPTIONS GIT_SSH GIT_SSH_COMMAND GIT_EXEC_PATH "
    "GIT_ASKPASS GIT_EXTERNAL_DIFF GIT_CONFIG_COUNT GIT_CONFIG_GLOBAL GIT_CONFIG_PARAMETERS "
    "SSH_ASKPASS OPENSSL_CONF RUSTC_WRAPPER";

bool IsOneOf(absl::string_view word, absl::string_view list) {
  const std::vector<absl::string_view> words = absl::StrSplit(list, ' ');
  return absl::c_linear_search(words, word);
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

Strings IdentityOf(const Profile& profile, const Holding& holding) {
  if (holding.kind == Kind::kLiteral)
    return {"set", holding.name, profile.env.set.at(holding.name)};
  if (holding.kind == Kind::kEnvFile) return {"env", holding.source, holding.name};
  if (holding.kind == Kind::kAgentKey && !holding.name.empty()) return {"key", holding.name};
  if (holding.kind == Kind::kAgentKey) {
    return {"keys", holding.source, holding.source.empty() ? profile.ssh_agent.socket : ""};
  }
  if (holding.kind != Kind::kSecret && holding.kind != Kind::kPlaceholder) return {holding.id};
  const SecretSource& source = profile.secrets.at(holding.name);
  Strings identity = {"secret", source.file, source.credential};
  identity.insert(identity.end(), source.command.begin(), source.command.end());
  if (!source.command.empty()) identity.push_back(source.directory);
  if (source.token_url || source.from_caller) identity.push_back(holding.name);
  if (MayDependOnProfile(source)) identity.push_back(profile.name);
  return identity;
}

using Words = absl::Span<const std::string>;

bool IsOpen(const std::string& word) { return word == "*" || word == "..." || word == "{ref}"; }

// "python" for "/usr/bin/python3.11".
std::string ProgramName(const std::string& word) {
  std::string program = Basename(word);
  program.erase(program.find_last_not_of("0123456789.") + 1);
  return program;
}

template <typename List>
auto FirstOperand(const List& words) {
  return std::find_if(words.begin() + 1, words.end(),
                      [](const std::string& word) { return !word.starts_with('-'); });
}

bool InterpretsAnything(Words words) {
  // They read a program from their input, unless they are given one.
  constexpr char kInterpreters[] =
      "sh bash dash ash zsh ksh fish csh tcsh python pypy perl ruby irb node nodejs deno bun php "
      "lua luajit tclsh Rscript R pwsh gdb sqlite vi vim nvim emacs ed ex script";
  if (!IsOneOf(ProgramName(words[0]), kInterpreters)) return false;
  for (size_t i = 1; i + 1 < words.size(); ++i) {
    // Before a script's name, these are the interpreter's own.
    if (absl::StrContains(words[i], '/') || absl::StrContains(words[i], '.')) break;
    if (IsOneOf(words[i], "-c -ec -lc -e -m --eval eval") && IsOpen(words[i + 1])) return true;
  }
  const std::string* operand = FirstOperand(words);
  if (operand != words.end()) return IsOpen(*operand);
  return words.size() != 2 || !IsOneOf(words[1], "--version --help -V");
}

}  // namespace

std::string Holding::ToString() const {
  if (kind == Kind::kLogin) return "the ssh login " + name;
  if (kind == Kind::kFile) return "the file " + name;
  if (key == "aws") return "the AWS lease";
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
                     SecretId(profile, name), secret.file, secret.Table(name)});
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
  if (BackendOf(profile).logs_in) {
    const std::string target = BackendTarget(access);
    found.push_back({Kind::kLogin, target, "ssh:" + target, profile.backend.identity, "backend"});
  }
  for (Holding& holding : found) holding.identity = IdentityOf(profile, holding);
  return found;
}

bool RunsAnything(const Strings& words) {
  // They run the command that follows them.
  constexpr char kWrappers[] =
      "env xargs sudo doas su nohup nice ionice timeout time setsid stdbuf watch strace ltrace "
      "busybox ssh tmux screen flock chroot unshare nsenter npx uvx spawnctl";
  if (words.empty()) return false;
  if (IsOpen(words[0]) || InterpretsAnything(words)) return true;
  const std::string program = ProgramName(words[0]);
  // It shows what the profile holds.
  if (IsOneOf(program, "env printenv") && words.size() == 1) return true;
  const auto operand = FirstOperand(words);
  if (operand == words.end()) return false;
  const auto any_open = [&words](auto from) { return std::any_of(from, words.end(), IsOpen); };
  if (IsOneOf(program, kWrappers)) {
    for (size_t i = 1; i < words.size(); ++i) {
      if (InterpretsAnything(absl::MakeSpan(words).subspan(i))) return true;
    }
    return any_open(operand);
  }
  // Their first operand is a program, and they have options that run one.
  const bool any_option = absl::c_linear_search(words, "...");
  if (IsOneOf(program, "awk gawk mawk sed")) return any_option || IsOpen(*operand);
  if (IsOneOf(program, "find tar rsync")) return any_option;
  if (!IsOneOf(program, "make git npm pnpm yarn uv poetry pipx bundle docker podman")) return false;
  // After any other subcommand or target, what is left open is that one's business.
  if (IsOneOf(*operand, "exec dlx") ||
      (*operand == "run" && IsOneOf(program, "uv poetry pipx docker podman"))) {
    return any_open(operand);
  }
  return *operand == "..." || (IsOpen(*operand) && (program == "make" || any_open(operand + 1)));
}

bool RunsAnything(const Profile& profile) {
  if (!profile.commands) return true;
  const auto is_open = [](const Strings& words) { return RunsAnything(words); };
  const auto is_offered = [&profile](const std::string& name) {
    return (AnyGlobMatches(profile.env.from_caller, name) && IsLeftOpen(profile, name)) ||
           (IsBrought(profile, name) && !IsOverridden(profile, name));
  };
  return absl::c_any_of(*profile.commands, is_open) ||
         (!profile.commands->empty() && absl::c_any_of(LoaderVariables(), is_offered));
}

std::string CallersFiles(const Review& review, const Access& access) {
  const Profile& profile = access.profile;
  if (!profile.workspace.roots.empty()) return profile.workspace.roots[0];
  const std::string& home = access.requester.home;
  if (!review.config().system || home.empty()) return "";
  Strings paths = profile.env.path;
  const Filesystem& files = profile.filesystem;
  for (const auto* grants : {&files.read, &files.write, &files.home_files}) {
    for (const Grant& grant : *grants) paths.push_back(grant.from);
  }
  const auto found =
      absl::c_find_if(paths, [&home](const std::string& path) { return IsWithin(path, home); });
  return found == paths.end() ? "" : *found;
}

const Strings& LoaderVariables() {
  static const Strings* const names = new Strings(absl::StrSplit(kLoaderVariables, ' '));
  return *names;
}

bool IsLeftOpen(const Profile& profile, const std::string& name) {
  return !profile.env.set.contains(name) && !profile.secrets.contains(name) &&
         !AnyGlobMatches(profile.env.unset, name) && !AnyGlobMatches(profile.env.allow, name);
}

}  // namespace spawnd::policy
