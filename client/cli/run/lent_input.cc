#include "client/cli/run/lent_input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <tuple>
#include <utility>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "client/cli/run/user_terminal.h"

namespace spawnd::cli {
namespace {

constexpr size_t kRoundBytes = 64 << 10;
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

// No event says that a pipe is empty, only that it is no longer full. Cut down to one page, the two
// are the same. Returns false if it holds too much for that, and is not full.
bool CanAwaitRead(int pipe) {
  return !spawnd::IsReady({.fd = pipe, .events = POLLOUT}) || fcntl(pipe, F_SETPIPE_SZ, 1) > 0;
}

}  // namespace

absl::Status LentInput::Open(UniqueFd pipe) {
  pipe_ = std::move(pipe);
  RETURN_IF_ERROR(SetNonBlocking(pipe_.get(), true));
  pipe_bytes_ = fcntl(pipe_.get(), F_GETPIPE_SZ);
  buffer_.resize(kRoundBytes);
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(source_, &info), "cannot relay the worker's input"));
  if (S_ISFIFO(info.st_mode)) {
    ASSIGN_OR_RETURN(auto scratch, MakePipe());
    std::tie(scratch_read_, scratch_write_) = std::move(scratch);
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
  absl::string_view bytes = unsent_;
  if (bytes.empty()) {
    // If another program gets there first, a terminal's read() waits. Finish must not.
    if (kind_ == Kind::kOther) lock.unlock();
    const ssize_t got = Peek(kRoundBytes);
    const int error = got < 0 ? errno : 0;
    if (error == EIO && InBackground(source_)) {
      poll(nullptr, 0, kForegroundPollMs);  // What was typed is for another job.
      return true;
    }
    if (got <= 0) return error == EAGAIN || error == EINTR;
    if (kind_ == Kind::kOther) lock.lock();
    bytes = absl::string_view(buffer_.data(), got);
  }
  if (bytes.size() > PIPE_BUF) fcntl(pipe_.get(), F_SETPIPE_SZ, pipe_bytes_);
  const ssize_t written = write(pipe_.get(), bytes.data(), bytes.size());
  const bool open = written >= 0 || errno == EAGAIN;
  lent_ = std::string(bytes.substr(0, std::max<ssize_t>(written, 0)));
  if (kind_ == Kind::kOther) unsent_ = std::string(bytes.substr(lent_.size()));
  return open;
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
  if (count > 0 && kind_ != Kind::kOther && std::cmp_equal(Peek(count), count) &&
      lent_.compare(0, count, buffer_, 0, count) == 0) {
    Skip(count);
  }
  lent_.erase(0, count);
  return unread;
}

// Like read() into `buffer_`. The bytes stay in the source, unless it is of the kind kOther.
ssize_t LentInput::Peek(size_t most) {
  switch (kind_) {
    case Kind::kPipe:
      return EmptyScratch(tee(source_, scratch_write_.get(), most, SPLICE_F_NONBLOCK));
    case Kind::kSocket:
      return recv(source_, buffer_.data(), most, MSG_PEEK | MSG_DONTWAIT);
    case Kind::kFile:
      return pread(source_, buffer_.data(), most, lseek(source_, 0, SEEK_CUR));
    case Kind::kOther:
      break;
  }
  return read(source_, buffer_.data(), most);
}

// The source is shared, so it stays blocking. None of these calls waits.
void LentInput::Skip(size_t count) {
  if (kind_ == Kind::kPipe) {
    EmptyScratch(splice(source_, nullptr, scratch_write_.get(), nullptr, count, SPLICE_F_NONBLOCK));
  } else if (kind_ == Kind::kSocket) {
    recv(source_, buffer_.data(), count, MSG_DONTWAIT);
  } else {
    lseek(source_, count, SEEK_CUR);
  }
}

ssize_t LentInput::EmptyScratch(ssize_t count) {
  // A pipe in packet mode gives one packet at a time.
  for (ssize_t done = 0; done < count;) {
    const ssize_t got = read(scratch_read_.get(), buffer_.data() + done, count - done);
    if (got <= 0) return -1;
    done += got;
  }
  return count;
}

}  // namespace spawnd::cli
