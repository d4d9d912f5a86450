#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/model/routes.h"
#include "policy/plan/backends/backend.h"
#include "policy/review/checks/checks.h"

namespace spawnd::policy {
namespace {

// What a pattern such as AWS_* would let in.
constexpr char kCommonCredentials[] =
    "AWS_SECRET_ACCESS_KEY AZURE_CLIENT_SECRET GOOGLE_API_KEY GH_TOKEN GITHUB_TOKEN GITLAB_TOKEN "
    "CI_JOB_TOKEN NPM_TOKEN CARGO_REGISTRY_TOKEN TWINE_PASSWORD HF_TOKEN OPENAI_API_KEY "
    "ANTHROPIC_API_KEY VAULT_TOKEN PGPASSWORD DOCKER_PASSWORD SLACK_TOKEN";

// What shells, git, editors and the session run outside any sandbox.
constexpr char kHostCode[] =
    "~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases ~/.profile ~/.zshrc "
    "~/.zshenv ~/.zprofile ~/.config/fish ~/.gitconfig ~/.config/git ~/.vimrc ~/.vim "
    "~/.config/nvim ~/.emacs.d ~/.tmux.conf ~/.xprofile ~/.config/autostart ~/.config/systemd "
    "~/.config/environment.d ~/.local/share/systemd ~/.local/share/applications ~/bin ~/.local/bin "
    "~/.cargo/bin ~/go/bin ~/.pyenv/shims ~/.nvm /bin /sbin /lib /usr/bin /usr/sbin /usr/lib "
    "/usr/local/bin /usr/local/sbin /usr/local/lib /etc/profile /etc/profile.d /etc/bash.bashrc "
    "/etc/ld.so.preload /etc/crontab /etc/cron.d /etc/systemd /var/spool/cron";

Strings SplitWords(const char* list) { return absl::StrSplit(list, ' '); }

class ProfileChecks {
 public:
  ProfileChecks(const Review& review, const Reach& reach, Findings& findings)
      : review_(review), reach_(reach), findings_(findings) {}

  void Check(const Access& access) {
    const Profile& profile = access.profile;
    for (const Unenforceable& found : UnenforceableKeys(profile, review_.config().system)) {
      findings_.Add("unenforceable-key", profile, found.key, found.key, found.message);
    }
    CheckAccept(profile);
    CheckCommands(profile);
    CheckAgent(profile);
    CheckCredentials(profile);
    CheckPassed(profile, "env.inherit", profile.env.inherit, "the broker");
    CheckPassed(profile, "env.from_caller", profile.env.from_caller, "its caller");
    CheckBrought(profile);
    CheckWrites(access);
    CheckFileGrants(profile);
    CheckEnvFiles(profile);
    CheckNested(profile);
    CheckGuard(profile);
    CheckPorts(profile);
    CheckTildes(access);
  }

 private:
  void Add(const char* id, const Profile& profile, const std::string& key,
           const std::string& subject, const auto&... text) {
    findings_.Add(id, profile, key, subject, absl::StrCat(Who(profile), " ", text...));
  }

  std::string Real(const std::string& path) {
    const auto [entry, is_new] = real_.try_emplace(path);
    if (is_new) entry->second = review_.host().Resolve(path).path;
    return entry->second;
  }

  void CheckAccept(const Profile& profile) {
    for (const auto& [id, why] : profile.accept) {
      const Rule* rule = FindRule(id);
      if (rule != nullptr && rule->level != Level::kError) continue;
      Add("invalid-accept", profile, "accept." + id, id, "accepts ", Quoted(id),
          rule == nullptr ? ", which is no finding's id. Copy the id from the finding."
                          : ", but an error cannot be accepted. Remove it, and correct the error.");
    }
  }

  void CheckCommands(const Profile& profile) {
    for (const Strings& words : profile.commands.value_or(std::vector<Strings>())) {
      if (!RunsAnything(words)) continue;
      const std::string shown = absl::StrJoin(WithoutTokens(words), " ");
      Add("interpreter-in-commands", profile, "commands", shown, "allows ", Quoted(shown),
          ", so its `commands` hold no caller back.");
    }
  }

