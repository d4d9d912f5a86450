#pragma once

#include <string>
#include <thread>
#include <vector>

#include "audit/writer/budget.h"
#include "audit/writer/retention.h"
#include "audit/writer/writer.h"
#include "base/daemon/mutex.h"

namespace spawnd::audit {

// What the audit log keeps of one loaded policy. It lasts as long as the spawns that it decided.
struct PolicyVersion {
  uint64_t number = 0;  // Grows with each load.
  std::string hash;
  std::vector<std::string> texts;  // Blanked.
  std::string fields;              // Of its record, as JSON.
  // The writer's generation when it was last recorded. The store's mutex guards it.
  mutable uint64_t recorded_in = 0;
};

// Puts records in the log, and looks after it. Safe to share between threads.
class AuditStore {
 public:
  static constexpr uid_t kNobody = -2;

  // `owner` is the user whose own log this is, or kNobody. It is held to no share.
  AuditStore(const std::string& directory, const Retention& retention, std::string own_fields,
             uid_t owner)
      : prunes_(retention != Retention()),
        max_bytes_(retention.bytes),
        owner_(owner),
        directory_(directory),
        writer_(directory, retention.file_bytes(), std::move(own_fields)),
        pruner_(directory, retention) {}
  // Records what was suppressed, and announces the last head.
  ~AuditStore();

  // Starts the thread that announces the head, prunes and counts what was suppressed.
  absl::Status StartUpkeep();

  // Writes `fields`, a JSON object, unless it is empty. Each file gets the record of a `policy`
  // before any that names it, so that pruning older files takes nothing that it needs. It refuses
  // if `uid`, whose record it is, is far past its share.
  absl::Status Write(absl::string_view fields, const PolicyVersion* policy, uid_t uid);

  // For a record of what cannot be undone. It is written even if its policy cannot be archived.
  void Note(absl::string_view fields, const PolicyVersion* policy, uid_t uid);

  // Like Note, within the budget of `uid`.
  void NoteIfAffordable(absl::string_view fields, const PolicyVersion* policy, uid_t uid,
                        const std::string& user, const std::string& kind);

  // Charges the same budget for `bytes`. If they do not fit, it counts one of `kind`.
  bool Affords(uid_t uid, const std::string& user, size_t bytes, const std::string& kind);

  // How long `uid` must wait to be within its share of the log. It refuses if that is too long.
  absl::StatusOr<absl::Duration> Delay(uid_t uid);

  bool IsStrained();

 private:
  absl::Status WriteLocked(absl::string_view fields, const PolicyVersion* policy, bool strict)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RecordPolicy(const PolicyVersion& policy) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t RoomFor(uid_t uid) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Charge(uid_t uid, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Duration Debt(uid_t uid, size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<absl::Duration> DelayLocked(uid_t uid) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RecordSuppressed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Announce(const Head& head);
  void Prune();
  void Upkeep();

  const bool prunes_;
  const uint64_t max_bytes_;
  const uid_t owner_;
  const std::string directory_;
  // Held over each write, because it gives the records their order.
  Mutex mutex_;
  Writer writer_ ABSL_GUARDED_BY(mutex_);
  AuditBudget budget_ ABSL_GUARDED_BY(mutex_);
  AuditShares shares_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar changed_;
  std::thread upkeep_;
  // These are that thread's.
  Pruner pruner_;
  Head announced_;
};

}  // namespace spawnd::audit
