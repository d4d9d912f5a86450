#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/ipc/process.h"

// spawnd's own programs, as they were when this process started. The helpers' frames are private to
// one build, so a broker goes on with its own after an upgrade has replaced their files.
namespace spawnd {

// Opens each. Call it once, before there are threads, or workers that might plant another.
absl::Status HoldPrograms(const std::vector<std::string>& paths);

// Where the held program with this name was.
absl::StatusOr<std::string> ProgramPath(const std::string& name);

// Process::Start, but if the path is that of a held program, it is that one which runs.
absl::StatusOr<Process> StartProgram(ProcessOptions options);

// The held program's bytes if `path` no longer leads to it, or else "". The kernel mounts no file
// that has lost its name, so a sandbox needs a copy.
absl::StatusOr<std::string> CopyIfReplaced(const std::string& path);

// How long ago other files took the place of held programs, if any has. Zero while dpkg has more to
// put in place.
std::optional<absl::Duration> TimeSinceUpgrade();

}  // namespace spawnd
