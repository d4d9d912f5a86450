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

  // Its line, after the heading if it is the first. `note` is for a person, and is not in JSON.
  std::string Format(const audit::Record& record, absl::string_view line,
                     absl::string_view note = "");

  absl::Status Print(const audit::Record& record, absl::string_view line);
  absl::Status Write(absl::string_view formatted);
  absl::Status Flush();

 private:
  const bool json_;
  const absl::TimeZone zone_ = absl::LocalTimeZone();
  bool begun_ = false;
  std::array<size_t, 7> widths_ = {0, 0, 7, 8, 10, 16, 0};
  std::string pending_;
};

}  // namespace spawnd::cli
