"""A working directory may be the sandbox's own, but a project outside the roots is never that."""

import json

import pytest

from harness.account import canaries_in, canary
from harness.broker import nested
from harness.engine import IMAGE, Engine
from harness.remote import Remote

BOX = ["--sandbox", "box"]
ALONE = ["--no-workspace"]


def starts_in(broker, profile, directory, *flags, **options):
    output = broker.sh(profile, "pwd -P; printenv PWD", flags=["-C", directory, *flags], **options)
    real, variable = output.ok().split("\n")
    assert real == variable
    return real


def assert_outside(broker, profile, directory, *flags):
    assert broker.refusal(profile, flags=["-C", directory, *flags]) == "WORKSPACE_NOT_ALLOWED"


def test_tmp_and_the_home_are_the_sandboxs_and_mount_no_workspace(serve, account):
    broker = serve("[profiles.p]")
    broker.sh("plain", "mkdir ~/made").ok()
    for profile, directory in (("p", "/tmp"), ("p", "/"), ("plain", "/home/plain/made")):
        assert starts_in(broker, profile, directory) == directory
    assert starts_in(broker, "plain", "/tmp/./", cwd=account.root) == "/tmp"
    look = ("test", "-e", account.project)
    broker.run("plain", *look, flags=["-C", "/tmp"]).failed(1)
    broker.run("plain", *look, flags=["-C", "/tmp", "--workspace", "."]).ok()
    assert [(record["cwd"], record["workspace"]) for record in broker.audit("spawn")[-2:]] == [
        ("/tmp", ""), ("/tmp", str(account.project))]
    report = json.loads(broker.ctl("policy", "explain", "plain", "--json", "-C", "/tmp").ok())
    assert report["plan"]["cwd"] == "/tmp"
    broker.run("plain", "true", flags=["-C", "/home/plain/absent"]).failed(
        125, "/home/plain/absent", "that the sandbox has")


def test_a_relative_directory_is_never_the_sandboxs(serve):
    broker = serve()
    assert starts_in(broker, "plain", "/tmp", cwd="/tmp") == "/tmp"
    broker.run("plain", "true", flags=["-C", "."], cwd="/tmp").failed(125, "workspace.roots")
    broker.run("plain", "true", flags=["-C", "tmp", *ALONE], cwd="/").failed(125, "absolute")


def test_a_refused_directory_leaves_a_named_sandbox_alone(serve, account):
    broker = serve('[profiles.p]\nextends = "plain"')
    broker.sh("p", "touch /tmp/kept", flags=BOX).ok()
    moved = account.project.rename(account.project.with_name("moved"))
    broker.run("p", "true", flags=[*BOX, "-C", "/tmp"], cwd=moved).failed(125, account.project)
    moved.rename(account.project)
    broker.run("p", "test", "-e", "kept", flags=[*BOX, "-C", "/tmp"]).ok()


def test_a_named_sandbox_keeps_its_workspace_and_what_is_in_its_tmp(serve, account):
    broker = serve('[profiles.kept]\nfilesystem.tmp = "profile"')
    for profile, flags in (("kept", ALONE), ("plain", BOX)):
        broker.sh(profile, "mkdir /tmp/build", flags=flags).ok()
        assert starts_in(broker, profile, "/tmp/build", *flags) == "/tmp/build"
    assert broker.audit("spawn")[-1]["workspace"] == str(account.project)
    assert broker.sh("plain", "pwd; ls /tmp", flags=BOX).ok() == f"{account.project}\nbuild"
    assert_outside(broker, "plain", "/tmp/build")
    assert_outside(broker, "kept", "/tmp/build", *BOX)


def test_any_other_directory_needs_a_word_on_the_workspace(serve, account):
    notes = account.mkdir("elsewhere/notes")
    broker = serve('[profiles.p]\nextends = "plain"\nfilesystem.read = ["~/elsewhere/notes"]')
    for directory in (notes, "/usr"):
        assert_outside(broker, "p", directory)
        for flags in (ALONE, ["--workspace", "."]):
            assert starts_in(broker, "p", directory, *flags) == str(directory)
    # The sandbox has the first two, but only as the way to a mount.
    for directory in (notes.parent, account.home, account.mkdir("other")):
        assert_outside(broker, "p", directory)
        assert_outside(broker, "p", directory, "--workspace", ".")


