#pragma once

#include <sys/stat.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "spawnd/unique_fd.h"

// Files that a worker may be changing. Nothing here follows a link or waits on a FIFO. What a
// worker has closed with chmod is opened up, so PermissionDenied means that the file is another
// user's.
namespace spawnd::git {

// Of a file of settings, a hook or a list of a rebase's steps.
inline constexpr size_t kMaxFileBytes = 4 << 20;

struct FileInfo {
  mode_t mode = 0;  // 0 if it is absent, out of this user's reach or behind a link.
  uint32_t links = 0;
  int64_t changed = 0;  // In seconds since 1970.
  std::string id;       // Follows it through renames.
  std::string stamp;    // Differs after any change.

  bool exists() const { return mode != 0; }
  bool is_file() const { return S_ISREG(mode); }
  bool is_directory() const { return S_ISDIR(mode); }
  bool is_link() const { return S_ISLNK(mode); }
};

struct DirectoryEntry {
  std::string name;
  mode_t type;
  ino_t inode;
};

// Whether an error only says that there is no such file for this user.
bool IsAbsence(const absl::Status& status);

absl::StatusOr<UniqueFd> OpenPath(const std::string& path, int flags, mode_t mode = 0);
absl::StatusOr<FileInfo> Look(const std::string& path);
FileInfo LookOrAbsent(const std::string& path);
absl::StatusOr<std::string> Content(const std::string& path, size_t limit = kMaxFileBytes);
absl::StatusOr<std::string> LinkTarget(const std::string& path);
absl::StatusOr<std::vector<DirectoryEntry>> Entries(int directory);
absl::StatusOr<std::vector<DirectoryEntry>> Entries(const std::string& path);

// The content and execute bit of a file, or the target of a link, in short.
std::string Fingerprint(const std::string& path, const FileInfo& info);

// Creates the directory and its missing parents.
absl::Status MakeDirectory(const std::string& path);
// These two put a new file or link in the place of any other.
absl::Status Replace(const std::string& path, absl::string_view content, mode_t mode);
absl::Status ReplaceWithLink(const std::string& path, const std::string& target);
// Changes the file itself, so that covers stay on it. Aborted if it no longer holds `old`.
absl::Status Overwrite(const std::string& path, absl::string_view old, absl::string_view content);
// From the start of the file. On a full disk it changes nothing.
absl::Status WriteInPlace(int fd, absl::string_view content, const std::string& path);
// Fails if `to` exists.
absl::Status Move(const std::string& from, const std::string& to);
absl::Status Remove(const std::string& path);

// Gives back their modes to the directories that were opened up.
void CloseAgain();

}  // namespace spawnd::git
