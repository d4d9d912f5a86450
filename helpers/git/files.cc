#include "helpers/git/files.h"

#include <dirent.h>
#include <fcntl.h>

#include <array>

#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::git {
namespace {

std::vector<std::pair<std::string, mode_t>> opened_up;

// A sandbox whose worker is not its caller lacks openat2, whose mode no filter can check.
absl::StatusOr<UniqueFd> OpenPlainly(const std::string& path, int flags, mode_t mode) {
  absl::StatusOr<UniqueFd> opened = OpenNoLinks(AT_FDCWD, path, flags, mode);
  if (opened.ok() || errno != ENOSYS) return opened;
  const std::vector<std::string> steps = absl::StrSplit(path, '/', absl::SkipEmpty());
  UniqueFd fd(open("/", O_PATH | O_CLOEXEC));
  for (const std::string& step : steps) {
    const int how = &step == &steps.back() ? flags : O_PATH | O_DIRECTORY;
    fd.Reset(openat(fd.get(), step.c_str(), how | O_NOFOLLOW | O_CLOEXEC, mode));
    if (!fd.valid() && errno == ELOOP) errno = ENOTDIR;
    RETURN_IF_ERROR(Check(fd.get(), "cannot open ", path));
  }
  return fd;
}

// Returns whether it changed a mode. A file keeps its new one, or each look at it would be news.
bool OpenUp(const std::string& path) {
  bool changed = false;
  std::string way;
  for (const absl::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    absl::StrAppend(&way, "/", name);
    struct stat info;
    if (lstat(way.c_str(), &info) != 0 || S_ISLNK(info.st_mode)) break;
    const mode_t needed = S_ISDIR(info.st_mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
    if ((info.st_mode & needed) == needed || chmod(way.c_str(), info.st_mode | needed) != 0)
      continue;
    if (S_ISDIR(info.st_mode)) opened_up.emplace_back(way, info.st_mode);
    changed = true;
  }
  return changed;
}

// Runs a system call on the last step of `path`, in its directory.
template <typename Call>
absl::Status InParent(const std::string& path, absl::string_view verb, Call call) {
  ASSIGN_OR_RETURN(const UniqueFd parent, OpenPath(Dirname(path), O_PATH | O_DIRECTORY));
  const std::string name = Basename(path);
  long result = call(parent.get(), name.c_str());
  if (result < 0 && errno == EACCES) {
    OpenUp(Dirname(path));
    result = call(parent.get(), name.c_str());
  }
  return Check(result, "cannot ", verb, " ", path);
}

absl::Status PutInPlace(const std::string& draft, const std::string& path) {
  absl::Status status = InParent(path, "replace", [&](int parent, const char* name) {
    return renameat(parent, Basename(draft).c_str(), parent, name);
  });
  if (!status.ok()) Remove(draft).IgnoreError();
  return status;
}

std::string DraftOf(const std::string& path) {
  return absl::StrCat(Dirname(path), "/.spawnd-", RandomHex(4));
}

}  // namespace

bool IsAbsence(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsPermissionDenied(status) ||
         absl::IsFailedPrecondition(status);
}

absl::StatusOr<UniqueFd> OpenPath(const std::string& path, int flags, mode_t mode) {
  if ((flags & O_PATH) == 0) flags |= O_NONBLOCK | O_NOCTTY;
  bool ours = false;
  for (int attempt = 0; attempt < 4; ++attempt) {
    absl::StatusOr<UniqueFd> fd = OpenPlainly(path, flags, mode);
    if (fd.ok() || errno != EACCES) return fd;
    ours = OpenUp(path) || ours;
  }
  if (!ours) return absl::PermissionDeniedError(absl::StrCat(path, " is another user's"));
  return absl::UnavailableError(absl::StrCat("the permissions of ", path, " keep changing"));
}

absl::StatusOr<FileInfo> Look(const std::string& path) {
  // Not by opening it, which would count as reading a hidden file.
  const absl::StatusOr<UniqueFd> parent = OpenPath(Dirname(path) + "/.", O_PATH | O_DIRECTORY);
  if (IsAbsence(parent.status())) return FileInfo();
  RETURN_IF_ERROR(parent.status());
  struct statx info = {};
  if (statx(parent->get(), Basename(path).c_str(), AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
            STATX_BASIC_STATS | STATX_BTIME, &info) != 0) {
    if (errno == ENOENT || errno == ENAMETOOLONG) return FileInfo();
    return absl::UnavailableError(ErrnoError("cannot examine ", path).message());
  }
  if ((info.stx_mask & STATX_BTIME) == 0) info.stx_btime = {};
  const std::string id =
      absl::StrCat(info.stx_ino, "-", info.stx_btime.tv_sec, "-", info.stx_btime.tv_nsec);
  return FileInfo{.mode = info.stx_mode,
                  .links = info.stx_nlink,
                  .changed = info.stx_ctime.tv_sec,
                  .id = id,
                  .stamp = absl::StrCat(id, " ", info.stx_size, " ", info.stx_ctime.tv_sec, " ",
                                        info.stx_ctime.tv_nsec)};
}

FileInfo LookOrAbsent(const std::string& path) { return Look(path).value_or(FileInfo()); }

absl::StatusOr<std::string> Content(const std::string& path, size_t limit) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenPath(path, O_RDONLY));
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(fd.get(), &info), "cannot examine ", path));
  if (!S_ISREG(info.st_mode)) return absl::InvalidArgumentError(path + " is not a regular file");
  if (static_cast<size_t>(info.st_size) > limit) {
    return absl::OutOfRangeError(absl::StrCat(path, " is over ", limit, " bytes"));
  }
  return ReadAll(fd.get(), limit);
}

