// A record is an empty file, projects/UID/INODE/BORN,DEVICE,VERB,WHO,DETAIL. It goes by the inode
// and birth time of its directory, which a rename keeps. WHO is a profile and its policy's tag.
//
//   wrote, uses   WHO had it writable, or had credentials there. DETAIL names a file in profiles/
//                 that holds its shared_with and its credentials.
//   wrote-in, uses-in   The same of something below it.
//   wrote-all     WHO had the directory above this work tree as its workspace.
//   asked         WHO was refused because DETAIL ran there.
//   accepts       WHO accepts the writes of DETAIL there.

#include "broker/state/projects.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "broker/secrets/impersonation.h"
#include "policy/plan/narrow/restriction.h"
#include "policy/plan/state/sharing.h"

namespace spawnd::broker {
namespace {

using policy::Resolved;
using policy::Strings;

constexpr size_t kMaxAdmitted = 4096;
// A worker can make any number of them.
constexpr size_t kMaxInnerTrees = 256;
// After a writer's record, it names the count of the spawns that stand behind that.
constexpr char kClaims[] = ",claims";

// What a spawn does to a directory, because of `project`, which is or lies in that.
struct Spot {
  Resolved directory;
  std::string verb, project;
  int64_t born = 0;  // Of the project, or of a work tree that holds it, up to this directory.
  bool work_tree = false;
};

struct Mark {
  std::string name, verb, who, detail;  // The name is below projects/UID.
  int64_t time = 0;
};

std::string NameOfProfile(const std::string& who) { return who.substr(0, who.find('@')); }

std::string MarkName(const Resolved& at, const std::string& verb, const std::string& who,
                     const std::string& detail) {
  return absl::StrCat(at.id.inode, "/", at.born, ",", at.id.device, ",", verb, ",", who, ",",
                      detail);
}

// As Host::Resolve() would give it, in one system call: a plan's paths have no links.
Resolved DirectoryAt(const std::string& path) {
  struct statx info;
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &info) != 0)
    return {.error = errno};
  const int64_t born = (info.stx_btime.tv_sec * 1'000'000'000) + info.stx_btime.tv_nsec;
  return {.path = path,
          .id = {makedev(info.stx_dev_major, info.stx_dev_minor), info.stx_ino},
          .born = (info.stx_mask & STATX_BTIME) != 0 ? born : 0};
}

bool IsWorkTree(const std::string& path) { return DirectoryAt(path + "/.git").exists(); }

// Git deletes directories and makes them again, so in a work tree they also go by their paths.
Spot ByPath(Spot spot, const Resolved& tree) {
  const auto name = absl::StrCat(tree.id.inode, spot.directory.path.substr(tree.path.size()));
  spot.directory.id = {tree.id.device, std::stoull(policy::ShortHash(name), nullptr, 16)};
  spot.directory.born = spot.born = tree.born;
  return spot;
}

absl::Status AddSpots(const Resolved& project, const std::string& verb, const Account& account,
                      const policy::BrokerConfig& config, std::vector<Spot>& spots,
                      bool with_inner_trees = false) {
  const size_t first = spots.size();
  RETURN_IF_ERROR(ActAs(account, config, [&] {
    bool in_tree = IsWorkTree(project.path);
    spots.push_back({project, verb, project.path, project.born, in_tree});
    // Not "/", which is no workspace or grant.
    for (std::string up = Dirname(project.path); up != "/"; up = Dirname(up)) {
      const auto known =
          absl::c_find_if(spots, [&up](const Spot& spot) { return spot.directory.path == up; });
      const Resolved at = known != spots.end() ? known->directory : DirectoryAt(up);
      const bool tree = known != spots.end() ? known->work_tree : IsWorkTree(up);
      const int64_t born = std::min(spots.back().born, tree ? at.born : project.born);
      if (tree && !std::exchange(in_tree, true)) {
        for (size_t i = first, end = spots.size(); i < end; ++i)
          spots.push_back(ByPath(spots[i], at));
      }
      spots.push_back({at, verb + "-in", project.path, born, tree});
    }
    if (!with_inner_trees || spots[first].work_tree) return;
    for (const std::string& name : NamesIn(project.path).value_or(Strings())) {
      const std::string path = JoinPath(project.path, name);
      if (spots.size() < first + kMaxInnerTrees && IsWorkTree(path))
        spots.push_back({DirectoryAt(path), "wrote-all", project.path, 0, true});
    }
  }));
  const auto lost = absl::c_find_if(spots, [](const Spot& at) { return !at.directory.exists(); });
  return absl::ErrnoToStatus(lost == spots.end() ? 0 : lost->directory.error, project.path);
}

absl::StatusOr<std::vector<Mark>> MarksOn(const Resolved& at, const Turn& turn) {
  ASSIGN_OR_RETURN(const Strings names, NamesIn(absl::StrCat(turn.directory(), at.id.inode)));
  std::vector<Mark> marks;
  for (const std::string& name : names) {
    const Strings parts = absl::StrSplit(name, ',');
    int64_t born = 0;
    if (parts.size() != 5 || !absl::SimpleAtoi(parts[0], &born)) continue;
    Mark mark = {absl::StrCat(at.id.inode, "/", name), parts[2], parts[3], parts[4]};
    const std::string path = turn.directory() + mark.name;
    const bool same = born == at.born;
    if (!same && (born > at.born || parts[1] != absl::StrCat(at.id.device))) continue;
    // Its directory is gone, as another has the inode. Only a disk's number is sure enough for
    // that.
    if (!same && major(at.id.device) != 0) {
      for (const char* suffix : {"", kClaims}) unlink((path + suffix).c_str());
      continue;
    }
    if (struct stat info; mark.verb == "wrote") {
      RETURN_IF_ERROR(Check(stat(path.c_str(), &info), "cannot examine ", path));
      mark.time = absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim));
    }
    // On overlayfs, the first write gives a directory a new birth time.
    if (same || at.born <= mark.time) marks.push_back(std::move(mark));
  }
  return marks;
}

