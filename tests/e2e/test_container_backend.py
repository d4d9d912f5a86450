"""What is the container backend's own, with a real podman: as root, and rootless."""

import json
import os
import signal
import subprocess

import pytest

from harness.account import CANARY_PATTERN, canaries_in, canary
from harness.broker import Broker
from harness.engine import IMAGE, IMAGE_VARIABLE, Engine
from harness.once import as_user
from harness.processes import command_line
from harness.repository import make_repository
from harness.waiting import PATIENCE, wait_for

pytestmark = [pytest.mark.isolated, pytest.mark.also("root")]
as_root = pytest.mark.parametrize("account", ["root"], indirect=True)
NAMED = ["--sandbox", "kept"]


def profile(name="box", keys="", **backend):
    backend = {"type": "container", "image": IMAGE, **backend}
    table = ", ".join(f"{key} = {json.dumps(str(value))}" for key, value in backend.items())
    return f'[profiles.{name}]\nextends = "plain"\nbackend = {{ {table} }}\n{keys}\n'


@pytest.fixture
def engine(account):
    return Engine(account)


@pytest.fixture
def boxed(serve, engine):
    return lambda policy=profile(), **options: serve(policy, env=engine.env, **options)


def stand_in(account, script, name="engine"):
    """An engine that is a shell script."""
    return account.write(f"{name}/podman", f"#!/bin/sh\n{script}\n", 0o755)


def left_in(account):
    return list(account.state.glob("containers/*"))


def test_added_directories_and_a_login_shells_path(boxed, account):
    tools, docs = account.mkdir("it's tools"), account.mkdir("src/docs")
    account.write(docs / ".env", "hidden")
    broker = boxed(profile(keys=f'env.path = ["{tools}"]'))
    script = f"""PATH=/bin:/usr/bin; . /etc/profile.d/zz-spawnd.sh; echo "$PATH"
        cat {docs}/.env; touch {docs}/new"""
    result = broker.sh("box", script, flags=["--add-dir", f"{docs}:ro"]).failed(1, "Read-only")
    assert result.out == f"{tools}:/bin:/usr/bin\n"


@as_user
def test_a_narrowed_container_has_less(boxed, account):
    account.write_token("a", "{}")
    broker = boxed(profile(keys='secrets.A.file = "a"\nnetwork.mode = "host"'))
    script = "echo ${A:+secret}; touch new 2>&- && echo written; ls /sys/class/net"
    flags = ["--read-only", "--no-secrets", "--no-network"]
    assert broker.sh("box", script, flags=flags).ok().split() == ["lo"]
    assert broker.sh("box", script).ok().split()[:2] == ["secret", "written"]


def all_command_lines():
    return [command_line(pid) or [] for pid in os.listdir("/proc") if pid.isdigit()]


def found_in(directories):
    found = subprocess.run(["grep", "-rahoE", "--devices=skip", CANARY_PATTERN, *directories],
                           capture_output=True, text=True, timeout=PATIENCE)
    return canaries_in(found.stdout)


def test_a_worker_is_in_the_image_with_no_power_and_the_users_files(boxed, account, engine):
    broker = boxed()
    script = """cat /etc/in-container; id -u; whoami; pwd; touch made ~/kept /tmp/lost
        grep -E '^(Cap(Prm|Eff|Bnd)|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2
        ls /sys/class/net; cat /proc/1/environ || echo closed"""
    assert broker.sh("box", script).ok().split() == [
        "yes", str(account.user.uid), account.user.name, str(account.project),
        *["0" * 16] * 3, "1", "2", "lo", "closed"]
    assert (account.project / "made").stat().st_uid == account.user.uid
    broker.sh("box", "test -e ~/kept; ! test -e /tmp/lost").ok()
    assert {*broker.environment("box")} - {"GIT_CONFIG_SYSTEM"} == {*broker.environment("plain")}
    assert IMAGE_VARIABLE in engine("run", "--rm", "--network=none", IMAGE, "env").ok()
    broker.stop()
    assert engine.containers() == left_in(account) == []
    owners = {path.lstat().st_uid for path in account.state.rglob("*")}
    assert owners == {account.user.uid}


