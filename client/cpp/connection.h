#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/descriptor_channel.h"
#include "spawnd/client.h"
#include "spawnd/unique_fd.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::client {

// Once a command's timeout has passed, a broker that is silent for this long counts as stopped.
inline constexpr absl::Duration kLongestSilence = absl::Seconds(3);

// The events of one Spawn call. Destroying it cancels the call.
class EventStream {
 public:
  virtual ~EventStream() = default;

  // Blocks for the next event. The stream's end is an error, which later calls repeat.
  virtual absl::StatusOr<v1::SpawnEvent> Next() = 0;
};

// A call that lasts, in which one thread reads while others may write or cancel. Destroying it
// cancels the call.
template <typename Event>
class LongCall {
 public:
  virtual ~LongCall() = default;

  // Blocks for the next event. Empty if the call has ended well. Later calls repeat the end.
  virtual absl::StatusOr<std::optional<Event>> Next() = 0;
  // Only for Attach. Returns false if the call has ended.
  virtual bool Write(const v1::ExecRequest& request) = 0;
  virtual void Cancel() = 0;
};

// The two sockets to one broker: gRPC and the descriptor channel. Thread-safe. It is an interface
// so that only connection.cc includes gRPC's headers.
class Connection {
 public:
  static absl::StatusOr<std::shared_ptr<Connection>> Open(UniqueFd calls, UniqueFd descriptors,
                                                          absl::Duration patience);

  virtual ~Connection() = default;

  // Whether a new call is known to be bound to fail.
  virtual bool lost() const = 0;

  virtual DescriptorChannel& channel() = 0;

  // A stream must not outlive the connection. `request` was made from `command`.
  virtual std::unique_ptr<EventStream> Spawn(const v1::SpawnRequest& request,
                                             const Command& command) = 0;
  virtual std::unique_ptr<LongCall<v1::ExecEvent>> Attach() = 0;
  virtual std::unique_ptr<LongCall<v1::WatchEvent>> Watch() = 0;

  virtual absl::Status Signal(const v1::SignalRequest& request, absl::Duration patience) = 0;
  virtual absl::Status Stop(const std::string& profile, const std::string& name) = 0;
  virtual absl::StatusOr<v1::DescribeResponse> Describe(const std::string& profile,
                                                        bool settings_only) = 0;
  virtual absl::StatusOr<v1::ListResponse> List(bool all) = 0;
  virtual absl::StatusOr<v1::ReloadResponse> Reload(bool stop_revoked) = 0;
  virtual absl::StatusOr<v1::ApproveResponse> Approve(const std::string& id,
                                                      v1::ApproveRequest::Answer answer) = 0;
  virtual absl::StatusOr<v1::ShareResponse> Share(const v1::ShareRequest& request) = 0;
  virtual absl::StatusOr<v1::HomesResponse> Homes(const v1::HomesRequest& request) = 0;
  virtual absl::StatusOr<v1::LoginsResponse> Logins(const v1::LoginsRequest& request) = 0;
  virtual absl::StatusOr<v1::GuardResponse> Guard(const v1::GuardRequest& request) = 0;
};

}  // namespace spawnd::client
