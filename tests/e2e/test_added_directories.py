"""A directory that --add-dir names has every protection that a workspace has."""

import pytest

from harness.account import canaries_in, canary
from harness.repository import Payload, Shell, notices
from test_python import python

P = '[profiles.p]\nextends = "plain"\n'


@pytest.fixture
def library(account):
    path = account.mkdir("src/library")
    account.init_repository(path)
    account.write(path / "word", "library", 0o644)
    return path


def adding(*directories):
    return [word for directory in directories for word in ("--add-dir", str(directory))]


def writable(broker, flags, *directories, profile="plain", **options):
    script = """for d; do
        if touch "$d/new" 2>/dev/null; then echo w; elif test -d "$d"; then echo r; fi
    done"""
    result = broker.run(profile, "sh", "-c", script, "-", *directories, flags=flags, **options)
    return "".join(result.ok().split())


@pytest.mark.also("system")
def test_it_is_mounted_as_asked_and_audited(site):
    project, docs = site.caller.project, site.caller.mkdir("src/docs")
    library = site.caller.mkdir("src/library")
    broker = site.serve(P + "workspace.writable = false")
    flags = adding("../library", f"{docs}:ro")
    assert writable(broker, flags, project, library, docs) == "wwr"
    assert broker.audit("spawn")[-1]["add_dirs"] == [
        {"path": str(library), "read_only": False}, {"path": str(docs), "read_only": True}]
    assert writable(broker, flags, project, library, docs, profile="p") == "rrr"
    broker.run("plain", "ls", library).failed(2, "No such file")
    assert "add_dirs" not in broker.audit("spawn")[-1]
    assert broker.sh("plain", f"pwd; ls {library}", flags=["--no-workspace", *flags]
                     ).ok() == "/home/plain\nnew"
    assert broker.run("plain", "pwd", flags=["--workspace", ".", "-C", library, *flags]
                      ).ok() == str(library)


def test_read_only_holds_however_directories_lie_in_each_other(serve, account, library):
    src, project = library.parent, account.project
    sub, deep = account.mkdir(project / "sub"), account.mkdir(project / "sub/deep")
    broker = serve(P + 'filesystem.write = ["~/src/library"]')
    assert writable(broker, adding("..:ro"), src, library, project) == "rrw"
    assert writable(broker, adding("..:ro", library), src, library, project) == "rww"
    assert writable(broker, adding("sub:ro"), project, sub, deep) == "wrr"
    assert writable(broker, adding(library, f"{library}:ro"), library) == "r"
    assert writable(broker, adding(f"{library}:ro"), library, profile="p") == "r"
    assert writable(broker, ["--workspace", deep, *adding(project, "sub:ro")],
                    project, sub, deep) == "wrw"


def test_the_way_to_a_workspace_inside_it_cannot_be_renamed(serve, account):
    inner, outer = account.mkdir("src/all/org/app"), account.home / "src/all"
    account.mkdir(outer / "other")
    broker = serve()
    options = {"flags": adding(outer), "cwd": inner}
    broker.run("plain", "mv", outer / "org", outer / "moved", **options).failed(1, "busy")
    broker.run("plain", "mv", outer / "other", outer / "moved", **options).ok()


def test_what_cannot_be_a_workspace_cannot_be_added(serve, account, library):
    account.write("src/keys/token", canary())
    account.symlink("src/project/link", library)
    broker = serve("""
        [profiles.wide]
        workspace.roots = ["~"]
        [profiles.holder]
        secrets.T.file = "~/src/keys/token"
        [profiles.none]""")
    for profile, directory, reason, word in [
        ("plain", account.mkdir("elsewhere"), "WORKSPACE_NOT_ALLOWED", "workspace.roots"),
        ("plain", "../keys:ro", "PROTECTED_PATH", "secret"),
        ("plain", "link", "UNSAFE_PATH", "symbolic link"),
        ("plain", library / ".git/hooks", "WORKSPACE_NOT_ALLOWED", "git directory"),
        ("plain", library / "word", "WORKSPACE_NOT_ALLOWED", "Not a directory"),
        ("wide", account.mkdir(".vim"), "WORKSPACE_NOT_ALLOWED", "dot-files"),
        ("none", library, "WORKSPACE_NOT_ALLOWED", "--add-dir"),
    ]:
        assert broker.refusal(profile, word, flags=adding(directory)) == reason
    broker.run("plain", "true", flags=adding(*[library] * 16)).ok()
    assert broker.refusal("plain", "16", flags=adding(*[library] * 17)) == "LIMIT_EXCEEDED"
    broker.run("plain", "true", flags=adding(":ro")).failed(125, "empty")


@pytest.mark.parametrize("suffix", ["", ":ro"])
def test_its_env_files_and_the_profiles_hidden_paths_look_empty(serve, account, library, suffix):
    plain = account.mkdir("src/no-repository")
    files = [account.write(top / name, canary())
             for top in (library, plain) for name in (".env", "deep/key.pem")]
    broker = serve(P + 'workspace.hide = ["**/*.pem"]\n'
                   '[profiles.shows]\nextends = "plain"\nworkspace.show = [".env"]')
    flags = adding(f"{library}{suffix}", f"{plain}{suffix}")
    assert len(canaries_in(broker.run("shows", "cat", *files, flags=flags).ok())) == 4
    result = broker.run("p", "cat", *files, flags=flags)
    assert result.ok() == "" and 'add ".env" to workspace.show' in result.err


