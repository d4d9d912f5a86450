#pragma once

#include <memory>

#include "absl/status/status.h"
#include "broker/requester.h"

namespace google::protobuf {
class Message;
}
namespace spawnd::v1 {
class DescribeRequest;
class DescribeResponse;
class ListRequest;
class ListResponse;
class ReloadRequest;
class ReloadResponse;
class SignalRequest;
class SignalResponse;
}  // namespace spawnd::v1

namespace spawnd::broker {

struct Broker;
class SpawnCall;

// spawnd.v1.Broker, for one caller.
class Service {
 public:
  Service(Broker& broker, Requester& requester)
      : broker_(broker), requester_(requester), caller_(requester.caller) {}

  // Returns at once: the spawn goes on in a thread of its own.
  void Spawn(std::shared_ptr<SpawnCall> call);

  // Whether a spawn could be granted.
  bool Healthy() const;

  absl::Status Signal(const v1::SignalRequest& request, v1::SignalResponse& response);
  absl::Status Describe(const v1::DescribeRequest& request, v1::DescribeResponse& response);
  absl::Status List(const v1::ListRequest& request, v1::ListResponse& response);
  absl::Status Reload(const v1::ReloadRequest& request, v1::ReloadResponse& response);

 private:
  absl::Status CheckCall(const google::protobuf::Message& request) const;

  Broker& broker_;
  Requester& requester_;
  const policy::Caller& caller_;
};

}  // namespace spawnd::broker
