#include "sandbox/control.h"

#include "base/frame.h"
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

absl::StatusOr<Report> ReceiveReport(int socket, std::vector<UniqueFd>* fds) {
  ASSIGN_OR_RETURN(Report report, ReceiveMessage<Report>(socket, kMaxControlBytes, fds));
  if (!report.has_failure()) return report;
  const Report::Failure& failure = report.failure();
  return WithReason(absl::Status(static_cast<absl::StatusCode>(failure.code()), failure.message()),
                    failure.reason());
}

}  // namespace spawnd::sandbox
