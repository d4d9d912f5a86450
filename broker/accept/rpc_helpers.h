#pragma once

#include <optional>

#include "base/daemon/mutex.h"
#include "broker/mediation/gate.h"

namespace spawnd::broker {

// A spawnd-rpc process that has served nobody yet.
struct RpcHelper {
  Process process;
  UniqueFd socket;
};

// Starts them, one ahead of need. Safe to share between threads.
class RpcHelpers {
 public:
  explicit RpcHelpers(StartHelper start) : start_(std::move(start)) {}

  // The spare, or else a new one.
  absl::StatusOr<RpcHelper> Take();
  // Starts a spare unless there is one, and does not wait for it.
  void KeepSpare();

 private:
  absl::StatusOr<RpcHelper> Launch() const;

  const StartHelper start_;
  Mutex mutex_;
  std::optional<RpcHelper> spare_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
