#pragma once

#include <optional>

#include "absl/time/time.h"
#include "audit/writer/retention.h"
#include "base/daemon/log.h"
#include "base/places.h"

namespace spawnd::broker {

inline constexpr int kExitCannotStart = 2;

struct Flags {
  Places places;  // As given, or the defaults.
  bool system = false;
  Level log_level = Level::kInfo;
  absl::Duration idle_exit = absl::InfiniteDuration();
  audit::Retention retention;
  size_t prepared = 16;
  // Serve only the connections on descriptors 3 and 4, until standard input closes.
  bool is_private = false;
  bool builtin_policy = false;
  bool control = false;  // Descriptor 5 is its control socket, which is listening.
};

// Returns the code to exit with at once, after --help, --version or a usage error.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags);

}  // namespace spawnd::broker
