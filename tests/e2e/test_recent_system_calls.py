"""syscalls.deny takes every call that the filter allows, also those newer than libseccomp."""

import errno

import pytest

# The numbers are the same on x86-64 and arm64.
CALLS = {"statmount": 457, "mseal": 462, "setxattrat": 463}
# With these arguments the kernel fails each call, but never with EPERM.
ERRNO = ("import ctypes, sys; libc = ctypes.CDLL(None, use_errno=True);"
         "libc.syscall(*map(ctypes.c_long, (int(sys.argv[1]), -1, -1, -1, -1, -1, -1)));"
         "print(ctypes.get_errno())")


@pytest.mark.parametrize("name", CALLS)
def test_a_recent_call_can_be_denied(serve, name):
    broker = serve(f'[profiles.p]\nextends = "plain"\nsyscalls.deny = ["{name}"]')

    def refused(profile, call):
        error = broker.run(profile, "python3", "-c", ERRNO, str(CALLS[call])).ok()
        return int(error) == errno.EPERM
    assert [call for call in CALLS if refused("p", call)] == [name]
    assert not refused("plain", name)
