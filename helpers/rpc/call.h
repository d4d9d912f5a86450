#pragma once

#include <memory>
#include <optional>

#include "helpers/rpc/broker_link.h"
#include "helpers/rpc/stream.h"

namespace spawnd::rpc {

class Server;

// Serves one stream, and is destroyed when that is finished or closed. The broker is told then.
class Call : public Task {
 public:
  Call(Server& server, Stream& stream);
  ~Call() override { link_.Abandon(number_); }

 protected:
  // Does what can be done now. An error finishes the call.
  virtual absl::Status Advance() = 0;
  // Takes one of the broker's frames. Advance() follows.
  virtual void Hear(const ToHelper& frame, std::vector<UniqueFd> fds);

  // Reads the one message of a call that has only one. False until it is here.
  absl::StatusOr<bool> ReadRequest(google::protobuf::MessageLite& request);
  absl::Status Ask(ToBroker request);
  // Has another call serve the stream in place of this one, which then ends.
  absl::Status Detach(v1::Command& command);
  // Whether the link has room for a signal. If not, this is woken to ask again.
  bool AwaitLink();
  // The number of the last Ask() on the link, or 0.
  uint64_t number() const { return number_; }

  Server& server_;
  BrokerLink& link_;
  Stream& stream_;
  bool started_ = false;            // Its first reply has come.
  std::optional<ToHelper> answer_;  // The frame that finished the last Ask().

 private:
  void Work() final;

  std::unique_ptr<Call> successor_;
  uint64_t number_ = 0;
  // Denied events that came before Started, which is always first.
  std::vector<std::string> early_;
};

// False if `bytes` are no such message. They may nest far less deeply than the broker allows, which
// would take a frame that it cannot parse for a broken helper.
bool ParseRequest(const std::string& bytes, google::protobuf::MessageLite& request);

// Each returns null for a method that is not its own.
std::unique_ptr<Call> MakeBrokerCall(Server& server, Stream& stream);
std::unique_ptr<Call> MakeExecCall(Server& server, Stream& stream);
std::unique_ptr<Call> MakeAttachCall(Server& server, Stream& stream);
std::unique_ptr<Call> MakeWatchCall(Server& server, Stream& stream);
std::unique_ptr<Call> MakeStandardCall(Server& server, Stream& stream);

// For a stream whose request has been read. It takes `command`.
std::unique_ptr<Call> MakeDetachCall(Server& server, Stream& stream, v1::Command& command);

}  // namespace spawnd::rpc
