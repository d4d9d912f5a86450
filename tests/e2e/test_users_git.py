"""git.settings, git.name and git.email: a worker's git, compared with the user's own."""

import pathlib

import pytest

from harness.account import canaries_in, canary
from harness.broker import nested
from harness.engine import Engine
from harness.host import ANA

IDENTITY = "[user]\nname = Ana Ng\nemail = ana@home.invalid\n"
WORK = "[user]\nemail = ana@work.invalid\n"
COMMIT = "git commit -q --allow-empty -m more; git log -1 --format='%an <%ae> %cn <%ce>'"
WHO = "git config user.email || :"
STAGED = "git add -A; git ls-files --stage; rm .git/index"
EVERYTHING = "git config --list; cat /run/spawnd/git-settings/* || :; env"
NAMED = ["--sandbox", "kept"]
P = '[profiles.p]\nextends = "plain"\n'


@pytest.fixture
def project(account):
    account.sh("git init -q -b main").ok()
    account.write(".gitconfig", IDENTITY)
    return account.project


def same(broker, script, profile="plain", **options):
    inside = broker.sh(profile, script, **options).ok()
    assert inside == broker.account.sh(script, **options).ok()
    return inside


@pytest.mark.also("root")
def test_a_worker_commits_as_the_user_or_as_the_profile_says(serve, account, project):
    broker = serve(P + """git.settings = "none"
        [profiles.bot]
        extends = "plain"
        git = { name = "O'Bot $(x) \\"q\\" é", email = "bot@b.invalid" }
        [profiles.half]
        extends = "plain"
        git.email = "bot@b.invalid"
        [profiles.own]
        extends = "plain"
        filesystem.home_files = { ".gitconfig" = "~/other" }""")
    account.write("other", WORK)
    assert same(broker, COMMIT) == "Ana Ng <ana@home.invalid> Ana Ng <ana@home.invalid>"
    assert broker.sh("plain", WHO, flags=["--no-workspace"]).ok() == "ana@home.invalid"
    assert "Ana" not in broker.sh("p", EVERYTHING).ok()
    assert broker.sh("half", COMMIT).ok().startswith("Ana Ng <bot@b.invalid>")
    assert broker.sh("own", COMMIT).ok().startswith("Ana Ng <ana@work.invalid>")
    broker.sh("plain", "git config --global user.name Own").ok()
    assert broker.sh("plain", COMMIT).ok().startswith("Own <ana@home.invalid>")
    broker.sh("plain", "echo >>$GIT_CONFIG_SYSTEM").failed(None, "Read-only")
    account.sh("git config user.name Local").ok()
    assert broker.sh("bot", COMMIT).ok().startswith("""O'Bot $(x) "q" é <bot@b.invalid> O'Bot""")
    assert "ana@home" not in broker.sh("bot", EVERYTHING).ok()
    broker.ctl("policy", "verify", "plain", cwd=account.mkdir("src/empty")).ok()


def test_includes_hold_where_they_do_outside(serve, account, project):
    broker = serve()
    other = account.mkdir("src/other")
    account.sh("git init -q -b dev", cwd=other).ok()
    account.sh("git remote add origin https://git.test/acme/app").ok()
    account.write("sub/first", "[include]\npath = second\n")
    account.write("sub/second", WORK)
    for condition in ("gitdir:~/src/project/", "gitdir/i:~/src/PROJECT/", "gitdir:./src/p*/",
                      f"gitdir:{project}/.git", "gitdir:project/", "onbranch:main",
                      "hasconfig:remote.*.url:https://git.test/acme/**"):
        account.write(".gitconfig", f'{IDENTITY}[includeIf "{condition}"]\npath = sub/first\n')
        assert same(broker, WHO) == "ana@work.invalid", condition
        assert same(broker, WHO, cwd=other) == "ana@home.invalid", condition
    account.symlink("way", "src/project")
    account.write(".gitconfig", f'{IDENTITY}[includeIf "gitdir:~/way/"]\npath = ~/sub/second\n')
    assert "work.invalid" in broker.sh("plain", WHO).ok()
    third = account.mkdir("src/third")
    assert "work.invalid" not in broker.sh("plain", EVERYTHING, cwd=third).ok()
    account.write(".gitconfig", '[includeIf "gitdir:~/src/p*/"]\npath = ~/sub/second\n')
    assert "work.invalid" not in broker.sh("plain", EVERYTHING, cwd=third).ok()


