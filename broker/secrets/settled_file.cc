#include "broker/secrets/settled_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <csignal>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kSettleLimit = absl::Seconds(2);
// A script may open the file anew for each line, so a new content must last this long.
constexpr absl::Duration kQuiet = absl::Milliseconds(25);
constexpr absl::Duration kQuietIfEmpty = absl::Milliseconds(500);
// Its writer may ask a person first.
constexpr absl::Duration kFifoLimit = absl::Seconds(30);

// The kernel refuses a lease on a file that is open for writing. It tells only the file's owner and
// root, and a network file system refuses for other reasons too.
bool HasWriter(int file) {
  // A writer that comes meanwhile raises a signal, and this one is ignored.
  if (fcntl(file, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(file, F_SETLEASE, F_RDLCK) == 0) {
    fcntl(file, F_SETLEASE, F_UNLCK);
    return false;
  }
  struct statfs disk;
  if (errno != EAGAIN || fstatfs(file, &disk) != 0) return false;
  const auto type = static_cast<uint32_t>(disk.f_type);
  return type != NFS_SUPER_MAGIC && type != CIFS_SUPER_MAGIC && type != SMB2_SUPER_MAGIC;
}

absl::Time Modified(const struct stat& info) { return absl::TimeFromTimespec(info.st_mtim); }

// All that comes until the writer closes it. Empty if another reader has the turn, or took it all.
absl::StatusOr<Secret> ReadFifoOnce(int place, size_t limit, const WaitContext& wait) {
  const UniqueFd fifo(open(FdPath(place).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  RETURN_IF_ERROR(Check(fifo.get(), "cannot open it"));
  Secret content;
  // Two readers would each get a part.
  if (flock(fifo.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return content;
  const absl::Time end = MonotonicNow() + kFifoLimit;
  for (char buffer[8192]; content.size() <= limit;) {
    pollfd fds[] = {{fifo.get(), POLLIN}};
    // While more comes, it reads on even if cancelled, or the next reader would get only the rest.
    const absl::Duration pause = std::min(kSettleLimit, end - MonotonicNow());
    if (content.empty() || !WaitContext().Within(pause).Poll(fds).ok())
      RETURN_IF_ERROR(wait.Poll(fds));
    const ssize_t got = read(fifo.get(), buffer, sizeof(buffer));
    if (got == 0) return content;
    if (got < 0 && errno == EAGAIN) continue;
    RETURN_IF_ERROR(Check(got, "cannot read it"));
    content.Append(absl::string_view(buffer, got));
    explicit_bzero(buffer, got);
  }
  return absl::OutOfRangeError("it is too large");
}

absl::StatusOr<Secret> ReadFifo(int place, size_t limit, const WaitContext& wait) {
  absl::StatusOr<Secret> content = ReadFifoOnce(place, limit, wait);
  while (content.ok() && content->empty()) {
    RETURN_IF_ERROR(wait.Poll({}, kQuiet));
    content = ReadFifoOnce(place, limit, wait);
  }
  return content;
}

}  // namespace

absl::StatusOr<Secret> ReadSettledFile(const std::string& path, size_t limit, bool or_fifo,
                                       const WaitContext& wait) {
  if (struct stat info; or_fifo && lstat(path.c_str(), &info) == 0 && S_ISFIFO(info.st_mode)) {
    ASSIGN_OR_RETURN(const UniqueFd place, OpenNoLinks(AT_FDCWD, path, O_PATH));
    if (fstat(place.get(), &info) == 0 && S_ISFIFO(info.st_mode))
      return ReadFifo(place.get(), limit, wait.Within(kFifoLimit));
  }
  for (const absl::Time end = MonotonicNow() + kSettleLimit; MonotonicNow() < end;) {
    ASSIGN_OR_RETURN(const UniqueFd file, OpenRegularFile(path));
    struct stat before, after;
    RETURN_IF_ERROR(Check(fstat(file.get(), &before), "cannot examine it"));
    ASSIGN_OR_RETURN(Secret content, ReadSecret(file.get(), limit));
    const absl::Duration left = (content.empty() ? kQuietIfEmpty : kQuiet) -
                                absl::AbsDuration(absl::Now() - Modified(before));
    if (left > absl::ZeroDuration()) RETURN_IF_ERROR(wait.Poll({}, left));
    const bool busy = HasWriter(file.get());
    RETURN_IF_ERROR(Check(fstat(file.get(), &after), "cannot examine it"));
    if (!busy && Modified(before) == Modified(after) && before.st_size == after.st_size &&
        (!content.empty() || after.st_nlink != 0)) {
      return content;
    }
    RETURN_IF_ERROR(wait.Poll({}, kQuiet));
  }
  return absl::AbortedError("it is being written");
}

bool IsUnsettled(const std::string& path, absl::Time since) {
  struct stat info;
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return false;
  if (Modified(info) > since - kQuiet && Modified(info) <= absl::Now()) return true;
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file.valid() && HasWriter(file.get());
}

}  // namespace spawnd::broker
