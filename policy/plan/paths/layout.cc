#include "policy/plan/paths/layout.h"

#include <algorithm>

#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"
#include "policy/plan/network.h"
#include "policy/plan/paths/covers.h"
#include "policy/plan/paths/git.h"
#include "policy/plan/paths/system_files.h"
#include "policy/plan/shell/login_path.h"
#include "policy/plan/state/names.h"

namespace spawnd::policy {
namespace {

using Kind = Mount::Kind;

class Layout {
 public:
  Layout(const Access& access, const BrokerConfig& broker, const PathChecker& checker)
      : access_(access), profile_(access.profile), broker_(broker), checker_(checker) {}

  absl::StatusOr<std::vector<Mount>> Plan(const WorkspacePlan& workspace, const AgentPlan& agent,
                                          std::vector<Mount> system_files) {
    RETURN_IF_ERROR(InContainer() ? AddInit() : AddBase());
    if (!profile_.may_spawn.empty()) RETURN_IF_ERROR(AddSpawnctl());
    if (profile_.network.mode == Network::Mode::kProxy) RETURN_IF_ERROR(AddProxyFiles());
    if (HasSecretFiles(profile_)) Add({.kind = Kind::kTmpfs, .target = kSecretFiles, .mode = 0755});
    for (Mount& file : system_files) Add(std::move(file));
    if (const std::optional<Mount> file = LoginPathFile(access_, checker_.host())) Add(*file);
    AddKeptOrPrivate(access_.home, "home", profile_.filesystem.home, 0700);
    AddKeptOrPrivate("/tmp", "tmp", profile_.filesystem.tmp, 01777);

    // Of two mounts on one target, the later is seen.
    for (const Grant& grant : profile_.filesystem.read) {
      RETURN_IF_ERROR(AddGrant(grant, "filesystem.read", false));
    }
    for (const Resolved& tree : workspace.trees) {
      RETURN_IF_ERROR(AddBind(tree, tree.path, workspace.IsWritable(tree.path)));
    }
    for (const Grant& grant : profile_.filesystem.write) {
      RETURN_IF_ERROR(AddGrant(grant, "filesystem.write", true));
    }
    for (const std::string& directory : profile_.env.path) {
      RETURN_IF_ERROR(AddGrant({directory, directory}, "env.path", false));
    }
    RETURN_IF_ERROR(AddHomeFiles(agent.files));
    if (!InContainer()) AddAliases();
    HidePrivateFiles();

    RETURN_IF_ERROR(CheckProgramsAreSafe());
    NoteMountPoints();

    Covers covers = workspace.covers;
    for (const auto& [record, dot_git] : workspace.other_worktrees) {
      if (!IsWorkersOwn(dot_git)) covers.records.push_back(record);
    }
    const Strings& hidden = profile_.filesystem.hide;
    covers.read_only.insert(covers.read_only.end(), broker_.programs.begin(),
                            broker_.programs.end());
    covers.hide.insert(covers.hide.end(), hidden.begin(), hidden.end());
    covers.hide.emplace_back("/etc/spawnd");
    RETURN_IF_ERROR(AddCovers(covers, checker_, mounts_));
    return std::move(mounts_);
  }

 private:
  // Keeps parents before their children.
  void Add(Mount mount) {
    const auto by_target = [](const Mount& a, const Mount& b) { return a.target < b.target; };
    mounts_.insert(std::upper_bound(mounts_.begin(), mounts_.end(), mount, by_target),
                   std::move(mount));
  }

  // Whether a worktree lies in the sandbox's own home or /tmp, and not at that path on the host.
  bool IsWorkersOwn(const std::string& dot_git) const {
    const Mount* under = MountAt(mounts_, dot_git);
    return under != nullptr && (under->kind == Kind::kState || under->kind == Kind::kTmpfs) &&
           !IsLinkedWorktree(dot_git, checker_.views().caller);
  }

  bool InContainer() const { return BackendOf(profile_).has_image; }

  bool Nested() const {
    const Strings& allowed = profile_.syscalls.allow;
    return std::find(allowed.begin(), allowed.end(), "@nested") != allowed.end();
  }

