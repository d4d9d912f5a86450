// Attach: gives a caller what is kept of a detached spawn and what follows, and passes input back.

#include <algorithm>

#include "base/daemon/event.h"
#include "base/refusal.h"
#include "base/text.h"
#include "helpers/rpc/call.h"
#include "helpers/rpc/server.h"
#include "proto/checks.h"

namespace spawnd::rpc {
namespace {

using Attach = v1::AttachRequest;

// The worker waits no longer for a reader that takes nothing.
constexpr absl::Duration kReaderPatience = absl::Seconds(10);

absl::Status CheckAttach(const v1::ExecRequest& first) {
  if (!first.has_attach()) {
    return Refuse(reason::kInvalidRequest, "the first message of Attach must be `attach`.");
  }
  RETURN_IF_ERROR(CheckKnownFields(first));
  const Attach& request = first.attach();
  if (!Attach::Mode_IsValid(request.mode())) {
    return Refuse(reason::kInvalidRequest, "this broker does not know attach mode ", request.mode(),
                  ". Use another, or upgrade spawnd.");
  }
  if (request.has_screen() && request.mode() != Attach::MODE_UNSPECIFIED) {
    return Refuse(reason::kInvalidRequest, "`screen` is only for the first mode. Leave it out.");
  }
  return absl::OkStatus();
}

class AttachCall final : public Call {
 public:
  using Call::Call;
  ~AttachCall() override {
    if (spawn_ != nullptr) spawn_->Leave(*this);
  }

 private:
  bool Is(Attach::Mode mode) const { return request_.mode() == mode; }
  bool is_reader() const { return Is(Attach::MODE_UNSPECIFIED); }
  bool takes_input() const { return is_reader() || Is(Attach::MODE_INPUT); }
  bool gives_output() const { return !Is(Attach::MODE_WAIT) && !Is(Attach::MODE_INPUT); }

  absl::Status Advance() override {
    if (number() == 0) return Start();
    if (!answer_) return absl::OkStatus();
    if (spawn_ == nullptr) RETURN_IF_ERROR(Join());
    if (is_reader() && spawn_->reader.call != this) {
      return Refuse(reason::kTakenOver, "spawn ", request_.spawn_id(),
                    " has been attached to from elsewhere. Attach again to take it back.");
    }
    // A reader may leave before it has had all of a finished spawn's output.
    if (!spawn_->ending() || is_reader()) RETURN_IF_ERROR(PassInput());
    if (stream_.finished()) return absl::OkStatus();

    const bool is_keeping_up = stream_.backlog() == 0 || stream_.backlog() < last_backlog_;
    const bool caught_up = PassOutput();
    last_backlog_ = stream_.backlog();
    if (is_reader()) {
      spawn_->reader.offset = offset_;
      spawn_->last_shown_event = last_event_;
      if (is_keeping_up) spawn_->reader.patience = MonotonicNow() + kReaderPatience;
      if (is_keeping_up) spawn_->Wake();
    }
    // Once another call has waited for it, only calls such as this keep its output.
    const bool forgotten = server_.detached().Find(request_.spawn_id()) == nullptr;
    stream_.held_by_call = forgotten ? spawn_->output().memory() : 0;
    if (caught_up) End();
    return absl::OkStatus();
  }

  absl::Status Start() {
    ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
    if (!bytes && !stream_.input_ended()) return absl::OkStatus();
    const v1::ExecRequest first = ParseExecRequest(bytes.value_or(""));
    RETURN_IF_ERROR(CheckAttach(first));
    request_ = first.attach();
    ToBroker frame;
    frame.mutable_check_caller();
    return Ask(std::move(frame));
  }

  absl::Status Join() {
    RETURN_IF_ERROR(StatusOf(answer_->finish()));
    const std::string& id = request_.spawn_id();
    const std::shared_ptr<DetachedSpawn> spawn = server_.detached().Find(id);
    if (spawn == nullptr) {
      return Refuse(reason::kUnknownSpawn, "no detached spawn of yours has the id ", Quoted(id),
                    server_.watchers().IsRunning(id)
                        ? ". That one was started without --detach, so only its caller has its "
                          "streams."
                        : ". It may have been waited for, or have ended with an earlier broker; "
                          "`spawnctl ps` lists the others.");
    }
    if (takes_input() && !spawn->HasItsGroups(stream_.origin())) {
      return Refuse(
          reason::kCallerNotAllowed, "spawn ", id,
          " was started with a group that this process lacks, so it takes no input from "
          "here. Attach from a login that has the group, or use `logs`, `wait` or `kill`.");
    }
    offset_ = request_.offset();
    const bool draws = request_.has_screen() && spawn->screen() != nullptr;
    if (draws && !spawn->ending()) RETURN_IF_ERROR(spawn->Redraw(request_.screen()));

    spawn_ = spawn;
    spawn->Join(*this);
    stream_.Write(spawn->started());
    if (draws) {
      offset_ = spawn->output().end();
      last_event_ = spawn->last_shown_event;
      const std::string picture = spawn->screen()->Restore();
      if (!picture.empty()) Write(OutputEvent(/*is_error=*/false, picture));
    }
    if (is_reader()) {
      spawn->WakeCalls();
      spawn->reader = {this, offset_, MonotonicNow() + kReaderPatience};
    }
    return absl::OkStatus();
  }

