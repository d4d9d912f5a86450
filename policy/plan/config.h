#pragma once

#include "base/places.h"
#include "policy/plan/context.h"

namespace spawnd::policy {

// What a broker would know if it had this process's account, environment and programs.
BrokerConfig ConfigOfThisProcess(const Places& places, bool system);

}  // namespace spawnd::policy
