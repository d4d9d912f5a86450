#include "broker/sandboxes/managed_sandbox.h"

#include "absl/algorithm/container.h"
#include "base/daemon/thread.h"
#include "base/refusal.h"
#include "base/text.h"
#include "broker/broker.h"

namespace spawnd::broker {
namespace {

// Of a runtime that has no name, such as a connection to another machine.
constexpr absl::Duration kUnnamedIdleLimit = absl::Minutes(1);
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

ManagedSandbox::ManagedSandbox(Broker& broker, Tenant& first, bool kept)
    : broker_(broker),
      kept_(kept),
      id_(kept ? RandomHex(8) : first.record.id),
      plan_(first.record.plan),
      idle_limit_(IdleLimit(*plan_)),
      secrets_(std::make_shared<Redactor>(first.record.callers_secrets)),
      network_(Network::IsNeeded(*plan_) ? std::make_unique<Network>(plan_) : nullptr),
      prepared_(std::move(first.prepared)),
      context_{.broker = broker,
               .secrets = secrets_,
               .deny = std::bind_front(&ManagedSandbox::Deny, this)} {
  if (kept || SandboxSockets::AreNeeded(*plan_)) ended_.emplace();
  Note(first);
  context_.record = latest_;
  context_.protected_paths = protected_paths_;
}

ManagedSandbox::~ManagedSandbox() {
  End(Ending::kFinished);
  if (thread_.joinable()) thread_.join();
}

ManagedSandbox::State ManagedSandbox::state() const {
  const std::lock_guard lock(mutex_);
  return {latest_,           {offered_.begin(), offered_.end()}, last_use_,
          listening_.size(), opened_ && opened_->ok(),           ending_.has_value()};
}

std::optional<Ending> ManagedSandbox::ending() const {
  const std::lock_guard lock(mutex_);
  return ending_;
}

void ManagedSandbox::Note(Tenant& tenant) {
  tenants_.insert(&tenant);
  listening_.insert(&tenant);
  secrets_->Learn(*tenant.secrets);
  latest_.id = tenant.record.id;
  latest_.plan = tenant.record.plan;
  latest_.policy = tenant.record.policy;
  latest_.sandbox_id = named() ? id_ : "";
  latest_.workspace = tenant.record.workspace;
  latest_.callers_secrets = tenant.record.callers_secrets;
  for (const std::string& name : tenant.record.secret_names) {
    if (!absl::c_linear_search(latest_.secret_names, name)) latest_.secret_names.push_back(name);
  }
  for (const std::string& name : tenant.record.plan->offered) {
    if (offered_.size() < kMaxOffered) offered_.insert(name);
  }
  protected_paths_ = tenant.protected_paths;
  last_use_ = absl::Now();
}

absl::Status ManagedSandbox::Open(Backend& backend, const WaitContext& wait,
                                  const ManagedSandbox* replaced, const std::string& why) {
  absl::StatusOr<std::unique_ptr<Runtime>> runtime = OpenRuntime(backend, wait);
  absl::Status status = ending() ? Stopped() : runtime.status();
  if (status.ok() && named()) {
    status = broker_.audit.SandboxStart(context_.record, replaced != nullptr ? replaced->id() : "",
                                        secrets_->Blank(why));
  }
  if (status.ok()) status = StartServing(*std::move(runtime));
  if (!status.ok()) {
    End(Ending::kLost);
    services_.reset();
    broker_.sandboxes.Forget(*this);
  }
  const std::lock_guard lock(mutex_);
  opened_ = status;
  closed_ = closed_ || !status.ok();
  changed_.notify_all();
  return status;
}

absl::StatusOr<std::unique_ptr<Runtime>> ManagedSandbox::OpenRuntime(Backend& backend,
                                                                     const WaitContext& wait) {
  const WaitContext until_ended = ended_ ? wait.With(*ended_) : wait;
  std::optional<policy::SpawnPlan> completed;
  if (network_ != nullptr) {
    ASSIGN_OR_RETURN(completed, network_->Start());
  }
  if (prepared_ != nullptr) return std::move(prepared_);
  return backend.Open(id_, completed ? *completed : *plan_, until_ended);
}

absl::Status ManagedSandbox::StartServing(std::unique_ptr<Runtime> runtime) {
  if (ended_) RETURN_IF_ERROR(services_.emplace(context_, id_).Listen(*runtime, network_.get()));
  const std::lock_guard lock(mutex_);
  if (ending_) return Stopped();
  runtime_ = std::move(runtime);
  if (!ended_) return absl::OkStatus();
  RETURN_IF_ERROR(Check(ended_->fd(), "cannot create an event"));
  // The thread of one that is kept owns it. Any other is joined by its tenant.
  ASSIGN_OR_RETURN(thread_,
                   StartThread([this, self = kept_ ? shared_from_this() : nullptr] { Serve(); }));
  if (kept_) thread_.detach();
  return absl::OkStatus();
}

bool ManagedSandbox::Enter(Tenant& tenant) {
  const std::lock_guard lock(mutex_);
  if (ending_ || retired_) return false;
  Note(tenant);
  return true;
}

absl::Status ManagedSandbox::AwaitOpen(const WaitContext& wait) {
  std::unique_lock lock(mutex_);
  while (!opened_) {
    RETURN_IF_ERROR(wait.Check());
    changed_.wait_for(lock, std::chrono::milliseconds(100));
  }
  return *opened_;
}

void ManagedSandbox::Silence(Tenant& tenant) {
  if (!kept_) {
    End(Ending::kFinished);
    if (thread_.joinable()) thread_.join();
  }
  const std::lock_guard lock(mutex_);
  if (listening_.erase(&tenant) != 0) last_use_ = absl::Now();
}

void ManagedSandbox::Leave(Tenant& tenant) {
  Silence(tenant);
  const std::lock_guard lock(mutex_);
  tenants_.erase(&tenant);
  idle_since_ = MonotonicNow();
  if (tenants_.empty() && retired_) EndLocked(Ending::kReplaced, *retired_);
  changed_.notify_all();
}

void ManagedSandbox::Retire(const std::string& why) {
  const std::lock_guard lock(mutex_);
  retired_ = secrets_->Blank(why);
  if (tenants_.empty()) EndLocked(Ending::kReplaced, *retired_);
}

void ManagedSandbox::End(Ending why, const std::string& message) {
  const std::lock_guard lock(mutex_);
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
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return closed_; });
}

