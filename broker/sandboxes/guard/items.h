#pragma once

#include "broker/sandboxes/guard/guards.h"

// What the git guard has set aside for one caller.
namespace spawnd::broker {

// `before_restoring` is given the item, and can refuse.
absl::StatusOr<v1::GuardResponse> AnswerGuardRequest(
    Guards& guards, const policy::BrokerConfig& config, uid_t caller,
    const v1::GuardRequest& request,
    absl::FunctionRef<absl::Status(const v1::GuardResponse::Item&)> before_restoring);

}  // namespace spawnd::broker
