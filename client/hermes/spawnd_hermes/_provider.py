"""What Hermes asks of a backend before it has an environment."""

from __future__ import annotations

from typing import Any

from agent.terminal_env_provider import TerminalEnvironmentProvider
from hermes_cli.profiles import get_active_profile_name

from ._environment import SpawndEnvironment
from ._notes import place
from ._sandbox import describe


class SpawndProvider(TerminalEnvironmentProvider):
    name = "spawnd"
    display_name = "spawnd"
    description = "Run commands under the spawnd profile of this profile's name."
    # The host's user, home and programs are not those of a command.
    is_remote = True
    # Hermes would discard a working directory under /home, where most workspaces are.
    is_container = False
    # A workspace is the user's real files, so Hermes must go on asking about dangerous commands.
    skip_container_guards = False
    # If it probes, Hermes does not show the model `env_description`.
    probe_at_prompt_build = False

    def is_available(self) -> bool:
        """Even with no broker: Hermes would hide its tools, and nobody would see the reason."""
        return True

    @property
    def env_description(self) -> str:
        return self._state()[1]

    def probe(self) -> tuple[str, str]:
        ready, text = self._state()
        return "ready" if ready else "unavailable", text

    def doctor_checks(self) -> list[tuple[bool, str, str]]:
        ready, text = self._state()
        return [(ready, "spawnd backend", text)]

    def setup_instructions(self) -> list[str]:
        return ["Write a policy with `spawnctl import hermes`, and start the broker with",
                "`systemctl --user enable --now spawnd.socket`."]

    def create_environment(self, *, cwd: str, timeout: int, task_id: str = "default",
                           **more: Any) -> SpawndEnvironment:
        return SpawndEnvironment(get_active_profile_name(), task_id, cwd, timeout)

    @staticmethod
    def _state() -> tuple[bool, str]:
        """Never remembered: one provider serves every profile, and a reload can move one."""
        try:
            profile = describe(get_active_profile_name())
        except RuntimeError as error:
            return False, f"spawnd, which can run nothing at present ({error})"
        return True, place(profile.name, profile.backend)
