// Taking something out of a policy can let a spawn through that it stood in the way of.

#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/keys/key.h"
#include "policy/plan/backends/backend.h"
#include "policy/review/diff/changes_parts.h"
#include "policy/review/imagined_host.h"

namespace spawnd::policy {
namespace {

using Entry = ProtectedPaths::Entry;

constexpr char kImaginedPrograms[] = "/run/spawnd-programs";

// A policy on a machine. spawnd's programs and systemd's credentials are taken to be there, because
// a refusal for want of one would mask any other.
class Stage final : public Host {
 public:
  Stage(const Policy& policy, BrokerConfig config, const Host& host)
      : policy_(policy), config_(std::move(config)), host_(host) {
    config_.credentials_dir = kImaginedCredentials;
    for (const char* name : {"spawnd-init", "spawnd-connect", "spawnctl"}) {
      config_.programs.push_back(JoinPath(kImaginedPrograms, name));
    }
    config_.spawnctl = config_.programs.back();
  }

  Resolved Resolve(const std::string& path) const override {
    const auto [entry, is_new] = resolved_.try_emplace(path);
    if (!is_new) return entry->second;
    const bool imagined =
        Dirname(path) == kImaginedCredentials || IsWithin(path, kImaginedPrograms);
    entry->second = imagined ? Resolved{.path = path, .mode = S_IFREG} : host_.Resolve(path);
    return entry->second;
  }
  absl::StatusOr<std::string> Read(const std::string& path, size_t limit) const override {
    return host_.Read(path, limit);
  }
  absl::StatusOr<Strings> List(const std::string& path) const override { return host_.List(path); }
  bool MayBrowse(const std::string& path) const override { return host_.MayBrowse(path); }
  // No refusal depends on them.
  absl::StatusOr<Listing> ListPrivate(const std::string&) const override { return Listing(); }

  const ProtectedPaths& Survey(const std::string& home) {
    return surveys_.try_emplace(home, policy_, config_, home, Views{*this, *this, *this})
        .first->second;
  }

  // Why the profile cannot run even with no workspace.
  absl::Status Refusal(Access access) {
    const ProtectedPaths& survey = Survey(access.worker.home);
    access.profile.commands.reset();
    return MakePlan(std::move(access), {.argv = {"true"}}, config_, survey, {*this, *this, *this})
        .status();
  }

  // Whether a link that a worker could have made is on the way to one of `paths`.
  bool Steered(const Access& access, const Strings& paths) {
    return absl::c_any_of(paths, [&](const std::string& path) {
      return Survey(access.worker.home).PlantedLink(Resolve(path)) != nullptr;
    });
  }

 private:
  const Policy& policy_;
  BrokerConfig config_;
  const Host& host_;
  mutable std::map<std::string, Resolved> resolved_;
  std::map<std::string, ProtectedPaths> surveys_;
};

// The old policy in the new one's place: where a copy lies protects nothing.
Policy Moved(const Review& old, const Review& now) {
  Policy policy = old.policy();
  const std::string from = Dirname(NormalizePath(old.path()));
  const auto move = [&](std::string& path) {
    if (IsWithin(path, from)) path = Rebase(path, from, Dirname(NormalizePath(now.path())));
  };
  for (SourceFile& file : policy.files) move(file.path);
  for (std::string& pattern : policy.include_patterns) move(pattern);
  policy.files[0].path = now.path();
  return policy;
}

// The profiles that name each path.
using PathIndex = std::map<std::string, std::set<std::string>>;

// Finds a profile that can get at a path, now that one entry does not stand in its way.
class Openings {
 public:
  explicit Openings(const ProtectedPaths& survey) : survey_(survey) {}

  // With `writing`, it is enough that workers must not change what is still there.
  std::optional<std::string> Find(const Entry& entry, const PathIndex& index, bool writing) {
    // No workspace holds a file without holding its neighbours.
    const bool file = !S_ISDIR(entry.mode);
    const std::string place = file ? Dirname(entry.path) : entry.path;
    const Rest& rest = RestAt(place, file);
    if (rest.closed || (writing && rest.read_only) || rest.owners.size() > 1) return std::nullopt;
    std::vector<const std::set<std::string>*> candidates;
    for (std::string dir = place;; dir = Dirname(dir)) {
      if (const auto it = index.find(dir); it != index.end()) candidates.push_back(&it->second);
      if (dir == Dirname(dir)) break;
    }
    for (auto it = index.lower_bound(place + "/");
         !file && it != index.end() && IsWithin(it->first, place); ++it) {
      candidates.push_back(&it->second);
    }
    for (const std::set<std::string>* names : candidates) {
      for (const std::string& name : rest.owners.empty() ? *names : rest.owners) {
        if (name != entry.env_file_of && names->contains(name)) return name;
      }
    }
    return std::nullopt;
  }

