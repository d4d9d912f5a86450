#include "broker/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "base/text.h"

namespace spawnd::broker {
namespace {

spdlog::level::level_enum ToSpdlog(Level level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

}  // namespace

void StartLogging(Level least) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("spawnd"));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ spawnd %l: %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(ToSpdlog(least));
}

void LogLine(Level level, const std::string& line) {
  spdlog::default_logger_raw()->log(ToSpdlog(level), spdlog::string_view_t(Printable(line)));
}

}  // namespace spawnd::broker
