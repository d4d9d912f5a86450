#pragma once

#include "absl/status/statusor.h"
#include "spawnd/client.h"

namespace spawnd::cli {

// The exit code of `run`, `attach` or `wait` for this ending. It prints what the code does not say.
int ReportEnding(const absl::StatusOr<Exit>& exit);

}  // namespace spawnd::cli
