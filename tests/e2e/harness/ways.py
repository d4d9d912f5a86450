"""A spawn for each part of the broker that starts a process or opens a socket of its own."""

import collections

from harness import ssh, web
from harness.broker import nested

Way = collections.namedtuple("Way", "profile argv output flags", defaults=[()])
NAMES = ("plain", "named", "agent", "proxy", "secret", "nested")


class Ways(dict):
    """By name. Serve `policy`, and call with the environment of `agent`."""

    def __init__(self, account):
        key = ssh.make_key(account, "work")
        self.agent = ssh.Agent(account, key)
        address = f"127.0.0.1:{web.Http(account.cleanup).port}"
        self.policy = web.profile("proxy", allow=[address]) + """
            [profiles.agent]
            ssh_agent = { mode = "filter", keys = ["~/.ssh/work.pub"] }
            [profiles.secret]
            secrets.WORD.command = ["echo", "value"]
            [profiles.outer]
            may_spawn = ["plain"]
        """
        super().__init__(
            plain=Way("plain", ["echo", "hi"], "hi\n"),
            named=Way("plain", ["echo", "hi"], "hi\n", ["--sandbox", "box"]),
            agent=Way("agent", ["ssh-add", "-L"], ssh.public_key(key) + "\n"),
            proxy=Way("proxy", ["curl", "-sS", "--fail-with-body", address], "hello\n"),
            secret=Way("secret", ["printenv", "WORD"], "value\n"),
            nested=Way("outer", nested("plain", "echo", "hi", flags=["--no-workspace"]), "hi\n"))
