#include "helpers/git/watcher.h"

#include <fcntl.h>

#include <array>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/status.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

constexpr uint32_t kNames = IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO;
// A write through mmap shows only when the file is closed.
constexpr uint32_t kWrites = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB;
constexpr size_t kMaxDirectories = 1'000'000;
// Leaves room in PATH_MAX for a name in the directory, and for git's files below that.
constexpr size_t kMaxDirectoryBytes = 3584;
// More than the kernel queues, so that one call sees all that came before it, and then ends.
constexpr int kMaxReads = 128;
// No file has these names.
const std::string kListing("/\0*", 3);
const std::string kLinks("/\0@", 3);

// Times are coarse, so a recent one may hide a later change.
std::string SettledStamp(const FileInfo& info) {
  return info.changed + 2 < time(nullptr) ? info.stamp : "";
}

}  // namespace

Watcher::Watcher(const Settings& settings, IsNotable is_notable)
    : settings_(settings),
      is_notable_(std::move(is_notable)),
      inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  for (const Settings::Tree& tree : settings_.trees()) {
    if (!tree.shallow()) unread_.insert(tree.path());
  }
  inotify_add_watch(inotify_.get(), "/dev/full", IN_OPEN | IN_ONESHOT);
  const UniqueFd look(open("/dev/full", O_PATH | O_CLOEXEC));
  looks_show_ = IsReady({inotify_.get(), POLLIN});
}

bool Watcher::IsWalked(const std::string& path) const {
  return absl::c_any_of(settings_.trees(), [&](const Settings::Tree& tree) {
    return !tree.shallow() && IsWithin(path, tree.path());
  });
}

// inotify takes only paths, and one from the working directory has no step to swap for a link.
int Watcher::AddWatch(int directory, const std::string& name, uint32_t events) {
  if (fchdir(directory) != 0) return -1;
  return inotify_add_watch(inotify_.get(), name.c_str(), events | IN_MASK_ADD | IN_DONT_FOLLOW);
}

// False if it is there, and cannot be watched.
bool Watcher::WatchDirectory(const std::string& path, uint32_t events) {
  const auto known = directories_.find(path);
  if (known != directories_.end() && known->second.watch >= 0 && events == 0) return true;
  const absl::StatusOr<UniqueFd> fd = OpenPath(path, O_RDONLY | O_DIRECTORY);
  if (!fd.ok()) return IsAbsence(fd.status());
  const int watch = AddWatch(fd->get(), ".", kNames | events);
  if (watch < 0) return false;
  directories_[path].watch = watch;
  directory_of_[watch] = path;
  return true;
}

absl::Status Watcher::Drain() {
  alignas(inotify_event) std::array<char, 64 << 10> buffer;
  for (int reads = 0; reads < kMaxReads; ++reads) {
    const ssize_t size = read(inotify_.get(), buffer.data(), buffer.size());
    if (size <= 0) break;
    for (ssize_t at = 0; at < size;) {
      const auto* event = reinterpret_cast<const inotify_event*>(&buffer[at]);
      at += static_cast<ssize_t>(sizeof(*event) + event->len);
      Handle(*event);
    }
  }
  return ReadAgain();
}

void Watcher::Handle(const inotify_event& event) {
  if ((event.mask & IN_Q_OVERFLOW) != 0) {
    for (const Settings::Tree& tree : settings_.trees()) unread_.insert(tree.path());
    unread_.insert({settings_.view(), settings_.store()});
    hidden_moved_ = true;
    ++moves_;
    return;
  }
  if (const auto file = files_of_.find(event.wd); file != files_of_.end()) {
    for (const std::string& key : file->second) Changed(key);
    if ((event.mask & IN_IGNORED) != 0) files_of_.erase(file);
  }
  const auto directory = directory_of_.find(event.wd);
  if (directory == directory_of_.end() || event.len == 0) return;
  const std::string path = JoinPath(directory->second, event.name);
  if ((event.mask & kNames) == 0) return HandleUse(path, event.mask);
  if ((event.mask & IN_MOVE) != 0 && (counted_.contains(path) || !Below(counted_, path).empty()))
    ++moves_;
  if ((event.mask & IN_MOVED_FROM) != 0 &&
      (hidden_.contains(path) || !Below(hidden_, path).empty())) {
    hidden_moved_ = true;
  }
  if ((event.mask & (IN_CREATE | IN_MOVED_TO)) != 0 && hidden_.contains(path)) {
    bare_[path] = (event.mask & IN_CREATE) != 0 && (event.mask & IN_ISDIR) == 0 ? -1 : 0;
  }
  // What is there now counts, whatever the event: an exchange ends with a name's "moved from".
  unread_.insert(path);
}

