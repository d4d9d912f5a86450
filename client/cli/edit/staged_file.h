#pragma once

#include <sys/types.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace spawnd::cli {

// A file's next content, synced to disk beside it. Destroying it before Commit() leaves no trace.
class StagedFile {
 public:
  // To replace the file that `path` leads to, with the same owner, mode and extended attributes.
  static absl::StatusOr<StagedFile> Replacing(const std::string& path, const std::string& text);
  // To make a file where there is none.
  static absl::StatusOr<StagedFile> Creating(const std::string& path, const std::string& text,
                                             mode_t mode);

  StagedFile(StagedFile&& other) noexcept
      : path_(std::move(other.path_)),
        draft_(std::exchange(other.draft_, "")),
        replaces_(other.replaces_) {}
  ~StagedFile();

  // Readers see all of the old content or all of the new.
  absl::Status Commit();

 private:
  StagedFile(std::string path, bool replaces) : path_(std::move(path)), replaces_(replaces) {}
  absl::Status Write(const std::string& text, mode_t mode);

  std::string path_;
  std::string draft_;
  bool replaces_;
};

}  // namespace spawnd::cli
