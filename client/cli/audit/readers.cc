// spawnctl audit readers.

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/numbers.h"
#include "audit/writer/archive.h"
#include "audit/writer/record.h"
#include "base/accounts.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

absl::StatusOr<gid_t> GroupNamed(const std::string& name) {
  if (const std::optional<gid_t> found = FindGroup(name)) return *found;
  gid_t gid = 0;
  if (absl::SimpleAtoi(name, &gid) && gid != static_cast<gid_t>(-1)) return gid;
  return absl::NotFoundError(
      absl::StrCat("this machine has no group ", Quoted(name), ". Create it with groupadd."));
}

absl::StatusOr<UniqueFd> OpenOwnDirectory(const std::string& path) {
  const absl::Status made = MakeDirectories(path, 0700);
  UniqueFd fd(made.ok() ? open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1);
  struct stat info;
  if (fd.valid() && fstat(fd.get(), &info) == 0 && info.st_uid == geteuid()) return fd;
  return absl::PermissionDeniedError(absl::StrCat(
      path,
      " is not a directory of yours. Run this as the broker's user: for the system's, with sudo."));
}

// Gives `group` the rights in `bits`, or with none, takes them back. Others get none.
absl::Status GiveTo(std::optional<gid_t> group, int fd, mode_t bits, const std::string& path) {
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(fd, &info), "cannot examine ", path));
  RETURN_IF_ERROR(
      Check(fchown(fd, -1, group.value_or(getegid())), "cannot set the group of ", path));
  return Check(fchmod(fd, (info.st_mode & S_IRWXU) | (group ? bits : 0)), "cannot set the mode of ",
               path);
}

// New files get their group from the directory, and their mode from the broker.
absl::Status GiveFilesTo(std::optional<gid_t> group, const std::string& path) {
  ASSIGN_OR_RETURN(const UniqueFd directory, OpenOwnDirectory(path));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory.get()));
  for (const std::string& name : names) {
    struct stat info;
    if (name == audit::kWritersLock ||
        fstatat(directory.get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(info.st_mode)) {
      continue;
    }
    ASSIGN_OR_RETURN(const UniqueFd file, OpenNoLinks(directory.get(), name, O_RDONLY));
    RETURN_IF_ERROR(GiveTo(group, file.get(), S_IRGRP, JoinPath(path, name)));
  }
  return GiveTo(group, directory.get(), S_ISGID | S_IRGRP | S_IXGRP, path);
}

absl::Status SetReaders(const std::string& state, std::optional<gid_t> group) {
  const std::string log = JoinPath(state, "audit");
  ASSIGN_OR_RETURN(const UniqueFd above, OpenOwnDirectory(state));
  ASSIGN_OR_RETURN(const UniqueFd directory, OpenOwnDirectory(log));
  // Between two records. Until there is a lock file, running brokers lock the directory.
  if (faccessat(directory.get(), audit::kWritersLock, F_OK, 0) != 0) {
    RETURN_IF_ERROR(Check(flock(directory.get(), LOCK_EX), "cannot lock ", log));
  }
  ASSIGN_OR_RETURN(const UniqueFd lock,
                   OpenNoLinks(directory.get(), audit::kWritersLock, O_RDONLY | O_CREAT, 0600));
  RETURN_IF_ERROR(Check(flock(lock.get(), LOCK_EX), "cannot lock ", log));
  RETURN_IF_ERROR(GiveFilesTo(group, Dirname(audit::ArchivePath(log, ""))));
  RETURN_IF_ERROR(GiveFilesTo(group, log));
  // Readers only pass through it. All else there is closed by its own mode.
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(above.get(), &info), "cannot examine ", state));
  return (info.st_mode & S_IXOTH) != 0 ? absl::OkStatus()
                                       : GiveTo(group, above.get(), S_IXGRP, state);
}

absl::StatusOr<std::string> Readers(const Arguments& arguments) {
  const GlobalOptions& global = arguments.global;
  if (!global.socket.empty() || !global.policy.empty()) {
    return absl::InvalidArgumentError(
        "this acts on the system broker's log. For another, give --state-dir, and no --socket or "
        "--policy.");
  }
  ASSIGN_OR_RETURN(
      const std::string state,
      AbsolutePath(global.state_dir.empty() ? SystemPlaces().state_dir : global.state_dir));
  if (arguments.audit.no_readers) {
    RETURN_IF_ERROR(SetReaders(state, std::nullopt));
  } else if (!arguments.operand.empty()) {
    ASSIGN_OR_RETURN(const gid_t group, GroupNamed(arguments.operand));
    RETURN_IF_ERROR(SetReaders(state, group));
  }

  const std::string log = JoinPath(state, "audit");
  struct stat info;
  RETURN_IF_ERROR(Check(stat(log.c_str(), &info), "cannot examine ", log));
  const bool shared = (info.st_mode & S_IRGRP) != 0 &&
                      access(JoinPath(log, audit::kWritersLock).c_str(), F_OK) == 0;
  const struct group* entry = getgrgid(info.st_gid);
  const std::string name = entry != nullptr ? entry->gr_name : absl::StrCat(info.st_gid);
  if (global.json) {
    return audit::Dump({{"directory", ToUtf8(log)},
                        {"group", shared ? audit::Value(ToUtf8(name)) : audit::Value()}}) +
           "\n";
  }
  return absl::StrCat(shared ? "The group " + Quoted(name) : "No group", " may read ",
                      Printable(log), ".\n");
}

}  // namespace

int AuditReadersCommand(const Arguments& arguments) {
  const absl::StatusOr<std::string> text = Readers(arguments);
  return text.ok() ? Report(*text) : CouldNotRun(text.status());
}

}  // namespace spawnd::cli
