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
constexpr absl::Duration kLongestDelay = absl::Seconds(10);
// How far notices may overdraw a share that denials have used up.
constexpr absl::Duration kNoticeCredit = absl::Minutes(5);
constexpr size_t kChainBytes = 200;  // About what the writer adds to a record.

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

absl::Status AuditStore::Write(absl::string_view fields, const PolicyVersion* policy, uid_t uid) {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(DelayLocked(uid).status());
  RETURN_IF_ERROR(WriteLocked(fields, policy, /*strict=*/true));
  Charge(uid, fields.size());
  return absl::OkStatus();
}

void AuditStore::Note(absl::string_view fields, const PolicyVersion* policy, uid_t uid) {
  const MutexLock lock(mutex_);
  if (WriteLocked(fields, policy, /*strict=*/false).ok()) Charge(uid, fields.size());
}

void AuditStore::NoteIfAffordable(absl::string_view fields, const PolicyVersion* policy, uid_t uid,
                                  const std::string& user, const std::string& kind) {
  const MutexLock lock(mutex_);
  // Those who may not call at all have one share between them: one user can have thousands of uids.
  const uid_t payer =
      kind.ends_with(std::string(reason::kCallerNotAllowed.name)) ? AuditBudget::kOthers : uid;
  const bool fit = Debt(payer, fields.size()) <=
                   (kind.starts_with("notice:") ? kNoticeCredit : absl::ZeroDuration());
  if (!budget_.Spend(uid, user, fields.size(), kind, fit)) return;
  if (WriteLocked(fields, policy, /*strict=*/false).ok()) Charge(payer, fields.size());
}

bool AuditStore::Affords(uid_t uid, const std::string& user, size_t bytes,
                         const std::string& kind) {
  const MutexLock lock(mutex_);
  return budget_.Spend(uid, user, bytes, kind, Debt(uid, bytes) == absl::ZeroDuration());
}

absl::StatusOr<absl::Duration> AuditStore::Delay(uid_t uid) {
  const MutexLock lock(mutex_);
  return DelayLocked(uid);
}

bool AuditStore::IsStrained() {
  const MutexLock lock(mutex_);
  return budget_.IsStrained() || shares_.IsStrained();
}

uint64_t AuditStore::RoomFor(uid_t uid) const {
  return uid == owner_ || uid == kNobody ? UINT64_MAX : std::min(max_bytes_, writer_.last_room());
}

void AuditStore::Charge(uid_t uid, size_t bytes) {
  if (RoomFor(uid) != UINT64_MAX) shares_.Charge(uid, bytes + kChainBytes, RoomFor(uid));
}

absl::Duration AuditStore::Debt(uid_t uid, size_t bytes) const {
  return RoomFor(uid) == UINT64_MAX ? absl::ZeroDuration() : shares_.Debt(uid, bytes, RoomFor(uid));
}

absl::StatusOr<absl::Duration> AuditStore::DelayLocked(uid_t uid) const {
  const absl::Duration debt = Debt(uid, 0);
  if (debt <= kLongestDelay) return debt;
  return Refuse(reason::kLimitExceeded, "uid ", uid,
                " has used its share of the audit log. Try again in ",
                absl::ToInt64Seconds(debt) + 1, " s, or have the broker's owner ",
                RoomFor(uid) < max_bytes_ ? "free some disk space." : "raise --audit-max-size.");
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
  absl::Status archived = Archive(directory_, policy.hash, policy.texts);
  if (absl::IsResourceExhausted(archived)) {
    writer_.SpendSpare();
    archived = Archive(directory_, policy.hash, policy.texts);
  }
  RETURN_IF_ERROR(archived);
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
