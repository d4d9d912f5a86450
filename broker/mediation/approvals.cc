#include "broker/mediation/approvals.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/daemon/proto_time.h"
#include "base/digest/digest.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/routes.h"

namespace spawnd::broker {
namespace {

// Of a question since it was last asked, and of an approval that has not been used.
constexpr absl::Duration kQuestionLife = absl::Minutes(15);
// For this long a rejection stands, and an ended question counts against the limits.
constexpr absl::Duration kQuestionPause = absl::Seconds(30);
constexpr int kQuestionsPerSandbox = 32;
// Past this, each of the uid's sandboxes still has room for a few.
constexpr int kQuestionsPerUid = 256;
constexpr int kQuestionsAlways = 4;
constexpr int kMostQuestionsPerUid = 1024;
constexpr size_t kShownContextBytes = 2048;

void ShowCommand(const Question& question, SpawnRecord& record, v1::Approval& shown) {
  const policy::SpawnPlan& plan = *record.plan;
  const bool whole = shown.kind() == "spawn";
  policy::Strings words;
  size_t size = 0;
  for (auto next = plan.argv.begin();
       next != plan.argv.end() && (whole || size < kShownContextBytes); ++next)
    size += words.emplace_back(Blank(question.secrets, *next)).size() + 1;
  record.argv = policy::BlankCommand(words);
  // A spawn's asker could hide a host or a program in what only looks like a credential.
  for (const std::string& word : whole ? words : record.argv)
    shown.add_argv(ForApprover(nullptr, word.substr(0, whole ? word.size() : kShownContextBytes)));
  shown.set_workspace(ForApprover(question.secrets, plan.workspace.path()));
  shown.set_cwd(ForApprover(question.secrets, plan.cwd));
}

bool AskerChoosesASecret(const policy::SpawnPlan& plan) {
  const auto brought = [](const auto& named) { return named.second.from_caller; };
  const auto writable = [&](const std::string& file) { return plan.workspace.IsWritable(file); };
  return absl::c_any_of(plan.access.profile.secrets, brought) ||
         absl::c_any_of(plan.sources.env_files, writable);
}

// Whoever chooses a secret's value chooses what is blanked, which could be a host or an option.
bool MayHidePart(const policy::SpawnPlan* plan, v1::Approval shown) {
  if (shown.kind() != "spawn") {
    shown.clear_argv();
    shown.clear_workspace();
    shown.clear_cwd();
  }
  while (plan != nullptr && !AskerChoosesASecret(*plan)) plan = plan->access.caller.parent.get();
  return plan != nullptr && shown.SerializeAsString().find(policy::kBlank) != std::string::npos;
}

}  // namespace

std::string ForApprover(const std::shared_ptr<const Redactor>& secrets, const std::string& text) {
  std::string shown;
  for (const unsigned char c : Blank(secrets, text)) {
    shown += absl::ascii_isprint(c) ? std::string(c == '\\' ? 2 : 1, static_cast<char>(c))
                                    : absl::StrFormat("\\x%02x", c);
  }
  return shown;
}

absl::StatusOr<v1::Approval> Approvals::Ask(const Question& question,
                                            const std::shared_ptr<Event>& changed) {
  const policy::Access& access = question.record.plan->access;
  const std::string key = Sha256(absl::StrCat(access.caller.uid, " ", access.profile.name, " ",
                                              question.shown.sandbox_id(), " ", question.bound));
  audit_.UserName(access.caller);  // Its first look-up can be slow, so not under the lock.
  const MutexLock lock(mutex_);
  Tidy();
  if (question.record.policy != policy_->version()) {
    changed->Raise();
    return v1::Approval();
  }
  auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) {
    RETURN_IF_ERROR(Add(question, key));
    entry = std::prev(entries_.end());
  }
  v1::Approval state = entry->shown;
  if (state.outcome() == "rejected") {
    return Refuse(reason::kApprovalRejected, state.answered_by(), " rejected this ", state.kind(),
                  " of profile ", Quoted(state.profile()), " (question ", state.id(),
                  "). It can be asked again after 30 s.");
  }
  if (state.outcome().empty()) {
    std::erase_if(entry->askers, [](const auto& asker) { return asker.expired(); });
    entry->askers.insert(changed);
    entry->expiry = MonotonicNow() + kQuestionLife;
  } else if (!state.keep()) {
    entries_.erase(entry);
  }
  return state;
}

