#include "sandbox/host/worker_job.h"

#include <poll.h>
#include <sys/socket.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/ipc/frame.h"
#include "base/ipc/process.h"
#include "base/ipc/socket.h"
#include "base/refusal.h"
#include "base/status.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::sandbox {
namespace {

// They share one frame with three pipes, a terminal and a pidfd.
constexpr int kMaxExtraFds = kMaxFrameFds - 5;

// Any process with the worker's uid can stop init or the worker-to-be from outside.
constexpr int kSetUpSeconds = 60;
constexpr int kKillPatienceMs = 2000;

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
absl::StatusOr<std::vector<UniqueFd>> Answer(int socket, const absl::Status& sent, size_t count,
                                             const WaitContext& wait = {}, short awaited = POLLIN) {
  if (!sent.ok()) shutdown(socket, SHUT_WR);
  // poll, because a blocked read is woken whenever the peer reads, which slows the peer.
  pollfd answered[] = {{socket, awaited}};
  RETURN_IF_ERROR(wait.Poll(answered, absl::Seconds(kSetUpSeconds)));
  if (answered[0].revents == 0) {
    return absl::DeadlineExceededError("the sandbox does not answer. Something has stopped it.");
  }
  std::vector<UniqueFd> fds;
  const absl::Status status = ReceiveReport(socket, &fds).status();
  if (IsClosed(status)) return absl::UnavailableError("the sandbox ended before its worker began");
  RETURN_IF_ERROR(status);
  if (!sent.ok()) {
    absl::Status later = ReceiveReport(socket).status();
    return later.ok() || IsClosed(later) ? sent : later;
  }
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
  if (spec.has_terminal()) slots.push_back(&worker.pidfd);
  return slots;
}

absl::Status CheckFits(const WorkerSpec& spec, size_t environment_bytes) {
  if (spec.ByteSizeLong() + environment_bytes > kMaxControlBytes) {
    return Refuse(reason::kLimitExceeded, "the arguments and environment are too large to run");
  }
  if (spec.extra_fds_size() > kMaxExtraFds) {
    return Refuse(reason::kLimitExceeded, "at most ", kMaxExtraFds, " extra descriptors fit");
  }
  return absl::OkStatus();
}

// Sends the environment, and waits for execve. `sent` is the result of sending the spec: after a
// failure no environment is sent, and the worker's own report is returned if it made one.
absl::Status Start(int socket, absl::Status sent, const WorkerSpec& spec, const Secret& environment,
                   Worker& worker) {
  // With a terminal another process becomes the worker, and its id must be read before it can end.
  const bool changes = spec.has_terminal();
  if (sent.ok() && !changes) sent = SendFrame(socket, environment.Reveal());
  const std::vector<UniqueFd*> slots = Slots(spec, worker);
  // A successful execve closes the socket, and a failure is followed by an exit.
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds,
                   Answer(socket, sent, slots.size(), {}, changes ? POLLIN : POLLRDHUP));
  for (size_t i = 0; i < slots.size(); ++i) *slots[i] = std::move(fds[i]);
  if (changes) {
    const absl::StatusOr<pid_t> pid = PidOf(worker.pidfd.get());
    worker.pid = pid.value_or(0);
    sent = pid.ok() ? SendFrame(socket, environment.Reveal()) : pid.status();
    if (!sent.ok()) shutdown(socket, SHUT_WR);
  }
  const absl::Status outcome = ReceiveReport(socket).status();
  return IsClosed(outcome) ? sent : outcome;
}

}  // namespace

