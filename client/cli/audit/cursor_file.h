#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "audit/reader/cursor.h"
#include "spawnd/unique_fd.h"

namespace spawnd::cli {

// A cursor's file, held by one process at a time.
class CursorFile {
 public:
  static absl::StatusOr<CursorFile> Lock(const std::string& path);

  // Unset if the file is absent or empty.
  absl::StatusOr<std::optional<audit::Cursor>> Read() const;
  // Atomic, and on disk when it returns.
  absl::Status Save(const audit::Cursor& cursor) const;

 private:
  std::string path_;
  UniqueFd directory_;
  UniqueFd lock_;
};

}  // namespace spawnd::cli
