#include "broker/cache/watcher.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>

#include <cstring>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/daemon/event.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"

namespace spawnd::broker {
namespace {

// Watches come out of a quota that the user's other programs share.
constexpr size_t kMaxWatches = 1024;
constexpr size_t kMaxEntries = 65536;
constexpr size_t kMaxAnswers = 512;
// Closing an inotify descriptor takes milliseconds, which a broker for one command must not pay.
constexpr unsigned kViewsBeforeWatching = 2;
constexpr uint64_t kNever = UINT64_MAX;

// Where nothing but this kernel changes files: not the network, FUSE, /proc or /sys.
bool ReportsEveryChange(const std::string& path) {
  constexpr uint32_t kZfs = 0x2fc12fc1;
  constexpr uint32_t kLocal[] = {
      BTRFS_SUPER_MAGIC,     EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, TMPFS_MAGIC,
      OVERLAYFS_SUPER_MAGIC, XFS_SUPER_MAGIC,  SQUASHFS_MAGIC,   kZfs};
  struct statfs info;
  return statfs(path.c_str(), &info) == 0 &&
         absl::c_linear_search(kLocal, static_cast<uint32_t>(info.f_type));
}

// Returns the watch, or a negated errno.
int AddWatch(int events, const std::string& path, bool room) {
  struct stat info;
  if (lstat(path.c_str(), &info) != 0) return -errno;
  if (S_ISLNK(info.st_mode) || !room || !ReportsEveryChange(path)) return -ENOTSUP;
  // Not writes to a directory's files, which would fill the queue.
  const uint32_t changes = S_ISDIR(info.st_mode) ? IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR
                                                 : IN_MODIFY | IN_CLOSE_WRITE;
  const int watch =
      inotify_add_watch(events, path.c_str(), changes | IN_ATTRIB | IN_DONT_FOLLOW | IN_MASK_ADD);
  return watch < 0 ? -errno : watch;
}

// Whether nothing below `path` can be reached until its own entry changes.
bool IsDeadEnd(const std::string& path, int error) {
  return error == ENOENT || error == ENOTDIR ||
         (error == EACCES && faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) != 0);
}

// "x/.." depends on x, of which the result does not tell.
bool Backtracks(absl::string_view path) {
  while (absl::ConsumePrefix(&path, "../")) {
  }
  return absl::StrContains(path, "/..");
}

}  // namespace

Watcher::View::View(Watcher& watcher, bool one_user) : watcher_(watcher), one_user_(one_user) {
  const MutexLock lock(watcher.mutex_);
  const bool full = watcher.paths_.size() >= kMaxWatches || watcher.entries_.size() >= kMaxEntries;
  watcher.views_ = std::min(watcher.views_ + 1, kViewsBeforeWatching + 1);
  if (watcher.views_ > kViewsBeforeWatching && (full || !watcher.events_.valid()) &&
      MonotonicNow() >= watcher.next_restart_) {
    watcher.next_restart_ = MonotonicNow() + absl::Minutes(1);
    watcher.Restart();
  }
  watcher.TakeEvents();
  epoch_ = watcher.epoch_;
  additions_ = watcher.additions_;
}

void Watcher::View::Note(const std::string& path, bool content, const absl::Status& outcome) const {
  if (absl::IsResourceExhausted(outcome)) shortage_ = errno;
  // Any other failure may pass with no change to a file.
  const bool lasting = outcome.ok() || absl::IsNotFound(outcome) ||
                       absl::IsPermissionDenied(outcome) || absl::IsFailedPrecondition(outcome);
  if (!lasting || watcher_.Watch(path, content) > additions_) complete_ = false;
}

absl::Status Watcher::View::CheckSawAll() const {
  if (shortage_ == 0) return absl::OkStatus();
  return Refuse(reason::kLimitExceeded, "the broker cannot plan the spawn: ", strerror(shortage_),
                ". Wait for spawns to end, or raise its limits.");
}

policy::Resolved Watcher::View::Resolve(const std::string& path) const {
  if (!one_user_) return LookUp(path);
  MutexLock lock(watcher_.mutex_);
  auto& answers = watcher_.answers_;
  if (const auto known = answers.find(path);
      known != answers.end() && watcher_.answers_epoch_ == epoch_) {
    return known->second;
  }
  lock.Unlock();
  const bool so_far = std::exchange(complete_, true);
  policy::Resolved resolved = LookUp(path);
  const bool lasts = std::exchange(complete_, complete_ && so_far);
  lock.Lock();
  if (!lasts || watcher_.epoch_ != epoch_) return resolved;
  if (std::exchange(watcher_.answers_epoch_, epoch_) != epoch_ || answers.size() >= kMaxAnswers) {
    answers.clear();
  }
  answers.emplace(path, resolved);
  return resolved;
}

policy::Resolved Watcher::View::LookUp(const std::string& path) const {
  policy::Resolved resolved = policy::LocalHost().Resolve(path);
  for (const policy::Resolved::Link& link : resolved.links) {
    Note(link.path, false);
    if (Backtracks(link.to)) complete_ = false;
  }
  Note(resolved.path, false);
  if (IsShortage(resolved.error)) shortage_ = resolved.error;
  if (Backtracks(path) || !(resolved.exists() || resolved.absent() || resolved.error == EACCES)) {
    complete_ = false;
  }
  return resolved;
}

