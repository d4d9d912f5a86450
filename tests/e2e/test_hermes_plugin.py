"""The Hermes plugin, installed from its wheel, on a stand-in for Hermes (subjects/hermes)."""

import functools
import os
import shutil
import subprocess
import textwrap

import pytest

from harness import wheel
from harness.account import canary
from harness.engine import Engine
from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from harness.remote import Remote
from harness.waiting import PATIENCE

# What Hermes does: it loads the entry point, and its tools call `execute`.
PRELUDE = f"PATIENCE = {int(PATIENCE)}" + r'''
import concurrent.futures, contextlib, contextvars, gc, importlib.metadata, os, pathlib, secrets
import signal, subprocess, sys, threading, time, types
import spawnd
from hermes_cli.profiles import routed
from tools.environments import base
from tools.interrupt import interrupted

found = []
context = types.SimpleNamespace(register_terminal_environment_provider=found.append)
importlib.metadata.entry_points(group="hermes_agent.plugins")["spawnd"].load().register(context)
provider, = found
client = spawnd.Client()
CONFIG = pathlib.Path.home() / ".config/spawnd"

def create(profile, cwd="/root", task="session:a/b"):
    routed.set(profile)
    return provider.create_environment(cwd=cwd, timeout=PATIENCE, task_id=task, image=None)

def terminal(env, command, **options):
    """The model's tool."""
    return env.execute(command, bounded_capture=True, **options)

def out(env, command, **options):
    """A file tool."""
    result = env.execute(command, **options)
    assert result["returncode"] == 0, result
    return result["output"].removesuffix("\n")

def write(name, text):
    (CONFIG / "draft").write_text(text)
    (CONFIG / "draft").rename(CONFIG / name)

def rotate(profile, variable="TOKEN"):
    token = "canary-" + secrets.token_hex(16)
    write(f"{profile}.env", f"{variable}={token}\n")
    return token

def edit(old, new):
    text = (CONFIG / "policy.toml").read_text()
    assert old in text
    write("policy.toml", text.replace(old, new))
    client.reload()

def fails(kind, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind}")

def until(condition):
    while not condition():
        time.sleep(0.01)
'''


@functools.cache
def installed(host):
    """Returns the directory with the plugin and the stand-in."""
    work = host.scratch / "hermes-wheel"
    ignore = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    shutil.copytree(CHECKOUT / "client/hermes", work / "source", ignore=ignore)
    shutil.copytree(CHECKOUT / "tests/e2e/subjects/hermes", work / "site", ignore=ignore)
    # pip builds the wheel, and installs that.
    subprocess.run(["/usr/bin/python3", "-m", "pip", "--isolated", "--quiet", "--no-cache-dir",
                    "--disable-pip-version-check", "install", "--no-index", "--no-deps",
                    "--no-build-isolation", "--root-user-action=ignore", "--target", work / "site",
                    work / "source"], check=True, umask=0o022)
    subprocess.run(["chmod", "-R", "a+rX", work], check=True)
    assert (work / "site/spawnd_hermes-0.1.0.dist-info/WHEEL").exists()
    return work / "site"


def hermes(account, source, patience=2 * PATIENCE, code=0, **values):
    path = os.pathsep.join(map(str, [wheel.installed(account.host), installed(account.host)]))
    names = "".join(f"{name} = {value!r}\n" for name, value in values.items())
    result = account.run("/usr/bin/python3", "-c", PRELUDE + names + textwrap.dedent(source),
                         env={"PYTHONPATH": path, "SPAWND_SOCKET": account.socket},
                         timeout=patience)
    assert result.code == code and "Traceback" not in result.err, result.err
    return result


def profile(name, more='extends = "plain"', allow="TOKEN"):
    return f'[profiles.{name}]\nenv.files = ["{name}.env"]\nenv.allow = ["{allow}"]\n{more}\n'


