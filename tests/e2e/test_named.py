"""Named sandboxes. What must hold on every backend is in test_backends.py."""

import ctypes
import fnmatch
import json
import os
import shutil
import signal
import time

import pytest

from harness import processes, ssh
from harness.account import canaries_in
from harness.broker import PLAIN, THREE_PROFILES, nested
from harness.inside import INNER_SOCKET
from harness.once import as_user
from harness.waiting import PATIENCE, wait_for
from harness.wire import Wire, refusal

BOX = ["--sandbox", "box"]
PTRACE_SEIZE = 0x4206
LINGER = "sleep infinity >/dev/null 2>&1 &"
P = '[profiles.p]\nextends = "plain"\n'
AGENT = '[profiles.agent]\nextends = "plain"\nmay_spawn = ["plain"]\n'


def sh(broker, profile, script, flags=(), **options):
    return broker.sh(profile, script, flags=[*BOX, *flags], **options)


def sandboxes(broker, *flags):
    return broker.report("ps", *flags)["sandboxes"]


def watch_sleep(broker, count=1):
    pids = processes.wait_until_running(broker.process.pid, "sleep", count)
    return processes.Watch(pids, broker.account.cleanup)


def causes(broker, count=1):
    wait_for(lambda: len(broker.audit("sandbox_end")) >= count, "the sandbox's end")
    return [record["cause"] for record in broker.audit("sandbox_end")]


@pytest.mark.also("system")
def test_a_server_started_by_one_command_answers_the_next(site):
    broker = site.serve()
    sh(broker, "plain", """echo hello >/tmp/page; mkfifo /tmp/up
        python3 -c 'if 1:
            import socket
            server = socket.create_server(("127.0.0.1", 8000))
            open("/tmp/up", "w").close()
            while True:
                server.accept()[0].sendall(open("/tmp/page", "rb").read())
        ' >/dev/null 2>&1 &
        cat /tmp/up""").ok()
    query = "bash -c 'cat </dev/tcp/127.0.0.1/8000'"
    assert sh(broker, "plain", query).ok() == "hello"
    broker.sh("plain", query).failed(1, "refused")
    broker.sh("plain", query, flags=["--sandbox", "other"]).failed(1, "refused")


def test_the_name_is_private_to_its_profile(broker, tokens):
    sh(broker, "a", "export -p >/tmp/snapshot").ok()
    assert tokens["a"] in sh(broker, "a", "cat /tmp/snapshot").ok()
    sh(broker, "b", "cat /tmp/snapshot").failed(1, "No such file")
    broker.ctl("stop", "-p", "c", "box").failed(2, "box")
    assert [box["profile"] for box in sandboxes(broker)] == ["a", "b"]


@pytest.mark.isolated
def test_the_name_is_private_to_its_user(system):
    anas, bens = system.serve_both('[profiles.p]\nrun_as = "builder"\n')
    sh(anas, "p", "touch /tmp/anas").ok()
    assert sandboxes(bens) == []
    bens.ctl("stop", "-p", "p", "box").failed(2, "box")
    assert sh(bens, "p", "ls /tmp").ok() == ""
    assert sh(anas, "p", "ls /tmp").ok() == "anas"
    everyones = sandboxes(anas.called_by(system.owner), "--all")
    assert [box["caller_uid"] for box in everyones] == [system.ana.user.uid, system.ben.user.uid]


@pytest.mark.also("system")
def test_a_workers_sandbox_is_its_own_and_ends_with_it(site):
    broker = site.serve(AGENT)
    sh(broker, "plain", "touch /tmp/users").ok()
    first, second = broker.enter("agent"), broker.enter("agent")
    assert sh(first, "plain", f"ls /tmp; touch /tmp/firsts; {LINGER}").ok() == ""
    second.ctl("stop", "-p", "plain", "box").failed(2, "box")
    assert sh(second, "plain", "ls /tmp").ok() == ""
    assert sh(first, "plain", "ls /tmp").ok() == "firsts"
    assert [box["parent_id"] for box in sandboxes(first)] == [first.account.id]
    watch = watch_sleep(broker)
    first.account.process.stdin.close()
    watch.assert_all_end()
    assert causes(broker) == ["cancelled"]
    assert sh(broker, "plain", "ls /tmp").ok() == "users"


