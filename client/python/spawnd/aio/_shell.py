"""Shell, for event loops."""

from __future__ import annotations

import contextlib
from typing import Any

from spawnd._errors import UnknownSandbox
from spawnd._request import CompletedProcess
from spawnd._shell import FORGET, NOT_RUN, QUIETLY, ShellBase
from spawnd.aio import _client
from spawnd.aio._process import start


class Shell(ShellBase):
    """As spawnd.Shell."""

    def __init__(self, profile: str, sandbox: str | None = None, *,
                 client: _client.Client | None = None, **options: Any) -> None:
        super().__init__(profile, sandbox, options)
        self._client = client or _client.DEFAULT

    async def run(self, script: str, *, input: str | bytes | None = None,
                  **options: Any) -> CompletedProcess:
        arguments, ending = self._prepare(script, input, options)
        process = await start(client=self._client, **arguments)
        process._request.args = script
        return await process._complete(*ending, self._first_line(process.started))

    async def close(self) -> None:
        """Removes the state, and stops the sandbox."""
        try:
            if self._used and (await self.run(FORGET, **QUIETLY)).returncode == NOT_RUN:
                await self.run(FORGET, **QUIETLY)
        finally:
            self._used = False
            with contextlib.suppress(UnknownSandbox):
                await self._client.stop(self.profile, self.sandbox)

    async def __aenter__(self) -> Shell:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
