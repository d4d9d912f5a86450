"""A filtered agent, used through OpenSSH's own programs against real servers."""

import json
import subprocess

import pytest

from harness import ssh

# ssh's own check is off, so that only the filter stands in the way.
TRUSTING = ("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null")


def profile(name, **settings):
    settings = {"mode": "filter", "keys": ["~/.ssh/work.pub"], **settings}
    lines = "".join(f"ssh_agent.{key} = {json.dumps(value)}\n" for key, value in settings.items())
    return f'[profiles.{name}]\nextends = "plain"\nnetwork.mode = "host"\n{lines}'


def log_in(broker, name, server, *options):
    return broker.run(name, "ssh", "-o", "BatchMode=yes", *options, server.url, "echo in")


def assert_logs_in(broker, name, server, *options):
    result = log_in(broker, name, server, *options)
    assert result.ok() == "in"
    assert "spawnctl:" not in result.err


def assert_denied(broker, result, reason, *words):
    """The caller and the audit log both hear of it, and nothing was signed."""
    result.failed(None, "spawnctl: ssh_agent: profile", *words)
    spawn = broker.audit("spawn")[-1]["spawn_id"]
    records = [r for r in broker.audit() if r.get("spawn_id") == spawn]
    assert {(r["event"], r.get("reason")) for r in records[1:-1]} == {("denied", reason)}
    return records[1]


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa-2048", "cert in agent", "cert on disk"])
@pytest.mark.also("root")
def test_push_and_signed_commit_work_and_nothing_else_does(serve, account, kind):
    certified = kind.startswith("cert")
    key = ssh.make_key(account, "work", "ed25519" if certified else kind)
    personal, authority = ssh.make_key(account, "personal"), ssh.make_key(account, "ca")
    if kind == "cert in agent":
        ssh.certify(account, authority, key, "-n", account.user.name)
    agent = ssh.Agent(account, personal, key)
    files, command = ["~/.ssh/work.pub"], "ssh"
    if kind == "cert on disk":
        ssh.certify(account, authority, key, "-n", account.user.name)
        files.append("~/.ssh/work-cert.pub")
        command = "ssh -o CertificateFile=~/.ssh/work-cert.pub"
    accepted = [personal] if certified else [personal, key]
    allowed, other = (ssh.Server(account, *accepted, name=name,
                                 settings=f"TrustedUserCAKeys {authority}.pub")
                      for name in ("allowed", "other"))
    broker = serve(
        profile("work", keys=files, hosts=[allowed.login], sign=["git"])
        + profile("anywhere", keys=files)
        + profile("as-git", keys=files, hosts=[f"git@127.0.0.1:{allowed.port}"]), env=agent.env)
    origin = account.mkdir("origin")
    account.run("git", "init", "-q", "--bare", origin).ok()
    account.init_repository()
    signers = account.write("signers", f"a@a.invalid {ssh.public_key(key)}\n")
    account.sh("git config gpg.format ssh; git config user.signingkey '~/.ssh/work.pub';"
               f"git config core.sshCommand '{command}'")

    def push(name, server):
        return broker.run(name, "git", "push", "-q", f"{server.url}{origin}", "main")

    for result in (broker.sh("work", "git commit -q -S --allow-empty -m signed"),
                   push("work", allowed)):
        assert (result.code, result.err) == (0, "")
    account.run("git", "-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", "main",
                cwd=origin).ok()
    allowed.log.expect("Accepted publickey.*" + ("-CERT" if certified else ""))
    signed, login = broker.audit("signature")
    assert signed["key"] == login["key"] == ssh.fingerprint(account, key)
    assert (signed["purpose"], signed["namespace"]) == ("sign", "git")
    assert (login["purpose"], login["user"]) == ("login", account.user.name)
    assert login["remote_host"] == allowed.known_as

    record = assert_denied(broker, push("work", other), "AGENT_HOST_NOT_ALLOWED", "ssh_agent.hosts")
    assert record["remote_host"] == other.known_as
    assert_denied(broker, push("as-git", allowed), "AGENT_USER_NOT_ALLOWED", account.user.name)
    push("anywhere", other).ok()

    assert_denied(broker, broker.run("work", "ssh-add", "-D"), "AGENT_OPERATION_NOT_ALLOWED")
    for name in (key, personal):
        account.write(account.project / f"{name.name}.pub", ssh.public_key(name))
    record = assert_denied(broker, broker.run("work", "ssh-add", "-T", "personal.pub"),
                           "AGENT_KEY_NOT_ALLOWED", "ssh_agent.keys")
    assert record["key"] == ssh.fingerprint(account, personal)
    assert_denied(broker, broker.run("work", "ssh-add", "-T", "work.pub"), "AGENT_DATA_NOT_ALLOWED")
    account.run("ssh-add", "-T", "personal.pub", "work.pub", env=agent.env).ok()


