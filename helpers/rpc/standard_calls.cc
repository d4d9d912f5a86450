// gRPC's health and reflection services.

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <set>

#include "base/daemon/event.h"
#include "helpers/rpc/call.h"
#include "helpers/rpc/standard/health.pb.h"
#include "helpers/rpc/standard/reflection.pb.h"
#include "spawnd/v1/channel.pb.h"

namespace spawnd::rpc {
namespace {

namespace reflection = grpc::reflection::v1;
using google::protobuf::FileDescriptor;
using Health = grpc::health::v1::HealthCheckResponse;

constexpr char kBrokerService[] = "spawnd.v1.Broker";
constexpr absl::Duration kWatchInterval = absl::Seconds(1);
// Looking a symbol up takes time in the square of its length.
constexpr size_t kMaxReflectionBytes = 1024;

class HealthCall final : public Call {
 public:
  HealthCall(Server& server, Stream& stream, bool watch) : Call(server, stream), watch_(watch) {}

 private:
  absl::Status Advance() override {
    if (!read_) {
      ASSIGN_OR_RETURN(read_, ReadRequest(request_));
      if (!read_) return absl::OkStatus();
    }
    if (!request_.service().empty() && request_.service() != kBrokerService) {
      if (!watch_) return absl::NotFoundError("no such service");
      Tell(Health::SERVICE_UNKNOWN);
      return absl::OkStatus();
    }
    if (const std::optional<ToHelper> answer = std::exchange(answer_, std::nullopt)) {
      Tell(answer->finish().code() == 0 ? Health::SERVING : Health::NOT_SERVING);
      if (!watch_) stream_.Finish(absl::OkStatus());
      next_ = MonotonicNow() + kWatchInterval;
    }
    WakeAt(next_);
    if (MonotonicNow() < next_) return absl::OkStatus();
    next_ = absl::InfiniteFuture();
    ToBroker frame;
    frame.mutable_health();
    return Ask(std::move(frame));
  }

  void Tell(Health::ServingStatus status) {
    if (told_.status() == status) return;
    told_.set_status(status);
    stream_.Write(told_.SerializeAsString());
  }

  const bool watch_;
  bool read_ = false;
  grpc::health::v1::HealthCheckRequest request_;
  Health told_;
  absl::Time next_ = absl::InfinitePast();  // When to ask the broker.
};

void AddFile(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
             reflection::FileDescriptorResponse& response) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  file.CopyJsonNameTo(&proto);
  response.add_file_descriptor_proto(proto.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), added, response);
}

reflection::ServerReflectionResponse Reflect(const reflection::ServerReflectionRequest& request) {
  reflection::ServerReflectionResponse response;
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const char* name :
         {"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection", kBrokerService}) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
    return response;
  }
  // Public interface that nothing else here uses, so the linker would drop it.
  google::protobuf::LinkMessageReflection<v1::ChannelMessage>();
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const std::string& symbol = request.file_containing_symbol();
  const FileDescriptor* file = request.has_file_by_filename()
                                   ? pool.FindFileByName(request.file_by_filename())
                                   : pool.FindFileContainingSymbol(symbol);
  // The pool finds a method only once its service has been built.
  if (file == nullptr && pool.FindServiceByName(symbol.substr(0, symbol.rfind('.'))) != nullptr) {
    file = pool.FindFileContainingSymbol(symbol);
  }
  if (std::set<const FileDescriptor*> added; file != nullptr) {
    AddFile(*file, added, *response.mutable_file_descriptor_response());
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("no such file or symbol");
  }
  return response;
}

class ReflectionCall final : public Call {
 public:
  using Call::Call;

 private:
  absl::Status Advance() override {
    if (stream_.input_ended()) stream_.Finish(absl::OkStatus());
    // The next question waits until the last answer has left.
    if (stream_.finished() || stream_.backlog() != 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::optional<std::string> bytes, stream_.Take());
    if (!bytes) return absl::OkStatus();
    if (bytes->size() > kMaxReflectionBytes) {
      return absl::InvalidArgumentError("the request is over 1 KiB");
    }
    reflection::ServerReflectionRequest request;
    if (!request.ParseFromString(*bytes)) return absl::InvalidArgumentError("malformed request");
    stream_.Write(Reflect(request).SerializeAsString());
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Call> MakeStandardCall(Server& server, Stream& stream) {
  const std::string& method = stream.method();
  const bool watch = method == "/grpc.health.v1.Health/Watch";
  if (watch || method == "/grpc.health.v1.Health/Check") {
    return std::make_unique<HealthCall>(server, stream, watch);
  }
  if (method == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
      method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
    return std::make_unique<ReflectionCall>(server, stream);
  }
  return nullptr;
}

}  // namespace spawnd::rpc
