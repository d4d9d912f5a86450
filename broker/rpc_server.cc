#include "broker/rpc_server.h"

#include <grpc/support/log.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/log.h"
#include "broker/service.h"
#include "broker/spawn_call.h"
#include "broker/thread.h"
#include "proto/constants.h"
#include "spawnd/v1/broker.grpc.pb.h"

// This uses completion queues. The threads behind gRPC 1.51's callback API sleep for 100 ms after
// each idle second, which a spawn would sometimes have to wait out.
namespace spawnd::broker {
namespace {

constexpr size_t kMaxBufferBytes = 256 << 20;
constexpr size_t kMaxQueuedEvents = 256;
// gRPC clients fail a call whose metadata is over 8 KiB, and escaping can triple a message.
constexpr size_t kMaxMessageBytes = 2400;

// What to do when an operation completes. The queue's thread runs and deletes it.
using Completion = std::function<void(bool ok)>;
void* Then(Completion completion) { return new Completion(std::move(completion)); }

grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  const std::string reason = ReasonOf(status);
  const absl::StatusCode code = reason.empty() ? reason::kInternal.code : status.code();
  context.AddTrailingMetadata(kReasonMetadataKey,
                              reason.empty() ? std::string(reason::kInternal.name) : reason);
  return {static_cast<grpc::StatusCode>(code),
          ToUtf8(status.message().substr(0, kMaxMessageBytes))};
}

// Counts the objects that hold a token.
class Counter {
 public:
  using Token = std::shared_ptr<void>;

  Token Take() {
    const std::lock_guard lock(mutex_);
    ++count_;
    return {nullptr, [this](void*) {
              const std::lock_guard release(mutex_);
              if (--count_ == 0) zero_.notify_all();
            }};
  }

  bool AwaitZero(absl::Duration patience) {
    std::unique_lock lock(mutex_);
    return zero_.wait_for(lock, absl::ToChronoMilliseconds(patience), [&] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable zero_;
  size_t count_ = 0;
};

struct Call {
  // First, so that they outlast the context.
  Counter::Token alive;
  Counter::Token unanswered;
  grpc::ServerContext context;
};

class StreamingCall : public SpawnCall,
                      public Call,
                      public std::enable_shared_from_this<StreamingCall> {
 public:
  v1::SpawnRequest& request() override { return request_; }
  const Event& cancelled() const override { return *cancelled_; }
  grpc::ServerAsyncWriter<v1::SpawnEvent>& writer() { return writer_; }

  // The call has arrived. `done` is the tag that gRPC will deliver when it ends.
  void Begin(Completion& done) {
    cancelled_.emplace();
    done = [self = shared_from_this()](bool) { self->cancelled_->Raise(); };
  }

  void Send(const v1::SpawnEvent& event) override {
    const std::lock_guard lock(mutex_);
    if (event.has_denied() && queue_.size() >= kMaxQueuedEvents) return;
    queue_.push_back(event);
    if (!event.has_exited()) Pump();
  }

  void Finish(const absl::Status& status) override {
    const std::lock_guard lock(mutex_);
    status_ = ToGrpc(status, context);
    Pump();
  }

 private:
  // gRPC takes one write at a time.
  void Pump() {
    const bool only_exit = queue_.size() == 1 && queue_.front().has_exited();
    if (writing_ || ((queue_.empty() || only_exit) && !status_)) return;
    writing_ = true;
    if (only_exit) {
      writer_.WriteAndFinish(queue_.front(), {}, *status_,
                             Then([self = shared_from_this()](bool) {}));
      return;
    }
    if (queue_.empty()) {
      writer_.Finish(*status_, Then([self = shared_from_this()](bool) {}));
      return;
    }
    writer_.Write(queue_.front(), Then([self = shared_from_this()](bool ok) {
                    const std::lock_guard lock(self->mutex_);
                    if (!ok) self->queue_.clear();
                    self->writing_ = false;
                    self->Pump();
                  }));
    queue_.pop_front();
  }

  v1::SpawnRequest request_;
  grpc::ServerAsyncWriter<v1::SpawnEvent> writer_{&context};
  std::optional<Event> cancelled_;
  std::mutex mutex_;
  std::deque<v1::SpawnEvent> queue_;
  std::optional<grpc::Status> status_;
  bool writing_ = false;
};

class Server : public RpcServer {
  using Stubs = v1::Broker::AsyncService;

 public:
  explicit Server(Service& service) : service_(service) {}

  ~Server() override {
    if (server_ != nullptr) server_->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
    // No operation may start on a queue that has been shut down.
    while (!alive_.AwaitZero(absl::Minutes(1))) Log(Level::kWarning, "a spawn is slow to end");
    queue_->Shutdown();
    if (thread_.joinable()) {
      thread_.join();
    } else {
      Dispatch();
    }
  }

  absl::Status Start() {
    grpc::ServerBuilder builder;
    builder.RegisterService(&stubs_);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(kMaxBufferBytes));
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    // The size limit would apply only after a request had been inflated.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("cannot start a gRPC server");
    ASSIGN_OR_RETURN(thread_, StartThread([this] { Dispatch(); }));
    AwaitSpawn();
    Await(&Stubs::RequestSignal, &Service::Signal);
    Await(&Stubs::RequestDescribe, &Service::Describe);
    Await(&Stubs::RequestList, &Service::List);
    Await(&Stubs::RequestReload, &Service::Reload);
    return absl::OkStatus();
  }

  void Serve(UniqueFd connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
  }

  bool Drained(absl::Duration patience) override { return unanswered_.AwaitZero(patience); }

 private:
  void Dispatch() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      const std::unique_ptr<Completion> completion(static_cast<Completion*>(tag));
      (*completion)(ok);
    }
  }