  // The kernel protects a mount point only in namespaces that have the mount, and with @nested a
  // worker can make one that does not.
  absl::Status CheckProgramsAreSafe() const {
    for (const Mount& mount : mounts_) {
      for (const std::string& program : broker_.programs) {
        if (mount.writable && IsWithin(program, mount.source) && Nested()) {
          return Refuse(reason::kCannotEnforce, checker_.who(),
                        " allows @nested, so it could replace ", Printable(program),
                        ". Run spawnd from outside ", Printable(mount.source),
                        ", or take @nested out of syscalls.allow.");
        }
      }
    }
    return absl::OkStatus();
  }

  // A mount falls off a host's file that is replaced, so the plan depends on that file too.
  void NoteMountPoints() const {
    for (const Mount& mount : mounts_) {
      const Mount* under = MountAt(mounts_, Dirname(mount.target));
      if (under == nullptr || under->kind != Kind::kBind) continue;
      checker_.host().Resolve(Rebase(mount.target, under->target, under->source));
    }
  }

  absl::Status AddBase() {
    RETURN_IF_ERROR(checker_.CheckBase());
    for (const std::string path :
         {"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}) {
      const Resolved resolved = checker_.host().Resolve(path);
      if (!resolved.is_directory()) continue;
      if (!resolved.links.empty() && !InBase(path)) {
        Add({.kind = Kind::kSymlink, .target = path, .source = resolved.links[0].to});
        continue;
      }
      Add({.kind = Kind::kBind,
           .target = path,
           .source = resolved.path,
           .id = resolved.id,
           .public_only = path == "/etc" && access_.worker.uid == 0});
      if (path != "/etc" || access_.worker.uid == 0) continue;
      ASSIGN_OR_RETURN(private_,
                       PrivateFiles(resolved.path, access_.worker, checker_.views().broker));
      for (std::string& file : private_) file = Rebase(file, resolved.path, path);
    }
    const bool nested = Nested();
    if (nested && access_.worker.uid == 0) {
      return Refuse(reason::kCannotEnforce, checker_.who(),
                    " allows @nested, which would let a worker with uid 0 change the kernel's "
                    "settings. Run it as another user, or take @nested out of syscalls.allow.");
    }
    Add({.kind = Kind::kProc, .target = "/proc", .writable = nested});
    Add({.kind = Kind::kDev, .target = "/dev"});
    Add({.kind = Kind::kDirectory, .target = kRunDirectory});
    return absl::OkStatus();
  }

  // Unless a grant or a generated file lies over them.
  void HidePrivateFiles() {
    for (const std::string& target : private_) {
      const Mount* under = MountAt(mounts_, target);
      if (under->target != "/etc" || IsWithin(target, "/etc/spawnd")) continue;
      const Resolved file = checker_.host().Resolve(target);
      if (!file.exists()) continue;
      // A tmpfs has room for what is granted inside the directory.
      const bool directory = file.is_directory();
      Add({.kind = directory ? Kind::kTmpfs : Kind::kHide,
           .target = target,
           .planned = {file.id, file.born},
           .if_needed = !directory,
           .mode = 0555});
      // A directory that cannot be listed may hold public files that programs need.
      for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/openssl.cnf",
                               "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssh/ssh_config"}) {
        if (!IsWithin(path, target) || MountAt(mounts_, path)->target != target) continue;
        if (auto text = PublicText(path, access_, checker_.host())) Add(FileMount(path, *text));
      }
    }
  }

  // Mounts one of spawnd's own programs. False if it is not installed.
  bool AddProgram(const char* name, const std::string& target) {
    const auto path = std::find_if(broker_.programs.begin(), broker_.programs.end(),
                                   [name](const auto& each) { return Basename(each) == name; });
    return path != broker_.programs.end() && AddProgramAt(*path, target);
  }

  bool AddProgramAt(const std::string& path, const std::string& target) {
    const Resolved program = path.empty() ? Resolved() : checker_.views().broker.Resolve(path);
    if (!program.is_file()) return false;
    Add({.kind = Kind::kBind,
         .target = target,
         .source = program.path,
         .id = program.id,
         .brokers = true});
    return true;
  }

