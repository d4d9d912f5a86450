#include "policy/plan/paths/host.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <memory>

#include "absl/strings/match.h"
#include "base/files.h"
#include "base/links.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::policy {
namespace {

// Fills in what `path` from `dir` is, or the error. It does not follow a last link.
void Examine(int dir, const char* path, Resolved& result) {
  struct statx info;
  if (statx(dir, path, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_BTIME,
            &info) != 0) {
    result.error = errno;
    return;
  }
  result.id = {makedev(info.stx_dev_major, info.stx_dev_minor), info.stx_ino};
  const bool has_birth = (info.stx_mask & STATX_BTIME) != 0;
  // A directory changes with each file in it.
  if (has_birth || !S_ISDIR(info.stx_mode)) {
    const statx_timestamp born = has_birth ? info.stx_btime : info.stx_ctime;
    result.born = static_cast<int64_t>(uint64_t{1'000'000'000} * born.tv_sec + born.tv_nsec);
  }
  result.mode = info.stx_mode;
  result.owner = info.stx_uid;
}

// Fills in what `result.path` is, in one look-up that follows no link.
void Identify(Resolved& result) {
  const absl::StatusOr<UniqueFd> fd = OpenNoLinks(AT_FDCWD, result.path, O_PATH);
  if (fd.ok()) return Examine(fd->get(), "", result);
  result.error = errno;
}

// Follows links by hand, because who could have made each one matters.
Resolved Walk(const std::string& path) {
  Resolved result;
  const Way way = FollowLinks(path, [&result](const std::string& step, const std::string& target) {
    if (target.empty()) return;
    // An owner that cannot be learnt is nobody's.
    Resolved link = {.owner = static_cast<uid_t>(-1)};
    Examine(AT_FDCWD, step.c_str(), link);
    result.links.push_back({step, target, link.owner, link.id, link.born});
  });
  result.path = way.path;
  result.error = way.error;
  if (result.exists()) Identify(result);
  return result;
}

class Local : public Host {
 public:
  Resolved Resolve(const std::string& path) const override {
    if (absl::StrContains(path, "/..")) return Walk(path);
    Resolved result = {.path = NormalizePath(path)};
    Identify(result);
    return result.error == ELOOP ? Walk(path) : result;
  }

  absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const override {
    ASSIGN_OR_RETURN(const UniqueFd fd, OpenRegularFile(path));
    return ReadAll(fd.get(), limit);
  }

  absl::StatusOr<std::vector<std::string>> List(const std::string& path) const override {
    ASSIGN_OR_RETURN(const UniqueFd fd, OpenNoLinks(AT_FDCWD, path, O_PATH | O_DIRECTORY));
    return ListDirectory(fd.get());
  }

  bool MayBrowse(const std::string& path) const override {
    return OpenNoLinks(AT_FDCWD, JoinPath(path, "."), O_RDONLY | O_DIRECTORY).ok();
  }
};

}  // namespace

// Not ListDirectory(): half of /etc is links, which need no second look.
absl::StatusOr<Listing> Host::ListPrivate(const std::string& path) const {
  ASSIGN_OR_RETURN(UniqueFd fd, OpenNoLinks(AT_FDCWD, path, O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(fdopendir(fd.get()), closedir);
  if (stream == nullptr) return ErrnoError("cannot list ", path);
  const int directory = fd.Release();
  Listing listing;
  for (errno = 0; const dirent* entry = readdir(stream.get()); errno = 0) {
    const absl::string_view name = entry->d_name;
    if (entry->d_type == DT_LNK || name == "." || name == "..") continue;
    struct stat info;
    if (fstatat(directory, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0) {
      if (errno == ENOENT) continue;
      break;
    }
    if ((info.st_mode & (S_ISDIR(info.st_mode) ? S_IXOTH : S_IROTH)) == 0) {
      const std::string file = JoinPath(path, name);
      const bool for_group = (info.st_mode & S_IRWXG) != 0;
      listing.closed.push_back(
          {file, info.st_uid, info.st_gid, for_group,
           for_group && lgetxattr(file.c_str(), "system.posix_acl_access", nullptr, 0) > 0});
    } else if (S_ISDIR(info.st_mode)) {
      listing.open_directories.push_back(JoinPath(path, name));
    }
  }
  if (errno != 0) return ErrnoError("cannot list ", path);
  return listing;
}

const Host& LocalHost() {
  static const Host* const host = new Local;
  return *host;
}

}  // namespace spawnd::policy
