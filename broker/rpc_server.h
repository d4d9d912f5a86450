#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

class Service;

// A gRPC server for one caller's connections, with one thread. gRPC exposes no peer credentials, so
// a call's identity is that of the server on which it arrives.
class RpcServer {
 public:
  // Once, before any caller comes: gRPC aborts or hangs if it lacks a descriptor or thread to
  // start.
  static absl::Status StartLibrary();

  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Service& service);

  // Cancels the calls in progress, and waits until their spawns have ended.
  virtual ~RpcServer() = default;

  // Takes a non-blocking connection from which nothing has been read.
  virtual void Serve(UniqueFd connection) = 0;

  // Whether every call has been answered, waiting for that for at most `patience`.
  virtual bool Drained(absl::Duration patience) = 0;
};

}  // namespace spawnd::broker
