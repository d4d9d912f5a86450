#pragma once

#include "absl/status/statusor.h"
#include "policy/model/env/environment.h"
#include "policy/plan/context.h"
#include "sandbox/init/messages/spec.pb.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::broker {

// A Command from the wire, split by who needs each part.
struct ParsedCommand {
  policy::Request request;
  policy::Restriction restriction;
  policy::Variables offered;
  sandbox::WorkerSpec stdio;  // With no argv or cwd: those come from the plan.
};

absl::StatusOr<ParsedCommand> ParseCommand(const v1::Command& command);

}  // namespace spawnd::broker