void ManagedSandbox::Serve() {
  while (Step()) {
  }
  services_->Drain();
  services_.reset();
  if (kept_) Close();
}

bool ManagedSandbox::Step() {
  std::unique_lock lock(mutex_);
  const absl::Time now = MonotonicNow();
  // While a command runs, the earliest that it could be idle for long enough.
  const absl::Time deadline = (tenants_.empty() ? idle_since_ : now) + idle_limit_;
  if (kept_ && now >= deadline) EndLocked(Ending::kIdle, "");
  if (ending_) return false;
  lock.unlock();

  pollfd fds[] = {{ended_->fd(), POLLIN}, {kept_ ? runtime_->ended_fd() : -1, POLLIN}};
  if (!services_->Wait(fds, deadline).ok() || fds[1].revents != 0) End(Ending::kLost);

  lock.lock();
  if (ending_) return false;
  if (context_.record.id != latest_.id) {
    context_.record = latest_;
    context_.protected_paths = protected_paths_;
    audited_denials_ = 0;
  }
  // With no name, nothing may act for a command that has ended.
  context_.vacant = !named() && listening_.empty();
  lock.unlock();
  services_->Work();
  return true;
}

void ManagedSandbox::Close() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return tenants_.empty(); });
  std::unique_ptr<Runtime> runtime = std::move(runtime_);
  const Ending why = ending_.value_or(Ending::kLost);
  lock.unlock();
  runtime.reset();
  if (named()) broker_.audit.SandboxEnd(context_.record, NameOf(why), message_);
  broker_.sandboxes.Forget(*this);
  lock.lock();
  closed_ = true;
  changed_.notify_all();
}

void ManagedSandbox::Deny(const v1::Denied& denied, const AuditLog::Details& details) {
  if (++audited_denials_ <= kMaxAuditedDenials) {
    broker_.audit.Denied(context_.record, denied, details);
  }
  const std::lock_guard lock(mutex_);
  for (const Tenant* tenant : listening_) tenant->on_denied(denied);
}

}  // namespace spawnd::broker
