#pragma once

#include <memory>

#include "absl/status/status.h"
#include "base/daemon/event.h"

namespace spawnd::v1 {
class ExecEvent;
class ExecRequest;
class SpawnEvent;
class SpawnRequest;
}  // namespace spawnd::v1

namespace spawnd::broker {

// What an Exec call has beyond a Spawn. One thread at a time uses it, and no method blocks.
class ExecStream {
 public:
  // Readable when Take() or CanWrite() may have a new answer.
  virtual int wake_fd() const = 0;

  // The caller's next message, or null. Only after this is the one behind it read.
  virtual std::unique_ptr<v1::ExecRequest> Take() = 0;
  // Whether the caller has closed its side, and all is taken.
  virtual bool Closed() = 0;

  // Whether the caller has kept up; with `last`, so well that nothing is waiting for it.
  virtual bool CanWrite(bool last) = 0;
  virtual void Write(v1::ExecEvent event) = 0;

 protected:
  ~ExecStream() = default;
};

// One Spawn or Exec call, without gRPC. No method blocks, whatever the caller does.
class SpawnCall {
 public:
  virtual ~SpawnCall() = default;

  virtual v1::SpawnRequest& request() = 0;

  // Null for Spawn.
  virtual ExecStream* stream() = 0;

  // Raised when the caller cancels or goes away.
  virtual const Event& cancelled() const = 0;

  // Denied events are dropped while the caller is far behind. Exited leaves with Finish().
  virtual void Send(const v1::SpawnEvent& event) = 0;

  // Once, last.
  virtual void Finish(const absl::Status& status) = 0;
};

}  // namespace spawnd::broker
