"""What is particular to the ssh backend, against a real sshd. See test_backends.py for the rest."""

import json
import os
import signal
import subprocess

import pytest

from harness import ssh
from harness.broker import Broker
from harness.once import as_user
from harness.processes import Watch, command_line, descendants, wait_until_running
from harness.remote import Remote
from harness.slow_link import SlowLink
from harness.waiting import PATIENCE, wait_for

ACCOUNT = {"HOME", "USER", "LOGNAME", "SHELL", "PATH", "PWD"}
PLANNED = {"LANG", "TMPDIR", "SPAWND_PROFILE", "SPAWND_MANAGED"}
BOX = ["--sandbox", "box"]
EVERY_BYTE = os.fsdecode(bytes(range(1, 256)))


def profile(remote, more="", name="far", **changes):
    return f"[profiles.{name}]\nbackend = {remote.table(**changes)}\n{more}\n"


def local_ssh(broker):
    pids = descendants(broker.process.pid)
    return [pid for pid in pids if command_line(pid)[:1] == ["/usr/bin/ssh"]]


def ending(broker, script):
    broker.run("far", "sh", "-c", script)
    record = broker.audit("exit")[-1]
    return {key: record[key] for key in ("exit_code", "signal") if key in record}


@pytest.fixture
def remote(account):
    return Remote(account)


@pytest.fixture(params=["dash", pytest.param("bash", marks=pytest.mark.isolated)])
def shell(request, host, cleanup):
    """Makes that shell /bin/sh, in the tests' own mount namespace."""
    if request.param == "bash":
        assert host.isolated
        sh = os.path.realpath("/bin/sh")
        subprocess.run(["mount", "--bind", "/bin/bash", sh], check=True)
        cleanup.callback(subprocess.run, ["umount", "--lazy", sh], check=True)
    return request.param


def test_nothing_of_a_noisy_login_reaches_the_worker_or_its_output(shell, serve, account):
    remote = Remote(account, settings='ForceCommand echo hello; printf oops >&2; export LOGIN=1;'
                                      ' exec bash -c "$SSH_ORIGINAL_COMMAND"')
    account.write(account.config / "value", os.fsencode(EVERY_BYTE * 40))
    broker = serve(profile(remote, 'secrets.VALUE.file = "value"\n'
                                   'env.set = { IFS = "x", line = "1" }')
                   + profile(remote, 'env.unset = ["HOME", "P*"]', name="bare"))
    found = broker.environment("far")
    # bash always adds this one.
    assert found.keys() - {"SHLVL"} == ACCOUNT | PLANNED | {"VALUE", "IFS", "line"}
    assert (found["VALUE"], found["line"]) == (EVERY_BYTE * 40, "1")
    assert found["HOME"] == found["PWD"] == str(remote.home)
    assert broker.environment("bare").keys() & ACCOUNT == {"USER", "LOGNAME", "SHELL"}
    result = broker.run("far", "printf", "%s|", EVERY_BYTE, "", "'")
    assert (result.out, result.err) == (f"{EVERY_BYTE}||'|", "")
    assert broker.run("far", "echo", "--version").ok().startswith("echo (GNU")
    broker.run("far", "cd").failed(127, "cd")

    terminal = broker.start_on_terminal("far", "sh", "-c", 'printf %s "$VALUE" | wc -c; stty size')
    assert terminal.rest().split() == [str(255 * 40), "30", "90"]


def test_an_exit_code_is_told_from_a_signal(shell, serve, remote):
    broker = serve(profile(remote))
    for code in (0, 1, 137, 143, 255):
        assert ending(broker, f"exit {code}") == {"exit_code": code}
    for name in ("HUP", "INT", "TERM", "KILL", "PIPE"):
        for whom in ("$$", "0"):
            number = signal.Signals["SIG" + name]
            assert ending(broker, f"kill -{name} {whom}") == {"signal": number}


def test_a_variable_that_the_shell_keeps_is_refused_without_its_value(serve, account, remote):
    account.write_token("value", "{}")
    broker = serve(profile(remote, 'secrets.OPTIND.file = "value"'))
    broker.run("far", "true").failed(125, "keeps the variable", "OPTIND")


def test_a_terminal_is_resized_interrupted_and_hung_up(serve, remote):
    broker = serve(profile(remote))
    script = "trap 'stty size' WINCH; trap 'exit 7' INT; echo ready; while :; do sleep 0.05; done"
    terminal = broker.start_on_terminal("far", "sh", "-c", script)
    terminal.expect("ready\r\n")
    terminal.resize(41, 101)
    terminal.expect("41 101")
    terminal.type("\x03")
    assert terminal.process.wait(PATIENCE) == 7

    # A write can fail before the signal comes.
    flood = ["sh", "-c", "yes; exec sleep 600"]
    process = broker.account.start(*broker.run_argv("far", *flood, flags=["-t"]))
    process.output.expect("y")
    process.stdout.close()
    wait_for(lambda: len(broker.audit("exit")) == 2, "the hang-up")
    assert broker.audit("exit")[-1]["signal"] == signal.SIGHUP


