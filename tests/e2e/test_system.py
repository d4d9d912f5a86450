"""The system broker: who may use what, as whom it runs, and with whose rights it opens paths."""

import concurrent.futures
import contextlib
import dataclasses
import os
import pathlib
import shutil
import stat
import subprocess

import grpc
import pytest

from harness import processes, ssh
from harness.account import canaries_in, canary
from harness.broker import PLAIN, Broker
from harness.host import AGENTS, ANA, BEN, BUILDER
from harness.waiting import PATIENCE, readable, wait_for
from harness.wire import Wire, refusal

pytestmark = pytest.mark.isolated

EACH_THEIR_OWN = f"""
[[callers]]
users = ["ana"]
profiles = ["ana-*", "plain"]
[[callers]]
users = [{BEN.uid}]
profiles = ["ben-*", "plain"]
"""
TWO_SECRETS = """
[profiles.ana-work]
secrets.TOKEN.file = "ana"
[profiles.ben-work]
secrets.TOKEN.file = "ben"
"""
AS_BUILDER = '[profiles.build]\nextends = "plain"\nrun_as = "builder"\n'


@pytest.fixture
def two(system):
    """The broker as each of ana and ben sees it, and their tokens, by name."""
    tokens = {name: system.owner.write_token(name, "{}") for name in ("ana", "ben")}
    return dict(zip(tokens, system.serve_both(TWO_SECRETS, EACH_THEIR_OWN))), tokens


def test_only_root_may_start_one(system):
    system.write_policy("")
    system.ana.run(*system.argv).failed(2, "root")


def test_the_default_places(system, cleanup):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "lib", "/var/lib"], check=True)
    cleanup.callback(subprocess.run, ["umount", "--lazy", "/var/lib"], check=True)
    for directory in ("/etc/spawnd", "/run/spawnd"):
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
    system.write_policy("").rename(system.owner.root / "draft")
    system.owner.write("/etc/spawnd/policy.toml", (system.owner.root / "draft").read_text(), 0o644)
    broker = Broker(system.owner, ["spawnd", "--system"])
    broker.state = pathlib.Path("/var/lib/spawnd")
    assert stat.S_IMODE(os.stat("/run/spawnd/broker.sock").st_mode) == 0o666
    assert system.ana.run("spawnctl", "run", "-p", "plain", "--", "ls", "/etc/spawnd").out == ""
    assert [record["caller"]["uid"] for record in broker.audit("spawn")] == [ANA.uid]
    system.ana.run("ls", broker.state / "audit").failed(None, "Permission denied")


def tasks_of(pid):
    try:
        return list(pathlib.Path(f"/proc/{pid}/task").iterdir())
    except (FileNotFoundError, ProcessLookupError):  # The last spawn's sandbox is still ending.
        return []


def test_it_keeps_three_capabilities_and_can_gain_no_more(system):
    broker = system.serve()
    broker.assert_serving()
    assert broker.report("status")["system"] is True
    kept = 1 << 0 | 1 << 6 | 1 << 7  # CHOWN, SETGID and SETUID.
    own_namespace = os.readlink("/proc/self/ns/user")
    for pid in (broker.process.pid, *processes.descendants(broker.process.pid, with_rpc=True)):
        for task in tasks_of(pid):
            try:
                if os.readlink(task / "ns/user") != own_namespace:
                    continue
                status = dict(line.split(":", 1) for line in (task / "status").open())
            except (FileNotFoundError, ProcessLookupError, PermissionError) as error:
                # The kernel denies the link of a task that has just been reaped.
                assert not (isinstance(error, PermissionError) and os.path.exists(task))
                assert task.name != str(broker.process.pid)
                continue
            assert int(status["NoNewPrivs"]) == 1
            for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
                assert int(status[name], 16) & ~kept == 0, (task, name)


def test_with_no_callers_nobody_may_use_any_profile(system):
    broker = system.serve(callers="")
    for account in (system.ana, system.owner):
        assert broker.called_by(account).run("plain", "echo", "ran").failed(125).out == ""
    assert broker.audit("spawn") == []


