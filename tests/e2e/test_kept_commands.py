"""spawnctl share, home and guard, and the same calls in the libraries."""

import json

import pytest

from harness.broker import Broker, read_audit
from harness.once import all_as_user  # noqa: F401
from test_python import python

POLICY = '[profiles.plain]\nworkspace.roots = ["~/src"]\n' + "".join(f"""
[profiles.{name}]
extends = "plain"
env = {{ files = ["{name}.env"], allow = ["TOKEN"] }}
""" for name in "ab")
# It is set aside. Its text would clear a terminal's screen, and pass for a field of the list.
PLANT = r"printf '/nowhere\033[2J\nid       forged\n' >.git/commondir"


@pytest.fixture
def broker(account, tokens):
    account.write_policy(POLICY)
    return Broker(account)


@pytest.fixture(params=["running", "private"])
def ctl(request, account, tokens):
    account.write_policy(POLICY)
    if request.param == "running":
        Broker(account)
    return lambda *words, **options: account.run("spawnctl", *words, **options)


def audited(ctl, event):
    """As `audit query` shows it."""
    heading, line = ctl("audit", "query", "--event", event).ok().splitlines()
    return line


def test_share(ctl, account):
    ctl("run", "-p", "plain", "true").ok()
    ctl("run", "-p", "a", "true").failed(125, "spawnctl share")
    assert ctl("share", "-p", "a").ok() == f"a now accepts the writes of plain in {account.project}"
    ctl("run", "-p", "a", "true").ok()
    assert str(account.project) in audited(ctl, "share")
    report = json.loads(ctl("share", "-p", "b", "src/project", "--json", cwd=account.home).ok())
    assert report == {"project": str(account.project), "profiles": ["a", "plain"]}
    ctl("share", "-p", "nope").failed(2, "nope")
    ctl("share", "-p", "a", "absent").failed(2, "absent")
    ctl("share", "-p", "a", "").failed(2, "empty")
    ctl("share").failed(2, "--profile")


def test_home(ctl):
    def note():
        return ctl("run", "-p", "plain", "sh", "-c", "cat ~/note").out
    ctl("home", "restore", "-p", "plain").failed(2, "plain")
    ctl("run", "-p", "plain", "sh", "-c", "echo kept >~/note").ok()
    home, = json.loads(ctl("home", "list", "--json").ok())["homes"]
    assert ctl("home", "list").ok().split()[3:] == ["plain", "-", home["path"]]
    assert "home restore -p plain" in ctl("home", "reset", "-p", "plain").ok()
    aside, = json.loads(ctl("home", "list", "--json").ok())["homes"]
    assert "set_aside_time" in aside and "set_aside_time" not in home
    assert note() == ""
    ctl("home", "restore", "-p", "plain").ok()
    assert note() == "kept\n"
    assert "plain" in audited(ctl, "home_reset") and "plain" in audited(ctl, "home_restore")
    ctl("home", "reset", "-p", "").failed(2)
    ctl("home").failed(2, "subcommand")


def test_guard(ctl, account):
    account.init_repository()
    assert ctl("guard", "list").ok() == "nothing is set aside"
    planted = account.project / ".git/commondir"
    told = ctl("run", "-p", "plain", "sh", "-c", PLANT).err
    item, = json.loads(ctl("guard", "list", "--json").ok())["items"]
    assert item["id"] in told and not planted.exists()
    lines = ctl("guard", "list").ok().split("\n")
    fields = dict(line.split(None, 1) for line in lines[:5])
    assert fields.pop("time") and fields == {
        "id": item["id"], "profile": "plain", "path": str(planted), "what": item["what"]}
    assert lines[5:] == [r"  | /nowhere\x1b[2J", "  | id       forged"]
    for unknown in ("", "nope"):
        ctl("guard", "restore", unknown).failed(2, "guard list")
    assert str(planted) in ctl("guard", "restore", item["id"]).ok()
    assert planted.read_text().endswith("forged\n")
    assert item["id"] in audited(ctl, "guard_restore")


@pytest.mark.parametrize("client", ["spawnd.Client()", "Awaited()"], ids=["sync", "aio"])
def test_python(broker, account, client):
    account.init_repository()
    python(account, f"""
        class Awaited:
            def __getattr__(self, name):
                return lambda *args: asyncio.run(getattr(aio.Client(), name)(*args))
        client = {client}
        run("touch ~/note", shell=True, check=True)
        with raises(spawnd.WorkspaceShared):
            run(["true"], profile="a")
        assert client.share("a").profiles == ["plain"]
        run(["true"], profile="a", check=True)

        with Popen(["cat"], stdin=PIPE, no_workspace=True), raises(spawnd.HomeInUse):
            client.reset_home("plain")
        client.reset_home("plain")
        homes = client.homes().homes
        assert [home.profile for home in homes if home.HasField("set_aside_time")] == ["plain"]
        client.restore_home("plain")
        run("test -e ~/note", shell=True, check=True)

        notice, = run({PLANT!r}, shell=True).notices
        assert [item.id for item in client.guard().items] == [notice.id]
        assert client.restore_item(notice.id).restored.path == notice.path
        with raises(spawnd.UnknownItem):
            client.restore_item(notice.id)
        with raises(spawnd.InvalidRequest):
            client.restore_item("")
    """)


def test_cpp(broker, account, host):
    account.init_repository()
    broker.run("a", "true", flags=["--no-workspace"]).ok()
    assert account.run(host.subjects / "client_driver", broker.socket, "kept").ok().split() == [
        "WORKSPACE_SHARED", "plain", "homes=2", "aside=true,false", "items=1", "commondir",
        "UNKNOWN_ITEM"]
    assert len(read_audit(broker.state, "guard_restore")) == 1