 private:
  // What still keeps a workspace from a place.
  struct Rest {
    bool closed = false;
    bool read_only = false;
    std::set<std::string> owners;  // Of env files, each of which keeps all but its owner away.
  };

  const Rest& RestAt(const std::string& place, bool whole) {
    const auto [found, is_new] = rests_.try_emplace({place, whole});
    Rest& rest = found->second;
    for (const Entry* entry : is_new ? survey_.Overlapping(place) : std::vector<const Entry*>()) {
      if (!whole && !IsWithin(place, entry->path)) continue;
      if (entry->env_file_of.empty()) {
        (entry->readable ? rest.read_only : rest.closed) = true;
      } else if (!entry->readable) {
        rest.owners.insert(entry->env_file_of);
      }
    }
    return rest;
  }

  const ProtectedPaths& survey_;
  std::map<std::pair<std::string, bool>, Rest> rests_;
};

// The paths that the arguments of secrets' commands may be.
std::set<std::string> Arguments(const Policy& policy, const std::string& home) {
  std::set<std::string> paths;
  for (const auto& [name, profile] : policy.profiles) {
    for (const auto& [variable, secret] : profile.secrets) {
      for (size_t i = 1; i < secret.command.size(); ++i) {
        paths.insert(
            NormalizePath(JoinPath(secret.directory, ExpandHome(secret.command[i], home))));
      }
    }
  }
  return paths;
}

class Refusals {
 public:
  Refusals(const Review& old, const Review& now, Changes& changes)
      : old_(old),
        now_(now),
        moved_(Moved(old, now)),
        before_(moved_, old.config(), old.host()),
        after_(now.policy(), now.config(), now.host()),
        changes_(changes) {
    for (const Change& change : changes) {
      if (change.direction == Change::Direction::kNarrows) narrowed_.insert(change.profile);
    }
    for (const SourceFile& file : moved_.files) policy_files_.insert(file.path);
    policy_files_.insert(moved_.include_patterns.begin(), moved_.include_patterns.end());
  }

  void Compare(const Usable& usable) {
    std::map<std::string, Strings> by_home;
    for (const std::string& name : usable.all) {
      if (!old_.profiles().contains(name)) continue;
      by_home[now_.profiles().at(name).worker.home].push_back(name);
    }
    const bool same_links = WritablePaths(moved_) == WritablePaths(now_.policy());
    for (const auto& [home, names] : by_home) {
      const bool same_ground = CompareProtected(home, names) && same_links;
      for (const std::string& name : names) {
        const Access& was = old_.profiles().at(name);
        const Access& is = now_.profiles().at(name);
        // A backend also refuses some keys for being written at all.
        if (same_ground && was == is && BackendOf(is.profile).uses_launcher) continue;
        ComparePlans(was, is, same_ground);
      }
    }
  }

 private:
  template <typename... Words>
  void Widens(const std::string& profile, const std::string& key, const Words&... words) {
    changes_.push_back({.profile = profile, .key = key, .message = absl::StrCat(words...)});
  }

  // Returns whether the same paths are protected.
  bool CompareProtected(const std::string& home, const Strings& names) {
    PathIndex roots, writable, turned_read_only, anything;
    for (const std::string& name : names) {
      const Profile& is = now_.profiles().at(name).profile;
      const bool could_write = old_.profiles().at(name).profile.workspace.writable;
      for (const std::string& root : is.workspace.roots) {
        const std::string real = after_.Resolve(root).path;
        roots[real].insert(name);
        anything[real].insert(name);
        if (could_write) (is.workspace.writable ? writable : turned_read_only)[real].insert(name);
      }
      for (const Slot& slot : SlotsOf(is)) {
        const PathRole::Kind kind = slot.key.paths.kind;
        if (kind < PathRole::kReadable || kind > PathRole::kCopied) continue;
        for (const std::string* path : slot.Paths()) anything[*path].insert(name);
      }
    }
    using Identity = std::tuple<std::string, bool, std::string>;
    const auto entries = [&home](Stage& stage) {
      std::map<Identity, Entry> all;
      for (const Entry* entry : stage.Survey(home).Overlapping("/")) {
        all.emplace(Identity(entry->path, entry->readable, entry->env_file_of), *entry);
      }
      return all;
    };
    std::map<Identity, Entry> had = entries(before_);
    const std::map<Identity, Entry> has = entries(after_);
    bool same = had.size() == has.size();
    Openings openings(after_.Survey(home));
    std::set<std::string> told;
    for (auto& [identity, entry] : had) {
      if (policy_files_.contains(entry.path)) entry.mode = S_IFREG;
      const bool lost = !has.contains(identity);
      same = same && !lost;
      std::optional<std::string> name;
      if (lost) name = openings.Find(entry, entry.readable ? writable : roots, entry.readable);
      if (name) {
        told.insert(*name);
        Widens(*name, "workspace.roots", "may now use a workspace that holds ", entry.path,
               ", which was protected as ", entry.holds);
      }
      name = entry.readable ? openings.Find(entry, turned_read_only, false) : std::nullopt;
      if (name) {
        Widens(*name, "workspace.writable", "may now use a workspace that holds ", entry.path,
               ", which no worker may change");
      }
    }
    if (now_.offline()) CompareArguments(home, anything, openings, told);
    return same;
  }