def test_two_uids_get_only_their_own_profiles(two):
    brokers, tokens = two
    for name, other in (("ana", "ben-work"), ("ben", "ana-work")):
        broker = brokers[name]
        assert broker.profiles() == [f"{name}-work", "plain"]
        assert broker.report("status")["profile_count"] == 2
        assert broker.environment(f"{name}-work")["TOKEN"] == tokens[name]
        absent = other + "s"
        assert broker.refusal(other) == "PROFILE_NOT_GRANTED"
        assert broker.refusal(absent) == "UNKNOWN_PROFILE"
        wire = Wire(broker.account, broker.socket)
        channel = wire.open_channel()
        for ask in (lambda profile: wire.spawn(channel, "true", profile=profile),
                    lambda profile: wire.call("Describe", profile=profile)):
            code, reason, message = refusal(lambda: ask(absent))
            assert reason == "UNKNOWN_PROFILE" and other not in message.replace(absent, "")
            assert refusal(lambda: ask(other)) == (code, reason, message.replace(absent, other))


@pytest.mark.parametrize("flood, rounds", [(False, 50), (True, 2)], ids=["asking", "flooding"])
def test_two_uids_get_only_their_own_while_both_open_and_drop_connections(two, host, flood, rounds):
    """Each question has a new connection. A flood adds those that wait for no answer."""
    brokers, tokens = two
    askers = [(Wire(brokers[name].account, brokers[name].socket), name, other)
              for name, other in (("ana", "ben"), ("ben", "ana")) * 3]
    floods = [broker.account.start(*host.subject("connections.py", broker.socket, "churn"))
              for broker in brokers.values() if flood]
    for process in floods:
        process.output.expect("ready\n")

    def connected(wire, name):
        wire.reconnect()
        try:
            assert [p.name for p in wire.call("Describe").profiles] == [f"{name}-work", "plain"]
        except grpc.RpcError as error:
            # A caller's own flood may use up its share of connections.
            assert flood and error.code().name == "UNAVAILABLE", error
            return False
        return True

    def channel_of(wire):
        with contextlib.suppress(ConnectionError):
            channel = wire.open_channel()
            return channel.id and channel

    def ask(wire, name, other):
        channel = wait_for(lambda: channel_of(wire), "a channel")
        for turn in range(rounds):
            wait_for(lambda: connected(wire, name), "an answer")
            reason = refusal(lambda: wire.spawn(channel, "true", profile=f"{other}-work"))[1]
            assert reason == "UNKNOWN_PROFILE"
            if turn % 10 == 0:
                spawn = wire.spawn(channel, "printenv", "TOKEN", profile=f"{name}-work")
                assert spawn.reader().rest() == tokens[name] + "\n"

    with concurrent.futures.ThreadPoolExecutor(len(askers)) as pool:
        list(pool.map(ask, *zip(*askers)))
    for process in floods:
        process.terminate()
        assert int(process.output.rest()) > 100
    assert {(r["caller"]["uid"], r["profile"]) for r in brokers["ana"].audit("spawn")} == {
        (ANA.uid, "ana-work"), (BEN.uid, "ben-work")}


def test_a_uid_cannot_see_signal_or_borrow_from_another(system):
    anas, bens = system.serve_both()
    roots = anas.called_by(system.owner)
    caller = anas.start("plain")
    spawn_id, = anas.spawn_ids()
    assert bens.spawn_ids() == []
    unknown = bens.ctl("kill", "nope").failed(2).err
    assert bens.ctl("kill", spawn_id).failed(2).err == unknown.replace("nope", spawn_id)
    bens.ctl("ps", "--all").failed(2)
    bens.ctl("reload").failed(2)
    channel, wire = Wire(system.ana, anas.socket).open_channel(), Wire(system.ben, anas.socket)
    assert refusal(lambda: wire.spawn(channel, "true"))[1] == "UNKNOWN_CHANNEL"
    assert not readable(channel.connection, 0)

    assert (roots.spawn_ids(), roots.spawn_ids("--all")) == ([], [spawn_id])
    roots.ctl("reload").ok()
    roots.ctl("kill", spawn_id).ok()
    assert caller.wait(PATIENCE) == 143


