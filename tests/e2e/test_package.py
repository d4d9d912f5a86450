"""spawnd works where it is installed, with the checkout out of reach.

dpkg installs into overlays that only the session's mount namespace has.
"""

import contextlib
import fcntl
import json
import os
import pathlib
import pwd
import re
import shutil
import subprocess

import pytest

from harness.account import canaries_in
from harness.broker import PLAIN, THREE_PROFILES, Broker, write_three_profiles
from harness.host import ANA, CHECKOUT, ROOT
from harness.waiting import PATIENCE

# In one process, which makes the package once.
pytestmark = [pytest.mark.isolated, pytest.mark.long, pytest.mark.xdist_group("package")]

# For a test that compiles spawnd, perhaps with an empty cache.
BUILD_TIME = 120 * PATIENCE
# Looked up before the session replaces /etc. What builds in the checkout must not leave root's
# files there.
OWNER = {entry.pw_uid: entry for entry in pwd.getpwall()}.get(CHECKOUT.stat().st_uid)
if OWNER is None or OWNER.pw_uid == os.geteuid():
    AS_OWNER = {}
else:
    AS_OWNER = {"user": OWNER.pw_uid, "group": OWNER.pw_gid,
                "env": {**os.environ, "HOME": OWNER.pw_dir}}

SHIPPED_PROFILE = pathlib.Path("/usr/share/spawnd/apparmor/spawnd-launcher")
ACTIVE_PROFILE = pathlib.Path("/etc/apparmor.d/spawnd-launcher")
PROGRAMS = {"bin/spawnd", "bin/spawnctl",
            "libexec/spawnd/spawnd-rpc",
            "libexec/spawnd/spawnd-policy",
            "libexec/spawnd/spawnd-launcher", "libexec/spawnd/spawnd-gate",
            "libexec/spawnd/spawnd-ssh", "libexec/spawnd/spawnd-git",
            "libexec/spawnd/spawnd-proxy", "libexec/spawnd/spawnd-connect",
            "libexec/spawnd/spawnd-probe",
            "libexec/spawnd/spawnd-init"}
MAN_PAGES = {"share/man/man1/spawnctl.1", "share/man/man5/spawnd-policy.5",
             "share/man/man8/spawnd.8"}
COMPLETIONS = {"bash": "share/bash-completion/completions/spawnctl",
               "fish": "share/fish/vendor_completions.d/spawnctl.fish",
               "zsh": "share/zsh/vendor-completions/_spawnctl"}
CONTENTS = {
    *PROGRAMS, *MAN_PAGES, *COMPLETIONS.values(),
    *(f"lib/systemd/{manager}/spawnd.{kind}"
      for manager in ("user", "system") for kind in ("socket", "service")),
    *(f"include/spawnd/{name}.h"
      for name in ("client", "unique_fd", "v1/broker.pb", "v1/broker.grpc.pb", "v1/channel.pb")),
    *(f"lib/spawnd/libspawnd_{name}.a" for name in ("client", "base", "proto")),
    "lib/cmake/spawnd/spawndConfig.cmake", "lib/cmake/spawnd/spawndConfigVersion.cmake",
    *(f"share/spawnd/proto/spawnd/v1/{name}.proto" for name in ("broker", "channel")),
    "share/spawnd/apparmor/spawnd-launcher", "share/doc/spawnd/README.md",
    *(f"share/doc/spawnd/docs/{page.name}" for page in CHECKOUT.glob("docs/*")),
    *(f"share/doc/spawnd/examples/{name}.toml"
      for name in ("backends", "ceiling", "coding-agent", "limits", "system")),
}


def output_of(*argv, **options):
    return subprocess.check_output(argv, text=True, **options)


