#include "broker/sandboxes/container/mounts.h"

#include <fcntl.h>

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "base/daemon/programs.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/plan/paths/layout.h"

namespace spawnd::broker {
namespace {

using policy::Mount;
using sandbox::Step;
using Kind = Mount::Kind;

constexpr size_t kMaxCopyBytes = 8 << 20;

// Creates what is missing of the relative `path`, and follows no link.
absl::Status MakeBelow(const std::string& top, const std::string& path, bool directory,
                       mode_t mode) {
  ASSIGN_OR_RETURN(UniqueFd at, OpenNoLinks(AT_FDCWD, top, O_PATH));
  const policy::Strings names = absl::StrSplit(path, '/');
  for (const std::string& name : names) {
    const bool made = directory || &name != &names.back()
                          ? mkdirat(at.get(), name.c_str(), mode) == 0
                          : mknodat(at.get(), name.c_str(), S_IFREG | 0600, 0) == 0;
    ASSIGN_OR_RETURN(at, OpenNoLinks(at.get(), name, O_PATH));
    if (made) RETURN_IF_ERROR(Check(chmod(FdPath(at.get()).c_str(), mode), "cannot create ", name));
  }
  return absl::OkStatus();
}

class Translator {
 public:
  Translator(const std::string& directory, const policy::Strings& restless)
      : directory_(directory), restless_(restless) {}

  absl::Status Add(const Mount& mount) {
    switch (mount.kind) {
      case Kind::kBind:
        if (mount.target == policy::kContainerInit) return Init(mount);
        return absl::c_linear_search(restless_, mount.source) ? Restless(mount)
                                                              : Bind(mount, mount.source);
      case Kind::kState:
        RETURN_IF_ERROR(MakeDirectories(Dirname(mount.source), 0700));
        RETURN_IF_ERROR(MakeBelow(Dirname(mount.source), Basename(mount.source), true, mount.mode));
        states_[mount.target] = &mount;
        return Bind(mount, mount.source);
      case Kind::kTmpfs:
        steps_[mount.target].mutable_tmpfs()->set_mode(mount.mode);
        return absl::OkStatus();
      case Kind::kFile:
        return File(mount);
      case Kind::kPin:
      case Kind::kReadOnly:
      case Kind::kHide:
      case Kind::kLinkOver:
      case Kind::kBindOver:
        return Cover(mount);
      default:
        return absl::UnimplementedError("no engine makes such a mount");
    }
  }

  void Finish(sandbox::SandboxSpec& spec) {
    for (auto& [target, step] : steps_) {
      step.set_target(target);
      *spec.add_steps() = std::move(step);
    }
  }

 private:
  static absl::StatusOr<policy::Resolved> Find(const std::string& path,
                                               const std::optional<policy::FileId>& id) {
    policy::Resolved found = policy::LocalHost().Resolve(path);
    if (found.exists() && found.links.empty() && found.id == id.value_or(found.id)) return found;
    return absl::FailedPreconditionError("it was replaced after the spawn was planned. Try again.");
  }

  // The target of the nearest mount above `target`, or "/".
  std::string Above(const std::string& target) const {
    std::string above = Dirname(target);
    while (above != "/" && !steps_.contains(above)) above = Dirname(above);
    return above;
  }

  absl::Status Bind(const Mount& mount, const std::string& source) {
    ASSIGN_OR_RETURN(const policy::Resolved found, Find(source, mount.id));
    // Left to the engine, a mount point would belong to the container's root for good.
    if (const auto state = states_.find(Above(mount.target)); state != states_.end()) {
      RETURN_IF_ERROR(MakeBelow(state->second->source, mount.target.substr(state->first.size() + 1),
                                found.is_directory(), state->second->mode & 0777));
    }
    if (mount.kind != Kind::kState) states_.erase(mount.target);
    Step::Bind& bind = *steps_[mount.target].mutable_bind();
    bind.set_source(source);
    bind.mutable_id()->set_device(found.id.device);
    bind.mutable_id()->set_inode(found.id.inode);
    bind.set_writable(mount.writable);
    bind.set_managed(mount.kind == Kind::kState);
    return absl::OkStatus();
  }