def test_a_group_grants_and_the_worker_has_the_callers_groups(system, account_of):
    member = account_of(dataclasses.replace(BEN, groups=(AGENTS,)))
    shared = system.owner.write("shared/file", "for the group", 0o640)
    os.chown(shared, 0, AGENTS)
    _, without = system.serve_both(f'[profiles.p]\nfilesystem.read = ["{shared.parent}"]', """
        [[callers]]
        groups = ["agents"]
        profiles = ["plain"]
        [[callers]]
        users = ["ben"]
        profiles = ["p"]
    """)
    within = without.called_by(member)
    # One uid with two sets of groups is two callers, even at the same time.
    within.start("p")
    assert (within.profiles(), without.profiles()) == (["p", "plain"], ["p"])
    assert within.run("p", "cat", shared).ok() == "for the group"
    without.run("p", "cat", shared).failed(1, "Permission denied")


def test_a_worker_runs_as_run_as_else_as_the_caller_and_never_as_root(system, account_of):
    broker = system.serve(AS_BUILDER, '[[callers]]\nusers = ["ana", "root"]\nprofiles = ["*"]')
    member = broker.called_by(account_of(dataclasses.replace(ANA, groups=(AGENTS,))))
    roots = broker.called_by(system.owner)
    for caller, profile, user in ((broker, "plain", ANA), (member, "build", BUILDER),
                                  (roots, "build", BUILDER)):
        worker = caller.start(profile, flags=["--no-workspace"])
        pid, = processes.wait_until_running(broker.process.pid, "sleep")
        status = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
        assert status["Uid"].split() + status["Gid"].split() == [str(user.uid)] * 8
        assert set(status["Groups"].split()) <= {str(user.gid)}
        assert int(status["CapPrm"], 16) == 0
        assert broker.audit("spawn")[-1]["uid"] == user.uid
        worker.terminate()
        worker.wait(PATIENCE)
    roots.refusal("plain", "root", flags=["--no-workspace"])


@pytest.mark.parametrize("user", ['"root"', "0"])
def test_run_as_root_is_refused(system, user):
    system.write_policy(f"[profiles.p]\nrun_as = {user}")
    system.owner.run(*system.argv).failed(2, "run_as")


def test_a_per_user_broker_refuses_run_as(account_of):
    ana = account_of(ANA)
    ana.write_policy(AS_BUILDER + PLAIN)
    ana.run("spawnd").failed(2, "run_as")


def test_pipes_and_terminals_belong_to_the_worker(system):
    broker = system.serve(AS_BUILDER)
    script = "stat -L -c %u /dev/stdin /dev/stdout /dev/stderr >/dev/stdout"
    for profile, user in (("plain", ANA), ("build", BUILDER)):
        for flags in ([], ["-t"]):
            assert broker.sh(profile, script, flags=flags).ok().split() == [str(user.uid)] * 3


def test_a_caller_cannot_read_its_workers_environment_memory_or_home(system):
    token = system.owner.write_token("token", "{}")
    broker = system.serve('[profiles.p]\nsecrets.T.file = "token"')
    broker.start("p", "echo $T >~/kept; echo ready; exec sleep infinity")
    pid, = processes.wait_until_running(broker.process.pid, "sleep")
    home = broker.state / f"homes/{ANA.uid}/p/home"
    for path in (f"/proc/{pid}/environ", f"/proc/{pid}/root/home/p/kept", home / "kept"):
        assert token in pathlib.Path(path).read_text()
        system.ana.run("cat", path).failed(1, "Permission denied")
    control = system.ana.start("sleep", "infinity").pid
    system.ana.sh(f": </proc/{control}/environ").ok()
    system.ana.sh(f": </proc/{pid}/mem").failed(None, "Permission denied")
    system.ana.run("nsenter", "-t", str(pid), "-U", "--preserve-credentials", "true").failed(1)


