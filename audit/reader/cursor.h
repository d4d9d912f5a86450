#pragma once

#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "audit/reader/logs.h"
#include "audit/writer/record.h"

// Reads a log on from where an earlier reader stopped.
namespace spawnd::audit {

// The last line that was read.
struct Position {
  std::string file;  // Its name, as UTF-8.
  uint64_t offset = 0;
  std::string digest;  // The line's SHA-256. Empty: the position is the start of the file.
  uint64_t seq = 0;
  bool operator==(const Position&) const = default;
};

// By the name of each log, as UTF-8.
using Cursor = std::map<std::string, Position>;

std::string CursorText(const Cursor& cursor);
std::optional<Cursor> ParseCursor(absl::string_view text);

// The position that `count` lines follow. Unset if the log has no more than that.
absl::StatusOr<std::optional<Position>> PositionBeforeLast(const Log& log, size_t count);

// Calls `step` with each position after `at`, or from the log's start. Its record is null if there
// is none to show. `warn` is told of damage, of records that are gone, and of a log that is not the
// one that `at` was taken in. A file that cannot be read is an error, so that nothing is passed
// over.
absl::Status ReadOn(
    const Log& log, std::optional<Position> at,
    absl::FunctionRef<absl::Status(const Position&, const Record*, absl::string_view line)> step,
    absl::FunctionRef<void(absl::string_view)> warn);

}  // namespace spawnd::audit
