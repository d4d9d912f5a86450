#pragma once

#include <sys/types.h>

#include <mutex>
#include <span>
#include <vector>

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
  bool SourceStartsWith(std::span<const char> bytes);
  ssize_t Peek(std::span<char> into);
  void Skip(std::span<char> bytes);

  const int source_;
  Kind kind_ = Kind::kOther;
  UniqueFd pipe_;
  // A pipe's bytes can be copied only to another pipe, and dropped only into a file.
  UniqueFd scratch_read_;
  UniqueFd scratch_write_;
  UniqueFd null_;
  std::vector<char> buffer_;

  std::mutex mutex_;  // Guards the rest, and every use of a source that is not of the kind kOther.
  // Parts of `buffer_`: what was in `pipe_` at the last look, and what has yet to go there.
  std::span<char> lent_;
  std::span<char> unsent_;
  off_t offset_ = 0;  // Of `lent_` in a file.
  size_t read_bytes_ = 0;
  bool finished_ = false;
};

}  // namespace spawnd::cli
