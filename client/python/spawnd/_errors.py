"""What a call can raise, beside subprocess's own exceptions."""

import errno
import subprocess


class BrokerLost(ConnectionError):
    """No broker answered, or it went away. A command that was being started may have run."""


class NoAnswer(BrokerLost):
    """The broker did not answer in time. Callers know it as BrokerLost."""


class ChannelGone(BrokerLost):
    """The broker no longer has the descriptor channel, so the command has not run."""


class Refused(subprocess.SubprocessError):
    """The broker said no. Act on the class or on `reason`, and show the message."""

    reason = ""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return self.message


def refusal(reason: str, message: str) -> Refused:
    known = {kind.reason: kind for kind in Refused.__subclasses__() if kind.__module__ == __name__}
    error = known.get(reason, Refused)(message)
    error.reason = reason
    if isinstance(error, OSError):
        error.errno = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EACCES
    return error


class InvalidRequest(Refused):
    reason = "INVALID_REQUEST"


class UnknownProfile(Refused):
    reason = "UNKNOWN_PROFILE"


class UnknownSpawn(Refused):
    reason = "UNKNOWN_SPAWN"


class UnknownSandbox(Refused):
    reason = "UNKNOWN_SANDBOX"


class UnknownItem(Refused):
    reason = "UNKNOWN_ITEM"


class UnknownChannel(Refused):
    reason = "UNKNOWN_CHANNEL"


class CallerNotAllowed(Refused):
    reason = "CALLER_NOT_ALLOWED"


class CommandNotAllowed(Refused):
    reason = "COMMAND_NOT_ALLOWED"


class VariableNotAllowed(Refused):
    reason = "VARIABLE_NOT_ALLOWED"


class WorkspaceNotAllowed(Refused):
    reason = "WORKSPACE_NOT_ALLOWED"


class WorkspaceShared(Refused):
    reason = "WORKSPACE_SHARED"


class PortNotAllowed(Refused):
    reason = "PORT_NOT_ALLOWED"


class ProtectedPath(Refused):
    reason = "PROTECTED_PATH"


class UnsafePath(Refused):
    reason = "UNSAFE_PATH"


class Revoked(Refused):
    reason = "REVOKED"


class ApprovalRejected(Refused):
    reason = "APPROVAL_REJECTED"


class ApprovalTimeout(Refused):
    reason = "APPROVAL_TIMEOUT"


class SourceUnavailable(Refused):
    reason = "SOURCE_UNAVAILABLE"


class PortUnavailable(Refused):
    reason = "PORT_UNAVAILABLE"


class HomeInUse(Refused):
    reason = "HOME_IN_USE"


class GuardFailed(Refused):
    reason = "GUARD_FAILED"


class SandboxBusy(Refused):
    reason = "SANDBOX_BUSY"


class SandboxChanged(Refused):
    reason = "SANDBOX_CHANGED"


class StartTimeout(Refused, subprocess.TimeoutExpired):
    reason = "START_TIMEOUT"

    def __init__(self, message: str) -> None:
        subprocess.TimeoutExpired.__init__(self, "", 0)
        self.message = message


class TakenOver(Refused):
    reason = "TAKEN_OVER"


class VariableRequired(Refused):
    reason = "VARIABLE_REQUIRED"


class CommandNotFound(Refused, FileNotFoundError):
    reason = "COMMAND_NOT_FOUND"


class CommandNotExecutable(Refused, PermissionError):
    reason = "COMMAND_NOT_EXECUTABLE"


class CannotEnforce(Refused):
    reason = "CANNOT_ENFORCE"


class SandboxFailed(Refused):
    reason = "SANDBOX_FAILED"


class BackendUnavailable(Refused):
    reason = "BACKEND_UNAVAILABLE"


class HostKeyNotTrusted(Refused):
    reason = "HOST_KEY_NOT_TRUSTED"


class InvalidPolicy(Refused):
    reason = "INVALID_POLICY"


class InvalidCeiling(Refused):
    reason = "INVALID_CEILING"


class CeilingExceeded(Refused):
    reason = "CEILING_EXCEEDED"


class LimitExceeded(Refused):
    reason = "LIMIT_EXCEEDED"


class AuditFailed(Refused):
    reason = "AUDIT_FAILED"


class ShuttingDown(Refused):
    reason = "SHUTTING_DOWN"


class Cancelled(Refused):
    reason = "CANCELLED"


class Internal(Refused):
    reason = "INTERNAL"
