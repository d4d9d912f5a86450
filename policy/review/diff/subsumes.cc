#include "policy/review/diff/subsumes.h"

#include "absl/algorithm/container.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

bool Meet(const std::string& a, const std::string& b) {
  if (a.find('*') == std::string::npos) return GlobMatches(b, a);
  if (b.find('*') == std::string::npos) return GlobMatches(a, b);
  // A long enough name holds the middle parts of both.
  const size_t head = std::min(a.find('*'), b.find('*'));
  const size_t tail = std::min(a.size() - a.rfind('*'), b.size() - b.rfind('*')) - 1;
  return a.starts_with(b.substr(0, head)) && a.ends_with(b.substr(b.size() - tail));
}

}  // namespace

// Read as a name, a "*" is matched by nothing but another, which would take any text in its place.
bool CoversGlob(const Strings& globs, const std::string& glob) {
  return AnyGlobMatches(globs, glob);
}

bool MeetsGlob(const Strings& globs, const std::string& glob) {
  return absl::c_any_of(globs, [&glob](const std::string& other) { return Meet(other, glob); });
}

}  // namespace spawnd::policy
