#include "client/cli/adopt/hermes_profile.h"

#include <cmath>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "client/cli/adopt/hermes_withheld.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"

namespace spawnd::cli {
namespace {

using Kind = HermesSetting::Kind;

// Hermes's defaults.
constexpr char kImage[] = "nousresearch/hermes-sandbox:desktop";
constexpr char kLegacyImages[] = "nikolaik/python-nodejs:";
constexpr char kCpus[] = "1";
constexpr char kMemoryMegabytes[] = "5120";

// A token is sometimes pasted where a name belongs.
bool IsName(const std::string& text) {
  return policy::IsVariableName(text) && !policy::HoldsToken(text);
}

std::string Shown(const std::string& name) { return IsName(name) ? Quoted(name) : "an entry"; }

// These mean the directory that Hermes starts in, or the backend's usual one.
bool IsPlaceholder(const std::string& cwd) {
  return cwd.empty() || cwd == "." || cwd == "auto" || cwd == "cwd";
}

std::string ShownNames(const std::vector<std::string>& names) {
  return absl::StrJoin(names, ", ", [](std::string* out, const std::string& name) {
    *out += name.empty() || policy::HoldsToken(name) ? "an entry" : Quoted(name);
  });
}

// Hermes makes these in its containers, and an image need not have them.
bool IsMadeByHermes(const std::string& cwd) {
  return cwd.starts_with('/') &&
         (IsWithin(NormalizePath(cwd), "/workspace") || IsWithin(NormalizePath(cwd), "/root"));
}

std::string ExpandHome(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? HomeDirectory() + path.substr(1) : path;
}

class Translator {
 public:
  Translator(HermesSettings settings, ImportedProfile& profile)
      : settings_(std::move(settings)), profile_(profile) {}

  void Translate() {
    profile_.directory = settings_.directory;
    if (settings_.has_stray_backend) {
      Note("`backend` at the top of config.yaml is ignored. Indent it under `terminal`.");
    }
    std::string backend = Text("backend", "local");
    const bool guessed = backend == "spawnd" && settings_.earlier_backend.empty();
    if (backend == "spawnd") backend = guessed ? GuessBackend() : settings_.earlier_backend;
    if (backend == "local") {
      Local(guessed);
    } else if (backend == "docker") {
      Docker();
    } else if (backend == "ssh") {
      Ssh();
      if (guessed) {
        Add("commands", "[]");
        Note(
            "it runs nothing, because ssh_host may be left over. If that is right, remove "
            "`commands`.");
      }
    } else {
      profile_.LeaveOut(absl::StrCat("spawnd has no backend like ",
                                     IsName(backend) ? Quoted(backend) : "its own",
                                     ". It has local, docker and ssh."));
    }
    // Hermes goes on applying these itself. Its timeout is a default, which a command may exceed.
    settings_.terminal.erase("timeout");
    settings_.terminal.erase("lifetime_seconds");
    if (profile_.left_out) return;
    Environment(backend == "docker");
    Skills(backend == "ssh");
    NoteTheRest(backend);
  }

 private:
  // Turning the plugin on overwrites `backend`, and leaves the other settings.
  std::string GuessBackend() {
    const auto text = [&](const char* key) {
      const auto found = settings_.terminal.find(key);
      return found == settings_.terminal.end() ? std::string() : found->second.text;
    };
    // Hermes writes its default image into configurations that never use it.
    const std::string image = text("docker_image");
    const bool docker =
        (!image.empty() && image != kImage && !image.starts_with(kLegacyImages)) ||
        IsHermesTrue(text("docker_mount_cwd_to_workspace")) ||
        (!text("docker_network").empty() && !IsHermesTrue(text("docker_network"))) ||
        absl::c_any_of(settings_.terminal, [](const auto& entry) {
          return entry.first.starts_with("docker_") && !entry.second.items.empty();
        });
    std::string backend = docker ? "docker" : "local";
    if (!text("ssh_host").empty()) backend = "ssh";
    Note("its backend is spawnd already, and its other settings suggest ", Shown(backend),
         ". Compare this with the policy that you have.");
    return backend;
  }

  // One that is `guessed` may have been Docker's, with no file of the host's nor its loopback.
  void Local(bool guessed) {
    if (!guessed) {
      Workspace(Text("cwd"));
      return Add("network.mode", TomlString("host"));
    }
    PublicNetwork();
    const std::string cwd = ExpandHome(Text("cwd"));
    if (cwd.starts_with('/') && !IsMadeByHermes(cwd) &&
        !IsWithin(RealPath(HomeDirectory()), RealPath(cwd))) {
      return Workspace(cwd);
    }
    profile_.lines.push_back({"workspace.roots", TomlList({"~/src"}), /*commented=*/true});
    Note("it has no workspace, because cwd names no project. Set workspace.roots.");
  }

