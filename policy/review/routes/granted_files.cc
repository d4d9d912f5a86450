#include "policy/review/routes/granted_files.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/env/variable_names.h"

namespace spawnd::policy {

const Resolved& GrantedFiles::At(const std::string& path) {
  const auto [entry, is_new] = resolved_.try_emplace(path);
  if (is_new) entry->second = review_.host().Resolve(path);
  return entry->second;
}

// The broker refuses a spawn that would get a protected path.
bool GrantedFiles::IsKeptFrom(const Access& access, const std::string& path, bool copy) {
  const Host& host = review_.host();
  const std::string& home = access.worker.home;
  const ProtectedPaths& survey =
      surveys_.try_emplace(home, review_.policy(), review_.config(), home, Views{host, host, host})
          .first->second;
  return absl::c_any_of(survey.Overlapping(path), [&](const ProtectedPaths::Entry* entry) {
    return IsWithin(path, entry->path) && !entry->readable && !(copy && entry->lends_files);
  });
}

// As a name in an env file, an .npmrc or AWS's credentials would be written.
bool GrantedFiles::Mentions(const std::string& file) {
  if (!IsVariableName(secret_) || !IsCredentialName(secret_)) return false;
  const auto [entry, is_new] = mentions_.try_emplace(file);
  if (!is_new) return entry->second;
  const absl::StatusOr<UniqueFd> fd =
      review_.offline() ? absl::UnavailableError("offline") : OpenRegularFile(file);
  const absl::StatusOr<Secret> text = fd.ok() ? ReadSecret(fd->get(), 8 << 20) : fd.status();
  if (!text.ok()) {
    // Offline, no file is looked into.
    if (!review_.offline())
      review_.Skip(absl::StrCat("copied file ", Printable(file), ": ", text.status().message()));
    return false;
  }
  for (const absl::string_view word :
       absl::StrSplit(text->Reveal(), absl::ByAnyChar(" \t\r\n=:\"'{},"))) {
    entry->second = entry->second || absl::EqualsIgnoreCase(word, secret_);
  }
  return entry->second;
}

std::optional<Holding> GrantedFiles::Find(const Access& access, const std::string& path) {
  const Profile& profile = access.profile;
  const auto found = [](const std::string& file, const char* key, bool possibly) {
    return Holding{Holding::Kind::kFile, file, "file:" + file, file, key, possibly};
  };
  for (const Grant& copy : profile.filesystem.home_files) {
    const std::string& source = At(copy.from).path;
    const bool named = source == path || copy.to == JoinPath(access.home, secret_) ||
                       (secret_.starts_with('/') && IsWithin(source, path));
    if ((named || Mentions(source)) && !IsKeptFrom(access, source, /*copy=*/true))
      return found(source, "filesystem.home_files", !named);
  }
  // Any other word would be a path below the policy's directory.
  if (!secret_.starts_with('/') && !secret_.starts_with('~') &&
      (review_.offline() || !At(path).exists())) {
    return std::nullopt;
  }
  const auto holds = [&](const std::string& place) { return IsWithin(path, At(place).path); };
  const auto grants = [&](const Grant& grant) { return holds(grant.from); };
  const bool in_roots = absl::c_any_of(profile.workspace.roots, holds);
  const char* key = absl::c_any_of(profile.filesystem.read, grants)    ? "filesystem.read"
                    : absl::c_any_of(profile.filesystem.write, grants) ? "filesystem.write"
                    : absl::c_any_of(profile.env.path, holds)          ? "env.path"
                                                                       : nullptr;
  if ((key == nullptr && !in_roots) || absl::c_any_of(profile.filesystem.hide, holds) ||
      IsKeptFrom(access, path, /*copy=*/false)) {
    return std::nullopt;
  }
  // What a workspace hides depends on the project.
  return found(path, key == nullptr ? "workspace.roots" : key, key == nullptr);
}

}  // namespace spawnd::policy