  // Offline there is no telling which of them are files, and so were protected. None is shown.
  void CompareArguments(const std::string& home, const PathIndex& index, Openings& openings,
                        const std::set<std::string>& told) {
    const std::set<std::string> kept = Arguments(now_.policy(), home);
    std::set<std::string> names;
    for (const std::string& path : Arguments(moved_, home)) {
      if (kept.contains(path)) continue;
      for (const mode_t mode : {S_IFREG, S_IFDIR}) {
        // As a directory, it stands for a grant of the file itself.
        if (mode == S_IFDIR && !index.contains(path)) continue;
        const auto name = openings.Find({.path = path, .mode = mode}, index, false);
        if (name && !told.contains(*name)) names.insert(*name);
      }
    }
    for (const std::string& name : names) {
      Widens(name, "", "may now reach a file that a secret's command no longer names");
    }
  }

  void ComparePlans(const Access& was, const Access& is, bool same_ground) {
    const std::string& name = is.profile.name;
    const auto unsteered = [&](const Strings& had, const Strings& has) {
      return before_.Steered(was, had) && !after_.Steered(is, has);
    };
    if (!is.profile.workspace.roots.empty() &&
        (unsteered(was.profile.workspace.roots, is.profile.workspace.roots) ||
         absl::c_any_of(is.profile.filesystem.hide,
                        [&](const std::string& path) { return unsteered({path}, {path}); }))) {
      Widens(name, "workspace.roots", "is no longer refused workspaces for a symbolic link");
    }
    absl::Status had = before_.Refusal(was);
    absl::Status has = after_.Refusal(is);
    if (!has.ok() && !now_.offline()) {
      // What this machine lacks, the broker's may have.
      if (!imagined_) imagined_ = std::make_unique<Imagined>(*this);
      const absl::Status there = imagined_->before.Refusal(was);
      if (!there.ok() && had == has) {
        had = there;
        has = imagined_->after.Refusal(is);
      } else if (!there.ok() && imagined_->after.Refusal(is).ok()) {
        had = there;
        has = absl::OkStatus();
      }
    }
    const auto unenforceable = UnenforceableKeys(was.profile, now_.config().system);
    const std::string key = unenforceable.empty() ? "" : unenforceable[0].key;
    if (had.ok() && !has.ok()) {
      changes_.push_back({.direction = Change::Direction::kNarrows,
                          .profile = name,
                          .message = absl::StrCat("is now refused: ", has.message())});
    } else if (had != has) {
      Widens(name, key, has.ok() ? "can now run" : "is refused for another reason now",
             ". Before: ", had.message());
    } else if (!has.ok()) {
      now_.Skip(absl::StrCat("refused under both policies: ", has.message()));
      // A workspace may hold a directory of env.path that is refused by itself.
      if (ReasonOf(has) == reason::kProtectedPath.name && !is.profile.env.path.empty() &&
          !is.profile.workspace.roots.empty() && (!same_ground || narrowed_.contains(name))) {
        Widens(name, "env.path", "may have been refused for more reasons than it is now");
      }
    }
  }

  struct Imagined {
    explicit Imagined(const Refusals& of)
        : old_host(ImagineHost(of.old_.profiles(), of.old_.config())),
          new_host(ImagineHost(of.now_.profiles(), of.now_.config())),
          before(of.moved_, of.old_.config(), *old_host),
          after(of.now_.policy(), of.now_.config(), *new_host) {}

    std::unique_ptr<Host> old_host;
    std::unique_ptr<Host> new_host;
    Stage before;
    Stage after;
  };

  const Review& old_;
  const Review& now_;
  const Policy moved_;
  Stage before_;
  Stage after_;
  std::unique_ptr<Imagined> imagined_;
  std::set<std::string> policy_files_;  // The imagined host would take them for directories.
  std::set<std::string> narrowed_;
  Changes& changes_;
};

}  // namespace

void CompareRefusals(const Review& old, const Review& now, const Usable& usable, Changes& changes) {
  Refusals(old, now, changes).Compare(usable);
}

}  // namespace spawnd::policy
