#pragma once

#include <sys/types.h>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "helpers/ssh/ssh.pb.h"

// What the words of ssh and of the remote scripts mean.
namespace spawnd::remote {

// The refusal for a login that failed. `said` is what ssh printed.
absl::Status LoginFailure(const Setup& setup, absl::string_view said);

// What JobCommand() says first.
struct ShellIds {
  pid_t group = 0;
  pid_t witness = 0;
};
absl::StatusOr<ShellIds> ParseShellIds(absl::string_view answer);

// The command's pid from StartScript()'s answer, or the refusal.
absl::StatusOr<pid_t> ParseStart(const Setup& setup, const Start& start, absl::string_view answer);

}  // namespace spawnd::remote
