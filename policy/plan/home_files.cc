#include "policy/plan/home_files.h"

#include "base/paths.h"
#include "base/refusal.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

constexpr size_t kMaxHomeFileBytes = 8 << 20;

absl::StatusOr<std::string> Read(const Resolved& file, absl::string_view key, const Guard& guard) {
  absl::StatusOr<std::string> content = guard.host().Read(file.path, kMaxHomeFileBytes);
  if (content.ok()) return content;
  return Refuse(reason::kSourceUnavailable, guard.who(), " cannot copy ", Printable(file.path),
                " (", key, "): ", content.status().message(),
                ". Name a regular file that it can read.");
}

absl::StatusOr<std::string> KnownHosts(const Access& access, const Guard& guard) {
  constexpr char kKey[] = "ssh_agent.known_hosts";
  Strings files = access.profile.ssh_agent.known_hosts.value_or(Strings());
  if (!access.profile.ssh_agent.known_hosts && !access.worker.home.empty()) {
    std::string usual = JoinPath(access.worker.home, ".ssh/known_hosts");
    if (guard.host().Resolve(usual).is_file()) files.push_back(std::move(usual));
  }
  std::string text;
  for (const std::string& path : files) {
    ASSIGN_OR_RETURN(const Resolved file, guard.Source(path, kKey));
    ASSIGN_OR_RETURN(const std::string content, Read(file, kKey, guard));
    absl::StrAppend(&text, content, content.empty() || content.ends_with('\n') ? "" : "\n");
  }
  return text;
}

}  // namespace

absl::StatusOr<std::vector<Mount>> HomeFiles(const Access& access, const Guard& guard) {
  std::vector<Mount> files;
  const auto add = [&files](std::string target, mode_t mode, std::string content) {
    files.push_back({.kind = Mount::Kind::kFile,
                     .target = std::move(target),
                     .mode = mode,
                     .content = std::move(content)});
  };
  if (access.profile.ssh_agent.mode != SshAgent::Mode::kOff) {
    ASSIGN_OR_RETURN(std::string hosts, KnownHosts(access, guard));
    if (!hosts.empty()) add(JoinPath(access.home, ".ssh/known_hosts"), 0600, std::move(hosts));
  }
  constexpr char kKey[] = "filesystem.home_files";
  for (const Grant& grant : access.profile.filesystem.home_files) {
    ASSIGN_OR_RETURN(const Resolved file, guard.Source(grant.from, kKey));
    RETURN_IF_ERROR(guard.CheckExposure(
        file.path, {.as = "one of its home_files", .fix = "Name a copy that is kept elsewhere."}));
    ASSIGN_OR_RETURN(std::string content, Read(file, kKey, guard));
    add(grant.to, 0600 | (file.mode & S_IXUSR), std::move(content));
  }
  return files;
}

}  // namespace spawnd::policy
