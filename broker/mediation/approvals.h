#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>

#include "broker/mediation/gate.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// A worker's or caller's text as v1::Approval has it. `secrets` may be null.
std::string ForApprover(const std::shared_ptr<const Redactor>& secrets, const std::string& text);

struct Question {
  SpawnRecord record;  // Who asks, and under which version of the policy.
  std::shared_ptr<const Redactor> secrets;
  v1::Approval shown;  // Its kind, its sandbox and what it asks for. The board adds the rest.
  std::string bound;   // An approval serves only a question of that sandbox with the same bytes.
};

// The broker's open questions, and the answers that still count. Safe to share between threads.
class Approvals {
 public:
  // Gives the event as one caller may see it, if at all.
  using View = absl::FunctionRef<std::optional<v1::WatchEvent>(const policy::Caller&)>;

  Approvals(const policy::BrokerConfig& config, AuditLog& audit,
            std::function<std::shared_ptr<const GatePolicy>()> in_force)
      : config_(config), audit_(audit), in_force_(std::move(in_force)) {}

  // Puts the question, unless it has been put, and never waits. A result that has an outcome is an
  // approval, which this call has used. After any other, ask again once `changed` is raised. It has
  // no id if the question was made under an earlier policy.
  absl::StatusOr<v1::Approval> Ask(const Question& question, const std::shared_ptr<Event>& changed);

  // Withdraws the question, unless another asker still holds its event.
  void Leave(const std::string& id);
  void EndSandbox(const std::string& sandbox_id);
  // Ends what has expired, or what the policy in force no longer asks. Returns when that is next
  // due.
  absl::Time Sweep();

  absl::StatusOr<v1::ApproveResponse> Answer(const policy::Caller& caller,
                                             const v1::ApproveRequest& request);
  void List(const policy::Caller& caller, v1::ListResponse& response);
  // `listener` is told of each new question and outcome, and must not block. Null removes it.
  void Listen(const void* owner, std::function<void(View)> listener);

 private:
  struct Entry {
    std::string key;  // Empty once it has ended. It then only counts against the limits.
    SpawnRecord record;
    v1::Approval shown;
    absl::Time expiry;
    std::set<std::weak_ptr<Event>, std::owner_less<>> askers;
  };

  absl::Status Add(const Question& question, const std::string& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Time Tidy() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool StillAsks(const Entry& entry, const policy::Policy& now) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(Entry& entry, const char* outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Announce(Entry& entry, absl::Duration life) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<v1::Approval> SeenBy(const policy::Caller& caller, const Entry& entry) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const policy::BrokerConfig& config_;
  AuditLog& audit_;
  const std::function<std::shared_ptr<const GatePolicy>()> in_force_;
  // Held while a question or an answer is recorded, so that neither takes effect before that.
  Mutex mutex_;
  std::shared_ptr<const GatePolicy> policy_ ABSL_GUARDED_BY(mutex_);
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::map<const void*, std::function<void(View)>> listeners_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace spawnd::broker
