"""Failing one system call of a running program from outside, and seeing what a worker gets."""

import collections
import contextlib
import fcntl
import functools
import os
import platform
import re
import subprocess

import grpc
import pytest

from harness.account import canaries_in
from harness.waiting import Reader
from harness.wire import Wire

# `who` is 0 for the traced process, and counts its descendants as they start.
Call = collections.namedtuple("Call", "who name nth site")


@functools.cache
def _tracer(host):
    if platform.machine() != "x86_64":
        pytest.skip("subjects/fail_call.c knows only the registers of x86-64")
    program = host.scratch / "fail_call"
    subprocess.run(["gcc", "-o", program, host.subjects / "fail_call.c", "-lseccomp"], check=True)
    return program


@contextlib.contextmanager
def _tracing(host, pid, *fault):
    """Yields a list, which afterwards holds the lines that subjects/fail_call.c printed."""
    lines = []
    with subprocess.Popen(map(str, [_tracer(host), pid, *fault]), stdout=subprocess.PIPE) as tracer:
        # Nothing reads it until the action is over.
        fcntl.fcntl(tracer.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
        output = Reader(tracer.stdout.fileno())
        try:
            output.expect("ready\n")
            yield lines
        finally:
            tracer.kill()
        lines += output.rest().splitlines()


def calls_during(host, pid, action):
    """The system calls of the process and its new descendants, up to the first execve."""
    with _tracing(host, pid) as lines:
        action()
    return [Call(int(who), name, int(nth), site) for who, name, nth, site in map(str.split, lines)]


def with_failure(host, pid, call, error, action):
    """Returns what action() does, and whether `call` was reached and made to fail meanwhile."""
    with _tracing(host, pid, *call[:3], error) as lines:
        result = action()
    return result, lines == ["failed"]


SURVEY = """exec 2>&1; : >ran
    cat /proc/self/mountinfo /proc/self/status /proc/self/limits /proc/self/[ug]id_map \
        /proc/1/status /proc/net/if_inet6 /etc/passwd /etc/group /etc/shadow $HOME/.copied
    find /proc/self/ns /proc/self/fd . -printf '%p %l %m\n'; env"""
FIELDS = r"Umask|[UG]id|Groups|Sig(Blk|Ign)|Cap\w+|NoNewPrivs|Seccomp\w*"


class Surveyor:
    """Asks for one worker again and again. It leaves a marker and says how it is confined."""

    def __init__(self, broker, profile, **request):
        self._wire = Wire(broker.account, broker.socket)
        self._channel = self._wire.open_channel()
        self._marker = broker.account.project / "ran"
        self._request = {"profile": profile, "cwd": str(broker.account.project), **request}

    def spawn(self):
        """Returns the worker's report as a list, or the refusal's message if nothing ran."""
        self._marker.unlink(missing_ok=True)
        try:
            return self._run()
        except grpc.RpcError as error:
            message = error.details()
            assert "spawnd-reason" in dict(error.trailing_metadata()), message
            assert not self._marker.exists(), f"the worker ran, although: {message}"
            assert not canaries_in(message)
            return message
        finally:
            if name := self._request.get("sandbox"):
                with contextlib.suppress(grpc.RpcError):
                    self._wire.call("Signal", stop_sandbox={"profile": self._request["profile"],
                                                            "name": name})

    def _run(self):
        worker = self._wire.spawn(self._channel, "/bin/sh", "-c", SURVEY, **self._request)
        text = worker.reader("terminal" if "terminal" in worker.fds else "stdout").rest()
        exited = worker.wait()
        self._channel.close(worker.fds.values())
        assert self._marker.exists(), f"the worker was said to have started, and then: {exited}"
        return [*sorted(filter(None, map(_lasting, text.splitlines()))), exited.exit_code]


def _lasting(line):
    """What a line of SURVEY says that is the same from one sandbox to the next."""
    if mount := re.fullmatch(r"\d+ \d+ \d+:\d+ (.*)", line):
        # Root's /etc is a view or a copy. Either way it may not read /etc/shadow.
        etc = re.search(r" /etc ro,nosuid,nodev", line)
        return etc[0] if etc else re.sub(r"(shared|master):\d+", r"\1", mount[1])
    if re.match(r"\w+:\t", line):
        return re.match(f"({FIELDS}):", line) and line
    if namespace := re.match(r"/proc/self/ns/(\w+) (\S+)", line):
        shared = os.readlink(f"/proc/thread-self/ns/{namespace[1]}") == namespace[2]
        return f"/proc/self/ns/{namespace[1]} {'shared' if shared else 'own'}"
    return re.sub(r"\[\d+\]|(?<=/proc/)\d+", "", line)
