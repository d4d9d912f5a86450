#include "audit/writer/store.h"

#include <syslog.h>
#include <systemd/sd-journal.h>

#include "audit/writer/archive.h"
#include "audit/writer/record.h"
#include "base/daemon/event.h"
#include "base/daemon/log.h"
#include "base/daemon/thread.h"

namespace spawnd::audit {
namespace {

constexpr absl::Duration kAnnounceEvery = absl::Seconds(5);
constexpr absl::Duration kCountEvery = absl::Minutes(1);
constexpr absl::Duration kPruneEvery = absl::Hours(1);

}  // namespace

AuditStore::~AuditStore() {
  MutexLock lock(mutex_);
  stopping_ = true;
  changed_.Signal();
  lock.Unlock();
  if (upkeep_.joinable()) upkeep_.join();
  lock.Lock();
  try {
    RecordSuppressed();
  } catch (const std::exception& error) {
    spawnd::Log(Level::kWarning, "cannot record what was suppressed: ", error.what());
  }
  Announce(writer_.head());
}

absl::Status AuditStore::StartUpkeep() {
  ASSIGN_OR_RETURN(upkeep_, StartThread([this] { Upkeep(); }));
  return absl::OkStatus();
}

absl::Status AuditStore::Write(absl::string_view fields, const PolicyVersion* policy) {
  const MutexLock lock(mutex_);
  return WriteLocked(fields, policy, /*strict=*/true);
}

void AuditStore::Note(absl::string_view fields, const PolicyVersion* policy) {
  const MutexLock lock(mutex_);
  WriteLocked(fields, policy, /*strict=*/false).IgnoreError();
}

void AuditStore::NoteIfAffordable(absl::string_view fields, const PolicyVersion* policy, uid_t uid,
                                  const std::string& user, const std::string& kind) {
  const MutexLock lock(mutex_);
  if (!budget_.Spend(uid, user, fields.size(), kind)) return;
  WriteLocked(fields, policy, /*strict=*/false).IgnoreError();
}

bool AuditStore::Affords(uid_t uid, const std::string& user, size_t bytes,
                         const std::string& kind) {
  const MutexLock lock(mutex_);
  return budget_.Spend(uid, user, bytes, kind);
}

bool AuditStore::IsStrained() {
  const MutexLock lock(mutex_);
  return budget_.IsStrained();
}

absl::Status AuditStore::WriteLocked(absl::string_view fields, const PolicyVersion* policy,
                                     bool strict) {
  const uint64_t generation = writer_.generation();
  absl::Status written = writer_.Locked([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (policy != nullptr) {
      if (absl::Status recorded = RecordPolicy(*policy); strict && !recorded.ok()) return recorded;
    }
    return fields.empty() ? absl::OkStatus() : writer_.Append(fields);
  });
  if (writer_.generation() != generation) changed_.Signal();
  if (written.ok()) return written;
  absl::Status failure =
      Refuse(reason::kAuditFailed, "cannot write the audit log in ", writer_.directory(), " (",
             written.message(), "). Free some space there, or correct its permissions.");
  spawnd::Log(Level::kWarning, failure.message());
  return failure;
}

absl::Status AuditStore::RecordPolicy(const PolicyVersion& policy) {
  if (policy.recorded_in == writer_.generation()) return absl::OkStatus();
  RETURN_IF_ERROR(Archive(writer_.directory(), policy.hash, policy.texts));
  RETURN_IF_ERROR(writer_.Append(policy.fields));
  policy.recorded_in = writer_.generation();
  return absl::OkStatus();
}

void AuditStore::RecordSuppressed() {
  auto& all = budget_.suppressed();
  for (; !all.empty(); all.erase(all.begin())) {
    const auto& [uid, suppressed] = *all.begin();
    uint64_t count = 0;
    for (const auto& [kind, times] : suppressed.counts) count += times;
    Value fields = Value::parse(writer_.own_fields());
    fields.update({{"event", "suppressed"},
                   {"caller", Value::object()},
                   {"since", TimeText(suppressed.since)},
                   {"count", count},
                   {"counts", suppressed.counts}});
    if (uid != AuditBudget::kOthers) fields["caller"]["uid"] = uid;
    if (!suppressed.user.empty()) fields["caller"]["user"] = suppressed.user;
    if (!WriteLocked(Dump(fields), nullptr, /*strict=*/false).ok()) return;
  }
}

void AuditStore::Announce(const Head& head) {
  if (std::exchange(announced_, head) == head) return;
  const std::string message = absl::StrCat("audit head ", head.hash, " at record ", head.seq);
  if (ToJournal() &&
      sd_journal_send("MESSAGE=%s", message.c_str(), "PRIORITY=%d", LOG_INFO,
                      "SYSLOG_IDENTIFIER=spawnd", "SPAWND_AUDIT_HEAD=%s", head.hash.c_str(),
                      "SPAWND_AUDIT_SEQ=%s", absl::StrCat(head.seq).c_str(), "SPAWND_AUDIT_LOG=%s",
                      directory_.c_str(), nullptr) >= 0) {
    return;
  }
  spawnd::Log(Level::kInfo, message);
}

void AuditStore::Prune() {
  const absl::StatusOr<bool> due = pruner_.Survey();
  absl::Status status = due.status();
  if (due.value_or(false)) {
    const MutexLock lock(mutex_);
    status = writer_.Locked(
        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return pruner_.Prune(writer_); });
  }
  if (!status.ok()) spawnd::Log(Level::kWarning, "cannot prune the audit log: ", status.message());
}

void AuditStore::Upkeep() {
  absl::Time next_count = MonotonicNow() + kCountEvery;
  absl::Time next_prune = absl::InfinitePast();
  uint64_t seen = 0;
  MutexLock lock(mutex_);
  do {
    const absl::Time now = MonotonicNow();
    if (now >= next_count) {
      RecordSuppressed();
      next_count = now + kCountEvery;
    }
    const bool rotated = std::exchange(seen, writer_.generation()) != writer_.generation();
    const Head head = writer_.head();
    lock.Unlock();
    Announce(head);
    if (prunes_ && (rotated || now >= next_prune)) {
      Prune();
      next_prune = now + kPruneEvery;
    }
    lock.Lock();
    if (!stopping_ && seen == writer_.generation()) changed_.Wait(mutex_, kAnnounceEvery);
  } while (!stopping_);
}

}  // namespace spawnd::audit
