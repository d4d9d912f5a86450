// Client::Run: feeds a worker and collects its output.

#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>
#include <thread>

#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/streams/last_output.h"
#include "base/streams/terminal_input.h"
#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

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

void CollectRest(pollfd& entry, std::string& text) {
  if (entry.fd < 0) return;
  const size_t most = text.size() + LastOutputBytes(entry.fd);
  while (text.size() < most && TEMP_FAILURE_RETRY(poll(&entry, 1, 0)) > 0) Collect(entry, text);
}

// Returns when the streams have ended, or when `ended_fd` is readable.
absl::Status Exchange(Worker& worker, int input_fd, std::string_view input, int ended_fd,
                      Output& output) {
  if (input_fd >= 0) RETURN_IF_ERROR(SetNonBlocking(input_fd, true));
  pollfd entries[] = {{.fd = ended_fd, .events = POLLIN},
                      {.fd = input_fd, .events = POLLOUT},
                      {.fd = worker.stdout_fd().get(), .events = POLLIN},
                      {.fd = worker.terminal_fd().get(), .events = POLLIN},
                      {.fd = worker.stderr_fd().get(), .events = POLLIN}};
  auto& [ended, in, out, terminal, err] = entries;
  while (ended.revents == 0 && (in.fd >= 0 || out.fd >= 0 || terminal.fd >= 0 || err.fd >= 0)) {
    RETURN_IF_ERROR(Check(TEMP_FAILURE_RETRY(poll(entries, std::size(entries), -1)),
                          "cannot wait for the worker's output"));
    Feed(in, input);
    if (in.fd < 0) worker.stdin_fd().Reset();
    Collect(out, output.out);
    Collect(terminal, output.out);
    Collect(err, output.err);
  }
  CollectRest(out, output.out);
  CollectRest(terminal, output.out);
  CollectRest(err, output.err);
  return absl::OkStatus();
}

// Output can follow the worker's end: from a helper that it started, or over ssh. Only the broker's
// word says that all of it has arrived.
absl::Status ExchangeUntilExited(Worker& worker, int input_fd, std::string_view input,
                                 const std::function<void(const Denied&)>& on_denied,
                                 Output& output) {
  const UniqueFd ended(eventfd(0, EFD_CLOEXEC));
  RETURN_IF_ERROR(Check(ended.get(), "cannot wait for the worker"));
  std::thread waiter([&] {
    worker.Wait(on_denied).IgnoreError();  // The next call gives the same answer.
    eventfd_write(ended.get(), 1);
  });
  absl::Status status = Exchange(worker, input_fd, input, ended.get(), output);
  if (!status.ok()) worker.Signal(SIGKILL, true).IgnoreError();
  waiter.join();
  return status;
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
  if (request.detach) {
    return Refuse(reason::kInvalidRequest, "Run waits for its command. To detach one, use Spawn.");
  }
  ASSIGN_OR_RETURN(Worker worker, Spawn(request));

  int input_fd = worker.stdin_fd().get();
  std::string typed;
  if (request.input == Stdio::kTerminal) {
    input_fd = worker.terminal_fd().get();
    const bool in_line = !input.empty() && input.back() != '\n';
    typed = std::string(input) + EndOfInputKeys(input_fd, in_line);
    input = typed;
  }
  Output output;
  output.started = std::make_shared<v1::Started>(worker.started());
  const auto keep = [&output](const Denied& denied) { output.denied.push_back(denied); };
  // In a named sandbox the streams need not end with the worker, and a stopped broker ends none.
  RETURN_IF_ERROR(worker.sandbox() || request.timeout
                      ? ExchangeUntilExited(worker, input_fd, input, keep, output)
                      : Exchange(worker, input_fd, input, -1, output));
  ASSIGN_OR_RETURN(output.exit, worker.Wait(keep));
  output.notices = worker.notices();
  return output;
}

}  // namespace spawnd
