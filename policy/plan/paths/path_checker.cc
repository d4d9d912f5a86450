#include "policy/plan/paths/path_checker.h"

#include <cstring>

#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::policy {

PathChecker::PathChecker(const Access& access, const BrokerConfig& broker,
                         const ProtectedPaths& protected_paths, const Views& views,
                         const std::string& caller_agent)
    : access_(access),
      broker_(broker),
      protected_paths_(protected_paths),
      views_(views),
      who_(absl::StrCat("profile ", Quoted(access.profile.name))) {
  if (caller_agent.empty()) return;
  caller_agent_ = {.path = views.caller.Resolve(caller_agent).path, .holds = "your ssh-agent"};
}

absl::Status PathChecker::CheckLinks(const Resolved& resolved, absl::string_view key) const {
  const Resolved::Link* link = protected_paths_.PlantedLink(resolved);
  if (link == nullptr) return absl::OkStatus();
  return Refuse(reason::kUnsafePath, who_, " reaches its ", key, " through the symbolic link ",
                Printable(link->path),
                ", in a directory where workers can write. Name the real path instead.");
}

absl::Status PathChecker::CheckPolicyLinks(const Resolved& resolved, absl::string_view key) const {
  for (const Resolved::Link& link : resolved.links) {
    if (broker_.system && link.owner != 0 && link.owner != access_.worker.uid) {
      return Refuse(reason::kUnsafePath, who_, " reaches its ", key, " through the symbolic link ",
                    Printable(link.path), ", which another user made. Name the real path instead.");
    }
  }
  return CheckLinks(resolved, key);
}

absl::StatusOr<Resolved> PathChecker::Source(const std::string& path, absl::string_view key,
                                             const Host& view) const {
  Resolved resolved = view.Resolve(path);
  RETURN_IF_ERROR(CheckPolicyLinks(resolved, key));
  if (resolved.exists()) return resolved;
  return Refuse(reason::kSourceUnavailable, who_, " needs ", Printable(path), " (", key,
                "): ", strerror(resolved.error), ". ",
                resolved.absent() ? "Create it" : "Make it reachable", ", or correct the policy.");
}

absl::StatusOr<std::string> PathChecker::Read(const Resolved& file, absl::string_view key) const {
  constexpr size_t kMaxCopiedBytes = 8 << 20;
  // The broker may read its own entries there, whoever's rights it has taken.
  if (IsWithin(file.path, "/proc"))
    return CheckExposure(file.path, {.as = key, .fix = "Name a plain file."});
  absl::StatusOr<std::string> content = host().Read(file.path, kMaxCopiedBytes);
  if (content.ok()) return content;
  return Refuse(reason::kSourceUnavailable, who_, " cannot copy ", Printable(file.path), " (", key,
                "): ", content.status().message(), ". Name a regular file that it can read.");
}

absl::Status PathChecker::CheckExposure(const std::string& path, const Use& use) const {
  const char* other_fix = "";
  const auto refuse = [&](const auto&... why) {
    return Refuse(reason::kProtectedPath, who_, " may not use ", Printable(path), " as ", use.as,
                  ": ", why..., ". ", use.fix, other_fix);
  };
  if (IsWithin(path, "/proc") || (use.writable && IsWithin(path, "/sys"))) {
    return refuse("it controls the host's processes");
  }
  std::vector<const ProtectedPaths::Entry*> entries = protected_paths_.Overlapping(path);
  if (IsWithin(caller_agent_.path, path)) entries.push_back(&caller_agent_);
  for (const ProtectedPaths::Entry* entry : entries) {
    if ((entry->readable && !use.writable) || (entry->lends_files && use.copy)) continue;
    // Any other profile that uses the file has an entry of its own.
    if (use.workspace && entry->env_file_of == access_.profile.name) continue;
    other_fix = entry->fix;
    if (entry->path == path) return refuse("it holds ", entry->holds);
    return refuse(IsWithin(path, entry->path) ? "it lies inside " : "it contains ",
                  Printable(entry->path), ", which holds ", entry->holds);
  }
  return absl::OkStatus();
}

absl::Status PathChecker::CheckBase() const {
  for (const ProtectedPaths::Entry& entry : protected_paths_.in_base()) {
    const std::string base = IsWithin(entry.path, "/etc") ? "/etc" : "/usr";
    const bool public_only = access_.worker.uid == 0 && base == "/etc";
    const bool owned = entry.mode != 0 && entry.owner == access_.worker.uid && !public_only;
    if (!owned && (entry.mode & (S_IRWXG | S_IRWXO)) == 0) continue;
    return Refuse(reason::kProtectedPath, "every sandbox sees ", base, ", and ",
                  Printable(entry.path), " holds ", entry.holds,
                  ". Move it to /etc/spawnd, or out of /usr and /etc.");
  }
  return absl::OkStatus();
}

}  // namespace spawnd::policy