void Watcher::HandleUse(const std::string& path, uint32_t mask) {
  const auto bare = bare_.find(path);
  if (bare == bare_.end()) return;
  if ((mask & IN_OPEN) != 0) ++bare->second;
  if ((mask & IN_CLOSE_NOWRITE) != 0) --bare->second;
  if ((mask & IN_ACCESS) != 0 || (bare->second > 0 && !looks_show_)) opened_.insert(path);
}

void Watcher::Covered() {
  for (const auto& [path, still_open] : std::exchange(bare_, {})) {
    if (still_open > 0) opened_.insert(path);
  }
}

absl::Status Watcher::ReadAgain() {
  absl::Status status;
  std::string walked;
  const std::set<std::string> paths = std::exchange(unread_, {});
  for (const std::string& path : paths) {
    Forget(path);
    ChangedWithin(path);
  }
  for (const std::string& path : paths) {
    if (!IsWalked(path) || (!walked.empty() && IsWithin(path, walked))) continue;
    const absl::StatusOr<FileInfo> info = Look(path);
    absl::Status read = info.status();
    if (read.ok() && info->exists()) Note(path, info->mode & S_IFMT);
    if (read.ok() && info->is_directory()) {
      read = Walk(path);
      walked = path;
    }
    if (!read.ok()) unread_.insert(path);
    status.Update(read);
  }
  return status;
}

// Reads `top`, and the directories below it that are new.
absl::Status Watcher::Walk(const std::string& top) {
  for (std::vector<std::string> paths = {top}; !paths.empty();) {
    const std::string path = std::move(paths.back());
    paths.pop_back();
    if (path.size() > kMaxDirectoryBytes) {
      too_deep_.insert(path);
      continue;
    }
    if (directories_.size() >= kMaxDirectories) {
      return absl::OutOfRangeError("it has over a million directories. Choose a smaller workspace");
    }
    const absl::StatusOr<UniqueFd> fd = OpenPath(path, O_RDONLY | O_DIRECTORY);
    if (IsAbsence(fd.status())) continue;
    RETURN_IF_ERROR(fd.status());
    struct stat info;
    RETURN_IF_ERROR(Check(fstat(fd->get(), &info), "cannot examine ", path));
    // A directory that can be listed but not entered is one chmod away from git's reach.
    if ((info.st_mode & S_IXUSR) == 0) Look(JoinPath(path, "HEAD")).IgnoreError();
    Directory& directory = directories_[path];
    directory.inode = info.st_ino;
    if (directory.watch < 0 && directory_of_.size() < settings_.most_watches()) {
      directory.watch = AddWatch(fd->get(), ".", kNames);
    }
    if (directory.watch >= 0) {
      directory_of_[directory.watch] = path;
      unwatched_.erase(path);
    } else {
      directory.stamp = SettledStamp(LookOrAbsent(path));
      unwatched_.insert(path);
    }
    ASSIGN_OR_RETURN(const std::vector<DirectoryEntry> entries, Entries(fd->get()));
    for (const DirectoryEntry& entry : entries) {
      std::string child = JoinPath(path, entry.name);
      const auto known = S_ISDIR(entry.type) ? directories_.find(child) : directories_.end();
      if (known != directories_.end()) {
        if (lstat(child.c_str(), &info) == 0 && info.st_ino == known->second.inode) continue;
        Forget(child);
        ChangedWithin(child);
      }
      Note(child, entry.type);
      if (S_ISDIR(entry.type)) paths.push_back(std::move(child));
    }
  }
  return absl::OkStatus();
}

absl::Status Watcher::Poll() {
  stale_.insert(blind_.begin(), blind_.end());
  for (const std::string& path : std::set(unwatched_)) {
    if (!unwatched_.contains(path)) continue;
    ASSIGN_OR_RETURN(const FileInfo info, Look(path));
    if (!info.is_directory()) {
      unread_.insert(path);
    } else if (info.stamp != directories_[path].stamp) {
      if (const absl::Status read = Walk(path); !read.ok()) unread_.insert(path);
    }
  }
  return ReadAgain();
}

