"""Workers as callers: the socket inside a sandbox, and what it gives."""

import hashlib
import json
import os

import pytest

from harness import processes, ssh
from harness.account import CANARY_PATTERN, canaries_in, canary
from harness.broker import PLAIN, Broker, nested
from harness.inside import INNER_SOCKET
from harness.waiting import PATIENCE, readable, wait_for
from harness.wire import Wire, refusal

pytestmark = pytest.mark.also("system")

FAMILY = """
[profiles.agent]
extends = "plain"
may_spawn = ["child", "tool-*"]
[profiles.child]
extends = "plain"
[profiles.tool-a]
[profiles.other]
extends = "plain"
"""
SLEEP = ("sh", "-c", "echo ready; exec sleep infinity")
NOT_ALLOWED = ("PERMISSION_DENIED", "CALLER_NOT_ALLOWED")


def test_only_may_spawn_brings_a_socket_and_spawnctl(site):
    broker = site.serve(FAMILY)
    assert broker.environment("agent")["SPAWND_SOCKET"] == INNER_SOCKET
    assert broker.run("agent", *nested("child", "printenv", "SPAWND_PROFILE")).ok() == "child"
    assert "SPAWND_SOCKET" not in broker.environment("child")
    broker.run("agent", "test", "-S", INNER_SOCKET).ok()
    broker.run("child", "test", "-e", INNER_SOCKET).failed(1)
    broker.run("agent", *nested("child", "test", "-e", INNER_SOCKET)).failed(1)


@pytest.mark.also("root")
def test_a_worker_uses_the_profiles_in_may_spawn_and_no_other(site):
    broker = site.serve(FAMILY)
    agent = broker.enter("agent")
    assert agent.profiles() == ["child", "tool-a"]
    assert agent.run("tool-a", "id", "-u").ok() == str(site.caller.user.uid)
    for profile in ("other", "agent", "plain"):
        broker.run(profile, "true").ok()
        assert agent.refusal(profile, profile) == "PROFILE_NOT_GRANTED"
        agent.ctl("describe", profile).failed(2)
    assert agent.refusal("nope") == "UNKNOWN_PROFILE"
    assert agent.run("other", "true").err == agent.run("nope", "true").err.replace("nope", "other")


@pytest.mark.also("root")
def test_a_worker_is_refused_at_the_main_socket(site):
    broker = site.serve(FAMILY)
    link = site.caller.project / "main.sock"
    os.link(broker.socket, link)
    broker.called_by(site.caller, link).run("other", "true").ok()
    for profile in ("agent", "child"):
        worker = broker.enter(profile)
        wire = Wire(site.caller, link, worker)
        channel = wire.open_channel()
        before = len(broker.audit("spawn"))
        for action in (lambda: wire.spawn(channel, "true", profile="other"),
                       lambda: wire.spawn(channel, "true", profile="child"),
                       lambda: wire.call("Describe"), lambda: wire.call("List"),
                       lambda: wire.call("Reload"),
                       lambda: wire.call("Signal", spawn_id=worker.account.id, signal=9)):
            assert refusal(action)[:2] == NOT_ALLOWED
        assert len(broker.audit("spawn")) == before


@pytest.mark.also("root")
def test_a_worker_is_refused_at_another_brokers_socket(site, account_of):
    second = account_of(site.caller.user)
    second.write_policy(PLAIN)
    other = Broker(second)
    broker = site.serve(FAMILY)
    link = site.caller.project / "other.sock"
    os.link(other.socket, link)
    other.called_by(site.caller, link).assert_serving()
    wire = Wire(site.caller, link, broker.enter("agent"))
    assert refusal(lambda: wire.spawn(wire.open_channel(), "true"))[:2] == NOT_ALLOWED
    assert len(other.audit("spawn")) == 1


@pytest.mark.also("root")
def test_a_worker_cannot_see_or_signal_anothers_spawns(site):
    broker = site.serve(FAMILY)
    broker.start("other")
    foreign = [broker.last_id()]
    rival, agent = broker.enter("agent"), broker.enter("agent")
    rival.account.background(*nested("child", *SLEEP))
    foreign += [rival.account.id, broker.last_id()]
    agent.account.background(*nested("child", *SLEEP))
    own = broker.last_id()

    assert agent.spawn_ids() == [own]
    agent.ctl("ps", "--all").failed(2)
    agent.ctl("reload").failed(2)
    unknown = agent.ctl("kill", "nope").failed(2).err
    for spawn_id in (*foreign, agent.account.id):
        assert agent.ctl("kill", spawn_id).failed(2).err == unknown.replace("nope", spawn_id)
    agent.ctl("kill", own).ok()
    wait_for(lambda: own not in broker.spawn_ids(), "the child's end")
    assert set(broker.spawn_ids()) == {*foreign, agent.account.id}