  void CheckAgent(const Profile& profile) {
    const SshAgent& agent = profile.ssh_agent;
    if (agent.mode == SshAgent::Mode::kOff) return;
    const bool filter = agent.mode == SshAgent::Mode::kFilter;
    if (filter && agent.hosts) return;
    Add("agent-any-host", profile, "ssh_agent.mode", "", "can log in to any host with ",
        filter ? "its ssh keys." : "every key in the ssh-agent.");
  }

  void CheckCredentials(const Profile& profile) {
    for (const auto& [name, value] : profile.env.set) {
      if (!IsLiteralCredential(name, value)) continue;
      Add("literal-credential", profile, "env.set." + name, name, "sets ", name,
          " to what looks like a credential.");
    }
    if (profile.network.upstream && !profile.network.upstream->credentials.empty()) {
      Add("upstream-credentials", profile, "network.upstream", "",
          "has a user and password in network.upstream.");
    }
    // Another machine's network is not the policy's to limit.
    if (profile.network.mode != Network::Mode::kHost || BackendOf(profile).remote) return;
    for (const Holding& holding : reach_.HoldingsOf(profile.name)) {
      if (!holding.has_value()) continue;
      Add("secret-with-host-network", profile, "network.mode", "", "holds ", holding.ToString(),
          " and has the host's network, so it can send that anywhere.");
      break;
    }
  }

  void CheckBrought(const Profile& profile) {
    for (const auto& [name, secret] : profile.secrets) {
      const bool loads =
          absl::c_linear_search(LoaderVariables(), name) || (name == "PATH" && profile.commands);
      if (!secret.from_caller || !loads || IsOverridden(profile, name)) continue;
      Add("loader-variable", profile, secret.Table(name), secret.Table(name), "takes ", name,
          " from its caller. It decides what code a program runs.");
    }
  }

  void CheckPassed(const Profile& profile, const char* key, const Strings& patterns,
                   const char* from) {
    for (const std::string& pattern : patterns) {
      const auto report = [&](const char* id, const Strings& names, const char* what) {
        const auto name = absl::c_find_if(names, [&](const std::string& each) {
          return GlobMatches(pattern, each) && IsLeftOpen(profile, each);
        });
        if (name == names.end()) return false;
        Add(id, profile, key, absl::StrCat(key, pattern), "takes ", pattern, " from ", from,
            *name == pattern ? ". It " : absl::StrCat(". That matches ", *name, ", which "), what);
        return true;
      };
      constexpr char kCredential[] = "looks like a credential.";
      if (!report("credential-variable", credentials_, kCredential) &&
          IsCredentialName(absl::StrReplaceAll(pattern, {{"*", "_"}}))) {
        report("credential-variable", {pattern}, kCredential);
      }
      constexpr char kLoader[] = "decides what code a program runs.";
      // A caller's PATH picks the program that a listed command means.
      if (!report("loader-variable", LoaderVariables(), kLoader) && profile.commands &&
          &patterns == &profile.env.from_caller) {
        report("loader-variable", {"PATH"}, kLoader);
      }
    }
  }

  // What the host runs that `path` is or lies in; with `holds`, also what lies in it. Else "".
  std::string HostCodeAt(const std::string& path, const std::string& home, bool holds) {
    const auto [entry, is_new] = host_code_.try_emplace(home);
    for (const std::string& place : is_new ? SplitWords(kHostCode) : Strings()) {
      entry->second.push_back(Real(ExpandHome(place, home)));
    }
    const std::string real = Real(path);
    for (const std::string& place : entry->second) {
      if (IsWithin(real, place) || (holds && IsWithin(place, real))) return place;
    }
    const bool git = real.ends_with("/.git") || real.ends_with("/.git/config") ||
                     absl::StrContains(real + "/", "/.git/hooks/");
    return git ? real : "";
  }

  void CheckWrites(const Access& access) {
    const Profile& profile = access.profile;
    const auto check = [&](const char* key, const std::string& path, bool holds) {
      const std::string code = HostCodeAt(path, access.worker.home, holds);
      if (code.empty()) return;
      Add("writes-host-code", profile, key, path, "can write ", path, ", and the host runs what ",
          code == path ? "that" : code, " holds, outside any sandbox.");
    };
    for (const Grant& grant : profile.filesystem.write) check("filesystem.write", grant.from, true);
    if (!profile.workspace.writable) return;
    // A wide root grants only the project that the caller is in.
    for (const std::string& root : profile.workspace.roots) check("workspace.roots", root, false);
  }