@pytest.mark.also("root")
def test_no_command_line_ever_holds_a_value(serve, account, remote):
    """strace shows each execve on the remote, however short its process's life."""
    token, control = account.write_token("value", "{}"), f"control-{os.urandom(8).hex()}"
    broker = serve(profile(remote, 'secrets.TOKEN.file = "value"'))
    log = account.root / "execs"
    tracer = subprocess.Popen(
        ["strace", "-f", "-s", "65536", "-e", "trace=execve", "-o", log,
         "-p", str(remote.server.process.pid)], stderr=subprocess.PIPE)
    with tracer:
        try:
            assert b"attached" in tracer.stderr.readline()
            script = f'echo "$TOKEN"; echo ready; read line; : {control}'
            process = account.start(*broker.run_argv("far", "/bin/sh", "-c", script))
            assert process.output.expect("(.*)\nready\n")[1] == token
            lines = [command_line(pid) for pid in os.listdir("/proc") if pid.isdigit()]
            assert token not in str(lines)
            # Besides spawnctl, only the worker has its arguments.
            holders = sorted(line[0] for line in lines if control in str(line))
            assert holders == ["/bin/sh", "spawnctl"]
        finally:
            tracer.terminate()
    assert (token in log.read_text(), log.read_text().count(control)) == (False, 1)
    assert not list(remote.home.iterdir())


def test_each_failure_to_log_in_says_which_it_is(serve, account, remote):
    stranger = ssh.make_key(account, "stranger")
    entry = f"{remote.server.known_as} {ssh.public_key(stranger)}\n"
    changed = account.write(".ssh/changed", entry)
    revoked = account.write(".ssh/revoked",
                            f"@revoked * {ssh.public_key(remote.server.host_key)}\n")
    gone = Remote(account, "gone")
    gone.server.process.kill()
    gone.server.process.wait()
    # Neither the user's configuration nor their agent may help.
    account.write(".ssh/config", f"StrictHostKeyChecking no\nIdentityFile {remote.identity}\n")
    agent = ssh.Agent(account, remote.identity)
    empty = account.write(".ssh/empty", "")
    broker = serve(profile(remote, name="unknown", known_hosts=[str(empty)])
                   + profile(remote, name="changed", known_hosts=[str(changed)])
                   + profile(remote, name="revoked", known_hosts=[str(revoked)])
                   + profile(remote, name="stranger", identity=str(stranger))
                   + profile(remote, name="lost", cwd="missing")
                   + profile(gone, name="gone") + profile(remote), env=agent.env)
    for name in ("unknown", "changed", "revoked"):
        assert broker.refusal(name, f" {name}. ", "ssh-keyscan") == "HOST_KEY_NOT_TRUSTED"
    assert changed.read_text() == entry
    assert broker.refusal("stranger", "refused the login") == "BACKEND_UNAVAILABLE"
    assert broker.refusal("gone", "cannot reach", "Connection refused") == "BACKEND_UNAVAILABLE"
    broker.run("lost", "true").failed(125, "cannot enter missing")
    assert broker.refusal("far", "backend.cwd", flags=["-C", "."]) == "WORKSPACE_NOT_ALLOWED"
    assert broker.refusal("far", "descriptors", flags=["--keep-fd", "3"],
                          preexec_fn=lambda: os.dup2(0, 3), close_fds=False) == "CANNOT_ENFORCE"
    assert broker.run("far", "echo", "in").ok() == "in"


@pytest.mark.also("root")
def test_an_ssh_that_workers_could_have_written_is_not_run(serve, account, remote):
    planted = account.write(account.project / "bin/ssh", "#!/bin/sh\n", 0o755)
    broker = serve(profile(remote), env={"PATH": f"{planted.parent}:{account.host.bin}"})
    assert broker.refusal("far", "needs ssh", "Install") == "BACKEND_UNAVAILABLE"


@pytest.mark.also("root")
def test_with_no_identity_the_usual_keys_and_the_agent_log_in(serve, account, remote):
    usual = Remote(account, "usual")
    usual.identity.rename(account.home / ".ssh/id_ed25519")
    agent = ssh.Agent(account, remote.identity)
    defaults = {"identity": None, "known_hosts": None, "user": None}
    broker = serve(profile(remote, **defaults) + profile(usual, name="usual", **defaults),
                   env=agent.env)
    for name in ("far", "usual"):
        assert "SSH_AUTH_SOCK" not in broker.environment(name)


