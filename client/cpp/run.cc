// Client::Run: feeds a worker and collects its output, on the calling thread.

#include <poll.h>

#include <csignal>

#include "base/refusal.h"
#include "base/socket.h"
#include "base/status.h"
#include "client/cpp/terminal_input.h"
#include "spawnd/client.h"

namespace spawnd {
namespace {

// A library may not change the process's signal handling, so this blocks SIGPIPE on one thread and
// takes back the one that the write raised.
ssize_t WriteWithoutSigpipe(int fd, std::string_view bytes) {
  sigset_t sigpipe;
  sigset_t before;
  sigset_t pending;
  sigemptyset(&sigpipe);
  sigaddset(&sigpipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  sigpending(&pending);
  const ssize_t written = write(fd, bytes.data(), bytes.size());
  const int error = errno;
  const timespec now = {};
  if (sigismember(&pending, SIGPIPE) == 0) sigtimedwait(&sigpipe, nullptr, &now);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return written;
}

bool ShouldRetry(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

// Feed and Collect take an entry out of the poll when they are done with it.
void Feed(pollfd& entry, std::string_view& input) {
  if (entry.revents == 0) return;
  const ssize_t written = WriteWithoutSigpipe(entry.fd, input);
  if (written > 0) input.remove_prefix(written);
  const bool reader_gone = (entry.revents & (POLLHUP | POLLERR)) != 0;
  if (input.empty() || reader_gone || (written < 0 && !ShouldRetry(written))) entry.fd = -1;
}

void Collect(pollfd& entry, std::string& text) {
  if (entry.revents == 0) return;
  char buffer[16 << 10];
  const ssize_t got = read(entry.fd, buffer, sizeof(buffer));
  if (got > 0) {
    text.append(buffer, got);
  } else if (!ShouldRetry(got)) {
    entry.fd = -1;  // A terminal ends with EIO.
  }
}

absl::Status Exchange(Worker& worker, int input_fd, std::string_view input, Output& output) {
  if (input_fd >= 0) RETURN_IF_ERROR(SetNonBlocking(input_fd, true));
  pollfd entries[] = {{.fd = input_fd, .events = POLLOUT},
                      {.fd = worker.stdout_fd().get(), .events = POLLIN},
                      {.fd = worker.terminal_fd().get(), .events = POLLIN},
                      {.fd = worker.stderr_fd().get(), .events = POLLIN}};
  auto& [in, out, terminal, err] = entries;
  while (in.fd >= 0 || out.fd >= 0 || terminal.fd >= 0 || err.fd >= 0) {
    RETURN_IF_ERROR(Check(TEMP_FAILURE_RETRY(poll(entries, std::size(entries), -1)),
                          "cannot wait for the worker's output"));
    Feed(in, input);
    if (in.fd < 0) worker.stdin_fd().Reset();
    Collect(out, output.out);
    Collect(terminal, output.out);
    Collect(err, output.err);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Output> Client::Run(const Command& command, std::string_view input) const {
  Command request = command;
  if (request.input == Stdio::kDefault && request.terminal) request.input = Stdio::kTerminal;
  if (request.input == Stdio::kDefault && !input.empty()) request.input = Stdio::kPipe;
  if (request.input == Stdio::kNull && !input.empty()) {
    return Refuse(reason::kInvalidRequest, "Run was given input, but Command::input is kNull");
  }
  if (!request.extra_fds.empty()) {
    return Refuse(reason::kInvalidRequest, "Run does not serve extra_fds. Use Spawn.");
  }
  ASSIGN_OR_RETURN(Worker worker, Spawn(request));

  int input_fd = worker.stdin_fd().get();
  std::string typed;
  if (request.input == Stdio::kTerminal) {
    input_fd = worker.terminal_fd().get();
    const bool in_line = !input.empty() && input.back() != '\n';
    typed = std::string(input) + client::EndOfInputKeys(input_fd, in_line);
    input = typed;
  }
  Output output;
  RETURN_IF_ERROR(Exchange(worker, input_fd, input, output));
  const auto keep = [&output](const Denied& denied) { output.denied.push_back(denied); };
  ASSIGN_OR_RETURN(output.exit, worker.Wait(keep));
  return output;
}

}  // namespace spawnd