def test_only_the_named_key_and_its_certificates_are_listed(serve, account, key):
    certificate = ssh.certify(account, ssh.make_key(account, "ca"), key)
    agent = ssh.Agent(account, ssh.make_key(account, "personal"), key)
    names = {"file": f"{key}.pub", "cert": str(certificate), "hash": ssh.fingerprint(account, key)}
    broker = serve("".join(profile(name, keys=[names[name]]) for name in names), env=agent.env)
    for name in names:
        result = broker.run(name, "ssh-add", "-L")
        assert result.ok().split("\n") == [ssh.public_key(key), ssh.public_key(certificate)]
        assert result.err == ""
    assert "personal" in account.run("ssh-add", "-L", env=agent.env).ok()


@pytest.mark.also("root")
def test_the_workers_ssh_directory_holds_the_public_files_alone(serve, account, key):
    known = account.write(".ssh/known_hosts", f"example.invalid {ssh.public_key(key)}\n")
    broker = serve(profile("work"))
    assert broker.sh("work", "ls ~/.ssh").ok().split() == ["known_hosts", "work.pub"]
    assert broker.sh("work", "cat ~/.ssh/*").ok() == known.read_text() + ssh.public_key(key)


def test_a_bad_key_file_refuses_the_spawn(serve, account, key):
    account.write("both", f"{ssh.public_key(key)}\n{key.read_text()}")
    account.write("cut.pub", ssh.public_key(key)[:40])
    account.write("empty.pub", "")
    account.write("work.pub", ssh.public_key(ssh.make_key(account, "second")))
    cases = {"missing.pub": "No such file", ".ssh/work": "private key", "both": "private key",
             "cut.pub": "not an OpenSSH", "empty.pub": "not an OpenSSH", "work.pub": "Rename"}
    broker = serve(profile("good") + "".join(
        profile(f"p{i}", keys=["~/.ssh/work.pub", f"~/{name}"]) for i, name in enumerate(cases)))
    broker.run("good", "true").ok()
    for i, words in enumerate(cases.values()):
        result = broker.assert_refuses(f"p{i}", "SOURCE_UNAVAILABLE", "ssh_agent.keys", words)
        said = result.err + broker.log() + json.dumps(broker.audit())
        assert not any(line in said for line in key.read_text().split("\n")[1:-3])


def test_only_the_listed_namespaces_are_signed(serve, agent):
    broker = serve(profile("file", sign=["file"]) + profile("git", sign=["git"]) + profile("none"),
                   env=agent.env)
    script = "echo text | ssh-keygen -q -Y sign -n file -f ~/.ssh/work.pub"
    assert "BEGIN SSH SIGNATURE" in broker.sh("file", script).ok()
    for name in ("git", "none"):
        assert_denied(broker, broker.sh(name, script), "AGENT_NAMESPACE_NOT_ALLOWED",
                      '"file"', "ssh_agent.sign")


def test_an_agent_at_a_new_path_is_found(serve, account, key, agent):
    broker = serve(profile("work"), env=agent.env)
    agent.process.kill()
    agent.process.wait()
    broker.run("work", "ssh-add", "-l").failed(1, "no ssh-agent is running")
    fresh = ssh.Agent(account, key, name="fresh")
    assert broker.run("work", "ssh-add", "-L", env=fresh.env).ok() == ssh.public_key(key)


@pytest.mark.parametrize("kind, algorithm", [
    ("ed25519", "ssh-ed25519"), ("rsa-2048", "rsa-sha2-256"), ("rsa-2048", "rsa-sha2-512"),
    *((f"ecdsa-{bits}", f"ecdsa-sha2-nistp{bits}") for bits in (256, 384, 521))])
def test_each_type_of_host_key_binds(serve, account, key, agent, kind, algorithm):
    host_key = ssh.make_key(account, "host", kind)
    authority = ssh.make_key(account, "ca", kind)
    certificate = ssh.certify(account, authority, host_key, "-h", "-n", "127.0.0.1")
    server = ssh.Server(account, key, host_key=host_key, settings=f"HostCertificate {certificate}")
    account.write("ca_hosts", f"@cert-authority {server.known_as} {ssh.public_key(authority)}\n")
    broker = serve(profile("key", hosts=[server.login]) + profile("none", hosts=[])
                   + profile("ca", hosts=[server.login], known_hosts=["~/ca_hosts"]), env=agent.env)
    plain = ("-o", f"HostKeyAlgorithms={algorithm}")
    certified = ("-o", f"HostKeyAlgorithms={algorithm}-cert-v01@openssh.com")
    assert_logs_in(broker, "key", server, *plain)
    assert_logs_in(broker, "key", server, *plain, "-o", "PubkeyAuthentication=unbound")
    assert_logs_in(broker, "key", server, *certified)
    assert_logs_in(broker, "ca", server, *certified)
    assert_denied(broker, log_in(broker, "none", server, *plain), "AGENT_HOST_NOT_ALLOWED")


