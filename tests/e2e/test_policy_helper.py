"""The policy is parsed by spawnd-policy, which is confined, and whose death harms nothing."""

import errno
import os
import socket
import struct

import pytest

from harness import inject, processes
from harness.broker import PLAIN, Broker
from harness.waiting import PATIENCE, wait_for


@pytest.mark.isolated
def test_it_can_open_no_file_or_socket(account):
    def attempts(process):
        with inject.taken_over(process.pid) as call:
            return [call("openat", inject.AT_FDCWD, b"/etc/passwd", os.O_RDONLY),
                    call("socket", socket.AF_UNIX, socket.SOCK_STREAM, 0)]
    # In the broker's place is a socket that says nothing.
    _, theirs = map(account.cleanup.enter_context, socket.socketpair())
    parser = account.start("sh", "-c", 'exec "$0" 3<&0', account.host.programs["spawnd-policy"],
                           stdin=theirs)
    filters = processes.status(os.getpid(), "Seccomp_filters")
    wait_for(lambda: processes.status(parser.pid, "Seccomp_filters") > filters, "its filter")
    assert attempts(parser) == [-errno.ENOSYS] * 2

    control = account.start("python3", "-c", "print('ready', flush=True); input()")
    control.output.expect("ready")
    assert min(attempts(control)) >= 0


def test_its_crash_fails_the_reload_and_keeps_the_policy_and_the_workers(account):
    programs = account.mkdir("bin")
    account.run("cp", *account.host.programs.values(), programs).ok()
    account.write_policy(PLAIN)
    broker = Broker(account, [programs / "spawnd"])
    worker = broker.start("plain", "echo ready; read line; echo $line")
    account.write_policy(PLAIN + "[profiles.second]\n")
    broker.ctl("reload").ok()

    # In place, because the broker keeps to the file that it started with.
    (programs / "spawnd-policy").write_text("#!/bin/sh\nkill -KILL $$\n")
    account.write_policy(PLAIN + "[profiles.third]\n")
    broker.ctl("reload").failed(None, "policy.toml", "spawnd-policy did not finish")
    assert broker.profiles() == ["plain", "second"]
    assert worker.communicate(b"alive\n", PATIENCE)[0] == b"alive\n"


def test_it_refuses_a_broker_of_another_build(account):
    ours, theirs = map(account.cleanup.enter_context, socket.socketpair())
    parser = account.start("sh", "-c", 'exec "$0" 3<&0', account.host.programs["spawnd-policy"],
                           stdin=theirs)
    ours.sendall(struct.pack(">II", 9, 5) + b"0.0.1")
    assert parser.wait(PATIENCE) == 1
    assert b"the broker must be restarted" in ours.recv(1000)
