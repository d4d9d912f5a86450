#include "policy/plan/sensitive/wide_roots.h"

#include <set>

#include "absl/algorithm/container.h"
#include "base/paths.h"

namespace spawnd::policy {
namespace {

std::set<std::string> RealHomes(const Access& access, const Host& host) {
  std::set<std::string> homes;
  for (const Account* account : {&access.requester, &access.worker}) {
    if (!account->home.empty()) homes.insert(host.Resolve(account->home).path);
  }
  return homes;
}

// The link among the home's dot-files whose target overlaps `path`, or "". Managers of dot-files
// make them in these directories.
std::string DotLinkTo(const std::string& path, const std::string& home, const Host& host) {
  Strings pending = {".ssh",       ".aws",         ".gnupg", ".kube",   ".docker",
                     ".local/bin", ".local/share", ".local", ".config", ""};
  while (!pending.empty()) {
    const std::string below = std::move(pending.back());
    pending.pop_back();
    const std::string directory = JoinPath(home, below);
    for (const std::string& name : host.List(host.Resolve(directory).path).value_or(Strings())) {
      if (below.empty() && !name.starts_with('.')) continue;
      std::string link = JoinPath(directory, name);
      const Resolved target = host.Resolve(link);
      if (below == ".config" && target.is_directory()) pending.push_back(JoinPath(below, name));
      if (target.links.empty() || IsWithin(home, target.path)) continue;
      if (IsWithin(path, target.path) || IsWithin(target.path, path)) return link;
    }
  }
  return "";
}

}  // namespace

bool InNarrowRoot(const Strings& roots, const std::string& path, const Access& access,
                  const Host& host) {
  const std::set<std::string> homes = RealHomes(access, host);
  return absl::c_any_of(roots, [&](const std::string& root) {
    return IsWithin(path, root) &&
           absl::c_none_of(homes, [&](const std::string& home) { return IsWithin(home, root); });
  });
}

std::string LeftOutOf(const Strings& roots, const std::string& path, const Access& access,
                      const Host& host) {
  if (InNarrowRoot(roots, path, access, host)) return "";
  for (const std::string& home : RealHomes(access, host)) {
    if (IsWithin(home, path)) return home;
    if (const std::string dots = JoinPath(home, "."); path.starts_with(dots)) {
      return path.substr(0, path.find('/', dots.size()));
    }
    if (std::string link = DotLinkTo(path, home, host); !link.empty()) return link;
  }
  return "";
}

}  // namespace spawnd::policy
