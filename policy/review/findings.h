#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "policy/review/reach.h"
#include "policy/review/review.h"

namespace spawnd::policy {

enum class Level { kLow, kMedium, kHigh, kError };

// "low", "medium", "high" or "error".
const char* NameOf(Level level);

// An error or a risk. None of its text holds a secret.
struct Finding {
  std::string id;
  Level level;
  std::string profile;  // Empty if it is about none.
  std::string file;
  int line;  // 0 if the whole file is at fault.
  int column;
  std::string message;
  std::string fix;
  std::optional<std::string> accepted;  // The profile's reason.
};

// A kind of finding. An id keeps its meaning for ever.
struct Rule {
  const char* id;
  Level level;
  const char* title;
  const char* fix;
};

absl::Span<const Rule> Rules();

// Worst first, with the accepted ones. What several profiles inherit from one line is there once.
std::vector<Finding> FindRisks(const Review& review, const Reach& reach);

// For a policy that does not load.
Finding InvalidPolicy(const Problem& problem);

}  // namespace spawnd::policy
