#include "sandbox/init/root.h"

#include <fcntl.h>

#include <deque>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/inside.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/status.h"
#include "sandbox/init/covers.h"
#include "sandbox/init/messages/control.h"
#include "sandbox/init/namespaces.h"
#include "sandbox/init/public_view.h"
#include "sandbox/init/worker/mounts.h"
#include "sandbox/init/worker/targets.h"

namespace spawnd::sandbox {
namespace {

// Holds the files that are mounted over others.
constexpr char kStash[] = "/run/spawnd/.mounts";

// What a Bind will mount: its source, or a `copy` of what is public in it.
absl::StatusOr<UniqueFd> TreeOf(const Step::Bind& bind, bool copy) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenNoLinks(AT_FDCWD, bind.source(), O_PATH));
  ASSIGN_OR_RETURN(const struct stat info, Stat(fd.get()));
  RETURN_IF_ERROR(CheckId(info, bind.id()));
  const uint64_t attributes = (bind.devices() ? MOUNT_ATTR_NOSUID : kInert) |
                              (bind.writable() && !bind.public_only() ? 0 : kReadOnly);
  return copy ? CopyPublicPart(fd.get()) : CloneTree(fd.get(), attributes);
}

class RootBuilder {
 public:
  RootBuilder(const SandboxSpec& spec, std::vector<UniqueFd> public_views,
              std::deque<UniqueFd> brokers_trees, UniqueFd root)
      : spec_(spec),
        public_views_(std::move(public_views)),
        brokers_trees_(std::move(brokers_trees)),
        root_(std::move(root)) {}

  absl::StatusOr<std::vector<UniqueFd>> Enter() {
    // Before the new root is attached, so that no source can bring it along.
    for (const Step& step : spec_.steps()) {
      if (step.has_bind()) RETURN_IF_ERROR(InStep(step, CloneSource(step)));
    }
    RETURN_IF_ERROR(Stage());
    for (const Step& step : spec_.steps()) RETURN_IF_ERROR(InStep(step, Run(step)));
    RETURN_IF_ERROR(Explain(PivotInto(root_.get())));
    std::vector<UniqueFd> listeners;
    for (const std::string& path : spec_.listen()) {
      ASSIGN_OR_RETURN(listeners.emplace_back(), path.starts_with('/') ? Listen(path) : UniqueFd());
    }
    for (const UniqueFd& mount : to_seal_) RETURN_IF_ERROR(Seal(mount.get()));
    RETURN_IF_ERROR(Seal(root_.get()));
    return listeners;
  }

 private:
  struct Source {
    UniqueFd tree;
    bool copied = false;
  };

  absl::Status CloneSource(const Step& step) {
    const Step::Bind& bind = step.bind();
    Source& source = sources_.emplace_back();
    if (bind.brokers()) {
      source.tree = std::move(brokers_trees_.front());
      brokers_trees_.pop_front();
    } else if (NeedsPublicView(spec_.identity(), step) && next_view_ < public_views_.size()) {
      source.tree = std::move(public_views_[next_view_++]);
    }
    if (source.tree.valid()) {
      ASSIGN_OR_RETURN(const struct stat info, Stat(source.tree.get()));
      return CheckId(info, bind.id());
    }
    source.copied = NeedsPublicView(spec_.identity(), step);
    ASSIGN_OR_RETURN(source.tree, TreeOf(bind, source.copied));
    return absl::OkStatus();
  }

  // The new root goes on top of the old, which needs no directory on the host. Absolute paths still
  // start beneath it, in the old one.
  absl::Status Stage() {
    ASSIGN_OR_RETURN(const UniqueFd old_root, OpenNoLinks(AT_FDCWD, "/", O_PATH));
    RETURN_IF_ERROR(Attach(root_.get(), old_root.get()));
    RETURN_IF_ERROR(targets_.AllowFileSystem(root_.get()));
    ASSIGN_OR_RETURN(stash_, targets_.Directory(kStash));
    return absl::OkStatus();
  }

  absl::Status Run(const Step& step) {
    const std::string& target = step.target();
    if (target == "/" && !step.has_directory()) {
      return absl::InvalidArgumentError("the root cannot be replaced. Name a directory below it.");
    }
    switch (step.kind_case()) {
      case Step::kBind:
        return Bind(target, step.bind());
      case Step::kTmpfs:
        return Tmpfs(target, step.tmpfs().mode(), step.tmpfs().seal());
      case Step::kProc:
        return Proc(target, step.proc());
      case Step::kDev:
        return Dev(target);
      case Step::kCgroup: {
        ASSIGN_OR_RETURN(const UniqueFd cgroup, NewFileSystem("cgroup2", {}, kInert | kReadOnly));
        return Mount(cgroup.get(), target);
      }
      case Step::kDirectory:
        return targets_.Directory(target).status();
      case Step::kSymlink:
        return targets_.Symlink(target, step.symlink().to());
      case Step::kFile:
        return File(target, step.file());
      case Step::kCover:
        return coverer_.Place(target, step.cover());
      case Step::KIND_NOT_SET:
        break;
    }
    return absl::InvalidArgumentError("the step is empty");
  }

