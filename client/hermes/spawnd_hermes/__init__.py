"""A terminal backend for Hermes Agent: each profile's commands run under its spawnd profile."""

from typing import Any


def register(ctx: Any) -> None:
    # Imports are relative, because Hermes gives a plugin in a folder a module name of its own.
    from ._provider import SpawndProvider

    ctx.register_terminal_environment_provider(SpawndProvider())
