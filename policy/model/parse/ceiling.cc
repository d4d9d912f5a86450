#include "policy/model/parse/ceiling.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "policy/model/keys/key.h"
#include "policy/model/load/trusted_files.h"
#include "policy/model/parse/document.h"
#include "policy/model/parse/schema.h"
#include "policy/model/routes.h"

namespace spawnd::policy {
namespace {

bool DeniesLoopback(HostRule rule) {
  rule.port = 0;
  return IsListed({rule}, "localhost", 0) || IsListed({rule}, "127.0.0.1", 0) ||
         IsListed({rule}, "::1", 0);
}

// A profile could get around a key through others, so each key that is written bounds those too.
// They keep their defaults, which give nothing, unless the ceiling writes them.
class CeilingBounds {
 public:
  CeilingBounds(const Value& root, Ceiling& ceiling)
      : root_(root), ceiling_(ceiling), profile_(ceiling.profile) {}

  void Find() {
    NoteWritten();
    BoundSecrets();
    BoundAgent();
    BoundFiles();
    BoundNetwork();
    BoundApprovers();
    Imply("commands", {"env.path"});
    for (const Slot& slot : SlotsOf(profile_)) {
      if (const std::optional<Value> value = At(slot.Name())) Check(slot, *value);
    }
  }

 private:
  std::optional<Value> At(absl::string_view dotted) const {
    std::optional<Value> value = root_;
    for (const absl::string_view part : absl::StrSplit(dotted, '.')) {
      if (value) value = value->Find(part);
    }
    return value;
  }

  // Has `by`, if it is written, bound each of `rows` that nothing bounds yet.
  void Imply(const std::string& by, const Strings& rows) {
    if (!At(by)) return;
    for (const std::string& row : rows) ceiling_.bounds.emplace(row, by);
  }

  void NoteWritten() {
    std::map<std::string, int> lines;
    for (const Slot& slot : SlotsOf(profile_)) {
      const std::optional<Value> value = At(slot.Name());
      if (!value) continue;
      lines[slot.Name()] = value->line();
      if (slot.secret.empty()) Imply(slot.Name(), {slot.Name()});
    }
    profile_.origins.Add({.file = root_.file()}, std::move(lines));
  }

  void BoundSecrets() {
    Strings rows = {"secrets", "env.inherit", "env.from_caller"};
    if (!At("env.allow")) rows.emplace_back("env.files");
    // Whoever an authority vouches for gets a placeholder's value.
    if (HasPlaceholders(profile_)) rows.emplace_back("network.ca_files");
    for (const Key& key : Keys()) {
      if (key.secret_kind()) rows.emplace_back(key.name);
    }
    for (const char* table : {"secrets", "logins", "aws"}) Imply(table, rows);
  }

  void BoundApprovers() {
    Imply("approvers.users", {"approvers.groups"});
    Imply("approvers.groups", {"approvers.users"});
    // The comparison passes over the approvers of a profile that asks nothing.
    const std::optional<Value> ask = At("ask");
    if (!ask) profile_.ask = true;
    if (ask && !profile_.ask && At("approvers")) ask->Fail("false bounds nothing; remove it");
  }

  void BoundAgent() {
    SshAgent::Mode& mode = profile_.ssh_agent.mode;
    if (At("ssh_agent.mode")) {
      // The comparison knows a filter by its keys.
      if (mode == SshAgent::Mode::kOff) Imply("ssh_agent.mode", {"ssh_agent.keys"});
      return;
    }
    for (const char* key : {"ssh_agent.keys", "ssh_agent.hosts", "ssh_agent.sign"})
      Imply(key, {"ssh_agent.mode"});
    mode = ceiling_.bounds.contains("ssh_agent.mode") ? SshAgent::Mode::kFilter
                                                      : SshAgent::Mode::kForward;
  }

  void BoundFiles() {
    // A grant of a project has none of a workspace's covers. Only under the roots alone may a grant
    // lie in them, so they come last.
    Imply("workspace.hide", {"filesystem.read", "filesystem.write"});
    Imply("workspace.show", {"filesystem.read", "filesystem.write"});
    Imply("workspace.read_only", {"filesystem.write"});
    if (!profile_.workspace.writable) Imply("workspace.writable", {"filesystem.write"});
    Imply("workspace.roots", {"filesystem.read", "filesystem.write"});
    // A profile shares its projects with those that it spawns.
    Imply("workspace.shared_with", {"may_spawn"});
    if (!At("may_spawn")) profile_.may_spawn = profile_.workspace.shared_with;
    for (const char* key :
         {"filesystem.hide", "workspace.read_only", "workspace.hide", "limits.tmp"}) {
      const std::optional<Value> list = At(key);
      if (list && !list->IsEmptyList() && !At("syscalls.allow")) ceiling_.not_nested = key;
    }
  }

