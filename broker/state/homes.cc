#include "broker/state/homes.h"

#include <fcntl.h>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/daemon/log.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"
#include "broker/secrets/logins.h"
#include "policy/model/backends.h"

namespace spawnd::broker {
namespace {

using policy::Strings;

bool IsThere(const std::string& path) { return !policy::LocalHost().Resolve(path).absent(); }

// The worker may have put a link or a directory there, which is then no copy.
absl::Status RemoveCopy(int home, const std::string& path) {
  const auto parent = OpenNoLinks(home, Dirname(path), O_PATH | O_DIRECTORY);
  if (parent.ok() && unlinkat(parent->get(), Basename(path).c_str(), 0) == 0) return {};
  if (errno == ENOENT || errno == ENOTDIR || errno == EISDIR || errno == ELOOP) return {};
  return Refuse(reason::kSandboxFailed, ErrnoError("cannot remove ~/", Printable(path)).message(),
                ". It is no longer in home_files. Remove it, or run `spawnctl home reset`.");
}

}  // namespace

std::string Homes::PathOf(const policy::Access& access) const {
  return JoinPath(HomesOf(config_, access.caller.uid), access.profile.name + access.home_suffix);
}

absl::Status Homes::Claim(policy::Access& access) const {
  RETURN_IF_ERROR(FindHome(policy::LocalHost(), config_, tag_, access));
  RETURN_IF_ERROR(Touch(PathOf(access) + "/policy" + tag_));
  return FindHome(policy::LocalHost(), config_, tag_, access);
}

absl::Status Homes::Enter(policy::Access& access, InUse& in_use) const {
  const policy::Filesystem& files = access.profile.filesystem;
  const bool keeps =
      files.home == policy::Lifetime::kProfile || files.tmp == policy::Lifetime::kProfile;
  if (!keeps || policy::BackendOf(access.profile).remote) return absl::OkStatus();
  RETURN_IF_ERROR(in_use.Add(access.profile.name + tag_));
  RETURN_IF_ERROR(FindHome(policy::LocalHost(), config_, tag_, access));
  if (access.home_id != 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, access.caller.uid));
  return Claim(access);
}

absl::Status Homes::RemoveOldCopies(const policy::SpawnPlan& plan) const {
  const policy::Access& access = plan.access;
  const auto home = absl::c_find_if(plan.mounts, [&](const policy::Mount& mount) {
    return mount.kind == policy::Mount::Kind::kState && mount.target == access.home;
  });
  if (home == plan.mounts.end()) return absl::OkStatus();
  Strings now;
  for (const policy::Grant& copy : access.profile.filesystem.home_files)
    now.push_back(copy.to.substr(access.home.size() + 1));
  const std::string list = home->source + ".copies";
  const absl::StatusOr<std::string> text = ReadFile(list, 16 << 20);
  if (!absl::IsNotFound(text.status())) RETURN_IF_ERROR(text.status());
  const Strings had = absl::StrSplit(text.value_or(""), '\0', absl::SkipEmpty());
  if (had == now) return absl::OkStatus();

  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, access.caller.uid));
  for (const std::string& path : had) {
    if (absl::c_linear_search(now, path) || !IsThere(home->source)) continue;
    ASSIGN_OR_RETURN(const UniqueFd top, OpenNoLinks(AT_FDCWD, home->source, O_PATH));
    absl::Status removed;
    RETURN_IF_ERROR(ActAs(access.worker, config_, [&] { removed = RemoveCopy(top.get(), path); }));
    RETURN_IF_ERROR(removed);
  }
  return Overwrite(list, absl::StrJoin(now, absl::string_view("\0", 1)));
}

absl::Status Homes::SetAside(const std::string& profile, const std::string& path) const {
  const auto to = absl::StrCat(Dirname(path), "/", profile, tag_, "@", absl::GetCurrentTimeNanos());
  return Check(rename(path.c_str(), to.c_str()), "cannot set ", path, " aside");
}