absl::Status Approvals::Add(const Question& question, const std::string& key) {
  const policy::Access& access = question.record.plan->access;
  policy::Caller owner = access.caller;
  owner.parent = nullptr;
  if (config_.is_private &&
      !policy::MayApprove(policy_->policy(), owner, access.profile.name, owner.uid, config_)) {
    return Refuse(reason::kCannotEnforce, "profile ", Quoted(access.profile.name),
                  " needs another user's approval, and no other user can reach a private broker. "
                  "Use a system broker, or add yourself to approvers.users.");
  }
  int of_uid = 0, own = 0;
  for (const Entry& other : entries_) {
    if (other.shown.caller_uid() != access.caller.uid || other.shown.outcome() == "approved")
      continue;
    ++of_uid;
    own += other.shown.sandbox_id() == question.shown.sandbox_id() ? 1 : 0;
  }
  if (own >= (of_uid < kQuestionsPerUid ? kQuestionsPerSandbox : kQuestionsAlways) ||
      of_uid >= kMostQuestionsPerUid) {
    return Refuse(reason::kLimitExceeded, "this needs approval, and a sandbox may have ",
                  kQuestionsPerSandbox, " questions at once and a caller ", kQuestionsPerUid,
                  ". Have some answered (`spawnctl approvals`), and try again 30 s later.");
  }
  Entry entry = {.key = key, .record = question.record, .shown = question.shown};
  entry.shown.set_id(RandomHex(8));
  ToProto(absl::Now(), entry.shown.mutable_time());
  entry.shown.set_caller_uid(access.caller.uid);
  entry.shown.set_caller(ForApprover(nullptr, audit_.UserName(access.caller)));
  entry.shown.set_profile(access.profile.name);
  ShowCommand(question, entry.record, entry.shown);
  if (MayHidePart(entry.record.plan.get(), entry.shown)) {
    return Refuse(reason::kInvalidRequest, "this ", entry.shown.kind(),
                  " needs approval, but a secret's value would hide a part of it. Keep that in a "
                  "variable or a header.");
  }
  RETURN_IF_ERROR(audit_.Approval(entry.record, entry.shown, nullptr));
  Announce(entries_.emplace_back(std::move(entry)), kQuestionLife);
  return absl::OkStatus();
}

void Approvals::Announce(Entry& entry, absl::Duration life) {
  entry.expiry = MonotonicNow() + life;
  for (const std::weak_ptr<Event>& asker : std::exchange(entry.askers, {})) {
    if (const std::shared_ptr<Event> changed = asker.lock()) changed->Raise();
  }
  const auto view = [&](const policy::Caller& caller) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::optional<v1::WatchEvent> event;
    if (const std::optional<v1::Approval> seen = SeenBy(caller, entry)) {
      ToProto(absl::Now(), event.emplace().mutable_time());
      *(seen->outcome().empty() ? event->mutable_asked() : event->mutable_settled()) = *seen;
    }
    return event;
  };
  for (const auto& [owner, listener] : listeners_) listener(view);
}

std::optional<v1::Approval> Approvals::SeenBy(const policy::Caller& caller,
                                              const Entry& entry) const {
  const policy::Caller& asker = entry.record.plan->access.caller;
  const bool may =
      policy::MayApprove(policy_->policy(), caller, entry.shown.profile(), asker.uid, config_);
  if (!may && !policy::Owns(caller, asker)) return std::nullopt;
  v1::Approval seen = entry.shown;
  seen.set_may_answer(may);
  if (may || seen.kind() == "spawn") return seen;
  // What has been blanked would tell the asker whether it had guessed a secret.
  seen.clear_workspace();
  seen.clear_cwd();
  seen.clear_argv();
  seen.clear_method();
  seen.clear_path();
  seen.clear_refs();
  seen.clear_details();
  return seen;
}

void Approvals::End(Entry& entry, const char* outcome) {
  // A rejection stands for its time.
  if (entry.shown.outcome() == "rejected") return;
  entry.key.clear();
  entry.expiry = std::min(entry.expiry, MonotonicNow() + kQuestionPause);
  if (!entry.shown.outcome().empty()) return;
  entry.shown.set_outcome(outcome);
  audit_.Approval(entry.record, entry.shown, nullptr).IgnoreError();
  Announce(entry, kQuestionPause);
}