  void BoundNetwork() {
    Network& network = profile_.network;
    if (!At("network.mode")) network.mode = Network::Mode::kProxy;
    if (network.mode == Network::Mode::kNone)
      Imply("network.mode", {"network.local_ports", "network.publish"});
    Imply("network.allow", {"network.ask", "network.local_ports", "network.upstream"});
    if (!network.ask.empty())
      Imply("network.ask", {"network.allow", "network.local_ports", "network.upstream"});
    Imply("network.upstream", {"network.local_ports"});
    Imply("network.local_ports", {"network.allow", "network.ask", "network.upstream"});
    for (const HostRule& rule : network.deny) {
      if (DeniesLoopback(rule)) Imply("network.deny", {"network.local_ports", "network.upstream"});
      // An upstream proxy looks names up by itself.
      if (IsAddress(rule.host)) Imply("network.deny", {"network.upstream"});
    }
    for (const Key& key : Keys()) {
      if (key.table() == "network") Imply(std::string(key.name), {"network.mode"});
    }
    // These two are ways to the same ports.
    if (!At("network.allow")) {
      for (const int port : network.local_ports) {
        for (const char* host : {"localhost", "127.0.0.1", "::1"})
          network.allow.push_back({.host = host, .port = port});
      }
    } else if (!At("network.local_ports")) {
      for (const HostRule& rule : network.allow) {
        if (rule.host == "localhost" && !rule.wildcard && rule.port != 0 &&
            !absl::c_any_of(network.deny, DeniesLoopback)) {
          network.local_ports.push_back(rule.port);
        }
      }
    }
  }

  // Whether a command on another machine, which may be this one, would get around the key.
  bool NeedsConfinement(const Key& key, const Value& value) const {
    if (key.name == "backend.unconfined") return value.Bool() == false;
    if (key.table() == "ssh_agent") return !value.Is("forward");
    return !key.backends.Has(Backend::Type::kSsh) && key.table() != "backend" &&
           key.name != "may_spawn" && !key.secret_kind() && !value.Is("host");
  }

  void Check(const Slot& slot, const Value& value) {
    const Key& key = slot.key;
    if (const char* why = WhyNoBound(key)) {
      value.Fail(why);
    } else if (!slot.InForce() && key.name != "backend.unconfined") {
      value.Fail(key.table() == "backend"
                     ? "it needs a backend.type that has this key; set that, or remove it"
                     : "it has no effect with this ceiling's mode; change that, or remove it");
    } else if (NeedsConfinement(key, value)) {
      if (BackendOf(profile_).remote) value.Fail("it cannot hold on the ssh backend; remove it");
      if (ceiling_.not_remote.empty()) ceiling_.not_remote = slot.Name();
    }
    if (key.name != "filesystem.read" && key.name != "filesystem.write") return;
    for (const Value& item : value.IsList() ? value.Items() : std::vector<Value>()) {
      if (item.IsTable()) item.Fail("a ceiling bounds the host's path alone; write only that");
    }
  }

  const Value& root_;
  Ceiling& ceiling_;
  Profile& profile_;
};

}  // namespace

Ceiling ParseCeiling(const std::string& path, const std::string& text, LoadOptions options,
                     std::vector<Problem>& problems) {
  Ceiling ceiling = {.text = text};
  const std::unique_ptr<Document> document = Document::Parse(path, text, problems);
  if (document == nullptr) return ceiling;
  const Value root = document->Root();
  const std::optional<Value> version = root.Find("version");
  if (!version) {
    root.FailKey("the ceiling has no version; put version = 1 on its first line");
  } else if (version->Integer() != 1) {
    version->Fail("this version of spawnd reads only version = 1, with no quotes");
  }
  if (const std::optional<Value> brokers = root.Find("brokers")) {
    ceiling.system_only = brokers->Is("system");
    if (!ceiling.system_only) brokers->Fail(R"(expected "system"; to allow any broker, remove it)");
  }
  options.system = true;
  TrustedFiles machine(/*owner=*/0, problems);
  // It names the profiles of policies that it has never seen.
  Names names({}, /*complete=*/false, options,
              options.inputs != nullptr ? *options.inputs : machine);
  ReadCeilingKeys(root, names, ceiling.profile);
  CeilingBounds(root, ceiling).Find();
  return ceiling;
}

}  // namespace spawnd::policy
