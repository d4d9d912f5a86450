"""A stand-in for Hermes Agent's base class, with none of its code. docs/hermes.md has the version.

It behaves as that does where a backend can go wrong:

- A login shell makes a snapshot of `export -p`, which each command restores and saves again. Names
  that the backend excludes are unset first, and keep the value that the command was started with.
- If that first shell fails, another is tried. Errors are swallowed, and there is no snapshot.
- A command with `sudo` in it gets SUDO_PASSWORD as its first line of input.
- The directory comes back in the output, and one that is missing gives code 126.
- `_run_bash` is called in another thread, with a copy of the context.
- Output is read from the descriptor until shortly after the exit, which two threads poll for.
- A timeout calls `_kill_process`, and would kill the host's process `pid` if the handle had one.
- The finalizer calls `cleanup`.
"""

import abc
import concurrent.futures
import contextlib
import contextvars
import os
import re
import secrets
import select
import shlex
import threading
import time
from typing import Any

from tools.interrupt import is_thread_interrupted


class EnvironmentConnectionError(RuntimeError):
    def __init__(self, reason: str, *, retry_hint: str = "") -> None:
        super().__init__(reason)
        self.retry_hint = retry_hint


class BaseEnvironment(abc.ABC):
    def __init__(self, cwd: str, timeout: int) -> None:
        self.cwd, self.timeout = cwd, timeout
        self._session_id = secrets.token_hex(6)
        self._snapshot_path = f"/tmp/hermes-snap-{self._session_id}.sh"
        self._snapshot_ready = self._recreated = False

    @abc.abstractmethod
    def _run_bash(self, cmd_string: str, *, login: bool = False, timeout: int = 120,
                  stdin_data: str | None = None) -> Any: ...

    @abc.abstractmethod
    def cleanup(self) -> None: ...

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            self.cleanup()

    def _snapshot_excluded_passthrough_names(self) -> tuple[str, ...]:
        return ()

    def _mark_recreated(self) -> None:
        self._recreated = True

    def _kill_process(self, proc: Any) -> None:
        proc.kill()

    def _saving(self) -> str:
        path, names = self._snapshot_path, " ".join(self._snapshot_excluded_passthrough_names())
        return (f"umask 077; _draft={path}.$BASHPID; "
                f"(unset {names} 2>/dev/null; export -p) >$_draft && mv -f $_draft {path}")

    def _reporting(self) -> str:
        return f'printf "\\n{self._session_id}<"; pwd -P; echo ">{self._session_id}"'

    @staticmethod
    def _entering(cwd: str) -> str:
        return "cd -- " + ("~" + shlex.quote(cwd[1:]) if cwd.startswith("~/") else
                           cwd if cwd == "~" else shlex.quote(cwd))

    def init_session(self) -> None:
        script = (f"{self._saving()} || exit\n{self._entering(self.cwd)} 2>/dev/null\n"
                  f"{self._reporting()}")
        self._snapshot_ready = False
        with contextlib.suppress(Exception):
            self._snapshot_ready = self._run(script, True, 300, None, None)["returncode"] == 0
        if not self._snapshot_ready:
            with contextlib.suppress(Exception):
                self._run("true", False, 300, None, None)

    def _prepare_command(self, command: str) -> tuple[str, str | None]:
        return command, os.environ.get("SUDO_PASSWORD") if "sudo" in command else None

    def _wrap_command(self, command: str, cwd: str) -> str:
        names = self._snapshot_excluded_passthrough_names()
        lines = [f"_had_{name}=${{{name}+1}} _was_{name}=${{{name}-}}" for name in names]
        if self._snapshot_ready:
            lines.append(f". {self._snapshot_path} >/dev/null 2>&1")
        lines += [f'if [ "$_had_{name}" ]; then export {name}="$_was_{name}"; '
                  f"else unset {name}; fi" for name in names]
        lines += [f"{self._entering(cwd)} || exit 126", f"eval {shlex.quote(command)}", "_code=$?"]
        if self._snapshot_ready:
            lines.append(self._saving())
        return "\n".join([*lines, self._reporting(), "exit $_code"])

    def execute(self, command: str, cwd: str = "", *, timeout: int | None = None,
                stdin_data: str | None = None, bounded_capture: bool = False) -> dict[str, Any]:
        command, password = self._prepare_command(command)
        data = f"{password}\n{stdin_data or ''}" if password else stdin_data
        script, thread = self._wrap_command(command, cwd or self.cwd), threading.get_ident()
        context, login = contextvars.copy_context(), not self._snapshot_ready
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            result = pool.submit(lambda: context.run(
                self._run, script, login, timeout or self.timeout, data, thread)).result()
        if self._recreated:
            self._recreated, result["environment_recreated"] = False, True
        return result

    def _run(self, script: str, login: bool, timeout: int, data: str | None,
             thread: int | None) -> dict[str, Any]:
        process = self._run_bash(script, login=login, timeout=timeout, stdin_data=data)
        chunks: list[bytes] = []
        reader = threading.Thread(target=self._read, args=[process, chunks])
        reader.start()
        deadline = time.monotonic() + timeout
        while (code := process.poll()) is None:
            if is_thread_interrupted(thread) or time.monotonic() > deadline:
                assert not getattr(process, "pid", None), "Hermes would kill this pid on the host"
                self._kill_process(process)
                code = 130 if is_thread_interrupted(thread) else 124
                break
            time.sleep(0.005)
        reader.join()
        process.stdout.close()
        output = b"".join(chunks).decode(errors="replace")
        result = {"output": output, "returncode": code}
        if match := re.search(f"\n{self._session_id}<(.*)\n>{self._session_id}\n", output):
            self.cwd = match[1]
            result.update(output=output.replace(match[0], ""), cwd=match[1], cwd_observed=True)
        return result

    @staticmethod
    def _read(process: Any, chunks: list[bytes]) -> None:
        ended = False
        while True:
            if select.select([process.stdout], [], [], 0.1)[0]:
                chunks.append(os.read(process.stdout.fileno(), 1 << 16))
                if not chunks[-1]:
                    return
            elif ended:
                return
            else:
                ended = process.poll() is not None
