"""Hosts that are set up in unusual ways."""

import os
import pathlib
import shutil

import pytest

from harness.broker import PLAIN, Broker
from harness.host import ROOT, User

pytestmark = pytest.mark.also("root")

HOST_NETWORK = '[profiles.host]\nnetwork.mode = "host"\n'


@pytest.fixture
def put(host, cleanup):
    """put(PATH, TEXT) and put(PATH, to=TARGET) change the session's own /etc and /run."""
    assert host.isolated

    def make_directory(path):
        if not path.exists():
            make_directory(path.parent)
            path.mkdir()
            path.chmod(0o755)
            cleanup.callback(shutil.rmtree, path)

    def change(name, text="", to=None, mode=0o644):
        path = pathlib.Path(name)
        make_directory(path.parent)
        assert path.parent.resolve().parts[1] in ("etc", "run")
        if os.path.lexists(path):
            cleanup.callback(path.rename(f"{path}.saved").rename, path)
        if to:
            path.symlink_to(to)
        else:
            path.write_text(text)
            path.chmod(mode)
        cleanup.callback(path.unlink)
    return change


@pytest.mark.isolated
@pytest.mark.parametrize("target, links", [
    ("/run/net/{}", {}),
    ("../run/net/{}", {}),
    ("/etc/static/{}", {"/etc/static": "/run/net"}),
    ("/run/current/{}", {"/run/current": "net"}),
], ids=["absolute", "relative", "through-etc", "through-run"])
def test_files_in_etc_that_are_links_into_run(put, serve, target, links):
    put("/run/net/resolv.conf", "nameserver 127.0.0.53\n")
    put("/run/net/hosts", "127.0.0.1 localhost\n127.0.0.9 printer\n")
    put("/run/net/localtime")
    shutil.copy("/usr/share/zoneinfo/Asia/Tokyo", "/run/net/localtime")
    put("/run/net/neighbour")
    for name in ("resolv.conf", "hosts", "localtime"):
        put(f"/etc/{name}", to=target.format(name))
    for name, to in links.items():
        put(name, to=to)
    broker = serve(HOST_NETWORK)
    script = "cat /etc/resolv.conf; getent hosts printer; date +%Z; find /run -name neighbour"
    assert broker.sh("host", script).ok().split() == [
        "nameserver", "127.0.0.53", "127.0.0.9", "printer", "JST"]
    assert broker.sh("plain", "getent hosts localhost >&2; ! getent hosts printer").ok() == ""


@pytest.mark.isolated
@pytest.mark.parametrize("target", ["/run/absent", "/dev/null", "/proc/net/dev"])
def test_a_link_in_etc_that_leads_to_no_ordinary_file_stops_no_spawn(put, serve, target):
    for name in ("resolv.conf", "hosts", "localtime"):
        put(f"/etc/{name}", to=target)
    broker = serve(HOST_NETWORK)
    broker.run("host", "true").ok()
    broker.assert_serving()


@pytest.mark.isolated
def test_ssh_accepts_the_files_that_its_configuration_includes(put, broker):
    put("/etc/ssh/ssh_config", "Include ssh_config.d/*.conf\n include = \"site.conf\" /absent/*\n")
    put("/etc/ssh/ssh_config.d/a.conf", "User alice\nInclude /etc/crypto/ssh.conf # policy\n")
    put("/etc/ssh/ssh_config.d/b.conf", to="/etc/vendor/b.conf")
    put("/etc/ssh/ssh_config.d/private.conf", "HostName private.invalid\n", mode=0o600)
    put("/etc/vendor/b.conf", "Port 2222\n")
    put("/etc/crypto/ssh.conf", to="../vendor/crypto.txt")
    put("/etc/vendor/crypto.txt", "Ciphers aes256-ctr\n")
    put("/etc/ssh/site.conf", "RevokedHostKeys /etc/ssh/revoked\n")
    put("/etc/ssh/revoked")
    lines = broker.sh("plain", "cat /etc/ssh/revoked; ssh -G demo.invalid").ok().splitlines()
    assert {"user alice", "port 2222", "ciphers aes256-ctr", "hostname demo.invalid",
            "revokedhostkeys /etc/ssh/revoked"} <= set(lines)


@pytest.mark.isolated
def test_no_copy_shows_what_is_hidden_or_closed_to_other_users(put, serve):
    put("/etc/ssh/ssh_config", "Include ssh_config.d/*\n")
    put("/etc/ssh/ssh_config.d/hidden", "hidden\n")
    put("/etc/ssh/ssh_config.d/linked", to="/etc/closed/file")
    put("/etc/closed/file", "closed\n")
    broker = serve('[profiles.p]\nfilesystem.hide = ["/etc/ssh/ssh_config.d/hidden"]')
    script = "cat /etc/ssh/ssh_config.d/* || true"
    assert broker.sh("plain", script).ok().split() == ["hidden", "closed"]
    os.chmod("/etc/closed", 0o700)
    assert broker.sh("p", script).ok() == ""


