"""`spawnctl allow` and `denials`: a new host or registry costs one command and no restart."""

import base64
import hashlib
import io
import json
import os
import random
import shlex
import stat
import tarfile
import tomllib
import urllib.parse

import pytest

from harness import web
from harness.account import canaries_in, canary
from harness.broker import PLAIN, Broker
from harness.waiting import PATIENCE, THOROUGH

# With a /run of the session's own, no broker of the machine's can answer.
pytestmark = pytest.mark.isolated

WORK = '[profiles.work]\nnetwork.mode = "proxy"\nnetwork.allow = ["old.test"]\n'
# Runs each line of its input, and prints the status.
OBEY = 'echo ready; while read -r line; do sh -c "$line" </dev/null 2>&1; echo "status $?"; done'


def allow(account, *words, profile="work", **options):
    return account.run("spawnctl", "allow", "-p", profile, *words, **options)


def report(account, *words):
    return json.loads(account.run("spawnctl", "--json", *words).ok())


def hosts_of(policy, profile="work"):
    return tomllib.loads(policy.read_text())["profiles"][profile]["network"]["allow"]


def all_beside(policy):
    return {path: path.read_bytes() for path in policy.parent.rglob("*") if path.is_file()}


def start_worker(account):
    """Returns a function that runs a line in one running worker, for its status and output."""
    caller = account.start("spawnctl", "run", "-p", "work", "--", "sh", "-c", OBEY)
    caller.output.expect("ready\n")

    def obey(line):
        caller.stdin.write(line.encode() + b"\n")
        caller.stdin.flush()
        said = caller.output.expect(r"(?s)(.*?)status (\d+)\n", 4 * PATIENCE)
        return int(said[2]), said[1]
    return obey