@pytest.mark.long
@pytest.mark.isolated
def test_a_thousand_interleaved_commands_each_run_where_they_should(account, serve):
    remote, engine = Remote(account), Engine(account)
    tokens = {name: account.write_token(f"{name}.env") for name in ("far", "near", "box")}
    account.write_token("bare.env", "OTHER={}\n")
    account.write(remote.home / "on-remote", "")
    broker = serve(profile("far", f"backend = {remote.backend}") + profile("near") +
                   profile("box", f"backend = {engine.backend}") + profile("bare"), env=engine.env)
    hermes(account, r'''
        assert os.environ["TOKEN"]  # Hermes's own, which no command may get.
        places = {"far": "ssh", "near": "local", "box": "container", "bare": "local"}
        envs = {name: create(name) for name in places}
        issued = {name: [tokens.get(name, "none")] for name in places}
        LOOK = """if [ -e /etc/in-container ]; then p=container; elif [ -e ~/on-remote ]; then p=ssh
                  elif [ "$HOME" = /home/$SPAWND_PROFILE ]; then p=local; else p=host; fi
                  echo $p $SPAWND_PROFILE ${TOKEN-none} $MINE"""

        def check(name, for_model=False, rotating=False):
            routed.set(name)
            before = len(issued[name]) - 1
            seen = out(envs[name], LOOK, bounded_capture=for_model)
            possible = issued[name][max(before - 1, 0) if rotating else before:]
            assert seen in [f"{places[name]} {name} {token} {name}" for token in possible], seen

        def renew(name, variable="TOKEN"):
            token = "canary-" + secrets.token_hex(16)
            issued[name].append(token if variable == "TOKEN" else "none")
            write(f"{name}.env", f"{variable}={token}\n")

        for name, env in envs.items():
            routed.set(name)
            out(env, f"export MINE={name}")
            assert targets[name] in provider.env_description
            assert f"commands run in {provider.env_description}." in terminal(env, ":")["output"]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            for _ in range(4):
                batch = [pool.submit(check, list(places)[i % 4], i % 8 < 4, True)
                         for i in range(250)]
                batch[100].result()
                for name in tokens:  # While other commands are starting and saving their snapshots.
                    renew(name)
                    check(name)
                for future in batch:
                    future.result()
                for name in places:
                    check(name)
        for name in tokens:
            renew(name, "OTHER")
            check(name)
        for name, env in envs.items():
            routed.set(name)
            snapshot = out(env, f"cat {env._snapshot_path}")
            assert "MINE" in snapshot and "canary" not in snapshot
        assert os.path.exists(envs["far"]._snapshot_path)
        for env in envs.values():
            env.cleanup()
        assert not os.path.exists(envs["far"]._snapshot_path) and not client.list().sandboxes
        ''', patience=20 * PATIENCE, tokens=tokens,
           targets={"far": remote.target, "box": engine.image, "near": "local", "bare": "local"})
    looks = [record for record in broker.audit("spawn") if "in-container" in record["argv"][-1]]
    assert len(looks) >= 1000
    assert {(record["profile"], record["backend"]) for record in looks} == {
        ("far", "ssh"), ("near", "local"), ("box", "container"), ("bare", "local")}


def test_the_obvious_backend_brings_a_stale_token_back(account, broker, tokens):
    """The control: the stand-in's snapshot does what Hermes's does."""
    hermes(account, '''
        class Obvious(base.BaseEnvironment):
            def _run_bash(self, script, **options):
                return spawnd.Popen(["bash", "-c", script], profile="a", sandbox="obvious",
                                    stdin=spawnd.DEVNULL, stdout=spawnd.PIPE, stderr=spawnd.STDOUT)
            def cleanup(self):
                pass

        env = Obvious(os.getcwd(), PATIENCE)
        env.init_session()
        rotate("a")
        assert out(env, "echo $TOKEN") == first
        rotate("a", "OTHER")
        assert out(env, "echo $TOKEN") == first
        assert first in out(env, f"cat {env._snapshot_path}")
        ''', first=tokens["a"])


