#pragma once

#include <string>

#include "absl/strings/str_cat.h"

// Diagnostics, on standard error. The record of what callers did is the audit log.
namespace spawnd {

enum class Level { kDebug, kInfo, kWarning, kError };

void StartLogging(Level least);

// Whether standard error is systemd's journal.
bool ToJournal();

// Why the broker is exiting, as a command would say it.
void LogFailure(absl::string_view message);

// Control characters are escaped, so a caller's text cannot forge a line.
void LogLine(Level level, const std::string& line);

template <typename... Parts>
void Log(Level level, const Parts&... parts) {
  LogLine(level, absl::StrCat(parts...));
}

}  // namespace spawnd
