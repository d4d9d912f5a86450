#include "client/cli/adopt/hermes_profile.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"

namespace spawnd::cli {
namespace {

using Kind = HermesSetting::Kind;

// Hermes's defaults.
constexpr char kImage[] = "nikolaik/python-nodejs:python3.11-nodejs20";
constexpr char kTimeoutSeconds[] = "180";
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

std::string ExpandHome(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? HomeDirectory() + path.substr(1) : path;
}

class Translator {
 public:
  Translator(HermesSettings settings, ImportedProfile& profile)
      : settings_(std::move(settings)), profile_(profile) {}

  void Translate() {
    const std::string backend = Text("backend", "local");
    if (backend == "local") {
      Local();
    } else if (backend == "docker") {
      Docker();
    } else if (backend == "ssh") {
      Ssh();
    } else {
      profile_.LeaveOut(absl::StrCat("spawnd has no backend like ",
                                     IsName(backend) ? Quoted(backend) : "its own",
                                     ". It has local, docker and ssh."));
    }
    if (const double seconds = Number("timeout", kTimeoutSeconds); seconds > 0) {
      Add("limits.timeout", TomlString(absl::StrCat(std::llround(std::ceil(seconds)), "s")));
    }
    if (profile_.left_out) return;
    Environment(backend == "docker");
    NoteTheRest(backend);
  }

 private:
  void Local() {
    Workspace();
    Add("network.mode", TomlString("host"));
  }

  void Workspace() {
    const std::string cwd = Text("cwd");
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
    Add("workspace.roots", TomlList({root}));
  }

  void Docker() {
    Add("backend.type", TomlString("container"));
    Add("backend.engine", TomlString("docker"));
    Add("backend.image", TomlString(Text("docker_image", kImage)));
    if (Flag("docker_mount_cwd_to_workspace", "false")) {
      Workspace();
      Note("the workspace appears at its host path, not at /workspace.");
    } else if (const std::string cwd = Text("cwd"); cwd.starts_with('/')) {
      Add("backend.cwd", TomlString(cwd));
    } else if (!IsPlaceholder(cwd) && cwd != "~") {
      Note("cwd is not an absolute path, so commands start in the container's home.");
    }
    if (const double cpus = Number("container_cpu", kCpus); cpus > 0) {
      Add("limits.cpus", absl::StrCat(cpus));
    }
    if (const double megabytes = Number("container_memory", kMemoryMegabytes); megabytes > 0) {
      Add("limits.memory", TomlString(absl::StrCat(std::llround(megabytes), "M")));
    }
    if (!Flag("docker_network", "true")) return;
    Add("network.mode", TomlString("host"));
    Note(
        "Docker's own network becomes the host's, which includes its loopback. To narrow that, "
        "use network.mode = \"proxy\".");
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
    // Hermes makes its list as it runs, so which names are on it cannot be told from here.
    for (const std::string& name : allowed_) {
      if (!name.ends_with("_API_KEY") && !name.ends_with("_TOKEN")) continue;
      Note("commands get ", name, ". Hermes withholds its own providers' keys even if they are in ",
           "env_passthrough: if this is one, take it out of env.allow.");
    }
    std::map<std::string, std::string> literals;
    if (docker) {
      Allow("docker_forward_env");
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
    size_t withheld = 0;
    for (const std::string& name : settings_.variables) withheld += allowed_.count(name) == 0;
    if (withheld == 0) return;
    Note("commands do not get ", withheld, " of the variables in its .env. Add any that they ",
         "or a skill need to env.allow.");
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

  bool Flag(const char* key, const char* fallback) {
    const std::string text = absl::AsciiStrToLower(Text(key, fallback));
    return text == "true" || text == "1" || text == "yes" || text == "on";
  }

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

void TranslateHermesProfile(HermesSettings settings, ImportedProfile& profile) {
  Translator(std::move(settings), profile).Translate();
}

}  // namespace spawnd::cli