  // Input that the worker does not read holds back the messages behind it.
  absl::Status PassInput() {
    WorkerStreams& worker = spawn_->worker();
    while (!stream_.finished() && (!takes_input() || worker.unfed() == 0) && AwaitLink()) {
      ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
      if (!bytes) {
        if (Is(Attach::MODE_INPUT) && stream_.input_ended()) stream_.Finish(absl::OkStatus());
        break;
      }
      RETURN_IF_ERROR(Obey(ParseExecRequest(*bytes)));
      spawn_->Wake();
    }
    return absl::OkStatus();
  }

  absl::Status Obey(const v1::ExecRequest& request) {
    RETURN_IF_ERROR(CheckKnownFields(request));
    if (request.has_leave()) {
      if (request.leave()) stream_.Finish(absl::OkStatus());
      return absl::OkStatus();
    }
    if (!takes_input()) {
      return Refuse(reason::kInvalidRequest, "an Attach of ", Attach::Mode_Name(request_.mode()),
                    " takes no input. Use the first mode.");
    }
    switch (request.request_case()) {
      case v1::ExecRequest::kStdin:
        if (!request.stdin().empty() && !spawn_->worker().takes_input()) TellOfDroppedInput();
        spawn_->worker().Type(request.stdin());
        return absl::OkStatus();
      case v1::ExecRequest::kCloseStdin:
        if (request.close_stdin()) spawn_->worker().EndInput(/*for_good=*/false);
        return absl::OkStatus();
      case v1::ExecRequest::kResize:
        return spawn_->ending() ? absl::OkStatus() : spawn_->Resize(request.resize());
      case v1::ExecRequest::kSignal:
        return SignalWorker(link_, spawn_->number(), request.signal());
      default:
        return Refuse(reason::kInvalidRequest,
                      "after `attach`, send only stdin, close_stdin, resize, signal or leave.");
    }
  }

  // Whoever attaches may not know how the worker was started, or who closed its input.
  void TellOfDroppedInput() {
    if (spawn_->ending() || std::exchange(told_of_dropped_input_, true)) return;
    v1::ExecEvent event;
    event.mutable_notice()->set_reason("INPUT_DROPPED");
    event.mutable_notice()->set_message(
        "the command's input is closed or /dev/null, so what you send is dropped. To give a "
        "detached command input, start it with a pipe or a terminal.");
    stream_.Write(event.SerializeAsString());
  }

  // False if there is more. Logs are copied all at once, or a busy worker could overtake them.
  bool PassOutput() {
    if (Is(Attach::MODE_INPUT)) return true;
    const KeptOutput& output = spawn_->output();
    const auto& events = spawn_->events();
    auto event = std::ranges::upper_bound(events, last_event_, {}, &DetachedSpawn::Event::number);
    if (!gives_output()) offset_ = output.end();
    while (event != events.end() || offset_ < output.end()) {
      if (stream_.backlog() >= kPieceBytes && !Is(Attach::MODE_LOGS)) return false;
      if (event != events.end() && event->offset <= offset_) {
        if (event->offset >= request_.offset()) stream_.Write(event->bytes);
        last_event_ = event++->number;
      } else if (offset_ < output.begin()) {
        v1::ExecEvent gap;
        gap.mutable_dropped()->set_bytes(output.begin() - offset_);
        offset_ = output.begin();
        Write(std::move(gap));
      } else {
        KeptOutput::Piece piece = output.At(offset_);
        if (event != events.end()) piece.bytes = piece.bytes.substr(0, event->offset - offset_);
        offset_ += piece.bytes.size();
        Write(OutputEvent(piece.is_error, piece.bytes));
      }
    }
    return true;
  }

  void Write(v1::ExecEvent event) {
    event.set_offset(offset_);
    stream_.Write(event.SerializeAsString());
  }

  void End() {
    const std::optional<ToHelper>& ending = spawn_->ending();
    if (!ending) {
      if (Is(Attach::MODE_LOGS)) stream_.Finish(absl::OkStatus());
      return;
    }
    // A reader may yet fail to deliver what it was sent, so its client waits once it has.
    if (Is(Attach::MODE_WAIT)) {
      // It is kept for another try if this caller goes before it has taken the rest.
      if (stream_.backlog() != 0) return;
      server_.detached().Forget(request_.spawn_id());
    }
    if (ending->has_reply()) stream_.Write(ending->reply());
    stream_.Finish(StatusOf(ending->finish()));
  }

  Attach request_;
  std::shared_ptr<DetachedSpawn> spawn_;
  uint64_t offset_ = 0;
  uint64_t last_event_ = 0;
  size_t last_backlog_ = 0;
  bool told_of_dropped_input_ = false;
};

}  // namespace

std::unique_ptr<Call> MakeAttachCall(Server& server, Stream& stream) {
  if (stream.method() != "/spawnd.v1.Broker/Attach") return nullptr;
  return std::make_unique<AttachCall>(server, stream);
}

}  // namespace spawnd::rpc
