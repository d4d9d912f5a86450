#pragma once

#include "policy/model/policy.h"

// The table of backends. Code asks a row what it needs to know, and does not test a backend's type.
// Which keys each backend can enforce is a column of the table of keys.
namespace spawnd::policy {

struct BackendRow {
  Backend::Type type;
  const char* name;  // As backend.type has it.
  // spawnd's launcher builds its sandboxes from this machine's files. Its plans depend only on what
  // a Host shows, so they can be remembered, and their sandboxes prepared.
  bool uses_launcher;
  // Its root is an image, in which an engine makes the plan's mounts.
  bool has_image;
  // Its commands have another machine's network, home and files, and spawnd confines none of them.
  bool remote;
  // The broker logs in to an account there, with a key.
  bool logs_in;
  const char* not_found_hint;  // The fix for a program that is not found.
};

// In the order of Backend::Type.
inline constexpr BackendRow kBackends[] = {
    {.type = Backend::Type::kLocal,
     .name = "local",
     .uses_launcher = true,
     .has_image = false,
     .remote = false,
     .logs_in = false,
     .not_found_hint =
         "If it is installed outside /usr, grant it with env.path or filesystem.read."},
    {.type = Backend::Type::kSsh,
     .name = "ssh",
     .uses_launcher = false,
     .has_image = false,
     .remote = true,
     .logs_in = true,
     .not_found_hint = "Install it there, or give its directory in the PATH of env.set."},
    {.type = Backend::Type::kContainer,
     .name = "container",
     .uses_launcher = false,
     .has_image = true,
     .remote = false,
     .logs_in = false,
     .not_found_hint = "Install it there, or give its directory in the PATH of env.set."},
};

inline const BackendRow& BackendOf(const Profile& profile) {
  return kBackends[static_cast<size_t>(profile.backend.type)];
}

}  // namespace spawnd::policy