  void PublicNetwork() {
    Add("network.mode", TomlString("proxy"));
    Add("network.allow", TomlList({"*"}));
    Note(
        "commands reach ports 80 and 443 of any public name. Add other ports and private "
        "addresses to network.allow.");
  }

  void Workspace(const std::string& cwd) {
    std::string root = ExpandHome(IsPlaceholder(cwd) ? "~" : cwd);
    if (!root.starts_with('/')) {
      return profile_.LeaveOut("cwd depends on where Hermes starts. Make it an absolute path.");
    }
    root = RealPath(root);
    if (IsWithin(RealPath(HomeDirectory()), root)) {
      Note(
          "cwd names no project. Commands may run in any project in your home, but not in the "
          "home itself. Narrow workspace.roots.");
    }
    profile_.root = root;
  }

  void Docker() {
    Add("backend.type", TomlString("container"));
    Add("backend.engine", TomlString("docker"));
    Add("backend.image", TomlString(Text("docker_image", kImage)));
    Note("spawnd never pulls the image, and does not use its ENV. Commands run as you.");
    Volumes();
    const std::string cwd = Text("cwd");
    if (Flag("docker_mount_cwd_to_workspace", "false")) {
      Workspace(IsMadeByHermes(cwd) ? "" : cwd);
      Note("the workspace appears at its host path, not at /workspace.");
    } else {
      ContainerDirectory(cwd);
    }
    if (const double cpus = Number("container_cpu", kCpus); cpus > 0) {
      Add("limits.cpus", absl::StrCat(cpus));
    }
    if (const double megabytes = Number("container_memory", kMemoryMegabytes); megabytes > 0) {
      Add("limits.memory", TomlString(absl::StrCat(std::llround(megabytes), "M")));
    }
    if (Flag("docker_network", "true")) DockerNetwork();
  }

  void ContainerDirectory(const std::string& cwd) {
    if (IsPlaceholder(cwd) || cwd == "~") return;
    if (!cwd.starts_with('/')) {
      return Note("cwd is not an absolute path, so commands start in the container's home.");
    }
    const std::string path = NormalizePath(cwd);
    if (profile_.Mounts(path)) {
      profile_.cwd = path;
      return;
    }
    // Hermes itself takes a path in /home for the host's, and ignores it.
    if (IsMadeByHermes(path) || IsWithin(path, "/home") || path.starts_with("/tmp/") ||
        IsWithin(path, RealPath(HomeDirectory()))) {
      return Note("the container has no such cwd, so commands start in its home, which is kept.");
    }
    Add("backend.cwd", TomlString(path));
    Note("the image must have backend.cwd. Docker would have made it.");
  }

  // Docker's usual network reaches the internet and not the host's loopback. What any other
  // reaches cannot be told from here.
  void DockerNetwork() {
    bool other = settings_.has_egress_proxy;
    if (const auto found = settings_.terminal.find("docker_extra_args");
        found != settings_.terminal.end()) {
      const auto may_name_one = [](const HermesSetting& setting) {
        return setting.kind == Kind::kUnusable || absl::StrContains(setting.text, "--net") ||
               absl::StrContains(setting.text, "${");
      };
      other |= may_name_one(found->second) || absl::c_any_of(found->second.items, may_name_one);
    }
    if (!other) return PublicNetwork();
    Note(
        "commands have no network, because docker_extra_args or Hermes's egress proxy chose "
        "theirs. Set network.mode = \"proxy\", and list the hosts in network.allow.");
  }

  void Volumes() {
    const HermesSetting volumes = Collection("docker_volumes", Kind::kList);
    for (size_t i = 0; i < volumes.items.size(); ++i) {
      const std::string what = absl::StrCat("docker_volumes: entry ", i + 1);
      const std::vector<std::string> parts = absl::StrSplit(volumes.items[i].text, ':');
      if (parts.size() < 2 || parts.size() > 3 || !parts[1].starts_with('/')) {
        Note(what, " is left out, because it is not HOST:CONTAINER[:OPTIONS].");
        continue;
      }
      const std::vector<std::string> options =
          absl::StrSplit(parts.size() == 3 ? parts[2] : std::string(), ',');
      AddGrant(what, parts[0], NormalizePath(parts[1]), !absl::c_linear_search(options, "ro"));
    }
  }

