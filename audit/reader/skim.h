#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "audit/reader/logs.h"

// What can be told of a file or a line without parsing it.
namespace spawnd::audit {

// The times that are asked about, with both ends.
struct Span {
  absl::Time since = absl::InfinitePast();
  absl::Time until = absl::InfiniteFuture();

  // By the day in a file's name. Each file is judged by itself, since a clock can go back.
  bool Follows(const std::string& path) const;
  bool Touches(const std::string& path) const;
  // `logs` with only the files that may have a record of its times.
  std::vector<Log> FilesOf(std::vector<Log> logs) const;
};

// Parts of a line. Each is empty if the line has none.
struct Skimmed {
  absl::string_view time, event, spawn_id, sandbox_id;
  absl::string_view held;  // A spawn's secrets and keys, as a piece of JSON.
};

// Unset unless `line` begins and ends as a broker's do.
std::optional<Skimmed> Skim(absl::string_view line);

// False if only parsing would tell.
bool IsOlder(absl::string_view line, absl::Time time);

}  // namespace spawnd::audit
