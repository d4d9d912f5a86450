#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace spawnd::cli::doctor {

enum class Level { kOk, kNote, kProblem };

struct Finding {
  Level level;
  std::string check;  // What was examined, in one word. The words are public: see docs/spawnctl.md.
  std::string message;
  std::string fix;  // Every problem has one.
};
using Findings = std::vector<Finding>;

// A problem from one of spawnd's errors, which end with their fix. If it has none, `usual_fix`.
Finding ProblemFrom(std::string check, const absl::Status& error, std::string usual_fix);

// Prints them, and returns the exit code.
int ReportFindings(const Findings& findings, bool json);

}  // namespace spawnd::cli::doctor
