#include "policy/plan/access.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/keys/key.h"
#include "policy/plan/narrow/restriction.h"
#include "policy/plan/state/names.h"

namespace spawnd::policy {
namespace {

constexpr char kNotGrantedPayload[] = "spawnd-not-granted";

absl::StatusOr<Account> Requester(const Caller& caller, const BrokerConfig& broker,
                                  AccountLookup look_up) {
  if (!broker.system) return broker.owner;
  if (caller.parent != nullptr) return caller.parent->access.worker;
  Account account = look_up(caller.uid, caller.gid);
  // With no home known, the keys in it would not be protected.
  if (account.name.empty()) {
    return Refuse(reason::kLimitExceeded, "the broker cannot look up uid ", caller.uid,
                  ": it has too many open files or too little memory. Wait for spawns to end.");
  }
  account.groups = caller.groups;
  return account;
}

absl::Status MakePathsAbsolute(Access& access) {
  for (const Slot& slot : SlotsOf(access.profile)) {
    for (const std::string* path : slot.Paths()) {
      if (!IsWithin(*path, "~")) continue;
      if (access.worker.home.empty()) {
        return Refuse(reason::kSourceUnavailable, "profile ", Quoted(access.profile.name), " uses ",
                      *path, ", but uid ", access.worker.uid,
                      " has no home directory. Write the path in full.");
      }
      // It points into `access`, which is not const.
      const_cast<std::string&>(*path) = ExpandHome(*path, access.worker.home);
    }
  }
  Filesystem& filesystem = access.profile.filesystem;
  for (auto* grants : {&filesystem.read, &filesystem.write, &filesystem.home_files}) {
    for (Grant& grant : *grants) {
      grant.to = grant.to.empty() ? grant.from : NormalizePath(JoinPath(access.home, grant.to));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Access> Authorize(const Policy& policy, const Caller& caller,
                                 const std::string& profile, const BrokerConfig& broker,
                                 AccountLookup look_up) {
  RETURN_IF_ERROR(CheckCaller(policy, caller, broker));
  if (profile.empty()) {
    return Refuse(reason::kUnknownProfile,
                  "the profile's name is empty, and there is no default profile. Name one of "
                  "those that `spawnctl profiles` lists.");
  }
  const auto found = policy.profiles.find(profile);
  if (found == policy.profiles.end() || !MayUse(policy, caller, profile, broker)) {
    absl::Status unknown = Refuse(reason::kUnknownProfile, "unknown profile ", Quoted(profile),
                                  ". Name one of those that `spawnctl profiles` lists.");
    if (found != policy.profiles.end()) unknown.SetPayload(kNotGrantedPayload, absl::Cord());
    return unknown;
  }
  ASSIGN_OR_RETURN(Account requester, Requester(caller, broker, look_up));
  return AccessTo(found->second, caller, std::move(requester));
}

absl::StatusOr<Access> AccessTo(const Profile& profile, const Caller& caller, Account requester) {
  Access access = {.caller = caller,
                   .requester = std::move(requester),
                   .home = JoinPath("/home", profile.name),
                   .profile = profile};
  access.worker = access.profile.run_as.value_or(access.requester);
  RETURN_IF_ERROR(MakePathsAbsolute(access));
  if (caller.parent != nullptr) access.restriction = caller.parent->access.restriction;
  Narrow(access);
  return access;
}

std::string TrueReason(const absl::Status& refusal) {
  if (refusal.GetPayload(kNotGrantedPayload).has_value()) return "PROFILE_NOT_GRANTED";
  const std::string why = ReasonOf(refusal);
  return why.empty() ? std::string(reason::kInternal.name) : why;
}

std::string SecretId(const Profile& profile, const std::string& name) {
  const auto found = profile.secrets.find(name);
  if (found == profile.secrets.end()) return "env:" + absl::StrJoin(profile.env.files, ",");
  const SecretSource& secret = found->second;
  if (!secret.id.empty()) return secret.id;
  if (secret.from_caller) return "caller:" + name;
  if (secret.command.size() < 2) return SourceOf(secret);
  // A hash of any other command's words would confirm a guess at a password among them.
  const std::string text =
      NamesAnEntry(secret) ? absl::StrJoin(secret.command, "\n") : profile.name + "\t" + name;
  return absl::StrCat(SourceOf(secret), "#", ShortHash(secret.directory + "\n" + text));
}

std::string ExpandHome(const std::string& path, const std::string& home) {
  return !home.empty() && IsWithin(path, "~") ? Rebase(path, "~", home) : path;
}

}  // namespace spawnd::policy
