// Exec: moves a worker's bytes between its descriptors and the call. It reads from either side only
// when the other has taken the last piece, so a slow reader makes the writer wait.

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/streams/last_output.h"
#include "base/streams/terminal_input.h"
#include "helpers/rpc/call.h"
#include "proto/checks.h"

namespace spawnd::rpc {
namespace {

constexpr size_t kPieceBytes = 64 << 10;

// Bytes that are no message give an empty one, which asks for nothing valid.
v1::ExecRequest ParseExecRequest(const std::string& bytes) {
  v1::ExecRequest request;
  if (!ParseRequest(bytes, request)) request.Clear();
  return request;
}

class ExecCall final : public Call {
 public:
  using Call::Call;
  ~ExecCall() override {
    for (const UniqueFd* fd : {&input_, &output_, &error_, &terminal_}) Unwatch(fd->get());
  }

 private:
  struct Output {
    const UniqueFd& fd;
    bool is_error;
    bool done = false;
    size_t left = SIZE_MAX;  // How much more the worker can have written, once it has ended.
  };

  absl::Status Advance() override {
    if (number() == 0) return Start();
    if (answer_ && !answer_->has_reply()) return StatusOf(answer_->finish());
    if (!started_) return absl::OkStatus();
    RETURN_IF_ERROR(setup_);
    if (!answer_) RETURN_IF_ERROR(PassInput());
    // One piece of each, so that an output that never pauses does not shut out another.
    if (HasRoom()) {
      for (Output& output : outputs_) PassOutput(output);
    }
    if (answer_ && std::ranges::all_of(outputs_, &Output::done)) {
      stream_.Write(answer_->reply());
      stream_.Finish(absl::OkStatus());
    }
    // An output that is empty now will not wake this again.
    if (answer_ && HasRoom()) Wake();
    return WatchWorker();
  }

  absl::Status Start() {
    ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
    if (!bytes && !stream_.input_ended()) return absl::OkStatus();
    v1::ExecRequest first = ParseExecRequest(bytes.value_or(""));
    if (!first.has_start() || !first.GetReflection()->GetUnknownFields(first).empty()) {
      return Refuse(reason::kInvalidRequest, "the first message of Exec must be `start` alone.");
    }
    ToBroker frame;
    frame.mutable_exec()->Swap(first.mutable_start());
    v1::Stdio& stdio = *frame.mutable_exec()->mutable_stdio();
    if (stdio.input() == v1::Stdio::MODE_UNSPECIFIED) {
      stdio.set_input(stdio.has_terminal() ? v1::Stdio::MODE_TERMINAL : v1::Stdio::MODE_PIPE);
    }
    typed_ = stdio.input() == v1::Stdio::MODE_TERMINAL;
    return Ask(std::move(frame));
  }

  void Hear(const ToHelper& frame, std::vector<UniqueFd> fds) override {
    Call::Hear(frame, {});
    if (frame.has_finish()) {
      for (Output& output : outputs_) output.left = LastOutputBytes(output.fd.get());
    }
    if (!frame.has_streams()) return;

    const ToHelper::Streams& has = frame.streams();
    auto next = fds.begin();
    for (const auto& [present, fd] : {std::pair(has.input(), &input_),
                                      {has.output(), &output_},
                                      {has.error(), &error_},
                                      {has.terminal(), &terminal_}}) {
      if (!present) continue;
      *fd = std::move(*next++);
      setup_.Update(SetNonBlocking(fd->get(), true));
    }
    for (Output& output : outputs_) output.done = !output.fd.valid();
  }

  int input_fd() const { return typed_ ? terminal_.get() : input_.get(); }

  // Input that the worker does not read holds back the messages behind it.
  absl::Status PassInput() {
    for (Feed(); unfed_.size() == 0; Feed()) {
      // The next message may be a signal, for which the link must have room.
      if (link_.congested()) {
        WakeAt(MonotonicNow() + absl::Milliseconds(20));
        break;
      }
      ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
      if (bytes) {
        RETURN_IF_ERROR(Obey(ParseExecRequest(*bytes)));
      } else if (stream_.input_ended() && !input_ended_) {
        EndInput();
      } else {
        break;
      }
    }
    stream_.held_by_call = unfed_.size();
    return absl::OkStatus();
  }

