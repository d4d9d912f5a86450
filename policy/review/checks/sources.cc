#include <cstring>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/refusal.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/plan/backends/backend.h"
#include "policy/review/checks/checks.h"

namespace spawnd::policy {
namespace {

// The key that a refusal names, or "".
std::string KeyIn(absl::string_view message, const Profile& profile) {
  for (const Key& key : Keys()) {
    const bool names_files = key.paths.is_source() || (key.paths.kind >= PathRole::kReadable &&
                                                       key.paths.kind <= PathRole::kCopied);
    if ((names_files || key.name == "syscalls.allow") && absl::StrContains(message, key.name)) {
      return std::string(key.name);
    }
  }
  for (const auto& [name, secret] : profile.secrets) {
    if (absl::StrContains(message, secret.Table(name) + " ")) return secret.Table(name);
  }
  return "";
}

// Whether the policy is at fault, and not what this machine lacks.
bool IsLasting(const absl::Status& refusal) {
  const std::string why = ReasonOf(refusal);
  return why == reason::kProtectedPath.name || why == reason::kUnsafePath.name ||
         why == reason::kCannotEnforce.name ||
         (why == reason::kSourceUnavailable.name &&
          absl::StrContains(refusal.message(), " cannot use "));
}

std::string HostPathOf(const std::string& path) { return path; }
std::string HostPathOf(const Grant& grant) { return grant.from; }
bool IsOptional(const std::string&) { return false; }
bool IsOptional(const Grant& grant) { return grant.optional; }

class SourceChecks {
 public:
  SourceChecks(const Review& review, Findings& findings) : review_(review), findings_(findings) {}

  void Check(const Access& access) {
    // A plan stops at the first source that is missing, so this one has only those that are here.
    Access present = access;
    Profile& rest = present.profile;
    for (const Slot& slot : SlotsOf(rest)) Prune(access, slot);
    std::erase_if(rest.secrets, [&](const auto& secret) {
      return !secret.second.token_url && !secret.second.from_caller &&
             !LookAtSecret(access, secret.second.Table(secret.first), secret.second);
    });
    // Each of those is a finding already.
    if (!UnenforceableKeys(access.profile, review_.config().system).empty()) return;

    absl::Status refusal = review_.offline() ? absl::OkStatus() : review_.Plan(present).status();
    if (!refusal.ok() && !IsLasting(refusal)) {
      review_.Skip(absl::StrCat("a plan on this machine: ", refusal.message()));
    }
    const bool partial = review_.offline() || !refusal.ok() ||
                         rest.filesystem != access.profile.filesystem ||
                         rest.env.path != access.profile.env.path;
    if (partial && !IsLasting(refusal)) refusal = review_.ImaginedPlan(access).status();
    if (!IsLasting(refusal)) return;
    const std::string message(refusal.message());
    const std::string subject = absl::StrReplaceAll(message, {{Who(rest), ""}});
    if (findings_.IsIdle(rest)) return;
    // One that names no profile is the same for all.
    if (subject == message && !reported_.insert(message).second) return;
    findings_.Add("refused-profile", access.profile, KeyIn(message, access.profile), subject,
                  message);
  }

 private:
  // Each is checked like the one before it, and more.
  enum Use { kGrant, kTrusted, kSecret, kEnvFile };

  // Takes the paths that are not here out of a list of sources or grants, in a copy of the profile.
  void Prune(const Access& access, const Slot& slot) {
    const PathRole& role = slot.key.paths;
    if (role.kind < PathRole::kReadable || !slot.secret.empty()) return;
    const auto prune = [&](const auto& list, Use use) {
      std::erase_if(const_cast<std::remove_cvref_t<decltype(list)>&>(list), [&](const auto& entry) {
        if (IsOptional(entry) && review_.host().Resolve(HostPathOf(entry)).absent()) return true;
        return !Look(access, slot.Name(), HostPathOf(entry), use);
      });
    };
    const Field value = slot.Get();
    if (const auto* paths = std::get_if<const Strings*>(&value)) {
      prune(**paths, role.kind == PathRole::kEnvFile   ? kEnvFile
                     : role.kind == PathRole::kSecret  ? kSecret
                     : role.kind == PathRole::kTrusted ? kTrusted
                                                       : kGrant);
    } else if (const auto* grants = std::get_if<const std::vector<Grant>*>(&value)) {
      prune(**grants, kGrant);
    } else if (std::holds_alternative<const SshAgent*>(value) && slot.InForce()) {
      prune(slot.profile.ssh_agent.key_files, kGrant);
    }
  }

  bool LookAtSecret(const Access& access, const std::string& key, const SecretSource& secret) {
    if (!secret.credential.empty()) {
      review_.Skip(absl::StrCat("credential ", secret.credential, ": only the broker has it"));
      return false;
    }
    if (secret.command.empty()) return Look(access, key, secret.file, kSecret);
    review_.Skip(absl::StrCat("secret command ", Printable(secret.command[0]), ": not run"));
    // Only the broker can find a bare name in its PATH.
    return secret.command[0].starts_with('/') && Look(access, key, secret.command[0], kTrusted);
  }

  // Whether `path` is here.
  bool Look(const Access& access, const std::string& key, const std::string& path, Use use) {
    const auto skip = [&](absl::string_view why) {
      // In Review's words, so that each is listed once.
      const char* kind = use == kEnvFile           ? "env file "
                         : use == kSecret          ? "secret file "
                         : key == "ssh_agent.keys" ? "key file "
                                                   : "path ";
      review_.Skip(absl::StrCat(kind, Printable(path), ": ", why));
      return false;
    };
    if (review_.offline()) return skip("offline");
    const Profile& profile = access.profile;
    const Resolved file = review_.host().Resolve(path);
    if (!file.exists()) {
      if (!file.absent()) return skip(strerror(file.error));
      const std::string& home = access.worker.home;
      if (!home.empty() && IsWithin(path, home) && !review_.host().Resolve(home).exists()) {
        return skip("its home is not here. Name a caller with --as");
      }
      findings_.Add("missing-source", profile, key, path,
                    absl::StrCat(Who(profile), " needs ", path,
                                 ", and its spawns are refused while that is missing."));
      return false;
    }
    if (use >= kSecret && (file.mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) != 0) {
      findings_.Add("loose-secret-file", profile, key, path,
                    absl::StrFormat("%s has secrets in %s, whose mode %04o lets other users in.",
                                    Who(profile), path, file.mode & ALLPERMS));
    }
    if (use >= kTrusted && review_.config().system && owned_.insert(path).second) CheckOwner(path);
    return true;
  }

  void CheckOwner(const std::string& path) {
    const absl::Status verdict = CheckOnlyRootCanChange(path);
    if (verdict.ok()) return;
    const absl::string_view why = absl::StripPrefix(verdict.message(), Printable(path) + ": ");
    findings_.Add("untrusted-source",
                  {.file = path,
                   .message = absl::StrCat("a system broker refuses this secret source: ", why)});
  }

  const Review& review_;
  Findings& findings_;
  std::set<std::string> owned_;
  std::set<std::string> reported_;
};

}  // namespace

void CheckSources(const Review& review, Findings& findings) {
  SourceChecks checks(review, findings);
  for (const auto& [name, access] : review.profiles()) checks.Check(access);
}

}  // namespace spawnd::policy