// Whether one of the two writes what the other uses. A wider workspace held no later project.
bool Meets(const Spot& spot, const Mark& mark) {
  if (spot.verb == "uses") return mark.verb.starts_with("wrote");
  if (spot.verb == "wrote") return mark.verb.starts_with("uses");
  if (spot.verb != "uses-in") return mark.verb == "uses";
  return mark.verb == "wrote-all" || (mark.verb == "wrote" && spot.born <= mark.time);
}

// The version of the records is the time of their lock file, which needs no room on a full disk.
// It is raised before they change. No broker then trusts what it remembers.
absl::StatusOr<time_t> VersionOf(const Turn& turn, bool raise = false) {
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(turn.fd(), &info), "cannot examine ", turn.directory()));
  const timespec times[] = {{0, UTIME_OMIT}, {info.st_mtime + (raise ? 2 : 0), 0}};
  if (raise) RETURN_IF_ERROR(Check(futimens(turn.fd(), times), "cannot write ", turn.directory()));
  return times[1].tv_sec;
}

// A narrowed run counts with all of its profile's credentials, since a later run trusts what it
// writes. An env file that was not read may hold anything that env.allow takes.
absl::StatusOr<Strings> WholeCredentials(const policy::Policy& policy, const policy::Access& access,
                                         std::multimap<std::string, std::string> filed) {
  if (access.restriction.empty()) return CredentialsOf(access.profile, filed);
  ASSIGN_OR_RETURN(const auto whole,
                   AccessTo(policy.profiles.at(access.profile.name), {}, access.requester));
  for (const std::string& file : ReadsEnvFiles(access) ? Strings() : whole.profile.env.files)
    for (const std::string& name : whole.profile.env.allow) filed.emplace(name, file);
  return CredentialsOf(whole.profile, filed);
}

// Compares one spawn with the records.
struct Admission {
  absl::Status Judge(const Spot& spot) const {
    ASSIGN_OR_RETURN(const std::vector<Mark> marks, MarksOn(spot.directory, turn));
    const bool writes = spot.verb.starts_with("wrote");
    for (const Mark& mark : marks) {
      if (mark.who == who || !Meets(spot, mark)) continue;
      const std::string& holder = writes ? mark.who : who;
      const std::string& writer = writes ? who : mark.who;
      ASSIGN_OR_RETURN(const bool allowed, PolicyAllows(holder, writer, mark));
      const auto accepts = [&](const Mark& one) {
        return one.verb == "accepts" && one.who == holder && one.detail == writer;
      };
      // Here, in the project, or in a work tree that holds it.
      const auto shared = [&](const Spot& at) {
        const std::string& path = at.directory.path;
        return (&at == &spot || path == spot.project ||
                (at.work_tree && IsWithin(spot.project, path))) &&
               absl::c_any_of(MarksOn(at.directory, turn).value_or(std::vector<Mark>()), accepts);
      };
      if (allowed || absl::c_any_of(spots, shared)) continue;
      if (!writes) return Refusal(holder, writer, spot);
      if (!turn.Reserve(mark.name)) {
        RETURN_IF_ERROR(Touch(turn.directory() + MarkName(spot.directory, "asked", who, holder)));
        return Refusal(holder, writer, spot);
      }
      // With the new version, this makes that profile look again before it next runs.
      RETURN_IF_ERROR(VersionOf(turn, /*raise=*/true).status());
      unlink((turn.directory() + mark.name).c_str());
    }
    return absl::OkStatus();
  }