  // A skill's text names its scripts by their paths on the host.
  void Skills(bool remote) {
    std::vector<HermesSetting> directories = settings_.skill_directories.items;
    std::error_code error;
    const std::string own = JoinPath(settings_.directory, "skills");
    if (std::filesystem::is_directory(own, error)) directories.push_back({Kind::kText, own});
    if (remote && !directories.empty()) {
      return Note(
          "skills' scripts are not copied to the remote machine. Copy those that it needs.");
    }
    for (const HermesSetting& directory : directories) {
      AddGrant("a directory of skills", directory.text, "", false);
    }
  }

  void AddGrant(const std::string& what, const std::string& from, const std::string& to,
                bool writable) {
    const std::string path = ExpandHome(from);
    std::error_code error;
    if (!path.starts_with('/') || !IsUtf8(path + to) || absl::StrContains(path + to, "${") ||
        !std::filesystem::exists(path, error)) {
      return Note(what, " is left out, because it is not the absolute path of something on this ",
                  "machine. Add it to filesystem.", writable ? "write." : "read.");
    }
    profile_.grants.push_back({RealPath(path), to, writable});
  }

  void Ssh() {
    Add("backend.type", TomlString("ssh"));
    const std::string host = Text("ssh_host");
    const std::string user = Text("ssh_user");
    if (host.empty() || user.empty()) profile_.LeaveOut("it needs ssh_host and ssh_user.");
    Add("backend.host", TomlString(host));
    Add("backend.user", TomlString(user));
    Add("backend.port", absl::StrCat(Number("ssh_port", "22")));
    if (const std::string key = ExpandHome(Text("ssh_key")); key.starts_with('/')) {
      Add("backend.identity", TomlString(RealPath(key)));
    } else if (!key.empty()) {
      profile_.LeaveOut("ssh_key must be the absolute path of a key, or start with \"~/\".");
    }
    if (const std::string cwd = Text("cwd"); !IsPlaceholder(cwd) && cwd != "~") {
      Add("backend.cwd", TomlString(cwd));
    }
    Add("backend.unconfined", "true");
    Note("~/.ssh/config is not read, and the host must be in ~/.ssh/known_hosts already.");
  }

  void Environment(bool docker) {
    Allow("env_passthrough");
    std::erase_if(allowed_, [&](const std::string& name) {
      if (!HermesWithholds(name)) return false;
      Note("env_passthrough: ", name, " is left out, because Hermes withholds it from commands.");
      return true;
    });
    // Hermes's plugins add to that list as it runs.
    for (const std::string& name : allowed_) {
      if (!name.ends_with("_API_KEY") && !name.ends_with("_TOKEN")) continue;
      Note("commands get ", name, ". If it is the key of one of Hermes's plugins, take it out of ",
           "env.allow.");
    }
    std::map<std::string, std::string> literals;
    if (docker) {
      Allow("docker_forward_env");  // Hermes withholds none of these.
      literals = Literals();
    }
    // Named even if nothing is taken from it, because that keeps other profiles away from it.
    if (!settings_.env_file.empty()) Add("env.files", TomlList({settings_.env_file}));
    if (!allowed_.empty() && !settings_.env_file.empty()) {
      Add("env.allow", TomlList({allowed_.begin(), allowed_.end()}));
    }
    for (const std::string& name : allowed_) {
      if (settings_.variables.contains(name)) {
        literals.erase(name);  // In Hermes a forwarded value wins.
      } else {
        Note(name, " is not in its .env, and is never taken from Hermes's own environment.");
      }
    }
    for (const auto& [name, value] : literals) Add("env.set." + name, TomlString(value));
    constexpr size_t kMostNamed = 8;
    std::vector<std::string> withheld;
    for (const std::string& name : settings_.variables) {
      if (!allowed_.contains(name) && !HermesWithholds(name)) withheld.push_back(name);
    }
    if (withheld.empty()) return;
    const bool more = withheld.size() > kMostNamed;
    if (more) withheld.resize(kMostNamed);
    Note("from its .env, commands do not get ", ShownNames(withheld), more ? " and others" : "",
         ". Add any that they or a skill need to env.allow.");
  }

  void Allow(const char* key) {
    for (const HermesSetting& item : Collection(key, Kind::kList).items) {
      if (item.text == policy::kAgentVariable) {
        Note(key, ": SSH_AUTH_SOCK is left out. Use ssh_agent.");
      } else if (IsName(item.text)) {
        allowed_.insert(item.text);
      } else {
        Note(key, ": an entry that is not a variable's name is left out.");
      }
    }
  }

