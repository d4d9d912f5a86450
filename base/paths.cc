#include "base/paths.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace spawnd {

bool IsWithin(absl::string_view path, absl::string_view dir) {
  if (dir.empty() || !absl::ConsumePrefix(&path, dir)) return false;
  return dir == "/" || path.empty() || path.front() == '/';
}

std::string JoinPath(absl::string_view dir, absl::string_view path) {
  if (path.empty()) return std::string(dir);
  if (path.front() == '/') return std::string(path);
  return absl::StrCat(absl::StripSuffix(dir, "/"), "/", path);
}

std::string NormalizePath(absl::string_view path) {
  const bool absolute = absl::StartsWith(path, "/");
  std::vector<absl::string_view> steps;
  for (absl::string_view step : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (step == ".." && !steps.empty() && steps.back() != "..") {
      steps.pop_back();
    } else if (step != "." && !(step == ".." && absolute)) {
      steps.push_back(step);
    }
  }
  if (!absolute && steps.empty()) return ".";
  return absl::StrCat(absolute ? "/" : "", absl::StrJoin(steps, "/"));
}

std::string Dirname(absl::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == absl::string_view::npos) return ".";
  return std::string(path.substr(0, slash == 0 ? 1 : slash));
}

std::string Basename(absl::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string Rebase(absl::string_view path, absl::string_view from, absl::string_view to) {
  return JoinPath(to, absl::StripPrefix(path.substr(from.size()), "/"));
}

}  // namespace spawnd
