#pragma once

#include <list>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "client/cli/broker_access.h"

namespace spawnd::cli::doctor {

// Private brokers on a temporary state directory, which a fatal signal also removes.
class Scratch {
 public:
  // Call it before there are threads. One that it starts uses this object until the process exits.
  absl::Status Open();

  const std::string& directory() const { return directory_; }

  // For an empty `policy`, the built-in one. If the broker exits, the error is what it printed.
  absl::StatusOr<Client> StartBroker(const std::string& policy);

  // Ends the brokers and removes the directory.
  absl::Status Close();

 private:
  absl::Status CloseLocked();

  std::mutex mutex_;  // Guards the rest.
  std::string directory_;
  std::list<BrokerAccess> brokers_;
};

}  // namespace spawnd::cli::doctor
