#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

#include "spawnd/client.h"
#include "spawnd/unique_fd.h"

namespace spawnd::cli {

// Sends on an attachment, in order, from a thread of its own: a worker that reads no input must not
// keep the user from detaching. The thread never ends, so the object must last until the process
// exits.
class Sender {
 public:
  absl::Status Start(Attachment& attachment);

  void Write(std::string input);
  void CloseInput();
  void Resize(uint16_t rows, uint16_t columns);
  void Leave();

  // How much input is waiting. `progress_fd` becomes readable when that has fallen, until it is
  // asked for again.
  size_t Backlog();
  int progress_fd() const { return progress_.get(); }

 private:
  struct Step {
    std::function<absl::Status(Attachment&)> send;
    size_t bytes = 0;
  };

  void Add(Step step);
  [[noreturn]] void Loop(Attachment& attachment);

  UniqueFd progress_;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable added_;
  std::deque<Step> steps_;
  size_t backlog_ = 0;
};

}  // namespace spawnd::cli
