"""A terminal backend for Hermes Agent: each profile's commands run under its spawnd profile."""

import importlib.util
from typing import Any


def register(ctx: Any) -> None:
    if not importlib.util.find_spec("spawnd"):
        raise ImportError("the spawnd plugin needs spawnd's Python client. In spawnd's source, run "
                          "`pip install ./client/python` with the pip of Hermes's Python.")
    # Imports are relative, because Hermes gives a plugin in a folder a module name of its own.
    from ._provider import SpawndProvider

    ctx.register_terminal_environment_provider(SpawndProvider())