def test_homes_are_kept_for_each_caller_and_profile(system):
    anas, bens = system.serve_both(AS_BUILDER + '[profiles.twin]\nextends = "build"')
    places = [(broker, profile) for broker in (anas, bens)
              for profile in ("plain", "build", "twin")]
    for number, (broker, profile) in enumerate(places):
        assert broker.sh(profile, f"ls ~; echo {number} >~/mark").ok() == ""
    for number, (broker, profile) in enumerate(places):
        assert broker.sh(profile, "cat ~/mark").ok() == str(number)


@pytest.mark.parametrize("setting, source", [
    ('env = { files = ["vault/source"], allow = ["T"] }', "T=value"),
    ('secrets.T.file = "vault/source"', "value"),
    ('secrets.T.command = ["cat", "vault/source"]', "value"),
    ('secrets.T.command = ["vault/source"]', "#!/bin/sh\necho value"),
], ids=["env-file", "file", "argument", "program"])
def test_a_secret_source_that_another_user_can_change_is_refused(system, setting, source):
    path = system.owner.write(system.owner.config / "vault/source", source, 0o755)
    broker = system.serve(f"[profiles.p]\n{setting}")
    for target in (path, path.parent):
        for owner, group, mode in ((ANA.uid, 0, 0o755), (0, AGENTS, 0o775), (0, 0, 0o757)):
            assert broker.run("p", "printenv", "T").ok() == "value"
            os.chown(target, owner, group)
            target.chmod(mode)
            broker.refusal("p", target)
            os.chown(target, 0, 0)
            target.chmod(0o755)


def test_a_workspace_and_a_directory_are_opened_with_the_callers_rights(system):
    closed = system.ben.mkdir("src/closed", 0o750)
    os.chown(closed, BEN.uid, BUILDER.gid)
    inner = system.ben.write(closed / "inner/file", canary(), 0o644).parent
    anas, bens = system.serve_both(AS_BUILDER)
    # Not through spawnctl, which would stop at these paths itself.
    ana, ben = (Wire(broker.account, broker.socket) for broker in (anas, bens))

    def read(wire, profile, **paths):
        spawn = wire.spawn(wire.open_channel(), "cat", f"{inner}/file", profile=profile,
                           **{field: str(path) for field, path in paths.items()})
        return spawn.reader().rest() + spawn.reader("stderr").rest()
    for profile in ("plain", "build"):
        for paths in ({"workspace": inner}, {"cwd": inner}, {"caller_cwd": inner},
                      {"workspace": closed}, {"workspace": closed.parent, "cwd": inner}):
            assert canaries_in(seen := read(ben, profile, **paths)), (profile, paths, seen)
            assert refusal(lambda: read(ana, profile, **paths))[1], (profile, paths)
    # The refusal does not tell what is in there.
    present, absent = (refusal(lambda: read(ana, "build", cwd=closed / name))[2]
                       for name in ("inner", "nothing"))
    assert present == absent.replace("nothing", "inner")


@pytest.mark.parametrize("setting, place", [
    ('read = [{{ from = "{}", to = "data" }}]', "data/file"),
    ('home_files = {{ copy = "{}/file" }}', "copy"),
], ids=["grant", "home-file"])
def test_grants_are_opened_with_the_workers_rights(system, account_of, setting, place):
    policy = ""
    for account in (system.owner, system.ana, account_of(BUILDER)):
        name = account.user.name
        inner = account.write(account.mkdir("closed", 0o700) / "inner/file", name, 0o644).parent
        policy += (f'[profiles.{name}]\nrun_as = "builder"\nfilesystem.{setting.format(inner)}\n')
    broker = system.serve(policy)
    assert broker.run("builder", "cat", place).ok() == "builder"
    for profile in ("root", "ana"):
        broker.refusal(profile, "closed")


def test_a_caller_brings_only_an_agent_of_its_own(system):
    agents = {account: ssh.Agent(account, ssh.make_key(account, f"key-of-{account.user.name}"))
              for account in (system.owner, system.ana, system.ben)}
    broker = system.serve('[profiles.p]\nssh_agent.mode = "forward"\nrun_as = "builder"',
                          wrapper=["env", f"SSH_AUTH_SOCK={agents[system.owner].socket}"])
    assert "key-of-ana" in broker.run("p", "ssh-add", "-l", env=agents[system.ana].env).ok()
    for env in (None, agents[system.owner].env, agents[system.ben].env):
        assert "key-of" not in broker.run("p", "ssh-add", "-l", env=env).failed(None).out


