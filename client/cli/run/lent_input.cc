#include "client/cli/run/lent_input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <tuple>
#include <utility>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "client/cli/run/user_terminal.h"

namespace spawnd::cli {
namespace {

constexpr int kRoundBytes = 64 << 10;
// Each round ends in a short stall, so a worker that has read this much gets rounds of this size.
constexpr int kBulkBytes = 512 << 10;
constexpr absl::Duration kShortestPause = absl::Microseconds(20);
constexpr absl::Duration kLongestPause = absl::Milliseconds(50);

bool IsStreamSocket(int fd) {
  int type = 0;
  socklen_t size = sizeof(type);
  return getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

size_t Unread(int pipe) {
  int count = 0;
  return ioctl(pipe, FIONREAD, &count) == 0 ? count : 0;
}

// If it is no pipe, or the user's pipes hold too much already, the rounds are just shorter.
void Widen(int pipe, int bytes) {
  if (fcntl(pipe, F_GETPIPE_SZ) < bytes) fcntl(pipe, F_SETPIPE_SZ, bytes);
}

// No event says that a pipe is empty, only that it is no longer full. Cut down to one page, the two
// are the same. Returns false if it holds too much for that, and is not full.
bool CanAwaitRead(int pipe) {
  return !spawnd::IsReady({.fd = pipe, .events = POLLOUT}) || fcntl(pipe, F_SETPIPE_SZ, 1) > 0;
}

}  // namespace

absl::Status LentInput::Open(UniqueFd pipe) {
  pipe_ = std::move(pipe);
  RETURN_IF_ERROR(SetNonBlocking(pipe_.get(), true));
  buffer_.resize(kRoundBytes);
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(source_, &info), "cannot relay the worker's input"));
  if (S_ISFIFO(info.st_mode)) {
    ASSIGN_OR_RETURN(auto scratch, MakePipe());
    std::tie(scratch_read_, scratch_write_) = std::move(scratch);
    null_.Reset(open("/dev/null", O_WRONLY | O_CLOEXEC));
    RETURN_IF_ERROR(Check(null_.get(), "cannot open /dev/null"));
    kind_ = Kind::kPipe;
  } else if (IsStreamSocket(source_)) {
    kind_ = Kind::kSocket;
  } else if ((S_ISREG(info.st_mode) || S_ISBLK(info.st_mode)) &&
             pread(source_, buffer_.data(), 0, 0) == 0) {
    kind_ = Kind::kFile;
  }
  return absl::OkStatus();
}

void LentInput::Run() {
  while (Lend() && AwaitRead()) {
  }
  const std::lock_guard lock(mutex_);
  Settle();
  pipe_.Reset();
}

size_t LentInput::Finish() {
  const std::lock_guard lock(mutex_);
  Settle();
  finished_ = true;
  return kind_ == Kind::kOther ? lent_.size() + unsent_.size() : 0;
}

// Waits for input, and puts some in the pipe. Returns false if no more will go there.
bool LentInput::Lend() {
  pollfd entries[] = {{.fd = pipe_.get()}, {.fd = source_, .events = POLLIN}};
  if (unsent_.empty() && TEMP_FAILURE_RETRY(poll(entries, std::size(entries), -1)) < 0)
    return false;
  if (entries[0].revents != 0) return false;

  std::unique_lock lock(mutex_);
  if (finished_) return false;
  if (unsent_.empty()) {
    if (read_bytes_ >= kBulkBytes && buffer_.size() < kBulkBytes) {
      buffer_.resize(kBulkBytes);
      Widen(source_, kBulkBytes);
      Widen(scratch_write_.get(), kBulkBytes);
    }
    // If another program gets there first, a terminal's read() waits. Finish must not.
    if (kind_ == Kind::kOther) lock.unlock();
    const ssize_t got = Peek(buffer_);
    const int error = got < 0 ? errno : 0;
    if (error == EIO && InBackground(source_)) {
      poll(nullptr, 0, kForegroundPollMs);  // What was typed is for another job.
      return true;
    }
    if (got <= 0) return error == EAGAIN || error == EINTR;
    if (kind_ == Kind::kOther) lock.lock();
    unsent_ = std::span(buffer_).first(got);
  }
  if (unsent_.size() > PIPE_BUF) Widen(pipe_.get(), unsent_.size());
  const ssize_t written = write(pipe_.get(), unsent_.data(), unsent_.size());
  lent_ = unsent_.first(std::max<ssize_t>(written, 0));
  unsent_ = unsent_.subspan(lent_.size());
  return written >= 0 || errno == EAGAIN;
}

