#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "spawnd/unique_fd.h"

namespace spawnd::client {

// The caller's ends of one spawn's descriptors.
struct Descriptors {
  UniqueFd input;
  UniqueFd output;
  UniqueFd error;
  UniqueFd terminal;
  std::map<int, UniqueFd> extras;
  UniqueFd pidfd;
};

// The client's side of the descriptor channel. It has no thread: a spawn's frame is sent before its
// Started event, so whoever has seen that event reads up to its own frame and keeps the others'.
class DescriptorChannel {
 public:
  // Held from before a request is sent until its descriptors are taken or the call has failed.
  class Claim {
   public:
    explicit Claim(DescriptorChannel& channel);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    absl::StatusOr<Descriptors> Take(const std::string& spawn_id);

   private:
    DescriptorChannel& channel_;
    uint64_t number_;
    bool taken_ = false;
  };

  // Sends the preamble.
  explicit DescriptorChannel(UniqueFd socket);

  // Waits for the broker to accept the channel. Call it once, before anything else.
  absl::Status AwaitOpened(absl::Duration patience);

  const std::string& id() const { return id_; }
  bool closed() const;

 private:
  struct Unclaimed {
    Descriptors descriptors;
    uint64_t newest_claim = 0;  // When it was read. No later claim can be its owner.
  };

  absl::Status ReadFrame();

  const UniqueFd socket_;
  std::string id_;

  std::mutex mutex_;  // Guards reading, and the rest.
  absl::Status failure_;
  uint64_t newest_claim_ = 0;
  std::set<uint64_t> claims_;
  std::map<std::string, Unclaimed> unclaimed_;  // By spawn id.
};

}  // namespace spawnd::client