  absl::Status Obey(const v1::ExecRequest& request) {
    RETURN_IF_ERROR(CheckKnownFields(request));
    switch (request.request_case()) {
      case v1::ExecRequest::kStdin:
        return Type(request.stdin());
      case v1::ExecRequest::kCloseStdin:
        if (request.close_stdin()) EndInput();
        return absl::OkStatus();
      case v1::ExecRequest::kResize:
        return Resize(request.resize().rows(), request.resize().columns());
      case v1::ExecRequest::kSignal: {
        RETURN_IF_ERROR(CheckSignal(request.signal().signal()));
        ToBroker frame;
        frame.set_call(number());
        *frame.mutable_signal_worker() = request.signal();
        link_.Send(frame);
        return absl::OkStatus();
      }
      default:
        return Refuse(reason::kInvalidRequest,
                      "after `start`, send only stdin, close_stdin, resize or signal.");
    }
  }

  absl::Status Type(const std::string& bytes) {
    if (bytes.empty()) return absl::OkStatus();
    if (input_ended_ || input_fd() < 0) {
      return Refuse(reason::kInvalidRequest,
                    "stdin came for a worker whose input is closed or /dev/null. Leave it open.");
    }
    unfed_.Add(bytes);
    in_line_ = bytes.back() != '\n' && bytes.back() != '\r';
    return absl::OkStatus();
  }

  absl::Status Resize(uint32_t rows, uint32_t columns) {
    if (!terminal_.valid() || std::min(rows, columns) == 0 ||
        std::max(rows, columns) > UINT16_MAX) {
      return Refuse(reason::kInvalidRequest,
                    "resize needs a terminal, and from 1 to 65535 rows and columns.");
    }
    const winsize size = {static_cast<uint16_t>(rows), static_cast<uint16_t>(columns)};
    return Check(ioctl(terminal_.get(), TIOCSWINSZ, &size), "cannot resize the terminal");
  }

  void EndInput() {
    if (std::exchange(input_ended_, true)) return;
    Unwatch(input_.get());
    input_.Reset();
    if (typed_) unfed_.Add(EndOfInputKeys(terminal_.get(), in_line_));
  }

  // What the worker no longer reads is dropped.
  void Feed() {
    if (unfed_.size() == 0) return;
    const ssize_t written = write(input_fd(), unfed_.view().data(), unfed_.size());
    // A full terminal gives EAGAIN even when its other side has closed.
    pollfd hung_up = {input_fd()};
    if (written < 0 && errno == EAGAIN && poll(&hung_up, 1, 0) == 0) return;
    unfed_.Drop(written < 0 ? unfed_.size() : written);
  }

  bool HasRoom() const { return stream_.backlog() < kPieceBytes; }

  void PassOutput(Output& output) {
    if (output.done) return;
    char buffer[kPieceBytes];
    const ssize_t got = read(output.fd.get(), buffer, std::min(sizeof(buffer), output.left));
    // A terminal ends with EIO.
    output.done = got == 0 || (got < 0 && (errno != EAGAIN || answer_));
    if (got <= 0) return;
    if (answer_) output.left -= got;
    v1::ExecEvent event;
    (output.is_error ? event.mutable_stderr() : event.mutable_stdout())->assign(buffer, got);
    stream_.Write(event.SerializeAsString());
  }

  absl::Status WatchWorker() {
    std::map<int, uint32_t> events;
    for (const Output& output : outputs_) {
      events[output.fd.get()] = HasRoom() && !output.done ? uint32_t{EPOLLIN} : 0;
    }
    events[input_fd()] |= unfed_.size() != 0 && !answer_ ? uint32_t{EPOLLOUT} : 0;
    for (const auto& [fd, wanted] : events) RETURN_IF_ERROR(Watch(fd, wanted));
    return absl::OkStatus();
  }

  UniqueFd input_;
  UniqueFd output_;
  UniqueFd error_;
  UniqueFd terminal_;
  Output outputs_[3] = {{output_, false}, {terminal_, false}, {error_, true}};

  absl::Status setup_;
  bool typed_ = false;  // Its input is the terminal.
  Buffer unfed_;
  bool in_line_ = false;
  bool input_ended_ = false;
};

}  // namespace

std::unique_ptr<Call> MakeExecCall(Server& server, Stream& stream) {
  if (stream.method() != "/spawnd.v1.Broker/Exec") return nullptr;
  return std::make_unique<ExecCall>(server, stream);
}

}  // namespace spawnd::rpc
