"""A home belongs to one policy file and profile, and ends with it. None is deleted."""

import pathlib

import pytest

from harness import wire as wires
from harness.broker import Broker
from harness.release import KEPT
from harness.wire import Wire

P = "[profiles.p]\n"
COPIES = P + "filesystem.home_files = {{ {} }}\n"


def under(account, policy, script, profile="p"):
    """Through a private broker."""
    return account.run("spawnctl", "run", "--policy", policy, "-p", profile, "--", "sh", "-ec",
                       script).ok()


def homes(broker, **action):
    return Wire(broker.account, broker.socket).call("Homes", **action).homes


def summary(listed):
    return [(home.profile, home.HasField("set_aside_time")) for home in listed]


def reload(site, broker, policy):
    site.write_policy(policy)
    broker.called_by(site.owner, broker.socket).ctl("reload").ok()


def test_two_policy_files_have_two_homes(account):
    one, other = (account.write(f"{name}/policy.toml", "version = 1\n" + P) for name in "ab")
    assert under(account, one, "ls ~; echo one >~/login") == ""
    assert under(account, other, "ls ~; echo other >~/login") == ""
    account.symlink("link", account.home)
    assert under(account, account.home / "link/a/../a/policy.toml", "cat ~/login") == "one"
    account.write(one, "version = 1\n")
    account.run("spawnctl", "run", "--policy", one, "-p", "p", "true").failed(125)
    assert under(account, other, "cat ~/login") == "other"


@pytest.fixture
def released(account):
    """The homes that 0.1.0 left, among them that of "work"."""
    archive = account.write("homes.tar.gz", (KEPT / "homes.tar.gz").read_bytes())
    account.run("tar", "-xpf", archive, "-C", account.mkdir(account.state, 0o700)).ok()
    made, = account.state.glob("homes/*")
    made.rename(made.with_name(str(account.user.uid)))


def test_the_first_policy_to_use_a_released_home_keeps_it(account, released):
    text = 'version = 1\n[profiles.idle]\n[profiles.work]\nfilesystem.tmp = "profile"'
    first, second = (account.write(f"{name}/policy.toml", text) for name in "ab")
    unrelated = account.write("c/policy.toml", "version = 1\n" + P)
    under(account, unrelated, "true")
    under(account, second, "true", "idle")
    for _ in range(2):
        assert under(account, first, "~/bin/tool; ls /tmp", "work").split() == ["kept", "scratch"]
        assert under(account, second, "ls -A ~; ls -A /tmp", "work") == ""
    plan = account.run("spawnctl", "policy", "explain", "--policy", second, "work").ok()
    assert "/work@" in plan


def test_a_released_home_ends_with_its_profile_even_if_unused_since(serve, account, released):
    broker = serve("[profiles.work]")
    assert summary(homes(broker)) == [("work", False)]
    for policy in ("", "[profiles.work]"):
        account.write_policy(policy)
        broker.ctl("reload").ok()
    assert broker.sh("work", "ls -A ~").ok() == ""
    homes(broker, restore="work")
    assert broker.sh("work", "~/bin/tool").ok() == "kept"


@pytest.mark.also("system")
@pytest.mark.parametrize("how", ["reload", "restart"])
def test_a_deleted_profiles_home_is_set_aside_and_can_be_restored(site, how):
    broker = site.serve(P)
    broker.sh("p", "echo saved >~/login").ok()
    for policy in ("", P):
        if how == "reload":
            reload(site, broker, policy)
        else:
            broker.stop()
            broker = site.serve(policy)
    assert broker.sh("p", "ls -A ~; echo new >~/login").ok() == ""
    listed = homes(broker)
    assert summary(listed) == [("p", False), ("p", True)]
    assert [pathlib.Path(home.path, "home/login").read_text() for home in listed] == [
        "new\n", "saved\n"]
    for expected in ("saved", "new"):
        assert summary(homes(broker, restore="p")) == [("p", False), ("p", True)]
        assert broker.sh("p", "cat ~/login").ok() == expected
    assert [record["profile"] for record in broker.audit("home_restore")] == ["p"] * 2


def test_a_named_sandbox_does_not_carry_a_home_to_a_new_profile(site):
    broker, box = site.serve(P), ["--sandbox", "box"]
    broker.sh("p", "echo saved >~/login", flags=box).ok()
    reload(site, broker, "")
    reload(site, broker, P)
    assert broker.sh("p", "ls -A ~", flags=box).ok() == ""


def test_reset_waits_for_workers_and_reaches_prepared_sandboxes(serve, account):
    broker = serve(P + 'filesystem.tmp = "profile"')
    wire = Wire(account, broker.socket)

    def reason(**action):
        return wires.refusal(lambda: wire.call("Homes", **action))[1]
    assert (reason(reset="typo"), reason(reset="../p")) == ("UNKNOWN_PROFILE",) * 2
    assert reason(restore="p") == "UNKNOWN_ITEM"
    elsewhere = account.start("spawnctl", "run", "--policy", account.config / "policy.toml",
                              "-p", "p", "--", "sh", "-c", "echo ready; cat")
    elsewhere.output.expect("ready")
    assert reason(reset="p") == "HOME_IN_USE"
    elsewhere.communicate()
    broker.run("p", "true", flags=["--sandbox", "box"]).ok()
    assert reason(reset="p") == "HOME_IN_USE"
    broker.ctl("stop", "-p", "p", "box").ok()
    for _ in range(3):
        broker.sh("p", "echo saved | tee ~/login /tmp/note").ok()
    wire.call("Homes", reset="p")
    assert broker.sh("p", "ls -A ~; ls -A /tmp").ok() == ""
    wire.call("Homes", restore="p")
    assert broker.sh("p", "cat ~/login /tmp/note").ok() == "saved\nsaved"


@pytest.mark.isolated
def test_a_caller_sees_and_resets_only_its_own(system):
    anas, bens = system.serve_both(P)
    anas.sh("p", "echo saved >~/login").ok()
    assert summary(homes(bens, reset="p")) == []
    assert anas.sh("p", "cat ~/login").ok() == "saved"


@pytest.mark.also("system")
def test_a_removed_home_files_line_removes_its_copy(site):
    source = site.caller.write("source", "copied")
    names = ["stays", "top", "deep/er", "swapped/file"]
    broker = site.serve(COPIES.format(", ".join(f'"{name}" = "{source}"' for name in names)))
    victim = site.caller.write("elsewhere/file", "untouched")
    broker.sh("p", f"cd; cat top deep/er; echo own >deep/own; rm -r swapped;"
              f"ln -s {victim.parent} swapped").ok()
    reload(site, broker, COPIES.format(f'stays = "{source}"'))
    assert broker.sh("p", "cd; find . -type f | sort; echo own >top").ok().split() == [
        "./deep/own", "./stays"]
    assert victim.read_text() == "untouched"
    assert broker.sh("p", "cat ~/top").ok() == "own"


def test_a_copy_that_cannot_be_removed_refuses_the_spawn(serve, account):
    account.write("source", "copied")
    first = serve(COPIES.format('"in/copy" = "~/source"'))
    first.sh("p", "chmod 500 ~/in").ok()
    first.stop()
    account.write_policy(P)
    broker = Broker(account)
    assert broker.refusal("p", "~/in/copy", "spawnctl home reset") == "SANDBOX_FAILED"
    homes(broker, reset="p")
    assert broker.sh("p", "ls -A ~").ok() == ""
