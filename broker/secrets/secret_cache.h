#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/daemon/mutex.h"
#include "base/daemon/wait.h"
#include "base/secret.h"

namespace spawnd::broker {

// Values of the secrets that have `cache`, for one version of the policy. Safe to share between
// threads.
class SecretCache {
 public:
  struct Key {
    uid_t caller;
    std::string profile;
    std::string workspace;
    std::string name;
    bool operator<(const Key& other) const {
      return std::tie(caller, profile, workspace, name) <
             std::tie(other.caller, other.profile, other.workspace, other.name);
    }
  };

  // The kept value, or that of `fetch`. Spawns that ask meanwhile share that one fetch's outcome,
  // unless their `wait` gives up. A failure or an empty value is not kept.
  absl::StatusOr<Secret> Get(const Key& key, absl::Duration lifetime, const WaitContext& wait,
                             absl::FunctionRef<absl::StatusOr<Secret>()> fetch);

  // Drops the kept value if it is `value`.
  void Forget(const Key& key, const Secret& value);

  // Wipes the values whose time is up, and returns how long until the next one's is.
  absl::Duration Expire();

 private:
  struct Entry {
    std::optional<absl::StatusOr<Secret>> outcome;  // None while it is being fetched.
    absl::Time expiry = absl::InfiniteFuture();
  };

  Mutex mutex_;
  CondVar fetched_;
  std::map<Key, std::shared_ptr<Entry>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