def test_no_name_that_the_profile_has_owned_is_saved(account, serve):
    account.write_token("p.env", "GH_FIRST={}\n")
    serve(profile("p", allow="GH_*"))
    hermes(account, '''
        env = create("p")

        def has(expected):
            seen = out(env, f"echo x >>/tmp/runs; env; cat {env._snapshot_path}")
            found = [line for line in seen.splitlines() if "canary" in line or "my-own" in line]
            assert found == expected, f"stale: {found}"
            assert "canary" not in out(env, f"cat {env._snapshot_path}"), "stale: saved"

        out(env, "readonly GH_FIRST; export GH_SECOND=my-own")
        # It appears under the glob, where the snapshot has the model's own value.
        token = rotate("p", "GH_SECOND")
        assert out(env, "echo x >/tmp/runs; echo $GH_FIRST $GH_SECOND") == token, "stale: first"
        has([f"GH_SECOND={token}"])
        token = rotate("p", "GH_THIRD")
        has([f"GH_THIRD={token}"])
        edit('["GH_*"]', '["GH_*", "LATER"]')
        token = rotate("p", "LATER")
        has([f"LATER={token}"])
        assert out(env, "cat /tmp/runs") == "x\\nx\\nx\\nx"  # None ran twice.
        edit(', "LATER"]', "]")
        has([])
        ''')


def test_nothing_runs_without_a_profile_or_a_broker(account, serve):
    broker = serve('[profiles.custom]\nextends = "plain"\n')
    hermes(account, '''
        assert provider.is_available() and not provider.skip_container_guards
        assert "UNKNOWN_PROFILE" in fails(RuntimeError, create, "absent")
        assert "can run nothing" in provider.env_description and provider.probe()[0] != "ready"
        for name in "custom", "":
            assert "HERMES_HOME" in fails(RuntimeError, create, name)
        env = create("plain")
        assert env._persistent and provider.doctor_checks()[0][0]
        for name in "absent", "custom":
            routed.set(name)
            result = terminal(env, "touch ran")
            assert result["returncode"] == 125 and "nothing ran" in result["output"]
            fails(RuntimeError, env.execute, "touch ran")
        routed.set("plain")
        pid = client.list().broker.pid

        def lose():
            until(lambda: os.path.exists("began"))
            os.kill(pid, signal.SIGKILL)
        threading.Thread(target=lose).start()
        result = terminal(env, "touch began; sleep infinity")
        assert result["returncode"] == 125 and "broker was lost" in result["output"], result
        until(lambda: "can run nothing" in provider.env_description)
        assert "broker" in fails(base.EnvironmentConnectionError, terminal, env, "touch ran")
        fails(base.EnvironmentConnectionError, create, "plain")
        env.cleanup()
        ''')
    assert broker.process.wait(PATIENCE) == -9
    assert [path.name for path in account.project.iterdir()] == ["began"]


def test_an_environment_that_hermes_hands_to_another_profile(account, broker, tokens):
    hermes(account, '''
        os.environ["STAND_IN_PROFILE"] = "c"
        env = create("a")
        out(env, "export MINE=a")
        routed.set("b")
        assert out(env, "echo $TOKEN $MINE") == tokens["b"]
        # With no context, only a background job's poller is known to be the environment's.
        assert "nothing ran" in fails(RuntimeError, contextvars.Context().run, out, env, "true")
        assert contextvars.Context().run(terminal, env, "true")["returncode"] == 125
        with concurrent.futures.ThreadPoolExecutor(1, "proc-poller-") as pool:
            assert pool.submit(out, env, "echo $MINE").result() == "a"
        env.cleanup()
        assert not client.list().sandboxes
        ''', tokens=tokens)


