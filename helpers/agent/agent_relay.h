#pragma once

#include <poll.h>

#include <string>

#include "helpers/agent/agent_filter.h"
#include "spawnd/unique_fd.h"

namespace spawnd::gates {

// Carries one worker's connection to its own connection to the real agent, a whole message at a
// time. It waits for neither of them, and holds at most one message.
class AgentRelay {
 public:
  // Without an `upstream`, every request fails.
  AgentRelay(UniqueFd worker, UniqueFd upstream, AgentFilter filter)
      : worker_(std::move(worker)), upstream_(std::move(upstream)), filter_(std::move(filter)) {}

  // What it is waiting for.
  pollfd Wanted() const;

  // Goes on when that has happened. Returns false if the connection is over.
  bool Advance();

 private:
  enum class State { kReadRequest, kWriteRequest, kReadReply, kWriteReply };

  bool Read();
  bool Write();
  bool OnRequest();
  void Reply(absl::string_view reply);

  UniqueFd worker_;
  UniqueFd upstream_;
  AgentFilter filter_;
  State state_ = State::kReadRequest;
  std::string message_;  // With its length: what has been read, or is left to write.
};

}  // namespace spawnd::gates
