#pragma once

#include <string>

namespace spawnd::cli {

// Whether Hermes keeps this variable from commands even if env_passthrough names it. In doubt about
// a service that Hermes itself uses, it does.
bool HermesWithholds(const std::string& name);

}  // namespace spawnd::cli
