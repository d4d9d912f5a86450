#include "client/cli/audit/ship.h"

#include "base/status.h"
#include "base/text.h"
#include "client/cli/audit/cursor_file.h"
#include "client/cli/audit/output.h"
#include "client/cli/audit/printer.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

// A listing that was made while a broker rotated may lack one file and have the next. Two that are
// the same cannot.
absl::Status ListAgain(const std::vector<std::string>& places, std::vector<audit::Log>& logs) {
  while (true) {
    ASSIGN_OR_RETURN(std::vector<audit::Log> now, audit::FindLogs(places));
    if (now == logs) return absl::OkStatus();
    logs = std::move(now);
  }
}

// Prints records in batches, and moves the cursor past each that has arrived.
class Shipper {
 public:
  Shipper(const CursorFile& file, audit::Cursor cursor, bool json)
      : file_(file), cursor_(std::move(cursor)), printer_(json) {}

  // Up to the present end, or a signal.
  absl::Status Send(const audit::Log& log) {
    constexpr size_t kBatchBytes = 32 << 10;
    constexpr size_t kBatchLines = 1024;
    const std::string name = ToUtf8(audit::NameOf(log));
    const auto known = cursor_.find(name);
    const absl::Status status = audit::ReadOn(
        log, known == cursor_.end() ? std::nullopt : std::optional(known->second),
        [&](const audit::Position& at, const audit::Record* record, absl::string_view line) {
          if (IsAskedToStop()) return absl::CancelledError();
          if (record != nullptr) text_ += printer_.Format(*record, line);
          ends_.emplace_back(text_.size(), at);
          return text_.size() < kBatchBytes && ends_.size() < kBatchLines ? absl::OkStatus()
                                                                          : Flush(name);
        },
        [this](absl::string_view message) {
          warned_ = true;
          Complain(Printable(message));
        });
    RETURN_IF_ERROR(Flush(name));
    return status;
  }

  bool warned() const { return warned_; }

 private:
  absl::Status Flush(const std::string& log) {
    if (ends_.empty()) return absl::OkStatus();
    size_t arrived = 0;
    const absl::Status delivered = Deliver(std::exchange(text_, ""), arrived);
    for (auto& [end, at] : std::exchange(ends_, {})) {
      if (end <= arrived) cursor_[log] = std::move(at);
    }
    RETURN_IF_ERROR(file_.Save(cursor_));
    return delivered;
  }

  const CursorFile& file_;
  audit::Cursor cursor_;
  RecordPrinter printer_;
  std::string text_;
  std::vector<std::pair<size_t, audit::Position>> ends_;  // Where each line's text ends in `text_`.
  bool warned_ = false;
};

absl::StatusOr<audit::Cursor> FirstCursor(const std::vector<audit::Log>& logs,
                                          std::optional<size_t> lines) {
  audit::Cursor cursor;
  if (!lines) return cursor;
  for (const audit::Log& log : logs) {
    ASSIGN_OR_RETURN(const std::optional<audit::Position> at,
                     audit::PositionBeforeLast(log, *lines));
    if (at) cursor[ToUtf8(audit::NameOf(log))] = *at;
  }
  return cursor;
}

}  // namespace

absl::StatusOr<int> Ship(const Arguments& arguments, const std::vector<std::string>& places) {
  const AuditFlags& flags = arguments.audit;
  std::vector<audit::Log> logs;
  ASSIGN_OR_RETURN(const CursorFile file, CursorFile::Lock(flags.cursor_file));
  ASSIGN_OR_RETURN(std::optional<audit::Cursor> cursor, file.Read());
  RETURN_IF_ERROR(ListAgain(places, logs));
  if (!cursor) {
    ASSIGN_OR_RETURN(cursor, FirstCursor(logs, flags.lines));
  }
  // Nothing is printed unless its place can be kept.
  RETURN_IF_ERROR(file.Save(*cursor));

  DeferStopSignals();
  RETURN_IF_ERROR(EndLastLine());
  Shipper shipper(file, *std::move(cursor), arguments.global.json);
  absl::Status status;
  while (status.ok()) {
    for (auto log = logs.begin(); log != logs.end() && status.ok(); ++log)
      status = shipper.Send(*log);
    if (!status.ok() || !flags.follow || !PauseWhileRead() || IsAskedToStop()) break;
    status = ListAgain(places, logs);
  }
  if (IsAskedToStop()) Complain(status.message());
  ObeyStopSignal();
  RETURN_IF_ERROR(status);
  return shipper.warned() ? kExitFindings : 0;
}

}  // namespace spawnd::cli