absl::Status Homes::SweepCaller(const policy::Policy& policy, uid_t caller) const {
  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, caller));
  ASSIGN_OR_RETURN(const Strings names, NamesIn(HomesOf(config_, caller)));
  absl::Status status;
  for (const std::string& name : names) {
    const std::string profile = name.substr(0, name.find('@'));
    const std::string path = JoinPath(HomesOf(config_, caller), name);
    const bool present = policy.profiles.contains(profile);
    if (name != profile && name != profile + tag_) continue;
    if (IsThere(path + "/policy" + tag_)) {
      if (!present) status.Update(SetAside(profile, path));
      continue;
    }
    // One that no policy has used yet is noted by each that could, in case its profile goes first.
    policy::Access access = {.caller = {.uid = caller}, .profile = {.name = profile}};
    if (!FindHome(policy::LocalHost(), config_, tag_, access).ok() || PathOf(access) != path)
      continue;
    if (present) status.Update(Touch(path + "/seen" + tag_));
    if (present || !IsThere(path + "/seen" + tag_)) continue;
    status.Update(Claim(access));
    status.Update(SetAside(profile, path));
  }
  return status;
}

void Homes::Sweep(const policy::Policy& policy) const {
  if (config_.policy_path.empty()) return;
  absl::Status status;
  for (const bool homes : {true, false}) {
    const absl::StatusOr<Strings> callers =
        NamesIn(config_.state_dir + (homes ? "/homes" : "/logins"));
    status.Update(callers.status());
    for (const std::string& name : callers.value_or(Strings())) {
      if (uid_t uid = 0; absl::SimpleAtoi(name, &uid))
        status.Update(homes ? SweepCaller(policy, uid) : SetLoginsAside(config_, policy, uid));
    }
  }
  if (!status.ok())
    Log(Level::kError, "cannot set deleted profiles' state aside: ", status.message());
}

absl::StatusOr<std::vector<Homes::Home>> Homes::List(uid_t caller) const {
  ASSIGN_OR_RETURN(const Strings names, NamesIn(HomesOf(config_, caller)));
  std::vector<Home> homes;
  for (const std::string& name : names) {
    const Strings parts = absl::StrSplit(name, '@');
    Home home = {parts[0], JoinPath(HomesOf(config_, caller), name)};
    policy::Access access = {.caller = {.uid = caller}, .profile = {.name = home.profile}};
    if (parts.size() != 3 || !absl::SimpleAtoi(parts[2], &home.set_aside)) {
      RETURN_IF_ERROR(FindHome(policy::LocalHost(), config_, tag_, access));
      if (PathOf(access) != home.path) continue;
      if (access.home_id == 0 && !IsThere(home.path + "/seen" + tag_)) continue;
    } else if ("@" + parts[1] != tag_) {
      continue;
    }
    homes.push_back(std::move(home));
  }
  absl::c_sort(homes, [](const Home& a, const Home& b) {
    return std::tuple(a.profile, a.set_aside != 0, b.set_aside) <
           std::tuple(b.profile, b.set_aside != 0, a.set_aside);
  });
  return homes;
}

absl::Status Homes::Replace(policy::Access access, bool restore,
                            absl::FunctionRef<absl::Status()> record) const {
  const std::string& profile = access.profile.name;
  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, access.caller.uid));
  if (!turn.Reserve(profile + tag_)) {
    return Refuse(reason::kHomeInUse, "a worker or a named sandbox of profile ", Quoted(profile),
                  " is using its home. End it first: `spawnctl ps` lists those of one broker.");
  }
  ASSIGN_OR_RETURN(const std::vector<Home> homes, List(access.caller.uid));
  const auto latest = absl::c_find_if(
      homes, [&](const Home& home) { return home.profile == profile && home.set_aside != 0; });
  if (restore && latest == homes.end()) {
    return Refuse(reason::kUnknownItem, "no home of profile ", Quoted(profile),
                  " has been set aside. `spawnctl home list` shows those that have.");
  }
  RETURN_IF_ERROR(record());
  RETURN_IF_ERROR(FindHome(policy::LocalHost(), config_, tag_, access));
  if (IsThere(PathOf(access))) {
    RETURN_IF_ERROR(Claim(access));
    RETURN_IF_ERROR(SetAside(profile, PathOf(access)));
  }
  if (!restore) return absl::OkStatus();
  return Check(rename(latest->path.c_str(), PathOf(access).c_str()), "cannot restore ",
               latest->path);
}

}  // namespace spawnd::broker
