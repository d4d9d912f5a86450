#include "sandbox/init/worker/command.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/daemon/event.h"
#include "base/files.h"
#include "sandbox/init/messages/control.h"

namespace spawnd::sandbox {
namespace {

// How long leftovers may do nothing, and how long they may work. Waiting for the caller to read is
// neither. In a sandbox that stays only output is at stake, and they may be meant to go on.
constexpr absl::Duration kMostIdle = absl::Milliseconds(250);
constexpr absl::Duration kMostBusy = absl::Seconds(10);
constexpr absl::Duration kMostBusyIfKept = absl::Seconds(2);

// Written while the output is kept full. A caller may be collecting it in memory.
constexpr uint64_t kMostFloodBytes = 128 << 20;
// The most that an ordinary user may give a pipe by default.
constexpr int kGracePipeBytes = 1 << 20;

// They count down, because a process cannot raise its limit. A failure leaves its errno.
absl::StatusOr<rlim_t> NextMark() {
  static rlim_t last = rlim_t{1} << 48;
  rlimit inherited = {};
  RETURN_IF_ERROR(Check(getrlimit(RLIMIT_LOCKS, &inherited), "cannot read a limit"));
  last = std::min(last, inherited.rlim_max);
  if (last > 1) return --last;
  errno = ENOLCK;
  return ErrnoError("cannot mark a command");
}

// The ids in a directory of /proc.
std::vector<pid_t> IdsIn(const std::string& path) {
  std::vector<pid_t> ids;
  const absl::StatusOr<UniqueFd> directory = OpenNoLinks(AT_FDCWD, path, O_PATH);
  if (!directory.ok()) return ids;
  for (const auto& name : ListDirectory(directory->get()).value_or(std::vector<std::string>())) {
    if (pid_t id = 0; absl::SimpleAtoi(name, &id) && id != 1) ids.push_back(id);
  }
  return ids;
}

struct Thread {
  char state = 0;  // None if it is gone.
  pid_t parent = 0;
  uint64_t wakeups = 0;
};

Thread ReadThread(const std::string& directory) {
  Thread thread;
  const std::string status = ReadFile(directory + "/status", 1 << 20).value_or("");
  for (const absl::string_view line : absl::StrSplit(status, '\n')) {
    const std::pair<absl::string_view, absl::string_view> field = absl::StrSplit(line, '\t');
    if (field.first == "State:" && !field.second.empty()) thread.state = field.second[0];
    if (field.first == "PPid:") (void)absl::SimpleAtoi(field.second, &thread.parent);
    if (field.first == "voluntary_ctxt_switches:") {
      (void)absl::SimpleAtoi(field.second, &thread.wakeups);
    }
  }
  return thread;
}

// Nothing shows who waits for room in a pipe. If it may `grow`, one who does fills it again.
bool IsFull(const std::string& output, bool grow) {
  const UniqueFd fd(open(output.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  pollfd room = {fd.get(), POLLOUT};
  const bool full = fd.valid() && poll(&room, 1, 0) == 0;
  if (full && grow) fcntl(fd.get(), F_SETPIPE_SZ, 2 * fcntl(fd.get(), F_GETPIPE_SZ));
  return full;
}

}  // namespace

void RunningCommand::Unmap::operator()(WorkerNotes* notes) const { munmap(notes, sizeof(*notes)); }

absl::StatusOr<RunningCommand> RunningCommand::Make(bool alone) {
  void* page =
      mmap(nullptr, sizeof(WorkerNotes), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return ErrnoError("cannot get memory for a command");
  RunningCommand command;
  command.notes_.reset(static_cast<WorkerNotes*>(page));
  ASSIGN_OR_RETURN(command.notes_->mark, alone ? 0 : NextMark());
  command.alone_ = alone;
  return command;
}

pid_t RunningCommand::Fork() {
  const pid_t pid = fork();
  // Before the broker hears of it, and so before it can fork again.
  if (pid > 0) notes_->session = notes_->worker = pid;
  return pid;
}

void RunningCommand::Signal(const SignalRequest& request) {
  const int signal = request.signal();
  if (signal == SIGKILL && !alone_) return Kill();
  if (request.has_grace_milliseconds()) {
    deadline_ =
        std::min(deadline_, MonotonicNow() + absl::Milliseconds(request.grace_milliseconds()));
    KeepOutputsOpen();
  }
  const bool stops = signal == SIGINT || signal == SIGHUP || signal == SIGQUIT || signal == SIGTERM;
  terminated_ |= signal == SIGTERM;
  hurried_ |= signal == SIGKILL || (ended_ && stops);
  if (request.tree()) return SignalTree(signal);
  const bool group = request.process_group();
  if (group || !ended_) kill(group ? -notes_->worker : notes_->worker, signal);
}

void RunningCommand::Kill() {
  deadline_ = std::min(deadline_, MonotonicNow());
  // The worker may not have made its process group yet.
  if (!ended_) kill(notes_->worker, SIGKILL);
  SignalTree(SIGKILL);
}

// It is never empty while a marked process lives. Each descends from a child of init's, which stays
// in /proc until init reaps it.
std::set<pid_t> RunningCommand::Groups() {
  std::set<pid_t> groups;
  group_ended_ |= ended_ && kill(-notes_->worker, 0) != 0;
  if (!group_ended_) groups.insert(notes_->worker);
  for (const pid_t pid : IdsIn("/proc")) {
    if (pid == notes_->session && !session_ended_) continue;
    rlimit limit = {};
    const bool marked = notes_->mark != 0 && prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) == 0 &&
                        limit.rlim_max == notes_->mark;
    if (const pid_t group = alone_ || marked ? getpgid(pid) : 0; group > 1) groups.insert(group);
  }
  return groups;
}

// By group, because a signal to a group also reaches a child that is being forked.
void RunningCommand::SignalTree(int signal) {
  if (alone_) return static_cast<void>(kill(-1, signal));
  for (const pid_t group : Groups()) kill(-group, signal);
}

// The caller may have gone. A shell that then reports its child's death would die of SIGPIPE before
// it ran its trap. Nothing is read, so a caller that is still there loses nothing.
void RunningCommand::KeepOutputsOpen() {
  for (const pid_t pid : IdsIn("/proc")) {
    for (const std::string& output : HeldOutputs(absl::StrCat("/proc/", pid))) {
      UniqueFd reader(open(output.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
      struct stat info = {};
      if (fstat(reader.get(), &info) != 0 || !S_ISFIFO(info.st_mode)) continue;
      fcntl(reader.get(), F_SETPIPE_SZ, kGracePipeBytes);
      readers_[info.st_ino] = std::move(reader);
    }
  }
}

void RunningCommand::Reaped(pid_t pid, int status, const rusage& usage) {
  session_ended_ |= pid == notes_->session;
  if (pid != notes_->worker || ended_) return;
  ended_ = status;
  hurried_ |= terminated_ && WIFSIGNALED(status);
  usage_ = usage;
  looked_ = active_ = MonotonicNow();
}

std::vector<std::string> RunningCommand::HeldOutputs(const std::string& process) const {
  std::vector<std::string> held;
  for (const std::string& path : {process + "/fd/1", process + "/fd/2"}) {
    // By name, because a look at the file itself could hang on a worker's file system.
    const std::string name = ReadLink(AT_FDCWD, path).value_or("");
    for (const auto& [terminal, number] : notes_->outputs) {
      const std::string wanted =
          terminal ? absl::StrCat("/dev/pts/", number) : absl::StrCat("pipe:[", number, "]");
      if (name == wanted) held.push_back(path);
    }
  }
  return held;
}

RunningCommand::Look RunningCommand::LookAtLeftovers() const {
  Look look;
  for (const pid_t pid : IdsIn("/proc")) {
    if (pid == notes_->session && !session_ended_) continue;
    const std::string process = absl::StrCat("/proc/", pid);
    const std::vector<std::string> held = HeldOutputs(process);
    if (!alone_ && held.empty()) continue;
    look.any = true;
    for (const auto& output : held) look.output_full |= IsFull(output, last_.stalled);
    if (!held.empty()) look.written += ReadNumber(process + "/io", "wchar:").value_or(0);
    if (look.running) continue;
    for (const pid_t id : IdsIn(process + "/task")) {
      const Thread thread = ReadThread(absl::StrCat(process, "/task/", id));
      look.wakeups += thread.wakeups;
      look.running = thread.state == 'R' || thread.state == 'D' || thread.state == 0;
      if (look.running) break;
    }
  }
  return look;
}

bool RunningCommand::Over() {
  if (deadline_ != absl::InfiniteFuture()) {
    last_ = {};
    const absl::Duration late = MonotonicNow() - deadline_;
    if (late >= absl::ZeroDuration() && alone_) return true;
    if (late >= absl::ZeroDuration()) Kill();
    return ended_ && (late >= kMostBusyIfKept || Groups().empty());
  }
  if (!ended_ || (hurried_ && !alone_)) return ended_.has_value();
  siginfo_t child;
  if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0) {
    last_ = {};
    return true;
  }
  const Look before = std::exchange(last_, LookAtLeftovers());
  const absl::Time now = MonotonicNow();
  const absl::Duration passed = now - std::exchange(looked_, now);
  if (last_.running || last_.output_full) active_ = now;
  last_.stalled = last_.output_full && !last_.running && last_.wakeups == before.wakeups;
  if (!last_.stalled || hurried_) busy_ += passed;
  if (before.output_full && last_.written > before.written)
    flood_ += last_.written - before.written;
  // Those that the same signal is ending need a moment, or they would count as left behind.
  if (hurried_ && busy_ >= kMostIdle) return true;
  return !last_.any || flood_ >= kMostFloodBytes || now - active_ >= kMostIdle ||
         busy_ >= (alone_ ? kMostBusy : kMostBusyIfKept);
}

absl::StatusOr<Report> RunningCommand::Finish(const std::set<pid_t>& others) {
  if (!ended_) return absl::InternalError("cannot reap the worker");
  if (alone_) {
    RETURN_IF_ERROR(Check(getrusage(RUSAGE_CHILDREN, &usage_), "cannot read resource use"));
  } else if (!session_ended_) {
    kill(notes_->session, SIGKILL);
  }
  Report report = ExitReport(*ended_, usage_);
  report.mutable_exit()->set_ended_leftovers(alone_ && last_.any);
  // Whatever it has left descends from a child of init's. One that is gone may have forked first.
  for (const pid_t pid : alone_ ? std::vector<pid_t>() : IdsIn("/proc")) {
    if (pid == notes_->session || others.contains(pid)) continue;
    if (ReadThread(absl::StrCat("/proc/", pid)).parent > 1) continue;
    report.mutable_exit()->set_left_processes(true);
    break;
  }
  return report;
}

}  // namespace spawnd::sandbox
