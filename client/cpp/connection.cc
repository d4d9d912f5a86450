#include "client/cpp/connection.h"

#include <grpc/grpc.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/support/channel_arguments.h>

#include <atomic>
#include <mutex>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "client/cpp/messages.h"
#include "spawnd/v1/broker.grpc.pb.h"

namespace spawnd::client {
namespace {

std::shared_ptr<grpc::Channel> MakeChannel(UniqueFd socket) {
  // Never undone, or gRPC would stop and restart its threads around each connection.
  static std::once_flag once;
  std::call_once(once, grpc_init);

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 1 << 20);  // A refusal's message travels there.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
  // A channel made from a descriptor neither reconnects nor retries.
  return grpc::CreateCustomInsecureChannelFromFd("spawnd", socket.Release(), arguments);
}

// A broker that runs has refused a late start by then, and has said what it was waiting for.
constexpr absl::Duration kStartMargin = absl::Seconds(1);
constexpr absl::Duration kProbeInterval = absl::Seconds(1);

gpr_timespec After(absl::Duration wait) {
  if (wait == absl::InfiniteDuration()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(absl::ToInt64Microseconds(wait), GPR_TIMESPAN));
}

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(UniqueFd calls, UniqueFd descriptors)
      : channel_(std::move(descriptors)), stub_(MakeChannel(std::move(calls))) {}

  bool lost() const override { return lost_ || channel_.closed(); }

  DescriptorChannel& channel() override { return channel_; }

  std::unique_ptr<EventStream> Spawn(const v1::SpawnRequest& request,
                                     const Command& command) override {
    return std::make_unique<Stream>(*this, request, command);
  }

  std::unique_ptr<LongCall<v1::ExecEvent>> Attach() override {
    using Rpc = grpc::ClientReaderWriter<v1::ExecRequest, v1::ExecEvent>;
    return std::make_unique<BlockingCall<Rpc, v1::ExecEvent>>(
        *this, [this](grpc::ClientContext* context) { return stub_.Attach(context); });
  }

  std::unique_ptr<LongCall<v1::WatchEvent>> Watch() override {
    using Rpc = grpc::ClientReader<v1::WatchEvent>;
    return std::make_unique<BlockingCall<Rpc, v1::WatchEvent>>(
        *this, [this](grpc::ClientContext* context) { return stub_.Watch(context, {}); });
  }

  absl::Status Signal(const v1::SignalRequest& request, absl::Duration patience) override {
    return Call(&v1::Broker::Stub::Signal, request, patience).status();
  }

  absl::Status Stop(const std::string& profile, const std::string& name) override {
    RETURN_IF_ERROR(CheckText("the profile", profile));
    RETURN_IF_ERROR(CheckText("the sandbox's name", name));
    v1::SignalRequest request;
    request.mutable_stop_sandbox()->set_profile(profile);
    request.mutable_stop_sandbox()->set_name(name);
    return Call(&v1::Broker::Stub::Signal, request).status();
  }

  absl::StatusOr<v1::DescribeResponse> Describe(const std::string& profile,
                                                bool settings_only) override {
    RETURN_IF_ERROR(CheckText("the profile", profile));
    v1::DescribeRequest request;
    request.set_profile(profile);
    request.set_settings_only(settings_only);
    return Call(&v1::Broker::Stub::Describe, request);
  }

  absl::StatusOr<v1::ListResponse> List(bool all) override {
    v1::ListRequest request;
    request.set_all(all);
    return Call(&v1::Broker::Stub::List, request);
  }

  absl::StatusOr<v1::ReloadResponse> Reload(bool stop_revoked) override {
    v1::ReloadRequest request;
    request.set_stop_revoked(stop_revoked);
    return Call(&v1::Broker::Stub::Reload, request);
  }

  absl::StatusOr<v1::ApproveResponse> Approve(const std::string& id,
                                              v1::ApproveRequest::Answer answer) override {
    RETURN_IF_ERROR(CheckText("the id", id));
    v1::ApproveRequest request;
    request.set_id(id);
    request.set_answer(answer);
    return Call(&v1::Broker::Stub::Approve, request);
  }

