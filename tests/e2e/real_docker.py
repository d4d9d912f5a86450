"""The container backend with root's Docker and a user's broker. tests/docker/run.sh runs this."""

import contextlib
import os
import signal

import pytest

from harness import web
from harness.account import canaries_in, canary
from harness.broker import Broker
from harness.docker import Docker
from harness.engine import IMAGE, IMAGE_VARIABLE
from harness.repository import WITH_IDENTITY, Payload, make_repository, notices
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.isolated
NAMED = ["--sandbox", "kept"]
TOKEN = 'env = { files = ["a.env"], allow = ["TOKEN"] }\n'
COMMIT = "git commit -q --allow-empty -m host"


@pytest.fixture(scope="session")
def docker(host):
    with contextlib.ExitStack() as stack:
        yield Docker(host, stack)


@pytest.fixture
def boxed(serve, docker, account, cleanup):
    """boxed(NAME=KEYS, ...) serves those profiles. No test may leave a container."""
    @cleanup.callback
    def check():
        assert docker.containers() == list(account.state.glob("containers/*")) == []

    return lambda **profiles: serve("".join(
        f'[profiles.{name}]\nextends = "plain"\nbackend = {docker.backend}\n{keys}\n'
        for name, keys in profiles.items()), env=docker.env)


def test_each_command_has_its_profiles_token_as_it_is_now(boxed, account):
    tokens = {name: account.write_token(f"{name}.env") for name in "ab"}
    broker = boxed(a=TOKEN, b=TOKEN.replace("a.env", "b.env"), c="")
    for flags in ([], NAMED):
        for name in "abc":
            variables = broker.environment(name, flags=flags)
            assert variables.get("TOKEN") == tokens.get(name) and IMAGE_VARIABLE not in variables
    rotated = account.write_token("a.env")
    assert broker.environment("a", flags=NAMED)["TOKEN"] == rotated


def test_a_worker_has_no_power_and_writes_the_users_files(boxed, account):
    script = """cat /etc/in-container; whoami; pwd; touch made ~/kept /tmp/lost
        grep -E '^(Cap(Prm|Eff|Bnd)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        ls /sys/class/net; read -r line; echo $line; exit 7"""
    broker = boxed(box="")
    assert broker.sh("box", script, stdin="typed\n").failed(7).out.split() == [
        "yes", account.user.name, str(account.project), *["0" * 16] * 3, "1", "2", "lo", "typed"]
    broker.sh("box", "test -e ~/kept; ! test -e /tmp/lost").ok()
    broker.start_on_terminal("box", "stty", "size").expect("30 90")
    broker.stop()
    assert {path.lstat().st_uid for path in (account.project / "made", *account.state.rglob("*"))
            } == {account.user.uid}


def test_docker_never_learns_a_value(boxed, account, docker):
    token = account.write_token("a.env")
    broker = boxed(box=TOKEN)
    broker.start("box", "echo $TOKEN; echo ready; read x", flags=NAMED)
    assert broker.environment("box", flags=NAMED)["TOKEN"] == token
    assert not canaries_in(docker("inspect", *docker.containers()))
    control = canary()
    made = docker("create", "-e", f"TOKEN={control}", IMAGE, "true").strip()
    assert canaries_in(docker("inspect", made)) == {control}
    docker("rm", made)


def test_the_proxy_swaps_a_placeholder_and_keeps_other_hosts_out(serve, account, host, docker):
    internet = web.Internet(host, account.cleanup)
    internet.https("api.test").token = account.write_token("key", "{}")
    other = internet.https("other.test")
    keys = 'secrets.KEY = { file = "key", hosts = ["api.test"] }' + web.in_container(docker)
    broker = serve(web.profile("box", "api.test", trust=internet.authority, keys=keys),
                   env=docker.env)
    private = 'curl -sS -H "Authorization: Bearer $KEY" https://api.test/private'
    output = broker.sh("box", f"{private}; env").ok()
    assert output.startswith("welcome\n") and not canaries_in(output)
    broker.run("box", "curl", "-sS", "https://other.test/").failed(56)
    assert broker.denials() == ["HOST_NOT_ALLOWED"] and not other.connections
    broker.sh("box", private, flags=["--no-network"]).failed(None)
    broker.sh("box", f"unset https_proxy HTTPS_PROXY; {private}").failed(6)
    assert broker.denials()[-1] == "DNS_UNAVAILABLE"


