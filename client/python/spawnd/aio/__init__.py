"""The asyncio twin of the package."""

from spawnd.aio._client import Client
from spawnd.aio._detached import Detached, detach
from spawnd.aio._events import Attachment, OutputStream, Watch
from spawnd.aio._process import Process, create_subprocess_exec, create_subprocess_shell, run
from spawnd.aio._shell import Shell
from spawnd.aio._streams import TerminalStream

__all__ = ["Attachment", "Client", "Detached", "OutputStream", "Process", "Shell", "TerminalStream",
           "Watch", "create_subprocess_exec", "create_subprocess_shell", "detach", "run"]
