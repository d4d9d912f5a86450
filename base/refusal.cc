#include "base/refusal.h"

#include "absl/strings/cord.h"

namespace spawnd {

absl::Status WithReason(absl::Status status, absl::string_view name) {
  status.SetPayload(kReasonMetadataKey, absl::Cord(name));
  return status;
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonMetadataKey).value_or(absl::Cord()));
}

}  // namespace spawnd