def test_every_command_gets_a_fresh_environment(serve, account, tokens):
    broker = serve(THREE_PROFILES + '[profiles.p]\nextends = "a"\nenv.from_caller = ["JOB"]\n')
    first = broker.environment("p", flags=[*BOX, "-e", "JOB=1"])
    assert (first["JOB"], first["TOKEN"]) == ("1", tokens["a"])
    rotated = account.write_token("a.env")
    second = broker.environment("p", flags=BOX)
    assert second == broker.environment("p") and second["TOKEN"] == rotated and "JOB" not in second
    assert len(broker.audit("sandbox_start")) == 1


def test_a_snapshot_can_leave_out_what_the_profile_owns(broker):
    for profile in "ac":
        env = broker.environment(profile)
        patterns = env["SPAWND_MANAGED"].split()
        assert "TOKEN" in patterns
        kept = {name: value for name, value in env.items()
                if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)}
        assert "PATH" in kept and not canaries_in(json.dumps(kept))


@pytest.mark.also("root")
def test_a_later_command_is_confined_as_an_unnamed_one_is(serve, account, host):
    account.run("cc", "-o", "syscalls", host.subjects / "syscalls.c").ok()
    broker = serve()
    probe = """./syscalls
        grep -E '^(Uid|Gid|Cap|NoNewPrivs|Seccomp:|SigBlk|SigIgn)' /proc/self/status
        ls /proc/$$/fd; umask; cut -d' ' -f5,6 /proc/self/mountinfo | grep -v '/git-settings ro,'
        test $$ = $(cut -d' ' -f6 /proc/$$/stat) && echo leader; cat /proc/1/environ 2>&1 || :"""
    expected = broker.sh("plain", probe).ok()
    assert "unshare EPERM" in expected and "denied" in expected
    assert [sh(broker, "plain", probe).ok() for _ in range(3)] == [expected] * 3


@pytest.mark.isolated
@pytest.mark.memory
@pytest.mark.also("root")
def test_no_token_stays_in_the_sandbox_between_commands(broker, tokens):
    for _ in range(2):
        sh(broker, "a", "true").ok()

    def found():
        pids = processes.descendants(broker.process.pid)
        return canaries_in("".join(map(processes.read_memory, pids)))
    assert found() == set()
    sh(broker, "a", LINGER).ok()
    watch_sleep(broker)
    assert found() == {tokens["a"]}


@pytest.mark.parametrize("name", ["KILL", "STOP", "TERM"])
@pytest.mark.also("root")
def test_signalling_everything_inside_does_not_break_the_next_command(broker, name):
    sh(broker, "plain", f"touch /tmp/kept; {LINGER}").ok()
    for _ in range(3):
        # The guard keeps this from running anywhere but in a sandbox.
        sh(broker, "plain", f'test "$SPAWND_PROFILE" = plain; kill -{name} -1 || :').ok()
        assert sh(broker, "plain", "ls /tmp").ok() == "kept"


def test_first_commands_at_once_make_one_sandbox(broker, account):
    argv = broker.run_argv("plain", "sh", "-c", "echo $$ >>/tmp/all", flags=BOX)
    callers = [account.start(*argv) for _ in range(16)]
    assert [caller.wait(PATIENCE) for caller in callers] == [0] * 16
    assert sh(broker, "plain", "wc -l </tmp/all").ok() == "16"
    assert len(broker.audit("sandbox_start")) == 1


def test_started_list_and_the_audit_log_agree(broker, account):
    wire = Wire(account, broker.socket)
    channel = wire.open_channel()
    first, second = (wire.spawn(channel, "sleep", "infinity", sandbox="box",
                                cwd=str(account.project)) for _ in range(2))
    assert [spawn.started.sandbox.created for spawn in (first, second)] == [True, False]
    box, = sandboxes(broker)
    start, = broker.audit("sandbox_start")
    assert {first.started.sandbox.sandbox_id, second.started.sandbox.sandbox_id,
            start["sandbox_id"], *(r["sandbox_id"] for r in broker.audit("spawn"))
            } == {box["sandbox_id"]}
    assert (box["name"], box["running"], box["workspace"]) == ("box", 2, str(account.project))
    assert (start["sandbox"], start["backend"], start["workspace"]) == (
        "box", "local", str(account.project))
    assert [spawn["sandbox"] for spawn in broker.report("ps")["spawns"]] == ["box"] * 2
    assert box["sandbox_id"] in broker.ctl("ps").ok()
    unknown = {"profile": "plain", "name": "nope"}
    assert refusal(lambda: wire.call("Signal", stop_sandbox=unknown))[1] == "UNKNOWN_SANDBOX"


