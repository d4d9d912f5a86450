#include "policy/plan/paths/host.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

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

const Host& LocalHost() {
  static const Host* const host = new Local;
  return *host;
}

}  // namespace spawnd::policy
