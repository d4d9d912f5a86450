#pragma once

#include <unistd.h>

#include <mutex>

#include "absl/status/statusor.h"
#include "base/ipc/process.h"
#include "client/cli/arguments.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// Connects to the running broker that the options select.
absl::StatusOr<Client> ConnectToRunning(const GlobalOptions& options);

// For a command that reads a policy or a log and is given none: with a socket named, they are that
// broker's.
absl::Status FollowNamedSocket(Arguments& arguments);

// The absolute path of the policy that a private broker would load, or "" for the built-in one.
absl::StatusOr<std::string> PrivatePolicyPath(const GlobalOptions& options);

// Reaches a running broker, or starts a private one that ends with this object.
class BrokerAccess {
 public:
  // A private broker writes its diagnostics to `error_fd`.
  explicit BrokerAccess(int error_fd = STDERR_FILENO) : error_fd_(error_fd) {}
  ~BrokerAccess() { Stop(); }

  // Starts a private broker for --policy, or if no socket is named and no default one answers.
  absl::StatusOr<Client> Connect(const GlobalOptions& options);

  // Starts a private broker, whether or not one is running. If it exits instead, the error's
  // message is empty, because it has said why.
  absl::StatusOr<Client> ConnectToPrivate(const GlobalOptions& options, bool builtin);

  // Whether the broker is a private one with the built-in policy.
  bool builtin() const { return builtin_; }

  // Ends a private broker and returns its wait status, or -1. Any thread may call it.
  int Stop();

 private:
  absl::StatusOr<Client> StartPrivate(const GlobalOptions& options);

  const int error_fd_;
  bool builtin_ = false;
  std::mutex mutex_;   // Guards the rest.
  UniqueFd lifeline_;  // The broker exits when this closes, also if spawnctl is killed.
  Process process_;
  std::string control_path_;  // Its control socket, or "".
};

}  // namespace spawnd::cli