def test_known_hosts_is_read_as_ssh_reads_it(serve, account, key, agent):
    server = ssh.Server(account, key)
    broker = serve(profile("work", hosts=[f"127.0.0.1:{server.port}"]), env=agent.env)
    name, public = server.known_as, ssh.public_key(server.host_key)

    def hashed(host):
        path = account.write("to_hash", f"{host} {public}\n")
        account.run("ssh-keygen", "-H", "-f", path).ok()
        assert path.read_text().startswith("|1|")
        return path.read_text()

    for text in (hashed(name), f"junk\n# note\n  other,{name}\t{public}\r\n",
                 f"[127.0.?.*]:*,!other {public}"):
        account.write(".ssh/known_hosts", text)
        assert_logs_in(broker, "work", server)
    for text in ("", hashed("other"), f"*,!{name} {public}", f"127.0.0.1 {public}",
                 f"#{name},{name} {public}", f"@unknown {name} {public}"):
        account.write(".ssh/known_hosts", text)
        assert_denied(broker, log_in(broker, "work", server, *TRUSTING), "AGENT_HOST_UNKNOWN",
                      f"ssh-keyscan -p {server.port} 127.0.0.1")
    for text, words in ((f"{name} {public}\n@revoked * {public}", "revoked"),
                        (f"{name} {ssh.public_key(key)}", "ssh_agent.known_hosts"),
                        (f"@cert-authority {name} {public}", "ssh_agent.known_hosts")):
        account.write(".ssh/known_hosts", text)
        assert_denied(broker, log_in(broker, "work", server, *TRUSTING), "AGENT_HOST_NOT_ALLOWED",
                      words)


def test_a_forwarded_agent_logs_in_only_to_allowed_hosts(serve, account, key, agent):
    first, second = (ssh.Server(account, key, name=name) for name in ("first", "second"))
    broker = serve(profile("both", hosts=[first.login, second.login])
                   + profile("one", hosts=[first.login]), env=agent.env)
    hop = ("ssh", "-A", first.url, "ssh", "-F", "none", *TRUSTING, second.url, "echo in")
    assert broker.run("both", *hop).ok() == "in"
    broker.run("one", *hop).failed(255, "may not log in", second.known_as)
    assert broker.denials() == ["AGENT_HOST_NOT_ALLOWED"]


def test_the_real_agents_destination_constraints_still_hold(serve, account, key):
    first, second = (ssh.Server(account, key, name=name) for name in ("first", "second"))
    agent = ssh.Agent(account)
    names = account.write("names", f"first {ssh.public_key(first.host_key)}\n")
    account.run("ssh-add", "-H", names, "-h", "first", key, env=agent.env).ok()
    broker = serve(profile("both", hosts=[first.login, second.login]) + profile("any"),
                   env=agent.env)
    for name in ("both", "any"):
        assert_logs_in(broker, name, first)
        log_in(broker, name, second).failed(255, "Permission denied")
    assert broker.denials() == []


@pytest.mark.parametrize("mode", ["filter", "forward"])
def test_nothing_is_signed_without_a_record(serve, account, agent, mode):
    policy = profile("filter", sign=["git"]) + '[profiles.forward]\nssh_agent.mode = "forward"\n'
    broker = serve(policy, env=agent.env)
    worker = broker.start(mode, """
        ssh-add -L > /tmp/key.pub
        sign() { echo text | ssh-keygen -q -Y sign -n git -f /tmp/key.pub > /dev/null; }
        sign; echo ready; read go; sign || echo refused""", stderr=subprocess.STDOUT)
    assert len(broker.audit("signature")) == 1
    audit = broker.state / "audit"
    audit.rename(broker.state / "moved")
    account.write(audit, "not a directory")
    worker.stdin.write(b"go\n")
    worker.stdin.close()
    said = worker.output.rest()
    assert "refused\n" in said and "may not sign without a record" in said


def test_a_secret_in_what_is_refused_is_blanked(serve, account, key, agent):
    account.write_token("p.env")
    broker = serve(profile("p", keys=["~/.ssh/work.pub"])
                   + '[profiles.p.env]\nfiles = ["p.env"]\nallow = ["TOKEN"]\n', env=agent.env)
    result = broker.sh("p", 'echo x | ssh-keygen -Y sign -n "$TOKEN" -f ~/.ssh/work.pub')
    record = assert_denied(broker, result, "AGENT_NAMESPACE_NOT_ALLOWED")
    assert record["namespace"] == "[secret]"


def test_a_replaced_key_revokes_a_running_spawn(serve, account, key, agent):
    broker = serve(profile("p"), env=agent.env)
    worker = broker.start("p")
    assert json.loads(broker.ctl("reload", "--stop-revoked", "--json").ok())["stopped"] == []
    account.write(f"{key}.pub", ssh.public_key(ssh.make_key(account, "next")) + "\n")
    assert "ssh-agent" in broker.ctl("reload", "--stop-revoked").ok()
    assert worker.wait() == 125