@pytest.mark.isolated
def test_a_user_who_is_not_in_passwd_has_a_name_and_a_home(account_of):
    account = account_of(User("stranger", 61099, 61099))
    account.run("id", "-un").failed(1)
    account.write_policy(PLAIN)
    script = "id -un; id -gn; getent passwd $(id -u) | cut -d: -f6; echo $USER $HOME"
    assert Broker(account).sh("plain", script).ok().split() == [
        "worker", "worker", "/home/plain", "worker", "/home/plain"]


@pytest.mark.isolated
def test_supplementary_groups_give_access_and_have_names(put, account, account_of):
    user = account.user
    put("/etc/group", pathlib.Path("/etc/group").read_text() + f"team:x:61050:{user.name}\n")
    shared = account.project / "shared"
    shared.write_text("readable\n")
    shared.chmod(0o040)
    os.chown(shared, 61098, 61050)
    result = account_of(ROOT).run(
        "setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--groups=61050",
        "spawnctl", "run", "--", "sh", "-ec", "cat shared; groups | wc -w; id -Gn $USER",
        env=account.env, cwd=account.project)
    assert (result.ok(), result.err) == (f"readable\n2\n{user.name} team", "")


@pytest.mark.parametrize("name", ["two words", "é:,\\#'\"", "line\nbreak", "latin\udce9"],
                         ids=["space", "punctuation", "newline", "not-utf-8"])
def test_a_workspace_with_an_odd_name(serve, account, name):
    project = account.mkdir(f"src/{name}")
    account.init_repository(project)
    account.write(project / ".env", "hidden")
    broker = serve('[profiles.p]\nextends = "plain"\nworkspace.hide = [".env"]')
    script = 'git commit -q --allow-empty -m second; cat .env; pwd; printenv PWD'
    assert broker.sh("p", script, cwd=project).ok() == f"{project}\n{project}"
    assert broker.run("p", "pwd", flags=["-C", project]).ok() == str(project)
    assert len(broker.audit("spawn")) == 2


def after_mounts(account, mounts, script):
    """Runs `script` with no capabilities, in a mount namespace that `mounts` has changed."""
    return account.run(
        "unshare", "--map-current-user", "--keep-caps", "--mount", "sh", "-ec",
        f'{mounts}; exec setpriv --inh-caps=-all --ambient-caps=-all sh -ec "$0"', script)


def test_a_profile_named_like_the_users_home(account):
    account.write_policy('[profiles.ana]\nworkspace.roots = ["~/src"]')
    account.write("notes", "private")
    # The programs are copied first, in case they lie in the real /home.
    account.run("cp", *account.host.programs.values(), account.mkdir(account.root / "bin")).ok()
    result = after_mounts(
        account, f"mount -t tmpfs -o mode=755 home /home; mkdir /home/ana; "
        f"mount --bind {account.home} /home/ana", f"""
        export HOME=/home/ana PATH={account.root}/bin:$PATH; unset XDG_CONFIG_HOME XDG_STATE_HOME
        cd ~/src/project; run="spawnctl --policy $HOME/.config/spawnd/policy.toml run -p ana --"
        $run sh -c 'echo kept >~/file; touch made'; $run sh -c 'pwd; cat ~/file; ls ~'""")
    assert result.ok().split() == ["/home/ana/src/project", "kept", "file", "src"]
    assert (account.project / "made").exists() and not (account.home / "file").exists()


def test_nothing_runs_where_proc_is_partly_covered(account):
    script = "spawnctl run -- touch ran"
    after_mounts(account, "mount --bind /dev/null /proc/uptime", script).failed(
        125, "/proc", "covered", "systempaths=unconfined")
    assert not (account.project / "ran").exists()
    after_mounts(account, "true", script).ok()


def test_nothing_runs_where_a_namespace_has_no_capabilities(account):
    """A filter stands in for a container's profile, or for AppArmor."""
    account.run("gcc", "-o", "forbid", account.host.subjects / "forbid.c", "-lseccomp").ok()
    argv = ["spawnctl", "run", "--", "touch", "ran"]
    for call, words in {"clone": ["user namespace", "AppArmor"],
                        "unshare": ["cannot create the sandbox's", "AppArmor"],
                        "mount": ["mounts private"], "fsopen": ["tmpfs"],
                        "move_mount": ["attach"], "pivot_root": ["new root"]}.items():
        account.run("./forbid", call, *argv).failed(125, *words)
        assert not (account.project / "ran").exists()
    account.run("./forbid", "acct", *argv).ok()
