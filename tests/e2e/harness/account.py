"""One user's made-up home, and the programs that a test runs from it."""

import contextlib
import dataclasses
import fcntl
import os
import pathlib
import re
import secrets
import struct
import subprocess
import tempfile
import termios
import time

from harness.host import remove_tree
from harness.waiting import PATIENCE, Reader

CANARY_PATTERN = "canary-[0-9a-f]{32}"
SETPRIV = "/usr/bin/setpriv"


def canary():
    """A made-up secret. A probe searches for the pattern, so it need not be told the value."""
    while True:
        digits = secrets.token_hex(16)
        # The log's blanking takes a word for a token only if its letters and digits are mixed.
        if len(re.findall(r"\d+|\D+", digits)) > 6:
            return "canary-" + digits


def canaries_in(text):
    return set(re.findall(CANARY_PATTERN, text))


@dataclasses.dataclass
class Result:
    code: int
    out: str
    err: str

    def ok(self):
        """Asserts success, and returns the output without its final newlines."""
        assert self.code == 0, self
        return self.out.rstrip("\n")

    def failed(self, code, *words):
        """Asserts the exit code, or any failure for None, and what the error mentions."""
        assert self.code == code if code else self.code != 0, self
        for word in words:
            assert str(word) in self.err, self
        assert not canaries_in(self.err), self
        return self


class Terminal(Reader):
    """The master side of a terminal that `process` runs on."""

    process = None

    def type(self, text):
        os.write(self.fd, text.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


class Account:
    def __init__(self, host, user, cleanup, root=None):
        self.host = host
        self.user = user
        self.cleanup = cleanup
        self.root = pathlib.Path(root or tempfile.mkdtemp(prefix="", dir=host.scratch))
        cleanup.callback(remove_tree, self.root)
        self.root.chmod(0o755)
        self._own(self.root)
        self.home = self.root / "home"
        self.project = self.mkdir("src/project")
        self.runtime = self.mkdir(self.root / "run", 0o700)
        self.config = self.home / ".config/spawnd"
        self.state = self.home / ".local/state/spawnd"
        self.socket = self.runtime / "spawnd/broker.sock"
        # Every broker and caller holds this, and no worker should.
        self.ambient_token = canary()
        self.env = {
            "PATH": f"{host.bin}:/usr/bin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TMPDIR": str(self.mkdir(self.root / "tmp")),
            "XDG_CONFIG_HOME": str(self.config.parent),
            "XDG_STATE_HOME": str(self.state.parent),
            "XDG_RUNTIME_DIR": str(self.runtime),
            "TOKEN": self.ambient_token,
        }

    # Files belong to the user, and a relative path starts at the home.

    def mkdir(self, path, mode=0o755):
        path = self.home / path
        if not path.exists():
            self.mkdir(path.parent)
            path.mkdir()
            path.chmod(mode)
            self._own(path)
        return path

    def write(self, path, content, mode=0o600):
        """Replaces the file by renaming, as editors do."""
        path = self.home / path
        draft = self.mkdir(path.parent) / f"{path.name}.new"
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.chmod(mode)
        self._own(draft)
        return draft.rename(path)

    def symlink(self, path, target):
        path = self.home / path
        path.symlink_to(target)
        self._own(path)
        return path

    def write_policy(self, text):
        return self.write(self.config / "policy.toml", "version = 1\n" + text)

    def write_token(self, name, template="TOKEN={}\n"):
        """Puts a new canary in a file beside the policy, and returns the canary."""
        token = canary()
        self.write(self.config / name, template.format(token))
        return token

    def _own(self, path):
        os.lchown(path, self.user.uid, self.user.gid)

    # Programs run as the user, in the project, and end with the test. In `env`, None unsets.

    def start(self, *argv, env=None, cwd=None, **options):
        """Returns the Popen. If its output is a pipe, `output` is a Reader for it."""
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE,
                   "start_new_session": True, **options}
        if self.host.isolated:
            # Popen's own `user` needs fork(), where gRPC's handlers can deadlock this process.
            groups = ",".join(map(str, self.user.groups))
            argv = (SETPRIV, f"--reuid={self.user.uid}", f"--regid={self.user.gid}",
                    f"--groups={groups}" if groups else "--clear-groups", "--", *argv)
        variables = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        process = subprocess.Popen(argv, env=variables, cwd=cwd or self.project, umask=0o022,
                                   **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        # The caller may look at the process at once, so it must be the program by then.
        with contextlib.suppress(OSError):
            while os.readlink(f"/proc/{process.pid}/exe") == SETPRIV:
                time.sleep(0.001)
        if process.stdout:
            process.output = Reader(process.stdout.fileno())
        return process

    def run(self, *argv, stdin="", timeout=PATIENCE, **options):
        process = self.start(*argv, stderr=subprocess.PIPE, **options)
        streams = process.communicate(os.fsencode(stdin), timeout)
        return Result(process.returncode, *map(os.fsdecode, streams))

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def start_on_terminal(self, *argv, env=None):
        master, slave = os.openpty()
        self.cleanup.callback(os.close, master)
        os.fchown(slave, self.user.uid, -1)
        terminal = Terminal(master)
        terminal.resize(30, 90)
        terminal.process = self.start("setsid", "--ctty", *argv, stdin=slave, stdout=slave,
                                      stderr=slave, start_new_session=False,
                                      env={"TERM": "vt100", **(env or {})})
        os.close(slave)
        return terminal

    def init_repository(self, path=None):
        self.sh("git init -q -b main; git config user.name Ana; git config user.email a@a.invalid;"
                "git commit -q --allow-empty -m first", cwd=path)
