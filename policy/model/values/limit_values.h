#pragma once

#include <cstdint>
#include <optional>

#include "policy/model/parse/document.h"

// Readers, like those of values.h, for the limits that a cgroup enforces.
namespace spawnd::policy {

std::optional<uint64_t> MemoryLimit(const Value& value);  // In bytes.
std::optional<double> CpuLimit(const Value& value);
std::optional<size_t> ProcessLimit(const Value& value);

}  // namespace spawnd::policy
