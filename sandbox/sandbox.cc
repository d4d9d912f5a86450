#include "sandbox/sandbox.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/frame.h"
#include "base/refusal.h"
#include "base/socket.h"
#include "base/status.h"
#include "sandbox/control.h"

namespace spawnd::sandbox {
namespace {

// One frame carries these, three pipes and a terminal.
constexpr int kMaxExtraFds = kMaxFrameFds - 4;

// Any process with the worker's uid can stop init or the worker-to-be from outside.
constexpr timeval kSetUpPatience = {.tv_sec = 60};
constexpr int kKillPatienceMs = 2000;

absl::Status LimitWaiting(int socket) {
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    RETURN_IF_ERROR(Check(setsockopt(socket, SOL_SOCKET, option, &kSetUpPatience, sizeof(timeval)),
                          "cannot limit a socket's waiting"));
  }
  return absl::OkStatus();
}

absl::StatusOr<pid_t> PidOf(int pidfd) {
  ASSIGN_OR_RETURN(const std::string info,
                   ReadFile(absl::StrCat("/proc/self/fdinfo/", pidfd), 4096));
  for (absl::string_view line : absl::StrSplit(info, '\n')) {
    pid_t pid = 0;
    if (absl::ConsumePrefix(&line, "Pid:") && absl::SimpleAtoi(line, &pid) && pid > 0) return pid;
  }
  return absl::UnavailableError("the sandbox was killed while it was being set up");
}

// The descriptors in the answer to a request. A peer that failed early has stopped reading, and its
// report says more than the failure to send.
absl::StatusOr<std::vector<UniqueFd>> Answer(int socket, const absl::Status& sent, size_t count) {
  if (!sent.ok()) shutdown(socket, SHUT_WR);
  std::vector<UniqueFd> fds;
  const absl::Status status = ReceiveReport(socket, &fds).status();
  if (IsClosed(status)) return absl::UnavailableError("the sandbox ended before its worker began");
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(sent);
  if (fds.size() != count) return absl::InternalError("the sandbox sent the wrong descriptors");
  return fds;
}

// Where each descriptor from the worker-to-be goes, in the order of control.proto.
std::vector<UniqueFd*> Slots(const WorkerSpec& spec, Worker& worker) {
  std::vector<UniqueFd*> slots;
  if (spec.input() == WorkerSpec::PIPE) slots.push_back(&worker.input);
  if (spec.output() == WorkerSpec::PIPE) slots.push_back(&worker.output);
  if (spec.error() == WorkerSpec::PIPE) slots.push_back(&worker.error);
  if (spec.has_terminal()) slots.push_back(&worker.terminal);
  for (const uint32_t number : spec.extra_fds()) slots.push_back(&worker.extra[number]);
  return slots;
}

absl::Status Start(int socket, const WorkerSpec& spec, const Secret& environment, Worker& worker) {
  if (spec.ByteSizeLong() + environment.size() > kMaxControlBytes) {
    return Refuse(reason::kLimitExceeded, "the arguments and environment are too large to run");
  }
  if (spec.extra_fds_size() > kMaxExtraFds) {
    return Refuse(reason::kLimitExceeded, "at most ", kMaxExtraFds, " extra descriptors fit");
  }
  absl::Status sent = SendMessage(socket, spec);
  if (sent.ok()) sent = SendFrame(socket, environment.Reveal());
  const std::vector<UniqueFd*> slots = Slots(spec, worker);
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, Answer(socket, sent, slots.size()));
  for (size_t i = 0; i < slots.size(); ++i) *slots[i] = std::move(fds[i]);
  // A successful execve closes the socket.
  const absl::Status outcome = ReceiveReport(socket).status();
  return IsClosed(outcome) ? absl::OkStatus() : outcome;
}

}  // namespace

Sandbox::~Sandbox() { KillInit(); }

// The kernel then kills the rest of its pid namespace.
void Sandbox::KillInit() { syscall(SYS_pidfd_send_signal, init_.get(), SIGKILL, nullptr, 0); }

absl::Status Sandbox::Build(const SandboxSpec& spec) {
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  RETURN_IF_ERROR(LimitWaiting(control_.get()));
  RETURN_IF_ERROR(LimitWaiting(ends.first.get()));
  const absl::Status sent = SendMessage(control_.get(), spec, {ends.second.get()});
  ends.second.Reset();
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, Answer(control_.get(), sent, 1 + spec.listen_size()));
  // Now, because a pidfd forgets the id once its process is reaped.
  ASSIGN_OR_RETURN(worker_.pid, PidOf(fds[0].get()));
  worker_.pidfd = std::move(fds[0]);
  worker_socket_ = std::move(ends.first);
  for (int i = 0; i < spec.listen_size(); ++i) listeners_[spec.listen(i)] = std::move(fds[1 + i]);
  return absl::OkStatus();
}

UniqueFd Sandbox::TakeListener(const std::string& path) { return std::move(listeners_[path]); }

absl::StatusOr<Worker> Sandbox::Run(const WorkerSpec& spec, const Secret& environment) {
  const UniqueFd socket = std::move(worker_socket_);
  if (!socket.valid()) return Refuse(reason::kSandboxFailed, "a sandbox runs only one worker");
  Worker worker = std::move(worker_);
  RETURN_IF_ERROR(AsRefusal(Start(socket.get(), spec, environment, worker)));
  return worker;
}

absl::Status Sandbox::Signal(int signal, bool process_group) {
  if (signal < 1 || signal >= NSIG) {
    return Refuse(reason::kInvalidRequest, "there is no signal ", signal);
  }
  SignalRequest request;
  request.set_signal(signal);
  request.set_process_group(process_group);
  // A frame this small is sent whole or not at all, so threads need no lock.
  return SendMessage(control_.get(), request, {}, MSG_DONTWAIT);
}

// Unlike a message, this cannot find the socket full.
void Sandbox::Kill() {
  killed_ = true;
  shutdown(control_.get(), SHUT_WR);
}

int Sandbox::exit_fd() const { return control_.get(); }

absl::StatusOr<WorkerExit> Sandbox::Wait() {
  pollfd reported = {control_.get(), POLLIN};
  if (TEMP_FAILURE_RETRY(poll(&reported, 1, killed_ ? kKillPatienceMs : -1)) <= 0) KillInit();
  const absl::StatusOr<Report> report = ReceiveReport(control_.get());
  if (!report.ok() || !report->has_exit()) {
    // init ends only after every other process has.
    KillInit();
    pollfd ended = {init_.get(), POLLIN};
    TEMP_FAILURE_RETRY(poll(&ended, 1, -1));
    return Refuse(reason::kSandboxFailed,
                  "the sandbox's init was lost: ", report.status().message());
  }
  const Report::Exit& exit = report->exit();
  return WorkerExit{exit.wait_status(), absl::Microseconds(exit.user_microseconds()),
                    absl::Microseconds(exit.system_microseconds()), exit.peak_memory_bytes()};
}

}  // namespace spawnd::sandbox
