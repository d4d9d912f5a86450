"""What the package keeps on its caller's event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
_tasks: set[asyncio.Task[Any]] = set()  # A loop holds its tasks only weakly.


def background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task whose result may go unread, if its caller is cancelled."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()


class _Handler:
    """Passes on every error but those of gRPC's wake-ups.

    gRPC wakes all loops with one socket. Each loop but the first finds it empty, or finds an event
    for a loop that has closed, and raises. No event is lost: github.com/grpc/grpc/issues/25364.
    """

    def __init__(self, previous: Any) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if ("PollerCompletionQueue" in context.get("message", "")
                and isinstance(context.get("exception"), (OSError, RuntimeError))):
            return
        if self._previous:
            self._previous(loop, context)
        else:
            loop.default_exception_handler(context)


def ignore_spurious_wakeups(loop: asyncio.AbstractEventLoop) -> None:
    handler = loop.get_exception_handler()
    if not isinstance(handler, _Handler):
        loop.set_exception_handler(_Handler(handler))
