"""The keywords of subprocess and asyncio that mean something else for a worker, or nothing."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection
from typing import Any

_IDS = "the policy chooses a worker's user and groups. See the profile's run_as."
_WINDOWS = "it is only for Windows."
# The values that say what a worker gets anyway, and why it can have no other.
_FIXED: dict[str, tuple[tuple[object, ...], str]] = {
    "bufsize": ((-1, 0, None), "only Popen has buffered files. With asyncio, pass limit."),
    "close_fds": ((True,), "a worker inherits no descriptor. Name those it needs in pass_fds."),
    "creationflags": ((0,), _WINDOWS),
    "extra_groups": ((None,), _IDS),
    "group": ((None,), _IDS),
    "preexec_fn": ((None, os.setsid, os.setpgrp),
                   "a worker is not forked from this process, so none of its code runs there. "
                   "Set limits in the profile, or start the command with a script."),
    "process_group": ((None, 0), "a worker has a session of its own, so it can join no other "
                                 "group. Pass 0, and use send_signal(process_group=True)."),
    "restore_signals": ((True,), "a worker inherits no ignored signal. Have the command ignore "
                                 "it, as with `trap '' PIPE` in a shell."),
    "startupinfo": ((None,), _WINDOWS),
    "umask": ((-1,), "a worker has the umask of its backend. Set another in the command, as in "
                     "['sh', '-c', 'umask 077; exec \"$@\"', 'sh', *args]."),
    "user": ((None,), _IDS),
}


def translated(options: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`options` with only `known` names. Raises TypeError for one that cannot be honoured."""
    for name, value in options.items():
        if name in _FIXED:
            harmless, why = _FIXED[name]
            if value not in harmless:
                raise TypeError(f"spawnd cannot honour this {name}: {why}")
        elif name not in known:
            public = [each for each in (*known, *_FIXED) if not each.startswith("_")]
            hint = "".join(f". Did you mean {near!r}?"
                           for near in difflib.get_close_matches(name, public, 1, 0.8))
            raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    result = {name: value for name, value in options.items() if name in known}
    if options.get("preexec_fn") or options.get("process_group") == 0:
        result["start_new_session"] = True
    return result