  std::map<std::string, std::string> Literals() {
    std::map<std::string, std::string> literals;
    const HermesSetting map = Collection("docker_env", Kind::kMap);
    for (size_t i = 0; i < map.keys.size(); ++i) {
      const std::string& name = map.keys[i];
      const std::string& value = map.items[i].text;
      const auto omit = [&](const char* why) {
        Note("docker_env: ", Shown(name), " is left out, because ", why);
      };
      if (!IsName(name) || name == policy::kAgentVariable) {
        omit("a policy cannot set that name.");
      } else if (value == "${" + name + "}") {
        allowed_.insert(name);
      } else if (absl::StrContains(value, "${")) {
        omit("it refers to a variable. Put it in .env and in env.allow.");
      } else if (map.items[i].kind != Kind::kText || !IsUtf8(value)) {
        omit("it is not text, or holds a secret from .env. Put it in .env and in env.allow.");
      } else if (policy::IsCredentialName(name) || policy::IsLiteralCredential(name, value)) {
        omit("it looks like a credential. Put it in .env and in env.allow.");
      } else {
        literals[name] = value;
      }
    }
    return literals;
  }

  void NoteTheRest(const std::string& backend) {
    if (!settings_.mcp_programs.empty()) {
      Note("mcp_servers: Hermes starts ", ShownNames(settings_.mcp_programs),
           " outside any sandbox. ",
           "To confine one, start its command with `spawnctl run -p PROFILE --`.");
    }
    if (!settings_.secret_sources.empty()) {
      Note("secrets: commands get nothing from ", ShownNames(settings_.secret_sources),
           ". Give each value that they need a secrets.NAME.command.");
    }
    std::vector<std::string> keys;
    for (const auto& [key, setting] : settings_.terminal) {
      if (setting.kind == Kind::kUnusable || !setting.text.empty() || !setting.items.empty()) {
        keys.push_back(Shown(key));
      }
    }
    if (keys.empty()) return;
    Note("not carried over to the ", backend, " backend: ", absl::StrJoin(keys, ", "), ".");
  }

  // Each of these takes its setting away, so that what remains was not carried over.

  std::string Text(const char* key, const char* fallback = "") {
    const auto entry = settings_.terminal.extract(key);
    if (!entry) return fallback;
    const std::string& text = entry.mapped().text;
    if (entry.mapped().kind != Kind::kText || !IsUtf8(text) || absl::StrContains(text, "${")) {
      profile_.LeaveOut(absl::StrCat(
          key, " is not plain text, refers to a variable or holds a secret. Write its value out."));
      return fallback;
    }
    return text.empty() ? fallback : text;
  }

  double Number(const char* key, const char* fallback) {
    double number = 0;
    if (absl::SimpleAtod(Text(key, fallback), &number) && number >= 0 && number <= INT32_MAX) {
      return number;
    }
    profile_.LeaveOut(absl::StrCat(key, " must be a number from 0 to ", INT32_MAX, "."));
    return 0;
  }

  bool Flag(const char* key, const char* fallback) { return IsHermesTrue(Text(key, fallback)); }

  HermesSetting Collection(const char* key, Kind kind) {
    auto entry = settings_.terminal.extract(key);
    if (!entry) return {};
    if (entry.mapped().kind == kind) return std::move(entry.mapped());
    Note(key, " is left out, because it is not a ", kind == Kind::kList ? "list." : "map.");
    return {};
  }

  void Add(std::string key, std::string value) {
    profile_.lines.push_back({std::move(key), std::move(value)});
  }

  template <typename... Parts>
  void Note(const Parts&... parts) {
    if (!profile_.left_out) profile_.notes.push_back(absl::StrCat(parts...));
  }

  HermesSettings settings_;
  ImportedProfile& profile_;
  std::set<std::string> allowed_;
};

}  // namespace

void ImportedProfile::LeaveOut(absl::string_view why) {
  if (!left_out) notes = {absl::StrCat("the profile is left out: ", why)};
  left_out = true;
}

bool ImportedProfile::Mounts(const std::string& path) const {
  return absl::c_any_of(
      grants, [&](const Grant& grant) { return !grant.to.empty() && IsWithin(path, grant.to); });
}

void TranslateHermesProfile(HermesSettings settings, ImportedProfile& profile) {
  Translator(std::move(settings), profile).Translate();
}

}  // namespace spawnd::cli
