// Readers for the limits that a cgroup enforces.

#include <cmath>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "policy/model/parse/values/values.h"

namespace spawnd::policy {
namespace {

// With less, the sandbox could not start a program.
constexpr double kMinMemoryBytes = 4 << 20;
// This keeps every count of bytes exact in a double.
constexpr double kMaxMemoryBytes = 4096.0 * (1ULL << 40);
// The kernel's smallest quota is 1 ms, and the period is 100 ms.
constexpr double kMinCpus = 0.01;
constexpr double kMaxCpus = 65536;
// The kernel's PID_MAX_LIMIT, less one for the sandbox's init.
constexpr int64_t kMaxProcesses = 4194303;

// The bytes in a decimal number that is followed by K, M, G or T, and perhaps by "iB".
std::optional<double> ParseSize(absl::string_view text) {
  absl::ConsumeSuffix(&text, "iB");
  if (text.empty()) return std::nullopt;
  const size_t unit = absl::string_view("KMGT").find(text.back());
  text.remove_suffix(1);
  double number = 0;
  if (unit == text.npos || text.find_first_not_of("0123456789.") != text.npos ||
      !absl::SimpleAtod(text, &number)) {
    return std::nullopt;
  }
  return std::ldexp(number, 10 * static_cast<int>(unit + 1));
}

}  // namespace

std::optional<uint64_t> MemoryLimit(const Value& value) {
  const std::optional<std::string> text = value.IsString() ? value.String() : "";
  if (!text) return std::nullopt;
  const std::optional<double> bytes = ParseSize(*text);
  if (!bytes) {
    return value.Fail(R"(expected a size in quotes with the unit K, M, G or T, such as "512M", )"
                      R"("2G" or "1.5GiB")");
  }
  if (*bytes < kMinMemoryBytes || *bytes > kMaxMemoryBytes) {
    return value.Fail(R"(expected at least "4M" and at most "4096T")");
  }
  return static_cast<uint64_t>(*bytes);
}

std::optional<double> CpuLimit(const Value& value) {
  const double cpus = value.Number().value_or(0);
  if (std::isnan(cpus) || cpus < kMinCpus || cpus > kMaxCpus) {
    return value.Fail(
        "expected a number of processors from 0.01 to 65536, such as 2 or 0.5, with no quotes");
  }
  return cpus;
}

std::optional<size_t> ProcessLimit(const Value& value) {
  const int64_t count = value.Integer().value_or(0);
  if (count < 1 || count > kMaxProcesses) {
    return value.Fail("expected a whole number from 1 to 4194303, with no quotes");
  }
  return count;
}

}  // namespace spawnd::policy
