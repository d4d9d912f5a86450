"""The Python package's Shell, on each backend and in both kinds of shell."""

import shutil

import pytest

from harness.once import all_as_user  # noqa: F401

from test_backends import Places
from test_python import python

SHELL = """
shell = spawnd.Shell("p", sandbox="box", text=True)
def sh(script, code=0, **options):
    result = shell.run(script, capture_output=True, **options)
    assert result.returncode == code, result
    return result.stdout
"""


@pytest.mark.parametrize("kind", ["local", "dash", "container", "ssh"])
def test_state_lasts_but_holds_no_token(account, kind):
    places = Places(account)
    profile = places.profile("p", kind).replace('"TOKEN"]', '"TOKEN", "KEY_*"]')
    if kind == "dash":
        tools = account.mkdir("tools")
        for name in ("cat", "mkdir", "rmdir", "printenv", "sleep"):
            shutil.copy(shutil.which(name), tools)
        profile = profile.replace("] }", f'], set.PATH = "{tools}" }}')
        profile += f'filesystem.read = ["{tools}"]\n'
    places.serve(profile)
    python(account, f"env_file, bash = {str(account.config / 'a.env')!r}, {kind != 'dash'}\n" + r"""
assert bool(sh('echo "$BASH_VERSION"').strip()) == bash
value = "a'b\n\"$c `d` \\ \n\n"
sh('mkdir "$HOME/a b"; cd "$HOME/a b"; export MINE="$(cat; echo .)" GONE=1 KEY_X=1', input=value)
sh("unset GONE LOGNAME; export A=1; exit 3", 3)
sh("set -eu; IFS=A; export B=2; false; export B=3", 1)
sh("trap 'echo bye' EXIT; export C=3")
assert sh("printenv MINE") == value + ".\n" and sh("pwd").endswith("/a b\n")
assert sh("echo $A$B$C ${GONE-no} ${LOGNAME-no} ${KEY_X-no} $#") == "123 no no no 0\n"

old = sh("echo $TOKEN; SPAWND_MANAGED=").strip()
state = sh('cat "$_spawnd_dir"/*')
assert old.startswith("canary-") and "MINE" in state and "canary-" not in state
open(env_file, "w").write("TOKEN=rotated\n")
assert sh("echo $TOKEN $A") == "rotated 1\n"
open(env_file, "w").write("")
sh("echo _spawnd_export TOKEN stale >>$_spawnd_dir/state; exec printenv A")
assert sh("echo ${TOKEN-gone} $A") == "gone 1\n"

value = "'" * 39000 + "\1\xe9 *'"
sh('export MINE="$(cat)"', input=value)
for last in ("true", "exit 3"):
    result = shell.run(f'cd /; export A=2 BIG="$(cat)"; {last}', input="x" * 140000, stderr=PIPE)
    assert result.returncode == 125 and "128 KiB" in result.stderr, result
assert sh("printenv MINE A") == value + "\n1\n"
sh('export B="$MINE" C="$MINE" D="$MINE"')
assert sh("printenv D; unset B C D MINE") == value + "\n"

sh('rmdir "$PWD"')
assert sh("echo ran", 125) == "" and sh("echo ran") == "ran\n"
with raises(subprocess.TimeoutExpired):
    sh("export A=half; sleep infinity", timeout=0.2)
assert sh("sleep infinity & echo $A") == "1\n"
directory = sh("echo $_spawnd_dir").strip()
shell.close()
assert not os.path.exists(directory) and not spawnd.Client().list().sandboxes
""", SHELL)


def test_changing_directory_keeps_the_workspace(account, broker):
    account.mkdir("src/other")
    python(account, r"""
        async def main():
            project = os.getcwd()
            first = spawnd.Shell("plain", sandbox="box")
            async with aio.Shell("plain", sandbox="box", text=True) as shell:
                await shell.run("mkdir sub; cd sub; git init -q; export A=1", check=True)
                os.chdir("../other")
                result = await shell.run("echo $PWD $A", capture_output=True)
                assert result.stdout == f"{project}/sub 1\n" and result.started.workspace == project
                assert first.run("echo $A", stdout=PIPE).stdout == b"1\n"
            assert first.run("echo $A", stdout=PIPE).stdout == b"\n"
        asyncio.run(main())
    """)


@pytest.mark.parametrize("twin", ["sync", "aio"])
def test_no_script_runs_once_the_state_is_lost(account, broker, twin):
    other = account.mkdir("src/other")
    python(account, f"twin, other = {twin!r}, {str(other)!r}\n" + r"""
Shell, done = (aio.Shell, asyncio.run) if twin == "aio" else (spawnd.Shell, lambda result: result)
shell = Shell("plain", sandbox="box", text=True, capture_output=True)
def sh(script, **options):
    return done(shell.run(script, **options))
def goes_on_afresh(**options):
    assert not os.path.exists("ran")
    shell.reset()
    assert sh("echo $PWD $A; cd /usr; export A=1", **options).stdout == os.getcwd() + "\n"
    assert sh("echo $PWD $A").stdout == "/usr 1\n"
goes_on_afresh()
goes_on_afresh()
resumed = Shell("plain", sandbox="box", sandbox_id=shell.sandbox_id, stdout=PIPE)
assert done(resumed.run("echo $A")).stdout == b"1\n"

for remove in ("rm -rf /tmp/*", "rm /tmp/*/*"):
    run(remove, shell=True, sandbox="box", check=True)
    for _ in range(2):
        result = sh("touch ran")
        assert result.returncode == 125 and "reset()" in result.stderr
    goes_on_afresh()
sh("rm -rf /tmp/*", check=True)
assert sh("touch ran").returncode == 125
goes_on_afresh()

spawnd.Client().stop("plain", "box")
with raises(spawnd.SandboxChanged):
    sh("touch ran")
goes_on_afresh()

serve = "sleep 600 >/dev/null 2>&1 &"
sh(serve)
with raises(spawnd.SandboxBusy):
    run(serve, shell=True, sandbox="box", cwd=other)
run(serve, shell=True, sandbox="box", cwd=other, replace=True)
with raises(spawnd.SandboxChanged) as caught:
    sh("touch ran", replace=True)
assert "reset()" in str(caught.error)
goes_on_afresh(replace=True)

spawnd.Client().stop("plain", "box")
done(shell.close())
assert not spawnd.Client().list().sandboxes
""")


def test_a_shells_options_are_defaults_and_close_removes_the_state_from_anywhere(account):
    places = Places(account)
    places.serve(places.profile("p", "ssh"))
    python(account, """
        with spawnd.Shell("p", capture_output=True, check=True, timeout=60, text=True) as shell:
            with raises(subprocess.CalledProcessError):
                shell.run("false")
            assert shell.run("false", check=False).returncode == 1
            state = shell.run('mkdir ~/d; cd ~/d; rmdir ~/d; printf %s "$_spawnd_dir"').stdout
            assert os.path.exists(state)
        assert not os.path.exists(state)
    """)


def test_closing_a_stale_shell_leaves_its_successor_alone(broker, account):
    python(account, """
        stale = spawnd.Shell("plain", sandbox="box")
        stale.run("true")
        spawnd.Client().stop("plain", "box")
        with spawnd.Shell("plain", sandbox="box") as successor:
            successor.run("export KEPT=1")
            stale.close()
            assert successor.run('test "$KEPT"').returncode == 0
        assert not spawnd.Client().list().sandboxes
    """)
