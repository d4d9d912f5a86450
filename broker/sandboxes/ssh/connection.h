#pragma once

#include "base/daemon/mutex.h"
#include "broker/sandboxes/ssh/directory.h"
#include "broker/sandboxes/ssh/helper.h"
#include "broker/secrets/tether.h"

namespace spawnd::broker::ssh {

// In a runtime's directory: the socket that is forwarded as the remote's agent.
inline constexpr char kAgentName[] = "agent";

// One ssh process, logged in, and its control shell on the remote. When either ends, that shell
// kills the processes that it was told to keep. The broker reads nothing that either writes.
// Thread-safe once it is open.
class SshConnection {
 public:
  // `login_agent` may be empty.
  absl::Status Open(const policy::SpawnPlan& plan, const Directory& directory,
                    const std::string& login_agent, const WaitContext& wait);
  ~SshConnection();

  bool Alive() const;
  // The socket for one more session, or null if it is full. The place is free again, and the socket
  // closed, only when the session is over: output may still be on its way after a job has ended.
  std::shared_ptr<const UniqueFd> Reserve();
  // The server allows no more sessions than there are. False if that is none.
  bool LimitSessions();

  // Starts the helper for a command on the session `socket`. `streams` are those from SSH_INPUT on.
  absl::Status StartHelper(const policy::SpawnPlan& plan, remote::Setup setup, int socket,
                           std::vector<int> streams, SshHelper& helper) const;
  // Gives the control shell one of the orders in helpers/ssh/scripts.h. It never blocks.
  absl::Status Order(const std::string& order);
  // Whether its commands may still have a process on the remote.
  bool IsInUse(const policy::SpawnPlan& plan) const;
  // By ssh, for all sessions.
  remote::Update BytesWritten() const;

  // Ends the control shell's input. It never blocks.
  void Close();
  const Event& closed() const { return closed_; }

 private:
  const std::string tag_ = "spawnd-" + RandomHex(8);
  std::string socket_path_;
  std::unique_ptr<Tether> ssh_;
  UniqueFd control_;  // The control shell's session, input and output.
  UniqueFd orders_;
  UniqueFd replies_;
  Event closed_;

  Mutex mutex_;
  std::vector<std::shared_ptr<const UniqueFd>> sessions_ ABSL_GUARDED_BY(mutex_);
  // sshd allows ten by default. One is for control, and it may be slow to free another.
  size_t capacity_ ABSL_GUARDED_BY(mutex_) = 8;
};

}  // namespace spawnd::broker::ssh
