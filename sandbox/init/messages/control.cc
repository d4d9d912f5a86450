#include "sandbox/init/messages/control.h"

#include "base/ipc/frame.h"
#include "base/refusal.h"
#include "base/text.h"

namespace spawnd::sandbox {

absl::Status AsRefusal(const absl::Status& status) {
  if (status.ok() || !ReasonOf(status).empty()) return status;
  return Refuse(reason::kSandboxFailed, Printable(status.message()));
}

void ReportFailure(int socket, const absl::Status& status) {
  const absl::Status refusal = AsRefusal(status);
  Report report;
  report.mutable_failure()->set_code(refusal.raw_code());
  report.mutable_failure()->set_reason(ReasonOf(refusal));
  report.mutable_failure()->set_message(std::string(refusal.message()));
  SendMessage(socket, report).IgnoreError();
}

Report ExitReport(int wait_status, const rusage& usage) {
  const auto microseconds = [](timeval time) { return time.tv_sec * 1'000'000 + time.tv_usec; };
  Report report;
  report.mutable_exit()->set_wait_status(wait_status);
  report.mutable_exit()->set_user_microseconds(microseconds(usage.ru_utime));
  report.mutable_exit()->set_system_microseconds(microseconds(usage.ru_stime));
  report.mutable_exit()->set_peak_memory_bytes(usage.ru_maxrss * 1024);
  return report;
}

absl::StatusOr<Report> ReceiveReport(int socket, std::vector<UniqueFd>* fds) {
  ASSIGN_OR_RETURN(Report report, ReceiveMessage<Report>(socket, kMaxControlBytes, fds));
  if (!report.has_failure()) return report;
  const Report::Failure& failure = report.failure();
  return WithReason(absl::Status(static_cast<absl::StatusCode>(failure.code()), failure.message()),
                    failure.reason());
}

}  // namespace spawnd::sandbox
