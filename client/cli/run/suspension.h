#pragma once

#include <optional>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "spawnd/client.h"

// When the worker would have stopped, had a shell started it. It leads a session, so its process
// group is orphaned, and the kernel discards any SIGTSTP that would stop it.
namespace spawnd::cli {

struct StopState {
  enum class Action { kStop, kIgnore, kHandle };

  Action on_sigtstp;
  bool stopped;
  bool sighup_pending;
};

// Empty if /proc does not show the worker, as on another machine or outside this pid namespace.
std::optional<StopState> ReadStopState(Worker& worker);

// Follows what the worker makes of the keys that the user types.
class SuspendWatch {
 public:
  // Call it before the keys reach the worker's terminal, whose modes they may change.
  void Typed(Worker& worker, absl::string_view keys);

  // While it is active, call Due every kForegroundPollMs.
  bool active() const { return until_ != absl::InfinitePast(); }

  enum class Stop { kNo, kAlone, kWithJob };
  Stop Due(Worker& worker);

 private:
  Stop Judge(Worker& worker);

  absl::Time until_ = absl::InfinitePast();
  absl::Time not_before_ = absl::InfinitePast();
  bool quoted_ = false;     // The last key was Ctrl-V.
  bool asked_ = false;      // Ctrl-Z was typed at the worker's own group.
  bool signalled_ = false;  // The terminal made a SIGTSTP of it.
  bool was_raw_ = false;    // It was the last key, and the terminal was not in line mode.
  int polls_in_line_mode_ = 0;
};

}  // namespace spawnd::cli
