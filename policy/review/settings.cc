#include "policy/review/settings.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/credentials.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::policy {
namespace {

// The two notations differ only in their tables.
struct Text {
  std::string toml;
  std::string json = toml.empty() ? "null" : toml;
};

Text Of(const Text& text) { return text; }
Text Of(const std::string& text) { return {QuotedValue(text)}; }
Text Of(int number) { return {absl::StrCat(number)}; }
Text Of(size_t number) { return {absl::StrCat(number)}; }
Text Of(double number) { return {absl::StrCat(number)}; }
Text Of(bool flag) { return {flag ? "true" : "false"}; }
Text Of(absl::Duration duration) { return Of(absl::FormatDuration(duration)); }
Text Of(const HostRule& rule) { return Of(rule.ToString()); }
Text Of(const Login& login) { return Of(login.ToString()); }
Text Word(const char* word) { return {QuotedValue(word)}; }
Text Of(Lifetime lifetime) { return Word(lifetime == Lifetime::kProfile ? "profile" : "private"); }
Text IfAny(const std::string& text) { return text.empty() ? Text() : Of(text); }

Text Of(const PortRange& range) {
  return range.first == range.last ? Of(range.first)
                                   : Of(absl::StrCat(range.first, "-", range.last));
}

Text Of(const Grant& grant) {
  if (grant.from == grant.to) return Of(grant.from);
  const std::string from = QuotedValue(grant.from);
  const std::string to = QuotedValue(grant.to);
  return {absl::StrCat("{ from = ", from, ", to = ", to, " }"),
          absl::StrCat(R"({"from":)", from, R"(,"to":)", to, "}")};
}

template <typename T>
Text Of(const std::vector<T>& list) {
  Strings toml;
  Strings json;
  for (const T& each : list) {
    Text text = Of(each);
    toml.push_back(std::move(text.toml));
    json.push_back(std::move(text.json));
  }
  return {"[" + absl::StrJoin(toml, ", ") + "]", "[" + absl::StrJoin(json, ",") + "]"};
}

template <typename T>
Text Of(const std::optional<T>& value) {
  return value ? Of(*value) : Text();
}

Text Size(std::optional<uint64_t> bytes) {
  if (!bytes) return {};
  int unit = 0;
  while (unit < 3 && *bytes % (uint64_t{1} << (10 * unit + 20)) == 0) ++unit;
  const double count = static_cast<double>(*bytes) / static_cast<double>(1ULL << (10 * unit + 10));
  return Of(absl::StrFormat("%.16g%c", count, "KMGT"[unit]));
}

class Lister {
 public:
  explicit Lister(const Access& access) : access_(access), profile_(access.profile) {}

  std::vector<Setting> List() {
    Add("description", IfAny(HoldsToken(profile_.description) ? kBlank : profile_.description));
    std::optional<std::vector<Strings>> commands = profile_.commands;
    if (commands) {
      for (Strings& words : *commands) words = WithoutTokens(words);
    }
    Add("commands", commands, "any");
    Add("may_spawn", profile_.may_spawn);
    Add("run_as", IfAny(profile_.run_as ? profile_.run_as->name : ""), "the caller");
    AddEnvironment();
    AddAgent();
    if (!BackendOf(profile_).remote) AddConfinement();
    const Limits& limits = profile_.limits;
    Add("limits.timeout", limits.timeout);
    Add("limits.concurrent", limits.concurrent);
    Add("limits.memory", Size(limits.memory_bytes));
    Add("limits.cpus", limits.cpus);
    Add("limits.processes", limits.processes);
    Add("limits.idle", limits.idle);
    AddBackend();
    for (const auto& [id, why] : profile_.accept) AddEntry({"accept", id}, Of(why));
    return std::move(settings_);
  }

 private:
  template <typename T>
  void Add(const std::string& key, const T& value, const char* if_unset = "none") {
    Text text = Of(value);
    settings_.push_back({absl::StrSplit(key, '.'), std::move(text.toml), std::move(text.json),
                         if_unset, profile_.origins.Find(key)});
  }

  // Of a table whose keys the policy chooses.
  void AddEntry(Strings key, Text text) {
    if (text.toml.empty()) return;
    Setting setting = {key, std::move(text.toml), std::move(text.json)};
    for (; !setting.origin && !key.empty(); key.pop_back()) {
      setting.origin = profile_.origins.Find(absl::StrJoin(key, "."));
    }
    settings_.push_back(std::move(setting));
  }