bool Approvals::StillAsks(const Entry& entry, const policy::Policy& now) const {
  const v1::Approval& shown = entry.shown;
  const auto& before = policy_->policy().profiles;
  if (!before.contains(shown.profile()) || !now.profiles.contains(shown.profile()) ||
      !policy::MayUse(now, entry.record.plan->access.caller, shown.profile(), config_))
    return false;
  const policy::Profile& was = before.at(shown.profile());
  const policy::Profile& is = now.profiles.at(shown.profile());
  if (was == is) return true;
  if (shown.kind() == "spawn" || was.approvers != is.approvers) return false;
  if (shown.kind() == "host") return policy::NeedsApproval(is, shown.host(), shown.port());
  // Only the proxy can read a secret's rules, so any change to the secret counts.
  return was.secrets.contains(shown.secret()) && is.secrets.contains(shown.secret()) &&
         was.secrets.at(shown.secret()) == is.secrets.at(shown.secret());
}

absl::Time Approvals::Tidy() {
  const std::shared_ptr<const GatePolicy> latest = in_force_();
  const absl::Time now = MonotonicNow();
  absl::Time next = absl::InfiniteFuture();
  for (Entry& entry : entries_) {
    if (latest != policy_ && !StillAsks(entry, latest->policy())) End(entry, "withdrawn");
    if (entry.expiry <= now) End(entry, "expired");
    next = std::min(next, entry.expiry);
  }
  // After that, so that those who were shown a question are told of its end.
  policy_ = latest;
  std::erase_if(entries_, [now](const Entry& entry) { return entry.expiry <= now; });
  return next;
}

absl::Time Approvals::Sweep() {
  const MutexLock lock(mutex_);
  return Tidy();
}

void Approvals::Leave(const std::string& id) {
  const MutexLock lock(mutex_);
  for (Entry& entry : entries_) {
    const auto gone = [](const std::weak_ptr<Event>& asker) { return asker.expired(); };
    if (entry.shown.id() == id && absl::c_all_of(entry.askers, gone)) End(entry, "withdrawn");
  }
}

void Approvals::EndSandbox(const std::string& sandbox_id) {
  const MutexLock lock(mutex_);
  for (Entry& entry : entries_) {
    if (entry.shown.sandbox_id() == sandbox_id) End(entry, "withdrawn");
  }
}

absl::StatusOr<v1::ApproveResponse> Approvals::Answer(const policy::Caller& caller,
                                                      const v1::ApproveRequest& request) {
  using Request = v1::ApproveRequest;
  const std::string approver = ForApprover(nullptr, audit_.UserName(caller));
  const MutexLock lock(mutex_);
  Tidy();
  const auto entry = absl::c_find_if(entries_, [&](const Entry& one) {
    return one.shown.id() == request.id() && one.shown.outcome().empty();
  });
  std::optional<v1::Approval> seen =
      entry == entries_.end() ? std::nullopt : SeenBy(caller, *entry);
  if (!seen) {
    return Refuse(reason::kUnknownItem, "no open question that you may answer has the id ",
                  Quoted(request.id()),
                  ". It may have ended; `spawnctl approvals` lists the others.");
  }
  if (!seen->may_answer()) {
    return Refuse(reason::kCallerNotAllowed,
                  "you may not answer your own question. Ask another of ",
                  "the approvers of profile ", Quoted(seen->profile()), " (`spawnctl describe`).");
  }
  const bool keep = request.answer() == Request::ANSWER_KEEP ||
                    (request.answer() == Request::ANSWER_UNSPECIFIED && seen->kind() == "host");
  if (!Request::Answer_IsValid(request.answer()) || (keep && seen->sandbox_id().empty())) {
    return Refuse(reason::kInvalidRequest,
                  "this question cannot take that answer: only one that a "
                  "sandbox asks can be kept. Approve it once, or reject it.");
  }
  const bool rejected = request.answer() == Request::ANSWER_REJECT;
  seen->set_outcome(rejected ? "rejected" : "approved");
  seen->set_answered_by(approver);
  seen->set_keep(keep);
  RETURN_IF_ERROR(audit_.Approval(entry->record, *seen, &caller));
  entry->shown = *seen;
  Announce(*entry, rejected ? kQuestionPause : keep ? absl::InfiniteDuration() : kQuestionLife);
  v1::ApproveResponse response;
  *response.mutable_approval() = *std::move(seen);
  return response;
}

void Approvals::List(const policy::Caller& caller, v1::ListResponse& response) {
  const MutexLock lock(mutex_);
  Tidy();
  for (const Entry& entry : entries_) {
    if (!entry.shown.outcome().empty()) continue;
    if (const auto seen = SeenBy(caller, entry)) *response.add_approvals() = *seen;
  }
}

void Approvals::Listen(const void* owner, std::function<void(View)> listener) {
  const MutexLock lock(mutex_);
  listeners_.erase(owner);
  if (listener != nullptr) listeners_[owner] = std::move(listener);
}

}  // namespace spawnd::broker