@pytest.mark.parametrize("profile", ["guarded", "control"])
def test_the_git_guard_keeps_a_hook_from_the_host(boxed, account, profile):
    make_repository(account)
    account.write(account.project / ".env", canary())
    payload = Payload(account)
    broker = boxed(guarded=WITH_IDENTITY, control=WITH_IDENTITY + "git.guard = false")
    output = broker.sh(profile, f"""{payload.script} cat .env; echo 2 >file; git commit -qam second
        cp x.sh .git/hooks/pre-commit || :; git config core.fsmonitor $X || :""").ok()
    assert account.sh("git -c core.fsmonitor= log -1 --format=%s").ok() == "second"
    assert payload.runs_with(COMMIT) == (profile == "control")
    assert profile == "control" or not canaries_in(output)


def test_the_git_guard_sets_a_new_risk_aside(boxed, account):
    make_repository(account)
    broker = boxed(box="")
    broker.sh("box", "mkdir d; echo ../d >.git/commondir").ok()
    assert not (account.project / ".git/commondir").exists() and notices(broker, "SET_ASIDE")


def test_a_named_sandbox_keeps_its_files_until_it_is_stopped(boxed, account, docker):
    make_repository(account)
    broker = boxed(box="")
    broker.sh("box", "touch /tmp/kept; sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid",
              flags=NAMED).ok()
    account.sh(COMMIT).ok()
    broker.sh("box", "kill -0 $(cat /tmp/pid); git log", flags=NAMED).ok()
    assert broker.sh("box", "pwd; ls kept", flags=[*NAMED, "-C", "/tmp"]).ok() == "/tmp\nkept"
    broker.ctl("stop", "-p", "box", "kept").ok()
    wait_for(lambda: not docker.containers(), "the container's removal")
    broker.run("box", "ls", "/tmp/kept", flags=NAMED).failed(2)


def test_limits_hold(boxed):
    broker = boxed(box='limits = { memory = "64M", cpus = 0.5, processes = 20, tmp = "4M" }')
    fill = "dd if=/dev/zero of={} count=1 bs={}M"
    broker.sh("box", fill.format("/dev/null", 8), flags=NAMED).ok()
    broker.sh("box", fill.format("/tmp/large", 8), flags=NAMED).failed(1, "No space")
    assert broker.sh("box", fill.format("/dev/null", 200), flags=NAMED).code == 128 + signal.SIGKILL
    broker.sh("box", "for i in $(seq 30); do sleep 60 & done").failed(None, "fork")


def test_limits_may_be_more_than_the_machine_has(boxed):
    cpus = os.cpu_count() + 1
    broker = boxed(box=f'limits = {{ cpus = {cpus}, memory = "8000G" }}')
    quota = broker.sh("box", "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us").ok()
    assert quota.split()[0] == f"{cpus}00000"


def test_a_request_is_narrowed(boxed, account):
    make_repository(account)
    token = account.write_token("a.env")
    broker = boxed(box=TOKEN)
    script = "echo $TOKEN; touch made"
    assert broker.sh("box", script, flags=["--read-only", "--no-secrets"]).failed(
        1, "Read-only").out == "\n"
    assert broker.sh("box", script).ok() == token


def test_a_secret_as_a_file_is_refused(boxed, account):
    account.write_token("key", "{}")
    broker = boxed(box='secrets.KEY = { file = "key", as_file = true }')
    broker.assert_refuses("box", "CANNOT_ENFORCE", "as_file", "podman")


def test_a_missing_image_or_daemon_is_an_error(serve, docker):
    policy = f'[profiles.box]\nbackend = {docker.backend.replace(IMAGE, "localhost/absent:1")}'
    broker = serve(policy, env=docker.env)
    broker.assert_refuses("box", "BACKEND_UNAVAILABLE", "docker pull localhost/absent:1")
    broker.stop()
    broker = serve(policy, env={"DOCKER_HOST": f"unix://{docker.home}/absent"})
    broker.assert_refuses("box", "BACKEND_UNAVAILABLE", "Cannot connect")


def test_a_killed_brokers_container_ends_and_the_next_broker_tidies(boxed, account, docker):
    broker = boxed(box="")
    worker = broker.start("box", flags=NAMED)
    directory, = account.state.glob("containers/*")
    broker.kill()
    worker.wait(PATIENCE)
    wait_for(lambda: not docker.containers(), "the container's end")
    # As if the broker had died while Docker was making it.
    docker("create", f"--label=spawnd.container={directory.name}", IMAGE, "true")
    Broker(account, env=docker.env).stop()
    assert docker.containers() == []
