#include "broker/state/locks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/daemon/event.h"
#include "base/daemon/mutex.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/plan/paths/host.h"

namespace spawnd::broker {
namespace {

absl::StatusOr<UniqueFd> CreateInState(const std::string& path, int flags) {
  auto file = OpenNoLinks(AT_FDCWD, path, flags | O_CREAT, 0600);
  if (!absl::IsNotFound(file.status())) return file;
  RETURN_IF_ERROR(MakeDirectories(Dirname(path), 0700));
  return OpenNoLinks(AT_FDCWD, path, flags | O_CREAT, 0600);
}

std::string RecordsOf(const policy::BrokerConfig& config, uid_t caller) {
  return absl::StrCat(config.state_dir, "/projects/", caller, "/");
}

// Another's lock is an Unavailable error.
absl::Status LockByte(int fd, absl::string_view name, short type) {
  flock byte = {.l_type = type, .l_len = 1};
  for (const unsigned char c : Sha256(name).substr(0, 7)) byte.l_start = (byte.l_start * 256) + c;
  return Check(fcntl(fd, F_OFD_SETLK, &byte), "cannot lock a file");
}

// The kernel's own wait has no limit, and a suspended broker may hold the lock for days.
absl::Status Patiently(const std::string& directory, absl::FunctionRef<absl::Status()> lock) {
  for (const absl::Time start = MonotonicNow(); MonotonicNow() - start < absl::Seconds(10);) {
    if (absl::Status status = lock(); !absl::IsUnavailable(status)) return status;
    absl::SleepFor(
        std::clamp(MonotonicNow() - start, absl::Microseconds(20), absl::Milliseconds(10)));
  }
  return Refuse(reason::kSandboxFailed, "another broker has held ", Printable(directory),
                "lock for 10 s. If a spawnd or spawnctl is suspended, resume or end it.");
}

// This process locks each name once, because the kernel searches a file's locks one by one.
struct LockFile {
  UniqueFd fd;
  std::map<std::string, size_t> users;
};
Mutex lock_files_mutex;
auto& LockFiles() ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_files_mutex) {
  static auto* const files = new std::map<std::string, LockFile>;
  return *files;
}

}  // namespace

absl::StatusOr<Turn> Turn::Take(const policy::BrokerConfig& config, uid_t caller) {
  Turn turn(RecordsOf(config, caller));
  ASSIGN_OR_RETURN(turn.file_, CreateInState(turn.directory_ + "lock", O_RDWR));
  RETURN_IF_ERROR(Patiently(turn.directory_, [&] { return LockByte(turn.fd(), "", F_WRLCK); }));
  return turn;
}

Turn::~Turn() {
  // A child that has yet to call execve would keep the locks.
  flock all = {.l_type = F_UNLCK};
  if (file_.valid()) fcntl(fd(), F_OFD_SETLK, &all);
}

bool Turn::Reserve(absl::string_view name) const { return LockByte(fd(), name, F_WRLCK).ok(); }

InUse::InUse(const policy::BrokerConfig& config, uid_t caller)
    : directory_(RecordsOf(config, caller)) {}

InUse::~InUse() {
  const MutexLock lock(lock_files_mutex);
  LockFile& file = LockFiles()[directory_];
  for (const auto& [name, timed] : names_) {
    if (--file.users[name] != 0) continue;
    file.users.erase(name);
    LockByte(file.fd.get(), name, F_UNLCK).IgnoreError();
    if (!timed || !LockByte(file.fd.get(), name, F_WRLCK).ok()) continue;
    utimensat(AT_FDCWD, (directory_ + name).c_str(), nullptr, 0);
    LockByte(file.fd.get(), name, F_UNLCK).IgnoreError();
  }
  if (file.users.empty()) LockFiles().erase(directory_);
}

absl::Status InUse::Add(const std::string& name, bool timed) {
  constexpr timespec kFarFuture[] = {{0, UTIME_OMIT}, {time_t{1} << 33, 0}};
  if (names_.contains(name)) return absl::OkStatus();
  RETURN_IF_ERROR(Patiently(directory_, [&]() -> absl::Status {
    const MutexLock lock(lock_files_mutex);
    LockFile& file = LockFiles()[directory_];
    if (!file.fd.valid()) {
      ASSIGN_OR_RETURN(file.fd, CreateInState(directory_ + "lock", O_RDWR));
    }
    auto held = file.users.contains(name) ? absl::Status() : LockByte(file.fd.get(), name, F_RDLCK);
    if (held.ok()) ++file.users[name];
    return held;
  }));
  names_[name] = timed;
  if (!timed) return absl::OkStatus();
  return Check(utimensat(AT_FDCWD, (directory_ + name).c_str(), kFarFuture, 0), "cannot write ",
               directory_, name);
}

absl::Status Touch(const std::string& path) { return CreateInState(path, O_WRONLY).status(); }

absl::StatusOr<off_t> Count(const std::string& path, int change) {
  ASSIGN_OR_RETURN(const UniqueFd file, CreateInState(path, O_WRONLY));
  const off_t count = lseek(file.get(), 0, SEEK_END) + change;
  RETURN_IF_ERROR(Check(ftruncate(file.get(), count), "cannot write ", path));
  return count;
}

absl::Status Overwrite(const std::string& path, absl::string_view content) {
  ASSIGN_OR_RETURN(const UniqueFd file, CreateInState(path + ".new", O_WRONLY | O_TRUNC));
  RETURN_IF_ERROR(WriteAll(file.get(), content));
  return Check(rename((path + ".new").c_str(), path.c_str()), "cannot write ", path);
}

absl::StatusOr<policy::Strings> NamesIn(const std::string& directory) {
  absl::StatusOr<policy::Strings> names = policy::LocalHost().List(directory);
  return absl::IsNotFound(names.status()) ? policy::Strings() : names;
}

absl::Status AsRefusal(const absl::Status& status) {
  if (status.ok() || !ReasonOf(status).empty()) return status;
  return Refuse(absl::IsResourceExhausted(status) ? reason::kLimitExceeded : reason::kSandboxFailed,
                "the broker cannot keep its records: ", Printable(status.message()),
                ". Make room in its state directory, or wait for spawns to end.");
}

}  // namespace spawnd::broker