  // It is a mount point, and most programs save by renaming a new file over the old.
  void CheckFileGrants(const Profile& profile) {
    for (const Grant& grant : profile.filesystem.write) {
      if (review_.offline() || !review_.host().Resolve(grant.from).is_file()) continue;
      Add("writes-one-file", profile, "filesystem.write", grant.from, "is granted the one file ",
          Printable(grant.from),
          ", so a program that saves it by renaming fails with EBUSY. Grant ", "its directory, ",
          Printable(Dirname(Real(grant.from))),
          ", or if that is too wide, move the file to a directory of its own. For a private copy, "
          "use filesystem.home_files.");
    }
  }

  bool InRoots(const Profile& profile, const std::string& path) {
    return absl::c_any_of(profile.workspace.roots, [&](const std::string& root) {
      return IsWithin(Real(path), Real(root));
    });
  }

  void CheckEnvFiles(const Profile& profile) {
    for (const std::string& file : profile.env.files) {
      // No workspace may hold the policy.
      if (!InRoots(profile, file) || Dirname(file) == Dirname(review_.path())) continue;
      Add("env-file-in-workspace", profile, "env.files", file, "may work where ", file,
          " lies. It can then read all of that file, whatever env.allow says.");
    }
  }

  void CheckNested(const Profile& profile) {
    if (!absl::c_linear_search(profile.syscalls.allow, "@nested")) return;
    const Workspace& workspace = profile.workspace;
    const auto writable = [&](const std::string& path) {
      return (workspace.writable && InRoots(profile, path)) ||
             absl::c_any_of(profile.filesystem.write, [&](const Grant& grant) {
               return IsWithin(Real(path), Real(grant.from));
             });
    };
    Strings covered;
    if (workspace.writable && !workspace.roots.empty()) {
      covered = workspace.hide.empty() ? workspace.read_only : workspace.hide;
    }
    absl::c_copy_if(profile.filesystem.hide, std::back_inserter(covered), writable);
    if (covered.empty()) return;
    Add("nested-uncovers", profile, "syscalls.allow", "", "allows @nested, so it can rename ",
        covered[0], ", which uncovers that for the next spawn.");
  }

  void CheckGuard(const Profile& profile) {
    const Workspace& workspace = profile.workspace;
    if (profile.git.guard || !workspace.writable || workspace.roots.empty()) return;
    Add("unguarded-git", profile, "git.guard", "",
        "can write a project's git hooks and settings, which git then runs outside any sandbox.");
  }

  void CheckPorts(const Profile& profile) {
    const Network& network = profile.network;
    const std::vector<Holding>& holdings = reach_.HoldingsOf(profile.name);
    if (network.publish_to != "all" || network.publish.empty() || holdings.empty()) return;
    Add("published-to-all", profile, "network.publish_to", "", "has ", holdings[0].ToString(),
        ", and its published ports serve every user of the machine.");
  }

  void CheckTildes(const Access& access) {
    const Profile& profile = access.profile;
    for (const auto& [name, value] : profile.env.set) {
      // A search path has several.
      const Strings paths = absl::StrSplit(value, ':');
      const auto has_tilde = [](const std::string& path) { return IsWithin(path, "~"); };
      if (absl::c_none_of(paths, has_tilde) || IsLiteralCredential(name, value)) continue;
      const auto from = [&paths](const std::string& home) {
        return Quoted(absl::StrJoin(paths, ":", [&home](std::string* out, const std::string& path) {
          *out += ExpandHome(path, home);
        }));
      };
      Add("unexpanded-tilde", profile, "env.set." + name, name, "sets ", name, " to ",
          Quoted(value), ", which most programs take for a directory named \"~\". ",
          BackendOf(profile).remote
              ? "Write the remote account's home in its place."
              : absl::StrCat("Write ", from(access.worker.home),
                             " for your own, which needs a grant, or ", from(access.home),
                             " for one in the worker's home."));
    }
  }

  const Review& review_;
  const Reach& reach_;
  Findings& findings_;

  const Strings credentials_ = SplitWords(kCommonCredentials);
  std::map<std::string, Strings> host_code_;  // By home.
  std::map<std::string, std::string> real_;
};

}  // namespace

void CheckProfiles(const Review& review, const Reach& reach, Findings& findings) {
  ProfileChecks checks(review, reach, findings);
  for (const auto& [name, access] : review.profiles()) checks.Check(access);
}

}  // namespace spawnd::policy