void Watcher::Note(const std::string& path, mode_t type) {
  if (!S_ISLNK(type) && !is_notable_(path, type)) return;
  if (std::exchange(notable_[path], type) == type) return;
  notable_changes_.insert(path);
  if (S_ISLNK(type)) LinkChanged(path);
}

void Watcher::Forget(const std::string& path) {
  const auto erase = [&path](auto& sorted, auto each) {
    if (const auto itself = sorted.find(path); itself != sorted.end()) {
      each(*itself);
      sorted.erase(itself);
    }
    const auto below = Below(sorted, path);
    for (const auto& entry : below) each(entry);
    sorted.erase(below.begin(), below.end());
  };
  erase(directories_, [this](const auto& entry) {
    // If it was renamed, the watch may already stand for its new path.
    const auto owner = directory_of_.find(entry.second.watch);
    if (owner == directory_of_.end() || owner->second != entry.first) return;
    inotify_rm_watch(inotify_.get(), owner->first);
    directory_of_.erase(owner);
  });
  erase(notable_, [this](const auto& entry) {
    notable_changes_.insert(entry.first);
    if (S_ISLNK(entry.second)) LinkChanged(entry.first);
  });
  erase(unwatched_, [](const auto&) {});
  erase(too_deep_, [](const auto&) {});
}

void Watcher::Changed(const std::string& key) {
  if (const auto found = needed_by_.find(key); found != needed_by_.end()) {
    stale_.insert(found->second.begin(), found->second.end());
  }
}

void Watcher::ChangedWithin(const std::string& path) {
  const std::string key = absl::AsciiStrToLower(path);
  Changed(key);
  Changed(Dirname(key) + kListing);
  for (const auto& [ignored, results] : Below(needed_by_, key)) {
    stale_.insert(results.begin(), results.end());
  }
}

void Watcher::LinkChanged(const std::string& path) {
  for (std::string key = absl::AsciiStrToLower(path); key != "/";) {
    key = Dirname(key);
    Changed(key + kLinks);
  }
}

void Watcher::Need(const std::string& result, const std::string& key) {
  std::string lower = absl::AsciiStrToLower(key);
  if (needed_by_[lower].insert(result).second) needs_[result].push_back(std::move(lower));
}

void Watcher::NeedName(const std::string& result, const std::string& path) {
  Need(result, path);
  // The directories above a mount are the sandbox's own.
  std::string top;
  const auto consider = [&](const std::string& mount) {
    if (IsWithin(path, mount) && (top.empty() || mount.size() < top.size())) top = mount;
  };
  for (const Settings::Tree& tree : settings_.trees()) consider(tree.path());
  consider(settings_.view());
  consider(settings_.store());
  for (const Settings::Home& home : settings_.homes()) consider(home.path());
  for (size_t end = top.size(); end != 0 && end < path.size(); end = path.find('/', end + 1)) {
    if (!WatchDirectory(path.substr(0, end))) blind_.insert(result);
  }
}

void Watcher::NeedContent(const std::string& result, const std::string& path) {
  NeedName(result, path);
  if (!LookOrAbsent(path).is_file()) return;
  const absl::StatusOr<UniqueFd> parent = OpenPath(Dirname(path), O_PATH | O_DIRECTORY);
  const int watch = parent.ok() ? AddWatch(parent->get(), Basename(path), kWrites) : -1;
  // Writes have a key of their own, so that they do not count as a change of name.
  const std::string key = absl::AsciiStrToLower(path) + std::string("/\0w", 3);
  Need(result, key);
  if (watch >= 0) {
    files_of_[watch].insert(key);
  } else {
    blind_.insert(result);
  }
}

void Watcher::NeedListing(const std::string& result, const std::string& path) {
  NeedName(result, path);
  Need(result, path + kListing);
  if (!WatchDirectory(path)) blind_.insert(result);
}

void Watcher::NeedLinks(const std::string& result, const std::string& path) {
  Need(result, path + kLinks);
}

void Watcher::Reset(const std::string& result) {
  for (const std::string& key : needs_[result]) {
    const auto found = needed_by_.find(key);
    found->second.erase(result);
    if (found->second.empty()) needed_by_.erase(found);
  }
  needs_.erase(result);
  stale_.erase(result);
  blind_.erase(result);
}

void Watcher::WatchOpens(const std::string& path) {
  hidden_.insert(path);
  WatchDirectory(Dirname(path), looks_show_ ? IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE : IN_OPEN);
}

}  // namespace spawnd::git
