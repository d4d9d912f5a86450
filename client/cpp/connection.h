#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/descriptor_channel.h"
#include "spawnd/unique_fd.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::client {

// The events of one Spawn call. Destroying it cancels the call.
class EventStream {
 public:
  virtual ~EventStream() = default;

  // Blocks for the next event. The stream's end is an error, which later calls repeat.
  virtual absl::StatusOr<v1::SpawnEvent> Next() = 0;
};

// The two sockets to one broker: gRPC and the descriptor channel. Thread-safe. It is an interface
// so that only connection.cc includes gRPC's headers.
class Connection {
 public:
  static absl::StatusOr<std::shared_ptr<Connection>> Open(UniqueFd calls, UniqueFd descriptors);

  virtual ~Connection() = default;

  // Whether a new call is known to be bound to fail.
  virtual bool lost() const = 0;

  virtual DescriptorChannel& channel() = 0;

  // The stream must not outlive the connection.
  virtual std::unique_ptr<EventStream> Spawn(const v1::SpawnRequest& request) = 0;
  virtual absl::Status Signal(const std::string& spawn_id, int signal, bool process_group) = 0;
  virtual absl::Status Stop(const std::string& profile, const std::string& name) = 0;
  virtual absl::StatusOr<v1::DescribeResponse> Describe(const std::string& profile) = 0;
  virtual absl::StatusOr<v1::ListResponse> List(bool all) = 0;
  virtual absl::StatusOr<v1::ReloadResponse> Reload(bool stop_revoked) = 0;
  virtual absl::StatusOr<v1::ShareResponse> Share(const v1::ShareRequest& request) = 0;
  virtual absl::StatusOr<v1::HomesResponse> Homes(const v1::HomesRequest& request) = 0;
  virtual absl::StatusOr<v1::GuardResponse> Guard(const v1::GuardRequest& request) = 0;
};

}  // namespace spawnd::client