  absl::Status AddInit() {
    Add({.kind = Kind::kTmpfs, .target = kRunDirectory, .writable = true, .mode = 01777});
    if (AddProgram("spawnd-init", kContainerInit)) return absl::OkStatus();
    return Refuse(reason::kBackendUnavailable, checker_.who(),
                  " runs in a container, but spawnd-init is missing. Install it beside "
                  "spawnd-launcher, and restart the broker.");
  }

  absl::Status AddProxyFiles() {
    if (!AddProgram("spawnd-connect", kConnectProgram)) {
      return Refuse(reason::kSourceUnavailable, checker_.who(),
                    " has a proxy, but spawnd-connect is missing. Install it beside "
                    "spawnd-launcher, and restart the broker.");
    }
    if (HasAuthorities(profile_)) {
      ASSIGN_OR_RETURN(Mount authorities, AuthoritiesFile(profile_, checker_));
      Add(std::move(authorities));
    }
    return absl::OkStatus();
  }

  absl::Status AddSpawnctl() {
    if (AddProgramAt(broker_.spawnctl, JoinPath(kProgramDirectory, "spawnctl")))
      return absl::OkStatus();
    return Refuse(reason::kSourceUnavailable, checker_.who(),
                  " has may_spawn, but spawnctl is not beside spawnd. Install it there.");
  }

  void AddKeptOrPrivate(const std::string& target, const char* name, Lifetime lifetime,
                        mode_t mode) {
    Mount mount = {.kind = Kind::kTmpfs, .target = target, .writable = true, .mode = mode};
    if (lifetime == Lifetime::kProfile) {
      mount.kind = Kind::kState;
      mount.brokers = true;
      mount.source = absl::StrCat(HomesOf(broker_, access_.caller.uid), "/", profile_.name,
                                  access_.home_suffix, "/", name);
      // Two uids could not use each other's files.
      if (broker_.system && access_.worker.uid != access_.caller.uid) {
        absl::StrAppend(&mount.source, ".", access_.worker.uid);
      }
      // Only the engine knows this user's uid. The directories above keep everyone else out.
      if (InContainer() && !profile_.backend.user.empty()) {
        absl::StrAppend(&mount.source, ".as-", profile_.backend.user);
        mount.mode |= 0777;
      }
    }
    Add(std::move(mount));
  }

  absl::Status AddGrant(const Grant& grant, absl::string_view key, bool writable) {
    if (grant.optional && checker_.host().Resolve(grant.from).absent()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Resolved source, checker_.Source(grant.from, key));
    // A container has no aliases, so a grant appears there by the name that it was given.
    const bool in_place = grant.to == grant.from && (!InContainer() || source.path == grant.from);
    if (in_place && source.path != grant.from) aliases_.emplace_back(grant.from, source.path);
    if (in_place && !writable && Shows(source.path)) {
      std::erase_if(private_, [&](const std::string& file) { return IsWithin(file, source.path); });
      const auto hides = [&](const std::string& above) { return IsWithin(source.path, above); };
      if (std::none_of(private_.begin(), private_.end(), hides)) return absl::OkStatus();
    }
    RETURN_IF_ERROR(checker_.CheckExposure(
        source.path, {.as = absl::StrCat("a grant (", key, ")"),
                      .fix = "Grant a narrower path, or move what is protected.",
                      .writable = writable}));
    return AddBind(source, in_place ? source.path : grant.to, writable);
  }

  // Whether the host's `path` is already there, in full.
  bool Shows(const std::string& path) const {
    const Mount* mount = MountAt(mounts_, path);
    return mount != nullptr && mount->kind == Kind::kBind && mount->source == mount->target &&
           !mount->public_only;
  }

  absl::Status AddBind(const Resolved& source, const std::string& target, bool writable) {
    for (const std::string& own :
         Strings{"/usr", "/etc", "/proc", "/dev", kRunDirectory, access_.home}) {
      const bool closed = own == "/proc" || own == kRunDirectory;
      if (IsWithin(own, target) || (closed && IsWithin(target, own))) {
        return Refuse(reason::kCannotEnforce, checker_.who(), " cannot mount ",
                      Printable(source.path), " at ", Printable(target),
                      ": the sandbox needs its own ", own, ". Choose another path.");
      }
    }
    writable = writable && !access_.restriction.read_only;
    Add({.kind = Kind::kBind,
         .target = target,
         .source = source.path,
         .id = source.id,
         .planned = {source.id, source.born},
         .writable = writable,
         // A read-only mount does not keep anyone from writing to a device.
         .devices = writable && IsWithin(source.path, "/dev")});
    return absl::OkStatus();
  }

