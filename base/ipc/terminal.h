#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "spawnd/unique_fd.h"

namespace spawnd {

// A new UTF-8 terminal that no process controls: its slave, and its master.
absl::StatusOr<std::pair<UniqueFd, UniqueFd>> OpenTerminal(uint16_t rows, uint16_t columns);

}  // namespace spawnd
