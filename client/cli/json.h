#pragma once

#include <nlohmann/json.hpp>

#include "client/cli/console.h"

namespace spawnd::cli {

using Json = nlohmann::ordered_json;

// Like Report. The text is ASCII, so that it is safe on a terminal.
inline int ReportJson(const Json& json) {
  return Report(json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n");
}

}  // namespace spawnd::cli
