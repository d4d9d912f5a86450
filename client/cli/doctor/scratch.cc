#include "client/cli/doctor/scratch.h"

#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/status.h"

namespace spawnd::cli::doctor {
namespace {

constexpr size_t kMaxErrorBytes = 1 << 20;

// The runtime directory comes first. No profile may grant it, while a grant of /tmp would be
// refused for holding a state directory.
absl::StatusOr<std::string> MakeTemporaryDirectory() {
  const char* named = getenv("TMPDIR");
  const std::string temporary = named != nullptr && named[0] == '/' ? named : "/tmp";
  for (const std::string& parent : {RuntimeDirectory(), temporary}) {
    std::string path = JoinPath(parent, "spawnd-doctor-XXXXXX");
    if (mkdtemp(path.data()) != nullptr) return path;
  }
  return absl::FailedPreconditionError(
      absl::StrCat(ErrnoError("cannot create a directory in ", temporary).message(),
                   ". Set TMPDIR to one that you can write."));
}

// A signal that was ignored at the start, as under nohup, stays so.
sigset_t FatalSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    struct sigaction action = {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  return signals;
}

}  // namespace

absl::Status Scratch::Open() {
  const sigset_t signals = FatalSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  ASSIGN_OR_RETURN(directory_, MakeTemporaryDirectory());
  std::thread([this, signals] {
    int number = 0;
    sigwait(&signals, &number);
    mutex_.lock();  // For good, so that no broker starts and no half-made report is printed.
    CloseLocked().IgnoreError();
    _exit(kExitSignalBase + number);
  }).detach();
  return absl::OkStatus();
}

absl::StatusOr<Client> Scratch::StartBroker(const std::string& policy) {
  const UniqueFd errors(memfd_create("errors", MFD_CLOEXEC));
  RETURN_IF_ERROR(Check(errors.get(), "cannot create a file for the broker's errors"));
  const std::lock_guard lock(mutex_);
  absl::StatusOr<Client> client = brokers_.emplace_back(errors.get())
                                      .ConnectToPrivate({.policy = policy, .state_dir = directory_},
                                                        /*builtin=*/policy.empty());
  if (client.ok() || !client.status().message().empty()) return client;
  RETURN_IF_ERROR(Check(lseek(errors.get(), 0, SEEK_SET), "cannot read the broker's errors"));
  ASSIGN_OR_RETURN(const std::string text, ReadAll(errors.get(), kMaxErrorBytes));
  const absl::string_view why = absl::StripPrefix(absl::StripAsciiWhitespace(text), "spawnd: ");
  return absl::UnavailableError(why.empty() ? "spawnd exited without a word" : why);
}

absl::Status Scratch::Close() {
  const std::lock_guard lock(mutex_);
  return CloseLocked();
}

absl::Status Scratch::CloseLocked() {
  brokers_.clear();
  std::error_code error;
  std::filesystem::remove_all(directory_, error);
  if (!error) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cannot remove ", directory_, ": ", error.message()));
}

}  // namespace spawnd::cli::doctor
