#include "policy/plan/paths/host.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <deque>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxLinks = 40;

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
  Resolved result = {.path = "/"};
  std::deque<std::string> steps = absl::StrSplit(path, '/', absl::SkipEmpty());
  while (!steps.empty()) {
    std::string next = NormalizePath(JoinPath(result.path, steps.front()));
    steps.pop_front();
    if (result.exists()) {
      const absl::StatusOr<std::string> to = ReadLink(AT_FDCWD, next);
      if (to.ok() && result.links.size() < kMaxLinks) {
        // An owner that cannot be learnt is nobody's.
        Resolved link = {.owner = static_cast<uid_t>(-1)};
        Examine(AT_FDCWD, next.c_str(), link);
        result.links.push_back({std::move(next), *to, link.owner, link.id, link.born});
        const std::vector<std::string> more = absl::StrSplit(*to, '/', absl::SkipEmpty());
        steps.insert(steps.begin(), more.begin(), more.end());
        if (to->starts_with('/')) result.path = "/";
        continue;
      }
      if (to.ok() || errno != EINVAL) result.error = to.ok() ? ELOOP : errno;
    }
    result.path = std::move(next);
  }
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
