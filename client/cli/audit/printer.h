#pragma once

#include <array>
#include <string>

#include "absl/status/status.h"
#include "audit/writer/record.h"

namespace spawnd::cli {

// Prints a record a line, as they come. A column widens when it must.
class RecordPrinter {
 public:
  explicit RecordPrinter(bool json) : json_(json) {}

  absl::Status Print(const audit::Record& record, absl::string_view line);
  absl::Status Flush();

 private:
  const bool json_;
  const absl::TimeZone zone_ = absl::LocalTimeZone();
  bool begun_ = false;
  std::array<size_t, 7> widths_ = {0, 0, 7, 8, 10, 16, 0};
  std::string pending_;
};

}  // namespace spawnd::cli
