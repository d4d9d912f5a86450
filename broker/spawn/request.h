#pragma once

#include "absl/status/statusor.h"
#include "base/refusal.h"
#include "broker/mediation/approvals.h"
#include "broker/spawn/spawn_call.h"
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

// The question has changed, so the spawn is to be decided afresh. No caller is told this.
inline constexpr Reason kAskAgain = {"ASK_AGAIN", absl::StatusCode::kAborted};

// For the plan in `record`. It refuses a request that cannot be shown whole. `secrets`, which
// may be null, has only values that the caller knows.
absl::StatusOr<Question> QuestionAbout(const SpawnCall& call, const SpawnRecord& record,
                                       const policy::Variables& offered,
                                       const std::shared_ptr<const Redactor>& secrets);

// Holds the call until `changed` is raised, and then gives kAskAgain. Else it gives the refusal.
absl::Status AwaitAnswer(SpawnCall& call, const v1::Approval& asked, std::shared_ptr<Event> changed,
                         Approvals& approvals, const WaitContext& wait);

}  // namespace spawnd::broker
