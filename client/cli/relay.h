#ifndef SPAWND_CLIENT_CLI_RELAY_H_
#define SPAWND_CLIENT_CLI_RELAY_H_

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// Copies bytes between this process's descriptors and the worker's. The user's descriptors are
// shared with other programs, so they cannot be made non-blocking; instead each direction has a
// thread, and one that stalls holds up no other. Threads that read the user's input are never
// joined: the object must last until the process exits.
class Relay {
 public:
  // Takes the worker's descriptors, except terminal_fd(). When the user's side of the terminal is
  // gone, `close_terminal` is called to close that one, which hangs the worker up.
  absl::Status Start(const Command& command, Worker& worker, std::function<void()> close_terminal);

  // Once the worker has ended, passes on the rest of its output. Returns false if some output could
  // not be written although it had a reader, which has been reported.
  bool Finish();

 private:
  absl::Status StartTerminal(int master, bool with_input, std::function<void()> close_terminal);
  void StartInput(UniqueFd pipe);
  void StartOutput(UniqueFd pipe, int to);
  absl::Status StartKept(int number, UniqueFd socket);
  bool CopyOutput(int from, int to);

  // Event descriptors, which stay readable once set.
  UniqueFd ended_;
  UniqueFd hung_up_;
  UniqueFd terminal_peer_;
  std::vector<std::thread> outputs_;
  std::atomic<bool> output_lost_ = false;
};

}  // namespace spawnd::cli

#endif  // SPAWND_CLIENT_CLI_RELAY_H_
