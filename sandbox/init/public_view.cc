#include "sandbox/init/public_view.h"

#include <fcntl.h>
#include <sys/sendfile.h>

#include "base/files.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "sandbox/init/namespaces.h"
#include "sandbox/init/worker/mounts.h"

namespace spawnd::sandbox {
namespace {

// A user namespace must map some id. This is the highest, which no account has.
constexpr uint32_t kUnusedId = UINT32_MAX - 1;

absl::StatusOr<UniqueFd> NamespaceOfNoOne() {
  // A namespace starts with a process. This one lasts until the other end of its socket closes.
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  const auto wait = [&ends] {
    ends.first.Reset();
    ReadAll(ends.second.get(), 0).IgnoreError();
  };
  ASSIGN_OR_RETURN(const Child child, ForkIntoNamespaces(wait));
  Identity no_one;
  no_one.set_uid(kUnusedId);
  no_one.set_gid(kUnusedId);
  RETURN_IF_ERROR(MapIds(child, no_one));
  UniqueFd fd(open(absl::StrCat("/proc/", child.pid, "/ns/user").c_str(), O_RDONLY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(fd.get(), "cannot open a user namespace"));
  return fd;
}

// Gives everyone what others may read and run.
mode_t PublicMode(const struct stat& info) { return (info.st_mode & (S_IROTH | S_IXOTH)) * 0111; }

absl::Status CopyEntries(int from, int to);

absl::Status CopyFile(int from, int to, const std::string& name, struct stat info) {
  UniqueFd source;
  if ((info.st_mode & S_IROTH) != 0) {
    ASSIGN_OR_RETURN(source, OpenNoLinks(from, name, O_RDONLY | O_NONBLOCK | O_NOCTTY));
    // The name may have been given to a private file meanwhile.
    ASSIGN_OR_RETURN(info, Stat(source.get()));
  }
  ASSIGN_OR_RETURN(const UniqueFd copy,
                   OpenNoLinks(to, name, O_WRONLY | O_CREAT | O_EXCL, PublicMode(info)));
  if ((info.st_mode & S_IROTH) == 0) return absl::OkStatus();
  while (true) {
    const ssize_t copied = sendfile(copy.get(), source.get(), nullptr, size_t{1} << 30);
    if (copied <= 0) return Check(copied, "cannot copy ", name);
  }
}

absl::Status CopyEntry(int from, int to, const std::string& name) {
  ASSIGN_OR_RETURN(const UniqueFd entry, OpenNoLinks(from, name, O_PATH | O_NOFOLLOW));
  ASSIGN_OR_RETURN(const struct stat info, Stat(entry.get()));
  if (S_ISREG(info.st_mode)) return CopyFile(from, to, name, info);
  if (S_ISLNK(info.st_mode)) {
    ASSIGN_OR_RETURN(const std::string target, ReadLink(entry.get(), ""));
    return Check(symlinkat(target.c_str(), to, name.c_str()), "cannot copy ", name);
  }
  if (!S_ISDIR(info.st_mode)) return absl::OkStatus();
  RETURN_IF_ERROR(Check(mkdirat(to, name.c_str(), PublicMode(info)), "cannot copy ", name));
  ASSIGN_OR_RETURN(const UniqueFd copy, OpenNoLinks(to, name, O_PATH));
  return CopyEntries(entry.get(), copy.get());
}

absl::Status CopyEntries(int from, int to) {
  ASSIGN_OR_RETURN(const struct stat info, Stat(from));
  if ((info.st_mode & S_IXOTH) == 0) return absl::OkStatus();
  const absl::StatusOr<std::vector<std::string>> names = ListDirectory(from);
  if (absl::IsPermissionDenied(names.status())) return absl::OkStatus();
  RETURN_IF_ERROR(names.status());
  for (const std::string& name : *names) {
    // What has vanished, or is closed even to init, is left out.
    absl::Status status = CopyEntry(from, to, name);
    if (!status.ok() && !absl::IsNotFound(status) && !absl::IsPermissionDenied(status)) {
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<UniqueFd> OwnerlessViews::Make(const std::string& source) {
  if (!user_namespace_.valid()) {
    ASSIGN_OR_RETURN(user_namespace_, NamespaceOfNoOne());
  }
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenNoLinks(AT_FDCWD, source, O_PATH));
  ASSIGN_OR_RETURN(UniqueFd tree, CloneTree(fd.get(), kReadOnly | kInert));
  RETURN_IF_ERROR(MapOwners(tree.get(), user_namespace_.get()));
  return tree;
}

absl::StatusOr<UniqueFd> CopyPublicPart(int source) {
  ASSIGN_OR_RETURN(const struct stat info, Stat(source));
  if (!S_ISDIR(info.st_mode)) return absl::InvalidArgumentError("it is not a directory");
  ASSIGN_OR_RETURN(UniqueFd copy, NewTmpfs(PublicMode(info)));
  RETURN_IF_ERROR(CopyEntries(source, copy.get()));
  return copy;
}

}  // namespace spawnd::sandbox