  absl::Status Mount(int tree, const std::string& target) {
    ASSIGN_OR_RETURN(const struct stat info, Stat(tree));
    ASSIGN_OR_RETURN(const UniqueFd point, S_ISDIR(info.st_mode) ? targets_.Directory(target)
                                                                 : targets_.NonDirectory(target));
    return Attach(tree, point.get());
  }

  absl::Status Bind(const std::string& target, const Step::Bind& bind) {
    const Source source = std::move(sources_.front());
    sources_.pop_front();
    RETURN_IF_ERROR(Mount(source.tree.get(), target));
    if (source.copied) {
      ASSIGN_OR_RETURN(const struct stat info, Stat(source.tree.get()));
      coverer_.NoteSnapshot(info.st_dev);
      return Seal(source.tree.get());
    }
    return bind.managed() ? targets_.AllowMount(source.tree.get()) : absl::OkStatus();
  }

  absl::Status Tmpfs(const std::string& target, mode_t mode, bool seal) {
    ASSIGN_OR_RETURN(UniqueFd mount, NewTmpfs(mode, seal ? 0 : spec_.tmp_bytes()));
    RETURN_IF_ERROR(Mount(mount.get(), target));
    RETURN_IF_ERROR(targets_.AllowFileSystem(mount.get()));
    if (target == kSecretFiles) {
      // The broker writes through the mount beneath.
      secret_files_ = std::move(mount);
      return MountReadOnly(secret_files_.get(), secret_files_.get());
    }
    if (seal) to_seal_.push_back(std::move(mount));
    return absl::OkStatus();
  }

  absl::Status Proc(const std::string& target, const Step::Proc& proc) {
    const bool root = spec_.identity().uid() == 0;
    if (root && proc.uncovered()) {
      return absl::FailedPreconditionError(
          "uid 0 could change the kernel's settings through an uncovered /proc. Remove @nested, or "
          "run as another user.");
    }
    const absl::StatusOr<UniqueFd> mount = NewProc();
    if (absl::IsPermissionDenied(mount.status())) {
      return absl::PermissionDeniedError(absl::StrCat(
          mount.status().message(),
          ". The kernel refuses while parts of spawnd's own /proc are covered, as in most "
          "containers. Uncover them (Docker: --security-opt systempaths=unconfined; Podman: "
          "--security-opt unmask=ALL; Kubernetes: procMount: Unmasked)."));
    }
    RETURN_IF_ERROR(mount.status());
    RETURN_IF_ERROR(Mount(mount->get(), target));
    if (root) return CoverProcFromRoot(mount->get());
    return proc.uncovered() ? absl::OkStatus() : CoverProc(mount->get());
  }

  absl::Status CoverProc(int proc) {
    for (const char* name : {"bus", "irq", "sys", "sysrq-trigger"}) {
      const absl::StatusOr<UniqueFd> entry = OpenNoLinks(proc, name, O_PATH);
      if (absl::IsNotFound(entry.status())) continue;
      RETURN_IF_ERROR(entry.status());
      RETURN_IF_ERROR(MountReadOnly(entry->get(), entry->get()));
    }
    return absl::OkStatus();
  }

