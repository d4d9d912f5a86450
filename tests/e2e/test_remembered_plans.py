"""No stale state: however often a request has been made, the next one sees the machine as it is."""

import pathlib
import re

import pytest

from harness.host import ROOT
from harness.waiting import wait_for

POLICY = """
[profiles.p]
workspace = { roots = ["~/src"], hide = ["conf/.env"] }
filesystem = { read = ["~/tools"], home_files = { note = "~/notes/note" } }
[profiles.other]
secrets.TOKEN.file = "~/keys/token"
"""


@pytest.fixture
def settled(serve, account):
    """A broker that has had the same request until it stopped looking."""
    account.write("tools/version", "old")
    account.write("notes/note", "old")
    account.write("keys/token", "made-up")
    account.mkdir(account.project / "conf")
    broker = serve(POLICY)
    for _ in range(6):
        broker.run("p", "true").ok()
    return broker


def look(broker, script):
    return broker.sh("p", script).ok()


@pytest.mark.isolated
def test_the_broker_is_watching(settled, account):
    def watched():
        texts = (path.read_text() for path in
                 pathlib.Path(f"/proc/{settled.process.pid}/fdinfo").iterdir())
        try:
            return {int(n, 16) for text in texts for n in re.findall(r"wd:\w+ ino:(\w+)", text)}
        except OSError:
            return set()
    wait_for(lambda: (account.project / "conf").stat().st_ino in watched(), "a watch")


@pytest.mark.parametrize("change", [
    "echo made-up >conf/.env",
    "mkdir new; echo made-up >new/.env; mv conf old; mv new conf",
    # More events than the kernel queues.
    "seq 17000 | xargs touch; echo made-up >conf/.env",
])
def test_a_new_file_is_hidden(settled, account, change):
    account.sh(change).ok()
    assert account.sh("cat conf/.env").ok() == "made-up"
    assert look(settled, "cat conf/.env") == ""


@pytest.mark.parametrize("change", [
    "echo new >~/notes/note",
    "ln ~/notes/note ~/twin; echo new >~/twin",
    "cd; mv notes old; mkdir notes; echo new >notes/note",
])
def test_a_copied_file_is_fresh(settled, account, change):
    account.sh(change).ok()
    assert look(settled, "cat ~/note") == "new"


def test_a_replaced_grant_is_the_new_one(settled, account):
    account.sh("cd; mv tools old; mkdir tools; echo new >tools/version").ok()
    assert look(settled, f"cat {account.home}/tools/version") == "new"


def test_a_secret_that_moves_into_a_grant_refuses_it(settled, account):
    account.sh("cd; mv keys tools/keys; ln -s tools/keys keys").ok()
    wait_for(lambda: settled.run("p", "true").code == 125, "a refusal")
    assert settled.refusal("p", "tools") == "PROTECTED_PATH"


@pytest.mark.isolated
def test_a_new_mount_is_seen(settled, account, account_of):
    root, conf = account_of(ROOT), account.project / "conf"
    root.run("mount", "-t", "tmpfs", "none", conf).ok()
    try:
        root.sh(f"echo made-up >{conf}/.env; echo seen >{conf}/other").ok()
        assert look(settled, "cat conf/.env conf/other") == "seen"
    finally:
        root.run("umount", "--lazy", conf).ok()


@pytest.mark.parametrize("change", ["rm conf/.env; echo made-up >conf/.env",
                                    "echo made-up >new; mv new conf/.env"])
def test_a_named_sandbox_gets_back_a_cover_that_falls_off(settled, account, change):
    named = ["--sandbox", "s"]
    account.sh("echo first >conf/.env").ok()
    for _ in range(3):
        assert settled.sh("p", "cat conf/.env", flags=named).ok() == ""
    account.sh(change).ok()
    result = settled.sh("p", "cat conf/.env", flags=named)
    assert (result.ok(), result.err) == ("", "") and len(settled.audit("sandbox_start")) == 1
