// Exec: moves a worker's bytes between its descriptors and the call. It reads from either side only
// when the other has taken the last piece, so a slow reader makes the writer wait.

#include "base/daemon/event.h"
#include "base/refusal.h"
#include "helpers/rpc/call.h"
#include "helpers/rpc/worker_streams.h"
#include "proto/checks.h"

namespace spawnd::rpc {
namespace {

class ExecCall final : public Call {
 public:
  using Call::Call;

 private:
  absl::Status Advance() override {
    if (number() == 0) return Start();
    if (answer_ && !answer_->has_reply()) return StatusOf(answer_->finish());
    if (!started_) return absl::OkStatus();
    if (!answer_) RETURN_IF_ERROR(PassInput());
    if (HasRoom()) {
      worker_.Read([this](WorkerStreams::Source source, absl::string_view bytes) {
        const bool is_error = source == WorkerStreams::Source::kError;
        stream_.Write(OutputEvent(is_error, bytes).SerializeAsString());
      });
    }
    RETURN_IF_ERROR(worker_.Watch(HasRoom()));
    if (answer_ && worker_.all_read()) {
      stream_.Write(answer_->reply());
      stream_.Finish(absl::OkStatus());
    }
    // An output that is empty now will not wake this again.
    if (answer_ && HasRoom()) Wake();
    return absl::OkStatus();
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
    if (stdio.input() == v1::Stdio::MODE_UNSPECIFIED && !stdio.has_terminal()) {
      stdio.set_input(v1::Stdio::MODE_PIPE);
    }
    worker_.Expect(stdio);
    return frame.exec().detach() ? Detach(*frame.mutable_exec()) : Ask(std::move(frame));
  }

  void Hear(const ToHelper& frame, std::vector<UniqueFd> fds) override {
    Call::Hear(frame, {});
    if (frame.has_finish() && started_) {
      worker_.NoteExit();
      stream_.kept = link_.Keep();
    }
    if (frame.has_streams()) worker_.Open(frame.streams(), std::move(fds));
  }

  // Input that the worker does not read holds back the messages behind it.
  absl::Status PassInput() {
    for (worker_.Feed(); worker_.unfed() == 0 && AwaitLink(); worker_.Feed()) {
      ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
      if (bytes) {
        RETURN_IF_ERROR(Obey(ParseExecRequest(*bytes)));
      } else if (stream_.input_ended() && !worker_.input_ended()) {
        worker_.EndInput(/*for_good=*/true);
      } else {
        break;
      }
    }
    stream_.held_by_call = worker_.unfed();
    return absl::OkStatus();
  }

  absl::Status Obey(const v1::ExecRequest& request) {
    RETURN_IF_ERROR(CheckKnownFields(request));
    switch (request.request_case()) {
      case v1::ExecRequest::kStdin:
        if (!request.stdin().empty() && !worker_.takes_input()) {
          return Refuse(
              reason::kInvalidRequest,
              "stdin came for a worker whose input is closed or /dev/null. Leave it open.");
        }
        worker_.Type(request.stdin());
        return absl::OkStatus();
      case v1::ExecRequest::kCloseStdin:
        if (request.close_stdin()) worker_.EndInput(/*for_good=*/true);
        return absl::OkStatus();
      case v1::ExecRequest::kResize:
        return worker_.Resize(request.resize());
      case v1::ExecRequest::kSignal:
        return SignalWorker(link_, number(), request.signal());
      default:
        return Refuse(reason::kInvalidRequest,
                      "after `start`, send only stdin, close_stdin, resize or signal.");
    }
  }

  bool HasRoom() const { return stream_.backlog() < kPieceBytes; }

  WorkerStreams worker_{*this};
};

}  // namespace

std::unique_ptr<Call> MakeExecCall(Server& server, Stream& stream) {
  if (stream.method() != "/spawnd.v1.Broker/Exec") return nullptr;
  return std::make_unique<ExecCall>(server, stream);
}

}  // namespace spawnd::rpc
