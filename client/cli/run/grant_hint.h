#pragma once

#include <string>
#include <vector>

#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli {

// For a command that ended with 127: if the caller has its program, or that script's interpreter,
// in a place that the profile does not grant, the keys that would grant it. Otherwise "".
std::string GrantHint(const std::vector<std::string>& argv, const v1::Profile& profile);

// For a command that failed: if it is uv, and the profile lacks the Python of the project's .venv,
// how to grant that. Otherwise "".
std::string VenvHint(const std::vector<std::string>& argv, const v1::Profile& profile);

}  // namespace spawnd::cli
