#include "audit/writer/writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "audit/writer/archive.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::audit {
namespace {

constexpr char kSpare[] = "spare";
constexpr uint64_t kMostReservedBytes = 8 << 20;

bool IsSameFile(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

struct Ending {
  std::optional<Head> head;  // Of the last line that has one.
  bool damaged = false;      // Other lines follow that one.
  std::string rest;          // After the last newline.
};

absl::StatusOr<Ending> ReadEnding(const std::string& path, uint64_t offset) {
  Ending ending;
  for (LineReader reader(path, offset);;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next());
    if (!more) {
      ending.rest = std::string(reader.line());
      return ending;
    }
    const std::optional<Link> link = LinkOf(reader.line());
    if (link) ending.head = link->head;
    ending.damaged = !link;
  }
}

absl::StatusOr<Ending> ReadEnding(const std::string& path) {
  size_t lines = 1;
  ASSIGN_OR_RETURN(const uint64_t offset, FindLastLines(path, lines));
  ASSIGN_OR_RETURN(Ending ending, ReadEnding(path, offset));
  if (ending.damaged) return ReadEnding(path, 0);
  return ending;
}

}  // namespace

absl::Status Writer::Locked(absl::FunctionRef<absl::Status()> work) {
  const absl::Cleanup unlock = [this] { flock(turn(), LOCK_UN); };
  if (absl::Status ready = Prepare(); !ready.ok()) {
    file_.Reset();
    return ready;
  }
  if (left_.st_size >= renew_at_) Reserve();
  return work();
}

// A file system that cannot reserve is used without.
void Writer::Reserve() {
  constexpr uint64_t kLeastBytes = 4096;
  struct statvfs disk = {};
  fstatvfs(file_.get(), &disk);
  const uint64_t part = std::max<uint64_t>(disk.f_blocks * disk.f_frsize / 16, kLeastBytes);
  reserve_bytes_ = static_cast<off_t>(std::min({kMostReservedBytes, part, max_file_bytes_}));
  const auto lacks_room = [this](int file, off_t from) {
    return (file < 0 || fallocate(file, FALLOC_FL_KEEP_SIZE, from, reserve_bytes_) != 0) &&
           (errno == ENOSPC || errno == EDQUOT);
  };
  disk_full_ = lacks_room(file_.get(), left_.st_size);
  if (disk_full_) return;
  const UniqueFd spare(
      openat(lock_.get(), kSpare, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lacks_room(spare.get(), 0)) renew_at_ = left_.st_size + reserve_bytes_ / 8;
  // Now, so that the next file can be read from the moment that it has its name.
  ShareWithReaders(directory_, spare.get()).IgnoreError();
}

void Writer::SpendSpare() {
  if (unlinkat(lock_.get(), kSpare, 0) == 0) renew_at_ = 0;
}

absl::Status Writer::Lock() {
  // A broker that was suspended in its turn must not hang the others.
  constexpr int kTries = 20000;
  for (int tries = 0;; ++tries) {
    const bool locked = flock(turn(), LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK) return ErrnoError("cannot lock it");
    // Only now: the lock file is made by one who holds the directory. With none, both stay zero.
    struct stat held = {}, named = {};
    if (turn_.valid()) fstat(turn_.get(), &held);
    fstatat(lock_.get(), kWritersLock, &named, 0);
    if (locked && IsSameFile(held, named)) return absl::OkStatus();
    if (!IsSameFile(held, named)) {
      flock(turn(), LOCK_UN);
      turn_.Reset();  // There may be no other descriptor to spare.
      turn_.Reset(openat(lock_.get(), kWritersLock, O_RDONLY | O_CLOEXEC));
      if (!turn_.valid() && errno != ENOENT) return ErrnoError("cannot open its lock");
    }
    if (tries == kTries) return absl::UnavailableError("another process keeps it locked");
    absl::SleepFor(absl::Microseconds(200));
  }
}

absl::Status Writer::Prepare() {
  if (file_.valid()) RETURN_IF_ERROR(Lock());
  now_ = absl::Now();
  if (!IsAsLeft()) RETURN_IF_ERROR(CatchUp());
  const int64_t day = absl::ToUnixSeconds(now_) / (24 * 3600);
  const bool stale = std::exchange(day_, day) != day &&
                     Basename(path_) != FileName(FirstSeqOf(Basename(path_)).value_or(0), now_);
  const bool full = static_cast<uint64_t>(left_.st_size) >= max_file_bytes_;
  return !file_.valid() || stale || full ? Rotate() : absl::OkStatus();
}

bool Writer::IsAsLeft() const {
  struct stat info;
  return file_.valid() && stat(path_.c_str(), &info) == 0 && IsSameFile(info, left_) &&
         info.st_size == left_.st_size && info.st_mode == left_.st_mode;
}

// Leaves no file open if the next record needs a new one.
absl::Status Writer::CatchUp() {
  file_.Reset();
  day_ = -1;
  struct stat held, named;
  if (fstat(lock_.get(), &held) != 0 || stat(directory_.c_str(), &named) != 0 ||
      !IsSameFile(held, named)) {
    RETURN_IF_ERROR(MakeDirectories(directory_, 0700));
    turn_.Reset();
    lock_.Reset(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    RETURN_IF_ERROR(Check(lock_.get(), "cannot open it"));
  }
  RETURN_IF_ERROR(Lock());
  now_ = absl::Now();
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListDirectory(lock_.get()));
  std::erase_if(names, [](const std::string& name) { return !FirstSeqOf(name); });
  if (names.empty()) return absl::OkStatus();

  const std::string path = JoinPath(directory_, names.back());
  ASSIGN_OR_RETURN(const Ending last, ReadEnding(path));
  std::optional<Head> found = last.head;
  for (auto name = names.rbegin() + 1; !found && name != names.rend(); ++name) {
    ASSIGN_OR_RETURN(const Ending earlier, ReadEnding(JoinPath(directory_, *name)));
    found = earlier.head;
  }
  const Head head = found.value_or(Head());
  // Going on from what is left would hide that records were taken away.
  const bool lost = head.seq <= head_.seq && head != head_;
  if (!lost) head_ = head;

  struct stat info;
  RETURN_IF_ERROR(Check(stat(path.c_str(), &info), "cannot examine ", path));
  const bool sealed = (info.st_mode & S_IWUSR) == 0;
  if (info.st_size == 0) return Check(unlink(path.c_str()), "cannot remove ", path);
  if (sealed || lost || last.damaged || !IsTorn(last.rest, head_)) {
    // Whatever is wrong with it stays there for `verify` to find. The next name must sort later.
    head_.seq = std::max(head_.seq, FirstSeqOf(names.back()).value_or(0));
    return sealed ? absl::OkStatus()
                  : Check(chmod(path.c_str(), info.st_mode & 0440), "cannot seal ", path);
  }
  RETURN_IF_ERROR(Open(path, 0));
  return last.rest.empty() ? absl::OkStatus() : Mend(last.rest);
}

absl::Status Writer::Open(std::string path, int flags) {
  const struct stat before = left_;
  file_.Reset(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | flags, 0600));
  RETURN_IF_ERROR(Check(file_.get(), "cannot open ", path));
  RETURN_IF_ERROR(ShareWithReaders(directory_, file_.get()));
  RETURN_IF_ERROR(Check(fstat(file_.get(), &left_), "cannot examine ", path));
  if (path != path_ || !IsSameFile(before, left_) || left_.st_size == 0) ++generation_;
  if (path != path_) renew_at_ = 0;
  path_ = std::move(path);
  return absl::OkStatus();
}