  // Null if it is another policy's, or has been deleted.
  const policy::Profile* Find(const std::string& other) const {
    const auto found = loaded.profiles.find(NameOfProfile(other));
    return other.ends_with(tag) && found != loaded.profiles.end() ? &found->second : nullptr;
  }

  absl::StatusOr<bool> PolicyAllows(const std::string& holder, const std::string& writer,
                                    const Mark& other) const {
    const policy::Profile* holds = Find(holder);
    const policy::Profile* writes = Find(writer);
    const std::string name = NameOfProfile(writer);
    if (holds != nullptr && AnyGlobMatches(holds->workspace.shared_with, name)) return true;
    if (holds != nullptr && writes != nullptr &&
        (SpawnedFrom(loaded, *holds).contains(name) ||
         SpawnedFrom(loaded, *writes).contains(holds->name))) {
      return true;
    }
    const auto text = ReadFile(turn.directory() + "profiles/" + other.detail, 16 << 20);
    if (!absl::IsNotFound(text.status())) RETURN_IF_ERROR(text.status());
    const bool sound = policy::ShortHash(text.value_or("")) == other.detail;
    if (!sound && writer == who) return false;
    Strings theirs = absl::StrSplit(sound ? *text : std::string(), '\n');
    const Strings shared_with = absl::StrSplit(theirs[0], ' ');
    theirs.erase(theirs.begin());
    if (writer == who) {
      return policy::IncludesAll(credentials, theirs) ||
             (holds == nullptr && AnyGlobMatches(shared_with, name));
    }
    // What it left there would serve the profile as it is now.
    if (writes != nullptr) {
      ASSIGN_OR_RETURN(const auto now, AccessTo(*writes, {}, access.requester));
      const bool alike = now.profile.env.files == access.profile.env.files;
      theirs = CredentialsAmong(now.profile, alike ? credentials : theirs);
    }
    return policy::IncludesAll(theirs, credentials);
  }

  absl::Status Refusal(const std::string& holder, const std::string& writer,
                       const Spot& spot) const {
    const auto describe = [this](const std::string& one) {
      const bool known = one.ends_with(tag) || one.ends_with("@builtin");
      return absl::StrCat("profile ", Quoted(NameOfProfile(one)),
                          known ? "" : " of another policy");
    };
    const std::string where = Printable(holder == who ? spot.project : spot.directory.path);
    const std::string name = NameOfProfile(holder);
    return Refuse(reason::kWorkspaceShared, describe(holder),
                  holder == who ? " may not use " : " is running in ", where,
                  holder == who ? ": " : ", so no other may write there: ", describe(writer),
                  holder == who ? " has had it writable, and" : "",
                  " lacks its credentials, which code left there could take. To allow that in this "
                  "project, run `spawnctl share -p ",
                  name, " ", where, "`. To allow it everywhere, add ",
                  Quoted(NameOfProfile(writer)), " to workspace.shared_with of ", Quoted(name),
                  ".");
  }

  const policy::Policy& loaded;
  const policy::Access& access;
  const Turn& turn;
  const std::string &tag, &who;
  const Strings& credentials;
  const std::vector<Spot>& spots;
};

}  // namespace

