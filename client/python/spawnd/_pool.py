"""Threads for steps that block in gRPC, so that their caller can time out or be interrupted."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable

_MOST_IDLE = 4
# A signal that comes just before a wait does not end it, so the main thread waits in slices.
_SLICE_SECONDS = 0.25


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + seconds


def left_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - time.monotonic())


def gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def next_wait(deadline: float | None) -> float | None:
    """How long this thread may block on its way to `deadline`."""
    left = left_until(deadline)
    if not gets_signals():
        return left
    return _SLICE_SECONDS if left is None else min(left, _SLICE_SECONDS)


def start_thread(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        # A Ctrl-C can make `start` release its lock twice, and that error would hide it.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


class Job:
    """Starts `work` at once. Unlike an executor's, it does not hold up the interpreter's exit."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = [work]
        self._errors: list[BaseException] = []
        self._done = False
        self._running = threading.Lock()
        self._running.acquire()
        inbox = None
        with contextlib.suppress(IndexError):
            inbox = _idle.pop()
        if not inbox:
            inbox = queue.SimpleQueue()
            start_thread(threading.Thread(target=_serve, args=[inbox], name="spawnd", daemon=True))
        inbox.put(self)

    def wait(self, deadline: float | None) -> bool:
        """Returns False at the deadline, and raises what the work raised."""
        while not self._done:
            seconds = next_wait(deadline)
            if seconds == 0:
                return False
            self._running.acquire(timeout=-1 if seconds is None else seconds)
        if self._errors:
            raise self._errors.pop()  # Taken out, or its traceback would make a cycle.
        return True


def _serve(inbox: queue.SimpleQueue[Job]) -> None:
    stays = True
    while stays:
        job = inbox.get()
        try:
            job._work.pop()()
        except BaseException as error:
            job._errors.append(error)
        if stays := len(_idle) < _MOST_IDLE:
            _idle.append(inbox)
        job._done = True
        job._running.release()
        del job


_idle: list[queue.SimpleQueue[Job]] = []
os.register_at_fork(after_in_child=_idle.clear)
