"""A real ssh-agent and sshd, with made-up keys, on loopback."""

import base64
import socket
import struct
import subprocess

from harness.waiting import Reader, wait_for


def make_key(account, name, kind="ed25519"):
    """Returns the path of the private key. The public one is beside it, ending in .pub.

    `kind` may end in a size, as "ecdsa-384" does.
    """
    path = account.mkdir(".ssh", 0o700) / name
    kind, _, bits = kind.partition("-")
    account.run("ssh-keygen", "-q", "-t", kind, *(["-b", bits] if bits else []), "-N", "",
                "-C", name, "-f", path).ok()
    return path


def certify(account, authority, key, *options):
    """Returns the path of the certificate, which is beside the key."""
    account.run("ssh-keygen", "-q", "-s", authority, "-I", "test", *options, f"{key}.pub").ok()
    return key.with_name(f"{key.name}-cert.pub")


def fingerprint(account, key):
    return account.run("ssh-keygen", "-l", "-f", f"{key}.pub").ok().split()[1]


def public_key(key):
    return key.with_suffix(".pub").read_text().strip()


def blob(key):
    """A key or a certificate in SSH's wire format."""
    return base64.b64decode(public_key(key).split()[1])


def strings(*values):
    """Each value with its length in front."""
    encoded = (value.encode() if isinstance(value, str) else value for value in values)
    return b"".join(struct.pack(">I", len(value)) + value for value in encoded)


def sign_request(key_blob, data, flags=0):
    return b"\x0d" + strings(key_blob, data) + struct.pack(">I", flags)


class Agent:
    def __init__(self, account, *keys, name="agent"):
        self.socket = account.mkdir(account.root / name, 0o700) / "socket"
        self.env = {"SSH_AUTH_SOCK": self.socket}
        self.process = account.start("ssh-agent", "-D", "-a", self.socket)
        wait_for(lambda: account.run("ssh-add", "-l", env=self.env).code == 1, "ssh-agent")
        for key in keys:
            account.run("ssh-add", key, env=self.env).ok()

    def sign(self, key, data, flags=0):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.socket))
            connection.sendall(strings(sign_request(blob(key), data, flags)))
            size, = struct.unpack(">I", connection.recv(4, socket.MSG_WAITALL))
            reply = connection.recv(size, socket.MSG_WAITALL)
        assert reply[0] == 14
        return reply[5:]


class Server:
    """Lets the account's user log in with `keys`, and is listed in its known_hosts."""

    def __init__(self, account, *keys, name="sshd", host_key=None, settings=""):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port = unused.getsockname()[1]
        self.url = f"ssh://{account.user.name}@127.0.0.1:{self.port}"
        self.login = f"{account.user.name}@127.0.0.1:{self.port}"
        self.known_as = f"[127.0.0.1]:{self.port}"
        self.host_key = host_key = host_key or make_key(account, f"{name}_host")
        authorized = account.write(f"{name}/authorized", "\n".join(map(public_key, keys)))
        config = account.write(f"{name}/config", f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {host_key}
            AuthorizedKeysFile {authorized}
            AuthenticationMethods publickey
            PidFile none
            StrictModes no
            UsePAM no
            {settings}
        """)
        known = account.home / ".ssh/known_hosts"
        earlier = known.read_text() if known.exists() else ""
        account.write(known, f"{earlier}{self.known_as} {public_key(host_key)}\n")
        self.process = account.start("/usr/sbin/sshd", "-D", "-e", "-f", config,
                                     stderr=subprocess.PIPE)
        self.log = Reader(self.process.stderr.fileno())
        self.log.expect("Server listening")