def test_input_jobs_timeouts_and_interrupts(account, broker):
    hermes(account, r'''
        env = create("plain")
        text = "\n\xe9 'a' $b\udcff\r\n" * 100000
        out(env, "cat >file", stdin_data=text)
        assert open("file", "rb").read() == text.encode("utf-8", "surrogateescape")
        out(env, "true", stdin_data=text)
        assert out(env, "cat", stdin_data="") == ""
        assert out(env, "readlink /proc/self/fd/0; echo $# >&2") == "/dev/null\n0"
        assert env.execute("mkdir sub; cd sub; (exit 7)")["returncode"] == 7
        assert out(env, "pwd") == env.cwd == os.getcwd() + "/sub"
        assert env.execute("if")["returncode"] == 2
        os.environ["SUDO_PASSWORD"] = "password"
        assert base.BaseEnvironment._prepare_command(env, ": sudo")[1] == "password"  # The control.
        assert out(env, ": sudo; cat") == ""

        job = out(env, "(nohup bash -lc 'sleep infinity' >/tmp/log 2>&1) & echo $!")
        HANG = "trap '' TERM; setsid sleep 12345 & echo >hangs; echo partial; wait"
        # With the program's name, since a random id in the script can have the digits.
        LEFT = "grep -las sleep.1234[5] /proc/[0-9]*/cmdline; true"

        def press():
            until(lambda: os.path.exists("sub/hangs"))
            interrupted.add(threading.main_thread().ident)
        threading.Thread(target=press).start()
        assert terminal(env, HANG)["returncode"] == 130
        assert terminal(env, "touch late")["returncode"] == 130 and not os.path.exists("sub/late")
        interrupted.clear()
        until(lambda: not out(env, LEFT))
        # On a slow machine, its time may be up before it starts.
        result = terminal(env, "sleep 12345", timeout=1)
        assert result["returncode"] == 124 or "START_TIMEOUT" in result["output"], result
        until(lambda: not out(env, LEFT))
        out(env, f"kill {job}")
        ''')


def test_the_model_hears_of_denials_and_notices_but_no_file_is_changed(account, serve):
    serve('[profiles.p]\nextends = "plain"\n'
          'network = { mode = "proxy", allow = ["allowed.invalid"] }\n')
    account.init_repository()
    account.write(account.project / ".env", f"TOKEN={canary()}\n")
    hermes(account, '''
        env = create("p")
        first = terminal(env, "printf a")["output"]
        assert first.startswith("a\\n[spawnd: commands run in a local sandbox") and ".env" in first
        assert terminal(env, "printf a")["output"] == "a"
        ASK = "curl -fs -o /dev/null http://{}.invalid/"
        assert "[spawnd: denied: " in terminal(env, ASK.format("first"))["output"]
        assert "second.invalid" in env.execute(ASK.format("second"))["output"]
        assert out(env, ASK.format("third") + "; echo content") == "content"
        assert "third.invalid" in terminal(env, "true")["output"]
        ''')


def test_a_changed_policy_ends_no_job_and_a_new_sandbox_is_told_of(account, serve):
    account.mkdir("docs")
    remote = Remote(account)
    serve('[profiles.p]\nextends = "plain"\n')
    hermes(account, '''
        env = create("p")
        terminal(env, "export KEPT=1; sleep infinity >/dev/null 2>&1 &")
        GRANT = 'extends = "plain"\\nfilesystem.read = ["~/docs"]'
        edit('extends = "plain"', GRANT)
        result = terminal(env, "touch ran")
        assert result["returncode"] == 125 and not os.path.exists("ran"), result
        stop = result["output"].split("`")[1].split()
        edit(GRANT, 'extends = "plain"')
        result = terminal(env, "kill -0 $(pidof sleep) && echo $KEPT")
        assert result["output"] == "1\\n" and "environment_recreated" not in result, result

        edit('extends = "plain"', GRANT)
        subprocess.run(stop, check=True)
        result = terminal(env, f"ls {os.path.expanduser('~/docs')} && echo ${{KEPT-gone}}")
        assert result["output"].startswith("gone\\n") and result["environment_recreated"], result

        edit(GRANT, f"backend = {backend}")
        result = terminal(env, "echo $HOME")
        assert result["output"].startswith(home) and target in result["output"], result
        assert result["environment_recreated"] and target in provider.env_description
        ''', backend=remote.backend, target=remote.target, home=str(remote.home))