def test_callers_open_a_per_user_broker_to_those_they_name_and_to_no_other(account_of):
    ana, ben = account_of(ANA), account_of(BEN)
    ana.write_policy('[[callers]]\nusers = ["ben"]\nprofiles = ["guest"]\n[profiles.guest]' + PLAIN)
    path = ana.root / "shared.sock"
    anas = Broker(ana, ["spawnd", "--socket", path]).called_by(ana, path)
    bens = anas.called_by(ben)
    assert stat.S_IMODE(path.stat().st_mode) == 0o666
    assert bens.run("guest", "id", "-u").ok() == str(ANA.uid)
    assert bens.refusal("plain") == "PROFILE_NOT_GRANTED"
    assert anas.run("plain", "echo", "ran").failed(125).out == ""
    bens.ctl("reload").failed(2)
    anas.ctl("reload").ok()


def test_a_worker_of_another_user_leaves_no_setuid_file(system):
    broker = system.serve(AS_BUILDER)
    create = "python3 -c \"import os; os.open('/tmp/f', os.O_CREAT, 0o%s)\""
    for script in ("touch /tmp/f; chmod %s /tmp/f", create):
        for mode in ("4755", "2755"):
            broker.sh("plain", script % mode, flags=["--no-workspace"]).ok()
            broker.sh("build", script % mode, flags=["--no-workspace"]).failed(1, "not permitted")
        broker.sh("build", script % "755", flags=["--no-workspace"]).ok()


def test_a_secrets_command_takes_no_path_that_a_caller_could_create(system):
    absent = system.ana.home / "token"
    broker = system.serve(f'[profiles.p]\nsecrets.T.command = ["echo", "{absent}"]\n')
    broker.run("p", "true").failed(125, "besides root")


def test_a_caller_does_not_choose_the_limits_of_an_agent_that_it_is_lent(system):
    key = ssh.make_key(system.ana, "work")
    lent = system.owner.write("work.pub", ssh.public_key(key) + "\n", 0o644)
    broker = system.serve("".join(
        f'[profiles.{name}]\n'
        f'ssh_agent = {{ mode = "filter", socket = "/run/lent.sock", keys = ["{path}"] }}\n'
        for name, path in (("roots", lent), ("anas", f"{key}.pub"))))
    broker.run("roots", "true").ok()
    broker.run("anas", "true").failed(125, "besides root")


def test_the_brokers_own_proc_is_not_copied_for_a_caller(system):
    hosts = system.ana.write("hosts", "# none\n")
    broker = system.serve(f'[profiles.p.ssh_agent]\nmode = "forward"\nknown_hosts = ["{hosts}"]\n')
    assert broker.run("p", "cat", ".ssh/known_hosts").ok() == "# none"
    hosts.unlink()
    system.ana.symlink(hosts, "/proc/self/maps")
    broker.run("p", "cat", ".ssh/known_hosts").failed(125, "/proc")


def test_ps_does_not_tell_a_caller_that_it_guessed_a_secret(system):
    system.owner.write(system.owner.config / "pin", "493817")
    broker = system.serve('[profiles.p]\nsecrets.PIN.file = "pin"\n')
    broker.start("p", flags=["--label", "guess=493817"])
    assert "493817" in broker.ctl("ps", "--json").ok()
    assert broker.audit("spawn")[0]["labels"] == {"guess": "[secret]"}


def test_a_worker_with_only_its_callers_groups_may_keep_directories_setgid(system, account_of):
    member = account_of(dataclasses.replace(ANA, groups=(BUILDER.gid, AGENTS)))
    broker = system.serve(AS_BUILDER).called_by(member)
    broker.sh("build", "mkdir /tmp/d; chmod 2775 /tmp/d", flags=["--no-workspace"]).ok()
    broker.sh("build", "chmod 4755 /tmp", flags=["--no-workspace"]).failed(1, "not permitted")
