"""A gateway that runs commands for many profiles from one process, and holds none of their secrets.

Each line of input is a request, and each line of output a reply, in JSON:

    {"id": 1, "profile": "work", "script": "git status"}
    {"id": 1, "backend": "local", "code": 0, "output": "On branch main\\n"}

A request may add "sandbox": NAME, and a "mode" of "terminal" or "background". A background command
is answered twice: with "started" at once, and as the others when it ends.
"""

import asyncio
import json
import sys
from typing import Any

import spawnd

Message = dict[str, Any]
MOST_AT_ONCE = 32


def reply(request: Message, **fields: Any) -> None:
    print(json.dumps({"id": request.get("id"), **fields}), flush=True)


async def execute(request: Message) -> Message:
    argv = ["sh", "-c", request["script"]]
    options = {"profile": request["profile"], "sandbox": request.get("sandbox")}
    piped = {"stdin": spawnd.DEVNULL, "stdout": spawnd.PIPE, "stderr": spawnd.STDOUT}
    mode = request.get("mode", "foreground")
    if mode == "background":
        process = await spawnd.aio.create_subprocess_exec(*argv, **options, **piped)
        reply(request, started=True)
        output, _ = await process.communicate()
        code, backend = process.returncode, process.backend
    else:
        if mode == "foreground":
            done = await spawnd.aio.run(argv, **options, **piped)
        elif mode == "terminal":
            done = await spawnd.aio.run(argv, **options, terminal=spawnd.Terminal())
        else:
            raise ValueError(f"the mode is foreground, background or terminal, not {mode!r}")
        output, code, backend = done.stdout, done.returncode, done.backend
    return {"backend": backend.type, "code": code, "output": output.decode(errors="replace")}


async def serve(line: str) -> None:
    request: Message = {}
    try:
        request = {**json.loads(line)}
        reply(request, **await execute(request))
    except spawnd.Refused as error:
        reply(request, error=str(error), reason=error.reason)
    except spawnd.BrokerLost as error:
        reply(request, error=str(error))
    except (KeyError, TypeError, ValueError) as error:
        reply(request, error=f"bad request: {error!r}")


async def main() -> None:
    slots = asyncio.Semaphore(MOST_AT_ONCE)
    async with asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await slots.acquire()
            tasks.create_task(serve(line)).add_done_callback(lambda _: slots.release())


if __name__ == "__main__":
    asyncio.run(main())