def test_a_home_with_the_path_of_the_callers_is_not_taken_for_it(serve, account):
    broker = serve("[profiles.p]\n[profiles.q]", env={"HOME": "/home/p"})
    assert_outside(broker, "p", "/home/p")
    assert starts_in(broker, "q", "/home/q") == "/home/q"


def test_it_reaches_nothing_of_the_host_and_tells_nothing(serve, account):
    secret = account.write("notes/private/key", canary(), 0o644)
    broker = serve("""[profiles.open]
        filesystem.read = ["~/notes"]
        [profiles.p]
        extends = "open"
        filesystem.hide = ["~/notes/private"]
        may_spawn = ["plain"]""")
    read = dict(flags=[*ALONE, "-C", secret.parent])
    assert canaries_in(broker.run("open", "cat", "key", **read).ok())
    assert broker.run("p", "cat", "key", **read).failed(None).out == ""
    broker.sh("p", f"ln -s {secret.parent} ~/link").ok()
    for directory in ("/home/p/link", f"/proc/1/root{secret.parent}", f"/tmp/..{account.project}"):
        broker.run("p", "true", flags=[*ALONE, "-C", directory]).failed(125, "cannot enter")

    assert broker.run("p", *nested("plain", "pwd", flags=["-C", "/tmp"])).ok() == "/tmp"
    for flags in ([], ALONE):
        there, absent = (
            broker.run("p", *nested("plain", "pwd", flags=[*flags, "-C", path])).failed(125)
            .err.replace(str(path), "") for path in (account.mkdir("there"), account.home / "not"))
        assert there == absent


def test_a_profile_with_commands_starts_only_in_a_workspace(serve, account):
    broker = serve('[profiles.p]\nextends = "plain"\ncommands = [["pwd"]]')
    assert broker.run("p", "pwd", flags=["-C", "."]).ok() == str(account.project)
    for flags in ([], ALONE):
        broker.assert_refuses("p", "WORKSPACE_NOT_ALLOWED", "commands", argv=["pwd"],
                              flags=["-C", "/tmp", *flags])


@pytest.mark.isolated
def test_over_ssh_each_command_has_its_own(serve, account):
    backend = Remote(account).backend
    broker = serve(f'[profiles.p]\nbackend = {backend}\n'
                   f'[profiles.fixed]\nextends = "p"\ncommands = [["pwd"]]')
    odd = account.mkdir("it's $(odd) `\\ \udcff")
    for flags in ([], BOX):
        assert starts_in(broker, "p", "/tmp", *flags) == "/tmp"
        assert starts_in(broker, "p", odd, *flags) == str(odd)
        assert broker.run("p", "pwd", flags=flags).ok() not in ("/tmp", str(odd))
        broker.run("p", "pwd", flags=["-C", "/absent", *flags]).failed(125, "cannot enter /absent")
    broker.start_on_terminal("p", "pwd", flags=["-C", "/usr"]).expect("/usr\r")
    broker.run("p", "pwd", flags=["-C", "/" + "long/" * 818]).failed(125, "cannot enter /long/")
    for relative in (".", "..", "below"):
        assert_outside(broker, "p", relative)
    assert starts_in(broker, "p", account.project, *ALONE) == str(account.project)
    broker.run("fixed", "pwd", flags=["-C", "/tmp"]).failed(125, "commands")


@pytest.mark.isolated
def test_in_a_container_the_images_directories_can_be_named(serve, account):
    engine = Engine(account)
    broker = serve(f"""[profiles.p]
        extends = "plain"
        backend = {{ type = "container", image = "{IMAGE}", cwd = "/usr" }}""", env=engine.env)
    broker.run("p", "true", flags=BOX).ok()
    for directory, *flags in (["/tmp"], ["/usr/bin"], ["/srv", "--workspace", "."]):
        assert starts_in(broker, "p", directory, *BOX, *flags) == directory
    assert len(engine.containers()) == 1
    # The image has an empty /srv, and the engine has made the way to the workspace.
    assert_outside(broker, "p", "/srv")
    assert_outside(broker, "p", account.home, "--workspace", ".")
    broker.run("p", "pwd", flags=[*BOX, "-C", "/tmp/absent"]).failed(125, "/tmp/absent")