absl::Status LimitWaiting(int socket, int seconds) {
  const timeval patience = {.tv_sec = seconds};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    RETURN_IF_ERROR(Check(setsockopt(socket, SOL_SOCKET, option, &patience, sizeof(patience)),
                          "cannot limit a socket's waiting"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<UniqueFd>> SendSpec(int control, const SandboxSpec& spec,
                                               UniqueFd attached, size_t leading,
                                               Listeners& listeners, const WaitContext& wait) {
  RETURN_IF_ERROR(LimitWaiting(control, kSetUpSeconds));
  const absl::Status sent =
      attached.valid() ? SendMessage(control, spec, {attached.get()}) : SendMessage(control, spec);
  attached.Reset();
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds,
                   Answer(control, sent, leading + spec.listen_size(), wait));
  for (int i = 0; i < spec.listen_size(); ++i) {
    listeners[spec.listen(i)] = std::move(fds[leading + i]);
  }
  fds.resize(leading);
  return fds;
}

absl::StatusOr<std::unique_ptr<WorkerJob>> WorkerJob::Fork(int control, bool last,
                                                           const Cgroup* cgroup,
                                                           const WaitContext& wait) {
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  const int socket = ends.first.get();
  RETURN_IF_ERROR(LimitWaiting(socket, kSetUpSeconds));
  std::unique_ptr<WorkerJob> job(new WorkerJob(std::move(ends.first), cgroup, last));
  ASSIGN_OR_RETURN(UniqueFd workers_end, job->OpenWorkerSocket());
  ForkRequest request;
  request.set_last(last);
  // A frame this small is sent whole or not at all, so threads need no lock.
  const absl::Status sent = SendMessage(control, request, {ends.second.get(), workers_end.get()});
  ends.second.Reset();
  workers_end.Reset();
  ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, Answer(socket, sent, 1, wait));
  RETURN_IF_ERROR(job->Identify(std::move(fds[0])));
  return job;
}

absl::StatusOr<UniqueFd> WorkerJob::OpenWorkerSocket() {
  ASSIGN_OR_RETURN(auto ends, SocketPair());
  RETURN_IF_ERROR(LimitWaiting(ends.first.get(), kSetUpSeconds));
  worker_socket_ = std::move(ends.first);
  return std::move(ends.second);
}

absl::Status WorkerJob::Identify(UniqueFd pidfd) {
  // Now, because a pidfd forgets the id once its process is reaped.
  const absl::StatusOr<pid_t> pid = PidOf(pidfd.get());
  if (absl::IsUnavailable(pid.status())) {
    // If the worker-to-be could not confine itself, its report has the cause.
    absl::Status told = ReceiveReport(worker_socket_.get()).status();
    if (!told.ok() && !IsClosed(told)) return told;
  }
  ASSIGN_OR_RETURN(worker_.pid, pid);
  worker_.pidfd = std::move(pidfd);
  return absl::OkStatus();
}

bool WorkerJob::Waiting() const {
  // SIGCONT, because another process of its uid may have stopped it.
  if (!SignalPidfd(worker_.pidfd.get(), SIGCONT) && errno == ESRCH) {
    return false;
  }
  pollfd ended[] = {{worker_socket_.get(), POLLIN}, {control_.get(), POLLIN}};
  return TEMP_FAILURE_RETRY(poll(ended, 2, 0)) == 0;
}

absl::Status WorkerJob::Furnish(const HomeFiles& files) {
  WorkerSpec spec;
  *spec.mutable_home_files() = files;
  return Answer(worker_socket_.get(), SendMessage(worker_socket_.get(), spec), 0).status();
}

void WorkerJob::Announce(const WorkerSpec& spec) {
  if (!announced_ && CheckFits(spec, 0).ok()) announced_ = SendMessage(worker_socket_.get(), spec);
}

absl::StatusOr<Worker> WorkerJob::Run(const WorkerSpec& spec, const Secret& environment) {
  Announce(spec);
  const UniqueFd socket = std::move(worker_socket_);
  if (!socket.valid()) return Refuse(reason::kSandboxFailed, "a sandbox runs only one worker");
  if (cgroup_ != nullptr && !alone_) before_ = cgroup_->Usage();
  Worker worker = std::move(worker_);
  RETURN_IF_ERROR(CheckFits(spec, environment.size()));
  const absl::Status sent = announced_.value_or(absl::InternalError("the spec was not sent"));
  RETURN_IF_ERROR(AsRefusal(Start(socket.get(), sent, spec, environment, worker)));
  return worker;
}

absl::Status WorkerJob::Signal(const SignalRequest& request) {
  // A frame this small is sent whole or not at all, so threads need no lock.
  return SendMessage(control_.get(), request, {}, MSG_DONTWAIT);
}

// shutdown works even when the socket is too full for a message.
void WorkerJob::Kill() {
  killed_ = true;
  shutdown(control_.get(), SHUT_WR);
}

absl::StatusOr<WorkerExit> WorkerJob::Wait() {
  pollfd reported = {control_.get(), POLLIN};
  const bool answered = TEMP_FAILURE_RETRY(poll(&reported, 1, killed_ ? kKillPatienceMs : -1)) > 0;
  absl::StatusOr<Report> report =
      answered ? ReceiveReport(control_.get()) : absl::DeadlineExceededError("it does not answer");
  // A report with no exit means that init has sent SIGKILL. The socket's timeout limits the wait
  // for the exit.
  if (report.ok() && !report->has_exit()) report = ReceiveReport(control_.get());
  if (!report.ok() || !report->has_exit()) {
    return Refuse(reason::kSandboxFailed,
                  "the sandbox's init was lost: ", report.status().message());
  }
  const Report::Exit& told = report->exit();
  WorkerExit exit = {told.wait_status(), absl::Microseconds(told.user_microseconds()),
                     absl::Microseconds(told.system_microseconds()), told.peak_memory_bytes()};
  exit.ended_leftovers = told.ended_leftovers();
  exit.left_processes = told.left_processes();
  if (cgroup_ == nullptr) return exit;
  const CgroupUsage counted = cgroup_->Usage();
  exit.memory_limit_kills = counted.memory_limit_kills - before_.memory_limit_kills;
  exit.process_limit_hits = counted.process_limit_hits - before_.process_limit_hits;
  if (!alone_) return exit;
  // A cgroup also counts what no process waited for, and files in memory.
  exit.user_time = counted.user_time;
  exit.system_time = counted.system_time;
  if (counted.peak_memory_bytes != 0) exit.peak_memory_bytes = counted.peak_memory_bytes;
  return exit;
}

}  // namespace spawnd::sandbox
