"""What cannot be done as the policy says is refused, never done more weakly."""

import os
import signal

import pytest

from harness import processes
from harness.broker import PLAIN, Broker

pytestmark = pytest.mark.also("root")


def test_an_unknown_profile_is_refused_by_name(broker):
    broker.assert_refuses("plian", "UNKNOWN_PROFILE", "plian")


@pytest.mark.parametrize("flags", [[], ["-p", ""]], ids=["absent", "empty"])
def test_there_is_no_default_profile(broker, account, flags):
    broker.ctl("run", *flags, "--", "touch", "ran").failed(125, "profile")
    assert not (account.project / "ran").exists()
    assert broker.audit("spawn") == []


@pytest.mark.parametrize("setting", [
    'env = { files = ["absent"], allow = ["TOKEN"] }',
    'secrets.TOKEN.file = "absent"',
    'secrets.TOKEN.command = ["./absent"]',
    'filesystem.read = ["~/absent"]',
    'filesystem.home_files = { "conf" = "~/absent" }',
])
def test_a_missing_source_is_refused(serve, setting):
    serve(f"[profiles.p]\n{setting}").assert_refuses("p", "SOURCE_UNAVAILABLE", "absent")


def test_a_failing_secret_command_is_refused_without_its_output(serve, account):
    account.write_token("vault")
    broker = serve("""[profiles.p.secrets.TOKEN]
        command = ["sh", "-c", "cat vault; cat vault >&2; exit 3"]""")
    broker.assert_refuses("p", "SOURCE_UNAVAILABLE", "TOKEN", "3")


@pytest.mark.parametrize("content", ["", "TOKEN=\n"], ids=["absent", "empty"])
def test_a_required_variable_must_have_a_value(serve, account, content):
    account.write(account.config / "p.env", content)
    broker = serve('[profiles.p.env]\nfiles = ["p.env"]\nallow = ["TOKEN"]\nrequire = ["TOKEN"]')
    broker.assert_refuses("p", "VARIABLE_REQUIRED", "TOKEN")
    token = account.write_token("p.env")
    assert broker.environment("p")["TOKEN"] == token


def test_commands_limits_argv(serve):
    broker = serve("""
        [profiles.p]
        commands = [["echo", "push", "*"], ["printf", "..."]]
        [profiles.none]
        commands = []
    """)
    assert broker.run("p", "echo", "push", "main").ok() == "push main"
    assert broker.run("p", "printf", "%s%s", "-a", "b").ok() == "-ab"
    for argv in (["echo", "push"], ["echo", "push", "--force"], ["echo", "push", "a", "b"],
                 ["/bin/echo", "push", "main"]):
        broker.assert_refuses("p", "COMMAND_NOT_ALLOWED", "commands", argv=argv)
    broker.assert_refuses("none", "COMMAND_NOT_ALLOWED")


def test_nothing_runs_if_the_audit_log_cannot_be_written(broker, account):
    def limit_file_size(size):
        account.run("prlimit", f"--pid={broker.process.pid}", f"--fsize={size}:").ok()

    broker.run("plain", "true").ok()
    limit_file_size(0)
    broker.run("plain", "touch", "ran").failed(125, "audit")
    assert not (account.project / "ran").exists()
    limit_file_size("unlimited")
    broker.assert_serving()


def test_nothing_runs_where_user_namespaces_are_off(account):
    # The limit belongs to the namespace that unshare makes, so the machine's is untouched.
    account.write_policy(PLAIN)
    script = """echo $1 >/proc/sys/user/max_user_namespaces
        exec setpriv --inh-caps=-all --ambient-caps=-all \
            spawnctl --policy $0 run -p plain -- touch ran"""
    argv = ["unshare", "--map-current-user", "--keep-caps", "sh", "-ec", script,
            account.config / "policy.toml"]
    account.run(*argv, "0").failed(125, "user namespace")
    assert not (account.project / "ran").exists()
    account.run(*argv, "100").ok()


def test_a_broker_without_its_launcher_does_not_start(account):
    account.write_policy(PLAIN)
    account.run("cp", *map(account.host.programs.get, ("spawnd", "spawnd-gate")), ".").ok()
    account.run("./spawnd").failed(2, "spawnd-launcher")


def test_a_second_broker_leaves_the_first_one_its_socket(broker, account):
    account.run("spawnd").failed(2)
    broker.assert_serving()


def test_a_broker_replaces_the_socket_of_a_killed_one(broker, account):
    broker.kill()
    broker.run("plain", "true").failed(125, broker.socket)
    Broker(account).assert_serving()


def test_the_broker_outlives_its_launcher(broker, cleanup):
    launcher, = processes.descendants(broker.process.pid)
    watch = processes.Watch([launcher], cleanup)
    os.kill(launcher, signal.SIGKILL)
    watch.assert_all_end()
    broker.assert_serving()


@pytest.mark.parametrize("setting, flags", [
    ('limits.timeout = "1s"', []),
    ('limits.timeout = "1s"', ["--timeout", "1h"]),
    ('limits.timeout = "1h"', ["--timeout", "1s"]),
], ids=["profile", "caller-cannot-extend", "caller-can-shorten"])
def test_the_shorter_timeout_ends_the_worker(serve, setting, flags):
    serve(f"[profiles.p]\n{setting}").run("p", "sleep", "infinity", flags=flags).failed(124)


def test_a_timeout_ends_a_worker_that_ignores_sigterm(broker):
    broker.sh("plain", "trap '' TERM; sleep infinity", flags=["--timeout", "1s"]).failed(124)
    assert "timeout" in broker.audit("exit")[0]["cause"].lower()
