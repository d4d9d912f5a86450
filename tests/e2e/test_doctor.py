"""spawnctl doctor, on set-ups that are really broken, each in the test's own namespaces."""

import json
import os
import shutil
import signal

import pytest

from harness import ssh
from harness.account import canaries_in
from harness.broker import PLAIN, THREE_PROFILES, write_three_profiles
from harness.waiting import wait_for

UNSHARE = ["unshare", "--map-current-user", "--keep-caps", "--mount"]
DROP = "exec setpriv --inh-caps=-all --ambient-caps=-all"

# Runs a command on what seems a kernel with no Landlock: a filter answers ENOSYS to call 444.
NO_LANDLOCK = """
import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7fff0000)]
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))
prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
assert prctl(38, long(1), long(0), long(0), long(0)) == 0
assert prctl(22, long(2), struct.pack("HP", len(code), ctypes.addressof(rules))) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


class Report:
    def __init__(self, account, *flags, wrapper=(), program="spawnctl", **options):
        result = account.run(*wrapper, program, "doctor", "--json", *flags, **options)
        assert result.err == "" and not canaries_in(result.out), result
        report = json.loads(result.out)
        self.checks = report["checks"]
        self.problems = [check for check in self.checks if check["level"] == "problem"]
        assert report["problem_count"] == len(self.problems)
        assert result.code == (1 if self.problems else 0)
        assert all(problem["fix"] for problem in self.problems)
        assert not list(account.root.glob("*/spawnd-doctor-*"))

    def has(self, level, check, message="", fix=""):
        assert any((c["level"], c["check"]) == (level, check) and str(message) in c["message"]
                   and fix in (c["fix"] or "") for c in self.checks), self.checks
        return self

    def healthy(self):
        assert self.problems == []
        return self

    def only_problem(self, *what):
        assert len(self.problems) == 1, self.checks
        return self.has("problem", *what)


def after(script):
    """A wrapper that runs `script` with capabilities in new user and mount namespaces."""
    return [*UNSHARE, "sh", "-ec", f'{script}\n{DROP} "$@"', "sh"]


@pytest.mark.also("root")
def test_a_new_user_is_healthy_and_nothing_is_left(account):
    before = set(account.root.rglob("*"))
    report = Report(account).healthy().has("ok", "sandbox", "seccomp")
    report.has("note", "broker", fix="systemctl --user enable --now spawnd.socket")
    report.has("note", "policy", fix="policy.toml").has("ok", "profile", "builtin")
    assert account.run("spawnctl", "doctor").ok().endswith("\nNo problems.")
    assert set(account.root.rglob("*")) == before


def test_each_profile_is_spawned_through_the_running_broker(broker, account):
    report = Report(account).healthy().has("ok", "broker", broker.socket)
    report.has("ok", "policy", "4 profiles").has("ok", "state", broker.state)
    report.has("ok", "profile", "a, b, c, plain")
    assert [(r["profile"], r["argv"], r["labels"], r.get("workspace") or None)
            for r in broker.audit("spawn")] == [
        (name, ["true"], {"doctor": "true"}, None) for name in ("a", "b", "c", "plain")]


def test_a_private_broker_tries_the_policy_and_keeps_no_state(account):
    write_three_profiles(account)
    policy = account.write_policy(THREE_PROFILES + PLAIN)
    Report(account).healthy().has("ok", "profile", "a, b, c, plain")
    (account.config / "b.env").unlink()
    Report(account, "--policy", policy).only_problem("profile", "b.env")
    text = account.run("spawnctl", "doctor").failed(1).out
    assert "\nproblem  profile    b: " in text and " Fix: " in text
    assert not account.state.exists()


@pytest.mark.also("root")
def test_user_namespaces_that_are_off(account):
    report = Report(account, wrapper=after("echo 0 >/proc/sys/user/max_user_namespaces"))
    report.only_problem("sandbox", "cannot create a user namespace", "user.max_user_namespaces")
    Report(account, wrapper=after("echo 100 >/proc/sys/user/max_user_namespaces")).healthy()


def test_a_caller_needs_no_namespaces_if_its_broker_has_them(broker, account):
    report = Report(account, wrapper=after("echo 0 >/proc/sys/user/max_user_namespaces"))
    report.healthy().has("note", "sandbox", "cannot create a user namespace")


@pytest.mark.parametrize("sysctl, value, fix", [
    ("apparmor_restrict_unprivileged_userns", 1, "/usr/share/spawnd/apparmor/"),
    ("unprivileged_userns_clone", 0, "kernel.unprivileged_userns_clone"),
])
@pytest.mark.also("root")
def test_a_refused_user_namespace_is_explained_by_its_sysctl(account, sysctl, value, fix):
    # The sysctl is a made-up file. The refusal is real: a process with no uid mapping gets EPERM.
    cover = f"mount -t tmpfs none /proc/sys/kernel; echo {value} >/proc/sys/kernel/{sysctl}"
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec",
               f'{cover}; exec unshare --user "$@"', "sh"]
    Report(account, wrapper=wrapper).has("problem", "sandbox", "user namespace", fix)


@pytest.mark.also("root")
def test_a_covered_proc(account):
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec",
               'mount --bind /dev/null /proc/uptime; exec "$@"', "sh"]
    Report(account, wrapper=wrapper).only_problem("sandbox", "/proc are covered", "Uncover")


def test_an_old_kernel(account):
    Report(account, wrapper=["setarch", "--uname-2.6"]).only_problem("kernel", "2.6", "5.15")


def test_a_kernel_that_cannot_scope_abstract_sockets_matters_with_the_hosts_network(account):
    wrapper = ["python3", "-c", NO_LANDLOCK]
    assert "kernel" not in [check["check"] for check in Report(account, wrapper=wrapper).checks]
    account.write_policy('[profiles.online]\nnetwork.mode = "host"')
    Report(account, wrapper=wrapper).healthy().has("note", "kernel", "online", "6.12")


@pytest.mark.parametrize("missing", ["spawnd", "spawnd-launcher", "spawnd-gate"])
def test_a_missing_program(account, missing):
    copies = account.mkdir("bin")
    places = f"{account.host.bin}:{account.host.bin.parent}/libexec/spawnd"
    for name in {"spawnd", "spawnd-launcher", "spawnd-gate", "spawnctl"} - {missing}:
        account.run("cp", shutil.which(name, path=places), copies).ok()
    report = Report(account, program=copies / "spawnctl")
    report.only_problem("sandbox", f"cannot find {missing} ", "install")


def test_a_stale_socket_and_a_named_one_that_is_missing(broker, account):
    Report(account, "--socket", "absent").only_problem("broker", "absent", "Start spawnd")
    Report(account, env={"SPAWND_SOCKET": "absent"}).only_problem("broker", "absent", "unset")
    broker.kill()
    Report(account).only_problem("broker", "stale", "remove").has("ok", "profile", "plain")


def test_a_broker_of_another_version(broker, account):
    version = broker.report("status")["version"].encode()
    other = b"9" + version[1:]
    program = (account.host.bin / "spawnctl").read_bytes().replace(version + b"\0", other + b"\0")
    # The compiler may have put the version that is compared into an instruction.
    program = program.replace(version[:4], other[:4])
    report = Report(account, program=account.write("bin/spawnctl", program, 0o755))
    report.only_problem("broker", f"spawnctl is version {other.decode()}", "restart")


def test_a_policy_with_errors_or_changes(broker, account):
    account.write_policy(PLAIN)
    Report(account).only_problem("policy", "has changed", "spawnctl reload")
    account.write_policy("[profiles.p]\nnetwrok = 1")
    Report(account).only_problem("policy", "policy.toml:3:1", "spawnctl reload")
    broker.stop()
    Report(account).only_problem("policy", "policy.toml:3:1", "policy check")


def test_an_activated_broker_with_no_policy(account):
    account.mkdir(account.socket.parent, 0o700)
    variables = [f"--setenv={name}" for name in account.env]
    account.start("systemd-socket-activate", "-l", account.socket, *variables,
                  account.host.bin / "spawnd")
    wait_for(lambda: account.run("spawnctl", "status").code == 0, "the broker")
    Report(account).only_problem("policy", "no policy in force", "policy.toml")
    assert "no policy in force" in account.run("spawnctl", "status").ok()
    account.run("spawnctl", "run", "true").failed(125, "policy.toml")


@pytest.mark.also("root")
def test_an_unusable_state_directory(account):
    account.mkdir(account.state, 0o777)
    Report(account).only_problem("state", account.state, "chmod 700")
    account.state.chmod(0o700)
    Report(account).healthy()
    for script, message in (("mount -t tmpfs -o ro,mode=700 none {0}", "Read-only"),
                            ("mount -t tmpfs -o size=4k,mode=700 none {0}; echo >{0}/x", "full")):
        Report(account, wrapper=after(script.format(account.state))).only_problem("state", message)


def test_what_could_act_or_prompt_is_not_run_unasked(serve, account):
    broker = serve("""
        [profiles.deploy]
        commands = [["touch", "deployed"]]
        [profiles.vault]
        secrets.TOKEN.command = ["sh", "-c", "touch asked; echo value"]
    """)
    Report(account).healthy().has("note", "profile", "deploy").has("note", "profile", "vault", "-p")
    assert [record["profile"] for record in broker.audit("spawn")] == ["plain"]
    assert not (account.config / "asked").exists()
    Report(account, "-p", "vault", "-p", "deploy").only_problem("profile", "deploy", "commands")
    assert [record["profile"] for record in broker.audit("spawn")] == ["plain", "vault"]
    assert (account.config / "asked").exists()


def test_the_number_of_spawns_is_bounded(serve, account):
    broker = serve("".join(f"[profiles.p{n:02}]\n" for n in range(33)))
    Report(account).healthy().has("note", "profile", "p32, plain", "-p")
    assert len(broker.audit("spawn")) == 32


def test_limits_that_cannot_be_enforced(account):
    account.write_policy('[profiles.p]\nlimits = { memory = "1G", cpus = 0.5 }')
    report = Report(account, wrapper=after("mount -t tmpfs none /sys/fs/cgroup"))
    report.only_problem("limits", "limits.memory, limits.cpus", "cgroup")
    described = json.loads(account.run("spawnctl", "describe", "p", "--json").ok())
    assert described["limits"] == {"timeout": None, "concurrent": None, "processes": None,
                                   "idle": None, "tmp_bytes": None,
                                   "memory_bytes": str(1 << 30), "cpus": 0.5}


def test_a_profile_that_wants_an_agent(account):
    account.write_policy('[profiles.git]\nssh_agent.mode = "forward"')
    Report(account).only_problem("ssh-agent", "git", "SSH_AUTH_SOCK")
    agent = ssh.Agent(account)
    Report(account, env=agent.env).healthy().has("ok", "ssh-agent", agent.socket)
    agent.process.kill()
    agent.process.wait()
    Report(account, env=agent.env).only_problem("ssh-agent", agent.socket, "ssh-agent")


@pytest.mark.isolated
def test_a_caller_of_a_system_broker_hears_only_of_its_own_profiles(system):
    broker = system.serve("[profiles.hidden]", '[[callers]]\nusers = ["ana"]\nprofiles = ["plain"]')
    report = Report(system.ana, "--socket", broker.socket).healthy()
    report.has("ok", "broker", "system").has("ok", "profile", "plain")
    assert "hidden" not in str(report.checks)


def test_a_worker_can_examine_what_it_may_spawn(serve):
    broker = serve('[profiles.boss]\nmay_spawn = ["plain"]')
    assert "plain: ran `true`" in broker.run("boss", "spawnctl", "doctor").ok()


def test_an_interrupt_leaves_nothing(account):
    account.write_policy('[profiles.p]\nsecrets.A.command = ["sh", "-c", "touch asked; sleep 600"]')
    doctor = account.start("spawnctl", "doctor", "-p", "p")
    wait_for((account.config / "asked").exists, "the secret's command")
    assert os.listdir(account.runtime) != []
    doctor.terminate()
    assert doctor.output.rest() == "" and doctor.wait() == 128 + signal.SIGTERM
    assert os.listdir(account.runtime) == []


def test_it_exits_with_2_if_it_cannot_run(account):
    account.run("spawnctl", "doctor", "-p", "absent").failed(2, "absent")
    account.run("spawnctl", "doctor", "-p", "").failed(2, "empty")
    nowhere = {"XDG_RUNTIME_DIR": account.root / "absent", "TMPDIR": account.root / "absent"}
    account.run("spawnctl", "doctor", env=nowhere).failed(2, "TMPDIR")
