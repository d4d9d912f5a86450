#include "broker/sandboxes/ssh/directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::broker::ssh {
namespace {

absl::StatusOr<UniqueFd> Lock(const std::string& path, int how) {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenNoLinks(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
  RETURN_IF_ERROR(Check(TEMP_FAILURE_RETRY(flock(fd.get(), how)), "cannot lock ", path));
  return fd;
}

std::vector<std::string> Names(const UniqueFd& directory) {
  return ListDirectory(directory.get()).value_or(std::vector<std::string>());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Directory>> Directory::Create(const std::string& parent,
                                                             const std::string& name) {
  RETURN_IF_ERROR(MakeDirectories(parent, 0700));
  // No sweep may come between making it and locking it.
  ASSIGN_OR_RETURN(const UniqueFd no_sweep, Lock(parent, LOCK_SH));
  std::string path = JoinPath(parent, name);
  RETURN_IF_ERROR(Check(mkdir(path.c_str(), 0700), "cannot create ", path));
  ASSIGN_OR_RETURN(UniqueFd fd, Lock(path, LOCK_EX));
  return std::make_unique<Directory>(std::move(path), std::move(fd));
}

void Directory::Sweep(const std::string& parent) {
  const absl::StatusOr<UniqueFd> all = Lock(parent, LOCK_EX);
  if (!all.ok()) return;
  for (const std::string& name : Names(*all)) {
    const std::string path = JoinPath(parent, name);
    if (absl::StatusOr<UniqueFd> fd = Lock(path, LOCK_EX | LOCK_NB); fd.ok()) {
      const Directory abandoned(path, *std::move(fd));
    }
  }
}

Directory::~Directory() {
  for (const std::string& name : Names(fd_)) unlinkat(fd_.get(), name.c_str(), 0);
  rmdir(path_.c_str());
}

std::string Directory::PathOf(const std::string& name) const {
  return JoinPath(FdPath(fd_.get()), name);
}

}  // namespace spawnd::broker::ssh
