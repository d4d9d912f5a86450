"""spawnctl import hermes: real spawns under what it prints, and what it leaves out."""

import tomllib

import pytest
import yaml

from harness.account import canaries_in, canary
from harness.engine import Engine
from harness.once import as_user
from harness.remote import Remote


def hermes(account, profile="", env=None, **terminal):
    directory = f".hermes/profiles/{profile}" if profile else ".hermes"
    account.write(f"{directory}/config.yaml", yaml.safe_dump({"model": "m", "terminal": terminal}))
    if env is not None:
        account.write(f"{directory}/.env", env)


def imported(account, *arguments, **options):
    """Installs and checks the policy. Returns its profiles, and what was listed."""
    result = account.run("spawnctl", "import", "hermes", *arguments, **options)
    account.write(account.config / "policy.toml", result.ok())
    assert not canaries_in(result.out + result.err)
    for line in result.err.splitlines():
        assert line.replace("spawnctl:", "#", 1) in result.out
    account.run("spawnctl", "policy", "check").ok()
    return tomllib.loads(result.out).get("profiles", {}), result.err


def run(account, profile, *argv, **options):
    return account.run("spawnctl", "run", "-p", profile, "--", *argv, **options)


def test_each_profile_gets_only_what_it_passes_through(account):
    mine, theirs = canary(), canary()
    hermes(account, env=f"TOKEN={mine}\nOPENAI_API_KEY={canary()}\n", cwd=".",
           env_passthrough=["TOKEN"])
    hermes(account, "work", f"TOKEN={theirs}\n", cwd="~/src", env_passthrough=["TOKEN"])
    hermes(account, "bare", env_passthrough=["TOKEN"])
    profiles, listed = imported(account)
    assert profiles["work"]["workspace"]["roots"] == [str(account.home / "src")]
    assert "bare: TOKEN is not in its .env" in listed
    for name, expected in ("default", {mine}), ("work", {theirs}), ("bare", set()):
        assert canaries_in(run(account, name, "env", cwd=account.mkdir(f"src/{name}")).ok()) == (
            expected)
    run(account, "work", "cat", account.home / ".hermes/.env").failed(1)
    run(account, "bare", "cat", ".env", cwd=account.home / ".hermes/profiles/work").failed(125)


@as_user
def test_config_wins_over_the_env_file_and_docker_keys_are_mapped(account):
    secret = canary()
    literals = {"ODD": 'a"b\\\n\x01\x7fé', "N": 1, "DB_PASSWORD": "hunter2", "COPY": f"x{secret}",
                "URL": f"https://u:{canary()}@db.invalid", "SAME": "${SAME}", "a b": "c", "A": "0"}
    hermes(account, env=f"TERMINAL_ENV=docker\nTERMINAL_TIMEOUT=5\nTERMINAL_CONTAINER_CPU=0.5\n"
           f"TERMINAL_DOCKER_FORWARD_ENV='[\"A\", \"*\"]'\nA=1\nSAME=2\nKEY_TOKEN={secret}\n",
           timeout=60, container_memory=512, docker_image="debian:12", cwd="/work",
           docker_env=literals, docker_volumes=["/a:/b"], docker_network=False)
    hermes(account, "usual", f"TERMINAL_ENV=docker\nAPI_KEY={secret}\n"
           'TERMINAL_DOCKER_ENV={"X": "${API_KEY}", "Y": "y"}\n')
    profiles, listed = imported(account)
    assert profiles["default"] == {
        "backend": {"type": "container", "engine": "docker", "image": "debian:12", "cwd": "/work"},
        "limits": {"cpus": 0.5, "memory": "512M", "timeout": "60s"},
        "env": {"files": [str(account.home / ".hermes/.env")], "allow": ["A", "SAME"],
                "set": {"ODD": literals["ODD"], "N": "1"}}}
    assert profiles["usual"]["limits"] == {"cpus": 1, "memory": "5120M", "timeout": "180s"}
    assert profiles["usual"]["env"]["set"] == {"Y": "y"}
    for name in "DB_PASSWORD", "COPY", "URL", "docker_volumes", "X":
        assert f'"{name}"' in listed


