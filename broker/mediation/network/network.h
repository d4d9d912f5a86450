#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/daemon/mutex.h"
#include "broker/mediation/network/authority.h"
#include "broker/secrets/placeholder_ids.h"
#include "policy/model/env/environment.h"
#include "policy/plan/plan.h"
#include "spawnd/unique_fd.h"

namespace spawnd::broker {

// What the commands of one sandbox bring to its network gate: the values behind placeholders, and
// published ports. Safe to share between threads.
class Network {
 public:
  struct Listener {
    UniqueFd socket;
    int port;  // In the sandbox.
  };
  // Since the gate last asked.
  struct News {
    bool settings = false;
    std::vector<Listener> listeners;
  };

  explicit Network(std::shared_ptr<const policy::SpawnPlan> plan);

  // Once, first. Returns the plan to build the sandbox from, which trusts its new authority.
  absl::StatusOr<policy::SpawnPlan> Start(const policy::BrokerConfig& config);

  // Takes each guarded value out of `environment`, and leaves its placeholder.
  absl::Status Guard(const policy::Profile& profile, policy::Environment& environment);

  // Sets the value behind a placeholder.
  absl::Status Keep(const std::string& name, const policy::SecretSource& source, Secret value);
  // Empty unless it came from `source`.
  Secret Value(const std::string& name, const policy::SecretSource& source) const;

  // Gives `approve` the `wanted` with the host's ports, and opens none unless it agrees. One that
  // is published already stays as it is.
  absl::Status Publish(std::vector<policy::Publication> wanted,
                       absl::FunctionRef<absl::Status(std::vector<policy::Publication>)> approve);
  std::vector<policy::Publication> published() const;

  // For the gate. The descriptor is readable when there is news.
  int news_fd() const { return news_fd_.get(); }
  News TakeNews();
  // A memory file with the proxy's Settings.
  absl::StatusOr<UniqueFd> SettingsFile(const policy::SpawnPlan& rules) const;
  // It publishes no more.
  void Close();

 private:
  struct Placeholder {
    policy::SecretSource source;
    Secret value;
  };

  const std::shared_ptr<const policy::SpawnPlan> plan_;
  const UniqueFd news_fd_;
  Authority authority_;
  PlaceholderIds ids_;
  // Lets one command publish at a time. The gate never takes it, so a slow audit log holds up no
  // connection.
  Mutex publishing_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::map<std::string, Placeholder> placeholders_ ABSL_GUARDED_BY(mutex_);
  std::vector<policy::Publication> published_ ABSL_GUARDED_BY(mutex_);
  News news_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace spawnd::broker
