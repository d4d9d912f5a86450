#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace spawnd {

// Where a broker keeps its things unless told otherwise.
struct Places {
  std::string policy;
  std::string socket;
  std::string state_dir;
};

// The per-user broker's, from the XDG variables and their standard defaults. The policy and the
// state directory are empty if they would lie in a home and this user has none.
Places UserPlaces();

// The system broker's. Its socket's path is also that of the socket inside a sandbox.
Places SystemPlaces();

// $HOME, else this user's home in the user database, else "".
std::string HomeDirectory();

// $XDG_RUNTIME_DIR, else /run/user/UID.
std::string RuntimeDirectory();

// `path`, made absolute from the current directory.
absl::StatusOr<std::string> AbsolutePath(const std::string& path);

// The path of another of spawnd's programs: beside this one, or in ../libexec/spawnd.
absl::StatusOr<std::string> FindProgram(const std::string& name);

}  // namespace spawnd
