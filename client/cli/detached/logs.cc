// spawnctl logs.

#include <unistd.h>

#include "base/status.h"
#include "client/cli/broker_access.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/run/shared_screen.h"
#include "client/cli/screen/plain_text.h"

namespace spawnd::cli {
namespace {

// A file or pipe gets the exact bytes.
class LogOutput {
 public:
  LogOutput(SharedScreen& screen, int fd)
      : screen_(screen), fd_(fd), is_terminal_(isatty(fd) == 1) {}

  absl::Status Write(const std::string& bytes) {
    if (screen_.Write(fd_, is_terminal_ ? text_.Filter(bytes) : bytes)) return absl::OkStatus();
    return ErrnoError("cannot write the output");
  }

 private:
  SharedScreen& screen_;
  const int fd_;
  const bool is_terminal_;
  PlainText text_;
};

absl::Status PrintLogs(const Arguments& arguments) {
  using Mode = AttachOptions::Mode;
  ASSIGN_OR_RETURN(const Client client, ConnectToRunning(arguments.global));
  const Mode mode = arguments.spawn.follow ? Mode::kFollow : Mode::kLogs;
  ASSIGN_OR_RETURN(Attachment attachment, client.Attach(arguments.operand, {.mode = mode}));
  SharedScreen screen;
  LogOutput out(screen, STDOUT_FILENO);
  LogOutput err(screen, STDERR_FILENO);
  while (true) {
    ASSIGN_OR_RETURN(const std::optional<Attachment::Event> event, attachment.Next());
    if (!event) return absl::OkStatus();
    if (const auto* chunk = std::get_if<Chunk>(&*event)) {
      RETURN_IF_ERROR((chunk->is_error ? err : out).Write(chunk->bytes));
    }
    screen.TellAny(*event);
  }
}

}  // namespace

int LogsCommand(const Arguments& arguments) {
  const absl::Status status = PrintLogs(arguments);
  return status.ok() ? 0 : CouldNotRun(status);
}

}  // namespace spawnd::cli