def test_odd_paths_and_directories(serve, account, remote):
    odd = "a b%h${X}\"" + "x" * 100
    key = account.write(f"{odd}/key", remote.identity.read_text())
    hosts = account.write(f"{odd}/hosts", remote.known_hosts.read_text())
    inner = account.mkdir(remote.home / "a $b")
    places = {"absolute": str(inner), "relative": "a $b", "tilde": "~/a $b"}
    broker = serve("".join(profile(remote, name=name, cwd=cwd, identity=str(key),
                                   known_hosts=[str(hosts)]) for name, cwd in places.items()),
                   env={"XDG_STATE_HOME": account.mkdir(f"{odd}/state")})
    for name in places:
        assert broker.run(name, "pwd").ok() == str(inner)


def test_a_connection_lasts_as_long_as_its_key_and_the_trust_in_its_host(serve, account, remote):
    broker = serve(profile(remote))
    broker.run("far", "true").ok()
    first = local_ssh(broker)
    Remote(account, "unrelated")
    broker.run("far", "true").ok()
    assert local_ssh(broker) == first != []

    trust = remote.known_hosts.read_text()
    account.run("ssh-keygen", "-H", "-f", remote.known_hosts).ok()
    broker.run("far", "true").ok()
    account.run("ssh-keygen", "-R", remote.server.known_as, "-f", remote.known_hosts).ok()
    assert broker.refusal("far") == "HOST_KEY_NOT_TRUSTED"
    account.write(remote.known_hosts, trust)
    broker.run("far", "true").ok()
    remote.identity.write_text(ssh.make_key(account, "another").read_text())
    assert broker.refusal("far", "refused the login") == "BACKEND_UNAVAILABLE"


@pytest.mark.parametrize("count, settings", [(30, ""), (5, "MaxSessions 3")])
def test_more_commands_at_once_than_sshd_allows_sessions(serve, account, count, settings):
    broker = serve(profile(Remote(account, settings=settings)))
    argv = broker.run_argv("far", "sh", "-c", "echo ready; exec cat")
    processes = [account.start(*argv) for _ in range(count)]
    for process in processes:
        process.output.expect("ready\n")
    for number, process in enumerate(processes):
        assert process.communicate(b"%d" % number, PATIENCE)[0] == b"%d" % number
        assert process.returncode == 0


def test_a_lost_connection_ends_its_workers_and_is_made_anew(serve, remote, cleanup):
    broker = serve(profile(remote))
    process = broker.start("far")
    worker = Watch(wait_until_running(remote.server.process.pid, "sleep"), cleanup)
    client, = local_ssh(broker)
    os.kill(client, signal.SIGKILL)
    assert process.wait(PATIENCE) != 0
    assert broker.audit("exit")[-1]["cause"] == "sandbox_lost"
    worker.assert_all_end()
    assert broker.run("far", "echo", "again").ok() == "again"


def test_a_killed_broker_leaves_nothing_at_either_end(serve, account, remote, cleanup):
    broker = serve(profile(remote))
    other = Broker(account, ("spawnd", "--socket", account.runtime / "other"))
    other.socket = account.runtime / "other"
    broker.start("far", "trap '' HUP TERM; sleep infinity & echo ready; wait")
    script = "trap '' HUP; echo ready; sleep infinity"
    broker.start_on_terminal("far", "sh", "-c", script).expect("ready")
    left = int(broker.sh("far", "sleep infinity >/dev/null 2>&1 & echo $!",
                         flags=["--sandbox", "kept"]).ok())
    watch = Watch([left, *wait_until_running(remote.server.process.pid, "sleep", 2),
                   *descendants(broker.process.pid)], cleanup)
    abandoned = set((account.state / "ssh").iterdir())
    other.run("far", "true").ok()
    in_use = set((account.state / "ssh").iterdir()) - abandoned
    broker.kill()
    watch.assert_all_end()
    Broker(account)
    assert set((account.state / "ssh").iterdir()) == in_use != set()
    other.stop()
    assert not list((account.state / "ssh").iterdir())


@pytest.mark.parametrize("flags", [[], ["--sandbox", "kept"]])
def test_output_that_is_read_late_is_whole(serve, account, remote, flags):
    broker = serve(profile(remote))
    done = remote.home / "done"
    process = account.start(*broker.run_argv(
        "far", "sh", "-c", f"head -c 1000000 /dev/zero; : >{done}", flags=flags))
    wait_for(done.exists, "the worker")
    assert len(process.communicate(timeout=PATIENCE)[0]) == 1000000


@pytest.fixture
def link(account, remote):
    link = SlowLink(account.cleanup, remote.server.port)
    known = remote.known_hosts.read_text()
    account.write(remote.known_hosts, known.replace(f":{remote.server.port} ", f":{link.port} "))
    return link


