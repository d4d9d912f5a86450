#include "broker/rpc_server.h"

#include <grpc/support/log.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <functional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "base/daemon/log.h"
#include "base/daemon/thread.h"
#include "base/refusal.h"
#include "broker/rpc_standard.h"
#include "broker/rpc_streams.h"
#include "broker/spawn/service.h"
#include "proto/constants.h"
#include "spawnd/v1/broker.grpc.pb.h"

// This uses completion queues. The threads behind gRPC 1.51's callback API sleep for 100 ms after
// each idle second, which a spawn would sometimes have to wait out.
namespace spawnd::broker {
namespace {

constexpr size_t kMaxBufferBytes = 256 << 20;
constexpr int kWindowBytes = 256 << 10;

// Whether it waits for other calls of the same caller, which need the queue's thread.
bool IsSlow(const v1::SignalRequest& request) { return request.has_stop_sandbox(); }
bool IsSlow(const google::protobuf::Message&) { return false; }

class Server : public RpcServer {
  struct Stubs : v1::Broker::AsyncService {
    void RequestUnparsedExec(GrpcExec& call, grpc::ServerCompletionQueue* queue, void* tag) {
      const auto& service = *v1::ExecRequest::descriptor()->file()->FindServiceByName("Broker");
      RequestAsyncBidiStreaming(service.FindMethodByName("Exec")->index(), &call.context,
                                &call.writer(), queue, queue, tag);
    }
  };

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
    builder.RegisterAsyncGenericService(&generic_);
    // Or the window would grow with the caller's speed, and its unread input with it.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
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
    AwaitSpawns();
    ServeStandardCalls(generic_, *queue_, alive_, loose_, [this] { return service_.Healthy(); });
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

  // `ask` asks gRPC for a call, and `serve` gets it.
  template <typename Stream, typename Ask, typename Serve>
  void AwaitStream(Ask ask, Serve serve) {
    const auto call = std::make_shared<Stream>();
    call->alive = alive_.Take();
    // gRPC delivers this tag only if the call arrives, and then after the tag below.
    auto* done = new Completion([](bool) {});
    call->context.AsyncNotifyWhenDone(done);
    ask(*call, Then([this, call, done, ask, serve](bool ok) {
      if (!ok) return delete done;
      // Last, so that this call does not wait for it.
      const absl::Cleanup await_next = [&] { AwaitStream<Stream>(ask, serve); };
      call->unanswered = unanswered_.Take();
      if (loose_.count() >= kMaxLooseCalls) {
        *done = [call](bool) {};
        return call->context.TryCancel();
      }
      call->Begin(*done, loose_);
      serve(call);
    }));
  }

  void AwaitSpawns() {
    AwaitStream<GrpcSpawn>(
        [this](GrpcSpawn& call, void* tag) {
          stubs_.RequestSpawn(&call.context, &call.request(), &call.writer(), queue_.get(),
                              queue_.get(), tag);
        },
        [this](const std::shared_ptr<GrpcSpawn>& call) { service_.Spawn(call); });
    AwaitStream<GrpcExec>(
        [this](GrpcExec& call, void* tag) { stubs_.RequestUnparsedExec(call, queue_.get(), tag); },
        [this](const std::shared_ptr<GrpcExec>& call) {
          call->loose = loose_.Take();
          call->AwaitStart([this, call](bool started) {
            call->loose = nullptr;
            if (started) service_.Spawn(call);
          });
        });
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
    (stubs_.*ask)(
        &call->context, &call->request, &call->writer, queue_.get(), queue_.get(),
        Then([this, call, ask, handle](bool ok) {
          if (!ok) return;
          Await(ask, handle);
          call->unanswered = unanswered_.Take();
          if (loose_.count() >= kMaxLooseCalls) return call->context.TryCancel();
          call->loose = loose_.Take();
          const auto finish = [call](const Response& response, const absl::Status& status) {
            call->writer.Finish(response, ToGrpc(status, call->context), Then([call](bool) {}));
          };
          const auto answer = [this, call, handle, finish] {
            Response response;
            // With UBSan, GCC 12 miscompiles `.*` on a captured pointer.
            const absl::Status status = std::invoke(handle, service_, call->request, response);
            finish(response, status);
          };
          if (!IsSlow(call->request)) return answer();
          if (const absl::Status run = RunOnSpareThread(answer); !run.ok()) finish({}, run);
        }));
  }

  Service& service_;
  Counter alive_;
  Counter unanswered_;
  Counter loose_;
  Stubs stubs_;
  grpc::AsyncGenericService generic_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::thread thread_;
};

struct Anchor {
  std::unique_ptr<grpc::ServerCompletionQueue> queue;
  std::unique_ptr<grpc::Server> server;
};

}  // namespace

absl::Status RpcServer::StartLibrary() {
  // The libraries' complaints are about what callers sent, and a caller must not fill the log.
  gpr_set_log_function(
      [](gpr_log_func_args* line) { Log(Level::kDebug, "gRPC: ", line->message); });
  google::protobuf::SetLogHandler(nullptr);
  // On in the distribution's build, where it slows each of gRPC's locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Or gRPC would shut itself down whenever the last caller left.
  grpc_init();
  // Likewise its event engine, which lasts only while some server does. This one serves nobody.
  grpc::ServerBuilder builder;
  static auto* const anchor = new Anchor{.queue = builder.AddCompletionQueue()};
  anchor->server = builder.BuildAndStart();
  return anchor->server != nullptr ? absl::OkStatus() : absl::InternalError("cannot start gRPC");
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Service& service) {
  auto server = std::make_unique<Server>(service);
  RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace spawnd::broker
