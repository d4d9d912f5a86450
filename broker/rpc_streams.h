#pragma once

#include <deque>
#include <optional>

#include "broker/rpc_call.h"
#include "broker/spawn/spawn_call.h"
#include "spawnd/v1/broker.grpc.pb.h"

// Spawn and Exec, as gRPC carries them.

namespace spawnd::broker {

template <typename Message, typename Writer>
class StreamingCall : public SpawnCall,
                      public Call,
                      public std::enable_shared_from_this<StreamingCall<Message, Writer>> {
 public:
  v1::SpawnRequest& request() override { return request_; }
  const Event& cancelled() const override { return *cancelled_; }
  Writer& writer() { return writer_; }

  // The call has arrived. `done` is the tag that gRPC will deliver when it ends.
  void Begin(Completion& done, Counter& loose_calls) {
    loose_calls_ = &loose_calls;
    cancelled_.emplace();
    done = [self = this->shared_from_this()](bool) { self->cancelled_->Raise(); };
  }

  void Send(const v1::SpawnEvent& event) override {
    constexpr size_t kMaxQueuedEvents = 256;
    Message message;
    if (event.has_started()) *message.mutable_started() = event.started();
    if (event.has_denied()) *message.mutable_denied() = event.denied();
    if (event.has_exited()) *message.mutable_exited() = event.exited();
    const std::lock_guard lock(mutex_);
    if (!event.has_denied() || queue_.size() < kMaxQueuedEvents) Queue(std::move(message));
  }

  void Finish(const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    status_ = ToGrpc(status, context);
    loose = loose_calls_->Take();
    Pump();
  }

 protected:
  // These are called with `mutex_` held.
  void Queue(Message message) {
    queue_.push_back(std::move(message));
    Pump();
  }
  size_t queued() const { return queue_.size(); }
  bool finished() const { return status_.has_value(); }
  virtual void OnWritten() {}

  std::mutex mutex_;

 private:
  // gRPC takes one write at a time.
  void Pump() {
    const bool only_exit = queue_.size() == 1 && queue_.front().has_exited();
    if (writing_ || ((queue_.empty() || only_exit) && !status_)) return;
    writing_ = true;
    const auto self = this->shared_from_this();
    if (status_ && (only_exit || queue_.empty())) {
      void* tag = Then([self](bool) {});
      return only_exit ? writer_.WriteAndFinish(queue_.front(), {}, *status_, tag)
                       : writer_.Finish(*status_, tag);
    }
    writer_.Write(queue_.front(), Then([self](bool ok) {
                    const std::lock_guard lock(self->mutex_);
                    if (!ok) self->queue_.clear();
                    self->writing_ = false;
                    self->Pump();
                    self->OnWritten();
                  }));
    queue_.pop_front();
  }

  Counter* loose_calls_ = nullptr;
  v1::SpawnRequest request_;
  Writer writer_{&context};
  std::optional<Event> cancelled_;
  std::deque<Message> queue_;
  std::optional<grpc::Status> status_;
  bool writing_ = false;
};

class GrpcSpawn final
    : public StreamingCall<v1::SpawnEvent, grpc::ServerAsyncWriter<v1::SpawnEvent>> {
 public:
  ExecStream* stream() override { return nullptr; }
};

class GrpcExec final
    : public StreamingCall<v1::ExecEvent,
                           grpc::ServerAsyncReaderWriter<v1::ExecEvent, grpc::ByteBuffer>>,
      public ExecStream {
 public:
  // Tells `begin` whether the first message has made request(). If not, the call is over.
  void AwaitStart(const std::function<void(bool)>& begin) {
    writer().Read(&incoming_, Then([this, self = shared_from_this(), begin](bool ok) {
      const std::unique_ptr<v1::ExecRequest> first = ok ? Parse() : nullptr;
      if (!ok || !first->has_start() || !first->GetReflection()->GetUnknownFields(*first).empty()) {
        begin(false);
        return Finish(
            Refuse(reason::kInvalidRequest, "the first message of Exec must be `start` alone."));
      }
      v1::Command& command = *request().mutable_command();
      command = std::move(*first->mutable_start());
      if (command.stdio().input() == v1::Stdio::MODE_UNSPECIFIED &&
          !command.stdio().has_terminal()) {
        command.mutable_stdio()->set_input(v1::Stdio::MODE_PIPE);
      }
      wake_.Reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
      begin(true);
    }));
  }

  ExecStream* stream() override { return this; }
  int wake_fd() const override { return wake_.get(); }

  std::unique_ptr<v1::ExecRequest> Take() override {
    const std::lock_guard lock(mutex_);
    if (reading_ || closed_ || finished()) return nullptr;
    auto taken = arrived_ ? Parse() : nullptr;
    reading_ = true;
    writer().Read(&incoming_, Then([this, self = shared_from_this()](bool ok) {
      const std::lock_guard done(mutex_);
      reading_ = false;
      arrived_ = ok;
      closed_ = !ok;
      eventfd_write(wake_.get(), 1);
    }));
    return taken;
  }

  bool Closed() override {
    const std::lock_guard lock(mutex_);
    return closed_;
  }

  bool CanWrite(bool last) override {
    constexpr size_t kMaxQueuedPieces = 4;
    const std::lock_guard lock(mutex_);
    behind_ = queued() >= (last ? 1 : kMaxQueuedPieces);
    return !behind_;
  }

  void Write(v1::ExecEvent event) override {
    const std::lock_guard lock(mutex_);
    Queue(std::move(event));
  }

 private:
  // Here, because gRPC would report a malformed message as the end of the stream. It gives an empty
  // one, which asks for nothing valid.
  std::unique_ptr<v1::ExecRequest> Parse() {
    auto request = std::make_unique<v1::ExecRequest>();
    if (!grpc::SerializationTraits<v1::ExecRequest>::Deserialize(&incoming_, request.get()).ok())
      request->Clear();
    return request;
  }

  void OnWritten() override {
    if (behind_) eventfd_write(wake_.get(), 1);
  }

  UniqueFd wake_;
  grpc::ByteBuffer incoming_;
  bool reading_ = false;
  bool arrived_ = false;
  bool closed_ = false;
  bool behind_ = false;
};

}  // namespace spawnd::broker
