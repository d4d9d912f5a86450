#include "broker/secrets/logins.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "policy/plan/state/names.h"

namespace spawnd::broker {
namespace {

std::string LoginsOf(const policy::BrokerConfig& config, uid_t caller) {
  return absl::StrCat(config.state_dir, "/logins/", caller);
}

}  // namespace

absl::StatusOr<UniqueFd> OpenLogin(const policy::BrokerConfig& config, const policy::Access& access,
                                   const std::string& name) {
  const std::string directory = LoginsOf(config, access.caller.uid);
  RETURN_IF_ERROR(MakeDirectories(directory, 0700));
  return OpenNoLinks(AT_FDCWD,
                     absl::StrCat(directory, "/", access.profile.name, policy::PolicyTag(config),
                                  ".", absl::StripPrefix(name, policy::kLoginPrefix)),
                     O_RDWR | O_CREAT, 0600);
}

absl::StatusOr<std::vector<StoredLogin>> ListLogins(const policy::BrokerConfig& config,
                                                    uid_t caller) {
  const std::string directory = LoginsOf(config, caller);
  const absl::StatusOr<policy::Strings> names = policy::LocalHost().List(directory);
  if (!absl::IsNotFound(names.status())) RETURN_IF_ERROR(names.status());
  std::vector<StoredLogin> logins;
  for (const std::string& name : names.value_or(policy::Strings())) {
    const policy::Strings parts = absl::StrSplit(name, policy::PolicyTag(config) + ".");
    const std::string path = absl::StrCat(directory, "/", name);
    const absl::StatusOr<UniqueFd> file = OpenRegularFile(path);
    if (parts.size() != 2 || absl::IsNotFound(file.status())) continue;
    RETURN_IF_ERROR(file.status());
    struct stat info;
    // Room for the first tokens is reserved with spaces.
    if (char first = 0;
        read(file->get(), &first, 1) == 1 && first != ' ' && fstat(file->get(), &info) == 0)
      logins.push_back({parts[0], parts[1], path, absl::TimeFromTimespec(info.st_mtim)});
  }
  return logins;
}

// It takes no lock, which a proxy could hold for ever. Each looks before every use for a file that
// has lost its name.
absl::Status ForgetLogin(const StoredLogin& login) {
  return Check(unlink(login.path.c_str()), "cannot remove ", login.path);
}

absl::Status SetLoginsAside(const policy::BrokerConfig& config, const policy::Policy& policy,
                            uid_t caller) {
  ASSIGN_OR_RETURN(const std::vector<StoredLogin> logins, ListLogins(config, caller));
  absl::Status status;
  for (const StoredLogin& login : logins) {
    if (policy.profiles.contains(login.profile) || absl::StrContains(login.name, '@')) continue;
    const std::string to = absl::StrCat(login.path, "@", absl::ToUnixNanos(login.time));
    status.Update(
        Check(rename(login.path.c_str(), to.c_str()), "cannot set ", login.path, " aside"));
  }
  return status;
}

}  // namespace spawnd::broker
