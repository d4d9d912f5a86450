#include "helpers/git/view/venvs.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "base/links.h"
#include "base/paths.h"
#include "base/text.h"
#include "helpers/git/files.h"

namespace spawnd::git {
namespace {

// The watcher's name.
constexpr char kVenvs[] = "venvs";
// A worker can make them, and each costs a mount.
constexpr size_t kMaxVenvs = 64;

// The name that `spawnctl allow --tool` has for what installed `python`, or "".
std::string InstallerOf(const std::string& python) {
  if (absl::StrContains(python, "/uv/python/")) return "uv";
  if (absl::StrContains(python, "/.pyenv/")) return "pyenv";
  return absl::StrContains(python, "/mise/installs/") ? "mise" : "";
}

}  // namespace

void Venvs::NoteChanges(const std::set<std::string>& notable_paths) {
  for (const std::string& path : notable_paths) {
    if (!path.ends_with("/bin/python")) continue;
    candidates_.insert(Dirname(Dirname(path)));
    watcher_.MakeStale(kVenvs);
  }
}

bool Venvs::WorkersHave(std::string path) const {
  if (settings_.has_image() && !IsWithin(path, settings_.home())) return true;
  // Outer links come first.
  for (const Settings::Place& place : settings_.places()) {
    if (!place.leads_to().empty() && IsWithin(path, place.path()))
      path = Rebase(path, place.path(), place.leads_to());
  }
  return absl::c_any_of(settings_.places(), [&](const Settings::Place& place) {
    return place.leads_to().empty() && IsWithin(path, place.path());
  });
}

void Venvs::Tell(const std::string& venv, const std::string& python) const {
  const std::string told = NameFor(settings_.profile() + LookOrAbsent(venv).id + python);
  if (IsMarked(settings_, "told", told)) return;
  const std::string tool = InstallerOf(python);
  // A worker may have made the link, so the user must judge where it leads.
  const std::string fix =
      tool.empty()
          ? absl::StrCat("If you installed Python there, add ", Quoted(Dirname(Dirname(python))),
                         " to filesystem.read")
          : absl::StrCat("Run `spawnctl allow -p ", settings_.profile(), " --tool ", tool, "`");
  notify_(Notice::NEEDS_GRANT, venv,
          absl::StrCat(Named(settings_, venv),
                       " is read-only, or uv would delete it: this profile "
                       "is not granted its Python, ",
                       Printable(python), ". ", fix),
          "");
  Mark(settings_, "told", told).IgnoreError();
}

bool Venvs::Update() {
  if (!watcher_.IsStale(kVenvs)) return false;
  watcher_.Reset(kVenvs);
  std::erase_if(candidates_, [this](const std::string& venv) {
    return !watcher_.notable().contains(venv + "/bin/python");
  });
  std::set<std::string> unusable;
  for (auto next = candidates_.rbegin(); next != candidates_.rend(); ++next) {
    const std::string& venv = *next;
    // A cover around another doubles the mounts, and no real venv holds one.
    const auto inner = unusable.lower_bound(venv + "/");
    if (unusable.size() == kMaxVenvs || (inner != unusable.end() && IsWithin(*inner, venv)))
      continue;
    const Settings::Tree* tree = TreeOf(settings_, venv);
    if (tree == nullptr || tree->path() == venv || !IsWritable(settings_, venv) ||
        IsProtected(settings_, venv)) {
      continue;
    }
    watcher_.NeedName(kVenvs, venv + "/pyvenv.cfg");
    watcher_.NeedListing(kVenvs, venv + "/bin");
    if (!LookOrAbsent(venv + "/pyvenv.cfg").is_file()) continue;
    const Way python = FollowLinks(venv + "/bin/python", [](const auto&, const auto&) {});
    if (python.error == 0 || WorkersHave(python.path)) continue;
    unusable.insert(venv);
    Tell(venv, python.path);
  }
  return std::exchange(unusable_, unusable) != unusable;
}

}  // namespace spawnd::git