absl::Status Writer::Mend(const std::string& torn) {
  constexpr size_t kKeptBytes = 4096;
  Value fields = Value::parse(own_fields_);
  fields.update({{"event", "torn"},
                 {"bytes", torn.size()},
                 {"sha256", Sha256Hex(torn)},
                 {"text", ToUtf8(torn.substr(0, kKeptBytes))}});
  left_.st_size -= torn.size();
  // One byte stays until the record covers it, so the tail is torn until that is on record.
  const off_t marked = left_.st_size + 1;
  RETURN_IF_ERROR(Check(ftruncate(file_.get(), marked), "cannot cut ", path_));
  absl::Status status = Append(Dump(fields));
  if (!status.ok()) Check(ftruncate(file_.get(), marked)).IgnoreError();
  return status;
}

absl::Status Writer::Rotate() {
  if (file_.valid()) {
    Check(ftruncate(file_.get(), left_.st_size)).IgnoreError();  // Frees what is reserved.
    RETURN_IF_ERROR(Check(
        left_.st_size == 0 ? unlink(path_.c_str()) : fchmod(file_.get(), left_.st_mode & 0440),
        "cannot seal ", path_));
  }
  const std::string name = FileName(head_.seq + 1, now_);
  const bool spare =
      renameat2(lock_.get(), kSpare, lock_.get(), name.c_str(), RENAME_NOREPLACE) == 0;
  return Open(JoinPath(directory_, name), spare ? 0 : O_CREAT | O_EXCL);
}

absl::Status Writer::Append(absl::string_view fields) {
  if (!file_.valid()) return absl::UnavailableError("an earlier write could not be undone");
  Head head = head_;
  const std::string line = Chain(fields, now_, head);
  for (size_t done = 0; done < line.size();) {
    const ssize_t written = TEMP_FAILURE_RETRY(
        pwrite(file_.get(), &line[done], line.size() - done, left_.st_size + done));
    if (written <= 0) {
      absl::Status failure = ErrnoError("cannot write");
      renew_at_ = 0;
      // If this fails too, the next turn finds a torn tail.
      if (ftruncate(file_.get(), left_.st_size) != 0) file_.Reset();
      return failure;
    }
    done += written;
  }
  left_.st_size += line.size();
  head_ = std::move(head);
  return absl::OkStatus();
}

}  // namespace spawnd::audit
