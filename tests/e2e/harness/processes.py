"""Looking at the processes that a test has started."""

import contextlib
import os
import pathlib
import re

from harness.waiting import readable, wait_for


def parent_of(pid):
    try:
        return int(pathlib.Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except (FileNotFoundError, ProcessLookupError):
        return None


def _parents():
    return {int(name): parent_of(name) for name in os.listdir("/proc") if name.isdigit()}


def children(*parents):
    return [child for child, parent in _parents().items() if parent in parents]


def _is_rpc(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/comm").read_text() == "spawnd-rpc\n"
    except (FileNotFoundError, ProcessLookupError):
        return False


def rpc_helpers(broker):
    return [pid for pid in children(broker) if _is_rpc(pid)]


def descendants(ancestor, with_rpc=False):
    """By default without each spawnd-rpc and spawnd-git, which do not end with a spawn."""
    parents = _parents()
    found = [ancestor]
    for pid in found:
        found += [child for child, parent in parents.items() if parent == pid]
    if with_rpc:
        return found[1:]
    inits = {parents[pid] for pid in found if runs(pid, "spawnd-git")}
    return [pid for pid in found[1:]
            if not _is_rpc(pid) and not {pid, parents[pid], parents.get(parents[pid])} & inits]


def guards(broker):
    return [pid for pid in descendants(broker, with_rpc=True) if runs(pid, "spawnd-git")]


def status(pid, field):
    """A number from /proc/PID/status. Memory is in KiB, and a zombie has none."""
    found = re.search(rf"^{field}:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text(), re.M)
    return int(found[1]) if found else 0


def command_line(pid):
    try:
        return os.fsdecode(pathlib.Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except (FileNotFoundError, ProcessLookupError):
        return []


def runs(pid, program):
    return any(word.endswith(f"/{program}") for word in command_line(pid)[:1])


def helpers(broker, program):
    """The broker's children that run `program`, such as "spawnd-launcher"."""
    return [pid for pid in children(broker) if runs(pid, program)]


def wait_until_running(ancestor, program, count=1):
    """Returns the descendants that run `program`, once there are `count`."""
    def running():
        pids = [pid for pid in descendants(ancestor) if command_line(pid)[:1] == [program]]
        return len(pids) == count and pids
    return wait_for(running, f"{count} of {program}")


def read_memory(pid):
    """Every readable byte of a process, as text."""
    for _ in range(4):
        with contextlib.suppress(OSError):  # A mapping can go between the list and the read.
            return _read_mappings(pid)
    return _read_mappings(pid)


def _read_mappings(pid):
    chunks = []
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for span, permissions, *rest in map(str.split, maps):
            if permissions[0] == "r" and not rest[-1].startswith("[v"):
                start, end = (int(address, 16) for address in span.split("-"))
                chunks.append(os.pread(memory.fileno(), end - start, start))
    return b"".join(chunks).decode("latin-1")


class Watch:
    """Follows processes by pidfd, so that a reused number misleads nobody."""

    def __init__(self, pids, cleanup):
        self._watched = []
        for pid in pids:
            pidfd = os.pidfd_open(pid)
            cleanup.callback(os.close, pidfd)
            assert not readable(pidfd, 0), f"process {pid} has already ended"
            self._watched.append((pidfd, pid, command_line(pid)))
        assert self._watched

    def assert_all_end(self):
        for pidfd, pid, argv in self._watched:
            assert readable(pidfd), f"process {pid} was left behind: {argv}"
