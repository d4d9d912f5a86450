#pragma once

#include <sys/resource.h>

#include <vector>

#include "absl/status/statusor.h"
#include "sandbox/init/messages/control.pb.h"
#include "spawnd/unique_fd.h"

// What both ends of control.proto share.
namespace spawnd::sandbox {

// The launcher's descriptor for its socket to the broker.
inline constexpr int kLauncherSocket = 3;

inline constexpr size_t kMaxControlBytes = size_t{64} << 20;

// A file system that does not answer holds a mounter for this long at most.
inline constexpr int kMounterSeconds = 10;

// Root owns the system's private files, so it takes more than a read-only mount to keep it out.
inline bool NeedsPublicView(const Identity& identity, const Step& step) {
  return identity.uid() == 0 && step.bind().public_only();
}

// `status` as a SANDBOX_FAILED refusal, unless it is OK or has a reason already.
absl::Status AsRefusal(const absl::Status& status);

// Sends AsRefusal(status), if anyone is left to hear it.
void ReportFailure(int socket, const absl::Status& status);

inline std::vector<int> Numbers(const std::vector<UniqueFd>& fds) {
  std::vector<int> numbers;
  numbers.reserve(fds.size());
  for (const UniqueFd& fd : fds) numbers.push_back(fd.get());
  return numbers;
}

Report ExitReport(int wait_status, const rusage& usage);

// A Report that holds a failure is returned as that refusal.
absl::StatusOr<Report> ReceiveReport(int socket, std::vector<UniqueFd>* fds = nullptr);

}  // namespace spawnd::sandbox