  // Mounts a new file or directory. Nobody can write to it, whatever its mode.
  absl::Status BindNew(const std::string& target, bool directory, const std::string& content,
                       mode_t mode = 0644) {
    const std::string name = absl::StrCat(made_++);
    RETURN_IF_ERROR(MakeBelow(directory_, name, directory, directory ? 0555 : mode));
    const std::string source = JoinPath(directory_, name);
    if (!content.empty()) RETURN_IF_ERROR(WriteExisting(source, content));
    return Bind({.target = target}, source);
  }

  // An engine mounts by name, and takes so long that the host would replace the file again. So it
  // gets a name of its own. On another file system it is copied, unless that could lose writes.
  absl::Status Restless(const Mount& mount) {
    ASSIGN_OR_RETURN(const policy::Resolved found, Find(mount.source, mount.id));
    if (!found.is_file()) return Bind(mount, mount.source);
    ASSIGN_OR_RETURN(const UniqueFd file, OpenRegularFile(mount.source));
    const std::string name = JoinPath(directory_, absl::StrCat(made_++));
    if (linkat(AT_FDCWD, FdPath(file.get()).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) ==
        0)
      return Bind(mount, name);
    if (mount.writable) return Bind(mount, mount.source);
    ASSIGN_OR_RETURN(const std::string content, ReadAll(file.get(), kMaxCopyBytes));
    RETURN_IF_ERROR(Find(mount.source, mount.id).status());
    return BindNew(mount.target, false, content, (found.mode & 0777) | S_IWUSR);
  }

  absl::Status Init(const Mount& mount) {
    ASSIGN_OR_RETURN(const std::string program, ProgramPath("spawnd-init"));
    ASSIGN_OR_RETURN(const std::string copy, CopyIfReplaced(program));
    return copy.empty() ? Bind(mount, mount.source) : BindNew(mount.target, false, copy, 0755);
  }

  // Init writes those of the home, which may hold secrets. The others replace the image's.
  absl::Status File(const Mount& mount) {
    if (Above(mount.target) == "/") {
      RETURN_IF_ERROR(BindNew(mount.target, false, mount.content));
      steps_[mount.target].mutable_bind()->set_brokers(true);
      return absl::OkStatus();
    }
    Step::File& file = *steps_[mount.target].mutable_file();
    file.set_content(mount.content);
    file.set_mode(mount.mode);
    return absl::OkStatus();
  }

  absl::Status Cover(const Mount& cover) {
    const std::string above = Above(cover.target);
    const Step::Bind& under = steps_.at(above).bind();
    const std::string source = Rebase(cover.target, above, under.source());
    const bool pinned = cover.kind == Kind::kPin && steps_.contains(cover.target);
    if (cover.if_needed && (pinned || !Find(source, std::nullopt).ok())) return absl::OkStatus();
    ASSIGN_OR_RETURN(const policy::Resolved found, Find(source, cover.id));
    if (cover.kind == Kind::kHide) return BindNew(cover.target, found.is_directory(), "");
    if (cover.kind == Kind::kLinkOver || cover.kind == Kind::kBindOver) return PrivateCopy(cover);
    const bool writable = cover.kind == Kind::kPin && under.writable();
    return Bind({.target = cover.target, .id = found.id, .writable = writable}, source);
  }

  absl::Status PrivateCopy(const Mount& cover) {
    const Step::Bind& view = steps_.at(kGitView).bind();
    const std::string source = Rebase(cover.source, kGitView, view.source());
    if (cover.kind == Kind::kBindOver)
      return Bind({.target = cover.target, .writable = view.writable()}, source);
    // An engine mounts no link. Where the container can be joined, one goes on top of this.
    ASSIGN_OR_RETURN(const std::string content, policy::LocalHost().Read(source, kMaxCopyBytes));
    return BindNew(cover.target, false, content);
  }

  const std::string& directory_;
  const policy::Strings& restless_;
  std::map<std::string, Step> steps_;  // Of two on one target, the later stays.
  std::map<std::string, const Mount*> states_;
  int made_ = 0;
};

}  // namespace

absl::Status AddContainerSteps(const policy::SpawnPlan& plan, const std::string& directory,
                               sandbox::SandboxSpec& spec) {
  Translator translator(directory, plan.restless);
  for (const Mount& mount : plan.mounts) {
    if (const absl::Status status = translator.Add(mount); !status.ok()) {
      return Refuse(reason::kSandboxFailed, "cannot set up ", Printable(mount.target),
                    " in the container: ", Printable(status.message()));
    }
  }
  translator.Finish(spec);
  return absl::OkStatus();
}

}  // namespace spawnd::broker