def test_a_caller_sees_and_signals_its_descendants(site):
    broker = site.serve(FAMILY)
    caller = site.caller.start(*broker.run_argv("agent", *nested("child", *SLEEP)))
    caller.output.expect("ready\n")
    parent, child = broker.report("ps")["spawns"]
    assert (parent["parent_id"], child["parent_id"]) == ("", parent["spawn_id"])
    assert child["caller_uid"] == site.caller.user.uid
    broker.ctl("kill", child["spawn_id"]).ok()
    assert caller.wait(PATIENCE) == 143


def test_a_descriptor_channel_serves_only_the_caller_that_opened_it(site):
    broker = site.serve(FAMILY)
    wires = [Wire(site.caller, broker.socket),
             *(Wire(site.caller, INNER_SOCKET, broker.enter("agent")) for _ in range(2))]
    channels = [wire.open_channel() for wire in wires]
    for wire, own in zip(wires, channels):
        for channel in channels:
            if channel is not own:
                reason = refusal(lambda: wire.spawn(channel, "true", profile="child"))[1]
                assert reason == "UNKNOWN_CHANNEL"
                assert not readable(channel.connection, 0)
        assert wire.spawn(own, "echo", "own", profile="child").reader().rest() == "own\n"


def test_a_childs_workspace_lies_in_its_parents_and_in_its_own_roots(site):
    caller = site.caller
    sub, beside = caller.mkdir("src/project/sub"), caller.mkdir("src/beside")
    broker = site.serve(FAMILY + f'[profiles.tool-sub]\nworkspace.roots = ["{sub}"]\n')
    agent = broker.enter("agent")
    assert agent.run("child", "pwd").ok() == str(caller.project)
    assert agent.run("tool-sub", "pwd", cwd=sub).ok() == str(sub)
    assert agent.refusal("tool-sub") == "WORKSPACE_NOT_ALLOWED"
    for flags in (["--workspace", beside], ["-C", beside], ["--workspace", caller.home / "src"]):
        broker.run("child", "true", flags=flags).ok()
        assert agent.refusal("child", flags=flags) == "WORKSPACE_NOT_ALLOWED"
    homeless = broker.enter("agent", flags=["--no-workspace"])
    assert homeless.refusal("child", flags=["-C", caller.project]) == "WORKSPACE_NOT_ALLOWED"


def test_a_repository_around_the_parents_workspace_is_not_brought_in(site):
    site.caller.init_repository()
    outer, sub = site.caller.write("src/project/outer", ""), site.caller.mkdir("src/project/sub")
    broker = site.serve(FAMILY)
    broker.run("child", "ls", outer, cwd=sub).ok()
    agent = broker.enter("agent", flags=["--workspace", sub], cwd=sub)
    assert agent.run("child", "ls", "-A", "..").ok() == "sub"


@pytest.mark.also("root")
def test_a_child_keeps_its_parents_hidden_and_read_only_paths(site):
    caller, project = site.caller, site.caller.project
    for name in ("deploy/prod.env", "vault/inner/key"):
        caller.write(project / name, canary())
    caller.mkdir(project / "deploy/hooks/inner")
    broker = site.serve(FAMILY + f"""
        [profiles.covered]
        extends = "agent"
        workspace = {{ hide = ["deploy/prod.env"], read_only = ["deploy/hooks"] }}
        filesystem.hide = ["{project}/vault"]
        may_spawn = ["child", "agent"]
    """)
    covered, control = broker.enter("covered"), broker.enter("agent")
    read = ("sh", "-c", f"cat {project}/deploy/prod.env {project}/vault/inner/key; true")
    write = ("touch", f"{project}/deploy/hooks/inner/new")
    for directory in (project, project / "deploy"):
        assert canaries_in(control.run("child", *read, cwd=directory).ok())
        assert covered.run("child", *read, cwd=directory).ok() == ""
        assert covered.run("agent", *nested("child", *read), cwd=directory).ok() == ""
        covered.run("child", *write, cwd=directory).failed(1, "Read-only")
        covered.run("child", "touch", "free", cwd=directory).ok()
    for name in ("vault", "vault/inner"):
        flags = ["--workspace", project / name, "-C", project / name]
        assert canaries_in(control.run("child", *read, flags=flags).ok())
        assert not canaries_in(covered.run("child", *read, flags=flags).out)
    for name in ("deploy/hooks", "deploy/hooks/inner"):
        covered.run("child", *write, cwd=project / name).failed(1, "Read-only")
    assert not os.path.exists(write[1])
    control.run("child", *write).ok()


