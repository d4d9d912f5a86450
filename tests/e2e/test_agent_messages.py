"""A filtered agent, spoken to byte by byte: bindings that ssh would never send, and bad input."""

import base64
import json
import os
import socketserver
import struct
import threading

import pytest

from harness import ssh
from harness.ssh import blob, sign_request, strings

LIST = b"\x0b"
FAILURE, SUCCESS, KEYS, SIGNATURE, CLOSED = 5, 6, 12, 14, None

POLICY = """
[profiles.work.ssh_agent]
mode = "filter"
keys = ["~/.ssh/work.pub"]
hosts = ["git@good.invalid", "hop.invalid"]
sign = ["git"]
[profiles.forward]
ssh_agent.mode = "forward"
"""

# Sends each [connection, bytes] of its input, and prints the type of each reply.
CLIENT = """
import json, os, socket, sys
connections, replies = {}, []
for name, data in json.load(sys.stdin):
    if name not in connections:
        connections[name] = socket.socket(socket.AF_UNIX)
        connections[name].connect(os.environ["SSH_AUTH_SOCK"])
    connection = connections[name]
    connection.sendall(bytes.fromhex(data))
    if sys.argv[1:] != ["hurry"]:
        try:
            size = int.from_bytes(connection.recv(4, socket.MSG_WAITALL), "big")
        except ConnectionResetError:
            size = 0
        replies.append(connection.recv(size, socket.MSG_WAITALL)[0] if size else None)
print(json.dumps(replies))
"""


class Scene:
    def __init__(self, serve, account):
        self.key, self.good, self.hop, self.other = (
            ssh.make_key(account, name) for name in ("work", "good", "hop", "other"))
        self.agent = ssh.Agent(account, self.key, self.other)
        # It signs as the servers would.
        self.servers = ssh.Agent(account, self.good, self.hop, self.other, name="servers")
        account.write(".ssh/known_hosts", "".join(
            f"{key.name}.invalid {ssh.public_key(key)}\n"
            for key in (self.good, self.hop, self.other)))
        self.broker = serve(POLICY, env=self.agent.env)
        self.session = os.urandom(32)

    def bind(self, host, session=None, forwarding=False, signature=None, shown=None):
        session = session or self.session
        signature = signature or self.servers.sign(host, session)
        return (b"\x1b" + strings("session-bind@openssh.com", shown or blob(host), session)
                + strings(signature) + bytes([forwarding]))

    def login_data(self, user="git", session=None, host=None, key=None, service="ssh-connection"):
        method = "publickey-hostbound-v00@openssh.com" if host else "publickey"
        return (strings(session or self.session) + b"\x32" + strings(user, service, method) + b"\1"
                + strings("ssh-ed25519", blob(key or self.key), *([blob(host)] if host else [])))

    def sign(self, data):
        return sign_request(blob(self.key), data)

    def login(self, **fields):
        return self.sign(self.login_data(**fields))

    def send(self, steps, *arguments, profile="work", **options):
        """Returns the types of the replies, and the reasons of the denials that were audited."""
        before = len(self.broker.denials())
        self.result = self.broker.run(profile, "python3", "-c", CLIENT, *arguments, **options,
                                      stdin=json.dumps([(n, data.hex()) for n, data in steps]))
        reasons = self.broker.denials()[before:]
        # spawnctl says each thing once.
        told = {record["message"] for record in self.broker.audit("denied")[-len(reasons):]}
        assert self.result.err.count("spawnctl: ssh_agent: ") == (len(told) if reasons else 0)
        return json.loads(self.result.ok()), reasons

    def talk(self, *messages, **options):
        return self.send([(0, strings(message)) for message in messages], **options)

    def assert_signs(self, *messages, **options):
        replies = [SUCCESS] * (len(messages) - 1) + [SIGNATURE]
        assert self.talk(*messages, **options) == (replies, [])

    def assert_refuses(self, reason, *messages):
        signatures = self.broker.audit("signature")
        replies, reasons = self.talk(*messages)
        assert (replies[-1], set(reasons)) == (FAILURE, {f"AGENT_{reason}"}), self.result
        assert self.broker.audit("signature") == signatures


@pytest.fixture
def s(serve, account):
    return Scene(serve, account)


