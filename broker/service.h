#ifndef SPAWND_BROKER_SERVICE_H_
#define SPAWND_BROKER_SERVICE_H_

#include <memory>

#include "absl/status/status.h"
#include "policy/plan/context.h"

namespace spawnd::v1 {
class DescribeRequest;
class DescribeResponse;
class ListRequest;
class ListResponse;
class SignalRequest;
class SignalResponse;
}  // namespace spawnd::v1

namespace spawnd::broker {

struct Broker;
class Channels;
class SpawnCall;

// spawnd.v1.Broker, for one caller.
class Service {
 public:
  Service(Broker& broker, policy::Caller caller, Channels& channels)
      : broker_(broker), caller_(std::move(caller)), channels_(channels) {}

  const policy::Caller& caller() const { return caller_; }

  // Returns at once: the spawn goes on in a thread of its own.
  void Spawn(std::shared_ptr<SpawnCall> call);

  absl::Status Signal(const v1::SignalRequest& request, v1::SignalResponse& response);
  absl::Status Describe(const v1::DescribeRequest& request, v1::DescribeResponse& response);
  absl::Status List(const v1::ListRequest& request, v1::ListResponse& response);

 private:
  Broker& broker_;
  const policy::Caller caller_;
  Channels& channels_;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_SERVICE_H_
