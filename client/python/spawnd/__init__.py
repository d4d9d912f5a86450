"""Runs commands through the spawnd broker, as subprocess does, under a named profile."""

from subprocess import DEVNULL, PIPE, STDOUT, CalledProcessError, TimeoutExpired

from spawnd import aio
from spawnd._client import Client
from spawnd._detached import Detached, detach
from spawnd._errors import (
    ApprovalRejected, ApprovalTimeout, AuditFailed, BackendUnavailable, BrokerLost,
    CallerNotAllowed, Cancelled, CannotEnforce, CeilingExceeded, CommandNotAllowed,
    CommandNotExecutable, CommandNotFound, GuardFailed, HomeInUse, HostKeyNotTrusted, Internal,
    InvalidCeiling, InvalidPolicy, InvalidRequest, LimitExceeded, PortNotAllowed, PortUnavailable,
    ProtectedPath, Refused, Revoked, SandboxBusy, SandboxChanged, SandboxFailed, ShuttingDown,
    SourceUnavailable, StartTimeout, TakenOver, UnknownChannel, UnknownItem, UnknownProfile,
    UnknownSandbox, UnknownSpawn, UnsafePath, VariableNotAllowed, VariableRequired,
    WorkspaceNotAllowed, WorkspaceShared,
)
from spawnd._events import Attachment, Output, OutputStream, Watch
from spawnd._process import Popen, run
from spawnd._request import CompletedProcess, ReadOnly, Restriction, Terminal
from spawnd._shell import Shell

__all__ = [
    "DEVNULL", "PIPE", "STDOUT", "CalledProcessError", "TimeoutExpired", "Attachment", "Client",
    "CompletedProcess", "Detached", "Output", "OutputStream", "Popen", "Shell", "Terminal", "Watch",
    "aio", "detach", "run", "ApprovalRejected", "ApprovalTimeout", "AuditFailed",
    "BackendUnavailable", "BrokerLost", "CallerNotAllowed", "Cancelled", "CannotEnforce",
    "CeilingExceeded", "CommandNotAllowed", "CommandNotExecutable", "CommandNotFound",
    "GuardFailed", "HomeInUse", "HostKeyNotTrusted", "Internal", "InvalidCeiling", "InvalidPolicy",
    "InvalidRequest", "LimitExceeded", "PortNotAllowed", "PortUnavailable", "ProtectedPath",
    "Refused", "Revoked", "SandboxBusy", "SandboxChanged", "SandboxFailed", "ShuttingDown",
    "SourceUnavailable", "StartTimeout", "TakenOver", "UnknownChannel", "UnknownItem",
    "UnknownProfile", "UnknownSandbox", "UnknownSpawn", "UnsafePath", "VariableNotAllowed",
    "VariableRequired", "WorkspaceNotAllowed", "WorkspaceShared", "ReadOnly", "Restriction",
]