def test_a_login_must_match_its_binding(s):
    bound = s.bind(s.good)
    s.assert_signs(bound, s.login())
    s.assert_signs(bound, s.login(host=s.good))
    s.assert_refuses("BAD_BINDING", s.login())
    s.assert_refuses("BAD_BINDING", bound, s.login(session=os.urandom(32)))
    s.assert_refuses("BAD_BINDING", bound, s.login(host=s.other))
    s.assert_refuses("USER_NOT_ALLOWED", bound, s.login(user="root"))
    s.assert_refuses("HOST_NOT_ALLOWED", s.bind(s.other), s.login())
    assert s.send([(0, strings(bound)), (1, strings(s.login())), (0, strings(s.login()))]) == (
        [SUCCESS, FAILURE, SIGNATURE], ["AGENT_BAD_BINDING"])


def test_a_failed_binding_is_remembered(s):
    good = s.bind(s.good)
    s.assert_signs(good, s.login())
    forged = s.bind(s.good, signature=s.servers.sign(s.other, s.session))
    replayed = s.bind(s.good, signature=s.servers.sign(s.good, os.urandom(32)))
    for bindings in ([forged], [replayed], [forged, good], [good, forged], [good, good],
                     [s.bind(s.good, shown=b"junk"), good]):
        s.assert_refuses("BAD_BINDING", *bindings, s.login())


@pytest.mark.parametrize("kind, flags", [("ecdsa-256", 0), ("ecdsa-384", 0), ("ecdsa-521", 0),
                                         ("rsa-2048", 2), ("rsa-2048", 4)])
def test_each_type_of_signature_is_verified(s, account, kind, flags):
    host = ssh.make_key(account, "typed", kind)
    account.run("ssh-add", host, env=s.servers.env).ok()
    account.write(".ssh/known_hosts", f"good.invalid {ssh.public_key(host)}")
    s.assert_signs(s.bind(host, signature=s.servers.sign(host, s.session, flags)), s.login())
    wrong = [s.servers.sign(host, os.urandom(32), flags)]
    if flags:
        wrong.append(s.servers.sign(host, s.session))  # With SHA-1.
    for signature in wrong:
        s.assert_refuses("BAD_BINDING", s.bind(host, signature=signature), s.login())


def test_a_forwarding_binding_never_stands_for_a_login(s):
    def hop(host):
        return s.bind(host, os.urandom(32), forwarding=True)
    login = s.login(host=s.good)
    s.assert_signs(hop(s.hop), s.bind(s.good), login)
    s.assert_refuses("BAD_BINDING", s.bind(s.good, forwarding=True), login)
    s.assert_refuses("BAD_BINDING", hop(s.hop), s.bind(s.good), s.login())
    s.assert_refuses("BAD_BINDING", s.bind(s.hop, forwarding=True), s.bind(s.good), login)
    s.assert_refuses("BAD_BINDING", *(hop(s.hop) for _ in range(16)), s.bind(s.good), login)
    s.assert_refuses("HOST_NOT_ALLOWED", hop(s.other), s.bind(s.good), login)
    s.assert_refuses("HOST_NOT_ALLOWED", hop(s.good), s.bind(s.other), s.login(host=s.other))


def test_a_host_certificate_is_checked_in_full(s, account):
    authority = ssh.make_key(account, "ca")
    trust = f"@cert-authority *.invalid {ssh.public_key(authority)}\n"
    account.write(".ssh/known_hosts", trust)

    def certificate(*options, signer=authority):
        return blob(ssh.certify(account, signer, s.good, *options))

    def assert_refused(shown, words):
        s.assert_refuses("HOST_NOT_ALLOWED", s.bind(s.good, shown=shown), s.login())
        assert words in s.result.err

    named = ("-h", "-n", "first,good.invalid")
    valid = certificate(*named, "-V", "-1h:+1h")
    s.assert_signs(s.bind(s.good, shown=valid), s.login())
    assert_refused(valid.replace(b"first", b"forge"), "no signature")
    assert_refused(certificate(*named[1:]), "not a host certificate")
    assert_refused(certificate(*named, "-V", "-2h:-1h"), "expired")
    assert_refused(certificate(*named, "-V", "+1h:+2h"), "not valid yet")
    assert_refused(certificate(*named, "-O", "critical:new@example.invalid"), "critical option")
    assert_refused(certificate("-h", "-n", "other.invalid"), "names no host")
    assert_refused(certificate("-h"), "names no host")
    assert_refused(certificate(*named, signer=s.other), "ssh_agent.known_hosts")
    for revoked in (authority, s.good):
        account.write(".ssh/known_hosts", f"{trust}@revoked * {ssh.public_key(revoked)}\n")
        assert_refused(valid, "revoked")