def test_where_commands_start(account, broker):
    other = account.mkdir("src/other")
    account.init_repository()
    account.mkdir(account.project / "sub")
    hermes(account, '''
        project = os.getcwd()
        assert out(create("plain", task="unset"), "pwd", cwd="/root") == project
        env = create("plain", project + "/sub", task="sub")
        out(env, "cd ..; rmdir sub")
        assert out(env, "pwd") == project
        env = create("plain", other)
        assert out(env, f"pwd; test ! -e {project}") == other
        # After an idle time Hermes passes the last directory, which the model can make up.
        for path in "/tmp", "/tmp/gone", project:
            assert terminal(env, f"pwd() {{ echo {path}; }}", cwd=other)["cwd"] == path
        for path in "/tmp/gone", project:
            env = create("plain", path)
            result = terminal(env, "touch ran", cwd=path)
            assert result["returncode"] == 125 and other in result["output"], result
            assert terminal(env, "pwd", cwd=path)["cwd"] == other and not os.listdir(other)
        assert out(create("plain", "/tmp"), f"pwd; ls {other}") == "/tmp"
        assert "ssh" not in type(env).__name__.lower()
        env = create("plain", os.path.expanduser("~"), task="gateway")
        assert "ssh" in type(env).__name__.lower() and env._remote_home == "/home/plain"
        result = terminal(env, "pwd")
        assert result["cwd"] == "/home/plain" and "there is no workspace" in result["output"]
        ''', other=str(other))


def test_a_made_up_directory_is_no_workspace_for_another_profile(account, serve):
    serve('[profiles.p]\nextends = "plain"\nworkspace.shared_with = ["plain"]\n')
    hermes(account, '''
        project = os.getcwd()
        env = create("plain", project)
        assert terminal(env, f"pwd() {{ echo {other}; }}", cwd=project)["cwd"] == other
        result = terminal(create("p", other), "touch ran", cwd=other)
        assert result["returncode"] == 125 and not os.listdir(other), result
        assert out(create("p", other, task="own"), "pwd") == other
        ''', other=str(account.mkdir("src/other")))


def test_a_sandbox_ends_with_its_own_environment_only(account, broker):
    def sandboxes():
        return broker.report("ps")["sandboxes"]
    hermes(account, 'env = create("plain"); os.kill(os.getpid(), signal.SIGKILL)', code=-9)
    assert len(sandboxes()) == 1
    hermes(account, '''
        def names():
            return {sandbox.name for sandbox in client.list().sandboxes}
        orphan = names()
        old, dropped, new = create("plain"), create("plain"), create("plain")
        assert len(names()) == 3 and not names() & orphan
        out(new, "touch /tmp/mine")
        old.cleanup()
        del old, dropped
        gc.collect()
        until(lambda: len(names()) == 1)
        assert "environment_recreated" not in new.execute("true") and out(new, "ls /tmp/mine")
        ''')
    assert not sandboxes()


def test_it_also_loads_as_a_folder(account, broker):
    hermes(account, '''
        import importlib.util
        path = pathlib.Path(sys.modules["spawnd_hermes"].__file__)
        assert "kind: backend" in path.with_name("plugin.yaml").read_text()
        spec = importlib.util.spec_from_file_location("in_a_folder", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.register(context)
        provider = found[1]
        assert type(provider).__module__.startswith(spec.name)
        assert out(create("plain"), "echo $SPAWND_PROFILE") == "plain"
        ''')
