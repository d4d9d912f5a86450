#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "audit/reader/skim.h"
#include "audit/writer/record.h"

// What a search of some times must know of all the others.
namespace spawnd::audit {

// One that began before a span, and may have had a process left when that began.
struct EarlierSpawn {
  std::string time;
  const std::string* path = nullptr;  // Points into the logs.
  uint64_t offset = 0;
  bool running = true;  // If not, its named sandbox had outlived it.
};

// Skims all of `logs`, and returns such spawns, oldest first. `learn` gets each `policy` record,
// and at least one spawn with each set of secrets and keys. `skip` is told what cannot be read in
// the files that `span` does not touch: the search itself meets the rest.
std::vector<EarlierSpawn> Survey(
    const std::vector<Log>& logs, const Span& span,
    absl::FunctionRef<void(const std::string& path, const Record&)> learn,
    absl::FunctionRef<void(absl::string_view why)> skip);

}  // namespace spawnd::audit
