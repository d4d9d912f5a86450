#pragma once

#include <sys/stat.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "audit/writer/chain.h"
#include "spawnd/unique_fd.h"

namespace spawnd::audit {

// Appends to the log in one directory, in turn with other processes. For one thread at a time.
//
// A file is made read-only before the next is begun, which is how other writers learn of it.
// Blocks are allocated past its end, and to an empty spare that becomes the next file, so that
// whoever fills the disk cannot take them.
class Writer {
 public:
  // `own_fields` is a JSON object with what the log's records about itself start from.
  Writer(std::string directory, uint64_t max_file_bytes, std::string own_fields)
      : directory_(std::move(directory)),
        max_file_bytes_(max_file_bytes),
        own_fields_(std::move(own_fields)) {}

  // Runs `work` with the log locked, a torn tail mended, and a new file begun if one is due.
  absl::Status Locked(absl::FunctionRef<absl::Status()> work);

  // Only within Locked(). `fields` is a JSON object. A failure leaves no part of the record.
  absl::Status Append(absl::string_view fields);

  // Gives up the room that is kept for the next file, for something that the log needs now.
  void SpendSpare();

  // The room that was reserved, while the disk is too full to renew it. Else UINT64_MAX.
  uint64_t last_room() const { return disk_full_ ? reserve_bytes_ : UINT64_MAX; }
  const std::string& directory() const { return directory_; }
  const std::string& own_fields() const { return own_fields_; }
  // As this writer last saw it.
  const Head& head() const { return head_; }
  // Grows whenever records start to go to another file.
  uint64_t generation() const { return generation_; }

 private:
  int turn() const { return turn_.valid() ? turn_.get() : lock_.get(); }
  absl::Status Lock();
  absl::Status Prepare();
  bool IsAsLeft() const;
  absl::Status CatchUp();
  absl::Status Open(std::string path, int flags);
  absl::Status Mend(const std::string& torn);
  absl::Status Rotate();
  void Reserve();

  const std::string directory_;
  const uint64_t max_file_bytes_;
  const std::string own_fields_;
  UniqueFd lock_;  // The directory.
  UniqueFd turn_;  // Its kWritersLock, if it has one.
  UniqueFd file_;
  std::string path_;
  struct stat left_ = {};
  Head head_;
  absl::Time now_;
  int64_t day_ = -1;  // Of the last turn.
  uint64_t generation_ = 0;
  off_t reserve_bytes_ = 0;
  off_t renew_at_ = 0;  // The file's size at which to reserve again.
  bool disk_full_ = false;
};

}  // namespace spawnd::audit
