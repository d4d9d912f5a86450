#include "policy/plan/backends/backend.h"

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

using Type = Backend::Type;

// Collects the keys that are in use.
class Refusals {
 public:
  explicit Refusals(const Profile& profile) : profile_(profile) {}

  void If(bool used, const std::string& key, absl::string_view fix) {
    if (!used) return;
    found_.push_back(
        {key, absl::StrCat("profile ", Quoted(profile_.name), " sets ", key, ", which the ",
                           BackendOf(profile_).name, " backend cannot enforce. ", fix, ".")});
  }
  void Unless(bool empty, const char* key) {
    If(!empty, key, "Remove it, or set it empty if it is inherited");
  }
  bool Written(const char* key) const { return profile_.origins.Find(key).has_value(); }

  std::vector<Unenforceable> Take() { return std::move(found_); }

 private:
  const Profile& profile_;
  std::vector<Unenforceable> found_;
};

void CheckSsh(const Profile& profile, bool system, Refusals& refuse) {
  constexpr char kRemove[] = "Remove it, here or in the profile that this one extends";
  const Filesystem& files = profile.filesystem;
  refuse.Unless(profile.may_spawn.empty(), "may_spawn");
  refuse.If(profile.run_as.has_value(), "run_as", "Use backend.user");
  refuse.If(!profile.env.path.empty(), "env.path", "Give the remote PATH in env.set");
  refuse.If(!profile.workspace.roots.empty(), "workspace.roots",
            "Set it empty, and name the remote directory in backend.cwd");
  refuse.If(!profile.workspace.writable, "workspace.writable", kRemove);
  refuse.Unless(profile.workspace.read_only.empty(), "workspace.read_only");
  refuse.Unless(profile.workspace.hide.empty(), "workspace.hide");
  refuse.Unless(files.read.empty(), "filesystem.read");
  refuse.Unless(files.write.empty(), "filesystem.write");
  refuse.Unless(files.hide.empty(), "filesystem.hide");
  refuse.If(!files.home_files.empty(), "filesystem.home_files", kRemove);
  refuse.If(refuse.Written("filesystem.home"), "filesystem.home", kRemove);
  refuse.If(refuse.Written("filesystem.tmp"), "filesystem.tmp", kRemove);
  refuse.If(refuse.Written("network.mode") && profile.network.mode != Network::Mode::kHost,
            "network.mode", R"(A remote command has its machine's network: use "host")");
  refuse.Unless(profile.network.allow.empty(), "network.allow");
  refuse.Unless(profile.network.local_ports.empty(), "network.local_ports");
  refuse.Unless(profile.network.publish.empty(), "network.publish");
  refuse.Unless(!profile.network.upstream, "network.upstream");
  refuse.Unless(profile.network.ca_files.empty(), "network.ca_files");
  for (const auto& [name, secret] : profile.secrets) {
    refuse.If(!secret.hosts.empty(), absl::StrCat("secrets.", name, ".hosts"), kRemove);
  }
  refuse.Unless(profile.syscalls.allow.empty(), "syscalls.allow");
  refuse.Unless(profile.syscalls.deny.empty(), "syscalls.deny");
  refuse.If(profile.limits.memory_bytes.has_value(), "limits.memory", kRemove);
  refuse.If(profile.limits.cpus.has_value(), "limits.cpus", kRemove);
  refuse.If(profile.limits.processes.has_value(), "limits.processes", kRemove);
  const Backend& backend = profile.backend;
  refuse.If(system && (backend.user.empty() || backend.identity.empty() || !backend.known_hosts),
            "backend.type",
            "A system broker lends nobody root's own keys: set backend.user, identity and "
            "known_hosts");
}

void CheckContainer(const Profile& profile, bool system, Refusals& refuse) {
  refuse.If(system, "backend.type",
            "A system broker has no right to run an engine: use a per-user broker");
  refuse.Unless(profile.may_spawn.empty(), "may_spawn");
  refuse.Unless(profile.syscalls.allow.empty(), "syscalls.allow");
}

}  // namespace

std::string BackendTarget(const Access& access) {
  const Backend& backend = access.profile.backend;
  if (!BackendOf(access.profile).logs_in) return backend.image;
  return Login{backend.user.empty() ? access.worker.name : backend.user, backend.host, backend.port}
      .ToString();
}

std::vector<Unenforceable> UnenforceableKeys(const Profile& profile, bool system) {
  Refusals refuse(profile);
  if (profile.backend.type == Type::kSsh) CheckSsh(profile, system, refuse);
  if (profile.backend.type == Type::kContainer) CheckContainer(profile, system, refuse);
  return refuse.Take();
}

Strings Guarantees(const Profile& profile) {
  Strings names = {"Empty start", "Own secrets",    "Known caller",
                   "One answer",  "No stale state", "Agent by choice",
                   "Fail closed", "Quiet secrets",  "Nothing left"};
  if (BackendOf(profile).remote) {
    // Nothing parts two workers in one remote account, or holds one that leaves its process group.
    std::erase(names, "Own secrets");
    std::erase(names, "Nothing left");
  }
  return names;
}

}  // namespace spawnd::policy
