#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "audit/reader/logs.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"

namespace spawnd::cli {

// The records of several logs, merged by time. Each log keeps its own order.
class RecordStream {
 public:
  using Visitor = std::function<absl::Status(const audit::Record&, absl::string_view line)>;

  // Most records from before `since` are passed over.
  explicit RecordStream(absl::Time since = absl::InfinitePast()) : since_(since) {}

  // Takes on the logs and files that are new. Of a new log it reads only the `last` lines, if set.
  absl::Status Add(const std::vector<audit::Log>& logs, std::optional<size_t> last = {});

  // Up to the present end. What is damaged or unreadable is reported and skipped.
  absl::Status Drain(const Visitor& visit);

  void Skip(absl::string_view why);
  bool skipped_any() const { return skipped_any_; }

 private:
  struct Cursor {
    audit::Log files;
    audit::LineReader reader;
    bool from_start = true;  // So that the reader's count is a line number.
    audit::Record record;
  };

  bool Advance(Cursor& cursor);

  const absl::Time since_;
  std::map<std::string, Cursor> cursors_;
  bool skipped_any_ = false;
  // One who follows a log is told of records that were pruned before they could be read.
  bool following_ = false;
};

}  // namespace spawnd::cli
