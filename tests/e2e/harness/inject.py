"""Makes a running process call the kernel, as code that had taken it over could. It needs root."""

import contextlib
import ctypes
import os
import platform

import pytest

from harness.waiting import wait_for

CALLS = {"open": 2, "socket": 41, "sendmsg": 46, "recvmsg": 47, "socketpair": 53, "fork": 57,
         "execve": 59, "kill": 62, "openat": 257, "memfd_create": 319, "pidfd_open": 434}
AT_FDCWD = -100
_SINGLESTEP, _GETREGS, _SETREGS, _ATTACH, _DETACH = 9, 12, 13, 16, 17
# Places in x86-64's user_regs_struct.
_RAX, _ORIG_RAX, _RIP, _RSP, _ARGUMENTS = 10, 15, 16, 19, (14, 13, 12, 7, 9, 8)
_libc = ctypes.CDLL(None, use_errno=True)


def _ptrace(request, pid, data=None):
    assert _libc.ptrace(request, pid, None, data) == 0, os.strerror(ctypes.get_errno())


@contextlib.contextmanager
def taken_over(pid):
    """Yields call(NAME, ARGUMENT...), which gives the result or a negated errno. An argument that
    is bytes is passed by its address."""
    if platform.machine() != "x86_64":
        pytest.skip("injecting a system call is written for x86-64 only")
    registers = ctypes.c_longlong * 27

    def call(name, *arguments):
        changed = registers(*saved)
        changed[_RAX], changed[_ORIG_RAX], changed[_RIP] = CALLS[name], -1, saved[_RIP] - 2
        for place, value in zip(_ARGUMENTS, arguments):
            if isinstance(value, bytes):
                os.pwrite(memory.fileno(), value + b"\0", saved[_RSP] - 1024)
                value = saved[_RSP] - 1024
            changed[place] = value
        _ptrace(_SETREGS, pid, changed)
        _ptrace(_SINGLESTEP, pid)
        assert os.WIFSTOPPED(os.waitpid(pid, 0)[1])
        _ptrace(_GETREGS, pid, changed)
        return changed[_RAX]

    def asleep():
        with open(f"/proc/{pid}/syscall") as state:
            return state.read()[0].isdigit()

    wait_for(asleep, "it to wait in a system call")
    _ptrace(_ATTACH, pid)
    os.waitpid(pid, 0)
    saved = registers()
    _ptrace(_GETREGS, pid, saved)
    try:
        with open(f"/proc/{pid}/mem", "r+b", 0) as memory:
            assert os.pread(memory.fileno(), 2, saved[_RIP] - 2) == b"\x0f\x05"  # syscall
            yield call
    finally:
        _ptrace(_SETREGS, pid, saved)
        _ptrace(_DETACH, pid)
