"""Login shells, virtual environments, links, devices, pids and FIFOs work as they do outside."""

import os
import pathlib
import stat
import subprocess

import pytest

from harness.account import canaries_in, canary
from harness.host import CHECKOUT
from harness.repository import Shell, await_notice, notices
from harness.waiting import PATIENCE

P = '[profiles.p]\nextends = "plain"\n'


def mount(account, *arguments):
    """In the tests' own mount namespace."""
    subprocess.run(["mount", *arguments], check=True)
    account.cleanup.callback(subprocess.run, ["umount", "--lazy", arguments[-1]], check=True)


@pytest.mark.also("root")
@pytest.mark.parametrize("keys", [
    'env.path = ["{bin}"]', 'filesystem.read = ["{bin}"]\nenv.set.PATH = "{bin}:/usr/bin"'],
    ids=["path", "set"])
def test_a_login_shell_keeps_the_profiles_path(serve, account, keys):
    for name in ("mine", "uname"):
        tool = account.write(f"my tools/{name}", "#!/bin/sh\necho mine\n", 0o755)
    broker = serve(P + keys.format(bin=tool.parent))
    for shell in ("bash", "sh"):
        *outputs, path = broker.run("p", shell, "-lc", 'mine; uname; echo "$PATH"').ok().split("\n")
        assert outputs == ["mine", "mine"]
        system = broker.run("plain", shell, "-lc", "echo $PATH").ok().split(":")
        assert sorted(path.split(":")) == sorted({str(tool.parent), *path.split(":"), *system})


@pytest.fixture
def uv(account):
    """Real uv, a Python where uv keeps those that it manages, and a project that uses both."""
    prefix = CHECKOUT / ".cache/toolchains"
    if not (prefix / "bin/uv").exists():
        pytest.skip("NO UV: put micromamba on PATH, and run tests/run.sh")
    # The user may be unable to read the checkout.
    mount(account, "--bind", "-o", "ro", prefix, account.mkdir("uv"))
    system = pathlib.Path("/usr/bin/python3").resolve()
    managed = account.write(".local/share/uv/python/3/bin/python3", system.read_bytes(), 0o755)
    account.write(account.project / "pyproject.toml",
                  '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3"\n')
    account.env.update(UV_OFFLINE="1", PATH=f"{account.env['PATH']}:{account.home}/uv/bin")
    account.sh(f"uv venv -q -p {managed}; echo mine >.venv/work").ok()
    return P + """env = { path = ["~/uv/bin"], set.UV_OFFLINE = "1" }
        filesystem.read = ["~/uv"]
        [profiles.granted]
        extends = "p"
        filesystem.read = ["...", "~/.local/share/uv/python"]"""


@pytest.mark.isolated
def test_uv_does_not_delete_a_venv_whose_python_is_not_granted(serve, account, uv):
    broker = serve(uv)
    argv = ["uv", "run", "python", "-c", "print(open('.venv/work').read())"]
    for _ in range(2):
        broker.run("p", *argv).failed(None, "`spawnctl allow -p p --tool uv`")
    assert len(notices(broker, "NEEDS_GRANT")) == 1
    result = broker.run("granted", *argv)
    assert result.ok() == "mine" and "spawn" not in result.err
    # The control: what uv does where it may.
    account.sh("mv ~/.local/share/uv/python ~/gone; uv run true").ok()
    assert not (account.project / ".venv/work").exists()


def test_a_venv_anywhere_in_the_workspace_is_kept_even_if_it_comes_later(serve, account):
    def make(name, python):
        account.sh(f"mkdir -p {name}/bin; cd {name}; ln -s python3 bin/python; "
                   f"ln -s {python} bin/python3; touch pyvenv.cfg").ok()
    make("system", "/usr/bin/python3")
    make("workers", "/home/plain/python/bin/python3")
    broker = serve()
    worker = Shell(broker, "plain")
    make("api/deep/env", account.home / "python/bin/python3")
    notice, = await_notice(broker, "NEEDS_GRANT")
    assert f'add "{account.home}/python" to filesystem.read' in notice["message"]
    worker.until("! test -w api/deep/env")
    worker.ok("rm -r system workers")


def test_giving_a_file_away_fails_as_it_does_outside(serve, account):
    script = "touch f; chown $(id -u) f; chown root f 2>&1 || chown -h nobody f 2>&1"
    script += " || python3 -c 'import os; os.setreuid(65534, 65534)' 2>&1"
    assert serve().sh("plain", script).failed(1).out == account.sh(script).out != ""


def test_made_up_venvs_cost_few_mounts(serve, account):
    nested = ["/".join("n" * depth) for depth in range(1, 10)]
    for name in *nested, *(f"e{number}" for number in range(200)):
        account.symlink(account.mkdir(account.project / name / "bin") / "python", "/absent/python")
        account.write(account.project / name / "pyvenv.cfg", "")
    mounts = serve().run("plain", "cat", "/proc/self/mountinfo").ok()
    points = [line.split()[4] for line in mounts.splitlines()]
    inner, flat = (sum(point.startswith(f"{account.project}/{first}") for point in points)
                   for first in "ne")
    assert 0 < inner < len(nested) and 0 < flat < 200