def test_no_value_reaches_a_command_line_or_the_engine(boxed, account, engine):
    token, copied = account.write_token("a.env"), account.write_token("rc")
    broker = boxed(profile(keys="""env.files = ["a.env"]
        env.allow = ["TOKEN"]
        filesystem.home = "private"
        filesystem.home_files = { ".config/rc" = "rc" }"""))
    worker = broker.start("box", "echo $TOKEN; cat ~/.config/rc; echo ready; read x", flags=NAMED)
    assert canaries_in(broker.sh("box", "env; cat ~/.config/rc", flags=NAMED).ok()) == {
        token, copied}
    ours = {token, copied, account.ambient_token}
    places = [*engine.state_dirs, account.state / "containers"]
    assert not ours & (canaries_in(str(all_command_lines())) | found_in(places))
    assert worker.poll() is None

    # The control: the same searches find what is given with -e.
    control = canary()
    account.start("podman", "run", "--rm", "--network=none", "-e", f"TOKEN={control}", IMAGE, "sh",
                  "-c", "echo ready; sleep 60", env=engine.env).output.expect("ready\n")
    assert control in canaries_in(str(all_command_lines())) & found_in(places)


def test_covers_and_grants_hold(boxed, account):
    account.init_repository()
    account.write("src/project/.env", canary())
    account.write("src/project/private/key", canary())
    account.write("notes/a", "a note\n")
    account.write("tools/greet", "#!/bin/sh\necho hello\n", 0o755)
    account.symlink("linked", account.mkdir("cache"))
    broker = boxed(profile(keys="""workspace.hide = [".env", "private"]
        workspace.read_only = [".git/hooks", ".git/config"]
        filesystem.read = ["~/notes"]
        filesystem.write = ["~/linked"]
        env.path = ["~/tools"]""") + profile("open", keys='workspace.show = [".env"]'))
    search = f"grep -rhoE '{CANARY_PATTERN}' . || true"
    assert len(canaries_in(broker.sh("open", search).ok())) == 2
    script = f"""{search}; HOME={account.home}; greet; cat ~/notes/a; touch ~/linked/new .git/new
        for change in 'touch ~/notes/b' 'touch .git/hooks/x' 'echo >>.git/config' 'mv .git x' \
            'echo >.env' 'chmod 777 private' 'touch /run/spawnd/.init'; do
          if (eval "$change"); then echo "could $change"; fi
        done"""
    assert broker.sh("box", script).ok() == "hello\na note"
    assert (account.home / "cache/new").exists()


@as_user
def test_a_hidden_file_that_the_host_replaces_stays_hidden(boxed, account):
    broker = boxed(profile(keys='workspace.hide = [".env"]'))
    for _ in range(2):
        account.write("src/project/.env", canary())
        assert broker.run("box", "cat", ".env", flags=NAMED).ok() == ""


def test_a_path_is_never_read_as_options(boxed, account):
    odd = account.mkdir('src/a,readonly,"b":ro=x \'c\nd')
    broker = boxed()
    assert broker.sh("box", "pwd; touch made", cwd=odd).ok() == str(odd)
    assert (odd / "made").exists()


def test_user_cwd_and_network_are_the_profiles(boxed, account):
    broker = boxed(profile("guest", 'network.mode = "host"', user="guest", cwd="/srv")
                   + profile("number", user="1234:1234"))
    own_network = account.run("readlink", "/proc/self/ns/net").ok()
    script = "id -u; echo $USER; pwd; touch ~/a /tmp/a; readlink /proc/self/ns/net"
    assert broker.sh("guest", script, flags=["--no-workspace"]).ok().split() == [
        "405", "guest", "/srv", own_network]
    uid, network = broker.sh("number", "id -u; readlink /proc/self/ns/net; touch ~/a").ok().split()
    assert uid == "1234" and network != own_network
    made, = account.state.glob("homes/*/number/*/a")
    assert made.stat().st_uid == (account.user.uid or 1234)


def test_the_engine_mounts_nothing_inside_the_workspace(boxed, account):
    """It would make a mount point that has just gone, and as a user who is not the files' owner."""
    make_repository(account)
    account.sh("git worktree add -q --detach ../one; echo hidden >notes").ok()
    noting = stand_in(account, f'echo "$@" >>{account.home}/arguments; exec podman "$@"')
    broker = boxed(profile(keys='workspace.hide = ["notes"]', engine=noting))
    result = broker.sh("box", "cat notes; touch .git/worktrees/one/x").failed(1, "Read-only")
    assert result.out == ""
    arguments = (account.home / "arguments").read_text()
    assert f'"target={account.project}"' in arguments
    assert f"target={account.project}/" not in arguments


