#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace spawnd {

// Why a request was refused. The names and codes are public: see docs/protocol.md.
struct Reason {
  absl::string_view name;
  absl::StatusCode code;
};

namespace reason {
using Code = absl::StatusCode;
inline constexpr Reason kInvalidRequest{"INVALID_REQUEST", Code::kInvalidArgument};
inline constexpr Reason kUnknownProfile{"UNKNOWN_PROFILE", Code::kNotFound};
inline constexpr Reason kUnknownSpawn{"UNKNOWN_SPAWN", Code::kNotFound};
inline constexpr Reason kUnknownSandbox{"UNKNOWN_SANDBOX", Code::kNotFound};
inline constexpr Reason kUnknownItem{"UNKNOWN_ITEM", Code::kNotFound};
inline constexpr Reason kHomeInUse{"HOME_IN_USE", Code::kFailedPrecondition};
inline constexpr Reason kGuardFailed{"GUARD_FAILED", Code::kFailedPrecondition};
inline constexpr Reason kSandboxBusy{"SANDBOX_BUSY", Code::kFailedPrecondition};
inline constexpr Reason kSandboxChanged{"SANDBOX_CHANGED", Code::kFailedPrecondition};
inline constexpr Reason kStartTimeout{"START_TIMEOUT", Code::kDeadlineExceeded};
inline constexpr Reason kTakenOver{"TAKEN_OVER", Code::kAborted};
inline constexpr Reason kUnknownChannel{"UNKNOWN_CHANNEL", Code::kFailedPrecondition};
inline constexpr Reason kCallerNotAllowed{"CALLER_NOT_ALLOWED", Code::kPermissionDenied};
inline constexpr Reason kCommandNotAllowed{"COMMAND_NOT_ALLOWED", Code::kPermissionDenied};
inline constexpr Reason kVariableNotAllowed{"VARIABLE_NOT_ALLOWED", Code::kPermissionDenied};
inline constexpr Reason kWorkspaceNotAllowed{"WORKSPACE_NOT_ALLOWED", Code::kPermissionDenied};
inline constexpr Reason kWorkspaceShared{"WORKSPACE_SHARED", Code::kPermissionDenied};
inline constexpr Reason kPortNotAllowed{"PORT_NOT_ALLOWED", Code::kPermissionDenied};
inline constexpr Reason kPortUnavailable{"PORT_UNAVAILABLE", Code::kFailedPrecondition};
inline constexpr Reason kProtectedPath{"PROTECTED_PATH", Code::kPermissionDenied};
inline constexpr Reason kUnsafePath{"UNSAFE_PATH", Code::kPermissionDenied};
inline constexpr Reason kRevoked{"REVOKED", Code::kPermissionDenied};
inline constexpr Reason kApprovalRejected{"APPROVAL_REJECTED", Code::kPermissionDenied};
inline constexpr Reason kApprovalTimeout{"APPROVAL_TIMEOUT", Code::kPermissionDenied};
inline constexpr Reason kSourceUnavailable{"SOURCE_UNAVAILABLE", Code::kFailedPrecondition};
inline constexpr Reason kVariableRequired{"VARIABLE_REQUIRED", Code::kFailedPrecondition};
inline constexpr Reason kCommandNotFound{"COMMAND_NOT_FOUND", Code::kNotFound};
inline constexpr Reason kCommandNotExecutable{"COMMAND_NOT_EXECUTABLE", Code::kFailedPrecondition};
inline constexpr Reason kCannotEnforce{"CANNOT_ENFORCE", Code::kFailedPrecondition};
inline constexpr Reason kSandboxFailed{"SANDBOX_FAILED", Code::kFailedPrecondition};
inline constexpr Reason kBackendUnavailable{"BACKEND_UNAVAILABLE", Code::kFailedPrecondition};
inline constexpr Reason kHostKeyNotTrusted{"HOST_KEY_NOT_TRUSTED", Code::kFailedPrecondition};
inline constexpr Reason kInvalidPolicy{"INVALID_POLICY", Code::kFailedPrecondition};
inline constexpr Reason kInvalidCeiling{"INVALID_CEILING", Code::kFailedPrecondition};
inline constexpr Reason kCeilingExceeded{"CEILING_EXCEEDED", Code::kPermissionDenied};
inline constexpr Reason kLimitExceeded{"LIMIT_EXCEEDED", Code::kResourceExhausted};
inline constexpr Reason kAuditFailed{"AUDIT_FAILED", Code::kUnavailable};
inline constexpr Reason kShuttingDown{"SHUTTING_DOWN", Code::kUnavailable};
inline constexpr Reason kCancelled{"CANCELLED", Code::kCancelled};
inline constexpr Reason kInternal{"INTERNAL", Code::kInternal};
}  // namespace reason

// The trailing metadata key that carries a reason's name over gRPC.
inline constexpr char kReasonMetadataKey[] = "spawnd-reason";

// `status` with a reason's name attached.
absl::Status WithReason(absl::Status status, absl::string_view name);

// The name attached to `status`, or "".
std::string ReasonOf(const absl::Status& status);

// A refusal. The message says what failed, on what, and what to do.
template <typename... Parts>
absl::Status Refuse(const Reason& why, const Parts&... message) {
  return WithReason(absl::Status(why.code, absl::StrCat(message...)), why.name);
}

}  // namespace spawnd
