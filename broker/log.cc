#include "broker/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "absl/strings/str_split.h"
#include "base/text.h"

namespace spawnd::broker {
namespace {

spdlog::level::level_enum ToSpdlog(Level level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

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

void StartLogging(Level least) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("spawnd"));
  // The journal adds the time and the name, and reads the level from a prefix.
  spdlog::set_pattern(ToJournal() ? "%v" : "%Y-%m-%dT%H:%M:%S.%eZ spawnd %l: %v",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(ToSpdlog(least));
}

void LogFailure(absl::string_view message) {
  for (const absl::string_view line : absl::StrSplit(message, '\n')) {
    fprintf(stderr, "%s%s\n", ToJournal() ? SD_ERR : "spawnd: ", Printable(line).c_str());
  }
}

void LogLine(Level level, const std::string& line) {
  constexpr const char* kPriorities[] = {SD_DEBUG, SD_INFO, SD_WARNING, SD_ERR};
  const std::string text =
      (ToJournal() ? kPriorities[static_cast<int>(level)] : "") + Printable(line);
  spdlog::default_logger_raw()->log(ToSpdlog(level), spdlog::string_view_t(text));
}

}  // namespace spawnd::broker
