#include "broker/exec_relay.h"

#include <sys/ioctl.h>

#include <csignal>

#include "base/daemon/thread.h"
#include "base/ipc/socket.h"
#include "base/last_output.h"
#include "base/refusal.h"
#include "base/terminal_input.h"
#include "broker/spawn/request.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {
namespace {

constexpr size_t kPieceBytes = 64 << 10;

}  // namespace

ExecRelay::ExecRelay(SpawnCall& call, sandbox::Job& job, sandbox::Worker worker,
                     bool terminal_input, const Event& stopping)
    : call_(call),
      stream_(*call.stream()),
      job_(&job),
      worker_(std::move(worker)),
      terminal_input_(terminal_input),
      stopping_(stopping) {}

absl::Status ExecRelay::Start() {
  if (exited_.fd() < 0 || stream_.wake_fd() < 0) {
    return Refuse(reason::kLimitExceeded,
                  "the broker has too many open files. Wait for spawns to end.");
  }
  for (const UniqueFd* fd : {&worker_.input, &worker_.output, &worker_.error, &worker_.terminal}) {
    if (fd->valid()) RETURN_IF_ERROR(SetNonBlocking(fd->get(), true));
  }
  ASSIGN_OR_RETURN(thread_, StartThread([this] {
                     outcome_ = Run();
                     const std::lock_guard lock(mutex_);
                     if (!outcome_.ok() && job_ != nullptr) job_->Kill();
                   }));
  return absl::OkStatus();
}

void ExecRelay::WorkerEnded() {
  const std::lock_guard lock(mutex_);
  job_ = nullptr;
  exited_.Raise();
}

absl::Status ExecRelay::Finish() {
  WorkerEnded();
  if (thread_.joinable()) thread_.join();
  return outcome_;
}

absl::Status ExecRelay::Run() {
  Output outputs[] = {{worker_.output, false}, {worker_.terminal, false}, {worker_.error, true}};
  for (bool ending = false; !call_.cancelled().raised();) {
    eventfd_t ignored = 0;
    eventfd_read(stream_.wake_fd(), &ignored);
    if (!ending && exited_.raised()) {
      ending = true;
      for (Output& output : outputs)
        output.left = output.done ? 0 : LastOutputBytes(output.fd.get());
    }
    // Input that the worker does not read holds back what is behind it.
    while (!ending && input_.empty()) {
      const std::unique_ptr<v1::ExecRequest> request = stream_.Take();
      if (request == nullptr && stream_.Closed()) EndInput();
      if (request == nullptr) break;
      RETURN_IF_ERROR(Obey(*request));
    }
    const bool room = stream_.CanWrite(ending);
    if (ending && room && outputs[0].done && outputs[1].done && outputs[2].done) break;
    // A reader that is behind must not keep the broker from stopping.
    if (stopping_.raised() && !room) {
      return Refuse(reason::kShuttingDown, "the broker is stopping, and ended the command.");
    }
    const auto wanted = [room](const Output& one) { return room && !one.done ? one.fd.get() : -1; };
    pollfd fds[] = {
        {wanted(outputs[0]), POLLIN},         {wanted(outputs[1]), POLLIN},
        {wanted(outputs[2]), POLLIN},         {ending || input_.empty() ? -1 : input_fd(), POLLOUT},
        {ending ? -1 : exited_.fd(), POLLIN}, {stream_.wake_fd(), POLLIN},
        {call_.cancelled().fd(), POLLIN},     {room ? -1 : stopping_.fd(), POLLIN}};
    RETURN_IF_ERROR(PollUntil(fds, ending && room ? absl::InfinitePast() : absl::InfiniteFuture()));
    for (size_t i = 0; i < std::size(outputs); ++i) {
      if (fds[i].revents != 0) Pass(outputs[i]);
      if (ending && room && fds[i].revents == 0) outputs[i].done = true;
    }

    if ((fds[3].revents & POLLHUP) != 0) fed_ = input_.size();
    if (fds[3].revents != 0) Feed();
  }
  return absl::OkStatus();
}

absl::Status ExecRelay::Obey(v1::ExecRequest& request) {
  RETURN_IF_ERROR(CheckKnownFields(request));
  switch (request.request_case()) {
    case v1::ExecRequest::kStdin:
      if (request.stdin().empty()) return absl::OkStatus();
      if (input_ended_ || input_fd() < 0) {
        return Refuse(reason::kInvalidRequest,
                      "stdin came for a worker whose input is closed or /dev/null. Leave it open.");
      }
      input_ = std::move(*request.mutable_stdin());
      in_line_ = input_.back() != '\n' && input_.back() != '\r';
      return absl::OkStatus();
    case v1::ExecRequest::kCloseStdin:
      if (request.close_stdin()) EndInput();
      return absl::OkStatus();
    case v1::ExecRequest::kResize: {
      const uint32_t rows = request.resize().rows();
      const uint32_t columns = request.resize().columns();
      if (!worker_.terminal.valid() || std::min(rows, columns) == 0 ||
          std::max(rows, columns) > UINT16_MAX) {
        return Refuse(reason::kInvalidRequest,
                      "resize needs a terminal, and from 1 to 65535 rows and columns.");
      }
      const winsize size = {static_cast<uint16_t>(rows), static_cast<uint16_t>(columns)};
      return Check(ioctl(worker_.terminal.get(), TIOCSWINSZ, &size), "cannot resize the terminal");
    }
    case v1::ExecRequest::kSignal: {
      const v1::ExecRequest::Signal& signal = request.signal();
      RETURN_IF_ERROR(CheckSignal(signal.signal()));
      const std::lock_guard lock(mutex_);
      // The worker may have just ended.
      if (job_ != nullptr) job_->Signal(signal.signal(), signal.process_group()).IgnoreError();
      return absl::OkStatus();
    }
    default:
      return Refuse(reason::kInvalidRequest,
                    "after `start`, send only stdin, close_stdin, resize or signal.");
  }
}

void ExecRelay::EndInput() {
  if (std::exchange(input_ended_, true)) return;
  worker_.input.Reset();
  if (terminal_input_) input_ = EndOfInputKeys(input_fd(), in_line_);
}

void ExecRelay::Feed() {
  const ssize_t written = write(input_fd(), input_.data() + fed_, input_.size() - fed_);
  if (written < 0 && errno == EAGAIN) return;
  fed_ = written < 0 ? input_.size() : fed_ + written;
  if (fed_ < input_.size()) return;
  input_ = std::string();
  fed_ = 0;
}

void ExecRelay::Pass(Output& output) {
  char buffer[kPieceBytes];
  const ssize_t got = read(output.fd.get(), buffer, std::min(sizeof(buffer), output.left));
  if (got < 0 && errno == EAGAIN) return;
  // A terminal ends with EIO.
  output.done = got <= 0;
  if (output.done) return;
  if (output.left != SIZE_MAX) output.left -= got;
  v1::ExecEvent event;
  (output.error ? event.mutable_stderr() : event.mutable_stdout())->assign(buffer, got);
  stream_.Write(std::move(event));
}

}  // namespace spawnd::broker
