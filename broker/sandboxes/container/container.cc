#include "broker/sandboxes/container/container.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

// Without root, podman copies an image the first time that it maps a user into it.
constexpr absl::Duration kStartPatience = absl::Minutes(2);
constexpr absl::Duration kEndPatience = absl::Seconds(10);

constexpr char kSocket[] = "control";
// The program, a NUL and its PATH: the next broker's policy may no longer name them.
constexpr char kEngineFile[] = "engine";

absl::Status WhyNotStarted(const std::string& engine, const std::string& image,
                           const absl::Status& outcome) {
  const absl::string_view said = outcome.ok() ? "ended" : outcome.message();
  if (absl::StrContains(said, "image not known") || absl::StrContains(said, "No such image")) {
    return Refuse(reason::kBackendUnavailable, engine, " has no image ", Quoted(image),
                  ", and spawnd pulls none. Run `", engine, " pull ", image,
                  "` as the broker's user, or correct backend.image.");
  }
  return Refuse(reason::kBackendUnavailable, engine, " did not start a container of ",
                Quoted(image), ": it ", said, ". Check that `", engine, " run --rm ", image,
                " true` works for the broker's user, on this machine.");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Container>> Container::Create(std::string directory,
                                                             const policy::TargetPlan& engine) {
  auto container = std::make_unique<Container>();
  RETURN_IF_ERROR(MakeDirectories(directory, 0700));
  ASSIGN_OR_RETURN(container->lock_, OpenNoLinks(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY));
  const int lock = container->lock_.get();
  RETURN_IF_ERROR(Check(TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)), "cannot lock ", directory));
  // After the lock: no broker adopts a directory that lacks this file.
  ASSIGN_OR_RETURN(const UniqueFd file,
                   OpenNoLinks(lock, kEngineFile, O_WRONLY | O_CREAT | O_EXCL, 0600));
  RETURN_IF_ERROR(WriteAll(file.get(), engine.program + '\0' + engine.search_path));
  container->directory_ = std::move(directory);
  container->engine_ = engine;
  return container;
}

std::unique_ptr<Container> Container::Adopt(std::string directory) {
  absl::StatusOr<UniqueFd> lock = OpenNoLinks(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY);
  if (!lock.ok() || flock(lock->get(), LOCK_EX | LOCK_NB) != 0) return nullptr;
  const absl::StatusOr<std::string> text = ReadFile(JoinPath(directory, kEngineFile), 1 << 20);
  if (!text.ok()) return nullptr;
  const std::pair<std::string, std::string> engine = absl::StrSplit(*text, absl::ByChar('\0'));
  auto container = std::make_unique<Container>();
  container->directory_ = std::move(directory);
  container->lock_ = *std::move(lock);
  container->engine_ = {.program = engine.first, .search_path = engine.second};
  container->may_exist_ = !text->empty();
  return container;
}

std::string Container::socket() const { return JoinPath(directory_, kSocket); }

absl::StatusOr<UniqueFd> Container::Start(const policy::Strings& arguments,
                                          const std::string& image, const WaitContext& wait) {
  // By descriptor, because the whole path may be too long for a socket's address.
  ASSIGN_OR_RETURN(const UniqueFd listener, ListenUnix(JoinPath(FdPath(lock_.get()), kSocket)));
  const absl::Cleanup remove = [this] { unlinkat(lock_.get(), kSocket, 0); };
  // Init may have any uid. The directory keeps the host's other users out.
  RETURN_IF_ERROR(Check(fchmodat(lock_.get(), kSocket, 0666, 0), "cannot open up ", socket()));
  ASSIGN_OR_RETURN(run_, EngineCall::Start(engine_, arguments));
  may_exist_ = true;
  absl::StatusOr<UniqueFd> control = Accept(listener.get(), image, wait);
  if (!control.ok()) run_.reset();
  return control;
}

absl::StatusOr<UniqueFd> Container::Accept(int listener, const std::string& image,
                                           const WaitContext& wait) {
  pollfd fds[] = {{listener, POLLIN}, {run_->ended_fd(), POLLIN}};
  const absl::Status waited = wait.Poll(fds, kStartPatience);
  if (wait.cancelled()) return absl::CancelledError("the container's start was interrupted");
  RETURN_IF_ERROR(waited);
  const std::string engine = Basename(engine_.program);
  if (fds[1].revents != 0) return WhyNotStarted(engine, image, run_->Wait(absl::ZeroDuration()));
  if (fds[0].revents == 0) {
    return WhyNotStarted(engine, image, absl::DeadlineExceededError("hung for two minutes"));
  }
  UniqueFd control(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
  RETURN_IF_ERROR(Check(control.get(), "cannot accept the container's connection"));
  ucred peer;
  socklen_t size = sizeof(peer);
  RETURN_IF_ERROR(Check(getsockopt(control.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size),
                        "cannot identify the container's init"));
  UniqueFd init(syscall(SYS_pidfd_open, peer.pid, 0));
  // If init has already ended, its pid may be another process's.
  if (!init.valid() || IsReady({control.get(), POLLRDHUP})) {
    return Refuse(reason::kBackendUnavailable, "the broker cannot see the container that ", engine,
                  " started. Run both in one pid namespace.");
  }
  init_ = std::move(init);
  return control;
}

void Container::Kill() const { SignalPidfd(init_.get(), SIGKILL); }

void Container::AwaitProcesses() const {
  pollfd ended[] = {{init_.get(), POLLIN}};
  PollUntil(ended, MonotonicNow() + kEndPatience).IgnoreError();
}

absl::StatusOr<std::string> Container::Ask(const policy::Strings& arguments) const {
  ASSIGN_OR_RETURN(const std::unique_ptr<EngineCall> call, EngineCall::Start(engine_, arguments));
  RETURN_IF_ERROR(call->Wait(kEndPatience));
  return call->Output();
}

absl::Status Container::Remove() {
  if (run_) {
    // An engine that passes on how init ended has seen its `--rm` through.
    const absl::Status outcome = run_->Wait(kEndPatience);
    may_exist_ = !outcome.ok() && !absl::StartsWith(outcome.message(), "exited with code 137");
    run_.reset();
  }
  if (may_exist_) {
    const std::string filter =
        absl::StrCat("--filter=label=", kContainerLabel, "=", Basename(directory_));
    ASSIGN_OR_RETURN(const std::string id, Ask({"ps", "--all", "--quiet", filter}));
    if (!id.empty()) RETURN_IF_ERROR(Ask({"rm", "--force", "--volumes", id}).status());
  }
  std::error_code error;
  std::filesystem::remove_all(directory_, error);
  return error ? absl::UnknownError(error.message()) : absl::OkStatus();
}

}  // namespace spawnd::broker
