"""A real spawnd, and spawnctl pointed at it."""

import copy
import json
import os
import socket
import tempfile

from harness.account import canaries_in
from harness.inside import INNER_SOCKET, Inside
from harness.waiting import PATIENCE, readable, wait_for

# In every policy: a workspace and nothing else. Most tests run all their profiles in one project.
PLAIN = """
[profiles.plain]
workspace.roots = ["~/src"]
workspace.shared_with = ["*"]
"""

# Profiles a and b each have a TOKEN; c allows the name, but its file lacks it.
THREE_PROFILES = "".join(f"""
[profiles.{name}]
extends = "plain"
env.files = ["{name}.env"]
env.allow = ["TOKEN"]
""" for name in "abc")


def write_three_profiles(account):
    """Writes the env files of THREE_PROFILES, and returns the tokens by profile."""
    account.write_token("c.env", "OTHER={}\n")
    return {name: account.write_token(f"{name}.env") for name in "ab"}


def audit_records(state):
    """One at a time, because a soak's log is large."""
    for path in sorted(state.glob("audit/*.jsonl")):
        # What follows the last newline is still being written.
        yield from map(json.loads, path.read_bytes().split(b"\n")[:-1])


def read_audit(state, event=None):
    return [record for record in audit_records(state) if event in (None, record["event"])]


def nested(profile, *argv, flags=()):
    """The command with which a worker asks for a spawn."""
    return ["spawnctl", "run", "-p", profile, *map(str, flags), "--", *argv]


class Broker:
    def __init__(self, account, argv=("spawnd",), env=None, **options):
        self.account = account
        self.socket = account.socket
        self.state = account.state
        self._log = account.cleanup.enter_context(tempfile.TemporaryFile("a+b"))
        notify = account.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        address = account.root / f"notify-{notify.fileno()}"
        notify.bind(str(address))
        address.chmod(0o666)
        self.process = account.start(*argv, env={"NOTIFY_SOCKET": address, **(env or {})},
                                     cwd=account.root, stdout=self._log, stderr=self._log,
                                     **options)
        account.cleanup.callback(self._finish)
        wait_for(lambda: readable(notify, 0.05) or self.process.poll() is not None, "spawnd")
        assert self.process.returncode is None, self.log()
        assert b"READY=1" in notify.recv(4096)
        # Left unread, it would fill up and block the broker at a later reload.
        notify.close()
        address.unlink()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def _finish(self):
        """Every test also shows that the broker survived it, stops cleanly and logs no secret."""
        try:
            if self.process.returncode is None:
                self.stop()
            assert not canaries_in(self.log())
            for record in audit_records(self.state):
                assert not canaries_in(json.dumps(record))
        finally:
            print(f"spawnd's log:\n{self.log()}")

    def log(self):
        # The broker shares the file's position, and would write where a seek had left it.
        fd = self._log.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    def audit(self, event=None):
        return read_audit(self.state, event)

    def denials(self):
        return [record["reason"] for record in self.audit("denied")]

    def called_by(self, account, path=None):
        """The same broker, with `account` as the one who runs spawnctl."""
        view = copy.copy(self)
        view.account, view.socket = account, path or self.socket
        return view

    def enter(self, profile, **options):
        """The same broker, called from a new worker of `profile`, which is its `account`."""
        return self.called_by(Inside(self, profile, **options), INNER_SOCKET)

    def report(self, *arguments):
        return json.loads(self.ctl(*arguments, "--json").ok())

    def profiles(self):
        return [profile["name"] for profile in self.report("profiles")["profiles"]]

    def spawn_ids(self, *flags):
        return [spawn["spawn_id"] for spawn in self.report("ps", *flags)["spawns"]]

    def last_id(self):
        return self.audit("spawn")[-1]["spawn_id"]

    def ctl_argv(self, *arguments):
        return ["spawnctl", "--socket", str(self.socket), *arguments]

    def run_argv(self, profile, *argv, flags=()):
        return self.ctl_argv("run", "-p", profile, *flags, "--", *argv)

    def ctl(self, *arguments, **options):
        return self.account.run(*self.ctl_argv(*arguments), **options)

    def run(self, profile, *argv, flags=(), **options):
        return self.account.run(*self.run_argv(profile, *argv, flags=flags), **options)

    def sh(self, profile, script, **options):
        return self.run(profile, "sh", "-ec", script, **options)

    def environment(self, profile, **options):
        entries = self.run(profile, "env", "-0", **options).ok().split("\0")[:-1]
        return dict(entry.split("=", 1) for entry in entries)

    def start(self, profile, script="echo ready; exec sleep infinity", flags=(), **options):
        """Returns spawnctl's process once the script has printed "ready"."""
        argv = self.run_argv(profile, "sh", "-ec", script, flags=flags)
        process = self.account.start(*argv, **options)
        process.output.expect("ready\n")
        return process

    def start_on_terminal(self, profile, *argv, flags=()):
        return self.account.start_on_terminal(*self.run_argv(profile, *argv, flags=flags))

    def assert_serving(self):
        assert self.run("plain", "echo", "serving", flags=["--no-workspace"]).ok() == "serving"

    def refusal(self, profile, *words, argv=("echo", "ran"), **options):
        """Asserts that nothing runs and that the error has `words`. Returns the audited reason."""
        before = len(self.audit("refusal"))
        assert self.run(profile, *argv, **options).failed(125, *words).out == ""
        record, = self.audit("refusal")[before:]
        return record["reason"]

    def assert_refuses(self, profile, reason, *words, argv=("echo", "ran"), **options):
        """The refusal mentions `words`, is audited, starts nothing and leaves the broker fine."""
        before = len(self.audit())
        result = self.run(profile, *argv, **options).failed(125, *words)
        assert result.out == ""
        added = [(r["event"], r.get("reason")) for r in self.audit()[before:]]
        assert added == [("refusal", reason)], result
        self.assert_serving()
        return result
