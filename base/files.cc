#include "base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd {

absl::StatusOr<UniqueFd> OpenNoLinks(int dir, const std::string& path, int flags, mode_t mode) {
  open_how how = {.flags = static_cast<unsigned>(flags | O_CLOEXEC),
                  .mode = mode,
                  .resolve = RESOLVE_NO_SYMLINKS};
  UniqueFd fd(syscall(SYS_openat2, dir, path.c_str(), &how, sizeof(how)));
  if (fd.valid()) return fd;
  if (errno == ELOOP) {
    return absl::FailedPreconditionError(absl::StrCat(path, " passes through a symbolic link"));
  }
  return ErrnoError("cannot open ", path);
}

absl::StatusOr<UniqueFd> OpenRegularFile(const std::string& path) {
  ASSIGN_OR_RETURN(const UniqueFd place, OpenNoLinks(AT_FDCWD, path, O_PATH));
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(place.get(), &info), "cannot examine ", path));
  if (!S_ISREG(info.st_mode)) return absl::FailedPreconditionError(path + " is not a regular file");
  UniqueFd fd(open(FdPath(place.get()).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  RETURN_IF_ERROR(Check(fd.get(), "cannot open ", path));
  return fd;
}

std::string FdPath(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

absl::StatusOr<Secret> ReadSecret(int fd, size_t limit) {
  Secret content;
  char buffer[8192];
  while (content.size() <= limit) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof(buffer)));
    if (got < 0) return ErrnoError("cannot read");
    if (got == 0) return content;
    content.Append(absl::string_view(buffer, got));
    explicit_bzero(buffer, got);
  }
  return absl::OutOfRangeError(absl::StrCat("larger than the limit of ", limit, " bytes"));
}

absl::StatusOr<std::string> ReadAll(int fd, size_t limit) {
  ASSIGN_OR_RETURN(const Secret content, ReadSecret(fd, limit));
  return std::string(content.Reveal());
}

absl::StatusOr<std::string> ReadFile(const std::string& path, size_t limit) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  if (!fd.valid()) return ErrnoError("cannot open ", path);
  absl::StatusOr<std::string> content = ReadAll(fd.get(), limit);
  if (content.ok()) return content;
  return absl::Status(content.status().code(),
                      absl::StrCat(path, ": ", content.status().message()));
}

std::optional<uint64_t> ReadNumber(const std::string& path, absl::string_view key) {
  const std::vector<std::string> words = absl::StrSplit(
      ReadFile(path, 1 << 20).value_or(""), absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  const size_t at =
      key.empty() ? 0 : std::find(words.begin(), words.end(), key) - words.begin() + 1;
  uint64_t number = 0;
  if (at < words.size() && absl::SimpleAtoi(words[at], &number)) return number;
  return std::nullopt;
}

absl::Status WriteAll(int fd, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (written < 0) return ErrnoError("cannot write");
    bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status WriteExisting(const std::string& path, absl::string_view bytes) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoError("cannot open ", path);
  return Check(write(fd.get(), bytes.data(), bytes.size()), "cannot write ", path);
}

absl::Status MakeDirectories(const std::string& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  if (errno == ENOENT && Dirname(path) != path) {
    RETURN_IF_ERROR(MakeDirectories(Dirname(path), mode));
    if (mkdir(path.c_str(), mode) == 0 || errno == EEXIST) return absl::OkStatus();
  }
  return ErrnoError("cannot create ", path);
}

absl::StatusOr<std::vector<std::string>> ListDirectory(int dir) {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenNoLinks(dir, ".", O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(fdopendir(fd.get()), closedir);
  if (stream == nullptr) return ErrnoError("cannot list a directory");
  (void)fd.Release();
  std::vector<std::string> names;
  for (errno = 0; const dirent* entry = readdir(stream.get()); errno = 0) {
    const absl::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return ErrnoError("cannot list a directory");
  std::sort(names.begin(), names.end());
  return names;
}

absl::StatusOr<std::string> ReadLink(int dir, const std::string& path) {
  char target[PATH_MAX];
  const ssize_t size = readlinkat(dir, path.c_str(), target, sizeof(target));
  if (size < 0) return ErrnoError("cannot read the link ", path);
  return std::string(target, size);
}

}  // namespace spawnd
