"""The provider's defaults, which suit a disposable cloud sandbox."""

import abc
from typing import Any


class TerminalEnvironmentProvider(abc.ABC):
    is_remote = True
    is_container = True
    skip_container_guards = True
    probe_at_prompt_build = True

    @property
    def env_description(self) -> str:
        return "some environment"

    @abc.abstractmethod
    def is_available(self) -> bool: ...

    @abc.abstractmethod
    def create_environment(self, *, cwd: str, timeout: int, task_id: str = "default",
                           **more: Any) -> Any: ...
