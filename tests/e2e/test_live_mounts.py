"""The launcher's mounter, in sandboxes that the unit tests cannot make."""

import socket
import struct
import subprocess

import pytest

from harness.host import BEN
from harness.waiting import PATIENCE
from test_backends import BOX, places  # noqa: F401

pytestmark = pytest.mark.isolated
HIDE, LINK = 2, 3


def field(number, value):
    """One field of a message in sandbox/init/messages, which have no Python stubs."""
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def frame(message):
    return struct.pack(">I", len(message)) + message


class Launcher:
    def __init__(self, account):
        self.socket, theirs = map(account.cleanup.enter_context, socket.socketpair())
        account.start("sh", "-c", 'exec "$0" 3<&0', account.host.programs["spawnd-launcher"],
                      stdin=theirs)
        assert self.socket.recv(4) == frame(b"")

    def ask(self, pid, target, kind, source=b""):
        """Asks for a cover in the sandbox of `pid`, and returns the socket for the answer."""
        ours, theirs = socket.socketpair()
        with theirs, open(f"/proc/{pid}/ns/mnt") as mounts:
            socket.send_fds(self.socket, [frame(field(3, 1))], [theirs.fileno(), mounts.fileno()])
        cover = field(1, kind) + field(3, source) + field(4, 1)
        ours.sendall(frame(field(2, field(1, bytes(target)) + field(9, cover))))
        ours.settimeout(2 * PATIENCE)
        return ours

    def cover(self, *arguments):
        with self.ask(*arguments) as answer:
            return answer.recv(4096)


def running(places, kind, more=""):  # noqa: F811
    broker = places.serve(places.profile("p", kind) + 'extends = "plain"\n' + more)
    broker.start("p", flags=BOX)
    return broker, broker.report("ps")["spawns"][0]["pid"]


@pytest.mark.also("root")
def test_a_container_is_joined_by_its_own_user_only(places, account, account_of):  # noqa: F811
    secret, config = (account.write(account.project / name, "host\n") for name in ("s", "c"))
    broker, pid = running(places, "container")
    assert b"CANNOT_ENFORCE" in Launcher(account_of(BEN)).cover(pid, secret, HIDE)
    assert broker.sh("p", "echo own >/tmp/c; cat s c", flags=BOX).ok() == "host\nhost"
    launcher = Launcher(account)
    assert launcher.cover(pid, secret, HIDE) == frame(b"")
    assert launcher.cover(pid, config, LINK, b"/tmp/c") == frame(b"")
    assert broker.sh("p", "! rm c; ! rm s; cat s c", flags=BOX).ok() == "own"


@pytest.mark.long
def test_a_silent_file_system_holds_up_only_its_own_mounter(places, account):  # noqa: F811
    silent = account.mkdir("granted/silent")
    secret = account.write(account.project / "secret", "host\n")
    with open("/dev/fuse", "r+b", buffering=0) as fuse:
        options = f"fd={fuse.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        subprocess.run(["mount", "-ci", "-t", "fuse", "-o", options, "silent", silent], check=True,
                       pass_fds=[fuse.fileno()])
        account.cleanup.callback(subprocess.run, ["umount", "-cl", silent], check=True)
        broker, pid = running(places, "local", 'filesystem.read = ["~/granted"]')
        launcher = Launcher(account)
        with launcher.ask(pid, silent / "file", HIDE) as stuck:
            assert launcher.cover(pid, secret, HIDE) == frame(b"")
            assert stuck.recv(4096) == b""
    assert broker.run("p", "cat", "secret", flags=BOX).ok() == ""