  absl::StatusOr<v1::ShareResponse> Share(const v1::ShareRequest& request) override {
    return Call(&v1::Broker::Stub::Share, request);
  }

  absl::StatusOr<v1::LoginsResponse> Logins(const v1::LoginsRequest& request) override {
    return Call(&v1::Broker::Stub::Logins, request);
  }

  absl::StatusOr<v1::HomesResponse> Homes(const v1::HomesRequest& request) override {
    return Call(&v1::Broker::Stub::Homes, request);
  }

  absl::StatusOr<v1::GuardResponse> Guard(const v1::GuardRequest& request) override {
    return Call(&v1::Broker::Stub::Guard, request);
  }

 private:
  // Asking for an event makes gRPC write to the broker, so the next is asked for ahead of need.
  class Stream final : public EventStream {
   public:
    Stream(GrpcConnection& connection, const v1::SpawnRequest& request, const Command& command)
        : connection_(connection),
          reader_(connection.stub_.AsyncSpawn(&context_, request, &queue_, this)) {
      probe_.set_profile(command.profile);
      if (command.timeout) next_probe_ = MonotonicNow() + *command.timeout;
      if (command.start_timeout) start_by_ = MonotonicNow() + *command.start_timeout + kStartMargin;
    }

    ~Stream() override {
      if (end_.ok()) context_.TryCancel();
      queue_.Shutdown();
      Await(nullptr);
    }

    absl::StatusOr<v1::SpawnEvent> Next() override {
      RETURN_IF_ERROR(end_);
      if (!reading_) reader_->Read(&incoming_, &incoming_);
      const absl::StatusOr<bool> got = AwaitEvent();
      if (!got.ok()) {
        context_.TryCancel();
        return end_ = got.status();
      }
      if (*got) {
        if (!incoming_.has_waiting()) start_by_ = absl::InfiniteFuture();
        v1::SpawnEvent event = std::move(incoming_);
        reading_ = !event.has_exited();
        if (reading_) reader_->Read(&incoming_, &incoming_);
        return event;
      }
      grpc::Status status;
      reader_->Finish(&status, &status);
      Await(&status);
      end_ = connection_.Outcome(status, context_);
      if (end_.ok()) end_ = absl::InternalError("the broker ended the call without an exit status");
      return end_;
    }

   private:
    // Whether there is one. A command may rightly outlast its timeout, by a slow start or a long
    // grace, so that alone is no error: it is when the broker answers nothing else either.
    absl::StatusOr<bool> AwaitEvent() {
      while (true) {
        void* tag = nullptr;
        bool ok = false;
        const absl::Duration wait = std::min(start_by_, next_probe_) - MonotonicNow();
        if (queue_.AsyncNext(&tag, &ok, After(wait)) == grpc::CompletionQueue::GOT_EVENT) {
          if (tag == &incoming_) return ok;
        } else if (MonotonicNow() >= start_by_) {
          return Refuse(reason::kStartTimeout,
                        "the broker did not answer within the start timeout. Check that it is not "
                        "stopped, and see its log.");
        } else if (MonotonicNow() >= next_probe_) {
          const auto answer =
              connection_.Call(&v1::Broker::Stub::Describe, probe_, kLongestSilence);
          if (absl::IsDeadlineExceeded(answer.status())) {
            return absl::DeadlineExceededError(
                "the command's timeout has passed, and the broker does not answer. Check that it "
                "is not stopped, and see its log.");
          }
          next_probe_ = MonotonicNow() + kProbeInterval;
        }
      }
    }

    // Whether the operation with this tag succeeded.
    bool Await(const void* wanted) {
      void* tag = nullptr;
      for (bool ok = false; queue_.Next(&tag, &ok);) {
        if (tag == wanted) return ok;
      }
      return false;
    }

