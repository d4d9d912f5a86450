#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/daemon/mutex.h"
#include "broker/sandboxes/guard/covers.h"
#include "broker/sandboxes/local/backend.h"
#include "helpers/git/messages/git.pb.h"

namespace spawnd::broker {

// One spawnd-git, which starts with its first session. Safe to share between threads.
class GuardHelper {
 public:
  // The last two outlive this.
  GuardHelper(git::Settings settings, const policy::BrokerConfig& config, LocalBackend& backend);
  ~GuardHelper();

  const git::Settings& settings() const { return settings_; }

  // Returns the session's socket. It starts another process if the last has ended.
  absl::StatusOr<UniqueFd> Open(const git::Begin& begin);
  // For one that does not answer.
  void Kill();
  // Continues it, in case something has stopped it.
  void Resume();

  // The latest that it has sent, or null.
  SharedCovers covers() const;
  // It is not trusted: an error if a cover is not one that it may ask for.
  absl::StatusOr<SharedCovers> Adopt(const git::Update& update);

  // A worker may have done something that has not been checked, which is left to the next broker.
  std::atomic<bool> unchecked = false;

 private:
  absl::Status Start() ABSL_EXCLUSIVE_LOCKS_REQUIRED(starting_);

  git::Settings settings_;
  const policy::BrokerConfig& config_;
  LocalBackend& backend_;
  Mutex starting_;
  std::unique_ptr<sandbox::Sandbox> sandbox_ ABSL_GUARDED_BY(starting_);
  UniqueFd control_ ABSL_GUARDED_BY(starting_);
  std::string pending_path_ ABSL_GUARDED_BY(starting_);
  UniqueFd pending_ ABSL_GUARDED_BY(starting_);
  mutable Mutex mutex_;
  SharedCovers covers_ ABSL_GUARDED_BY(mutex_);
};

// Starts spawnd-git in a GuardSandbox(), and returns its socket.
absl::StatusOr<UniqueFd> RunGitHelper(sandbox::Sandbox& sandbox, const char* job);

// The file gets its name only once it is locked and whole.
absl::StatusOr<UniqueFd> WriteLocked(const std::string& path, const std::string& bytes);

// The settings of each helper that has run, so that what it set aside can be put back.
std::string GuardSettingsPath(const policy::BrokerConfig& config, const std::string& name);
// A file for each helper that is running, named for its settings, and locked by its broker.
std::string PendingGuardsPath(const policy::BrokerConfig& config);

}  // namespace spawnd::broker
