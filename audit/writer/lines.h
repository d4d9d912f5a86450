#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "spawnd/unique_fd.h"

// Reads the lines of a log's file. The broker needs that to continue a chain and to prune.
namespace spawnd::audit {

// It never blocks, even on a FIFO.
absl::StatusOr<UniqueFd> OpenToRead(const std::string& path);

// The offset of the `count`th whole line from the end of a file. If it has fewer, 0. `count` goes
// down by the lines found.
absl::StatusOr<uint64_t> FindLastLines(const std::string& path, size_t& count);

// Holds no descriptor between reads, so any number of logs can be read side by side.
class LineReader {
 public:
  explicit LineReader(std::string path, uint64_t offset = 0)
      : path_(std::move(path)), offset_(offset) {}

  // Moves to the next whole line. If there is none, line() is what follows the last newline, and a
  // later call looks again. A line too long to be a record is given as "?".
  absl::StatusOr<bool> Next();

  const std::string& path() const { return path_; }
  // Without its newline. Valid until Next().
  absl::string_view line() const { return line_; }
  // How many whole lines it has given.
  uint64_t count() const { return count_; }
  // Just past the last of them.
  uint64_t offset() const { return offset_; }

 private:
  std::string path_;
  uint64_t offset_;
  uint64_t count_ = 0;
  std::string buffer_;
  size_t used_ = 0;
  absl::string_view line_;
};

}  // namespace spawnd::audit
