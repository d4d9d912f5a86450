#include "policy/plan/paths/covers.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

using Kind = Mount::Kind;

// Workers can create worktree records, and each one costs a mount.
constexpr size_t kMaxCovers = 4096;

class Coverer {
 public:
  Coverer(const PathChecker& checker, std::vector<Mount>& mounts)
      : checker_(checker), mounts_(mounts) {}

  absl::Status Add(const std::string& path, Kind kind, bool if_needed = false) {
    const Resolved resolved = checker_.host().Resolve(path);
    for (const Resolved::Link& link : resolved.links) {
      Cover(link.path, {.kind = Kind::kPin, .planned = {link.id, link.born}});
    }
    if (resolved.absent() || resolved.error == ELOOP) return absl::OkStatus();
    if (!resolved.exists()) {
      if (!Exposes(resolved.path, kind)) return absl::OkStatus();
      // Not the same as absent: a worker can take a directory's permissions away and give them
      // back.
      return Refuse(reason::kCannotEnforce, checker_.who(), " cannot protect ", Printable(path),
                    ": ", strerror(resolved.error), ". Make the directories above it searchable.");
    }
    // A worker's link is followed only within the tree that holds it, where the most that it can do
    // is to take away more of what that worker had.
    const Resolved::Link* link = checker_.protected_paths().PlantedLink(resolved);
    if (link != nullptr && !InOneBind(link->path, resolved.path)) {
      return Exposes(resolved.path, kind) ? checker_.CheckLinks(resolved, "hide or read_only path")
                                          : absl::OkStatus();
    }
    for (Mount& mount : mounts_) {
      if (mount.kind != Kind::kBind || mount.brokers || !IsWithin(mount.source, resolved.path)) {
        continue;
      }
      if (kind == Kind::kHide) {
        return Refuse(reason::kCannotEnforce, checker_.who(), " cannot both hide ", Printable(path),
                      " and show ", Printable(mount.source), ". Drop one of the two.");
      }
      mount.writable = false;
    }
    // Files are replaced all the time by editors and by git; a cover serves the new one as well.
    Cover(resolved.path,
          {.kind = kind,
           .id = resolved.is_directory() ? std::optional(resolved.id) : std::optional<FileId>(),
           .planned = {resolved.id, resolved.born},
           .if_needed = if_needed});
    return absl::OkStatus();
  }

  void Pin(const std::string& path) {
    const Resolved resolved = checker_.host().Resolve(path);
    if (resolved.exists()) {
      Cover(path, {.kind = Kind::kPin, .planned = {resolved.id, resolved.born}});
    }
  }

  // Parents sort before their children.
  absl::Status Finish() {
    if (covers_.size() > kMaxCovers) {
      return Refuse(reason::kLimitExceeded, checker_.who(), " would need over ", kMaxCovers,
                    " hidden or read-only paths. Name fewer, or run `git worktree prune`.");
    }
    for (auto& [target, cover] : covers_) {
      if (!BelowHidden(target)) mounts_.push_back(cover);
    }
    return absl::OkStatus();
  }

 private:
  // Whether a cover of this kind over `path` would take anything away.
  bool Exposes(const std::string& path, Kind kind) const {
    return std::any_of(mounts_.begin(), mounts_.end(), [&](const Mount& mount) {
      return mount.kind == Kind::kBind && (mount.writable || kind == Kind::kHide) &&
             (IsWithin(path, mount.source) || IsWithin(mount.source, path));
    });
  }

  bool InOneBind(const std::string& link, const std::string& path) const {
    return std::any_of(mounts_.begin(), mounts_.end(), [&](const Mount& mount) {
      return mount.kind == Kind::kBind && IsWithin(link, mount.source) &&
             IsWithin(path, mount.source) && path != mount.source;
    });
  }

  void Cover(const std::string& path, Mount cover) {
    const Kind kind = cover.kind;
    for (const Mount& mount : mounts_) {
      if (mount.kind != Kind::kBind || path == mount.source || !IsWithin(path, mount.source)) {
        continue;
      }
      const std::string target = Rebase(path, mount.source, mount.target);
      if (MountAt(mounts_, target) != &mount || (!mount.writable && kind != Kind::kHide)) continue;
      cover.target = target;
      Put(cover);
      // Or `mv .git x` would leave the cover behind.
      for (std::string dir = Dirname(target); mount.writable && dir != mount.target;
           dir = Dirname(dir)) {
        Put({.kind = Kind::kPin, .target = dir});
      }
    }
  }

  // The strongest cover of a target wins.
  void Put(const Mount& cover) {
    const auto [it, added] = covers_.emplace(cover.target, cover);
    if (!added && it->second.kind < cover.kind) it->second = cover;
  }

  bool BelowHidden(const std::string& target) const {
    for (std::string dir = Dirname(target); dir != "/"; dir = Dirname(dir)) {
      const auto found = covers_.find(dir);
      if (found != covers_.end() && found->second.kind == Kind::kHide) return true;
    }
    return false;
  }

  const PathChecker& checker_;
  std::vector<Mount>& mounts_;
  std::map<std::string, Mount> covers_;
};

}  // namespace

const Mount* MountAt(const std::vector<Mount>& mounts, const std::string& target) {
  const auto found = std::find_if(mounts.rbegin(), mounts.rend(), [&](const Mount& mount) {
    return mount.kind != Kind::kDirectory && IsWithin(target, mount.target);
  });
  return found == mounts.rend() ? nullptr : &*found;
}

absl::Status AddCovers(const Covers& covers, const PathChecker& checker,
                       std::vector<Mount>& mounts) {
  Coverer coverer(checker, mounts);
  for (const std::string& path : covers.pin) coverer.Pin(path);
  for (const std::string& path : covers.read_only) {
    RETURN_IF_ERROR(coverer.Add(path, Kind::kReadOnly));
  }
  for (const std::string& path : covers.records) {
    RETURN_IF_ERROR(coverer.Add(path, Kind::kReadOnly, /*if_needed=*/true));
  }
  for (const std::string& path : covers.hide) RETURN_IF_ERROR(coverer.Add(path, Kind::kHide));
  return coverer.Finish();
}

}  // namespace spawnd::policy
