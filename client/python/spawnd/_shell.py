"""A working directory and exported variables that last from one command to the next."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.resources
import re
import secrets
import weakref
from collections.abc import Iterator
from subprocess import PIPE
from typing import Any

from spawnd import _client
from spawnd._channel import PATIENCE
from spawnd._errors import SandboxChanged, UnknownSandbox
from spawnd._process import _Run
from spawnd._request import (CompletedProcess, absolute, added_directories, own_directory,
                             run_options)
from spawnd.v1 import broker_pb2

# Without its comments and indentation, since it is part of every command.
_WRAPPER = re.sub(r"(?m)^ *(#.*\n|\n)?", "",
                  importlib.resources.files("spawnd").joinpath("shell.sh").read_text())
_CHOOSE = ('if command -v bash >/dev/null; then exec bash --norc -c "$1" bash "$2"; fi; '
           'exec /bin/sh -c "$1" sh "$2"')
# On ssh, the sandbox's end does not take the state with it.
FORGET = 'trap - EXIT; _spawnd_saved=1; command -p rm -rf -- "$_spawnd_dir"'
QUIETLY: dict[str, Any] = dict(check=False, timeout=PATIENCE, capture_output=True, stdout=None,
                               stderr=None)
_shells: weakref.WeakSet[ShellBase] = weakref.WeakSet()


class ShellBase:
    """Holds what picks the sandbox, and nothing of the state in it."""

    def __init__(self, profile: str, sandbox: str | None, options: dict[str, Any]) -> None:
        self.profile = profile
        self.sandbox = sandbox or f"shell-{secrets.token_hex(8)}"
        # The sandbox that holds the state, from the first script on.
        self.sandbox_id: str | None = options.pop("sandbox_id", None)
        # What the next script needs of the state: see shell.sh.
        self._expects = "old" if self.sandbox_id else "any"
        # Fixed now, since another workspace would be another sandbox.
        self._options: dict[str, Any] = {**options, "_caller_cwd": own_directory()}
        for name in ("cwd", "workspace"):
            if options.get(name) is not None and not options.get("no_workspace"):
                self._options[name] = absolute(options[name])
        self._options["add_dirs"] = added_directories(options.get("add_dirs", ()))
        _shells.add(self)

    def reset(self) -> None:
        """Has the next script start afresh: in the first directory, with the profile's variables,
        and in a new sandbox if the old one has gone."""
        self._expects = "new"

    def _prepare(self, script: str, input: str | bytes | None, options: dict[str, Any]
                 ) -> tuple[dict[str, Any], str | bytes | None, float | None, bool]:
        """The arguments to start the script with, and its input, timeout and check."""
        for name in ("cwd", "workspace", "no_workspace", "add_dirs", "restrict", "sandbox",
                     "sandbox_id"):
            if name in options:
                raise TypeError(f"{name} is the same for all of a Shell's commands. Give it there.")
        options = {**self._options, **options}
        for name in ("stdin", "terminal", "shell", "executable"):
            if name in options:
                raise TypeError(f"a Shell takes no {name}. Use run() with sandbox=.")
        default_input = options.pop("input", None)
        input = default_input if input is None else input
        timeout, check = options.pop("timeout", None), options.pop("check", False)
        capture_output = options.pop("capture_output", False)
        if self.sandbox_id and (self._expects != "new" or script is FORGET):
            options.update(sandbox_id=self.sandbox_id, replace=False)
        return {**run_options(input, capture_output, timeout, options), "stdin": PIPE,
                "args": script, "_wrapper": ["/bin/sh", "-c", _CHOOSE, "sh", _WRAPPER],
                "profile": self.profile, "sandbox": self.sandbox}, input, timeout, check

    def _first_line(self, started: broker_pb2.Started) -> bytes:
        """Names the state after the sandbox's id: /tmp may be shared, or outlast the sandbox."""
        self.sandbox_id = started.sandbox.sandbox_id
        digest = hashlib.sha256(self.sandbox_id.encode()).hexdigest()
        return f"{self._expects} spawnd-shell-{digest[:32]}\n".encode()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except SandboxChanged as error:
            raise SandboxChanged(
                "the script did not run, because the shell's directory and variables went with its "
                f"sandbox. Call reset() to go on without them. The broker said: {error}") from None

    def _ran(self, result: CompletedProcess, check: bool) -> CompletedProcess:
        if result.returncode >= 0:  # A wrapper that was killed may not have made the state yet.
            self._expects = "old"
        if check:
            result.check_returncode()
        return result

    def _is_superseded(self, listed: broker_pb2.ListResponse) -> bool:
        """Whether its name now stands for another sandbox, which is not this shell's to stop."""
        ids = {each.sandbox_id for each in listed.sandboxes
               if (each.profile, each.name) == (self.profile, self.sandbox)}
        return self.sandbox_id not in ids

    def _closed(self) -> None:
        """This program's other Shells of the sandbox start afresh too, since it asked for that."""
        sandbox_id = self.sandbox_id
        for shell in list(_shells):
            if shell is self or (sandbox_id and shell.sandbox_id == sandbox_id):
                shell.sandbox_id, shell._expects = None, "any"


class Shell(ShellBase):
    """Runs scripts in a named sandbox. `options` are run()'s, for every command."""

    def __init__(self, profile: str, sandbox: str | None = None, *,
                 client: _client.Client | None = None, **options: Any) -> None:
        super().__init__(profile, sandbox, options)
        self._client = client or _client.DEFAULT

    def run(self, script: str, *, input: str | bytes | None = None,
            **options: Any) -> CompletedProcess:
        arguments, input, timeout, check = self._prepare(script, input, options)
        with self._explaining():
            process = _Run(client=self._client, **arguments)
            return self._ran(process.complete(input, timeout, False, self._first_line), check)

    def close(self) -> None:
        """Removes the state, and stops the sandbox."""
        superseded = False
        try:
            if self.sandbox_id:
                self.reset()
                self.run(FORGET, **QUIETLY)
        except SandboxChanged:
            superseded = self._is_superseded(self._client.list())
        finally:
            self._closed()
            if not superseded:
                with contextlib.suppress(UnknownSandbox):
                    self._client.stop(self.profile, self.sandbox)

    def __enter__(self) -> Shell:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