@as_user
@pytest.mark.isolated
def test_a_docker_profile_runs_in_its_image(account):
    engine, token = Engine(account), canary()
    hermes(account, env=f"TOKEN={token}\n", backend="docker", docker_image=engine.image, cwd="/etc",
           container_cpu=0, container_memory=0, docker_forward_env=["TOKEN"], docker_env={"A": "b"})
    imported(account)
    # The tests have podman, and no Docker daemon.
    policy = account.config / "policy.toml"
    account.write(policy, policy.read_text().replace('engine = "docker"', 'engine = "podman"'))
    script = "test -e in-container && echo $A $TOKEN"
    assert run(account, "default", "sh", "-c", script, env=engine.env, cwd="/").ok() == f"b {token}"


@as_user
def test_an_ssh_profile_runs_on_its_host(account):
    remote, token = Remote(account), canary()
    for name in "", "twin":
        hermes(account, name, f"TOKEN={canary() if name else token}\n", backend="ssh", cwd="~",
               ssh_host="127.0.0.1", ssh_port=remote.server.port, ssh_user=remote.user,
               ssh_key=str(remote.identity), container_memory=512, env_passthrough=["TOKEN"])
    profiles, listed = imported(account)
    assert "container_memory" in listed and "shared-remote-account" in listed
    assert run(account, "default", "sh", "-c", "echo $HOME $TOKEN").ok() == f"{remote.home} {token}"


@as_user
def test_what_cannot_be_carried_over_never_becomes_local(account):
    cases = [{"backend": "modal"}, {"backend": "daytona"}, {"env_type": "singularity"},
             {"backend": ["ssh"]}, {"backend": "${WHERE}"}, {"backend": "ssh"}, {"timeout": "soon"},
             {"backend": "ssh", "ssh_host": "-o x", "ssh_user": "u"}, {"cwd": "relative"},
             {"backend": "docker", "container_memory": 1}, {"cwd": "/a\0b"}]
    hermes(account, env="TERMINAL_ENV=modal\n")
    hermes(account, "sound", timeout=1)
    for i, case in enumerate(cases):
        hermes(account, f"p{i}", **case)
    profiles, listed = imported(account)
    assert list(profiles) == ["sound"]
    assert listed.count("the profile is left out") == len(cases) + 1
    run(account, "default", "true").failed(125)
    run(account, "sound", "sleep", "60").failed(124)


@as_user
def test_any_name_becomes_a_profile_of_its_own(account):
    names = ["a b", "a-b", 'a"b', "a\nb", "a.b", "default", "-x", "n" * 100, "\udcff"]
    for i, name in enumerate(names):
        hermes(account, name, timeout=i + 10)
    account.write('.hermes/profiles/a"b/.env', "A=1\n", 0o644)
    moved = (account.home / ".hermes").rename(account.home / "elsewhere")
    profiles, listed = imported(account, env={"HERMES_HOME": moved})
    assert len({p["limits"]["timeout"] for p in profiles.values()}) == len(names) + 1
    assert profiles["a-b"]["limits"]["timeout"] == "11s" and "loose-secret-file" in listed
    assert imported(account, "../../elsewhere")[0] == profiles
    run(account, "a.b", "true").ok()


@as_user
def test_bad_input_is_an_error_that_quotes_nothing(account):
    def fails(*words):
        assert account.run("spawnctl", "import", "hermes").failed(2, *words).out == ""
    fails(".hermes is not a directory")
    account.mkdir(".hermes")
    fails("has no config.yaml")
    for text, words in [(f"a: [{canary()}\nb: }}", "not valid YAML"), ("[" * 100000, "too deeply"),
                        (f"a: *{canary()}", "not valid YAML"), ("a: &x [*x]", "aliases"),
                        ("terminal: {<<: {backend: modal}}", "merges"), ("#" * 2**21, "1 MiB"),
                        ("a: 1\n---\nb: 2", "one YAML document"), (",", "config.yaml"),
                        (f"- {canary()}", "expected keys"), ("terminal: 3", "expected keys")]:
        account.write(".hermes/config.yaml", text)
        fails("config.yaml", words)
    account.write(".hermes/.env", f'A="{canary()}\n')
    fails(".env:1")


def test_a_key_that_hermes_may_withhold_is_pointed_out(account):
    hermes(account, env=f"OPENAI_API_KEY={canary()}\nMODE=1\n",
           env_passthrough=["OPENAI_API_KEY", "MODE"])
    listed = imported(account)[1]
    assert "commands get OPENAI_API_KEY" in listed and "get MODE" not in listed
