#include <deque>

#include "base/status.h"
#include "client/cli/audit/output.h"
#include "client/cli/audit/places.h"
#include "client/cli/audit/printer.h"
#include "client/cli/audit/ship.h"
#include "client/cli/audit/stream.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

absl::StatusOr<int> Tail(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<std::string> places, AuditDirectories(arguments));
  if (!arguments.audit.cursor_file.empty()) return Ship(arguments, places);
  const size_t lines = arguments.audit.lines.value_or(10);
  ASSIGN_OR_RETURN(const std::vector<audit::Log> logs, audit::FindLogs(places));
  RecordStream stream;
  RETURN_IF_ERROR(stream.Add(logs, lines));
  std::deque<std::pair<audit::Record, std::string>> latest;
  RETURN_IF_ERROR(stream.Drain([&](const audit::Record& record, absl::string_view line) {
    latest.emplace_back(record, line);
    if (latest.size() > lines) latest.pop_front();
    return absl::OkStatus();
  }));
  RecordPrinter printer(arguments.global.json);
  for (const auto& [record, line] : latest) RETURN_IF_ERROR(printer.Print(record, line));
  RETURN_IF_ERROR(printer.Flush());

  while (arguments.audit.follow && PauseWhileRead()) {
    // Listed before it is read, so a file that has a successor is read to its very end.
    ASSIGN_OR_RETURN(const std::vector<audit::Log> now, audit::FindLogs(places));
    RETURN_IF_ERROR(stream.Add(now));
    RETURN_IF_ERROR(stream.Drain(std::bind_front(&RecordPrinter::Print, &printer)));
    RETURN_IF_ERROR(printer.Flush());
  }
  return stream.skipped_any() ? kExitFindings : 0;
}

}  // namespace

int AuditTailCommand(const Arguments& arguments) {
  const absl::StatusOr<int> code = Tail(arguments);
  return code.ok() ? *code : CouldNotRun(code.status());
}

}  // namespace spawnd::cli
