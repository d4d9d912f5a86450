#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "base/daemon/mutex.h"
#include "broker/cache/loaded_policy.h"

namespace spawnd::broker {

// `status` in other words.
absl::Status WithMessage(const absl::Status& status, const std::string& message);

// Holds the policy in force.
class PolicyStore {
 public:
  using OnLoad = std::function<void(const LoadedPolicy&)>;

  // An empty `path` stands for the built-in policy. `on_load` is told of each one that is put in
  // force.
  PolicyStore(std::string path, const policy::BrokerConfig& config, LocalBackend& backend,
              StartHelper start_helper, OnLoad on_load)
      : path_(std::move(path)),
        config_(config),
        backend_(backend),
        start_helper_(std::move(start_helper)),
        on_load_(std::move(on_load)) {}

  const std::string& path() const { return path_; }

  // All or nothing: after an error, the policy that was in force still is. If none was, Current()
  // has the error as its problem(). `ended` gets the term that this ends, if any.
  absl::Status Load(std::shared_ptr<const PolicyTerm>* ended = nullptr);

  // It reads the file at each call, since root cannot reload every user's broker. An error if the
  // ceiling cannot be used, or forbids this broker.
  absl::StatusOr<SharedCeiling> CurrentCeiling() const;

  // As GatePolicy::Advise().
  absl::Status Advise(const absl::Status& refusal) const;

  // Whether the policy in force could not be had again from its files.
  bool IsIrreplaceable() const;

  std::shared_ptr<const PolicyTerm> Term() const;  // Null until a policy has been in force.
  std::shared_ptr<const LoadedPolicy> Current() const;
  // The same, for a request. While none is in force, this tries the files again, and says as much
  // of the cause as `caller` may know.
  absl::StatusOr<std::shared_ptr<const LoadedPolicy>> For(const policy::Caller& caller);

  // Refuses, as REVOKED, a spawn that the policy now in force would not grant as it stands.
  absl::Status CheckStillGranted(const audit::SpawnRecord& spawn) const;
  // The same, if it keeps something that its gates cannot take back.
  absl::Status CheckHoldsNoMore(const audit::SpawnRecord& spawn) const;

 private:
  // The kernel's word on a caller's groups dates from its login, and may be the only word there is.
  // So it has left a group only if the user database was seen to list it there.
  struct Member {
    std::vector<gid_t> last_seen_with;
    std::set<gid_t> ever_listed;
  };

  // Gives `parse` the socket of a new spawnd-policy.
  template <typename T>
  absl::StatusOr<T> WithParser(absl::FunctionRef<absl::StatusOr<T>(int)> parse) const;
  absl::StatusOr<policy::Policy> Read() const;
  // Looks the user up, and returns the groups that it has left.
  std::set<gid_t> GroupsLeft(uid_t uid);

  const std::string path_;
  const policy::BrokerConfig& config_;
  LocalBackend& backend_;
  const StartHelper start_helper_;
  const OnLoad on_load_;
  Watcher watcher_;
  // Held while the files are read, or an older text could be the last to be put in force. No
  // request
  // waits for it while there is a policy.
  Mutex loading_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::shared_ptr<const LoadedPolicy> current_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<PolicyTerm> term_ ABSL_GUARDED_BY(mutex_);
  mutable SharedCeiling ceiling_ ABSL_GUARDED_BY(mutex_);  // The latest that was parsed.
  std::map<uid_t, Member> members_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