def files_below(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


@contextlib.contextmanager
def mounted(*arguments):
    output_of("mount", *arguments)
    try:
        yield
    finally:
        output_of("umount", "--lazy", arguments[-1])


@contextlib.contextmanager
def checkout_covered():
    with mounted("-t", "tmpfs", "-o", "ro", "cover", CHECKOUT):
        assert not list(CHECKOUT.iterdir())
        yield


@contextlib.contextmanager
def build_directory():
    """Keeps pytest's other processes from building or installing there meanwhile."""
    with open(CHECKOUT / "build/CPackConfig.cmake") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield CHECKOUT / "build"


@pytest.fixture(scope="session")
def deb(host):
    with build_directory() as build:
        path, = output_of(CHECKOUT / "deploy/build-deb.sh", **AS_OWNER).splitlines()
        assert re.fullmatch(rf"{re.escape(str(build))}/spawnd_[\d.]+_\w+\.deb", path)
        return shutil.copy(path, host.scratch)


class Machine:
    """A disposable /usr, /etc and /var/lib, with stand-ins for whatever would reach further."""

    def __init__(self, root, deb):
        self.root, self.deb = root, deb
        layers = root.mkdir("layers")
        root.cleanup.enter_context(mounted("-t", "tmpfs", "layers", layers))
        for target in ("/usr", "/etc", "/var/lib"):
            upper, work = (root.mkdir(layers / kind / target[1:]) for kind in ("upper", "work"))
            options = f"lowerdir={target},upperdir={upper},workdir={work}"
            root.cleanup.enter_context(mounted("-t", "overlay", "-o", options, "overlay", target))
        # It names users that the session lacks.
        pathlib.Path("/var/lib/dpkg/statoverride").write_text("")
        self._calls = root.write("calls", "")
        for name in ("systemctl", "deb-systemd-invoke"):
            self.stand_in(name)
        root.write("stand-ins/aa-enabled", "#!/bin/sh\nexit 1\n", 0o755)
        # The machine may have spawnd installed.
        self.dpkg("--purge", "spawnd")

    def stand_in(self, name, code=0):
        script = f'#!/bin/sh\necho "{name} $*" >>{self._calls}\nexit {code}\n'
        self.root.write(f"stand-ins/{name}", script, 0o755)

    def _run(self, *argv):
        """Returns the calls to stand-ins."""
        self._calls.write_text("")
        path = f"{self.root.home}/stand-ins:/usr/sbin:/usr/bin:/sbin:/bin"
        self.root.run(*argv, env={"PATH": path}).ok()
        return self._calls.read_text().splitlines()

    def dpkg(self, *arguments):
        return self._run("dpkg", "--no-triggers", "--log=/dev/null", *arguments)

    def configure_after(self, old_version):
        return self._run("/var/lib/dpkg/info/spawnd.postinst", "configure", old_version)

    def install(self):
        return self.dpkg("--install", self.deb)


@pytest.fixture
def machine(account_of, deb):
    return Machine(account_of(ROOT), deb)


@pytest.fixture
def ana(machine, account_of):
    """An ordinary user of a machine that has the package, and no other copy on her PATH."""
    machine.install()
    account = account_of(ANA)
    account.env["PATH"] = "/usr/bin:/bin"
    return account


def assert_main_job(account):
    """With the spawnd on the account's PATH, each profile finds its own token and no other."""
    tokens = write_three_profiles(account)
    account.write_policy(THREE_PROFILES + PLAIN)
    search = f"cat /proc/self/environ /proc/[0-9]*/environ {account.config}/*.env || true"
    assert canaries_in(account.sh(search).out) > {*tokens.values(), account.ambient_token}
    broker = Broker(account)
    for profile, token in tokens.items():
        assert canaries_in(broker.sh(profile, search).ok()) == {token}
    return broker


def test_the_package_runs_the_main_job(ana):
    with checkout_covered():
        broker = assert_main_job(ana)
        assert os.readlink(f"/proc/{broker.process.pid}/exe") == "/usr/bin/spawnd"


def test_the_coding_agent_example_runs_its_children(ana):
    """That takes the installed spawnctl inside a sandbox, and the installed gate."""
    example = pathlib.Path("/usr/share/doc/spawnd/examples/coding-agent.toml").read_text()
    ana.write(ana.config / "policy.toml", example)
    ana.write_token("model.key", "{}\n")
    ana.mkdir(".ssh", 0o700)
    ana.sh("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_work; "
           "echo github.com $(cat ~/.ssh/id_work.pub) >~/.ssh/known_hosts")
    ana.start("ssh-agent", "-D", "-a", ana.home / ".ssh/agent.sock").output.expect("SSH_AUTH_SOCK")
    ana.init_repository()
    ana.sh("git init -q --bare remote.git; git remote add origin ./remote.git")
    with checkout_covered():
        broker = Broker(ana)
        env = broker.run("agent", "env").ok()
        assert "MODEL_API_KEY=spawnd-placeholder-" in env and not canaries_in(env)
        assert not canaries_in(broker.sh("agent", "spawnctl run -p test env").ok())
        broker.sh("agent", "spawnctl run -p push git push origin main").ok()
        for refspec in ("+HEAD~:main", ":release"):
            broker.sh("agent", f"spawnctl run -p push git push origin {refspec}").failed(
                125, "commands")
    assert ana.sh("git -C remote.git log --format=%s main").ok() == "first"


def share_compiler_cache(account):
    """Lets the account read what the checkout's build has cached. It only saves time."""
    cache = pathlib.Path(output_of("ccache", "--get-config", "cache_dir", **AS_OWNER).strip())
    if cache.is_dir():
        view = account.mkdir("ccache")
        account.cleanup.enter_context(mounted("--bind", "-o", "ro", cache, view))
        account.env.update(CCACHE_DIR=view, CCACHE_READONLY="1", CCACHE_NOSTATS="1",
                           CCACHE_TEMPDIR=account.env["TMPDIR"])
    # The locale and -Werror are part of the cache's keys.
    account.env.update({name: os.environ.get(name)
                        for name in ("LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES")})
    account.write("spawnd/build/CMakeCache.txt", "SPAWND_WERROR:BOOL=ON\n")


@pytest.mark.timeout(BUILD_TIME)
def test_a_clone_runs_the_main_job(account_of):
    root, ana = account_of(ROOT), account_of(ANA)
    # The files as they are now, committed or not.
    origin = ana.root / "origin.git"
    root.run("git", "init", "-q", "--bare", origin).ok()
    git = ["git", "--git-dir", origin, "--work-tree", CHECKOUT,
           "-c", "user.name=Ana", "-c", "user.email=a@a.invalid"]
    root.run(*git, "add", "--all").ok()
    root.run(*git, "commit", "-q", "-m", "spawnd").ok()
    root.run("chown", "-R", f"{ANA.uid}:{ANA.gid}", origin).ok()

    clone = ana.home / "spawnd"
    ana.env["PATH"] = f"{clone}/build/bin:/usr/bin:/bin"
    ana.run("git", "clone", "-q", f"file://{origin}", clone).ok()
    share_compiler_cache(ana)
    with checkout_covered():
        shown = ana.run(clone / "deploy/quickstart.sh", timeout=BUILD_TIME).ok()
        assert re.findall(r"(\w+) +sees SERVICE_TOKEN=(.*)", shown) == [
            ("work", "work-token"), ("personal", "personal-token")]
        broker = assert_main_job(ana)
        assert os.readlink(f"/proc/{broker.process.pid}/exe") == f"{clone}/build/bin/spawnd"


@pytest.mark.timeout(BUILD_TIME)
def test_a_separate_project_builds_against_the_installed_client(ana):
    with checkout_covered():
        ana.sh(f"cmake -S {ana.host.subjects}/consumer -B build -G Ninja; cmake --build build",
               timeout=BUILD_TIME).ok()
        token = write_three_profiles(ana)["a"]
        ana.write_policy(THREE_PROFILES + PLAIN)
        Broker(ana)
        for program in ("build/consumer", "build/grpc_consumer"):
            assert ana.run(program, "a", "printenv", "TOKEN").ok() == f"a\n{token}"
            assert "libgrpc++.so" in ana.run("ldd", program).ok()


def test_the_package_holds_what_it_should(deb, tmp_path):
    entries = [line.split() for line in output_of("dpkg-deb", "--contents", deb).splitlines()]
    assert {owner for _, owner, *_ in entries} == {"root/root"}
    modes = {path.removeprefix("./usr/"): mode for mode, *_, path in entries}
    assert {mode for path, mode in modes.items() if path.endswith("/")} == {"drwxr-xr-x"}
    assert {path: mode for path, mode in modes.items() if mode[0] != "d"} == {
        path: "-rwxr-xr-x" if path in PROGRAMS else "-rw-r--r--" for path in CONTENTS}

    output_of("dpkg-deb", "--extract", deb, tmp_path)
    for program in PROGRAMS:
        assert ", stripped" in output_of("file", tmp_path / "usr" / program)
    for field, expected in {"Depends": {"git", "libc6", "libssl3", "libsystemd0"},
                            "Built-Using": {"abseil", "grpc", "libseccomp", "protobuf"}}.items():
        relations = output_of("dpkg-deb", "--field", deb, field).split(",")
        assert {relation.split()[0] for relation in relations} >= expected


def test_any_prefix_and_destdir(deb, account_of):
    root, ana = account_of(ROOT), account_of(ANA)
    stage, prefix = root.mkdir("stage", 0o777), root.root / "my prefix"
    with build_directory() as build:
        output_of("env", f"DESTDIR={stage}", "cmake", "--install", build, "--prefix", prefix,
                  umask=0o022, **AS_OWNER)
    assert files_below(stage) == {f"{prefix}/{path}"[1:] for path in CONTENTS}
    shutil.move(f"{stage}{prefix}", prefix)
    output_of("chown", "-R", "0:0", prefix)

    for path in (*prefix.glob("lib/systemd/*/*"), *prefix.glob("share/spawnd/apparmor/*"),
                 *prefix.glob("share/man/*/*")):
        assert not re.search(r"/usr/\S*spawn", path.read_text()), path
    # It fails if a unit's program is not there.
    for manager in ("user", "system"):
        root.run("systemd-analyze", f"--{manager}", "verify", "--man=no",
                 prefix / f"lib/systemd/{manager}/spawnd.service").ok()
    ana.env["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    with checkout_covered():
        assert_main_job(ana)


def test_man_pages_render_and_keep_up_with_the_programs(ana):
    pages = {}
    for name in ("spawnctl", "spawnd", "spawnd-policy"):
        result = ana.run("man", "--warnings=w", name, env={"MANWIDTH": 80, "LANG": "C"})
        assert result.err == ""
        pages[name] = result.ok()
        documents = re.findall(r"/usr/share/doc/\S+", result.out)
        assert documents and all(map(os.path.exists, documents))
    flags = set(re.findall(r"^ +(--[\w-]+)", ana.run("spawnd", "--help").ok(), re.M))
    assert "--idle-exit" in flags
    assert {flag for flag in flags - {"--version"} if flag not in pages["spawnd"]} == set()


def test_completions_are_those_of_the_installed_spawnctl(ana):
    for shell, path in COMPLETIONS.items():
        script = ana.run("spawnctl", "completion", shell).ok()
        assert script and pathlib.Path("/usr", path).read_text().rstrip("\n") == script


@pytest.mark.parametrize("name, flags", [("coding-agent", []), ("limits", []), ("backends", []),
                                         ("system", ["--system"])])
def test_example_policies_pass_the_check(machine, ana, name, flags):
    """Where a policy belongs: under /usr, every sandbox would see it."""
    text = pathlib.Path(f"/usr/share/doc/spawnd/examples/{name}.toml").read_text()
    path = (machine.root.write("/etc/spawnd/example.toml", text, 0o644) if flags
            else ana.write(ana.config / "example.toml", text))
    try:
        ana.run("spawnctl", "policy", "check", *flags, path).ok()
    finally:
        path.unlink()


def test_removal_keeps_state(machine, ana):
    assert_main_job(ana).stop()
    kept = [machine.root.write(path, "kept") for path in (
        "/etc/spawnd/policy.toml", "/var/lib/spawnd/audit/log.jsonl", "/var/lib/spawnd/homes/file")]
    hers = files_below(ana.home)
    assert any("audit/" in path for path in hers)
    machine.dpkg("--purge", "spawnd")
    assert not [path for path in CONTENTS if os.path.exists(f"/usr/{path}")]
    assert [path.read_text() for path in kept] == ["kept"] * 3
    assert files_below(ana.home) == hers


def test_the_package_starts_nothing_and_leaves_nothing_running(machine, cleanup):
    assert machine.install() == machine.install() == machine.dpkg("--purge", "spawnd") == []

    # The sign that systemd runs, in the session's own /run.
    cleanup.enter_context(mounted("-t", "tmpfs", "run", "/run"))
    os.makedirs("/run/systemd/system")
    reload = "systemctl --system daemon-reload"
    assert machine.install() == [reload]
    assert not list(pathlib.Path("/etc/systemd").rglob("spawnd.*"))
    assert not [call for call in machine.install() if "restart" in call or "stop" in call]
    assert machine.dpkg("--remove", "spawnd") == [
        "deb-systemd-invoke stop spawnd.socket spawnd.service", reload]


@pytest.mark.parametrize("waiting, spawns, restarted", [
    (True, [], False), (False, [{"spawn_id": "1"}], False), (False, [], True)])
def test_an_upgrade_restarts_only_a_broker_that_cannot_give_way_and_has_no_work(
        machine, cleanup, waiting, spawns, restarted):
    machine.install()
    cleanup.enter_context(mounted("-t", "tmpfs", "run", "/run"))
    os.makedirs("/run/systemd/system")
    answer = json.dumps({"upgrade_waiting": waiting, "spawns": spawns})
    machine.root.write("stand-ins/spawnctl", f"#!/bin/sh\necho '{answer}'\n", 0o755)
    calls = machine.configure_after("0.1.0")
    assert ("deb-systemd-invoke try-restart spawnd.service" in calls) == restarted


def test_the_apparmor_profile_parses_as_far_as_this_parser_can_tell(machine):
    def parses(text):
        return machine.root.run("/sbin/apparmor_parser", "--skip-kernel-load", "--skip-cache",
                                stdin=text).code == 0
    machine.install()
    profile = SHIPPED_PROFILE.read_text()
    assert os.access(re.search(r'^profile \S+ "(.*)"', profile, re.M)[1], os.X_OK)

    knows_userns = parses("profile probe {\n  userns,\n}\n")
    assert ACTIVE_PROFILE.exists() == knows_userns
    if not knows_userns:
        profile, removed = re.subn(r"(?m)^(abi <abi/4\.0>|  userns),$", "", profile)
        assert removed == 2
    assert parses(profile)
    assert not parses(profile.replace("(unconfined)", "(unconfirmed)"))


@pytest.mark.parametrize("supported, enabled", [(True, True), (True, False), (False, True)])
def test_the_apparmor_profile_is_loaded_only_where_it_can_be(machine, supported, enabled):
    machine.stand_in("apparmor_parser", 0 if supported else 1)
    machine.stand_in("aa-enabled", 0 if enabled else 1)
    loaded = f"apparmor_parser --replace --skip-cache {ACTIVE_PROFILE}" in machine.install()
    assert (ACTIVE_PROFILE.exists(), loaded) == (supported, supported and enabled)
    unloaded = f"apparmor_parser --remove {ACTIVE_PROFILE}" in machine.dpkg("--remove", "spawnd")
    assert (ACTIVE_PROFILE.exists(), unloaded) == (False, loaded)


def test_an_administrators_own_apparmor_profile_is_left_alone(machine):
    machine.stand_in("apparmor_parser", 0)
    machine.stand_in("aa-enabled", 0)
    ACTIVE_PROFILE.parent.mkdir(exist_ok=True)
    ACTIVE_PROFILE.write_text("# edited\n")
    machine.install()
    machine.dpkg("--remove", "spawnd")
    assert ACTIVE_PROFILE.read_text() == "# edited\n"
