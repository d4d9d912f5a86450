#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/daemon/wait.h"
#include "base/secret.h"

// A file that is rewritten in place is empty or cut short for a moment.
namespace spawnd::broker {

// Reads the regular file at `path`, which has no links, when nobody is writing it. It fails with
// Aborted if that takes over 2 s, and with OutOfRange past `limit` bytes.
// With `or_fifo`, a FIFO is read until its writer closes it, or fails with DeadlineExceeded after
// 30 s.
absl::StatusOr<Secret> ReadSettledFile(const std::string& path, size_t limit, bool or_fifo,
                                       const WaitContext& wait);

// Whether `path` is a regular file that is being written, or has been since `since`.
bool IsUnsettled(const std::string& path, absl::Time since);

}  // namespace spawnd::broker