@pytest.mark.parametrize("change, why", [
    ("profile", "the profile changed"), ("workspace", "the workspace changed"),
    ("directory", "was created, replaced or removed"),
    ("home-file", "was created, replaced or removed")])
def test_a_sandbox_that_no_longer_fits_is_replaced_on_request(serve, account, change, why):
    policy = P + 'workspace.hide = [".env"]\nfilesystem.home_files = { rc = "~/rc" }\n'
    account.write("rc", "old")
    broker = serve(policy)
    sh(broker, "p", f"touch /tmp/old; {LINGER}").ok()
    watch, cwd = watch_sleep(broker), account.project
    if change == "profile":
        account.write_policy(policy + 'limits.tmp = "8G"\n' + PLAIN)
        broker.ctl("reload").ok()
    elif change == "workspace":
        cwd = account.mkdir("src/other")
    elif change == "directory":
        shutil.move(cwd, account.home / "src/moved")
        account.mkdir(cwd)
    else:
        account.write("rc", "new")
    sh(broker, "p", "true", cwd=cwd).failed(125, why, "--replace")
    result = sh(broker, "p", "ls /tmp", ["--replace"], cwd=cwd)
    assert result.ok() == "" and why in result.err and result.err.count("\n") == 1
    watch.assert_all_end()
    old, new = broker.audit("sandbox_start")
    assert new["replaces"] == old["sandbox_id"] and why in new["message"]
    assert causes(broker) == ["replaced"]
    assert sh(broker, "p", "true", cwd=cwd).err == ""


def test_an_unrelated_edit_or_another_directory_replaces_nothing(serve, account):
    account.init_repository()
    broker = serve(P)
    sh(broker, "p", "touch /tmp/kept").ok()
    account.write_policy("[profiles.new]\n" + P + PLAIN)
    broker.ctl("reload", "--stop-revoked").ok()
    below = account.mkdir(account.project / "below")
    assert sh(broker, "p", "ls /tmp; pwd", cwd=below).ok() == f"kept\n{below}"


def test_a_replaced_sandbox_lets_its_commands_finish(serve, account):
    profile = '[profiles.p]\nextends = "plain"\n'
    broker = serve(profile + f'filesystem.read = ["{account.mkdir("data")}"]')
    caller = broker.start("p", "touch /tmp/old; echo ready; read x; ls /tmp", flags=BOX)
    account.write_policy(PLAIN + profile)
    broker.ctl("reload").ok()
    assert sh(broker, "p", "ls /tmp").ok() == ""
    assert broker.audit("sandbox_end") == []
    assert (caller.communicate(b"\n", PATIENCE)[0], caller.returncode) == (b"old\n", 0)
    assert causes(broker) == ["replaced"]


def test_replace_ends_a_server_that_is_a_running_command(broker, account):
    server = broker.run("plain", "sleep", "600", flags=["--detach", *BOX]).ok()
    assert sh(broker, "plain", "ls /tmp", ["--replace"], cwd=account.mkdir("src/other")).ok() == ""
    assert causes(broker) == ["replaced"]
    assert "replaced" in broker.ctl("wait", server).err


def test_a_refused_command_leaves_the_sandbox_alone(broker):
    sh(broker, "plain", "touch /tmp/kept").ok()
    broker.run("plain", "true", flags=[*BOX, "-e", "A=1"]).failed(125, "A")
    broker.run("plain", "nope", flags=BOX).failed(127)
    assert sh(broker, "plain", "ls /tmp").ok() == "kept"


def test_it_ends_when_idle_and_not_while_a_command_runs(serve):
    broker = serve(P + 'limits.idle = "100ms"\n')
    assert broker.report("describe", "p")["limits"]["idle"] == "0.100s"
    assert broker.report("describe", "plain")["limits"]["idle"] is None
    caller = broker.start("p", f"sleep 0.4; {LINGER} echo ready; read x", flags=BOX)
    watch = watch_sleep(broker)
    caller.communicate(b"\n", PATIENCE)
    assert caller.returncode == 0
    watch.assert_all_end()
    assert (causes(broker), sandboxes(broker)) == (["idle"], [])
    sh(broker, "p", "true").ok()