@as_user
def test_the_agent_is_reached_through_its_gate(boxed, account):
    socket = account.runtime / "agent"
    account.start("ssh-agent", "-D", "-a", socket)
    wait_for(socket.exists, "ssh-agent")
    account.sh("ssh-keygen -q -t ed25519 -N '' -C the-key -f ~/key; ssh-add ~/key",
               env={"SSH_AUTH_SOCK": socket}).ok()
    broker = boxed(profile(keys=f'ssh_agent = {{ mode = "forward", socket = "{socket}" }}'))
    assert "the-key" in broker.run("box", "ssh-add", "-l").ok()


@as_user
@pytest.mark.parametrize("shim", ['echo "Emulate Docker CLI" >&2; exec podman "$@"',
                                  '[[ $1 = --version ]] && exec -a docker podman $1; podman "$@"'],
                         ids=["script", "renamed"])
def test_a_docker_that_is_podman_works_as_podman(boxed, account, shim):
    make_repository(account)
    account.write_token("key", "{}")
    docker = account.write("engine/docker", f"#!/bin/bash\n{shim}\n", 0o755)
    broker = boxed(profile(keys='secrets.KEY = { file = "key", as_file = true }', engine=docker))
    broker.sh("box", "touch made ~/kept; test -s $KEY; git config a.b c").ok()
    assert (account.project / "made").stat().st_uid == account.user.uid


@as_root
def test_dockers_cpus_may_be_more_than_the_machine_has(boxed, account):
    """The stand-in refuses what Docker does. real_docker.py has the same with Docker itself."""
    docker = account.write("engine/docker", f"""#!/bin/bash
        [[ $1 != --version ]] || exec echo Docker version 26.1.5
        if [[ $* =~ --cpus=([0-9]+) ]] && ((BASH_REMATCH[1] > {os.cpu_count()})); then exit 125; fi
        exec podman "${{@/,nr_inodes=*}}" """, 0o755)
    cpus = os.cpu_count() + 1
    broker = boxed(profile(keys=f"limits.cpus = {cpus}", engine=docker))
    quota = broker.sh("box", "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us").ok()
    assert quota.split()[0] == f"{cpus}00000"


@as_root
def test_limits_hold(boxed):
    broker = boxed(profile(keys='limits = { memory = "64M", cpus = 0.5, processes = 20 }'))
    fill = "dd if=/dev/zero of=/dev/null count=1 bs={}M"
    broker.sh("box", fill.format(8), flags=NAMED).ok()
    assert broker.sh("box", fill.format(200), flags=NAMED).code == 128 + signal.SIGKILL
    broker.sh("box", "for i in $(seq 30); do sleep 60 & done").failed(None, "fork")


@as_root
@pytest.mark.parametrize("key, value, option", [
    ("memory", '"64M"', "--memory"), ("cpus", 0.5, "--cpus"), ("processes", 20, "--pids-limit")])
def test_a_limit_that_the_engine_drops_is_refused(boxed, account, key, value, option):
    dropping = stand_in(account, f"""for a; do shift; case $a in {option}*) ;;
        *) set -- "$@" "$a";; esac; done; exec podman "$@" """)
    broker = boxed(profile(keys=f"limits.{key} = {value}", engine=dropping))
    broker.assert_refuses("box", "CANNOT_ENFORCE", f"limits.{key}")


@as_user
@pytest.mark.parametrize("swap", ["ln -s ~/src/other project", "mkdir project"])
def test_a_workspace_that_is_swapped_under_the_engine_is_refused(boxed, account, swap):
    account.mkdir("src/other")
    swapping = stand_in(account, f"""[ $1 = run ] && (cd ~/src; mv project old; {swap})
        exec podman "$@" """)
    broker = boxed(profile(engine=swapping))
    # The broker gives up only after it has started 32 containers.
    reason = broker.refusal("box", account.project, "replaced", timeout=5 * PATIENCE)
    assert reason == "SANDBOX_FAILED"


@as_root
def test_a_writable_mount_in_a_read_only_grant_is_refused(boxed, account, cleanup):
    inner = account.mkdir("notes/inner")
    subprocess.run(["mount", "-t", "tmpfs", "none", inner], check=True)
    cleanup.callback(subprocess.run, ["umount", inner], check=True)
    broker = boxed(profile(keys='filesystem.read = ["~/notes"]'))
    broker.assert_refuses("box", "CANNOT_ENFORCE", inner, "writable")


