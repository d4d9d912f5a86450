#pragma once

#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "client/cli/run/lent_input.h"
#include "client/cli/run/shared_screen.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// Copies bytes between this process's descriptors and the worker's. The user's descriptors are
// shared with other programs, so they cannot be made non-blocking; instead each direction has a
// thread, and one that stalls holds up no other. Threads that read the user's input are never
// joined: the object must last until the process exits.
class Relay {
 public:
  struct TerminalHooks {
    // Sees input before the worker's terminal does.
    std::function<void(absl::string_view)> typed;
    // Sees the terminal's output before the user does.
    std::function<void(absl::string_view)> shown;
    // The user's side is gone. It must close terminal_fd(), which hangs the worker up.
    std::function<void()> close;
  };

  explicit Relay(SharedScreen& screen) : screen_(screen) {}

  // Takes the worker's descriptors, except terminal_fd().
  absl::Status Start(const Command& command, Worker& worker, TerminalHooks hooks);

  // Once the worker has ended, takes the input that it read, and passes on the rest of its output.
  // Returns false if some output could not be written although it had a reader, which has been
  // reported.
  bool Finish();

 private:
  absl::Status StartTerminal(int master, bool with_input, TerminalHooks hooks);
  absl::Status StartInput(UniqueFd pipe);
  void StartOutput(UniqueFd pipe, int to);
  absl::Status StartKept(int number, UniqueFd socket);
  bool CopyOutput(int from, int to,
                  const std::function<void(absl::string_view)>& observe = nullptr);
  size_t UnreadAtTerminal() const;

  SharedScreen& screen_;
  // Event descriptors, which stay readable once set.
  UniqueFd ended_;
  UniqueFd hung_up_;
  UniqueFd terminal_peer_;
  LentInput input_{STDIN_FILENO};
  std::atomic<size_t> typed_bytes_ = 0;  // Sent to the worker's terminal.
  std::vector<std::thread> outputs_;
  std::atomic<bool> output_lost_ = false;
};

}  // namespace spawnd::cli
