#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/secret.h"
#include "spawnd/unique_fd.h"

namespace spawnd {

// Opens `path`, relative to `dir`, and fails if any step of it is a symbolic link. With
// O_PATH | O_NOFOLLOW the last step may be one. The descriptor is close-on-exec. A failure
// leaves its errno.
absl::StatusOr<UniqueFd> OpenNoLinks(int dir, const std::string& path, int flags, mode_t mode = 0);

// Opens the absolute `path` for reading, with no link followed. Anything but a regular file is an
// error, and is never opened: a FIFO would block, and a device may act on being opened.
absl::StatusOr<UniqueFd> OpenRegularFile(const std::string& path);

// A path that leads to the very file that `fd` has open.
std::string FdPath(int fd);

// Reads to the end. More than `limit` bytes is an OutOfRange error.
absl::StatusOr<Secret> ReadSecret(int fd, size_t limit);
absl::StatusOr<std::string> ReadAll(int fd, size_t limit);
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit);

// The number after the word `key` in one of the kernel's files; with no key, the first word.
std::optional<uint64_t> ReadNumber(const std::string& path, absl::string_view key = "");

absl::Status WriteAll(int fd, absl::string_view bytes);

// Writes to a file that exists, such as one in /proc.
absl::Status WriteExisting(const std::string& path, absl::string_view bytes);

// Creates the absolute `path` and its missing parents.
absl::Status MakeDirectories(const std::string& path, mode_t mode);

// The sorted names in the directory `dir`, which may be an O_PATH descriptor.
absl::StatusOr<std::vector<std::string>> ListDirectory(int dir);

// The target of the symbolic link `path`, relative to `dir`. A failure leaves its errno.
absl::StatusOr<std::string> ReadLink(int dir, const std::string& path);

}  // namespace spawnd