absl::Status Projects::Enter(const policy::Policy& policy, const policy::SpawnPlan& plan,
                             const policy::Environment& environment, InUse& in_use, Entry& entry) {
  const policy::Access& access = plan.access;
  const std::string who = access.profile.name + tag_;
  ASSIGN_OR_RETURN(const Strings credentials, WholeCredentials(policy, access, environment.filed));
  std::vector<Spot> spots;
  for (const policy::Mount& mount : plan.mounts) {
    const Resolved top = {
        .path = mount.source, .id = mount.planned.first, .born = mount.planned.second};
    // The system's files and spawnd's own are planned for no file, and a device keeps no code.
    if (mount.kind != policy::Mount::Kind::kBind || top.id == policy::FileId()) continue;
    if (IsWithin(top.path, "/dev") && !IsWithin(top.path, "/dev/shm")) continue;
    if (!credentials.empty()) RETURN_IF_ERROR(AddSpots(top, "uses", access.worker, config_, spots));
    const bool workspace = absl::c_linear_search(plan.workspace.Tops(), top.path);
    if (mount.writable)
      RETURN_IF_ERROR(AddSpots(top, "wrote", access.worker, config_, spots, workspace));
  }
  if (spots.empty()) return absl::OkStatus();

  std::string profile = absl::StrJoin(access.profile.workspace.shared_with, " ");
  for (const std::string& each : credentials) absl::StrAppend(&profile, "\n", each);
  const std::string detail = policy::ShortHash(profile);
  const auto name_of = [&](const Spot& at) { return MarkName(at.directory, at.verb, who, detail); };
  std::string key = policy.hash;
  for (const Spot& spot : spots) absl::StrAppend(&key, " ", name_of(spot), " ", spot.born);
  key = policy::ShortHash(key);

  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, access.caller.uid));
  ASSIGN_OR_RETURN(time_t version, VersionOf(turn));
  MutexLock lock(mutex_);
  if (admitted_.size() > kMaxAdmitted) admitted_.clear();
  const bool known = admitted_.contains(absl::StrCat(key, version));
  lock.Unlock();
  if (!known) {
    const Admission admission = {policy, access, turn, tag_, who, credentials, spots};
    for (const Spot& spot : spots) RETURN_IF_ERROR(admission.Judge(spot));
    const std::string file = turn.directory() + "profiles/" + detail;
    // Without this file, only the policy can vouch for the profile, so a full disk need not refuse
    // it.
    if (ReadFile(file, profile.size()).value_or("?") != profile)
      Overwrite(file, profile).IgnoreError();
    for (const Spot& spot : spots) {
      const std::string name = name_of(spot);
      if (spot.verb.starts_with("wrote")) {
        RETURN_IF_ERROR(Count(turn.directory() + name + kClaims, 1).status());
        entry.claims.push_back(name);
      }
      if (DirectoryAt(turn.directory() + name).exists()) continue;
      ASSIGN_OR_RETURN(version, VersionOf(turn, /*raise=*/true));
      RETURN_IF_ERROR(Touch(turn.directory() + name));
    }
    entry.key = absl::StrCat(key, version);
  }
  for (const Spot& spot : spots) {
    if (!spot.verb.starts_with("wrote-"))
      RETURN_IF_ERROR(in_use.Add(name_of(spot), spot.verb == "wrote"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const void>> Projects::EnterAgain(const policy::Policy& policy,
                                                                 policy::SpawnPlan plan) {
  // It is on record as a writer already.
  for (policy::Mount& mount : plan.mounts) mount.writable = false;
  const auto in_use = std::make_shared<InUse>(config_, plan.access.caller.uid);
  Entry entry;
  RETURN_IF_ERROR(AsRefusal(Enter(policy, plan, {}, *in_use, entry)));
  return in_use;
}

absl::Status Projects::Settle(uid_t caller, Entry& entry, bool wrote) {
  auto [key, claims] = std::exchange(entry, {});
  if (const MutexLock lock(mutex_); wrote) admitted_.insert(std::move(key));
  if (wrote || claims.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, caller));
  for (const std::string& name : claims) {
    ASSIGN_OR_RETURN(const off_t left, Count(turn.directory() + name + kClaims, -1));
    if (left == 0) unlink((turn.directory() + name).c_str());
  }
  return absl::OkStatus();
}

absl::Status Projects::Share(const policy::Access& access, const std::vector<Resolved>& trees,
                             absl::FunctionRef<absl::Status(const Strings&)> record) const {
  const std::string who = access.profile.name + tag_;
  std::vector<Spot> spots;
  for (const Resolved& tree : trees)
    RETURN_IF_ERROR(AddSpots(tree, "uses", access.requester, config_, spots));
  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, access.caller.uid));
  std::set<std::string> writers, names;
  for (const Spot& spot : spots) {
    ASSIGN_OR_RETURN(const std::vector<Mark> marks, MarksOn(spot.directory, turn));
    for (const Mark& mark : marks) {
      const bool asked = spot.verb == "uses" && mark.verb == "asked" && mark.detail == who;
      if (mark.who == who || !(asked || Meets(spot, mark))) continue;
      writers.insert(mark.who);
      names.insert(NameOfProfile(mark.who));
    }
  }
  RETURN_IF_ERROR(record({names.begin(), names.end()}));
  for (const Resolved& tree : trees) {
    for (const std::string& writer : writers)
      RETURN_IF_ERROR(Touch(turn.directory() + MarkName(tree, "accepts", who, writer)));
  }
  return absl::OkStatus();
}

}  // namespace spawnd::broker