// Waits until the pipe is empty. Returns false if it never will be.
bool LentInput::AwaitRead() {
  const absl::Time start = MonotonicNow();
  while (true) {
    {
      const std::lock_guard lock(mutex_);
      if (Settle() == 0) return !finished_;
    }
    pollfd entry = {.fd = pipe_.get(), .events = POLLOUT};
    absl::Time deadline = absl::InfiniteFuture();
    if (!CanAwaitRead(pipe_.get())) {
      // Pauses that grow with the wait cost a slow reader little time, and an idle one little work.
      const absl::Time now = MonotonicNow();
      deadline = now + std::clamp((now - start) / 8, kShortestPause, kLongestPause);
      entry.events = 0;
    }
    if (!PollUntil({&entry, 1}, deadline).ok() || (entry.revents & POLLERR) != 0) return false;
  }
}

// Takes from the source what has left the pipe, and returns how much has not.
size_t LentInput::Settle() {
  if (finished_ || !pipe_.valid()) return 0;
  const size_t unread = Unread(pipe_.get());
  // A worker can also write to its own input.
  const size_t count = lent_.size() - std::min(unread, lent_.size());
  // If another reader has taken these bytes, the ones that are there now have reached nobody.
  if (count > 0 && kind_ != Kind::kOther && SourceStartsWith(lent_.first(count))) {
    Skip(lent_.first(count));
  }
  lent_ = lent_.subspan(count);
  offset_ += static_cast<off_t>(count);
  read_bytes_ += count;
  return unread;
}

// It compares only a sample, to save a copy of all the input. A file's content may have changed, so
// there the offset tells.
bool LentInput::SourceStartsWith(std::span<const char> bytes) {
  if (kind_ == Kind::kFile) return lseek(source_, 0, SEEK_CUR) == offset_;
  char sample[PIPE_BUF];
  const size_t size = std::min(bytes.size(), sizeof(sample));
  return std::cmp_equal(Peek({sample, size}), size) && memcmp(sample, bytes.data(), size) == 0;
}

// Like read(). The bytes stay in the source, unless it is of the kind kOther.
ssize_t LentInput::Peek(std::span<char> into) {
  if (kind_ == Kind::kOther) return read(source_, into.data(), into.size());
  if (kind_ == Kind::kSocket)
    return recv(source_, into.data(), into.size(), MSG_PEEK | MSG_DONTWAIT);
  if (kind_ == Kind::kFile) {
    offset_ = lseek(source_, 0, SEEK_CUR);
    return pread(source_, into.data(), into.size(), offset_);
  }
  const ssize_t count = tee(source_, scratch_write_.get(), into.size(), SPLICE_F_NONBLOCK);
  // A pipe in packet mode gives one packet at a time.
  for (ssize_t done = 0; done < count;) {
    const ssize_t got = read(scratch_read_.get(), into.data() + done, count - done);
    if (got <= 0) return -1;
    done += got;
  }
  return count;
}

// The source is shared, so it stays blocking. None of these calls waits.
void LentInput::Skip(std::span<char> bytes) {
  if (kind_ == Kind::kPipe) {
    splice(source_, nullptr, null_.get(), nullptr, bytes.size(), SPLICE_F_NONBLOCK);
  } else if (kind_ == Kind::kSocket) {
    recv(source_, bytes.data(), bytes.size(), MSG_DONTWAIT);
  } else {
    lseek(source_, bytes.size(), SEEK_CUR);
  }
}

}  // namespace spawnd::cli