@as_user
@pytest.mark.parametrize("flags, before", [([], ""), (BOX, "sleep infinity &")])
def test_output_that_the_exit_overtakes_is_whole(serve, remote, link, flags, before):
    broker = serve(profile(remote, port=link.port))
    out = broker.sh("far", f"{before} head -c 1500000 /dev/zero", flags=flags).ok()
    assert len(out) == 1500000


@as_user
def test_a_background_writer_does_not_keep_the_exit_back(serve, remote):
    broker = serve(profile(remote))
    argv = broker.run_argv("far", "sh", "-c", "yes & exit 3", flags=BOX)
    assert broker.account.start(*argv, stdout=subprocess.DEVNULL).wait(PATIENCE) == 3


@as_user
def test_a_kill_on_a_stalled_link_spares_the_other_commands(serve, remote, link):
    broker = serve(profile(remote, port=link.port))
    bystander = broker.start("far", "echo ready; read line; exit 7", flags=BOX)
    victim = broker.start("far", flags=BOX)
    sleep = Watch(wait_until_running(remote.server.process.pid, "sleep"), broker.account.cleanup)
    link.flowing.clear()
    victim.kill()
    assert wait_for(lambda: broker.audit("exit"), "the exit")[0]["cause"] == "cancelled"
    link.flowing.set()
    sleep.assert_all_end()
    bystander.stdin.write(b"go\n")
    bystander.stdin.flush()
    assert bystander.wait(PATIENCE) == 7


@as_user
def test_output_that_a_stop_cuts_short_is_no_success(serve, account, remote):
    broker = serve(profile(remote))
    done = remote.home / "done"
    process = account.start(*broker.run_argv(
        "far", "sh", "-c", f"head -c 1000000 /dev/zero; echo $$ >{done}", flags=BOX))
    pid = wait_for(lambda: done.exists() and done.read_text(), "the worker")
    wait_for(lambda: not command_line(int(pid)), "the worker's end")
    broker.ctl("stop", "-p", "far", "box").ok()
    out = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode != 0 or len(out) == 1000000


def test_the_agent_reaches_the_remote_only_through_the_filter(serve, account, remote):
    work, personal = ssh.make_key(account, "work"), ssh.make_key(account, "personal")
    allowed, other = (ssh.Server(account, work, name=name) for name in ("allowed", "other"))
    closed = Remote(account, "closed", "AllowAgentForwarding no")
    agent = ssh.Agent(account, work, personal)

    def filtered(*hosts):
        return ('ssh_agent = { mode = "filter", keys = ["~/.ssh/work.pub"], sign = ["git"], '
                f"hosts = {json.dumps(hosts)} }}")
    broker = serve(profile(remote, filtered(remote.target, allowed.login))
                   + profile(remote, filtered(allowed.login), name="unlisted")
                   + profile(closed, filtered(allowed.login), name="closed")
                   + profile(remote, name="off"), env=agent.env)

    def log_in(name, server):
        return broker.run(name, "ssh", "-F", "none", "-o", "BatchMode=yes",
                          "-o", "IdentityFile=none",
                          "-o", f"UserKnownHostsFile={remote.known_hosts}", server.url, "echo in")

    def sign(namespace):
        public = account.write("public.pub", ssh.public_key(work))
        return broker.run("far", "ssh-keygen", "-Y", "sign", "-n", namespace, "-f", public)

    assert broker.run("far", "ssh-add", "-L").ok() == ssh.public_key(work)
    assert log_in("far", allowed).ok() == "in"
    assert "SSH SIGNATURE" in sign("git").ok()
    for result in (log_in("far", other), log_in("unlisted", allowed), sign("file")):
        result.failed(None)
    wait_for(lambda: len(broker.denials()) == 3, "the denials")
    assert broker.denials() == ["AGENT_HOST_NOT_ALLOWED"] * 2 + ["AGENT_NAMESPACE_NOT_ALLOWED"]
    broker.run("off", "ssh-add", "-L").failed(2)
    broker.run("closed", "true").failed(125, "AllowAgentForwarding")


@pytest.mark.isolated
def test_a_system_broker_takes_only_files_that_root_alone_can_change(system):
    remote = Remote(system.owner)
    theirs = system.ana.write("known_hosts", remote.known_hosts.read_text(), 0o644)
    broker = system.serve(profile(remote)
                          + profile(remote, name="theirs", known_hosts=[str(theirs)]))
    assert broker.run("far", "echo", "in").ok() == "in"
    assert broker.refusal("theirs", "besides root") == "UNSAFE_PATH"


def test_binary_input_and_a_large_request_arrive_whole(shell, serve, remote):
    broker = serve(profile(remote))
    data = os.fsdecode(os.urandom(1 << 20))
    assert broker.run("far", "cat", stdin=data).out == data
    words = ["'" * 100_000, "é\n" * 30_000]
    assert broker.run("far", "printf", "%s", *words).out == "".join(words)
