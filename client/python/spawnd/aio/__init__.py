"""The asyncio twin of the package."""

from spawnd.aio._client import Client
from spawnd.aio._process import Process, create_subprocess_exec, create_subprocess_shell, run
from spawnd.aio._shell import Shell
from spawnd.aio._streams import TerminalStream

__all__ = ["Client", "Process", "Shell", "TerminalStream", "create_subprocess_exec",
           "create_subprocess_shell", "run"]
