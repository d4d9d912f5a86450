#pragma once

#include <sys/resource.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "sandbox/init/messages/control.pb.h"
#include "spawnd/unique_fd.h"

namespace spawnd::sandbox {

// What a worker-to-be leaves for init, in a page that they share until execve.
struct WorkerNotes {
  pid_t session;  // The process that init forked.
  pid_t worker;   // The same, unless that has stayed behind to hold a terminal.
  // If not 0, the worker's RLIMIT_LOCKS. Linux ignores that limit, and each descendant inherits it,
  // so it tells a command's processes from the others with no cgroup and no extra process.
  rlim_t mark;
  struct Output {
    bool terminal;
    uint64_t number;  // The terminal's, or a pipe's inode. No pipe has 0.
  } outputs[2];
};

// init's record of one command. When the worker has ended, helpers such as the `tee` of
// `exec > >(tee log)` get time to finish before the command is over.
class RunningCommand {
 public:
  // If it is `alone`, every process in the sandbox ends with it. Otherwise none does unless it is
  // killed, and only those that hold its output are waited for.
  static absl::StatusOr<RunningCommand> Make(bool alone);

  // Forks the worker-to-be, and returns as fork() does.
  pid_t Fork();
  WorkerNotes& notes() const { return *notes_; }

  void Signal(const SignalRequest& request);
  // Kills its whole tree, and waits for no helper.
  void Kill();
  // For each process that init reaps.
  void Reaped(pid_t pid, int status, const rusage& usage);

  // Whether it is over. While it is ending(), ask again every kLookMilliseconds.
  bool Over();
  bool ending() const { return ended_ || deadline_ != absl::InfiniteFuture(); }
  static constexpr int kLookMilliseconds = 20;

  // Once it is over and, if it is alone, every process has been reaped. `others` are the processes
  // that init has forked for other commands.
  absl::StatusOr<Report> Finish(const std::set<pid_t>& others = {});

 private:
  struct Look {
    bool any = false;
    bool running = false;
    bool output_full = false;  // One of them has the caller's output, which has no room.
    bool stalled = false;      // And none has run since the look before.
    uint64_t wakeups = 0;
    uint64_t written = 0;  // By those that have the output, to any file.
  };
  struct Unmap {
    void operator()(WorkerNotes* notes) const;
  };

  // The process groups of its tree.
  std::set<pid_t> Groups();
  void SignalTree(int signal);
  void KeepOutputsOpen();
  Look LookAtLeftovers() const;
  // The path in /proc of the caller's output, if this process has it as its output or error.
  std::vector<std::string> HeldOutputs(const std::string& process) const;

  std::unique_ptr<WorkerNotes, Unmap> notes_;
  bool alone_ = false;
  bool hurried_ = false;
  bool terminated_ = false;  // The worker was sent SIGTERM.
  bool session_ended_ = false;
  bool group_ended_ = false;  // The id of the worker's process group may be another's by now.
  absl::Time deadline_ = absl::InfiniteFuture();  // The end of its grace.
  std::map<ino_t, UniqueFd> readers_;
  std::optional<int> ended_;  // The worker's wait status.
  rusage usage_ = {};
  Look last_;
  absl::Time looked_, active_;
  absl::Duration busy_;
  uint64_t flood_ = 0;
};

}  // namespace spawnd::sandbox
