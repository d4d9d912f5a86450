#include "base/links.h"

#include <fcntl.h>

#include <deque>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"

namespace spawnd {

Way FollowLinks(const std::string& path,
                absl::FunctionRef<void(const std::string& step, const std::string& target)> visit) {
  constexpr int kMaxLinks = 40;  // The kernel's limit.
  Way way = {.path = "/"};
  std::deque<std::string> steps = absl::StrSplit(path, '/', absl::SkipEmpty());
  for (int links = 0; !steps.empty();) {
    const std::string directory = way.path;
    way.path = NormalizePath(JoinPath(directory, steps.front()));
    steps.pop_front();
    if (way.error != 0) continue;
    const absl::StatusOr<std::string> target = ReadLink(AT_FDCWD, way.path);
    if (target.ok() ? ++links > kMaxLinks : errno != EINVAL) {
      way.error = target.ok() ? ELOOP : errno;
      way.failed_step = way.path;
      continue;
    }
    visit(way.path, target.value_or(""));
    if (!target.ok()) continue;
    const std::deque<std::string> more = absl::StrSplit(*target, '/', absl::SkipEmpty());
    steps.insert(steps.begin(), more.begin(), more.end());
    way.path = target->starts_with('/') ? "/" : directory;
  }
  return way;
}

}  // namespace spawnd
