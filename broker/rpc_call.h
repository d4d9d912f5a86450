#pragma once

#include <grpcpp/server_context.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "absl/time/time.h"
#include "base/refusal.h"
#include "base/text.h"

// What all calls on a completion queue share.

namespace spawnd::broker {

// gRPC clients fail a call whose metadata is over 8 KiB, and escaping can triple a message.
inline constexpr size_t kMaxMessageBytes = 2400;

// What to do when an operation completes. The queue's thread runs and deletes it.
using Completion = std::function<void(bool ok)>;
inline void* Then(Completion completion) { return new Completion(std::move(completion)); }

inline grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  const std::string reason = ReasonOf(status);
  const absl::StatusCode code = reason.empty() ? reason::kInternal.code : status.code();
  context.AddTrailingMetadata(kReasonMetadataKey,
                              reason.empty() ? std::string(reason::kInternal.name) : reason);
  return {static_cast<grpc::StatusCode>(code),
          ToUtf8(status.message().substr(0, kMaxMessageBytes))};
}

// Counts the objects that hold a token.
class Counter {
 public:
  using Token = std::shared_ptr<void>;

  Token Take() {
    const std::lock_guard lock(mutex_);
    ++count_;
    return {nullptr, [this](void*) {
              const std::lock_guard release(mutex_);
              if (--count_ == 0) zero_.notify_all();
            }};
  }

  size_t count() {
    const std::lock_guard lock(mutex_);
    return count_;
  }

  bool AwaitZero(absl::Duration patience) {
    std::unique_lock lock(mutex_);
    return zero_.wait_for(lock, absl::ToChronoMilliseconds(patience), [&] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable zero_;
  size_t count_ = 0;
};

// Calls that hold no place among the caller's spawns: they have yet to start, are no spawn, or have
// an answer that the caller has not read. Past this many, new ones are cancelled.
inline constexpr size_t kMaxLooseCalls = 2048;

struct Call {
  // First, so that they outlast the context.
  Counter::Token alive;
  Counter::Token unanswered;
  Counter::Token loose;
  grpc::ServerContext context;
};

}  // namespace spawnd::broker
