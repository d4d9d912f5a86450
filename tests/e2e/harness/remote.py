"""A machine for the ssh backend: a real sshd on loopback, and a made-up key that logs in there."""

import json

from harness.ssh import Server, make_key


class Remote:
    def __init__(self, account, name="remote", settings=""):
        self.identity = make_key(account, f"{name}_identity")
        self.known_hosts = account.home / ".ssh/known_hosts"
        # The account's real home, which sshd would use, is not the tests' to touch.
        self.home = account.mkdir(account.root / f"{name}-home")
        self.server = Server(account, self.identity, name=name,
                             settings=f"SetEnv HOME={self.home}\nPermitUserRC no\n{settings}")
        self.user = account.user.name
        self.target = self.server.login
        self.backend = self.table()
        self.ssh_argv = ["ssh", "-F", "none", "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes",
                         "-o", "IdentityAgent=none", "-o", "GlobalKnownHostsFile=none",
                         "-o", f"UserKnownHostsFile={self.known_hosts}", "-i", str(self.identity),
                         "-p", str(self.server.port), f"{self.user}@127.0.0.1"]

    def table(self, **changes):
        """The TOML for `backend = `. A key that is None is left out."""
        keys = {"type": "ssh", "host": "127.0.0.1", "port": self.server.port, "user": self.user,
                "identity": str(self.identity), "known_hosts": [str(self.known_hosts)],
                "unconfined": True, **changes}
        pairs = (f"{k} = {json.dumps(v)}" for k, v in keys.items() if v is not None)
        return "{ " + ", ".join(pairs) + " }"
