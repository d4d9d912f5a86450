#pragma once

#include "absl/status/statusor.h"
#include "client/cli/arguments.h"
#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

// What `run` asks the broker for.
namespace spawnd::cli {

// From the options and this process's descriptors. Call it before opening any, or --keep-fd could
// name one of spawnctl's own.
absl::StatusOr<Command> MakeCommand(const RunOptions& options);

// The value of --grace, which may be 0.
absl::StatusOr<std::optional<absl::Duration>> ParseGrace(const std::optional<std::string>& text);

// Adds those of this process's variables that the profile takes from its caller, as secrets or not.
void OfferVariables(const v1::Profile& profile, Command& command);

}  // namespace spawnd::cli