  void AddEnvironment() {
    const Env& env = profile_.env;
    Add("env.files", env.files);
    Add("env.allow", env.allow);
    for (const auto& [name, value] : env.set) {
      AddEntry({"env", "set", name}, Of(IsLiteralCredential(name, value) ? kBlank : value));
    }
    Add("env.path", env.path);
    Add("env.inherit", env.inherit);
    Add("env.from_caller", env.from_caller);
    Add("env.unset", env.unset);
    Add("env.require", env.require);
    for (const auto& [name, secret] : profile_.secrets) {
      AddEntry({"secrets", name, "file"}, IfAny(secret.file));
      AddEntry({"secrets", name, "credential"}, IfAny(secret.credential));
      if (!secret.command.empty()) {
        AddEntry({"secrets", name, "command"}, Of(WithoutTokens(secret.command)));
      }
      AddEntry({"secrets", name, "id"}, IfAny(secret.id));
      AddEntry({"secrets", name, "cache"}, Of(secret.cache));
      if (!secret.hosts.empty()) AddEntry({"secrets", name, "hosts"}, Of(secret.hosts));
    }
  }

  void AddAgent() {
    using Mode = SshAgent::Mode;
    const SshAgent& agent = profile_.ssh_agent;
    Add("ssh_agent.mode", Word(agent.mode == Mode::kOff       ? "off"
                               : agent.mode == Mode::kForward ? "forward"
                                                              : "filter"));
    if (agent.mode == Mode::kOff) return;
    Add("ssh_agent.socket", IfAny(agent.socket), "the caller's, else the broker's");
    Add("ssh_agent.known_hosts", agent.known_hosts, "~/.ssh/known_hosts");
    if (agent.mode != Mode::kFilter) return;
    Strings keys = agent.fingerprints;
    keys.insert(keys.end(), agent.key_files.begin(), agent.key_files.end());
    Add("ssh_agent.keys", keys);
    Add("ssh_agent.hosts", agent.hosts, "any");
    Add("ssh_agent.sign", agent.sign);
  }

  void AddConfinement() {
    Add("workspace.roots", profile_.workspace.roots);
    Add("workspace.writable", profile_.workspace.writable);
    Add("workspace.read_only", profile_.workspace.read_only);
    Add("workspace.hide", profile_.workspace.hide);
    const Filesystem& files = profile_.filesystem;
    Add("filesystem.read", files.read);
    Add("filesystem.write", files.write);
    for (const Grant& copy : files.home_files) {
      AddEntry({"filesystem", "home_files", copy.to.substr(access_.home.size() + 1)},
               Of(copy.from));
    }
    Add("filesystem.hide", files.hide);
    Add("filesystem.home", files.home);
    Add("filesystem.tmp", files.tmp);
    AddNetwork();
    Add("syscalls.allow", profile_.syscalls.allow);
    Add("syscalls.deny", profile_.syscalls.deny);
  }

  void AddNetwork() {
    using Mode = Network::Mode;
    const Network& network = profile_.network;
    Add("network.mode", Word(network.mode == Mode::kNone    ? "none"
                             : network.mode == Mode::kProxy ? "proxy"
                                                            : "host"));
    if (network.mode == Mode::kHost) return;
    Add("network.local_ports", network.local_ports);
    Add("network.publish", network.publish);
    if (network.mode != Mode::kProxy) return;
    Add("network.allow", network.allow);
    const auto& upstream = network.upstream;
    Add("network.upstream",
        IfAny(upstream ? "http://" + HostRule{upstream->host, false, upstream->port}.ToString()
                       : ""));
    Add("network.ca_files", network.ca_files);
  }

  void AddBackend() {
    const Backend& backend = profile_.backend;
    Add("backend.type", Word(BackendOf(profile_).name));
    if (backend.type == Backend::Type::kLocal) return;
    Add("backend.user", IfAny(backend.user), "the worker's");
    Add("backend.cwd", IfAny(backend.cwd), "the home");
    if (backend.type == Backend::Type::kContainer) {
      Add("backend.image", backend.image);
      Add("backend.engine", backend.engine);
      return;
    }
    Add("backend.host", backend.host);
    Add("backend.port", backend.port);
    Add("backend.identity", IfAny(backend.identity), "the usual keys in ~/.ssh");
    Add("backend.known_hosts", backend.known_hosts, "~/.ssh/known_hosts");
    Add("backend.unconfined", true);
  }

  const Access& access_;
  const Profile& profile_;
  std::vector<Setting> settings_;
};

}  // namespace

std::string Setting::Name() const { return absl::StrJoin(key, "."); }

std::vector<Setting> SettingsOf(const Access& access) { return Lister(access).List(); }

std::string QuotedValue(absl::string_view text) {
  std::string quoted = "\"";
  for (const char c : ToUtf8(text)) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') {
      absl::StrAppendFormat(&quoted, "\\u%04x", c);
      continue;
    }
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

}  // namespace spawnd::policy
