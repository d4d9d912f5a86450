#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/ipc/process.h"
#include "broker/sandboxes/ssh/directory.h"
#include "broker/sandboxes/ssh/mux.h"
#include "policy/plan/plan.h"

namespace spawnd::broker::ssh {

// In a runtime's directory: the socket that is forwarded as the remote's agent.
inline constexpr char kAgentName[] = "agent";

// The refusal for a step that failed after the login.
absl::Status SessionFailure(const policy::SpawnPlan& plan, const absl::Status& cause);

// One ssh process, logged in, and its control session. When either ends, for whatever reason, the
// remote shell kills the process groups that it was told to keep. Thread-safe.
class Connection {
 public:
  // `login_agent` may be empty.
  static absl::StatusOr<std::shared_ptr<Connection>> Open(const policy::SpawnPlan& plan,
                                                          const Directory& directory,
                                                          const std::string& login_agent,
                                                          const Patience& patience);
  ~Connection();

  // Whether it still works.
  bool Alive();
  // The socket for one more session, or null if it is full. The place is free again, and the socket
  // closed, only when the session is over: output may still be on its way after a job has ended.
  std::shared_ptr<const UniqueFd> Reserve();
  // The server allows no more sessions than there are. False if that is none.
  bool LimitSessions();

  // See ControlCommand(). Order() never blocks. End() says whether the witness was alive. If it is
  // Cancelled or DeadlineExceeded, the order is still on its way.
  absl::Status Order(const std::string& order);
  absl::StatusOr<bool> End(const std::string& arguments, Patience patience);

  // How many bytes ssh has written, for all sessions, if the kernel says.
  std::optional<uint64_t> BytesWritten() const;

  // Ends the orders. It never blocks.
  void Close();
  const Event& closed() const { return closed_; }

  // The process group that has ssh.
  pid_t group() const { return tether_.pid(); }

 private:
  absl::Status LogIn(const policy::SpawnPlan& plan, const Directory& directory,
                     const std::string& login_agent, const Patience& patience);
  absl::Status StartControl(const Patience& patience);
  // Appends what ssh has printed. False once it has ended.
  bool ReadMessages(std::string& text);

  std::string tag_;
  std::string socket_path_;
  Process tether_;
  UniqueFd lifeline_;  // The tether's input.
  UniqueFd messages_;
  UniqueFd control_;  // The control session's socket, input and output.
  UniqueFd orders_;
  UniqueFd replies_;
  Event closed_;

  std::timed_mutex replies_mutex_;
  uint64_t ends_ = 0;
  std::mutex sessions_mutex_;
  std::vector<std::shared_ptr<const UniqueFd>> sessions_;
  // sshd allows ten by default. One is for control, and it may be slow to free another.
  size_t capacity_ = 8;
};

}  // namespace spawnd::broker::ssh
