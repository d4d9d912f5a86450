#pragma once

#include <csignal>

#include "base/ipc/frame.h"
#include "base/refusal.h"
#include "base/text.h"
#include "helpers/ssh/ssh.pb.h"

namespace spawnd::broker::ssh {

// Reads one report from spawnd-ssh, which the remote may have subverted. `socket` is non-blocking,
// so half a frame is an error. Numbers are in range, and a failure is returned as a status.
inline absl::StatusOr<remote::Report> ReceiveSshReport(int socket) {
  absl::StatusOr<remote::Report> report = ReceiveMessage<remote::Report>(socket, 16 << 10);
  if (IsClosed(report.status())) return absl::AbortedError("its helper spawnd-ssh ended");
  // To the remote's kill(1), ids of 1 and below stand for many processes.
  if (!report.ok() || (report->has_group() && report->group() <= 1) ||
      (report->has_pid() && report->pid() <= 1) || report->exit_code() > 255 ||
      (report->has_signal() && (report->signal() == 0 || report->signal() >= NSIG))) {
    return absl::DataLossError("its helper spawnd-ssh sent a malformed report");
  }
  if (!report->has_failure()) return report;
  const std::string message = Printable(report->failure().message());
  for (const Reason& why :
       {reason::kHostKeyNotTrusted, reason::kBackendUnavailable, reason::kCommandNotFound,
        reason::kCommandNotExecutable, reason::kCannotEnforce}) {
    if (why.name == report->failure().reason()) return Refuse(why, message);
  }
  const auto code = static_cast<absl::StatusCode>(report->failure().code());
  const bool known = code == reason::Code::kUnavailable || code == reason::Code::kResourceExhausted;
  return absl::Status(known ? code : reason::Code::kInternal, message);
}

}  // namespace spawnd::broker::ssh
