#include "broker/sandboxes/managed_sandbox.h"

#include "absl/algorithm/container.h"
#include "base/daemon/thread.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/mediation/approvals.h"
#include "broker/secrets/secret_files.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"

namespace spawnd::broker {
namespace {

// Of a runtime that has no name, such as a connection to another machine.
constexpr absl::Duration kUnnamedIdleLimit = absl::Minutes(1);
// A later command may bring a shorter idle limit.
constexpr absl::Duration kLongestSleep = absl::Minutes(1);
// Later ones are only counted, so that a worker cannot fill the disk.
constexpr size_t kMaxAuditedDenials = 1000;
constexpr size_t kMaxOffered = 4096;

const char* NameOf(Ending ending) {
  constexpr const char* kNames[] = {"finished", "stopped",  "idle",      "replaced",
                                    "revoked",  "shutdown", "cancelled", "lost"};
  return kNames[static_cast<int>(ending)];
}

absl::Status Stopped() {
  return Refuse(reason::kCancelled, "the sandbox was stopped while it was being made");
}

absl::Duration IdleLimit(const policy::SpawnPlan& plan) {
  if (plan.sandbox.empty()) return kUnnamedIdleLimit;
  return plan.access.profile.limits.idle.value_or(absl::InfiniteDuration());
}

}  // namespace

ManagedSandbox::ManagedSandbox(const GateSetup& setup, SandboxRequest& first,
                               std::function<void(const ManagedSandbox&)> on_closed)
    : audit_(setup.audit),
      on_closed_(std::move(on_closed)),
      id_(kept() ? RandomHex(8) : first.record.id),
      plan_(first.record.plan),
      brought_(first.brought),
      secrets_(std::make_shared<Redactor>(first.callers_secrets)),
      network_(policy::HasNetworkGate(plan_->access.profile) ? std::make_unique<Network>(plan_)
                                                             : nullptr),
      prepared_(std::move(first.prepared)),
      first_covers_(first.covers),
      context_{.setup = setup,
               .secrets = secrets_,
               .deny = std::bind_front(&ManagedSandbox::Deny, this),
               .tell = std::bind_front(&ManagedSandbox::Tell, this)} {
  if (kept() || SandboxSockets::AreNeeded(*plan_)) ended_.emplace();
  const MutexLock lock(mutex_);
  Note(first);
  // An engine cannot mount a link, so a container gets its covers again.
  if (policy::BackendOf(plan_->access.profile).uses_launcher) covers_ = first_covers_;
  context_.record = latest_;
  context_.protected_paths = protected_paths_;
}

ManagedSandbox::~ManagedSandbox() {
  End(Ending::kFinished);
  if (thread_.joinable()) thread_.join();
}

ManagedSandbox::State ManagedSandbox::state() const {
  const MutexLock lock(mutex_);
  return {.latest = latest_,
          .callers_secrets = callers_secrets_,
          .offered = {offered_.begin(), offered_.end()},
          .last_use = last_use_,
          .running = listening_.size(),
          .open = opened_ && opened_->ok(),
          .ending = ending_.has_value()};
}

bool ManagedSandbox::HasProcesses() const {
  MutexLock lock(mutex_);
  if (!listening_.empty()) return true;
  const std::shared_ptr<Runtime> runtime = runtime_;
  lock.Unlock();
  return runtime != nullptr && runtime->HasProcesses();
}

std::optional<Ending> ManagedSandbox::ending() const {
  const MutexLock lock(mutex_);
  return ending_;
}

void ManagedSandbox::Note(const SandboxRequest& request) {
  ++users_;
  listening_[request.record.id] = request.on_event;
  if (SandboxSockets::CarryText(*plan_)) {
    secrets_->Learn(*request.secrets);
  } else {
    secrets_->LearnHashes(*request.secrets);
  }
  // No process holds a placeholder's value, so one that the profile has lost is gone.
  std::erase_if(latest_.secret_names, [old = latest_.plan](const std::string& name) {
    const auto& secrets = old->access.profile.secrets;
    return secrets.contains(name) && !secrets.at(name).hosts.empty();
  });
  latest_.id = request.record.id;
  latest_.plan = request.record.plan;
  latest_.policy = request.record.policy;
  latest_.sandbox_id = named() ? id_ : "";
  latest_.workspace = request.record.workspace;
  callers_secrets_ = request.callers_secrets;
  const policy::Strings earlier = std::exchange(latest_.secret_names, {});
  absl::c_set_union(earlier, request.record.secret_names, std::back_inserter(latest_.secret_names));
  for (const auto& [name, timed] : request.lock_names)
    if (named()) locks_.emplace(name, request.locks);
  for (const std::string& name : request.record.plan->offered) {
    if (offered_.size() < kMaxOffered) offered_.insert(name);
  }
  protected_paths_ = request.protected_paths;
  last_use_ = absl::Now();
}

absl::Status ManagedSandbox::Open(Backend& backend, const ServeNested& serve_nested,
                                  const WaitContext& wait, const std::string& replaces,
                                  const std::string& why) {
  absl::StatusOr<std::unique_ptr<Runtime>> runtime = OpenRuntime(backend, wait);
  absl::Status status = ending() ? Stopped() : runtime.status();
  if (status.ok() && named()) {
    status = audit_.SandboxStart(context_.record, replaces, why);
  }
  if (status.ok()) status = StartServing(*std::move(runtime), serve_nested);
  if (!status.ok()) {
    End(Ending::kLost);
    sockets_.reset();
    if (kept()) on_closed_(*this);
  }
  const MutexLock lock(mutex_);
  opened_ = status;
  closed_ = closed_ || !status.ok();
  changed_.SignalAll();
  return status;
}

absl::StatusOr<std::unique_ptr<Runtime>> ManagedSandbox::OpenRuntime(Backend& backend,
                                                                     const WaitContext& wait) {
  const WaitContext until_ended = ended_ ? wait.With(*ended_) : wait;
  std::optional<policy::SpawnPlan> completed;
  if (network_ != nullptr) {
    ASSIGN_OR_RETURN(completed, network_->Start(context_.setup.config));
  }
  if (prepared_ != nullptr) return std::move(prepared_);
  if (!completed) completed = *plan_;
  AddGuardCovers(first_covers_, *completed);
  return backend.Open(id_, *completed, until_ended);
}

absl::Status ManagedSandbox::PutSecretFiles(const audit::Recorded& /*proof*/,
                                            const policy::Variables& files) const {
  return WriteSecretFiles(secret_files_.get(), files, plan_->access, context_.setup.config);
}

bool ManagedSandbox::Has(const policy::SpawnPlan& plan, const SharedCovers& covers) const {
  const MutexLock lock(mutex_);
  return covers == covers_ && policy::CoversOf(plan) == plans_covers_;
}

bool ManagedSandbox::MayCover(const policy::SpawnPlan& plan, const SharedCovers& covers) const {
  const MutexLock lock(mutex_);
  return !fixed_ || (covers == first_covers_ && policy::CoversOf(plan) == plans_covers_);
}

absl::Status ManagedSandbox::Cover(const policy::SpawnPlan& plan, const SharedCovers& covers) {
  std::vector<policy::Mount> plans = policy::CoversOf(plan);
  MutexLock lock(mutex_);
  if ((covers == covers_ && plans == plans_covers_) || ending_) return absl::OkStatus();
  const std::shared_ptr<Runtime> runtime = runtime_;
  lock.Unlock();
  absl::Status placed = runtime->Cover(LiveCovers(covers, plan));
  lock.Lock();
  if (absl::IsUnimplemented(placed)) {
    fixed_ = true;
    if (covers == first_covers_ && plans == plans_covers_) placed = absl::OkStatus();
  }
  RETURN_IF_ERROR(placed);
  covers_ = covers;
  plans_covers_ = std::move(plans);
  return absl::OkStatus();
}

absl::Status ManagedSandbox::StartServing(std::unique_ptr<Runtime> runtime,
                                          const ServeNested& serve_nested) {
  if (policy::HasSecretFiles(plan_->access.profile))
    secret_files_ = runtime->TakeListener(kSecretFiles);
  if (ended_) {
    const auto serve_own = [&](UniqueFd listener, Peer worker) {
      worker.sandbox = this;
      return serve_nested(std::move(listener), std::move(worker));
    };
    RETURN_IF_ERROR(sockets_.emplace().Listen(*runtime, context_, network_.get(), serve_own, id_));
  }
  const MutexLock lock(mutex_);
  if (ending_) return Stopped();
  runtime_ = std::move(runtime);
  if (!ended_) return absl::OkStatus();
  RETURN_IF_ERROR(Check(ended_->fd(), "cannot create an event"));
  // The thread of one that is kept owns it. Any other is joined by its command.
  ASSIGN_OR_RETURN(thread_,
                   StartThread([this, self = kept() ? shared_from_this() : nullptr] { Serve(); }));
  if (kept()) thread_.detach();
  return absl::OkStatus();
}

bool ManagedSandbox::Enter(const SandboxRequest& request) {
  const MutexLock lock(mutex_);
  if (ending_ || retired_) return false;
  Note(request);
  return true;
}

absl::Status ManagedSandbox::AwaitOpen(const WaitContext& wait) {
  MutexLock lock(mutex_);
  while (!opened_) {
    RETURN_IF_ERROR(wait.Check());
    changed_.Wait(mutex_, absl::Milliseconds(100));
  }
  return *opened_;
}

void ManagedSandbox::Silence(const std::string& spawn_id) {
  if (!kept()) {
    End(Ending::kFinished);
    if (thread_.joinable()) thread_.join();
  }
  const MutexLock lock(mutex_);
  if (listening_.erase(spawn_id) != 0) last_use_ = absl::Now();
}

void ManagedSandbox::Leave(const std::string& spawn_id) {
  Silence(spawn_id);
  const MutexLock lock(mutex_);
  --users_;
  idle_since_ = MonotonicNow();
  if (users_ == 0 && retired_) EndLocked(Ending::kReplaced, *retired_);
  changed_.SignalAll();
}

void ManagedSandbox::Retire(const std::string& why) {
  const MutexLock lock(mutex_);
  retired_ = secrets_->Blank(why);
  if (users_ == 0) EndLocked(Ending::kReplaced, *retired_);
}

void ManagedSandbox::Terminate() {
  const MutexLock lock(mutex_);
  if (runtime_ != nullptr) runtime_->Terminate();
}

void ManagedSandbox::End(Ending why, const std::string& message) {
  const MutexLock lock(mutex_);
  EndLocked(why, message);
}

void ManagedSandbox::EndLocked(Ending why, const std::string& message) {
  if (ending_) return;
  ending_ = why;
  message_ = message;
  if (runtime_ != nullptr) runtime_->Stop();
  if (ended_) ended_->Raise();
}

void ManagedSandbox::AwaitEnd() {
  MutexLock lock(mutex_);
  while (!closed_) changed_.Wait(mutex_);
}

void ManagedSandbox::Serve() {
  while (Step()) {
  }
  sockets_->Drain();
  sockets_.reset();
  context_.setup.approvals.EndSandbox(id_);
  if (kept()) Close();
}

bool ManagedSandbox::Step() {
  MutexLock lock(mutex_);
  const absl::Time now = MonotonicNow();
  // While a command runs, the earliest that it could be idle for long enough.
  const absl::Time deadline = (users_ == 0 ? idle_since_ : now) + IdleLimit(*latest_.plan);
  if (kept() && now >= deadline) EndLocked(Ending::kIdle, "");
  if (ending_) return false;
  lock.Unlock();

  pollfd fds[] = {{ended_->fd(), POLLIN}, {kept() ? runtime_->ended_fd() : -1, POLLIN}};
  if (!sockets_->Wait(fds, std::min(deadline, now + kLongestSleep)).ok() || fds[1].revents != 0)
    End(Ending::kLost);

  lock.Lock();
  if (ending_) return false;
  if (context_.record.id != latest_.id) {
    context_.record = latest_;
    context_.protected_paths = protected_paths_;
    audited_denials_ = 0;
  }
  // With no name, nothing may act for a command that has ended.
  context_.vacant = !named() && listening_.empty();
  lock.Unlock();
  sockets_->Work();
  return true;
}

void ManagedSandbox::Close() {
  MutexLock lock(mutex_);
  while (users_ != 0) changed_.Wait(mutex_);
  std::shared_ptr<Runtime> runtime = std::move(runtime_);
  const Ending why = ending_.value_or(Ending::kLost);
  const std::string message = message_;
  auto locks = std::exchange(locks_, {});
  lock.Unlock();
  runtime.reset();
  locks.clear();
  if (named()) audit_.SandboxEnd(context_.record, NameOf(why), message);
  on_closed_(*this);
  lock.Lock();
  closed_ = true;
  changed_.SignalAll();
}

void ManagedSandbox::Deny(const v1::Denied& denied, const AuditLog::Details& details) {
  if (++audited_denials_ <= kMaxAuditedDenials) {
    audit_.Denied(context_.record, denied, details);
  }
  v1::SpawnEvent event;
  *event.mutable_denied() = denied;
  Tell(event);
}

void ManagedSandbox::Tell(const v1::SpawnEvent& event) {
  const MutexLock lock(mutex_);
  for (const auto& [spawn_id, on_event] : listening_) on_event(event);
}

}  // namespace spawnd::broker
