// A Spawn or Exec with `detach`, from its request to Started. Cancelling it leaves nothing running.

#include "base/refusal.h"
#include "helpers/rpc/call.h"
#include "helpers/rpc/server.h"

namespace spawnd::rpc {
namespace {

class DetachCall final : public Call {
 public:
  DetachCall(Server& server, Stream& stream, v1::Command& command)
      : Call(server, stream),
        spawn_(std::make_shared<DetachedSpawn>(server.loop(), link_, server.detached())) {
    spawn_->Join(*this);
    begun_ = spawn_->Start(command, stream.origin());
  }

  ~DetachCall() override { spawn_->Leave(*this); }

 private:
  absl::Status Advance() override {
    RETURN_IF_ERROR(begun_);
    for (const std::string& event : std::exchange(spawn_->waiting, {})) stream_.Write(event);
    if (!spawn_->started().empty()) {
      stream_.Write(spawn_->started());
      stream_.Finish(absl::OkStatus());
      return absl::OkStatus();
    }
    if (spawn_->ending()) return StatusOf(spawn_->ending()->finish());
    ASSIGN_OR_RETURN(const std::optional<std::string> more, stream_.Take());
    if (!more) return absl::OkStatus();
    return Refuse(reason::kInvalidRequest,
                  "a call with `detach` takes no second message. Send input with Attach.");
  }

  const std::shared_ptr<DetachedSpawn> spawn_;
  absl::Status begun_;
};

}  // namespace

std::unique_ptr<Call> MakeDetachCall(Server& server, Stream& stream, v1::Command& command) {
  return std::make_unique<DetachCall>(server, stream, command);
}

}  // namespace spawnd::rpc