  void AwaitSpawn() {
    const auto call = std::make_shared<StreamingCall>();
    call->alive = alive_.Take();
    // gRPC delivers this tag only if the call arrives, and then after the tag below.
    auto* done = new Completion([](bool) {});
    call->context.AsyncNotifyWhenDone(done);
    stubs_.RequestSpawn(&call->context, &call->request(), &call->writer(), queue_.get(),
                        queue_.get(), Then([this, call, done](bool ok) {
                          if (!ok) return delete done;
                          AwaitSpawn();
                          call->unanswered = unanswered_.Take();
                          call->Begin(*done);
                          service_.Spawn(call);
                        }));
  }

  // Unary calls are answered on this caller's own thread, where they hold up nobody else.
  template <typename Ask, typename Request, typename Response>
  void Await(Ask ask, absl::Status (Service::*handle)(const Request&, Response&)) {
    struct UnaryCall : Call {
      Request request;
      grpc::ServerAsyncResponseWriter<Response> writer{&context};
    };
    const auto call = std::make_shared<UnaryCall>();
    call->alive = alive_.Take();
    (stubs_.*ask)(&call->context, &call->request, &call->writer, queue_.get(), queue_.get(),
                  Then([this, call, ask, handle](bool ok) {
                    if (!ok) return;
                    Await(ask, handle);
                    call->unanswered = unanswered_.Take();
                    Response response;
                    const absl::Status status = (service_.*handle)(call->request, response);
                    call->writer.Finish(response, ToGrpc(status, call->context),
                                        Then([call](bool) {}));
                  }));
  }

  Service& service_;
  Counter alive_;
  Counter unanswered_;
  Stubs stubs_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;
};

void StartGrpc() {
  // The libraries' complaints are about what callers sent, and a caller must not fill the log.
  gpr_set_log_function(
      [](gpr_log_func_args* line) { Log(Level::kDebug, "gRPC: ", line->message); });
  google::protobuf::SetLogHandler(nullptr);
  // On in the distribution's build, where it slows each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Or gRPC would shut itself down whenever the last caller left.
  grpc_init();
}

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Service& service) {
  static std::once_flag once;
  std::call_once(once, StartGrpc);
  auto server = std::make_unique<Server>(service);
  RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace spawnd::broker