@pytest.mark.isolated
def test_the_hosts_usual_links_lead_to_what_is_granted(serve, account):
    assert os.path.realpath("/var/run") == "/run"
    mount(account, "-t", "tmpfs", "-o", "mode=755", "run", "/run")
    account.write("/run/db/f", "db")
    account.symlink("/run/moved", account.write("disk/f", "moved").parent)
    account.write("/run/other/f", canary())
    broker = serve(P + 'filesystem.read = ["/run/db", "/var/run/moved"]')
    assert broker.sh("p", "cat /var/run/db/f /var/run/moved/f").ok() == "dbmoved"
    broker.run("p", "cat", "/var/run/other/f").failed(1, "No such file")


def test_a_home_that_is_a_link_has_the_project_by_its_usual_path(account):
    account.write(account.project / "f", "found")
    account.write("beside", canary())
    link = account.symlink(account.mkdir(account.root / "homes") / "ana", account.home)
    # The built-in profile, whose root does not mention the home.
    run = ["spawnctl", "run", "--", "cat"]
    assert account.run(*run, link / "src/project/f", env={"HOME": link}).ok() == "found"
    account.run(*run, link / "beside", env={"HOME": link}).failed(1, "No such file")


def test_a_write_grant_of_one_file_fails_the_check_which_names_its_directory(serve, account):
    file = account.write("tool/settings", "old")
    save = ["sh", "-c", f"echo new >{file}.new; mv {file}.new {file}"]
    account.write_policy(f'[profiles.p]\nfilesystem.write = ["{file}"]')
    result = account.run("spawnctl", "policy", "check").failed(1)
    assert f"Grant its directory, {file.parent}," in " ".join(result.out.split())
    serve(P + f'filesystem.write = ["{file.parent}"]').run("p", *save).ok()
    account.run("spawnctl", "policy", "check").ok()
    assert file.read_text() == "new\n"


@pytest.mark.isolated
def test_a_write_grant_gives_a_device_and_a_read_grant_its_entries_in_sys(serve, account):
    # A stand-in for a GPU, with the numbers of /dev/zero.
    mount(account, "-t", "tmpfs", "-o", "mode=755", "devices", "/dev/shm")
    node = account.mkdir("/dev/shm/dri") / "renderD128"
    os.mknod(node, stat.S_IFCHR, os.makedev(1, 5))
    node.chmod(0o666)
    grant = '{ from = "/dev/shm/dri", to = "/dev/dri" }'
    broker = serve(P + f"""filesystem.write = [{grant}]
        filesystem.read = ["/sys/dev/char", "/sys/devices"]
        [profiles.reads]
        filesystem.read = [{grant}]""")
    use = "exec 3<>/dev/dri/renderD128; head -c 3 <&3 | wc -c"
    assert broker.sh("p", use + "; cat /sys/dev/char/1:5/dev").ok() == "3\n1:5"
    broker.sh("reads", use).failed(2, "denied")


@pytest.mark.also("root", "system")
def test_two_commands_have_different_pids(site):
    broker = site.serve("")
    flags = [[], [], [], ["--sandbox", "a"], ["--sandbox", "b"]]
    pids = [broker.sh("plain", "echo $$", flags=each).ok() for each in flags]
    assert len(set(pids)) == len(pids)


# Serves a FIFO again and again, in two pieces, as a password manager does.
SERVER = """
import sys, time
first, second = sys.stdin.buffer.read().split(b"|")
while True:
    try:
        with open(sys.argv[1], "wb", buffering=0) as fifo:
            fifo.write(first)
            time.sleep(0.02)
            fifo.write(second + b"\\n")
    except BrokenPipeError:
        pass
    time.sleep(0.05)
"""


def test_an_env_file_may_be_a_fifo(serve, account):
    token = canary()
    broker = serve(P + 'env = { files = ["~/vault.env"], allow = ["TOKEN"] }')
    account.sh("mkfifo -m 600 ~/vault.env").ok()
    account.run("spawnctl", "policy", "check").ok()
    assert broker.refusal("p", flags=["--start-timeout", "200ms"]) == "START_TIMEOUT"

    callers = [account.start(*broker.run_argv("p", "printenv", "TOKEN")) for _ in range(3)]
    server = account.start("python3", "-c", SERVER, account.home / "vault.env")
    server.stdin.write(f"TOKEN={token[:9]}|{token[9:]}".encode())
    server.stdin.close()
    assert [caller.output.rest() for caller in callers] == [token + "\n"] * 3
    server.kill()
    server.wait(PATIENCE)

    account.start("sh", "-c", "exec yes A=1 >~/vault.env")
    assert broker.refusal("p", "1 MiB") == "LIMIT_EXCEEDED"


def test_a_secrets_file_may_not_be_a_fifo(serve, account):
    account.sh("mkfifo -m 600 ~/key").ok()
    broker = serve(P + 'secrets.KEY.file = "~/key"')
    broker.assert_refuses("p", "SOURCE_UNAVAILABLE", "regular file")


def test_a_fifo_with_an_env_files_name_is_hidden(serve, account):
    account.sh("mkfifo .env").ok()
    broker = serve(P + 'workspace.show = [".env"]')
    account.start("sh", "-c", 'exec tee .env >/dev/null <<END\n$TOKEN\nEND')
    assert broker.run("plain", "cat", ".env").ok() == ""
    assert canaries_in(broker.run("p", "cat", ".env").ok())
