#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/string_view.h"
#include "client/cli/screen/screen_state.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// The user's screen, on which both the worker and spawnctl write. Denials and notices go to
// standard error, between two of the worker's lines. Those that would go over a full-screen program
// wait for Finish. Thread-safe.
class SharedScreen {
 public:
  SharedScreen();
  ~SharedScreen();

  // The worker has a terminal. `is_raw`, if given, says whether the worker has made it raw. With
  // `through_pipe`, output to a pipe is taken to reach the terminal of standard error, as by `tee`.
  void FollowTerminal(std::function<bool()> is_raw = nullptr, bool through_pipe = false);

  // Call it before the worker's output is written to standard output.
  void Observe(absl::string_view output);
  // WriteFully(), for the worker's output to any descriptor.
  bool Write(int fd, absl::string_view output);

  // Programs retry, so each denial is told once.
  void Tell(const Denied& denied);
  void Tell(const Notice& notice);
  void Tell(const Dropped& dropped);
  void TellAny(const Attachment::Event& event);  // If it is one of those.

  // Prints what has waited. Before that, and always with `restore`, it resets the terminal's modes.
  void Finish(bool restore);

 private:
  struct Held {
    std::string text;
    bool is_notice;
    uint64_t count;
  };

  void Say(std::string text, bool is_notice);
  // Breaks the worker's line if it has to.
  void PrintWaiting();
  void LimitWaiting();
  // Returns false if the message can be printed now.
  bool Hold(const std::string& text, bool is_notice);

  const bool output_is_error_;  // The two are one file.
  std::mutex mutex_;            // Guards the rest.
  bool in_line_ = false;
  std::vector<Held> waiting_;  // For the end of that line.
  std::condition_variable changed_;
  std::thread timer_;
  bool finished_ = false;
  bool follows_ = false;
  bool piped_ = false;
  bool holds_ = false;
  std::function<bool()> is_raw_;
  ScreenState state_;
  std::set<std::string> told_;
  std::vector<Held> held_;
  uint64_t more_denials_ = 0;
  uint64_t more_notices_ = 0;
};

}  // namespace spawnd::cli
