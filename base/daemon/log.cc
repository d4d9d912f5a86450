#include "base/daemon/log.h"

#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/text.h"

namespace spawnd {
namespace {

Level least_logged = Level::kInfo;

}  // namespace

// The variable alone could have been inherited by a process whose standard error goes elsewhere.
bool ToJournal() {
  static const bool journal = [] {
    const char* stream = getenv("JOURNAL_STREAM");
    struct stat info;
    return stream != nullptr && fstat(STDERR_FILENO, &info) == 0 &&
           absl::StrCat(info.st_dev, ":", info.st_ino) == stream;
  }();
  return journal;
}

void StartLogging(Level least) { least_logged = least; }

void LogFailure(absl::string_view message) {
  for (const absl::string_view line : absl::StrSplit(message, '\n')) {
    fprintf(stderr, "%s%s\n", ToJournal() ? "<3>" : "spawnd: ", Printable(line).c_str());
  }
}

void LogLine(Level level, const std::string& line) {
  if (level < least_logged) return;
  constexpr int kPriorities[] = {LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERR};
  constexpr const char* kNames[] = {"debug", "info", "warning", "error"};
  const int index = static_cast<int>(level);
  // The journal adds the time and the name, and reads the level from a prefix.
  const std::string prefix =
      ToJournal()
          ? absl::StrCat("<", kPriorities[index], ">")
          : absl::StrCat(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone()),
                         " spawnd ", kNames[index], ": ");
  fprintf(stderr, "%s%s\n", prefix.c_str(), Printable(line).c_str());
}

}  // namespace spawnd
