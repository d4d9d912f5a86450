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
QUIETLY: dict[str, Any] = dict(check=False, timeout=None, capture_output=True, stdout=None,
                               stderr=None)
# The wrapper's code if the last directory has gone. The next script does run.
NOT_RUN = 125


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

    def _prepare(self, script: str, input: str | bytes | None, options: dict[str, Any]
                 ) -> tuple[dict[str, Any], tuple[str | bytes | None, float | None, bool]]:
        """The arguments to start the script with, and its input, timeout and check."""
        for name in ("cwd", "workspace", "no_workspace", "sandbox"):
            if name in options:
                raise TypeError(f"{name} is the same for all of a Shell's commands. Give it there.")
        options = {**self._options, **options}
        for name in ("stdin", "terminal", "shell"):
            if name in options:
                raise TypeError(f"a Shell takes no {name}. Use run() with sandbox=.")
        default_input = options.pop("input", None)
        input = default_input if input is None else input
        ending = input, options.pop("timeout", None), options.pop("check", False)
        capture_output = options.pop("capture_output", False)
        return {**run_options(input, capture_output, options), "stdin": PIPE,
                "args": ["/bin/sh", "-c", _CHOOSE, "sh", script, _WRAPPER],
                "profile": self.profile, "sandbox": self.sandbox}, ending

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

    def run(self, script: str, *, input: str | bytes | None = None,
            **options: Any) -> CompletedProcess:
        arguments, ending = self._prepare(script, input, options)
        process = _Run(client=self._client, **arguments)
        process.args = process._request.args = script
        return process.complete(*ending, self._first_line(process.started))

    def close(self) -> None:
        """Removes the state, and stops the sandbox."""
        try:
            if self._used and self.run(FORGET, **QUIETLY).returncode == NOT_RUN:
                self.run(FORGET, **QUIETLY)
        finally:
            self._used = False
            with contextlib.suppress(UnknownSandbox):
                self._client.stop(self.profile, self.sandbox)

    def __enter__(self) -> Shell:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