def npm_registry(origin):
    """Answers as a registry that has the package `greeting`."""
    packed = io.BytesIO()
    manifest = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(json.dumps(manifest))
        archive.addfile(entry, io.BytesIO(json.dumps(manifest).encode()))
    digest = base64.b64encode(hashlib.sha512(packed.getvalue()).digest()).decode()
    version = {**manifest, "dist": {"tarball": f"{origin}greeting/-/greeting-1.0.0.tgz",
                                    "integrity": f"sha512-{digest}"}}

    def answer(request):
        request.reply(packed.getvalue() if request.path.endswith(".tgz") else {
            "name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
    return answer


@pytest.mark.long
@pytest.mark.parametrize("running, mirrored", [(False, False), (True, True)])
def test_a_running_workers_next_npm_install_works(account, running, mirrored):
    if mirrored:
        origin = "https://mirror.test/npm/"
        account.write(".npmrc", f"registry=https://ana:{canary()}@mirror.test/npm/\n")
    else:
        origin = account.run("npm", "config", "get", "registry").ok()
    name = urllib.parse.urlsplit(origin).hostname
    internet = web.Internet(account.host, account.cleanup, {name: "127.0.0.9"})
    registry = internet.https(name, answer=npm_registry(origin))
    policy = account.write_policy(PLAIN + web.profile("work", allow=["127.0.0.9"],
                                                      trust=internet.authority))
    account.write(account.project / "package.json", "{}")
    if running:
        Broker(account)
    obey = start_worker(account)
    install = "npm install --no-audit --no-fund --no-update-notifier --fetch-retries=0 greeting"
    assert obey(install)[0] != 0 and not registry.requests

    said = allow(account, "@npm").ok()
    assert "widens" in said and name in said and "Reloaded 1 broker" in said
    status, output = obey(install)
    assert status == 0, output
    assert (account.project / "node_modules/greeting/package.json").exists()
    assert hosts_of(policy) == ["127.0.0.9", name]
    assert not canaries_in(said + str(all_beside(policy)) + obey("env; cat ~/.npmrc")[1])
    assert set(registry.seen()) == {None}
    if mirrored:
        account.run("spawnctl", "run", "-p", "work", "sh", "-c", f"grep {origin} ~/.npmrc").ok()


def test_a_project_has_no_say_in_which_registry_is_allowed(account):
    policy = account.write_policy(PLAIN + WORK)
    account.write(".npmrc", "registry=https://mine.test:8443/\n@co:registry=https://co.test/a/\n")
    account.write(account.project / "package.json", "{}")
    account.write(account.project / ".npmrc", "registry=https://planted.test/\n")
    planted = account.write(account.project / "bin/npm", "#!/bin/sh\ntouch ~/ran\n", 0o755)
    assert "planted.test" in account.run("npm", "config", "get", "registry").ok()
    allow(account, "@npm", env={"PATH": f"bin:{planted.parent}:{account.env['PATH']}"}).ok()
    assert sorted(hosts_of(policy)) == ["co.test", "mine.test:8443", "old.test"]
    assert not (account.home / "ran").exists()


def test_pip_gives_its_index_and_the_host_of_its_files_or_the_users_mirror(account):
    policy = account.write_policy(WORK + WORK.replace(".work", ".other"))
    usual = account.run("python3", "-c", "from pip._internal.models.index import PyPI as p;"
                        "print(p.netloc, p.file_storage_domain)").ok().split()
    allow(account, "@pip", profile="other").ok()
    assert hosts_of(policy, "other") == ["old.test", *usual]
    assert list(all_beside(policy)) == [policy]

    account.write(".config/pip/pip.conf", f"""[global]
index-url = https://ana:{canary()}@mirror.test/simple
extra-index-url = https://extra.test/{canary()}/simple
    https://{canary()}/x@odd.test/simple
""")
    said = allow(account, "@pip").ok()
    assert hosts_of(policy) == ["old.test", "mirror.test", "extra.test"]
    assert "was not copied" in said and "may hold a token" in said and "left out" in said
    inside = account.run("spawnctl", "run", "-p", "work", "--", "pip", "config", "list").ok()
    assert "global.index-url='https://mirror.test/simple'" in inside
    assert not canaries_in(said + inside + str(all_beside(policy)))


def test_cargo_apt_and_github(account):
    web.Internet(account.host, account.cleanup)
    policy = account.write_policy(WORK)
    account.write(".cargo/config.toml", f"""
        source.crates-io.replace-with = "co"
        source.co.registry = "https://ana:{canary()}@crates.test/index"
        registries.team.index = "https://team.test/index" """)
    sources = account.write("apt/sources.list", f"deb http://a:{canary()}@apt.test/debian x main\n")
    settings = account.write("apt/conf", f'Dir::Etc::sourcelist "{sources}";\n'
                             f'Dir::Etc::sourceparts "{account.mkdir("apt/none")}";\n')
    said = allow(account, "@cargo", "@apt", "@github", env={"APT_CONFIG": settings}).ok()
    assert {"old.test", "apt.test", "crates.test", "team.test", "api.github.com"} == {
        host for host in hosts_of(policy) if host.endswith(".test") or host.startswith("api.")}
    inside = account.run("spawnctl", "run", "-p", "work", "sh", "-c", "cat ~/.cargo/config.toml")
    assert tomllib.loads(inside.ok())["source"]["spawnd-mirror"] == {
        "registry": "https://crates.test/index"}
    assert not canaries_in(said + str(all_beside(policy)))
    assert not list((account.root / "tmp").iterdir())


@pytest.mark.long
def test_maven_gives_the_users_mirror(account):
    policy = account.write_policy(WORK)
    account.write(".m2/settings.xml", "<settings><mirrors><mirror><id>co</id><mirrorOf>*</mirrorOf>"
                  f"<url>https://ana:{canary()}@mvn.test/all</url></mirror></mirrors></settings>")
    options = f"-Duser.home={account.home} -XX:TieredStopAtLevel=1"
    said = allow(account, "@maven", env={"MAVEN_OPTS": options}, timeout=4 * PATIENCE).ok()
    assert hosts_of(policy) == ["old.test", "mvn.test"]
    inside = account.run("spawnctl", "run", "-p", "work", "sh", "-c", "cat ~/.m2/settings.xml").ok()
    assert "<mirrorOf>*</mirrorOf><url>https://mvn.test/all</url>" in inside
    assert not canaries_in(said + inside)


def test_a_workers_own_settings_stay_and_its_links_are_not_followed(account):
    account.write_policy(WORK)
    account.write(".cargo/config.toml", 'registries.team.index = "https://team.test/index"')
    web.Internet(account.host, account.cleanup)
    target = account.mkdir("elsewhere")
    inside = ("spawnctl", "run", "-p", "work", "--", "sh", "-c")
    account.run(*inside, f"ln -s {target} ~/.cargo").ok()
    assert "of their own" in allow(account, "@cargo").ok()
    assert not list(target.iterdir())
    account.run(*inside, "rm ~/.cargo; mkdir ~/.cargo; echo '# mine' > ~/.cargo/config.toml").ok()
    assert "of their own" in allow(account, "@cargo").ok()
    assert account.run(*inside, "cat ~/.cargo/config.toml").ok() == "# mine"


def test_an_heirs_own_settings_are_not_replaced(account):
    policy = account.write_policy(WORK + '[profiles.heir]\nextends = "work"\n')
    account.write(".npmrc", "registry=https://mirror.test/")
    account.run("spawnctl", "run", "-p", "heir", "--", "sh", "-c", "echo mine >~/.npmrc").ok()
    before = all_beside(policy)
    allow(account, "@npm").failed(2, '"heir"', "workers' own")
    assert all_beside(policy) == before


def test_nothing_that_a_worker_wrote_has_a_say(account):
    account.write_policy(WORK + 'filesystem.write = ["~/.cargo"]\n')
    account.write(".cargo/config.toml", 'registries.a.index = "https://planted.test/index"')
    allow(account, "@cargo").failed(2, "workers can write")
    node = account.write(".cargo/node", f"#!/bin/sh\ntouch {account.home}/ran", 0o755)
    account.symlink(account.mkdir(".local/bin") / "node", node)
    account.env["PATH"] = f"{account.home}/.local/bin:{account.env['PATH']}"
    allow(account, "@npm").ok()
    assert not (account.home / "ran").exists()
    account.run("npm", "--version")
    assert (account.home / "ran").exists()


def test_a_policy_in_roots_group_is_edited_unless_that_group_has_rights(account):
    policy = account.write_policy(WORK)
    os.chown(policy, -1, 0)
    policy.chmod(0o640)
    allow(account, "new.test").failed(2, "group")
    policy.chmod(0o600)
    allow(account, "new.test").ok()
    assert hosts_of(policy) == ["old.test", "new.test"]


def test_a_forgotten_at_sign_or_option_is_not_taken_for_a_host(account):
    account.write_policy(WORK)
    allow(account, "npm").failed(2, "`@npm`")
    allow(account, "uv").failed(2, "`--tool uv`")


EDITS = {
    "dotted": ('[profiles.work]\nnetwork.mode = "proxy"\n'
               'network.allow = ["a.test"«, "n.test"»] # b\n'),
    "lines": ('[profiles.work.network]\nmode = "proxy"\nallow = [\n    "a.test", # ]\n    # "b"\n'
              '«    "n.test",\n»]\n'),
    "no comma": ('[profiles.work.network]\nmode = "proxy"\nallow = [\n  "a.test"«,» # a, b\n'
                 '«  "n.test"\n»]'),
    "inline": 'profiles = { work = { network = { mode = "proxy"«, allow = ["n.test"]» } } }\n',
    "no network": ('[profiles.work] # w\n  description = """\n[profiles.x]"""«\n'
                   '  network.mode = "proxy"\n  network.allow = ["n.test"]»\n\n[profiles.y]\n'),
    "only sections": ('[profiles.work.env]\nset.A = "1"\n«\n[profiles.work.network]\n'
                      'mode = "proxy"\nallow = ["n.test"]\n»'),
    "inherited": ('[profiles.base]\nnetwork = { mode = "proxy", allow = ["a.test"] }\n'
                  '[profiles.work]\nextends = "base"«\nnetwork.allow = ["...", "n.test"]»\n'),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_edit_follows_the_style_of_the_file(account, newline):
    for marked in EDITS.values():
        pieces = ("version = 1\n" + marked).replace("\n", newline).replace("»", "«").split("«")
        policy = account.write(account.config / "policy.toml", "".join(pieces[::2]))
        allow(account, "n.test").ok()
        assert policy.read_bytes().decode() == "".join(pieces)


def written_at_random(dice, table):
    """TOML for `table`, with each table as a section, dotted keys or inline, and stray comments."""
    def key(*parts):
        return dice.choice([".", " . "]).join(
            dice.choice([f'"{part}"', f"'{part}'", f'"\\u{ord(part[0]):04x}{part[1:]}"']
                        + [part] * 4 * ("." not in part)) for part in parts)

    def remark():
        return dice.choice(["", "", " # é ] } \"", " #[profiles.x]"]) + "\n"

    def value(what):
        if isinstance(what, dict):
            return "{" + ", ".join(pairs(what, (), None)) + dice.choice(["}", " }"])
        if isinstance(what, str):
            return dice.choice(['"{}"', "'{}'", '"""{}"""', "'''\n{}'''"]).format(what)
        gap = dice.choice([str, remark])
        items = ",".join(gap() + " " + value(each) + dice.choice([str, gap])() for each in what)
        return f"[{items}{dice.choice(['', ',']) if what else ''}{gap()}]"

    def pairs(what, prefix, later):
        for name, inner in dice.sample(sorted(what.items()), len(what)):
            how = dice.choice("sssddi") if inner and isinstance(inner, dict) else "i"
            if how == "s" and later is not None:
                later.append(((*prefix, name), inner))
            elif how == "d":
                yield from pairs(inner, (*prefix, name), later)
            else:
                yield f"{key(*prefix, name)} = {value(inner)}"

    def section(path, what):
        later = []
        lines = [dice.choice(["", "  "]) + line + remark() for line in pairs(what, (), later)]
        head = f"[{key(*path)}]{remark()}" if path and (lines or dice.random() < 0.5) else ""
        return head + "".join(lines) + "".join(section((*path, *more), inner)
                                               for more, inner in later)
    return ("version = 1\n" + section((), table)).replace("\n", dice.choice(["\n", "\r\n"]))


def test_however_a_policy_is_written_only_the_host_is_added(account):
    for seed in range(40 * (1 + 10 * THOROUGH)):
        dice = random.Random(seed)
        work = dice.choice([{}, {"env": {"set": {"A": "] # ="}}}, {"description": "x = [1]"}])
        if dice.random() < 0.8:
            work["network"] = {"mode": "proxy"}
            if dice.random() < 0.8:
                work["network"]["allow"] = ["a.test", "b.test"][:dice.randrange(3)]
        other = {"network": {"mode": "proxy", "allow": ["c.test"]}}
        table = {"profiles": {"work": work, "work.network": other, "z": other}}
        before = written_at_random(dice, table)
        assert tomllib.loads(before) == {"version": 1, **table}, seed
        policy = account.write(account.config / "policy.toml", before)
        result = allow(account, "n.test", "[::1]:8080")
        after = policy.read_bytes().decode()
        network = work.setdefault("network", {"mode": "proxy"})
        network["allow"] = [*network.get("allow", []), "n.test", "[::1]:8080"]
        assert tomllib.loads(after) == {"version": 1, **table}, (seed, before, result)
        rest = iter(after)
        assert all(character in rest for character in before), (seed, before, after)


def test_the_file_that_defines_the_profile_is_edited_through_its_link(account):
    policy = account.write_policy('include = ["parts/*.toml"]\n')
    real = account.write("dotfiles/work.toml", WORK, 0o640)
    link = account.symlink(account.mkdir(account.config / "parts") / "work.toml", real)
    assert allow(account, "N.test.", "n.test", "*.w.test:8443", "[::1]").ok().count("widens ") == 3
    assert hosts_of(real) == ["old.test", "n.test", "*.w.test:8443", "[::1]"]
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert "allow" not in policy.read_text() and list(real.parent.iterdir()) == [real]

    inode = real.stat().st_ino
    assert "already" in allow(account, "a.w.test:8443", "n.test:443").ok()
    assert real.stat().st_ino == inode


def test_profiles_that_inherit_the_change_are_named_and_no_other_changes(account):
    account.write_policy(WORK + """
        [profiles.child]
        extends = "work"
        [profiles.apart]
        extends = "work"
        network.allow = ["own.test"]""")
    assert "also reaches: child." in allow(account, "a.test").ok()
    said = report(account, "allow", "-p", "work", "b.test")
    assert said["also_changed"] == ["child"]
    assert {change["profile"] for change in said["changes"]} == {"work", "child"}
    assert [change["profile"] for change in
            report(account, "allow", "-p", "child", "c.test")["changes"]] == ["child"]


def test_commands_at_the_same_time_lose_nothing(account):
    policy = account.write_policy(WORK)
    names = [f"h{number}.test" for number in range(12)]
    callers = [account.start("spawnctl", "allow", "-p", "work", name) for name in names]
    assert [caller.wait(PATIENCE) for caller in callers] == [0] * len(names)
    assert sorted(hosts_of(policy)) == sorted(["old.test", *names])


def test_what_cannot_be_done_changes_nothing(account):
    policy = account.write_policy(WORK + """
        network.deny = ["*.bad.test"]
        [profiles.base]
        network.allow = ["dormant.test"]
        [profiles.online]
        extends = "base"
        network.mode = "proxy"
        [profiles.parent]
        network.mode = "proxy"
        [profiles.open]
        extends = "parent"
        network.mode = "host" """)
    before = all_beside(policy)
    for words, profile, why in [
            ([], "work", "name a host"),
            (["a.test"], "absent", "has no profile"),
            (["a.test", 'b"\x1b'], "work", "is no host"),
            ([f"https://ana:{canary()}@a.test/x"], "work", "Give a.test alone"),
            (["a.test", "@gems"], "work", "@npm"),
            (["a.test", "@go"], "work", "not in PATH"),
            (["a.test", "--tool", "rustup"], "work", "RUSTUP_HOME"),
            (["--tool", "gems"], "work", "rustup"),
            (["a.bad.test"], "work", "network.deny"),
            (["a.test"], "base", "dormant.test"),
            (["a.test"], "parent", "would not load")]:
        env = {"PATH": account.host.bin} if "@go" in words else {}
        assert "\x1b" not in allow(account, *words, profile=profile, env=env).failed(2, why).err
    assert "reaches every host" in allow(account, "a.test", profile="open").ok()
    account.run("prlimit", "--fsize=64", "spawnctl", "allow", "-p", "work", "a.test").failed(2)
    policy.chmod(0o400)
    allow(account, "a.test").failed(2, "Make it writable")
    policy.chmod(0o600)
    os.link(policy, account.home / "twin")
    allow(account, "a.test").failed(2, "hard links")
    assert all_beside(policy) == before

    account.write_policy(WORK + "oops")
    allow(account, "a.test").failed(2, "does not load")
    policy.unlink()
    allow(account, "a.test").failed(2, "spawnctl init")


def test_it_does_not_work_in_a_sandbox(serve, account):
    broker = serve('[profiles.p]\nextends = "plain"\nmay_spawn = ["plain"]')
    own = account.write(account.project / "own.toml", "version = 1\n" + WORK)
    command = ("spawnctl", "allow", "--policy", str(own), "-p", "work", "a.test")
    broker.run("p", *command).failed(2, "inside a sandbox")
    broker.run("p", "env", "-u", "SPAWND_PROFILE", *command).failed(2, "inside a sandbox")
    assert hosts_of(own) == ["old.test"]
    account.run(*command).ok()


def test_only_brokers_of_the_edited_policy_are_reloaded(account):
    usual = account.write_policy(PLAIN + WORK)
    served = account.write("served/policy.toml", usual.read_text())
    broker = Broker(account, argv=("spawnd", "--policy", served))
    assert report(account, "allow", "--policy", usual, "-p", "work", "a.test")["reloaded"] == 0
    account.write(served, served.read_text() + "[profiles.new]\n")
    assert "earlier edits" in allow(account, "b.test").ok()
    assert broker.report("describe", "work")["network"]["allow"] == ["old.test", "b.test"]
    assert hosts_of(usual) == ["old.test", "a.test"]


def test_only_root_widens_a_system_brokers_profile(system):
    broker = system.serve(WORK + 'run_as = "builder"\n')
    broker.ctl("allow", "-p", "work", "a.test").failed(2)
    assert "Reloaded" in broker.called_by(system.owner).ctl("allow", "-p", "work", "b.test").ok()
    assert broker.report("describe", "work")["network"]["allow"] == ["old.test", "b.test"]


@pytest.mark.parametrize("running", [False, True])
def test_denials_are_merged_and_each_command_allows_its_host(account, running):
    internet = web.Internet(account.host, account.cleanup)
    internet.http("api.test")
    account.write_policy(PLAIN + web.profile("work", keys="""
        network.quiet = ["noise.test"]
        network.deny = ["never.test"]""") + '[profiles.few]\ncommands = [["true"]]')
    assert "nothing was refused" in account.run("spawnctl", "denials").ok()
    if running:
        Broker(account)
    obey = start_worker(account)
    for url in ("http://api.test/", "https://api.test/", "https://noise.test/",
                "https://never.test/", "https://db.test:5432/", "https://--json/"):
        assert obey(f"curl -fsS {url}")[0] != 0
    account.run("spawnctl", "run", "-p", "few", "id").failed(125)

    def denials(*flags):
        return {each["host"]: each for each in report(account, "denials", *flags)["denials"]}
    found = denials()
    assert list(found) == ["api.test", "noise.test", "never.test", "db.test:5432", "--json", None]
    assert found["api.test"]["count"] == 2 and found["noise.test"]["quiet"]
    assert found["never.test"]["command"] is None
    assert found["db.test:5432"]["command"] == "spawnctl allow -p work db.test:5432"
    assert found["--json"]["command"] == "spawnctl allow -p work -- --json"
    text = account.run("spawnctl", "denials").ok()
    for words in ("noise.test (quiet)", "spawnctl allow -p work api.test\n", "network.deny",
                  "profiles.few.commands"):
        assert words in text
    assert list(denials("-p", "few")) == [None] and denials("--since", "2999-01-01") == {}

    account.run(*shlex.split(found["api.test"]["command"])).ok()
    assert obey("curl -fsS http://api.test/")[0] != 0, "the name's address is not public"
    found = denials()
    assert found["api.test"]["allowed_now"]
    account.run(*shlex.split(found[web.ADDRESSES["api.test"]]["command"])).ok()
    assert obey("curl -fsS http://api.test/") == (0, "hello\n")


def test_a_denial_under_another_policy_names_that_policy(account):
    account.write_policy(WORK)
    other = account.write("it's/policy.toml", "version = 1\n" + WORK)
    told = account.run("spawnctl", "--policy", other, "run", "-p", "work", "curl", "http://a.test/")
    denial, = report(account, "denials")["denials"]
    assert denial["command"] in told.out
    account.sh(denial["command"]).ok()
    assert hosts_of(other) == ["old.test", "a.test"]


def test_the_shell_completes_presets_and_tools(account):
    account.write_policy(WORK)

    def choices(*words):
        return account.run("spawnctl", "__complete", "allow", *words).ok().split()[1:]
    assert choices("-p", "") == ["work"]
    assert choices("-p", "work", "a.test", "@g") == ["@go", "@github"]
    assert choices("--tool", "p") == ["pyenv", "pnpm"]
