"""A working directory and exported variables that last from one command to the next."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.resources
import re
import secrets
from subprocess import PIPE
from typing import Any

from spawnd import _client
from spawnd._errors import UnknownSandbox
from spawnd._process import _Run
from spawnd._request import CompletedProcess, absolute, own_directory, run_options
from spawnd.v1 import broker_pb2

# Without its comments and indentation, since it is part of every command.
_WRAPPER = re.sub(r"(?m)^ *(#.*\n|\n)?", "",
                  importlib.resources.files("spawnd").joinpath("shell.sh").read_text())
_CHOOSE = ('if command -v bash >/dev/null; then exec bash --norc -c "$2" bash "$1"; fi; '
           'exec /bin/sh -c "$2" sh "$1"')
# On ssh, the sandbox's end does not take the state with it.
FORGET = 'trap - EXIT; _spawnd_saved=1; command -p rm -rf -- "$_spawnd_dir"'


class ShellBase:
    """Holds what picks the sandbox, and nothing of the state in it."""

    def __init__(self, profile: str, sandbox: str | None, options: dict[str, Any]) -> None:
        self.profile = profile
        self.sandbox = sandbox or f"shell-{secrets.token_hex(8)}"
        self._used = False
        # Fixed now, since another workspace would be another sandbox.
        self._options: dict[str, Any] = {**options, "_caller_cwd": own_directory()}
        for name in ("cwd", "workspace"):
            if options.get(name) is not None:
                self._options[name] = absolute(options[name])

    def _prepare(self, script: str, input: str | bytes | None, capture_output: bool,
                 options: dict[str, Any]) -> dict[str, Any]:
        for name in ("cwd", "workspace", "no_workspace", "sandbox"):
            if name in options:
                raise TypeError(f"{name} is the same for all of a Shell's commands. Give it there.")
        options = {**self._options, **options}
        for name in ("stdin", "terminal", "shell"):
            if name in options:
                raise TypeError(f"a Shell takes no {name}. Use run() with sandbox=.")
        return {**run_options(input, capture_output, options), "stdin": PIPE,
                "args": ["/bin/sh", "-c", _CHOOSE, "sh", script, _WRAPPER],
                "profile": self.profile, "sandbox": self.sandbox}

    def _first_line(self, started: broker_pb2.Started) -> bytes:
        """Names the state after the sandbox's id: /tmp may be shared, or outlast the sandbox."""
        self._used = True
        digest = hashlib.sha256(started.sandbox.sandbox_id.encode()).hexdigest()
        return f"spawnd-shell-{digest[:32]}\n".encode()


class Shell(ShellBase):
    """Runs scripts in a named sandbox. `options` are run()'s, for every command."""

    def __init__(self, profile: str, sandbox: str | None = None, *,
                 client: _client.Client | None = None, **options: Any) -> None:
        super().__init__(profile, sandbox, options)
        self._client = client or _client.DEFAULT

    def run(self, script: str, *, input: str | bytes | None = None, capture_output: bool = False,
            timeout: float | None = None, check: bool = False, **options: Any) -> CompletedProcess:
        process = _Run(client=self._client, **self._prepare(script, input, capture_output, options))
        process.args = process._request.args = script
        return process.complete(input, timeout, check, self._first_line(process.started))

    def close(self) -> None:
        """Removes the state, and stops the sandbox."""
        try:
            if self._used:
                self.run(FORGET)
        finally:
            self._used = False
            with contextlib.suppress(UnknownSandbox):
                self._client.stop(self.profile, self.sandbox)

    def __enter__(self) -> Shell:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