def test_only_exact_logins_and_signatures_are_signed(s):
    sshsig = b"SSHSIG" + strings("git", "", "sha512", bytes(64))
    login = s.login_data()
    s.assert_signs(s.sign(sshsig))
    s.assert_signs(s.bind(s.good), s.sign(login))
    bad = [b"", login + b"x", login[:-1], login.replace(b"publickey", b"hostbased"),
           login.replace(b"ssh-ed25519", b"ssh-ed25518", 1), s.login_data(key=s.other),
           s.login_data(service="other"), sshsig + b"x",
           b"SSHSIG" + strings("git", "", "sha512", bytes(65)),
           b"SSHSIG" + strings("git", "x", "sha512", bytes(64))]
    assert s.talk(s.bind(s.good), *map(s.sign, bad)) == (
        [SUCCESS] + [FAILURE] * len(bad), ["AGENT_DATA_NOT_ALLOWED"] * len(bad))
    s.assert_refuses("KEY_NOT_ALLOWED", s.bind(s.good),
                     sign_request(blob(s.other), s.login_data(key=s.other)))
    s.assert_signs(s.sign(b"anything"), profile="forward")
    assert s.broker.audit("signature")[-1]["purpose"] == "other"


def test_a_workers_words_are_escaped_and_cut(s):
    s.assert_refuses("USER_NOT_ALLOWED", s.bind(s.good), s.login(user=b"\x1b[2J\xff" * 20000))
    assert "\\x1b[2J\\xff" in s.result.err and "\x1b" not in s.result.err
    assert len(json.dumps(s.broker.audit("denied"))) < 3000


@pytest.mark.parametrize("profile", ["work", "forward"])
def test_a_bad_message_closes_only_its_connection(s, profile):
    bad = [struct.pack(">I", (256 << 10) + 1), b"\xff" * 4, *map(strings, (
        b"", LIST + b"x", s.login()[:-1], s.login() + b"x", b"\x0d\xff\xff\xff\xff", b"\x1b",
        s.bind(s.good)[:-1]))]
    steps = [("kept", strings(LIST)), *enumerate(bad), ("kept", strings(LIST)),
             ("new", strings(LIST))]
    assert s.send(steps, profile=profile) == (
        [KEYS] + [CLOSED] * len(bad) + [KEYS, KEYS], ["AGENT_MALFORMED_MESSAGE"] * len(bad))


def test_no_denial_is_lost_when_the_worker_does_not_wait(s):
    steps = [(number, strings(b"\x13")) for number in range(20)]
    assert s.send(steps, "hurry") == ([], ["AGENT_OPERATION_NOT_ALLOWED"] * 20)


@pytest.fixture
def mock_agent(account, cleanup):
    """mock_agent(replies) answers by a request's type, and hangs up on any other."""
    def start(replies):
        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                while request := self.rfile.read(int.from_bytes(self.rfile.read(4), "big")):
                    if request[0] not in replies:
                        return
                    self.wfile.write(strings(replies[request[0]]))
        path = account.mkdir(account.root / "mock") / "socket"
        server = cleanup.enter_context(socketserver.UnixStreamServer(str(path), Handler))
        path.chmod(0o666)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.callback(server.shutdown)
        return path
    return start


def test_an_agent_that_knows_no_bindings_still_signs(s, serve, mock_agent):
    path = mock_agent({27: b"\x05", 13: b"\x0e" + strings("signature")})
    s.broker.stop()
    s.broker = serve(POLICY.replace("sign =", f'socket = "{path}"\nsign ='))
    s.assert_signs(s.bind(s.good), s.login())
    s.assert_refuses("HOST_NOT_ALLOWED", s.bind(s.other), s.login())
    s.assert_refuses("UNAVAILABLE", LIST, LIST)


@pytest.mark.parametrize("name, fields", [("sk-ssh-ed25519", []),
                                          ("sk-ecdsa-sha2-nistp256", ["nistp256"])])
def test_a_security_key_and_its_certificate_are_listed(serve, account, mock_agent, name, fields):
    kind = f"{name}@openssh.com"
    point = blob(ssh.make_key(account, "real", "ecdsa" if fields else "ed25519"))
    point = point[-65:] if fields else point[-32:]
    named, other = (strings(kind, *fields, point, use) for use in ("ssh:", "ssh:other"))
    public = account.write(".ssh/work.pub", f"{kind} {base64.b64encode(named).decode()}\n")
    certificate = ssh.certify(account, ssh.make_key(account, "ca"), public.with_suffix(""))
    keys = strings(named, "a", other, "b", blob(certificate), "c")
    path = mock_agent({11: b"\x0c\0\0\0\3" + keys})
    broker = serve(POLICY.replace("sign =", f'socket = "{path}"\nsign ='))
    listed = broker.run("work", "ssh-add", "-L").ok().split("\n")
    assert [line.split()[-1] for line in listed] == ["a", "c"]