absl::StatusOr<std::string> LinkTarget(const std::string& path) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenPath(path, O_PATH | O_NOFOLLOW));
  return ReadLink(fd.get(), "");
}

absl::StatusOr<std::vector<DirectoryEntry>> Entries(int directory) {
  std::vector<DirectoryEntry> entries;
  alignas(dirent64) std::array<char, 32 << 10> buffer;
  while (true) {
    const ssize_t size = getdents64(directory, buffer.data(), buffer.size());
    if (size == 0 || (size < 0 && errno == ENOENT)) return entries;
    RETURN_IF_ERROR(Check(size, "cannot list a directory"));
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&buffer[at]);
      at += entry->d_reclen;
      const absl::string_view name = entry->d_name;
      struct stat info = {.st_mode = static_cast<mode_t>(DTTOIF(entry->d_type))};
      if (entry->d_type == DT_UNKNOWN)
        fstatat(directory, entry->d_name, &info, AT_SYMLINK_NOFOLLOW);
      if (name != "." && name != "..")
        entries.push_back({std::string(name), info.st_mode & S_IFMT, entry->d_ino});
    }
  }
}

absl::StatusOr<std::vector<DirectoryEntry>> Entries(const std::string& path) {
  const absl::StatusOr<UniqueFd> fd = OpenPath(path, O_RDONLY | O_DIRECTORY);
  if (IsAbsence(fd.status())) return std::vector<DirectoryEntry>();
  RETURN_IF_ERROR(fd.status());
  return Entries(fd->get());
}

std::string Fingerprint(const std::string& path, const FileInfo& info) {
  const absl::StatusOr<std::string> text = info.is_link() ? LinkTarget(path) : Content(path);
  const char* type = info.is_link() ? "link " : (info.mode & 0111) != 0 ? "program " : "file ";
  return type + (text.ok() ? Sha256Hex(*text) : info.stamp);
}

absl::Status MakeDirectory(const std::string& path) {
  if (path == "/" || LookOrAbsent(path).is_directory()) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectory(Dirname(path)));
  const absl::Status made = InParent(path, "create", [](int parent, const char* name) {
    struct stat above;
    return fstat(parent, &above) != 0 ? -1
                                      : mkdirat(parent, name, (above.st_mode & 0777) | S_IRWXU);
  });
  return LookOrAbsent(path).is_directory() ? absl::OkStatus() : made;
}

absl::Status Replace(const std::string& path, absl::string_view content, mode_t mode) {
  const std::string draft = DraftOf(path);
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenPath(draft, O_WRONLY | O_CREAT | O_EXCL, mode & 0777));
  const absl::Status written = WriteAll(fd.get(), content);
  if (written.ok()) return PutInPlace(draft, path);
  Remove(draft).IgnoreError();
  return absl::Status(written.code(), absl::StrCat(path, ": ", written.message()));
}

absl::Status ReplaceWithLink(const std::string& path, const std::string& target) {
  const std::string draft = DraftOf(path);
  RETURN_IF_ERROR(InParent(draft, "create", [&](int parent, const char* name) {
    return symlinkat(target.c_str(), parent, name);
  }));
  return PutInPlace(draft, path);
}

absl::Status Overwrite(const std::string& path, absl::string_view old, absl::string_view content) {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenPath(path, O_RDWR));
  if (ReadAll(fd.get(), old.size()).value_or("?") != old) {
    return absl::AbortedError(path + " keeps changing");
  }
  // A reader in between sees blank lines at the end.
  std::string padded(content);
  if (padded.size() < old.size()) padded.resize(old.size(), '\n');
  RETURN_IF_ERROR(WriteInPlace(fd.get(), padded, path));
  return Check(ftruncate(fd.get(), static_cast<off_t>(content.size())), "cannot write ", path);
}

absl::Status WriteInPlace(int fd, absl::string_view content, const std::string& path) {
  const auto size = static_cast<off_t>(content.size());
  if (size > lseek(fd, 0, SEEK_END) && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) != 0 &&
      errno != EOPNOTSUPP) {
    return ErrnoError("cannot write ", path);
  }
  RETURN_IF_ERROR(Check(lseek(fd, 0, SEEK_SET), "cannot write ", path));
  return WriteAll(fd, content);
}

absl::Status Move(const std::string& from, const std::string& to) {
  ASSIGN_OR_RETURN(const UniqueFd there, OpenPath(Dirname(to), O_PATH | O_DIRECTORY));
  if (LookOrAbsent(to).exists()) return absl::AlreadyExistsError(to + " exists");
  return InParent(from, "move", [&](int parent, const char* name) {
    return renameat(parent, name, there.get(), Basename(to).c_str());
  });
}

absl::Status Remove(const std::string& path) {
  return InParent(path, "remove",
                  [](int parent, const char* name) { return unlinkat(parent, name, 0); });
}

void CloseAgain() {
  for (; !opened_up.empty(); opened_up.pop_back()) {
    const auto& [path, mode] = opened_up.back();
    const absl::StatusOr<UniqueFd> fd = OpenPlainly(path, O_RDONLY | O_DIRECTORY, 0);
    if (fd.ok()) fchmod(fd->get(), mode);
  }
}

}  // namespace spawnd::git
