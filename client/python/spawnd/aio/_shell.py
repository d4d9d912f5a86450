"""Shell, for event loops."""

from __future__ import annotations

import contextlib
from typing import Any

from spawnd._errors import SandboxChanged, UnknownSandbox
from spawnd._flows import CHUNK
from spawnd._request import CompletedProcess, Request
from spawnd._shell import FORGET, QUIETLY, ShellBase
from spawnd.aio import _client
from spawnd.aio._process import complete


class Shell(ShellBase):
    """As spawnd.Shell."""

    def __init__(self, profile: str, sandbox: str | None = None, *,
                 client: _client.Client | None = None, **options: Any) -> None:
        super().__init__(profile, sandbox, options)
        self._client = client or _client.DEFAULT

    async def run(self, script: str, *, input: str | bytes | None = None,
                  **options: Any) -> CompletedProcess:
        arguments, input, timeout, check = self._prepare(script, input, options)
        limit = arguments.pop("limit", CHUNK)
        with self._explaining():
            return self._ran(await complete(Request.of(**arguments), input, timeout, False,
                                            self._first_line, client=self._client, limit=limit),
                             check)

    async def close(self) -> None:
        """Removes the state, and stops the sandbox."""
        superseded = False
        try:
            if self.sandbox_id:
                self.reset()
                await self.run(FORGET, **QUIETLY)
        except SandboxChanged:
            superseded = self._is_superseded(await self._client.list())
        finally:
            self._closed()
            if not superseded:
                with contextlib.suppress(UnknownSandbox):
                    await self._client.stop(self.profile, self.sandbox)

    async def __aenter__(self) -> Shell:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