  // Root owns every entry, and needs no capability to write one or to change its mode for the host.
  // There are some fifty, so each takes one call: a bind from a read-only view, which is put over
  // the old root's /proc and goes away with it. No worker has had a say in any of these paths.
  absl::Status CoverProcFromRoot(int proc) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(proc));
    ASSIGN_OR_RETURN(const UniqueFd old_proc, OpenNoLinks(AT_FDCWD, "/proc", O_PATH));
    RETURN_IF_ERROR(MountReadOnly(proc, old_proc.get()));
    ASSIGN_OR_RETURN(const UniqueFd null, OpenNoLinks(AT_FDCWD, "/dev/null", O_PATH));
    RETURN_IF_ERROR(MountReadOnly(null.get(), null.get()));
    RETURN_IF_ERROR(Check(fchdir(proc), "cannot enter /proc"));
    for (const std::string& name : names) {
      if (absl::ascii_isdigit(name[0])) continue;
      struct stat info;
      RETURN_IF_ERROR(Check(lstat(name.c_str(), &info), "cannot examine /proc/", name));
      if (S_ISLNK(info.st_mode)) continue;
      const bool secret = (info.st_mode & S_IROTH) == 0;
      if (secret && S_ISDIR(info.st_mode)) {
        ASSIGN_OR_RETURN(const UniqueFd empty, NewEntry(stash_.get(), S_IFDIR | 0555, ""));
        RETURN_IF_ERROR(Attach(empty.get(), proc, name.c_str()));
      } else {
        RETURN_IF_ERROR(BindByPath(secret ? "/dev/null" : "/proc/" + name, name));
      }
    }
    return absl::OkStatus();
  }

  // In a tmpfs this new nothing can be in the way, so each entry takes the fewest calls.
  absl::Status Dev(const std::string& target) {
    RETURN_IF_ERROR(Tmpfs(target, 0755, /*seal=*/true));
    const int dev = to_seal_.back().get();
    ASSIGN_OR_RETURN(const UniqueFd hosts, OpenNoLinks(AT_FDCWD, "/dev", O_PATH));
    for (const char* name : {"null", "zero", "full", "random", "urandom", "tty"}) {
      ASSIGN_OR_RETURN(const UniqueFd node, OpenNoLinks(hosts.get(), name, O_PATH));
      // The device can still be written, but the host's node cannot be changed.
      ASSIGN_OR_RETURN(const UniqueFd tree, CloneTree(node.get(), kReadOnly | MOUNT_ATTR_NOSUID));
      RETURN_IF_ERROR(Check(mknodat(dev, name, S_IFREG | 0644, 0), "cannot create ", name));
      RETURN_IF_ERROR(Attach(tree.get(), dev, name));
    }
    ASSIGN_OR_RETURN(const UniqueFd terminals,
                     NewFileSystem("devpts", {{"mode", "0620"}, {"ptmxmode", "0666"}},
                                   MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC));
    ASSIGN_OR_RETURN(const UniqueFd shared, NewTmpfs(01777, spec_.tmp_bytes()));
    RETURN_IF_ERROR(targets_.AllowFileSystem(shared.get()));
    for (const auto& [name, mount] : {std::pair("pts", terminals.get()), {"shm", shared.get()}}) {
      RETURN_IF_ERROR(Check(mkdirat(dev, name, 0755), "cannot create ", name));
      RETURN_IF_ERROR(Attach(mount, dev, name));
    }
    constexpr std::pair<const char*, const char*> kLinks[] = {{"ptmx", "pts/ptmx"},
                                                              {"fd", "/proc/self/fd"},
                                                              {"stdin", "/proc/self/fd/0"},
                                                              {"stdout", "/proc/self/fd/1"},
                                                              {"stderr", "/proc/self/fd/2"}};
    for (const auto& [name, to] : kLinks) {
      RETURN_IF_ERROR(Check(symlinkat(to, dev, name), "cannot create ", name));
    }
    return absl::OkStatus();
  }

  absl::Status File(const std::string& target, const Step::File& file) {
    ASSIGN_OR_RETURN(const UniqueFd parent, targets_.Directory(Dirname(target)));
    ASSIGN_OR_RETURN(const bool in_place, targets_.MayCreateIn(parent.get()));
    if (in_place) return ReplaceFile(parent.get(), Basename(target), file.content(), file.mode());
    ASSIGN_OR_RETURN(const UniqueFd point, targets_.Existing(target));
    ASSIGN_OR_RETURN(const UniqueFd stashed,
                     NewEntry(stash_.get(), S_IFREG | file.mode(), file.content()));
    return Attach(stashed.get(), point.get());
  }

  absl::StatusOr<UniqueFd> Listen(const std::string& path) {
    if (path == kSecretFiles) return std::move(secret_files_);
    ASSIGN_OR_RETURN(const UniqueFd parent, targets_.Directory(Dirname(path)));
    ASSIGN_OR_RETURN(const struct stat here, Stat(parent.get()));
    ASSIGN_OR_RETURN(const struct stat root, Stat(root_.get()));
    if (here.st_dev == root.st_dev) return ListenUnix(path);
    return absl::FailedPreconditionError(absl::StrCat(
        "cannot listen on ", path, ": a mount covers its directory. Remove that grant."));
  }

  const SandboxSpec& spec_;
  std::vector<UniqueFd> public_views_;
  size_t next_view_ = 0;
  std::deque<UniqueFd> brokers_trees_;
  UniqueFd root_;
  Targets targets_{root_.get()};
  std::deque<Source> sources_;  // For the Bind steps still to run.

  std::vector<UniqueFd> to_seal_;
  UniqueFd stash_;
  UniqueFd secret_files_;
  Coverer coverer_{targets_, [this](mode_t mode, const std::string& content) {
                     return NewEntry(stash_.get(), mode, content);
                   }};
};

}  // namespace

absl::StatusOr<std::vector<UniqueFd>> EnterNewRoot(const SandboxSpec& spec,
                                                   std::vector<UniqueFd> public_views) {
  RETURN_IF_ERROR(Explain(MakeMountsPrivate()));
  std::deque<UniqueFd> brokers_trees;
  for (const Step& step : spec.steps()) {
    if (!step.bind().brokers()) continue;
    absl::StatusOr<UniqueFd> tree = TreeOf(step.bind(), /*copy=*/false);
    RETURN_IF_ERROR(InStep(step, tree.status()));
    brokers_trees.push_back(*std::move(tree));
  }
  // Every other path is opened with the worker's rights.
  RETURN_IF_ERROR(ChangeUser(spec.identity()));
  absl::StatusOr<UniqueFd> root = NewTmpfs(0755);
  RETURN_IF_ERROR(Explain(root.status()));
  return RootBuilder(spec, std::move(public_views), std::move(brokers_trees), *std::move(root))
      .Enter();
}

}  // namespace spawnd::sandbox
