#include "client/cli/run/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>

#include "base/ipc/socket.h"
#include "base/status.h"
#include "base/streams/last_output.h"
#include "base/streams/terminal_input.h"
#include "client/cli/console.h"
#include "client/cli/run/user_terminal.h"

namespace spawnd::cli {
namespace {

constexpr size_t kChunkBytes = 64 << 10;

absl::StatusOr<UniqueFd> Own(int fd) {
  RETURN_IF_ERROR(Check(fd, "cannot relay the worker's input and output"));
  return UniqueFd(fd);
}

absl::StatusOr<UniqueFd> Duplicate(int fd) { return Own(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

// Lets the other side see one of our standard descriptors close, and keeps its number taken.
void CloseStandard(int fd) {
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  if (null.valid()) dup2(null.get(), fd);
}

bool IsReady(int fd, short events) {
  pollfd entry = {.fd = fd, .events = events};
  return poll(&entry, 1, 0) > 0;
}

// A hang-up or an error is reported without being asked for.
bool PeerClosed(int fd) { return IsReady(fd, 0); }

// Writes to the worker, unless `stop` is set first.
bool Deliver(int to, absl::string_view bytes, int stop) {
  while (!bytes.empty()) {
    const ssize_t written = write(to, bytes.data(), bytes.size());
    if (written > 0) bytes.remove_prefix(written);
    if (written >= 0 || errno == EINTR) continue;
    if (errno != EAGAIN) return false;
    pollfd entries[] = {{.fd = stop, .events = POLLIN}, {.fd = to, .events = POLLOUT}};
    TEMP_FAILURE_RETRY(poll(entries, std::size(entries), -1));
    if (entries[0].revents != 0 || (entries[1].revents & POLLOUT) == 0) return false;
  }
  return true;
}

// Copies to the worker until the input ends, the worker closes `to`, or `stop` is set. Returns
// whether the last line is unfinished.
bool CopyInput(int from, int to, int stop = -1,
               const std::function<void(absl::string_view)>& observe = nullptr) {
  char buffer[kChunkBytes];
  bool in_line = false;
  while (true) {
    pollfd entries[] = {{.fd = stop, .events = POLLIN}, {.fd = to}, {.fd = from, .events = POLLIN}};
    if (TEMP_FAILURE_RETRY(poll(entries, std::size(entries), -1)) < 0) return in_line;
    if (entries[0].revents != 0 || entries[1].revents != 0) return in_line;
    const ssize_t got = read(from, buffer, sizeof(buffer));
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (got < 0 && errno == EIO && InBackground(from)) {
      poll(nullptr, 0, kForegroundPollMs);  // What was typed is for another job.
      continue;
    }
    if (got > 0 && observe) observe(absl::string_view(buffer, got));
    if (got <= 0 || !Deliver(to, absl::string_view(buffer, got), stop)) return in_line;
    in_line = buffer[got - 1] != '\n';
  }
}

}  // namespace

// Copies from the worker until there is no more. Returns false if `to` takes no more.
bool Relay::CopyOutput(int from, int to, const std::function<void(absl::string_view)>& observe) {
  char buffer[kChunkBytes];
  std::optional<size_t> left;  // Set once the worker has ended.
  while (true) {
    // `ended_` is polled before `from`: if it is set, `from` shows all that the worker wrote.
    pollfd entries[] = {
        {.fd = ended_.get(), .events = POLLIN}, {.fd = from, .events = POLLIN}, {.fd = to}};
    if (TEMP_FAILURE_RETRY(poll(entries, std::size(entries), -1)) < 0) break;
    if (entries[2].revents != 0) return false;
    if (entries[0].revents != 0 && !left) left = LastOutputBytes(from);
    if (entries[1].revents == 0 || left == 0) return true;
    const ssize_t got = read(from, buffer, sizeof(buffer));
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (got <= 0) return true;
    if (left) *left -= std::min<size_t>(*left, got);
    if (observe) observe(absl::string_view(buffer, got));
    if (!screen_.Write(to, absl::string_view(buffer, got))) break;
  }
  const bool reader_left = errno == EPIPE || errno == ECONNRESET;
  const absl::Status error = ErrnoError("cannot write the worker's output");
  if (!reader_left && !PeerClosed(to) && !output_lost_.exchange(true)) Complain(error.message());
  return false;
}

absl::Status Relay::Start(const Command& command, Worker& worker, TerminalHooks hooks) {
  ASSIGN_OR_RETURN(ended_, Own(eventfd(0, EFD_CLOEXEC)));
  if (worker.terminal_fd().valid()) {
    RETURN_IF_ERROR(StartTerminal(worker.terminal_fd().get(), command.input == Stdio::kTerminal,
                                  std::move(hooks)));
  }
  if (worker.stdout_fd().valid()) StartOutput(std::move(worker.stdout_fd()), STDOUT_FILENO);
  if (worker.stderr_fd().valid()) StartOutput(std::move(worker.stderr_fd()), STDERR_FILENO);
  if (worker.stdin_fd().valid()) RETURN_IF_ERROR(StartInput(std::move(worker.stdin_fd())));
  for (auto& [number, socket] : worker.extra_fds()) {
    RETURN_IF_ERROR(StartKept(number, std::move(socket)));
  }
  return absl::OkStatus();
}

absl::Status Relay::StartTerminal(int master, bool with_input, TerminalHooks hooks) {
  RETURN_IF_ERROR(SetNonBlocking(master, true));
  ASSIGN_OR_RETURN(hung_up_, Own(eventfd(0, EFD_CLOEXEC)));
  ASSIGN_OR_RETURN(UniqueFd screen, Duplicate(master));
  // Without this, the master reads as ended while the worker has its side closed, although it may
  // open /dev/tty again. It fails if the worker has already hung its terminal up.
  terminal_peer_.Reset(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (with_input) {
    ASSIGN_OR_RETURN(UniqueFd keyboard, Duplicate(master));
    std::thread([this, to = std::move(keyboard), typed = std::move(hooks.typed)] {
      const int stop = hung_up_.get();
      const bool in_line = CopyInput(STDIN_FILENO, to.get(), stop, [&](absl::string_view keys) {
        typed_bytes_ += keys.size();
        typed(keys);
      });
      if (!PeerClosed(STDOUT_FILENO)) {
        Deliver(to.get(), EndOfInputKeys(to.get(), in_line), stop);
      }
    }).detach();
  }
  outputs_.emplace_back([this, from = std::move(screen), shown = std::move(hooks.shown),
                         close = std::move(hooks.close)] {
    if (CopyOutput(from.get(), STDOUT_FILENO, shown)) return;
    eventfd_write(hung_up_.get(), 1);
    close();
  });
  return absl::OkStatus();
}

absl::Status Relay::StartInput(UniqueFd pipe) {
  RETURN_IF_ERROR(input_.Open(std::move(pipe)));
  std::thread([this] {
    input_.Run();
    if (isatty(STDIN_FILENO) != 1) CloseStandard(STDIN_FILENO);
  }).detach();
  return absl::OkStatus();
}

// The pipe closes with the thread, so a worker whose reader has left gets SIGPIPE.
void Relay::StartOutput(UniqueFd pipe, int to) {
  outputs_.emplace_back([this, from = std::move(pipe), to] {
    CopyOutput(from.get(), to);
    if (to == STDOUT_FILENO) CloseStandard(to);  // Standard error carries our own messages too.
  });
}

absl::Status Relay::StartKept(int number, UniqueFd socket) {
  UniqueFd user(number);
  const int access = fcntl(number, F_GETFL) & O_ACCMODE;
  if (access == O_WRONLY) {
    shutdown(socket.get(), SHUT_WR);
  } else {
    ASSIGN_OR_RETURN(UniqueFd source, Duplicate(number));
    ASSIGN_OR_RETURN(UniqueFd sink, Duplicate(socket.get()));
    std::thread([from = std::move(source), to = std::move(sink)] {
      CopyInput(from.get(), to.get());
      shutdown(to.get(), SHUT_WR);
    }).detach();
  }
  if (access == O_RDONLY) {
    shutdown(socket.get(), SHUT_RD);
    return absl::OkStatus();
  }
  outputs_.emplace_back([this, from = std::move(socket), to = std::move(user)] {
    if (!CopyOutput(from.get(), to.get())) {
      shutdown(from.get(), SHUT_RD);
    } else if (!PeerClosed(from.get()) && !IsReady(ended_.get(), POLLIN)) {
      // A half-close is passed on. A close must not become one: others may share the socket.
      shutdown(to.get(), SHUT_WR);
    }
  });
  return absl::OkStatus();
}

size_t Relay::UnreadAtTerminal() const {
  int waiting = 0;
  if (ioctl(terminal_peer_.get(), FIONREAD, &waiting) != 0) return 0;
  return std::min<size_t>(waiting, typed_bytes_);
}

bool Relay::Finish() {
  const size_t not_lent = input_.Finish();
  eventfd_write(ended_.get(), 1);
  for (std::thread& thread : outputs_) thread.join();
  // Keys are never pushed back: a worker could leave unread what was typed for it, for the user's
  // shell to run.
  const size_t lost = isatty(STDIN_FILENO) == 1 ? not_lent : 0;
  if (const size_t count = lost + UnreadAtTerminal(); count > 0) {
    Complain(
        absl::StrCat("the command did not read ", count, count == 1 ? " byte" : " bytes",
                     " of input, which a terminal cannot give back. With -n, run takes none."));
  }
  return !output_lost_;
}

}  // namespace spawnd::cli
