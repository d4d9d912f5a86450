#include "client/cli/detached/first_input.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "base/daemon/event.h"
#include "base/ipc/socket.h"
#include "base/status.h"
#include "client/cli/console.h"

namespace spawnd::cli {
namespace {

bool MayHaveInput() {
  struct stat info;
  if (fstat(STDIN_FILENO, &info) != 0 || S_ISCHR(info.st_mode)) return false;
  int waiting = 0;
  // Whatever is readable and empty has ended.
  return !IsReady({.fd = STDIN_FILENO, .events = POLLIN}) ||
         (ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting != 0);
}

// Returns early if the call ends, and says whether all of the input was sent.
absl::StatusOr<bool> SendAllInput(Attachment& attachment, const Event& ended) {
  char buffer[64 << 10];
  while (true) {
    pollfd entries[] = {{.fd = STDIN_FILENO, .events = POLLIN},
                        {.fd = ended.fd(), .events = POLLIN}};
    RETURN_IF_ERROR(PollUntil(entries, absl::InfiniteFuture()));
    if (entries[1].revents != 0) return false;
    if (entries[0].revents == 0) continue;
    const ssize_t got = read(STDIN_FILENO, buffer, sizeof(buffer));
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    RETURN_IF_ERROR(Check(got, "cannot read the input for the command, which is running"));
    if (got == 0) return attachment.CloseInput().ok() && attachment.Leave().ok();
    if (!attachment.Write({buffer, static_cast<size_t>(got)}).ok()) return false;
  }
}

}  // namespace

absl::Status PassDetachedInput(const Client& client, const std::string& id,
                               const RunOptions& options) {
  if (!options.pass_input) {
    if (!options.no_input && MayHaveInput()) {
      Complain(absl::StrCat(
          "the command has not been given your input. Send it with spawnctl attach --close-stdin ",
          id, ", or next time add -i. With -n, the command gets none."));
    }
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(Attachment attachment, client.Attach(id, {.mode = AttachOptions::Mode::kInput}));
  Event ended;
  absl::Status outcome;
  bool exited = false;
  std::thread reader([&] {
    absl::StatusOr<std::optional<Attachment::Event>> event;
    while ((event = attachment.Next()).ok() && *event)
      exited |= std::holds_alternative<Exit>(**event);
    outcome = event.status();
    ended.Raise();
  });
  const absl::StatusOr<bool> sent = SendAllInput(attachment, ended);
  if (!sent.ok()) attachment.Cancel();
  reader.join();
  RETURN_IF_ERROR(sent.status());
  if (exited && !*sent) Complain("the command ended before it had all of its input");
  return outcome;
}

}  // namespace spawnd::cli
