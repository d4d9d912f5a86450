"""A worker that runs what the test tells it to, as an agent would."""

import json

from harness.account import Result

INNER_SOCKET = "/run/spawnd/broker.sock"


class Inside:
    """Has Account's `run` and `sh`, but inside one sandbox. `process` is its caller's spawnctl."""

    def __init__(self, broker, profile, flags=(), **options):
        argv = broker.run_argv(profile, *broker.account.host.subject("obey.py"), flags=flags)
        self.process = broker.account.start(*argv, **options)
        self.process.output.expect("ready\n")
        self.id = broker.last_id()

    def run(self, *argv, cwd=None):
        return Result(*self._ask(argv, cwd=cwd and str(cwd)))

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options)

    def background(self, *argv):
        """Leaves the program running, once it has printed "ready"."""
        assert self._ask(argv, background=True) == "ready\n"

    def _ask(self, argv, **options):
        request = json.dumps({"argv": list(map(str, argv)), **options})
        self.process.stdin.write(request.encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.output.expect(".*\n")[0])
