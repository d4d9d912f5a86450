#ifndef SPAWND_BROKER_SPAWN_CALL_H_
#define SPAWND_BROKER_SPAWN_CALL_H_

#include "absl/status/status.h"
#include "broker/event.h"

namespace spawnd::v1 {
class SpawnEvent;
class SpawnRequest;
}  // namespace spawnd::v1

namespace spawnd::broker {

// One Spawn call, without gRPC. No method blocks, whatever the caller does.
class SpawnCall {
 public:
  virtual ~SpawnCall() = default;

  virtual v1::SpawnRequest& request() = 0;

  // Raised when the caller cancels or goes away.
  virtual const Event& cancelled() const = 0;

  // Denied events are dropped while the caller is far behind. Exited leaves with Finish().
  virtual void Send(const v1::SpawnEvent& event) = 0;

  // Once, last.
  virtual void Finish(const absl::Status& status) = 0;
};

}  // namespace spawnd::broker

#endif  // SPAWND_BROKER_SPAWN_CALL_H_
