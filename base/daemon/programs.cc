#include "base/daemon/programs.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <map>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd {
namespace {

// By path.
std::map<std::string, UniqueFd>& Held() {
  static auto* const held = new std::map<std::string, UniqueFd>;
  return *held;
}

// The held program, if `path` no longer leads to it. Else -1.
int Displaced(const std::string& path) {
  const auto held = Held().find(path);
  if (held == Held().end()) return -1;
  struct stat was, now;
  const bool same = fstat(held->second.get(), &was) == 0 && stat(path.c_str(), &now) == 0 &&
                    was.st_dev == now.st_dev && was.st_ino == now.st_ino;
  return same ? -1 : held->second.get();
}

}  // namespace

absl::Status HoldPrograms(const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    Held()[path].Reset(open(path.c_str(), O_PATH | O_CLOEXEC));
    RETURN_IF_ERROR(Check(Held()[path].get(), "cannot open ", path));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ProgramPath(const std::string& name) {
  for (const auto& [path, file] : Held()) {
    if (Basename(path) == name) return path;
  }
  return absl::NotFoundError(
      absl::StrCat("cannot find ", name,
                   " beside spawnd or in ../libexec/spawnd. Build or install all of spawnd."));
}

absl::StatusOr<Process> StartProgram(ProcessOptions options) {
  // By its path while it has one, which gives the process its name and its AppArmor profile.
  options.program = Displaced(options.argv[0]);
  absl::StatusOr<Process> process = Process::Start(options);
  if (options.program == Displaced(options.argv[0])) return process;
  return absl::UnavailableError(options.argv[0] + " was replaced just as it started. Try again");
}

absl::StatusOr<std::string> CopyIfReplaced(const std::string& path) {
  const int held = Displaced(path);
  return held < 0 ? "" : ReadFile(FdPath(held), SIZE_MAX / 2);
}

std::optional<absl::Duration> TimeSinceUpgrade() {
  absl::Duration age = absl::InfiniteDuration();
  bool unpacking = false;
  for (const auto& [path, file] : Held()) {
    unpacking |= access((path + ".dpkg-new").c_str(), F_OK) == 0;
    if (struct stat now; Displaced(path) >= 0 && stat(path.c_str(), &now) == 0) {
      age = std::min(age, absl::AbsDuration(absl::Now() - absl::TimeFromTimespec(now.st_ctim)));
    }
  }
  if (age == absl::InfiniteDuration()) return std::nullopt;
  return unpacking ? absl::ZeroDuration() : age;
}

}  // namespace spawnd
