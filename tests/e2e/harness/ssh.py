"""A real ssh-agent and sshd, with made-up keys, on loopback."""

import socket
import subprocess

from harness.waiting import Reader, wait_for


def make_key(account, name, kind="ed25519"):
    """Returns the path of the private key. The public one is beside it, ending in .pub."""
    path = account.mkdir(".ssh", 0o700) / name
    account.run("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", name, "-f", path).ok()
    return path


def public_key(key):
    return key.with_suffix(".pub").read_text().strip()


class Agent:
    def __init__(self, account, *keys, name="agent"):
        self.socket = account.mkdir(account.root / name, 0o700) / "socket"
        self.env = {"SSH_AUTH_SOCK": self.socket}
        self.process = account.start("ssh-agent", "-D", "-a", self.socket)
        wait_for(lambda: account.run("ssh-add", "-l", env=self.env).code == 1, "ssh-agent")
        for key in keys:
            account.run("ssh-add", key, env=self.env).ok()


class Server:
    """Lets the account's user log in with `keys`, and is listed in its known_hosts."""

    def __init__(self, account, *keys, name="sshd"):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.url = f"ssh://{account.user.name}@127.0.0.1:{self.port}"
        host_key = make_key(account, f"{name}_host")
        authorized = account.write(f"{name}/authorized", "\n".join(map(public_key, keys)))
        config = account.write(f"{name}/config", f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {host_key}
            AuthorizedKeysFile {authorized}
            AuthenticationMethods publickey
            PidFile none
            StrictModes no
            UsePAM no
        """)
        known = account.home / ".ssh/known_hosts"
        earlier = known.read_text() if known.exists() else ""
        account.write(known, f"{earlier}[127.0.0.1]:{self.port} {public_key(host_key)}\n")
        self.process = account.start("/usr/sbin/sshd", "-D", "-e", "-f", config,
                                     stderr=subprocess.PIPE)
        self.log = Reader(self.process.stderr.fileno())
        self.log.expect("Server listening")