  absl::Status AddHomeFiles(std::vector<Mount> files) {
    constexpr char kKey[] = "filesystem.home_files";
    for (const Grant& grant : profile_.filesystem.home_files) {
      ASSIGN_OR_RETURN(const Resolved file, checker_.Source(grant.from, kKey));
      RETURN_IF_ERROR(
          checker_.CheckExposure(file.path, {.as = "one of its home_files",
                                             .fix = "Name a copy that is kept elsewhere.",
                                             .copy = true}));
      ASSIGN_OR_RETURN(std::string content, checker_.Read(file, kKey));
      files.push_back(FileMount(grant.to, std::move(content), 0600 | (file.mode & S_IXUSR)));
    }
    for (Mount& file : files) {
      const Mount* under = MountAt(mounts_, file.target);
      if (under->kind == Kind::kBind) {
        return Refuse(reason::kCannotEnforce, checker_.who(), " cannot copy a file to ",
                      Printable(file.target), ", inside its grant of ", Printable(under->source),
                      ". Put the file in that directory, or drop the grant.");
      }
      Add(std::move(file));
    }
    return absl::OkStatus();
  }

  // What is mounted can be reached through the system's usual links, and those in the policy's
  // paths.
  void AddAliases() {
    Strings names = {"/var/run",
                     "/var/lock",
                     "/var/mail",
                     "/var/spool/mail",
                     "/opt",
                     "/srv",
                     "/mnt",
                     "/media",
                     "/snap",
                     "/nix",
                     access_.worker.home,
                     access_.requester.home};
    names.insert(names.end(), profile_.workspace.roots.begin(), profile_.workspace.roots.end());
    for (const std::string& name : names) {
      if (!name.starts_with('/')) continue;
      const Resolved real = checker_.host().Resolve(name);
      const auto overlaps = [&](const Mount& mount) {
        return mount.kind == Kind::kBind && mount.source == mount.target &&
               (IsWithin(mount.target, real.path) || IsWithin(real.path, mount.target));
      };
      if (!real.links.empty() && checker_.protected_paths().PlantedLink(real) == nullptr &&
          std::any_of(mounts_.begin(), mounts_.end(), overlaps)) {
        aliases_.emplace_back(NormalizePath(name), real.path);
      }
    }
    std::sort(aliases_.begin(), aliases_.end());
    // Last, so that it gives way to anything of the host's that lies there.
    aliases_.emplace_back("/var/tmp", "/tmp");
    for (auto& alias : aliases_) {
      const Mount* under = MountAt(mounts_, alias.first);
      // A link below another one belongs where that leads.
      if (under != nullptr && under->kind == Kind::kSymlink) {
        alias.first = Rebase(alias.first, under->target, JoinPath("/", under->source));
        under = MountAt(mounts_, alias.first);
      }
      const bool taken = std::any_of(mounts_.begin(), mounts_.end(), [&](const Mount& mount) {
        return IsWithin(mount.target, alias.first);
      });
      if (!taken && alias.first != alias.second &&
          (under == nullptr || under->kind == Kind::kTmpfs)) {
        Add({.kind = Kind::kSymlink, .target = alias.first, .source = alias.second});
      }
    }
  }

  const Access& access_;
  const Profile& profile_;
  const BrokerConfig& broker_;
  const PathChecker& checker_;
  std::vector<Mount> mounts_;
  Strings private_;  // The paths in /etc that are to be hidden.
  std::vector<std::pair<std::string, std::string>> aliases_;
};

}  // namespace

absl::StatusOr<std::vector<Mount>> PlanLayout(const Access& access, const WorkspacePlan& workspace,
                                              const AgentPlan& agent, std::vector<Mount> files,
                                              const BrokerConfig& broker,
                                              const PathChecker& checker) {
  return Layout(access, broker, checker).Plan(workspace, agent, std::move(files));
}

}  // namespace spawnd::policy