@as_user
def test_what_an_engine_cannot_do_is_refused(boxed, account):
    account.symlink("src/project/.env", account.write("src/project/real", ""))
    broker = boxed(profile("link", 'workspace.hide = [".env"]')
                   + profile("device", 'filesystem.write = ["/dev/null"]')
                   + profile("point", f'filesystem.read = [{{ from = "~/notes", '
                                      f'to = "{account.project}/new" }}]')
                   + profile("store", 'filesystem.read = ["~/.local/share/containers"]'))
    account.mkdir("notes"), account.mkdir(".local/share/containers")
    broker.assert_refuses("link", "CANNOT_ENFORCE", ".env", "symbolic link")
    broker.assert_refuses("device", "CANNOT_ENFORCE", "no device")
    broker.assert_refuses("point", "CANNOT_ENFORCE", "Create it")
    broker.assert_refuses("store", "PROTECTED_PATH", "container engine")


@as_user
def test_a_missing_or_failing_engine_or_image_is_an_error(boxed, account):
    failing = stand_in(account, '[ $1 != run ] || { echo "out of order" >&2; exit 7; }')
    broker = boxed(profile("engine", engine=account.home / "none/podman")
                   + profile("image", image="localhost/absent:1")
                   + profile("failing", engine=failing)
                   + profile("mute", engine=account.write("docker", "#!/bin/false\n", 0o755)))
    broker.assert_refuses("mute", "BACKEND_UNAVAILABLE", "docker --version", "code 1")
    broker.assert_refuses("engine", "BACKEND_UNAVAILABLE", "none/podman", "Install it")
    broker.assert_refuses("image", "BACKEND_UNAVAILABLE", "podman pull localhost/absent:1")
    broker.assert_refuses("failing", "BACKEND_UNAVAILABLE", "code 7", "out of order")
    broker.stop()
    assert left_in(account) == []


@as_user
def test_an_engine_that_hangs_ends_with_its_caller(serve, account):
    hanging = stand_in(account, "[ $1 != run ] || { echo $$ >~/pid; exec sleep 600; }")
    broker = serve(profile(engine=hanging))
    caller = account.start(*broker.run_argv("box", "true"))
    pid = wait_for(lambda: account.sh("cat ~/pid").out.strip(), "the engine")
    broker.assert_serving()
    caller.kill()
    wait_for(lambda: not command_line(pid) and not left_in(account), "the engine's end")


def test_nothing_runs_on_after_an_unnamed_container(boxed):
    broker = boxed()
    sleeper = ["sleep", f"600.{os.getpid()}"]
    worker = broker.start("box", f"setsid {' '.join(sleeper)} >/dev/null & echo ready; read x")
    wait_for(lambda: sleeper in all_command_lines(), "the background process")
    worker.communicate(b"\n", PATIENCE)
    assert sleeper not in all_command_lines()


def test_a_killed_brokers_container_ends_and_the_next_broker_tidies(boxed, account, engine):
    calls = account.home / "calls"
    noting = stand_in(account, f'echo $1 >>{calls}; exec podman "$@"')
    broker = boxed(profile(engine=noting))
    broker.run("box", "true", flags=NAMED).ok()
    running, = engine.containers()
    directory, = left_in(account)

    other = Broker(account, ["spawnd", "--socket", account.runtime / "other"], env=engine.env)
    other.stop()
    assert engine.containers() == [running] and calls.read_text() == "run\n"

    broker.kill()
    wait_for(lambda: not engine.containers(), "the container's end")
    # As if the broker had died while the engine was making it.
    engine("create", "--network=none", f"--label=spawnd.container={directory.name}", IMAGE,
           "true").ok()
    engine("create", "--network=none", "--name=unrelated", IMAGE, "true").ok()
    Broker(account, env=engine.env).stop()
    assert engine.containers() == ["unrelated"] and left_in(account) == []


@as_user
def test_the_state_directory_may_be_longer_than_a_sockets_address(boxed, account):
    broker = boxed(argv=["spawnd", "--state-dir", account.home / ("s" * 120)])
    assert broker.run("box", "cat", "/etc/in-container").ok() == "yes"
