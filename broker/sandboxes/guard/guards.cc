#include "broker/sandboxes/guard/guards.h"

#include <fcntl.h>
#include <sys/file.h>

#include "base/daemon/log.h"
#include "base/daemon/thread.h"
#include "base/files.h"
#include "base/paths.h"
#include "broker/sandboxes/guard/settings.h"

namespace spawnd::broker {
namespace {

constexpr absl::Duration kHelperLifetime = absl::Minutes(1);
// Each has an inotify instance, of which a user may have 128.
constexpr size_t kMaxIdleHelpers = 32;
constexpr size_t kMaxSettingsBytes = 16 << 20;

std::string LingerKey(const GuardSession& session, const ManagedSandbox& sandbox) {
  std::string key = sandbox.id();
  for (const auto& tree : session.settings().trees()) key += tree.SerializeAsString();
  for (const auto& kept : session.settings().kept()) key += kept.SerializeAsString();
  return key;
}

}  // namespace

std::unique_ptr<GuardSession> Guards::Begin(const policy::SpawnPlan& plan) {
  std::optional<git::Settings> settings = GuardSettings(plan);
  if (!settings) return nullptr;
  const std::string key = settings->SerializeAsString();
  MutexLock lock(mutex_);
  Entry& entry = helpers_[key];
  if (entry.helper == nullptr) {
    entry.helper = std::make_shared<GuardHelper>(*std::move(settings), config_, backend_);
    changed_.SignalAll();
  }
  entry.last_use = MonotonicNow();
  if (!expiring_) expiring_ = RunOnSpareThread([this] { ExpireUntilEmpty(); }).ok();
  std::shared_ptr<GuardHelper> helper = entry.helper;
  lock.Unlock();
  git::Begin begin;
  begin.set_cwd(plan.cwd);
  return std::make_unique<GuardSession>(std::move(helper), std::move(begin));
}

void Guards::ExpireUntilEmpty() {
  MutexLock lock(mutex_);
  while (!helpers_.empty()) {
    const absl::Time now = MonotonicNow();
    std::multimap<absl::Time, std::string> idle;
    for (auto& [key, entry] : helpers_) {
      if (entry.helper.use_count() > 1) entry.last_use = now;
      if (entry.helper.use_count() == 1) idle.emplace(entry.last_use, key);
    }
    if (idle.empty() ||
        (idle.size() <= kMaxIdleHelpers && idle.begin()->first + kHelperLifetime > now)) {
      changed_.Wait(mutex_, kHelperLifetime / 4);
      continue;
    }
    auto oldest = helpers_.extract(idle.begin()->second);
    lock.Unlock();
    oldest = {};
    lock.Lock();
  }
  expiring_ = false;
  changed_.SignalAll();
}

void Guards::EndIdle() {
  const MutexLock lock(mutex_);
  for (auto& [key, entry] : helpers_) entry.last_use = absl::InfinitePast();
  changed_.SignalAll();
}

void Guards::Resume() {
  MutexLock lock(mutex_);
  const std::map<std::string, Entry> helpers = helpers_;
  lock.Unlock();
  for (const auto& [key, entry] : helpers) entry.helper->Resume();
}

void Guards::Close() {
  std::map<std::string, Entry> helpers;
  MutexLock lock(mutex_);
  while (!lingering_.empty()) changed_.Wait(mutex_);
  helpers.swap(helpers_);
  changed_.SignalAll();
  while (expiring_) changed_.Wait(mutex_);
}

bool Guards::Watches(const GuardSession& session, const ManagedSandbox& sandbox) {
  const MutexLock lock(mutex_);
  return lingering_.contains(LingerKey(session, sandbox));
}

void Guards::Linger(std::unique_ptr<GuardSession> session,
                    std::shared_ptr<ManagedSandbox> sandbox) {
  const std::string key = LingerKey(*session, *sandbox);
  MutexLock lock(mutex_);
  const bool first = lingering_.insert(key).second;
  lock.Unlock();
  if (!first) return;
  auto serve = [this, key, sandbox,
                own = std::shared_ptr<GuardSession>(std::move(session))]() mutable {
    Serve(*std::exchange(own, nullptr), *sandbox);
    sandbox.reset();
    const MutexLock held(mutex_);
    lingering_.erase(key);
    changed_.SignalAll();
  };
  if (RunOnSpareThread(std::move(serve)).ok()) return;
  sandbox->End(Ending::kLost, "the broker has no thread to guard it");
  lock.Lock();
  lingering_.erase(key);
  changed_.SignalAll();
}

void Guards::Serve(GuardSession& session, ManagedSandbox& sandbox) {
  const auto log = [&](v1::Notice notice, bool logged) {
    notice.set_message(sandbox.Blank(notice.message()));
    notice.set_path(sandbox.Blank(notice.path()));
    if (!logged) audit_.Notice(sandbox.state().latest, notice);
  };
  const WaitContext until_ended = {{&sandbox.ended()}};
  const auto cover = [&sandbox](const SharedCovers& covers) {
    return sandbox.Cover(*sandbox.state().latest.plan, covers);
  };
  absl::Status status = cover(session.covers());
  if (absl::IsUnimplemented(status)) status = absl::OkStatus();
  for (pollfd fds[] = {{session.fd(), POLLIN}}; status.ok() && until_ended.Poll(fds).ok();) {
    status = session.Work(cover);
    session.Deliver(log);
  }
  sandbox.End(Ending::kLost, sandbox.Blank(std::string(status.message())));
  sandbox.AwaitEnd();
  if (status = session.End(/*lingers=*/false); !status.ok()) {
    Log(Level::kWarning, sandbox.Blank(std::string(status.message())));
  }
  session.Deliver(log);
}

absl::StatusOr<git::Settings> Guards::StoredSettings(const std::string& name) const {
  ASSIGN_OR_RETURN(const std::string bytes,
                   ReadFile(GuardSettingsPath(config_, Basename(name)), kMaxSettingsBytes));
  git::Settings settings;
  if (settings.ParseFromString(bytes) && !settings.trees().empty()) return settings;
  return absl::DataLossError("the record of its project is damaged");
}

absl::StatusOr<std::unique_ptr<GuardSession>> Guards::Reopen(const git::Settings& settings,
                                                             const git::Begin& begin) {
  auto session = std::make_unique<GuardSession>(
      std::make_shared<GuardHelper>(settings, config_, backend_), begin);
  RETURN_IF_ERROR(session->AwaitAnswer({}));
  return session;
}

void Guards::Recover() {
  const std::string directory = PendingGuardsPath(config_);
  for (const std::string& name : policy::LocalHost().List(directory).value_or(policy::Strings())) {
    const std::string path = JoinPath(directory, name);
    const UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    if (name.starts_with('.') || flock(file.get(), LOCK_EX | LOCK_NB) != 0) continue;
    const absl::StatusOr<git::Settings> settings = StoredSettings(name.substr(0, name.find('.')));
    const auto session = settings.ok() ? Reopen(*settings, {}) : settings.status();
    // The journal stays, so the project's next spawn is checked first, or refused.
    unlink(path.c_str());
    if (!session.ok()) {
      Log(Level::kWarning, "after a broker was killed: ", session.status().message());
      continue;
    }
    (*session)->Deliver([&](const v1::Notice& notice, bool /*logged*/) {
      // Its secrets are no longer known, so the worker's names for things stay out of the log.
      audit_
          .Change("notice", nullptr, {.uid = settings->caller()}, settings->profile(),
                  {{"reason", notice.reason()},
                   {"message", "found after a broker was killed. See `spawnctl guard list`."},
                   {"path", settings->trees(0).path()},
                   {"id", notice.id()}})
          .IgnoreError();
    });
  }
}

}  // namespace spawnd::broker
