#include "client/cpp/connection.h"

#include <grpc/grpc.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/support/channel_arguments.h>

#include <atomic>
#include <mutex>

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

class GrpcConnection final : public Connection {
 public:
  GrpcConnection(UniqueFd calls, UniqueFd descriptors)
      : channel_(std::move(descriptors)), stub_(MakeChannel(std::move(calls))) {}

  bool lost() const override { return lost_ || channel_.closed(); }

  DescriptorChannel& channel() override { return channel_; }

  std::unique_ptr<EventStream> Spawn(const v1::SpawnRequest& request) override {
    return std::make_unique<Stream>(*this, request);
  }

  absl::Status Signal(const std::string& spawn_id, int signal, bool process_group) override {
    RETURN_IF_ERROR(CheckText("the spawn id", spawn_id));
    v1::SignalRequest request;
    request.set_spawn_id(spawn_id);
    request.set_signal(signal);
    request.set_process_group(process_group);
    return Call(&v1::Broker::Stub::Signal, request).status();
  }

  absl::Status Stop(const std::string& profile, const std::string& name) override {
    RETURN_IF_ERROR(CheckText("the profile", profile));
    RETURN_IF_ERROR(CheckText("the sandbox's name", name));
    v1::SignalRequest request;
    request.mutable_stop_sandbox()->set_profile(profile);
    request.mutable_stop_sandbox()->set_name(name);
    return Call(&v1::Broker::Stub::Signal, request).status();
  }

  absl::StatusOr<v1::DescribeResponse> Describe(const std::string& profile) override {
    RETURN_IF_ERROR(CheckText("the profile", profile));
    v1::DescribeRequest request;
    request.set_profile(profile);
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

  absl::StatusOr<v1::ShareResponse> Share(const v1::ShareRequest& request) override {
    return Call(&v1::Broker::Stub::Share, request);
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
    Stream(GrpcConnection& connection, const v1::SpawnRequest& request)
        : connection_(connection),
          reader_(connection.stub_.AsyncSpawn(&context_, request, &queue_, this)) {}

    ~Stream() override {
      if (end_.ok()) context_.TryCancel();
      queue_.Shutdown();
      Await(nullptr);
    }

    absl::StatusOr<v1::SpawnEvent> Next() override {
      RETURN_IF_ERROR(end_);
      if (!reading_) reader_->Read(&incoming_, &incoming_);
      if (Await(&incoming_)) {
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
  };

  template <typename Request, typename Response>
  using Method = grpc::Status (v1::Broker::Stub::*)(grpc::ClientContext*, const Request&,
                                                    Response*);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request) {
    RETURN_IF_ERROR(CheckSize(request.ByteSizeLong()));
    grpc::ClientContext context;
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
      if (name == reason::kUnknownChannel.name) lost_ = true;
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

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(UniqueFd calls, UniqueFd descriptors) {
  RETURN_IF_ERROR(SetNonBlocking(calls.get(), true));
  std::shared_ptr<Connection> connection =
      std::make_shared<GrpcConnection>(std::move(calls), std::move(descriptors));
  RETURN_IF_ERROR(connection->channel().AwaitOpened());
  return connection;
}

}  // namespace spawnd::client