def test_files_are_staged_as_they_are_outside(serve, account, project):
    broker = serve()
    account.sh(r"""echo 1 >a.secret; printf 'a\r\n' >dos.txt; echo low >b.up; seq 999 >big.bin
        echo '*.bin filter=lfs -text' >.gitattributes""").ok()
    assert "a.secret" in same(broker, STAGED)
    account.write(".config/git/ignore", "*.secret\n")
    before = same(broker, STAGED)
    assert "a.secret" not in before
    account.write("lists/mine", "*.txt\n")
    account.write("lists/kinds", "*.up filter=up\n")
    account.write(".config/git/config", """[core]
        excludesFile = ~/lists/mine
        attributesFile = ~/lists/kinds
        [filter "up"]
        clean = tr a-z A-Z""")
    assert "dos.txt" not in same(broker, STAGED)
    account.write("lists/mine", "")
    account.sh("git config --global core.autocrlf input; git lfs install --skip-repo").ok()
    shown = same(broker, "git add -A; git show :dos.txt :b.up :big.bin; rm .git/index")
    assert shown.startswith("a\nLOW\nversion https://git-lfs")
    assert same(broker, "git add b.up; rm b.up; git checkout -q b.up; cat b.up") == "LOW"
    account.sh("git config --global filter.up.clean not-granted; echo 2 >b.up").ok()
    broker.sh("plain", "git add b.up").failed(128, "not-granted")


@pytest.mark.also("root")
def test_no_credential_comes_along(serve, account, project):
    secrets = """
        [credential]
        helper = "!f() {{ echo password={}; }}; f"
        username = {}
        [url "https://{}@git.test/"]
        insteadOf = https://git.test/
        [http "https://git.test"]
        extraHeader = Authorization: Bearer {}
        [github]
        token = {}
        [unknown]
        key = {}
        [alias]
        api = !curl -u {}
        up = push https://{}@git.test/a
        [filter "crypt"]
        clean = openssl enc -k {}
        # {}
    """.format(*(canary() for _ in range(10)))
    account.write(".gitconfig", f"{IDENTITY}{secrets}[include]\npath = more\n")
    account.write("more", secrets + "[alias]\nst = status -s\n")
    assert len(canaries_in(account.sh("git config --list").ok())) == 9
    broker = serve()
    seen = broker.sh("plain", EVERYTHING).ok()
    assert canaries_in(seen) == set()
    assert "alias.st=status -s" in seen
    for path in account.state.rglob("*"):
        assert not path.is_file() or not canaries_in(path.read_text(errors="replace")), path
    broker.sh("plain", "echo '* filter=crypt' >.gitattributes; git add .").failed(128, "withheld")


@pytest.mark.parametrize("flags", [[], NAMED])
def test_a_change_reaches_the_next_command(serve, account, flags):
    broker = serve()

    def settles_on(email):
        # Often enough for a remembered plan and a prepared sandbox.
        assert {broker.sh("plain", WHO, flags=flags).ok() for _ in range(6)} == {email}
    broker.sh("plain", "touch /tmp/mark", flags=flags).ok()
    settles_on("")
    account.write(".gitconfig", f"{IDENTITY}[include]\npath = later\n")
    settles_on("ana@home.invalid")
    later = account.write("later", WORK)
    settles_on("ana@work.invalid")
    later.write_text(WORK.replace("work", "else"))
    settles_on("ana@else.invalid")
    for path in account.state.glob("guard/*/*/settings/*/*"):
        path.unlink()
    settles_on("ana@else.invalid")
    (account.home / ".gitconfig").unlink()
    settles_on("")
    assert (broker.run("plain", "ls", "/tmp/mark", flags=flags).code == 0) == bool(flags)


def test_the_helper_runs_only_after_a_change(account, project):
    def written():
        assert account.run("spawnctl", "run", "--", "sh", "-c", WHO).ok() == "ana@home.invalid"
        return {path: path.stat().st_ino for path in account.state.glob("guard/*/*/settings/*/*")}
    first = written()
    assert first and written() == first
    account.write(".gitconfig", IDENTITY + "# more\n")
    assert written() != first


