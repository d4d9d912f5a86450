#include "client/cli/audit/cursor_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"
#include "client/cli/adopt/draft.h"

namespace spawnd::cli {
namespace {

absl::Status NotACursor(const std::string& path) {
  return absl::InvalidArgumentError(
      path +
      " is not a cursor. Name a file that does not exist yet, or one that `audit tail` wrote.");
}

// Some file systems have no way to.
absl::Status Sync(int fd) {
  return fsync(fd) == 0 || errno == EINVAL ? absl::OkStatus() : ErrnoError("cannot sync it");
}

}  // namespace

absl::StatusOr<CursorFile> CursorFile::Lock(const std::string& path) {
  CursorFile file;
  ASSIGN_OR_RETURN(const std::string absolute, AbsolutePath(path));
  file.path_ = RealPath(absolute);
  struct stat info;
  if (stat(file.path_.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) return NotACursor(path);
  file.directory_.Reset(open(Dirname(file.path_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(file.directory_.get(), "cannot keep a cursor in ", path));
  // The cursor itself is replaced at each save.
  const std::string lock = file.path_ + ".lock";
  file.lock_.Reset(open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  RETURN_IF_ERROR(Check(file.lock_.get(), "cannot keep a cursor in ", path));
  // Longer than the last run can take to stop.
  constexpr int kTries = 300;
  for (int tries = 0; flock(file.lock_.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (errno != EWOULDBLOCK) return ErrnoError("cannot lock ", lock);
    if (tries == kTries) {
      return absl::UnavailableError(absl::StrCat("another `audit tail` is using ", path,
                                                 ". Stop it, or give each its own cursor."));
    }
    absl::SleepFor(absl::Milliseconds(10));
  }
  return file;
}

absl::StatusOr<std::optional<audit::Cursor>> CursorFile::Read() const {
  constexpr size_t kMaxBytes = 16 << 20;
  const absl::StatusOr<std::string> text = ReadFile(path_, kMaxBytes);
  if (absl::IsNotFound(text.status()) || (text.ok() && text->empty()))
    return std::optional<audit::Cursor>();
  if (absl::IsOutOfRange(text.status())) return NotACursor(path_);
  RETURN_IF_ERROR(text.status());
  std::optional<audit::Cursor> cursor = audit::ParseCursor(*text);
  if (!cursor) return NotACursor(path_);
  return cursor;
}

absl::Status CursorFile::Save(const audit::Cursor& cursor) const {
  const std::string draft = path_ + ".draft";
  unlink(draft.c_str());
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  RETURN_IF_ERROR(Check(file.get(), "cannot create ", draft));
  // Or a loss of power could leave it empty, and every record would come again.
  absl::Status saved = WriteAll(file.get(), audit::CursorText(cursor));
  if (saved.ok()) saved = Sync(file.get());
  if (saved.ok()) saved = Check(rename(draft.c_str(), path_.c_str()), "cannot replace it");
  if (saved.ok()) saved = Sync(directory_.get());
  if (saved.ok()) return saved;
  return absl::Status(saved.code(),
                      absl::StrCat("cannot save the cursor in ", path_, ": ", saved.message()));
}

}  // namespace spawnd::cli
