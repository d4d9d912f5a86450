#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// Finding logs, and reading their lines.
namespace spawnd::audit {

// The paths of one chain's files, oldest first. Never empty.
using Log = std::vector<std::string>;

// The logs in `places`, which are files, or directories that hold them at any depth. A *.jsonl that
// is not named as a broker would name it is a log by itself. Finding none is a NotFound error.
absl::StatusOr<std::vector<Log>> FindLogs(const std::vector<std::string>& places);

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
