#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "helpers/ssh/ssh.pb.h"

namespace spawnd::remote {

// Sees one remote command through, on a session that runs JobCommand(tag). It sends each report
// but the last, which it returns.
absl::StatusOr<Report> RunCommand(const Setup& setup, const std::string& tag);

}  // namespace spawnd::remote
