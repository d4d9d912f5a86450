#pragma once

#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

namespace spawnd::cli {

// Feeds the worker's pipe from a descriptor that other programs will read next, and takes from that
// only what the worker has read. It goes in rounds: copy the source's next bytes to the pipe, and
// take them from the source as they leave the pipe. _lend.py does the same for Python.
class LentInput {
 public:
  explicit LentInput(int source) : source_(source) {}

  absl::Status Open(UniqueFd pipe);

  // Returns when the input has ended, the worker has closed it, or Finish has been called.
  void Run();

  // From any thread, once the worker has ended. Returns how many bytes it left unread that could
  // not stay in the source, as with a terminal.
  size_t Finish();

 private:
  enum class Kind { kPipe, kSocket, kFile, kOther };

  bool Lend();
  bool AwaitRead();
  size_t Settle();
  ssize_t Peek(size_t most);
  void Skip(size_t count);
  ssize_t EmptyScratch(ssize_t count);

  const int source_;
  Kind kind_ = Kind::kOther;
  UniqueFd pipe_;
  int pipe_bytes_ = 0;  // Its capacity at the start.
  // tee() can copy from a pipe only to another.
  UniqueFd scratch_read_;
  UniqueFd scratch_write_;

  std::string buffer_;

  std::mutex mutex_;  // Guards the rest, and every use of a source that is not of the kind kOther.
  std::string unsent_;  // Taken from a source of that kind, with no room in `pipe_`.
  std::string lent_;    // In `pipe_` when it was last looked at.
  bool finished_ = false;
};

}  // namespace spawnd::cli