def test_a_hidden_file_that_is_renamed_there_stays_hidden_in_that_project(serve, account, library):
    account.write(library / ".env", canary())
    broker = serve()
    worker = Shell(broker, "plain", flags=adding(library))
    (library / ".env").rename(library / "saved")
    worker.finish()
    assert broker.run("plain", "cat", "saved", cwd=library).ok() == ""


def test_the_git_guard_watches_it(serve, account, library):
    payload = Payload(account)
    script = f"cd {library}; {payload.script} git config core.fsmonitor $X; git config user.name B"
    broker = serve(P + "git.guard = false")
    broker.sh("plain", script + "; git init -q inner; git -C inner config core.fsmonitor $X",
              flags=adding(library)).ok()
    assert not payload.runs_with("git status; git -C inner status", cwd=library)
    assert notices(broker, "SET_ASIDE") and notices(broker, "KEPT_PRIVATE")
    assert account.sh("git config user.name", cwd=library).ok() == "B"
    broker.run("plain", "mv", library / ".git", library / "x", flags=adding(library)
               ).failed(1, "busy")

    for flag in (f"{library}:ro", "..:ro"):
        broker.sh("plain", f"git -C {library} config user.name C", flags=adding(flag))
        assert account.sh("git config user.name", cwd=library).ok() == "B"
    broker.sh("p", script, flags=adding(library)).ok()
    assert payload.runs_with("git status", cwd=library)


def test_a_worker_can_commit_in_an_added_worktree(serve, account, library):
    account.init_repository()
    account.sh(f"git worktree add -q ../own; git -C {library} worktree add -q ../other").ok()
    script = "for d in own other; do git -C ../$d commit -q --allow-empty -m second; done"
    serve().sh("plain", script, flags=adding("../own", "../other")).ok()
    assert account.sh("for d in own other; do git -C ../$d log -1 --format=%s; done"
                      ).ok().split() == ["second"] * 2


def test_it_is_on_record_who_wrote_it(serve, account, library):
    account.write_token("token", "{}")
    other = account.mkdir("src/other")
    broker = serve('[profiles.work]\nworkspace.roots = ["~/src"]\nsecrets.T.file = "token"')
    broker.run("plain", "true", flags=adding(f"{library}:ro")).ok()
    broker.run("work", "true", cwd=library).ok()
    broker.run("plain", "true", flags=adding(library)).ok()
    assert broker.refusal("work", library, cwd=library) == "WORKSPACE_SHARED"
    flags = adding(f"{library}:ro")
    assert broker.refusal("work", library, cwd=other, flags=flags) == "WORKSPACE_SHARED"
    broker.ctl("share", "-p", "work", library).ok()
    broker.run("work", "true", cwd=other, flags=flags).ok()


def test_a_nested_spawn_gets_no_more_than_its_parent(serve, account, library):
    project, docs, other = account.project, account.mkdir("src/docs"), account.mkdir("src/other")
    key = account.write(library / "key", canary())
    broker = serve(P + 'may_spawn = ["plain"]\nworkspace.hide = ["key"]')
    parent = broker.enter("p", flags=adding(library, f"{docs}:ro"))
    assert writable(parent, adding(library, docs), project, library, docs) == "wwr"
    assert writable(parent, ["-C", docs], docs) == "r"
    assert parent.run("plain", "cat", key, flags=adding(library)).ok() == ""
    assert canaries_in(broker.run("plain", "cat", key, flags=adding(library)).ok())
    parent.run("plain", "ls", library).failed(2, "No such file")
    for directory in (other, library.parent):
        assert parent.refusal("plain", "own workspace", flags=adding(directory)
                              ) == "WORKSPACE_NOT_ALLOWED"
    parent = broker.enter("p", flags=adding("..:ro"))
    assert writable(parent, adding(library.parent, other), project, library, other) == "wrr"


def test_a_named_sandbox_serves_only_commands_that_add_the_same(serve, account, library):
    broker = serve()
    box = ["--sandbox", "box"]
    broker.sh("plain", "touch /tmp/kept; sleep 600 >/dev/null 2>&1 &",
              flags=box + adding(library)).ok()
    broker.run("plain", "ls", "/tmp/kept", flags=box + adding("../library/")).ok()
    for flags in ([], adding(f"{library}:ro")):
        assert broker.refusal("plain", "--add-dir", flags=box + flags) == "SANDBOX_BUSY"


def test_it_is_revoked_with_its_root(serve, account, library):
    policy = '[profiles.p]\nworkspace.roots = ["~/src/project", {}]\n'
    broker = serve(policy.format('"~/src/library"'))
    with_it, without = broker.start("p", flags=adding(f"{library}:ro")), broker.start("p")
    account.write_policy(policy.format('"~/src"') + 'filesystem.read = ["/usr/share"]')
    broker.ctl("reload", "--stop-revoked").ok()
    assert len(broker.spawn_ids()) == 2
    account.write_policy(policy.format(""))
    broker.ctl("reload", "--stop-revoked").ok()
    assert with_it.wait() != 0 and without.poll() is None
    assert [record["cause"] for record in broker.audit("exit")] == ["revoked"]


def test_python_adds_directories(broker, account, library):
    python(account, """
        import pathlib
        touch = ["touch", "../library/new"]
        assert run(touch, add_dirs=[spawnd.ReadOnly("../library")], stderr=DEVNULL).returncode
        assert run_in_loop(touch, add_dirs=[pathlib.Path("../library")]).returncode == 0
        with raises(TypeError):
            run(touch, add_dirs="../library")
        with raises(spawnd.InvalidRequest):
            run(touch, add_dirs=[""])
        with spawnd.Shell(profile="plain", add_dirs=["../library"]) as shell:
            os.chdir("/")
            shell.run("rm ../library/new", check=True)
    """)
