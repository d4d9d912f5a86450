"""The virtual machine's real users, and the installed units that serve them."""

import contextlib
import json
import os
import pathlib
import pwd
import shutil
import subprocess
import time
import types

from harness.account import Account, canaries_in
from harness.broker import PLAIN, Broker
from harness.deployments import EVERYTHING
from harness.host import User
from harness.waiting import wait_for


def remove(path):
    if path.exists():
        shutil.rmtree(path)


class Login(Account):
    """A user of the machine, with the environment that a login gives."""

    def __init__(self, name, cleanup):
        entry = pwd.getpwnam(name)
        self.host = types.SimpleNamespace(isolated=True)
        self.user = User(name, entry.pw_uid, entry.pw_gid)
        self.cleanup = cleanup
        self.home = pathlib.Path(entry.pw_dir)
        self.runtime = pathlib.Path(f"/run/user/{entry.pw_uid}")
        self.project = self.mkdir("src/project")
        cleanup.callback(remove, self.project)
        self.env = {"PATH": "/usr/bin:/bin", "HOME": self.home, "LANG": "C.UTF-8"}
        if name != "root":
            self.env["XDG_RUNTIME_DIR"] = self.runtime
            wait_for((self.runtime / "bus").exists, f"{name}'s systemd")


class Unit(Broker):
    """spawnd.socket and spawnd.service. `owner` manages them, and `account` calls."""

    def __init__(self, owner, account):
        self.owner, self.account = owner, account
        self._since = time.time()
        owner.cleanup.callback(self._finish)

    def systemctl(self, *arguments):
        return self.owner.run("systemctl", self.scope, *arguments)

    def show(self, name):
        return self.systemctl("show", "--value", "-p", name, "spawnd.service").ok()

    def serve(self, policy=""):
        self.write_policy(policy)
        self.systemctl("start", "spawnd.socket").ok()
        return self

    def drop_in(self, settings):
        self.owner.write(self.drop_ins / "test.conf", f"[Service]\n{settings}\n", 0o644)
        self.systemctl("daemon-reload").ok()

    def exit_when_idle_for(self, duration):
        """Changes nothing else in the installed command."""
        unit = pathlib.Path(self.show("FragmentPath")).read_text()
        command, = (line for line in unit.splitlines() if line.startswith("ExecStart="))
        assert "--idle-exit 5m" in command
        self.drop_in("ExecStart=\n" + command.replace("5m", duration))

    def pid(self):
        """The running broker, or None. Quicker than asking systemd."""
        with contextlib.suppress(OSError):
            for pid in self.processes():
                if os.readlink(f"/proc/{pid}/exe") == "/usr/bin/spawnd":
                    return pid
        return None

    def processes(self):
        return sorted(int(pid) for members in self.cgroup.rglob("cgroup.procs")
                      for pid in members.read_text().split())

    def sandbox_cgroups(self):
        return [path for path in self.cgroup.glob("sandboxes/*") if path.is_dir()]

    def wait_until_stopped(self):
        wait_for(lambda: self.show("ActiveState") in ("inactive", "failed"), "the service to stop")

    def journal(self):
        """The broker's lines during this test, as (priority, message)."""
        subprocess.run(["journalctl", "--sync"], check=True)
        lines = subprocess.check_output([
            "journalctl", "--output=json", "--all", f"--since=@{self._since:.6f}",
            "SYSLOG_IDENTIFIER=spawnd", f"_UID={self.owner.user.uid}"]).splitlines()
        return [(int(entry["PRIORITY"]), entry["MESSAGE"]) for entry in map(json.loads, lines)]

    def log(self):
        return "\n".join(message for _, message in self.journal())

    def _finish(self):
        """Every test also shows that the units stop, leave no cgroup and log no secret."""
        stopped = self.systemctl("stop", "spawnd.socket", "spawnd.service")
        log, audit = self.log(), json.dumps(self.audit())
        print(f"spawnd's journal:\n{log}")
        had_drop_ins = self.drop_ins.exists()
        for path in (self.config, self.state, self.drop_ins):
            remove(path)
        if had_drop_ins:
            self.systemctl("daemon-reload").ok()
        stopped.ok()
        assert not self.cgroup.exists() and not self.socket.exists()
        assert not canaries_in(log + audit)


class UserUnit(Unit):
    scope = "--user"

    def __init__(self, login):
        super().__init__(login, login)
        uid = login.user.uid
        self.socket = login.runtime / "spawnd/broker.sock"
        self.config = login.home / ".config/spawnd"
        self.state = login.home / ".local/state/spawnd"
        self.drop_ins = login.home / ".config/systemd/user/spawnd.service.d"
        self.cgroup = pathlib.Path(f"/sys/fs/cgroup/user.slice/user-{uid}.slice",
                                   f"user@{uid}.service/app.slice/spawnd.service")

    def write_policy(self, policy):
        self.owner.write(self.config / "policy.toml", f"version = 1\n{policy}\n{PLAIN}")


class SystemUnit(Unit):
    scope = "--system"
    socket = pathlib.Path("/run/spawnd/broker.sock")
    config = pathlib.Path("/etc/spawnd")
    state = pathlib.Path("/var/lib/spawnd")
    drop_ins = pathlib.Path("/etc/systemd/system/spawnd.service.d")
    cgroup = pathlib.Path("/sys/fs/cgroup/system.slice/spawnd.service")

    def write_policy(self, policy):
        self.owner.write(self.config / "policy.toml",
                         f"version = 1\n{EVERYTHING}\n{policy}\n{PLAIN}")
