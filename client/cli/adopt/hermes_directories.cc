#include "client/cli/adopt/hermes_directories.h"

#include <filesystem>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/paths.h"
#include "base/places.h"
#include "base/text.h"
#include "client/cli/adopt/draft.h"

namespace spawnd::cli {
namespace {

using PathSet = std::set<std::string>;

// Adds `path`, or as much below it as leaves `needed` alone.
void AddAllBut(const std::string& path, const PathSet& needed, PathSet& found) {
  if (needed.contains(path)) return;
  if (absl::c_none_of(needed, [&](const std::string& each) { return IsWithin(each, path); })) {
    found.insert(path);
    return;
  }
  std::error_code error;
  for (std::filesystem::directory_iterator it(path, error), end; !error && it != end;
       it.increment(error)) {
    // A link may lead to a project.
    std::error_code unknown;
    if (!it->is_symlink(unknown)) AddAllBut(it->path().string(), needed, found);
  }
}

}  // namespace

void KeepOutOfHermesDirectories(std::vector<ImportedProfile>& profiles) {
  const std::string others = RealPath(JoinPath(profiles[0].directory, "profiles"));
  const std::string home = RealPath(HomeDirectory());
  for (ImportedProfile& profile : profiles) {
    if (profile.left_out) continue;
    const auto refuses = [&](const std::string& path, const char* what) {
      const bool taken =
          path == others || absl::c_any_of(profiles, [&](const ImportedProfile& other) {
            if (IsWithin(home, other.directory)) return false;
            const bool shared = &other == &profile || &other == profiles.data();
            return shared ? path == other.directory : IsWithin(path, other.directory);
          });
      if (taken) {
        profile.notes.push_back(std::string(what) + " " + Printable(path) +
                                " is left out, because Hermes keeps a profile's files there. "
                                "Name a project's directory.");
      }
      return taken;
    };
    if (!profile.root.empty() && refuses(profile.root, "the workspace")) profile.root.clear();
    std::erase_if(profile.grants,
                  [&](const auto& grant) { return refuses(grant.from, "the grant of"); });
  }
}

std::vector<std::string> HermesPathsToProtect(const std::vector<ImportedProfile>& profiles,
                                              const std::string& policy_path) {
  PathSet needed = {RealPath(HomeDirectory()), RealPath(Dirname(policy_path))};
  for (const ImportedProfile& profile : profiles) {
    if (profile.left_out) continue;
    if (!profile.root.empty()) needed.insert(profile.root);
    for (const ImportedProfile::Grant& grant : profile.grants) needed.insert(grant.from);
  }
  PathSet found;
  for (const ImportedProfile& profile : profiles) {
    AddAllBut(profile.directory, needed, found);
    // These even if they are links, needed, or yet to be made.
    for (const char* name : {".env", "auth.json", "config.yaml"}) {
      const std::string path = RealPath(JoinPath(profile.directory, name));
      // The broker would read an absent path with a blank in it as a script.
      std::error_code error;
      if (!absl::StrContains(path, ' ') || std::filesystem::exists(path, error)) found.insert(path);
    }
  }
  std::vector<std::string> paths;
  for (const std::string& path : found) {
    std::string above = Dirname(path);
    while (above != "/" && !found.contains(above)) above = Dirname(above);
    if (above == "/" && IsUtf8(path)) paths.push_back(path);
  }
  return paths;
}

}  // namespace spawnd::cli