@pytest.mark.also("system")
def test_stop_returns_once_everything_is_gone(site):
    broker = site.serve()
    caller = broker.start("plain", f"touch /tmp/old; setsid {LINGER} echo ready; exec sleep inf",
                          flags=BOX)
    pids = processes.wait_until_running(broker.process.pid, "sleep", 2)
    broker.ctl("stop", "-p", "plain", "box").ok()
    assert list(map(processes.command_line, pids)) == [[], []]
    assert (caller.wait(PATIENCE), sandboxes(broker), causes(broker)) == (125, [], ["stopped"])
    assert [record["cause"] for record in broker.audit("exit")] == ["stopped"]
    broker.ctl("stop", "-p", "plain", "box").failed(2, "box")
    assert sh(broker, "plain", "ls /tmp").ok() == ""


def test_a_lost_caller_takes_only_its_own_process_group(broker):
    sh(broker, "plain", "tail -f /dev/null >/dev/null 2>&1 & echo $! >/tmp/pid").ok()
    caller = broker.start("plain", f"{LINGER} echo ready; exec sleep infinity", flags=BOX)
    watch = watch_sleep(broker, 2)
    caller.kill()
    watch.assert_all_end()
    sh(broker, "plain", "kill -0 $(cat /tmp/pid)").ok()


def test_the_agent_serves_later_commands_and_they_hear_of_denials(serve, account):
    key = ssh.make_key(account, "work")
    agent = ssh.Agent(account, key)
    broker = serve(P + 'ssh_agent.mode = "forward"\n')
    for _ in range(2):
        assert sh(broker, "p", "ssh-add -L", env=agent.env).ok() == ssh.public_key(key)
    sh(broker, "p", "ssh-add -D", env=agent.env).failed(1, "spawnctl: ssh")
    sh(broker, "plain", "ssh-add -L", env=agent.env).failed(2)


@pytest.mark.also("system")
def test_later_commands_may_spawn_and_the_children_end_with_the_sandbox(site):
    broker = site.serve(AGENT)
    for _ in range(2):
        assert broker.run("agent", *nested("plain", "echo", "child"), flags=BOX).ok() == "child"
    broker.run("agent", *nested("agent", "true"), flags=BOX).failed(125, "agent")
    sh(broker, "agent", f"test -S {INNER_SOCKET}; spawnctl run -n -p plain {LINGER}").ok()
    watch = watch_sleep(broker)
    box, = sandboxes(broker)
    assert [spawn["parent_id"] for spawn in broker.report("ps")["spawns"]] == [box["sandbox_id"]]
    broker.ctl("stop", "-p", "agent", "box").ok()
    watch.assert_all_end()


def test_stop_revoked_ends_a_sandbox_that_holds_what_is_no_longer_granted(broker, account):
    sh(broker, "a", LINGER).ok()
    watch = watch_sleep(broker)
    sh(broker, "plain", "touch /tmp/kept").ok()
    account.write_policy(PLAIN + '[profiles.a]\nextends = "plain"\n')
    broker.ctl("reload").ok()
    assert len(sandboxes(broker)) == 2
    stopped, = broker.report("reload", "--stop-revoked")["stopped"]
    assert (stopped["profile"], stopped["sandbox"]) == ("a", "box")
    watch.assert_all_end()
    assert causes(broker) == ["revoked"]
    assert sh(broker, "plain", "ls /tmp").ok() == "kept"


@pytest.mark.parametrize("narrower", ['env.from_caller = ["X"]\ncommands = [["true"]]', ""])
def test_stop_revoked_counts_every_command_that_a_sandbox_has_run(serve, account, narrower):
    broker = serve('[profiles.p]\nenv.from_caller = ["X"]')
    broker.sh("p", LINGER, flags=["--sandbox", "box", "-e", "X=1"]).ok()
    broker.run("p", "true", flags=["--sandbox", "box"]).ok()
    assert broker.report("reload", "--stop-revoked")["stopped"] == []
    account.write_policy(f"[profiles.p]\n{narrower}")
    stopped, = broker.report("reload", "--stop-revoked")["stopped"]
    assert stopped["sandbox"] == "box"


