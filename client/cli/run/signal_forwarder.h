#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/run/suspension.h"
#include "client/cli/run/user_terminal.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// Passes this process's signals on to the worker, from a thread of its own. Stopping, continuing
// and exiting all change the user's terminal, so raw mode is kept here too. The thread never ends:
// the object must last until the process exits.
class SignalForwarder {
 public:
  // Call it before any other thread starts. `quit` must exit with the code that it is given. It is
  // called for a signal that asks to end the command while there is no worker to take it.
  absl::Status Start(std::function<void(int)> quit);

  // Unless it is called again within `patience`, says that the broker does not answer, and exits.
  void GiveUpAfter(absl::Duration patience);

  // The signal that has asked to end the command during its start, or 0. Acting on it is now the
  // caller's job.
  int Interrupted();

  // Delivers the signals that came during the start, and from now on all others.
  void Attach(Worker& worker, bool raw_mode);

  // The worker has ended, or never started.
  void Detach();

  void RestoreTerminal();

  // These keys are about to reach the worker's terminal.
  void Typed(absl::string_view keys);

  // Whether the worker is known to have made its terminal raw, as a shell's line editor does not.
  bool WorkerIsRaw();

  // Closes the worker's terminal_fd(), which this object uses for resizing.
  void CloseWorkerTerminal();

 private:
  struct Received {
    int number;
    bool from_terminal;
  };

  [[noreturn]] void Loop();
  int PollTimeoutMs();
  void Hold(const Received& signal);
  void Forward(const Received& signal);
  void OnSigtstp();
  void FollowKeys();
  void Suspend(bool with_job);
  void SyncTerminal();

  std::function<void(int)> quit_;
  UniqueFd signals_;

  std::mutex mutex_;  // Guards the rest.
  Worker* worker_ = nullptr;
  std::vector<Received> held_;
  int quit_signal_ = 0;
  absl::Time quit_time_ = absl::InfiniteFuture();
  absl::Time give_up_time_ = absl::InfiniteFuture();
  bool wants_raw_ = false;
  bool awaits_foreground_ = false;
  bool on_terminal_ = false;
  SuspendWatch watch_;
  RawMode raw_mode_;
};

}  // namespace spawnd::cli
