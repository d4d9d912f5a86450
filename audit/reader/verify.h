#pragma once

#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "audit/reader/logs.h"
#include "audit/writer/chain.h"

namespace spawnd::audit {

struct Flaw {
  std::string file;
  uint64_t line = 0;
  std::string kind;  // As docs/audit.md lists them.
  std::string message;
};

struct Verdict {
  uint64_t first_seq = 0;  // 0 if there is no record.
  Head head;               // Of the last good record.
  uint64_t mended = 0;     // How many `torn` records there are.
  std::optional<Flaw> torn_tail;
  std::optional<Flaw> problem;  // The first.
};

// Checks one chain, and takes the hashes that it finds in it out of `heads`.
absl::StatusOr<Verdict> Verify(const Log& log, std::set<std::string>& heads);

}  // namespace spawnd::audit