@pytest.mark.parametrize("change", ["rm -r vendor; mkdir vendor", "rm hooks; ln -s real hooks"])
@pytest.mark.also("root")
def test_no_command_runs_without_a_mount_that_has_fallen_off(serve, account, change):
    account.sh("mkdir vendor real; ln -s real hooks").ok()
    broker = serve(f'[profiles.p]\nextends = "plain"\nworkspace.read_only = ["hooks"]\n'
                   f'filesystem.read = ["{account.project}/vendor"]')
    attempt = "! touch vendor/x 2>/dev/null && ! rm hooks 2>/dev/null"
    sh(broker, "p", attempt).ok()
    account.sh(change).ok()
    result = sh(broker, "p", attempt)
    assert result.ok() == "" and ("was replaced" in result.err) == ("vendor" in change)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_nothing_outlives_the_broker(broker, cleanup, end):
    sh(broker, "plain", f"setsid {LINGER}").ok()
    processes.wait_until_running(broker.process.pid, "sleep")
    watch = processes.Watch(processes.descendants(broker.process.pid), cleanup)
    getattr(broker, end)()
    watch.assert_all_end()
    assert end == "kill" or causes(broker) == ["shutdown"]


def test_a_sandbox_destroyed_from_outside_is_made_anew(broker, account):
    sh(broker, "plain", f"touch /tmp/old; {LINGER}").ok()
    orphan, = processes.wait_until_running(broker.process.pid, "sleep")
    init = processes.parent_of(orphan)
    assert init in processes.descendants(broker.process.pid)
    os.kill(init, signal.SIGKILL)
    assert causes(broker) == ["lost"]
    assert sh(broker, "plain", "ls /tmp").ok() == ""


def test_bad_names_and_private_brokers_are_refused(serve, account):
    account.run("spawnctl", "run", *BOX, "true").failed(125, "--sandbox", "Start spawnd")
    broker = serve()
    policy = account.config / "policy.toml"
    account.run("spawnctl", "--policy", policy, "run", "-p", "plain", *BOX,
                "true").failed(125, "--sandbox", "--policy")
    for name in ("../x", "a b", ".", "x" * 65):
        broker.assert_refuses("plain", "INVALID_REQUEST", "sandbox", flags=["--sandbox", name])
    broker.run("plain", "true", flags=["--sandbox", ""]).failed(125, "empty")
    broker.ctl("stop", "box").failed(2, "--profile")
    assert sandboxes(broker) == []


@as_user
def test_a_command_that_is_slow_to_die_leaves_its_sandbox(broker):
    sh(broker, "plain", "echo kept >/tmp/file").ok()
    client = broker.start("plain", flags=BOX)
    pid, = processes.wait_until_running(broker.process.pid, "sleep")
    # init cannot reap it until its tracer has.
    assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None) == 0
    client.kill()
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    time.sleep(2.5)
    os.waitpid(pid, 0)
    wait_for(lambda: len(broker.audit("exit")) == 2, "the exit")
    assert sh(broker, "plain", "cat /tmp/file").ok() == "kept"


@as_user
def test_a_command_planned_before_a_reload_leaves_the_newer_sandbox(serve, account):
    asked, go = account.home / "asked", account.home / "go"
    script = f": >{asked}; until [ -e {go} ]; do sleep 0.02; done; echo made-up"
    broker = serve(P + f'secrets.T.command = ["sh", "-c", "{script}"]')
    late = account.start(*broker.run_argv("p", "sh", "-c", "cat /tmp/file; echo $T", flags=BOX))
    wait_for(asked.exists, "the secret's command")
    account.write_policy(PLAIN + P)
    broker.ctl("reload").ok()
    sh(broker, "p", "echo kept >/tmp/file").ok()
    go.touch()
    assert (late.output.rest(), late.wait(PATIENCE)) == ("kept\n\n", 0)
    started, = broker.audit("sandbox_start")
    assert {spawn["policy"] for spawn in broker.audit("spawn")} == {started["policy"]}


def test_started_has_the_exact_names_that_the_profile_owns(serve, account):
    account.write(account.config / "p.env", "GH_TOKEN=1\nOTHER=2\n")
    broker = serve("""[profiles.p]
        env = { files = ["p.env"], allow = ["GH_*", "ABSENT"], from_caller = ["AO_*"] }
        secrets.KEY.from_caller = true
    """)
    client = Wire(account, broker.socket)

    def managed():
        return client.spawn(client.open_channel(), "true", profile="p", sandbox="box",
                            env={"KEY": "a", "AO_TASK": "7"}).started.managed
    fixed = ["KEY", "SPAWND_MANAGED", "SPAWND_PROFILE"]
    assert managed() == ["ABSENT", "AO_TASK", "GH_TOKEN", *fixed]
    account.write(account.config / "p.env", "GH_HOST=3\n")
    assert managed() == ["ABSENT", "AO_TASK", "GH_HOST", *fixed]