absl::StatusOr<std::string> Watcher::View::Read(const std::string& path, size_t limit) const {
  absl::StatusOr<std::string> content = policy::LocalHost().Read(path, limit);
  Note(path, content.ok(), content.status());
  return content;
}

absl::StatusOr<std::vector<std::string>> Watcher::View::List(const std::string& path) const {
  absl::StatusOr<std::vector<std::string>> names = policy::LocalHost().List(path);
  Note(path, names.ok(), names.status());
  return names;
}

bool Watcher::View::MayBrowse(const std::string& path) const {
  const bool may = policy::LocalHost().MayBrowse(path);
  Note(path, false);
  if (!may) complete_ = false;
  return may;
}

// Each plan asks this of all /etc, so an answer is kept until its own directory changes.
absl::StatusOr<policy::Listing> Watcher::View::ListPrivate(const std::string& path) const {
  const uint64_t since = watcher_.Watch(path, /*content=*/true);
  MutexLock lock(watcher_.mutex_);
  auto entry = watcher_.entries_.find(path);
  const bool known = entry != watcher_.entries_.end() && entry->second.listing != nullptr;
  if (known && since <= additions_) return *entry->second.listing;
  lock.Unlock();
  absl::StatusOr<policy::Listing> listing = policy::LocalHost().ListPrivate(path);
  Note(path, listing.ok(), listing.status());
  lock.Lock();
  entry = watcher_.entries_.find(path);
  if (listing.ok() && entry != watcher_.entries_.end() && entry->second.read == since) {
    entry->second.listing = std::make_shared<policy::Listing>(*listing);
  }
  return listing;
}

void Watcher::Restart() {
  ++epoch_;
  entries_.clear();
  for (const auto& [watch, path] : std::exchange(paths_, {}))
    inotify_rm_watch(events_.get(), watch);
  if (!mounts_.valid()) mounts_.Reset(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
  if (mounts_.valid() && !events_.valid()) events_.Reset(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
}

void Watcher::TakeEvents() {
  pollfd fds[] = {{events_.get(), POLLIN}, {mounts_.get(), POLLPRI}};
  if (!events_.valid() || poll(fds, 2, 0) == 0) return;
  if (fds[0].revents == 0 || fds[1].revents != 0) Restart();
  alignas(inotify_event) char buffer[16 << 10];
  // A bound, or whoever makes events faster than this reads them could hold it here.
  for (int reads = 0; reads < 64; ++reads) {
    const ssize_t got = read(events_.get(), buffer, sizeof(buffer));
    if (got < 0 && errno == EAGAIN) return;
    for (ssize_t at = 0; at < got;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(buffer + at);
      at += sizeof(event) + event.len;
      if ((event.mask & IN_Q_OVERFLOW) != 0) Restart();
      const auto [first, last] = paths_.equal_range(event.wd);
      for (auto it = first; it != last; ++it) {
        const auto own = entries_.find(it->second);
        const bool whole = event.len == 0 || (own != entries_.end() && own->second.read != 0);
        Forget(whole ? it->second : JoinPath(it->second, event.name));
      }
      if ((event.mask & IN_IGNORED) != 0) paths_.erase(first, last);
    }
  }
  Restart();
}

void Watcher::Forget(const std::string& path) {
  if (entries_.erase(path) == 0) return;
  ++epoch_;
  const std::string below = path == "/" ? path : path + "/";
  auto it = entries_.lower_bound(below);
  while (it != entries_.end() && it->first.starts_with(below)) it = entries_.erase(it);
}

void Watcher::Remember(int watch, const std::string& path) {
  const auto [first, last] = paths_.equal_range(watch);
  if (std::none_of(first, last, [&path](const auto& known) { return known.second == path; })) {
    paths_.emplace(watch, path);
  }
}

uint64_t Watcher::Watch(const std::string& path, bool content) {
  MutexLock lock(mutex_);
  if (!events_.valid() || entries_.size() >= kMaxEntries || path != NormalizePath(path)) {
    return kNever;
  }
  uint64_t latest = 0;
  const auto need = [&](uint64_t& since) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (since == 0) since = ++additions_;
    latest = std::max(latest, since);
  };
  // From the root down, so that each step's replacement is reported by the one above it.
  for (std::string here = "/";; here = path.substr(0, path.find('/', here.size() + 1))) {
    need(entries_[here].named);
    if (here == path && !content) return latest;
    if (entries_[here].watched == 0) {
      const uint64_t epoch = epoch_;
      const int events = events_.get();
      const bool room = paths_.size() < kMaxWatches;
      lock.Unlock();
      const int watch = AddWatch(events, here, room);
      if (watch < 0) return here != path && IsDeadEnd(here, -watch) ? latest : kNever;
      lock.Lock();
      Remember(watch, here);
      // After a change meanwhile, the watch may be on a file that is no longer there.
      if (epoch_ != epoch) return kNever;
    }
    Entry& entry = entries_[here];
    need(entry.watched);
    if (here != path) continue;
    need(entry.read);
    return latest;
  }
}

}  // namespace spawnd::broker
