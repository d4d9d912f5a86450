"""Waiting on conditions. A deadline here only ends a hang; none measures speed."""

import os
import re
import select
import time

SCALE = float(os.environ.get("SPAWND_TEST_TIME_SCALE", "1"))
PATIENCE = 30 * SCALE
# If set, the tests that inject faults try every case, or that many times more random ones.
THOROUGH = int(os.environ.get("SPAWND_TEST_THOROUGH", "0"))


def wait_for(condition, what):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01 * SCALE)
    return value


def readable(fd, timeout=PATIENCE):
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(max(timeout, 0) * 1000))


class Reader:
    """Reads text from a pipe, socket or terminal that someone else owns."""

    def __init__(self, fd):
        self.fd = fd
        self.unread = ""

    def expect(self, pattern, patience=PATIENCE):
        """Consumes the output up to the first match of `pattern`, and returns the match."""
        deadline = time.monotonic() + patience
        while not (match := re.search(pattern, self.unread)):
            assert self._fill(deadline), f"output ended before {pattern!r}: {self.unread!r}"
        self.unread = self.unread[match.end():]
        return match

    def rest(self):
        deadline = time.monotonic() + PATIENCE
        while self._fill(deadline):
            pass
        return self.unread

    def _fill(self, deadline):
        assert readable(self.fd, deadline - time.monotonic()), f"silence after {self.unread!r}"
        try:
            data = os.read(self.fd, 1 << 16)
        except OSError:  # How a terminal, or a socket with unread input, reports its end.
            data = b""
        self.unread += data.decode(errors="surrogateescape")
        return bool(data)