    GrpcConnection& connection_;
    grpc::CompletionQueue queue_;
    grpc::ClientContext context_;
    std::unique_ptr<grpc::ClientAsyncReader<v1::SpawnEvent>> reader_;
    v1::SpawnEvent incoming_;
    bool reading_ = false;
    absl::Status end_;
    v1::DescribeRequest probe_;
    absl::Time start_by_ = absl::InfiniteFuture();
    absl::Time next_probe_ = absl::InfiniteFuture();
  };

  template <typename Rpc, typename Event>
  class BlockingCall final : public LongCall<Event> {
   public:
    template <typename Start>
    BlockingCall(GrpcConnection& connection, const Start& start)
        : connection_(connection), rpc_(start(&context_)) {}

    ~BlockingCall() override { context_.TryCancel(); }

    absl::StatusOr<std::optional<Event>> Next() override {
      if (!end_) {
        if (Event event; rpc_->Read(&event)) return std::optional(std::move(event));
        const std::lock_guard lock(write_mutex_);
        const grpc::Status status = rpc_->Finish();
        end_ = cancelled_ ? absl::CancelledError("the call was cancelled")
                          : connection_.Outcome(status, context_);
      }
      RETURN_IF_ERROR(*end_);
      return std::optional<Event>();
    }

    bool Write([[maybe_unused]] const v1::ExecRequest& request) override {
      if constexpr (std::is_same_v<Event, v1::ExecEvent>) {
        const std::lock_guard lock(write_mutex_);
        return !end_ && rpc_->Write(request);
      }
      return false;
    }

    void Cancel() override {
      cancelled_ = true;
      context_.TryCancel();
    }

   private:
    GrpcConnection& connection_;
    grpc::ClientContext context_;
    std::unique_ptr<Rpc> rpc_;
    std::atomic<bool> cancelled_ = false;
    std::mutex write_mutex_;
    std::optional<absl::Status> end_;  // Only the reader sets it, and holds the mutex for that.
  };

  template <typename Request, typename Response>
  using Method = grpc::Status (v1::Broker::Stub::*)(grpc::ClientContext*, const Request&,
                                                    Response*);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request,
                                absl::Duration patience = absl::InfiniteDuration()) {
    RETURN_IF_ERROR(CheckSize(request.ByteSizeLong()));
    grpc::ClientContext context;
    if (patience != absl::InfiniteDuration()) context.set_deadline(After(patience));
    Response response;
    RETURN_IF_ERROR(Outcome((stub_.*method)(&context, request, &response), context));
    return response;
  }

  absl::Status Outcome(const grpc::Status& status, const grpc::ClientContext& context) {
    if (status.ok()) return absl::OkStatus();
    absl::Status result(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
    const auto& metadata = context.GetServerTrailingMetadata();
    if (const auto found = metadata.find(kReasonMetadataKey); found != metadata.end()) {
      const absl::string_view name(found->second.data(), found->second.size());
      if (name == reason::kUnknownChannel.name || name == reason::kShuttingDown.name) lost_ = true;
      return WithReason(std::move(result), name);
    }
    if (!absl::IsUnavailable(result) && !absl::IsCancelled(result) && !channel_.closed()) {
      return result;
    }
    lost_ = true;
    return absl::UnavailableError(absl::StrCat("lost the connection to the broker (",
                                               result.message(), "). Check that it is running."));
  }

  // First, so that the broker answers the preamble while gRPC starts.
  DescriptorChannel channel_;
  v1::Broker::Stub stub_;
  std::atomic<bool> lost_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(UniqueFd calls, UniqueFd descriptors,
                                                             absl::Duration patience) {
  RETURN_IF_ERROR(SetNonBlocking(calls.get(), true));
  std::shared_ptr<Connection> connection =
      std::make_shared<GrpcConnection>(std::move(calls), std::move(descriptors));
  RETURN_IF_ERROR(connection->channel().AwaitOpened(patience));
  return connection;
}

}  // namespace spawnd::client
