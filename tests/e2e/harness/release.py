"""What tests/release/make.py and test_release.py share: the files around the kept policy."""

import json

from harness import ssh, web
from harness.broker import Broker
from harness.host import CHECKOUT
from harness.remote import Remote

KEPT = CHECKOUT / "tests/release/0.1.0"
# The account's directory when the release ran.
MADE_IN = "/srv/ana"
# Lists the home and /tmp from inside, with each file's kind, mode, link and content.
SURVEY = r"""
    cd; find . /tmp -mindepth 1 -printf '%p %y %m %l\n' -type f -exec cksum {} ';' | LC_ALL=C sort
"""


class Stage:
    """The kept policy in the account's home, with new made-up keys and secrets for it."""

    def __init__(self, account):
        self.account = account
        for path in (KEPT / "config").rglob("*.toml"):
            account.write(account.config / path.relative_to(KEPT / "config"), path.read_text())
        self.secrets = {
            "FROM_FILE": account.write_token("work.env", "FROM_FILE={}\n"),
            "FILED": account.write_token("filed.token", "{}\n"),
            "FETCHED": account.write_token("fetched.token", "{}\n"),
            "PASSED": account.write_token(account.root / "credentials/passed", "{}\n")}
        account.write_token("api.token", "{}\n")
        account.write("tools/greet", "#!/bin/sh\necho hello\n", 0o755)
        account.write("docs/public", "public\n")
        account.write("docs/private", "private\n")
        account.write(account.project / ".env", "hidden\n")
        account.write("gitconfig-work", "[user]\nname = Ana\n")
        authority = web.authority(account.host, "release")
        account.write("authority.pem", authority.certificate.read_text())
        account.mkdir("cache")
        account.init_repository()
        ssh.Agent(account, ssh.make_key(account, "work"), name=account.home / ".ssh/agent")
        remote = Remote(account, settings="ListenAddress 127.0.0.1:2222")
        account.write(remote.known_hosts,
                      f"[127.0.0.1]:2222,git.test {ssh.public_key(remote.server.host_key)}\n")

    def serve(self, *flags, env=()):
        return Broker(self.account, ["spawnd", *flags], env={
            "CREDENTIALS_DIRECTORY": self.account.root / "credentials", "FROM_BROKER": "inherited",
            **dict(env)})


def ask(account, *arguments):
    """What spawnctl prints with --json: one value, or for `audit query` a list of them."""
    out = account.run("spawnctl", "--json", *arguments).ok()
    if arguments[:2] == ("audit", "query"):
        return [json.loads(line) for line in out.splitlines()]
    return json.loads(out)
