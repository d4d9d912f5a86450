"""Which directory the user chose for a task, as against those that its commands went to.

After an idle time Hermes makes a new environment, and passes the last directory that a command
reported. That must not choose the workspace, or the model could take any project in the roots.
"""

from __future__ import annotations

import functools

_MOST_DIRECTORIES = 1000


class History:
    def __init__(self, made_up: set[str]) -> None:
        self._made_up = made_up
        self._last = ""
        self._chosen: set[str] = set()
        self._reported: set[str] = set()

    def report(self, cwd: str) -> None:
        if len(self._reported) < _MOST_DIRECTORIES:
            self._reported.add(cwd)
            if cwd not in self._chosen:
                self._made_up.add(cwd)

    def choice(self, cwd: str) -> str:
        """`cwd`, or if a command may have named that, the user's last choice."""
        may_be_reported = any(cwd in seen or len(seen) >= _MOST_DIRECTORIES
                              for seen in (self._reported, self._made_up))
        if cwd in self._chosen or not may_be_reported:
            self._chosen.add(cwd)
            self._last = cwd
        return self._last


@functools.lru_cache(maxsize=10000)
def _made_up_in(task: str) -> set[str]:
    """Shared by the task's profiles, since Hermes may pass one's last directory to another."""
    return set()


@functools.lru_cache(maxsize=10000)
def history_of(profile: str, task: str) -> History:
    return History(_made_up_in(task))