@pytest.mark.also("root")
def test_a_child_can_write_only_if_its_parent_can(site):
    broker = site.serve(FAMILY + """
        [profiles.reader]
        extends = "agent"
        workspace.writable = false
        may_spawn = ["child", "agent"]
    """)
    touch = nested("child", "touch", "new")
    broker.run("reader", *touch).failed(1, "Read-only")
    broker.run("reader", *nested("agent", *touch)).failed(1, "Read-only")
    broker.run("agent", *touch).ok()


def test_a_child_ends_with_its_parent(site, cleanup):
    broker = site.serve(FAMILY)
    agent = broker.enter("agent")
    agent.account.background("setsid", *nested("child", *SLEEP))
    child = broker.last_id()
    watch = processes.Watch(processes.wait_until_running(broker.process.pid, "sleep"), cleanup)
    agent.account.process.stdin.close()
    assert agent.account.process.wait(PATIENCE) == 0
    watch.assert_all_end()
    wait_for(lambda: len(broker.audit("exit")) == 2, "both records")
    assert {r["spawn_id"]: r["cause"] for r in broker.audit("exit")}[child] == "cancelled"
    assert broker.spawn_ids() == []


def test_a_child_gets_only_an_agent_that_its_profile_names(serve, account):
    upstream = ssh.Agent(account, ssh.make_key(account, "made-up"))
    broker = serve(FAMILY + f"""
        [profiles.tool-any]
        ssh_agent.mode = "forward"
        [profiles.tool-named]
        ssh_agent = {{ mode = "forward", socket = "{upstream.socket}" }}
    """, env=upstream.env)
    offer = ["env", f"SSH_AUTH_SOCK={upstream.socket}"]
    assert "made-up" in broker.run("tool-any", "ssh-add", "-l").ok()
    assert "made-up" in broker.run("agent", *nested("tool-named", "ssh-add", "-l")).ok()
    result = broker.run("agent", *offer, *nested("tool-any", "ssh-add", "-l"))
    assert "made-up" not in result.failed(None, "ssh_agent.socket").out


def test_a_childs_records_name_its_parent_and_blank_the_parents_secrets(site):
    token = site.owner.write_token("token", "{}")
    broker = site.serve(FAMILY + '[profiles.rich]\nextends = "agent"\nsecrets.T.file = "token"\n')
    agent = broker.enter("rich")
    echo = 'spawnctl run -p child --label "with=$T" -- echo "before-$T"'
    assert agent.account.sh(echo).ok() == f"before-{token}"
    agent.account.sh('spawnctl run -p other -- "$T"').failed(125)
    parent, child = broker.audit("spawn")
    assert (child["argv"], child["labels"]) == (["echo", "before-[secret]"], {"with": "[secret]"})
    assert not parent["caller"].get("parent")
    for record in (child, *broker.audit("exit"), *broker.audit("refusal")):
        assert record["caller"]["parent"] == parent["spawn_id"]
        assert record["caller"]["uid"] == site.caller.user.uid


SERVER = 'while read -r question; do printf %s "$question$TOKEN" | sha256sum; done'
AGENT = """
mkfifo /tmp/questions /tmp/answers
spawnctl run -p tool -- sh -c "$0" </tmp/questions >/tmp/answers &
exec 3>/tmp/questions 4</tmp/answers
rm /tmp/questions /tmp/answers
ask() { echo $1 >&3; read -r answer _ <&4; echo $answer; }
ask first
spawnctl --json ps >~/seen; spawnctl --json describe tool >>~/seen
"$@" 3>&- 4<&-; echo
ask second
exec 3>&-; wait $!
"""


@pytest.mark.parametrize("site", ["user"], indirect=True)
@pytest.mark.memory
def test_an_agent_runs_a_tool_server_and_never_holds_its_token(site, host):
    token = site.owner.write_token("token", "{}")
    since = int((site.owner.config / "token").stat().st_mtime) - 2
    broker = site.serve(f"""
        [profiles.agent]
        extends = "plain"
        may_spawn = ["tool"]
        [profiles.tool]
        extends = "plain"
        commands = [["sh", "-c", {json.dumps(SERVER)}]]
        secrets.TOKEN.file = "token"
        [profiles.control]
        extends = "agent"
        secrets.TOKEN.file = "token"
    """)
    probe = host.subject("probe.py", CANARY_PATTERN, since)
    for profile, expected in (("agent", set()), ("control", {token})):
        first, *found, second = broker.run(profile, "sh", "-ec", AGENT, SERVER, *probe,
                                           timeout=4 * PATIENCE).ok().splitlines()
        assert [first, second] == [hashlib.sha256((question + token).encode()).hexdigest()
                                   for question in ("first", "second")]
        assert set(json.loads("".join(found))) == expected
    assert broker.refusal("agent", argv=nested("tool", "printenv")) == "COMMAND_NOT_ALLOWED"
