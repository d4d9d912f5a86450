#include "policy/plan/paths/protected_paths.h"

#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "policy/model/keys/key.h"
#include "policy/plan/access.h"
#include "policy/plan/sensitive/command_files.h"

namespace spawnd::policy {
namespace {

// Whoever reaches one of these can mount anything.
constexpr const char* kEngineSockets[] = {
    "/run/docker.sock",
    "/run/docker",
    "/run/containerd",
    "/run/podman",
    "/run/crio",
    "/run/k3s",
    "/var/lib/incus/unix.socket",
    "/var/lib/lxd/unix.socket",
    "/var/snap/lxd/common/lxd/unix.socket",
    "~/.docker/desktop",
    "~/.docker/run",
};

// Other containers' files, and what decides how the next is run.
constexpr const char* kEngineStores[] = {
    "/var/lib/containers", "/var/lib/docker",           "~/.config/containers",
    "~/.docker",           "~/.local/share/containers", "~/.local/share/docker",
};

Resolved ResolveFrom(const std::string& home, const std::string& path, const Views& views) {
  if (!path.starts_with('/')) {
    const std::string expanded = ExpandHome(path, home);
    return expanded.starts_with('/') ? views.worker.Resolve(expanded) : Resolved{.error = ENOENT};
  }
  // A system broker cannot look into other users' directories.
  const Resolved resolved = views.broker.Resolve(path);
  return resolved.error == EACCES ? views.worker.Resolve(path) : resolved;
}

}  // namespace

bool InBase(const std::string& path) { return IsWithin(path, "/usr") || IsWithin(path, "/etc"); }

std::set<std::string> WritablePaths(const Policy& policy) {
  std::set<std::string> paths;
  for (const auto& [name, profile] : policy.profiles) {
    for (const Slot& slot : SlotsOf(profile)) {
      const PathRole::Kind kind = slot.key.paths.kind;
      if (kind == PathRole::kWritable || (kind == PathRole::kRoot && profile.workspace.writable)) {
        for (const std::string* path : slot.Paths()) paths.insert(*path);
      }
    }
  }
  return paths;
}

ProtectedPaths::ProtectedPaths(const Policy& policy, const BrokerConfig& broker,
                               const std::string& home, const Views& views) {
  for (const BrokerConfig::Place& place : broker.protected_places) {
    Add(ResolveFrom(home, place.path, views),
        {.holds = place.holds, .lends_files = place.lends_files});
  }
  for (const char* socket : kEngineSockets) {
    Add(ResolveFrom(home, socket, views), {.holds = "a container engine's socket"});
  }
  for (const char* store : kEngineStores) {
    Add(ResolveFrom(home, store, views), {.holds = "a container engine's files"});
  }
  Add(ResolveFrom(home, "~/.ssh", views), {.holds = "ssh keys"});
  AddPolicy(policy, views.broker);
  for (const auto& [path, entry] : entries_) {
    for (std::string dir = Dirname(path); never_granted_.insert(dir).second;) dir = Dirname(dir);
  }

  writable_.insert(broker.state_dir);
  FindWritable(policy, home, views);
  for (const auto& [name, profile] : policy.profiles) AddProfile(profile, broker, home, views);

  for (const char* base : {"/usr", "/etc"}) {
    std::set<std::pair<uid_t, mode_t>> kinds;
    for (const Entry* entry : Overlapping(base)) {
      if (entry->readable || IsWithin(entry->path, "/etc/spawnd")) continue;
      if (kinds.emplace(entry->owner, entry->mode).second) in_base_.push_back(*entry);
    }
  }
}

void ProtectedPaths::FindWritable(const Policy& policy, const std::string& home,
                                  const Views& views) {
  std::vector<Resolved> linked;
  for (const std::string& path : WritablePaths(policy)) {
    Resolved resolved = ResolveFrom(home, path, views);
    if (resolved.links.empty()) {
      writable_.insert(resolved.path);
    } else {
      linked.push_back(std::move(resolved));
    }
  }
  for (const Resolved& resolved : linked) {
    if (PlantedLink(resolved) == nullptr) writable_.insert(resolved.path);
  }
}

void ProtectedPaths::Add(const Resolved& where, Entry entry) {
  if (where.path.empty()) return;
  // Whoever can replace a link on the way decides what the path means.
  for (const Resolved::Link& link : where.links) {
    entries_.emplace(link.path, Entry{.path = link.path,
                                      .holds = absl::StrCat("the way to ", entry.holds),
                                      .readable = true,
                                      .env_file_of = entry.env_file_of});
    // It is never followed. Protecting its target would let a worker lock others out of anything.
    if (WorkersCanWriteIn(Dirname(link.path))) return;
  }
  entry.path = where.path;
  entry.mode = where.mode;
  entry.owner = where.owner;
  entries_.emplace(where.path, std::move(entry));
}

void ProtectedPaths::AddPolicy(const Policy& policy, const Host& host) {
  for (const SourceFile& file : policy.files) Add(host.Resolve(file.path), {.holds = "the policy"});
  for (const std::string& pattern : policy.include_patterns) {
    // A pattern stands for the files that could be put there. If it reaches into directories, the
    // whole tree is the policy's.
    const std::string directory = Dirname(policy.files[0].path);
    const size_t wildcard =
        pattern.find_first_of("*?[", IsWithin(pattern, directory) ? directory.size() : 0);
    const bool deep = pattern.find('/', wildcard) != std::string::npos;
    Add(host.Resolve(deep ? Dirname(pattern.substr(0, wildcard + 1)) : pattern),
        {.holds = "the policy"});
  }
}

void ProtectedPaths::AddProfile(const Profile& profile, const BrokerConfig& broker,
                                const std::string& home, const Views& views) {
  for (const Slot& slot : SlotsOf(profile)) {
    const PathRole& role = slot.key.paths;
    if (role.kind < PathRole::kSocket) continue;
    for (const std::string* path : slot.Paths()) {
      // The words do not name the profile, which the caller may not be allowed to know of.
      Add(ResolveFrom(home, *path, views),
          {.holds = role.holds,
           .readable = role.kind >= PathRole::kTrusted,
           .env_file_of = role.kind == PathRole::kEnvFile ? profile.name : ""});
      if (role.kind == PathRole::kProgram) break;
    }
  }
  for (const auto& [name, secret] : profile.secrets) {
    for (const CommandFile& found : FilesOfCommand(secret, home, broker, views.broker)) {
      const Resolved& file = found.file;
      Add(file, {.holds = "what a secret's command reads",
                 .lends_files =
                     file.is_directory() && !found.store && IsWithin(file.path, secret.directory),
                 .fix = " Or move the command's files, or grant a copy."});
    }
  }
}

std::vector<const ProtectedPaths::Entry*> ProtectedPaths::Overlapping(
    const std::string& path) const {
  std::vector<const Entry*> found;
  const std::string below = path == "/" ? path : path + "/";
  for (auto it = entries_.upper_bound(below); it != entries_.end() && it->first.starts_with(below);
       ++it) {
    found.push_back(&it->second);
  }
  for (std::string dir = path;; dir = Dirname(dir)) {
    for (auto [it, end] = entries_.equal_range(dir); it != end; ++it) found.push_back(&it->second);
    if (dir == "/") return found;
  }
}

const Resolved::Link* ProtectedPaths::PlantedLink(const Resolved& resolved) const {
  for (const Resolved::Link& link : resolved.links) {
    if (WorkersCanWriteIn(Dirname(link.path))) return &link;
  }
  return nullptr;
}

bool ProtectedPaths::WorkersCanWriteIn(std::string dir, const std::string& unless_above) const {
  if (never_granted_.contains(dir)) return false;
  // A root of "/" is not taken to mean the system's own directories.
  const bool system = InBase(dir);
  while (dir != "/" && !writable_.contains(dir)) dir = Dirname(dir);
  return writable_.contains(dir) && !(system && dir == "/") &&
         (unless_above.empty() || !IsWithin(unless_above, dir));
}

}  // namespace spawnd::policy
