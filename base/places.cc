#include "base/places.h"

#include <fcntl.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "base/accounts.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd {
namespace {

// The XDG specification has relative values ignored.
std::string DirectoryFromEnvironment(const char* name) {
  const char* value = getenv(name);
  return value != nullptr && value[0] == '/' ? NormalizePath(value) : "";
}

std::string XdgPath(const char* variable, const char* below_home, const char* name) {
  if (const std::string dir = DirectoryFromEnvironment(variable); !dir.empty()) {
    return JoinPath(dir, name);
  }
  const std::string home = HomeDirectory();
  return home.empty() ? "" : JoinPath(JoinPath(home, below_home), name);
}

}  // namespace

Places UserPlaces() {
  return {.policy = XdgPath("XDG_CONFIG_HOME", ".config", "spawnd/policy.toml"),
          .socket = JoinPath(RuntimeDirectory(), "spawnd/broker.sock"),
          .state_dir = XdgPath("XDG_STATE_HOME", ".local/state", "spawnd")};
}

Places SystemPlaces() {
  return {.policy = "/etc/spawnd/policy.toml",
          .socket = "/run/spawnd/broker.sock",
          .state_dir = "/var/lib/spawnd"};
}

std::string HomeDirectory() {
  if (std::string home = DirectoryFromEnvironment("HOME"); !home.empty()) return home;
  return LookUpAccount(geteuid(), getegid()).home;
}

std::string RuntimeDirectory() {
  const std::string dir = DirectoryFromEnvironment("XDG_RUNTIME_DIR");
  return dir.empty() ? absl::StrCat("/run/user/", geteuid()) : dir;
}

absl::StatusOr<std::string> AbsolutePath(const std::string& path) {
  if (path.starts_with('/')) return path;
  char cwd[PATH_MAX];
  if (getcwd(cwd, sizeof(cwd)) == nullptr) return ErrnoError("cannot find the current directory");
  return JoinPath(cwd, path);
}

absl::StatusOr<std::string> FindProgram(const std::string& name) {
  ASSIGN_OR_RETURN(const std::string self, ReadLink(AT_FDCWD, "/proc/self/exe"));
  const std::string dir = Dirname(self);
  for (const std::string& place : {dir, JoinPath(Dirname(dir), "libexec/spawnd")}) {
    std::string path = JoinPath(place, name);
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return absl::NotFoundError(
      absl::StrCat("cannot find ", name, " in ", dir, ". Build or install all of spawnd."));
}

}  // namespace spawnd
