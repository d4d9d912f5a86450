// A record is an empty file, projects/UID/INODE/BORN,DEVICE,VERB,WHO,DETAIL. It goes by the inode
// and birth time of its directory, which a rename keeps. WHO is a profile and its policy's tag.
//
//   wrote, uses   WHO had it writable, or had credentials there. DETAIL names a file in profiles/
//                 that holds its shared_with and its credentials.
//   wrote-in, uses-in   The same of something below it.
//   asked         WHO was refused because DETAIL ran there.
//   accepts       WHO accepts the writes of DETAIL there.

#include "broker/state/projects.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <set>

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
#include "policy/plan/state/sharing.h"

namespace spawnd::broker {
namespace {

using policy::Resolved;
using policy::Strings;

constexpr size_t kMaxAdmitted = 4096;

// What a spawn does to a directory, because of `project`, which is or lies in that.
struct Spot {
  Resolved directory;
  std::string verb;
  Resolved project;
};

struct Mark {
  std::string name;  // Below projects/UID.
  std::string verb, who, detail;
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
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &info) != 0)
    return {.error = errno};
  const int64_t born = (info.stx_btime.tv_sec * 1'000'000'000) + info.stx_btime.tv_nsec;
  return {.path = path,
          .id = {makedev(info.stx_dev_major, info.stx_dev_minor), info.stx_ino},
          .born = (info.stx_mask & STATX_BTIME) != 0 ? born : 0};
}

absl::Status AddSpots(const Resolved& project, const std::string& verb, const Account& account,
                      const policy::BrokerConfig& config, std::vector<Spot>& spots) {
  spots.push_back({project, verb, project});
  RETURN_IF_ERROR(ActAs(account, config, [&] {
    // Not "/", which is no workspace or grant.
    for (std::string up = Dirname(project.path); up != "/"; up = Dirname(up)) {
      const auto known =
          absl::c_find_if(spots, [&up](const Spot& spot) { return spot.directory.path == up; });
      spots.push_back(
          {known != spots.end() ? known->directory : DirectoryAt(up), verb + "-in", project});
    }
  }));
  for (const Spot& spot : spots) {
    if (!spot.directory.exists()) return absl::ErrnoToStatus(spot.directory.error, project.path);
  }
  return absl::OkStatus();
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
      unlink(path.c_str());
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
  if (spot.verb == "wrote-in") return mark.verb == "uses";
  return mark.verb == "wrote" && spot.project.born <= mark.time;
}

// The version of the records is the time of their lock file, which needs no room on a full disk.
absl::StatusOr<absl::Time> VersionOf(const Turn& turn) {
  struct stat info;
  RETURN_IF_ERROR(Check(fstat(turn.fd(), &info), "cannot examine ", turn.directory()));
  return absl::TimeFromTimespec(info.st_mtim);
}

// Before they change. No broker then trusts what it remembers.
absl::Status NewVersion(const Turn& turn) {
  ASSIGN_OR_RETURN(const absl::Time old, VersionOf(turn));
  const timespec times[] = {{0, UTIME_OMIT}, absl::ToTimespec(old + absl::Seconds(2))};
  return Check(futimens(turn.fd(), times), "cannot write ", turn.directory());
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
      if (allowed) continue;
      ASSIGN_OR_RETURN(std::vector<Mark> near, MarksOn(spot.project, turn));
      near.insert(near.end(), marks.begin(), marks.end());
      const auto accepts = [&](const Mark& one) {
        return one.verb == "accepts" && one.who == holder && one.detail == writer;
      };
      if (absl::c_any_of(near, accepts)) continue;
      if (!writes) return Refusal(holder, writer, spot);
      ASSIGN_OR_RETURN(const bool idle, turn.Reserve(mark.name));
      if (!idle) {
        RETURN_IF_ERROR(Touch(turn.directory() + MarkName(spot.directory, "asked", who, holder)));
        return Refusal(holder, writer, spot);
      }
      // With the new version, this makes that profile look again before it next runs.
      RETURN_IF_ERROR(NewVersion(turn));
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
      ASSIGN_OR_RETURN(const auto now, AccessTo(*writes, access.caller, access.requester));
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
    const std::string where = Printable(holder == who ? spot.project.path : spot.directory.path);
    const std::string name = NameOfProfile(holder);
    return Refuse(reason::kWorkspaceShared, describe(holder),
                  holder == who ? " may not work in " : " is running in ", where,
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
  const std::string& tag;
  const Turn& turn;
  const std::string& who;
  const Strings& credentials;
};

}  // namespace

absl::Status Projects::Enter(const policy::Policy& policy, const policy::SpawnPlan& plan,
                             const policy::Environment& environment, InUse& in_use) {
  const policy::Access& access = plan.access;
  const std::string who = access.profile.name + tag_;
  const Strings credentials = CredentialsOf(access.profile, environment.filed);
  std::vector<Spot> spots;
  for (const Resolved& tree : plan.workspace.trees) {
    if (credentials.empty()) break;
    RETURN_IF_ERROR(AddSpots(tree, "uses", access.requester, config_, spots));
  }
  for (const policy::Mount& mount : plan.mounts) {
    if (mount.kind != policy::Mount::Kind::kBind || !mount.writable || mount.brokers) continue;
    const Resolved top = {
        .path = mount.source, .id = mount.planned.first, .born = mount.planned.second};
    RETURN_IF_ERROR(AddSpots(top, "wrote", access.worker, config_, spots));
  }
  if (spots.empty()) return absl::OkStatus();

  std::string profile = absl::StrJoin(access.profile.workspace.shared_with, " ");
  for (const std::string& each : credentials) absl::StrAppend(&profile, "\n", each);
  const std::string detail = policy::ShortHash(profile);
  Strings names;
  names.reserve(spots.size());
  for (const Spot& spot : spots) names.push_back(MarkName(spot.directory, spot.verb, who, detail));
  const std::string key = policy::ShortHash(policy.hash + absl::StrJoin(names, " "));

  ASSIGN_OR_RETURN(const Turn turn, Turn::Take(config_, access.caller.uid));
  ASSIGN_OR_RETURN(absl::Time version, VersionOf(turn));
  MutexLock lock(mutex_);
  if (admitted_.size() > kMaxAdmitted) admitted_.clear();
  const bool known = admitted_[key] == version;
  lock.Unlock();
  if (!known) {
    const Admission admission = {policy, access, tag_, turn, who, credentials};
    for (const Spot& spot : spots) RETURN_IF_ERROR(admission.Judge(spot));
    const std::string file = turn.directory() + "profiles/" + detail;
    // Without this file, only the policy can vouch for the profile, so a full disk need not refuse
    // it.
    if (ReadFile(file, profile.size()).value_or("?") != profile)
      Overwrite(file, profile).IgnoreError();
    for (const std::string& name : names) {
      if (policy::LocalHost().Resolve(turn.directory() + name).exists()) continue;
      RETURN_IF_ERROR(NewVersion(turn));
      RETURN_IF_ERROR(Touch(turn.directory() + name));
    }
    ASSIGN_OR_RETURN(version, VersionOf(turn));
    const MutexLock again(mutex_);
    admitted_[key] = version;
  }
  for (size_t i = 0; i < spots.size(); ++i) {
    if (spots[i].verb != "wrote-in")
      RETURN_IF_ERROR(in_use.Add(names[i], spots[i].verb == "wrote"));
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
