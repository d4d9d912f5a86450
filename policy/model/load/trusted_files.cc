#include "policy/model/load/trusted_files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/xattr.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/accounts.h"
#include "base/files.h"
#include "base/links.h"
#include "base/paths.h"
#include "base/status.h"
#include "base/text.h"

namespace spawnd::policy {
namespace {

constexpr char kWildcards[] = "*?[";

// Whether `uid` is how this user namespace shows the users that it does not map, such as root.
bool IsUnmapped(uid_t uid) {
  const absl::StatusOr<std::string> map = ReadFile("/proc/self/uid_map", 1 << 16);
  const absl::StatusOr<std::string> overflow = ReadFile("/proc/sys/kernel/overflowuid", 64);
  if (!map.ok() || !overflow.ok()) return false;
  const Strings fields = absl::StrSplit(*map, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  return fields != Strings{"0", "0", "4294967295"} &&
         absl::StripAsciiWhitespace(*overflow) == absl::StrCat(uid);
}

// With an access list, the group's bits are the most that any listed user or group may do.
bool HasAccessList(const std::string& path) {
  return getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
}

}  // namespace

std::optional<std::string> TrustedFiles::Read(const std::string& path) {
  if (too_large_) return std::nullopt;
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  struct stat info;
  if (!fd.valid() || fstat(fd.get(), &info) != 0) {
    return Fail(path, std::string(ErrnoError("cannot open this policy file").message()));
  }
  if (!S_ISREG(info.st_mode)) return Fail(path, "not a regular file; name a TOML file");
  CheckWayTo(path);
  CheckWriters(path, info);
  absl::StatusOr<std::string> text = ReadAll(fd.get(), bytes_left_);
  too_large_ = absl::IsOutOfRange(text.status());
  if (too_large_) return Fail(path, "the policy, with its includes, is past the limit of 8 MiB");
  if (!text.ok()) return Fail(path, std::string(text.status().message()));
  bytes_left_ -= text->size();
  return *std::move(text);
}

void TrustedFiles::Check(const std::string& path) {
  const std::optional<std::string> end = CheckWayTo(path);
  if (!end) return;
  struct stat info;
  if (lstat(end->c_str(), &info) != 0) {
    Fail(*end, std::string(ErrnoError("cannot examine it").message()));
  } else if (!S_ISDIR(info.st_mode)) {
    CheckWriters(*end, info);
  } else if ((info.st_mode & S_ISVTX) != 0 && OthersCanWrite(*end, info)) {
    Fail(*end, absl::StrCat("other users can add files to it, and so change ", subject_,
                            "; use another directory"));
  }
}

Strings TrustedFiles::Match(const std::string& pattern, size_t literal) {
  const size_t wildcard = pattern.find_first_of(kWildcards, literal);
  if (wildcard == std::string::npos) return {pattern};
  const size_t start = pattern.rfind('/', wildcard) + 1;
  Strings paths = {pattern.substr(0, start)};
  for (const std::string& step :
       Strings(absl::StrSplit(pattern.substr(start), '/', absl::SkipEmpty()))) {
    Strings next;
    for (const std::string& directory : paths) {
      for (std::string& path : MatchStep(directory, step)) next.push_back(std::move(path));
    }
    paths = std::move(next);
  }
  return paths;
}

Strings TrustedFiles::MatchStep(const std::string& directory, const std::string& step) {
  // Even if it is empty or missing: whoever can write there can take files out of the policy.
  CheckWayTo(directory);
  const UniqueFd fd(open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid() && (errno == ENOENT || errno == ENOTDIR)) return {};
  const absl::StatusOr<Strings> names =
      fd.valid() ? ListDirectory(fd.get()) : ErrnoError("cannot open it");
  if (!names.ok()) {
    Fail(directory, absl::StrCat("cannot list this include directory: ", names.status().message()));
    return {};
  }
  Strings paths;
  for (const std::string& name : *names) {
    if (fnmatch(step.c_str(), name.c_str(), FNM_PERIOD) == 0) {
      paths.push_back(JoinPath(directory, name));
    }
  }
  return paths;
}

// Follows `path` as the kernel does, and checks each directory and link on the way. Returns the
// last thing that exists there, or nothing if the way cannot be followed.
std::optional<std::string> TrustedFiles::CheckWayTo(const std::string& path) {
  const auto check = [this](const std::string& step, const std::string&) {
    struct stat info;
    if (lstat(step.c_str(), &info) != 0) {
      Fail(step, std::string(ErrnoError("cannot examine it").message()));
    } else if ((S_ISDIR(info.st_mode) || S_ISLNK(info.st_mode)) && checked_.insert(step).second) {
      CheckWriters(step, info);
    }
  };
  check("/", "");
  const Way way = FollowLinks(path, check);
  if (way.error == 0) return way.path;
  if (way.error == ENOENT || way.error == ENOTDIR) return Dirname(way.failed_step);
  if (way.error == ELOOP) return Fail(path, "too many symbolic links; remove the loop");
  return Fail(way.failed_step,
              std::string(absl::ErrnoToStatus(way.error, "cannot examine it").message()));
}

void TrustedFiles::CheckWriters(const std::string& path, const struct stat& info) {
  if (trusting_) return;
  const bool is_link = S_ISLNK(info.st_mode);
  if (info.st_uid != owner_ && info.st_uid != 0 &&
      !((is_link || S_ISDIR(info.st_mode) || unmapped_files_) && IsUnmapped(info.st_uid))) {
    Fail(path, absl::StrCat("belongs to uid ", info.st_uid, ", who could change ", subject_,
                            "; move ", subject_, ", or run: chown ", is_link ? "-h " : "", owner_,
                            " ", Printable(path)));
  }
  // In a sticky directory others can add entries, which are checked in turn, but replace none.
  if (is_link || (S_ISDIR(info.st_mode) && (info.st_mode & S_ISVTX) != 0)) return;
  if (OthersCanWrite(path, info)) {
    Fail(path, absl::StrCat("other users can write to it, and so change ", subject_,
                            "; run: chmod go-w ", Printable(path)));
  }
}

bool TrustedFiles::OthersCanWrite(const std::string& path, const struct stat& info) {
  return (info.st_mode & S_IWOTH) != 0 ||
         ((info.st_mode & S_IWGRP) != 0 && (!IsPrivateGroup(info) || HasAccessList(path)));
}

bool TrustedFiles::IsPrivateGroup(const struct stat& info) {
  const auto [entry, is_new] = private_groups_.try_emplace({info.st_uid, info.st_gid});
  if (is_new) entry->second = spawnd::IsPrivateGroup(info.st_uid, info.st_gid);
  return entry->second;
}

std::nullopt_t TrustedFiles::Fail(const std::string& path, std::string message) {
  problems_.push_back({.file = path, .message = std::move(message)});
  return std::nullopt;
}

}  // namespace spawnd::policy