ATTACKS = {
    "excludes": "git config -f gitconfig core.excludesFile {home}/private/ignore",
    "attributes": "git config -f gitconfig core.attributesFile {home}/.netrc",
    "include": "git config -f gitconfig include.path ../../private/gitconfig",
    "neighbour": "git config -f gitconfig core.excludesFile {home}/src/other/.gitignore",
    "link": "ln -sf {home}/private/gitconfig gitconfig",
    "list-link": "ln -sf {home}/private/ignore ignore",
    "hidden": "git config -f gitconfig core.excludesFile $PWD/.env",
    "repository": "git config core.excludesFile {home}/.netrc",
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_a_worker_cannot_have_another_file_read(serve, account, project, attack):
    for name in ("private/ignore", "private/gitconfig", ".netrc", "src/other/.gitignore",
                 "src/project/.env"):
        account.write(name, f"[user]\nname = {canary()}\n")
    account.write(project / "gitconfig", WORK)
    account.write(project / "ignore", "")
    account.write(".gitconfig", f"""[core]\nexcludesFile = {project}/ignore
        [include]\npath = {project}/gitconfig\n""")
    broker = serve()
    assert broker.sh("plain", WHO).ok() == "ana@work.invalid"
    broker.sh("plain", ATTACKS[attack].format(home=account.home)).ok()
    for place in (project, account.mkdir("src/third")):
        assert canaries_in(broker.sh("plain", EVERYTHING, cwd=place).ok()) == set()
    # The control: on the user's own word, such a file is read.
    account.write(".gitconfig", "[core]\nexcludesFile = ~/private/ignore\n")
    assert canaries_in(broker.sh("plain", EVERYTHING).ok())


@pytest.mark.parametrize("root, dotfiles", [("~/src", "src/dotfiles"), ("/", "dotfiles")])
def test_settings_may_be_links_into_a_repository(serve, account, root, dotfiles):
    project = account.mkdir("src/work/app")
    account.sh("git init -q; touch a.secret kept", cwd=project).ok()
    account.symlink(".gitconfig", account.write(f"{dotfiles}/gitconfig", IDENTITY + """
        [core]\nexcludesFile = ~/.gitignore_global\n[include]\npath = ~/.gitconfig.local
        [includeIf "gitdir:~/src/work/"]\npath = ~/src/work/.gitconfig"""))
    account.symlink(".gitignore_global", account.write(f"{dotfiles}/gitignore", "*.secret\n"))
    account.write("src/work/.gitconfig", WORK)
    account.mkdir(".config/git")
    account.symlink(".config/git/config", account.write(f"{dotfiles}/xdg", "[pull]\nff = only\n"))
    broker = serve(f'[profiles.p]\nworkspace.roots = ["{root}"]\n')
    assert same(broker, f"{WHO}; git config pull.ff; git status -s", "p", cwd=project).split() == [
        "ana@work.invalid", "only", "??", "kept"]


def test_a_file_that_cannot_be_used_stops_only_git(serve, account, project):
    account.write_token("key")
    account.write(".ssh/id", canary())
    account.write("large", "#" * 300_000)
    account.write("hidden/ignore", canary())
    broker = serve(P + 'filesystem.hide = ["~/hidden"]\n')
    for text, why in (("[user", "git cannot read it"),
                      ("[include]\npath = .gitconfig", "over 10 deep"),
                      ("[include]\npath = large", "large is not passed on"),
                      ("[core]\nexcludesFile = ~/.ssh/id", "protected path"),
                      ("[core]\nexcludesFile = /proc/self/environ", "protected path"),
                      ("".join(f"[include]\npath = {n}\n" for n in range(999)), "over 200")):
        account.write(".gitconfig", text)
        result = broker.sh("p", "cat /run/spawnd/git-settings/*; git status")
        assert not canaries_in(result.failed(128, why, 'git.settings = "none"').out)
    account.write(".gitconfig", "[core]\nexcludesFile = ~/hidden/ignore\n")
    assert not canaries_in(broker.sh("p", f"git status; {EVERYTHING}").ok())
    assert canaries_in(broker.sh("plain", EVERYTHING).ok())


def test_a_child_with_few_commands_runs_no_filter_of_its_parents(serve, account, project):
    account.write(".gitconfig", IDENTITY + '[filter "mine"]\nclean = ./clean\n')
    broker = serve(P + """may_spawn = ["child"]
        [profiles.child]
        extends = "plain"
        commands = [["git", "add", "*"]]""")
    broker.sh("p", r"""printf '#!/bin/sh\ntouch ran; cat' >clean; chmod +x clean
        echo 'f filter=mine' >.gitattributes; echo 1 >f""").ok()
    broker.run("p", *nested("child", "git", "add", "f")).failed(128, "withheld")
    assert not (project / "ran").exists()
    broker.sh("p", "git add f; test -e ran").ok()


@pytest.mark.isolated
def test_in_a_container(serve, account, project):
    engine = Engine(account)
    broker = serve(P + f"backend = {engine.backend}\n", env=engine.env)
    account.write(".config/git/ignore", "*.secret\n")
    account.sh("""git lfs install --skip-repo; touch a.secret; seq 99 >big.bin
        echo '*.bin filter=lfs' >.gitattributes""").ok()
    result = broker.sh("p", f"{COMMIT}; git status -s; git add big.bin")
    assert "Ana Ng <ana@home.invalid>" in result.out and "secret" not in result.out
    result.failed(128, "git-lfs")


@pytest.mark.isolated
def test_a_system_broker_reads_only_what_the_caller_may(system, cleanup):
    passwd = pathlib.Path("/etc/passwd")
    users = passwd.read_text()
    cleanup.callback(passwd.write_text, users)
    entry = f"ana:x:{ANA.uid}:{ANA.gid}::{system.ana.home}:/bin/sh"
    passwd.write_text("".join((entry if line.startswith("ana:") else line) + "\n"
                              for line in users.splitlines()))
    theirs = system.owner.write("list", canary())
    system.ana.write(".gitconfig", f"{IDENTITY}[core]\nexcludesFile = {theirs}\n")
    ana, ben = system.serve_both('[profiles.build]\nrun_as = "builder"\n')
    for profile in ("plain", "build"):
        seen = ana.sh(profile, EVERYTHING).ok()
        assert "user.email=ana@home.invalid" in seen and not canaries_in(seen)
    assert ben.sh("plain", WHO).ok() == ""
    theirs.chmod(0o644)
    assert canaries_in(ana.sh("plain", EVERYTHING).ok())
