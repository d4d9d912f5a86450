#ifndef SPAWND_CLIENT_CLI_BROKER_ACCESS_H_
#define SPAWND_CLIENT_CLI_BROKER_ACCESS_H_

#include <mutex>

#include "absl/status/statusor.h"
#include "base/process.h"
#include "client/cli/arguments.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// Connects to the running broker that the options select.
absl::StatusOr<Client> ConnectToRunning(const GlobalOptions& options);

// Reaches a running broker, or starts a private one that ends with this object.
class BrokerAccess {
 public:
  ~BrokerAccess() { Stop(); }

  // Starts a private broker for --policy, or if no socket is named and no default one answers.
  absl::StatusOr<Client> Connect(const GlobalOptions& options);

  // Whether the broker is a private one with the built-in policy.
  bool builtin() const { return builtin_; }

  // Ends a private broker and returns its wait status, or -1. Any thread may call it.
  int Stop();

 private:
  absl::StatusOr<Client> StartPrivate(const GlobalOptions& options);

  bool builtin_ = false;
  std::mutex mutex_;   // Guards the rest.
  UniqueFd lifeline_;  // The broker exits when this closes, also if spawnctl is killed.
  Process process_;
};

}  // namespace spawnd::cli

#endif  // SPAWND_CLIENT_CLI_BROKER_ACCESS_H_
