#include "broker/rpc_standard.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/alarm.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <optional>
#include <set>

#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"

namespace spawnd::broker {
namespace {

namespace health = grpc::health::v1;
namespace reflection = grpc::reflection::v1;
using google::protobuf::FileDescriptor;

constexpr char kBroker[] = "spawnd.v1.Broker";
constexpr std::chrono::seconds kWatchInterval(1);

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
         {"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection", kBroker}) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
    return response;
  }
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
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("no such file or symbol");
  }
  return response;
}

class StandardCall : public std::enable_shared_from_this<StandardCall> {
 public:
  StandardCall(Counter::Token token, grpc::ServerCompletionQueue& queue,
               std::function<bool()> healthy)
      : alive_(std::move(token)), queue_(queue), healthy_(std::move(healthy)) {}

  void Await(grpc::AsyncGenericService& service, Counter& loose,
             const std::function<void()>& await_next) {
    // gRPC delivers this tag only if the call arrives, and then after the tag below.
    auto* done = new Completion([self = shared_from_this()](bool) {
      self->over_ = true;
      if (self->alarm_) self->alarm_->Cancel();
    });
    context_.AsyncNotifyWhenDone(done);
    service.RequestCall(&context_, &stream_, &queue_, &queue_,
                        Then([self = shared_from_this(), done, &loose, await_next](bool ok) {
                          if (!ok) return delete done;
                          await_next();
                          if (loose.count() >= kMaxLooseCalls) return self->context_.TryCancel();
                          self->loose_ = loose.Take();
                          self->Begin();
                        }));
  }

 private:
  void Begin() {
    const std::string& method = context_.method();
    if (method == "/grpc.health.v1.Health/Check") return Read(&StandardCall::Check);
    if (method == "/grpc.health.v1.Health/Watch") return Read(&StandardCall::Watch);
    // The two versions differ only in name.
    if (method == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
        method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
      return Read(&StandardCall::Describe);
    }
    Finish({grpc::StatusCode::UNIMPLEMENTED, "this broker has no such method. Upgrade spawnd."});
  }

  void Read(void (StandardCall::*next)()) {
    stream_.Read(&incoming_, Then([this, self = shared_from_this(), next](bool ok) {
      ok ? (this->*next)() : Finish(grpc::Status::OK);
    }));
  }

  template <typename Message>
  bool Parse(Message& message) {
    // Looking a symbol up takes time in the square of its length.
    constexpr size_t kMaxRequestBytes = 1024;
    if (incoming_.Length() > kMaxRequestBytes) {
      incoming_.Clear();
      Finish({grpc::StatusCode::INVALID_ARGUMENT, "the request is over 1 KiB"});
      return false;
    }
    const grpc::Status parsed =
        grpc::SerializationTraits<Message>::Deserialize(&incoming_, &message);
    if (!parsed.ok()) Finish({grpc::StatusCode::INVALID_ARGUMENT, "malformed request"});
    return parsed.ok();
  }

  void Write(const google::protobuf::Message& message, const std::function<void()>& next) {
    const grpc::Slice bytes(message.SerializeAsString());
    stream_.Write(grpc::ByteBuffer(&bytes, 1),
                  Then([this, self = shared_from_this(), next](bool ok) {
                    ok ? next() : Finish(grpc::Status::CANCELLED);
                  }));
  }

  void Finish(const grpc::Status& status) {
    stream_.Finish(status, Then([self = shared_from_this()](bool) {}));
  }

  health::HealthCheckResponse Health() const {
    health::HealthCheckResponse response;
    const bool known = asked_.service().empty() || asked_.service() == kBroker;
    response.set_status(!known       ? health::HealthCheckResponse::SERVICE_UNKNOWN
                        : healthy_() ? health::HealthCheckResponse::SERVING
                                     : health::HealthCheckResponse::NOT_SERVING);
    return response;
  }

  void Check() {
    if (!Parse(asked_)) return;
    const health::HealthCheckResponse response = Health();
    if (response.status() == health::HealthCheckResponse::SERVICE_UNKNOWN) {
      return Finish({grpc::StatusCode::NOT_FOUND, "no such service"});
    }
    Write(response, [this] { Finish(grpc::Status::OK); });
  }

  void Watch() {
    if (Parse(asked_)) TellChanges();
  }

  void TellChanges() {
    if (over_) return Finish(grpc::Status::CANCELLED);
    if (const health::HealthCheckResponse now = Health();
        std::exchange(told_, now.status()) != now.status()) {
      return Write(now, [this] { TellChanges(); });
    }
    alarm_.emplace().Set(&queue_, std::chrono::system_clock::now() + kWatchInterval,
                         Then([self = shared_from_this()](bool) { self->TellChanges(); }));
  }

  void Describe() {
    reflection::ServerReflectionRequest request;
    if (Parse(request)) Write(Reflect(request), [this] { Read(&StandardCall::Describe); });
  }

  const Counter::Token alive_;  // First, so that it outlasts the context.
  Counter::Token loose_;
  grpc::ServerCompletionQueue& queue_;
  const std::function<bool()> healthy_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer incoming_;
  health::HealthCheckRequest asked_;
  health::HealthCheckResponse::ServingStatus told_ = health::HealthCheckResponse::UNKNOWN;
  std::optional<grpc::Alarm> alarm_;
  bool over_ = false;
};

}  // namespace

void ServeStandardCalls(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue,
                        Counter& alive, Counter& loose, const std::function<bool()>& healthy) {
  std::make_shared<StandardCall>(alive.Take(), queue, healthy)
      ->Await(service, loose, [&service, &queue, &alive, &loose, healthy] {
        ServeStandardCalls(service, queue, alive, loose, healthy);
      });
}

}  // namespace spawnd::broker
