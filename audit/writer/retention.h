#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace spawnd::audit {

class Writer;

struct Retention {
  absl::Duration age = absl::InfiniteDuration();
  uint64_t bytes = UINT64_MAX;
  bool operator==(const Retention&) const = default;

  // Small enough that pruning a file takes little of the log.
  uint64_t file_bytes() const { return std::min<uint64_t>(64 << 20, bytes / 8); }
};

// Removes a log's oldest files, and the archives that only they needed.
class Pruner {
 public:
  Pruner(std::string directory, Retention retention)
      : directory_(std::move(directory)), retention_(retention) {}

  // Whether there is anything to remove. It does most of the reading, and needs no lock.
  absl::StatusOr<bool> Survey();

  // Within Writer::Locked().
  absl::Status Prune(Writer& writer);

 private:
  struct File {
    uint64_t bytes = 0;                 // Read so far.
    std::string last;                   // Its last line.
    std::vector<std::string> policies;  // The lines of its policy records.
  };

  // Brings `files_` up to date, and returns how many of the first are due to go.
  absl::StatusOr<size_t> Scan();

  const std::string directory_;
  const Retention retention_;
  std::map<std::string, File> files_;  // By name.
};

}  // namespace spawnd::audit
