"""spawnctl import hermes: real spawns under what it prints, and what it leaves out."""

import shlex
import tomllib

import pytest
import yaml

from harness.account import canaries_in, canary
from harness.engine import Engine
from harness.once import as_user
from harness.remote import Remote


def hermes(account, profile="", env=None, more=None, **terminal):
    directory = f".hermes/profiles/{profile}" if profile else ".hermes"
    account.write(f"{directory}/config.yaml",
                  yaml.safe_dump({"model": "m", "terminal": terminal, **(more or {})}))
    if env is not None:
        account.write(f"{directory}/.env", env)


def imported(account, *arguments, risks=(), **options):
    """Installs and checks the policy. Returns its profiles, and what was listed."""
    result = account.run("spawnctl", "import", "hermes", *arguments, **options)
    account.write(account.config / "policy.toml", result.ok())
    assert not canaries_in(result.out + result.err)
    for line in result.err.splitlines():
        assert line.replace("spawnctl:", "#", 1) in result.out
    check = account.run("spawnctl", "policy", "check")
    assert check.code == bool(risks) and all(risk in check.out for risk in risks), check
    profiles = tomllib.loads(result.out)["profiles"]
    assert profiles.pop("hermes-files")["commands"] == []
    return profiles, result.err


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
    assert "bare: TOKEN is not in its .env" in listed and "env-file-in-workspace" not in listed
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
        "limits": {"cpus": 0.5, "memory": "512M"},
        "env": {"files": [str(account.home / ".hermes/.env")], "allow": ["A", "SAME"],
                "set": {"ODD": literals["ODD"], "N": "1"}}}
    assert profiles["usual"]["limits"] == {"cpus": 1, "memory": "5120M"}
    assert profiles["usual"]["backend"]["image"] == "nousresearch/hermes-sandbox:desktop"
    assert profiles["usual"]["env"]["set"] == {"Y": "y"}
    assert "docker_volumes: entry 1 is left out" in listed and "timeout" not in listed
    for name in "DB_PASSWORD", "COPY", "URL", "X":
        assert f'"{name}"' in listed


@as_user
@pytest.mark.isolated
def test_a_docker_profile_runs_in_its_image(account):
    engine, token = Engine(account), canary()
    hermes(account, env=f"TOKEN={token}\n", backend="docker", docker_image=engine.image, cwd="/etc",
           container_cpu=0, container_memory=0, docker_forward_env=["TOKEN"], docker_env={"A": "b"})
    account.write("data/in", "read\n")
    account.mkdir("out")
    usual = dict(backend="docker", docker_image=engine.image, container_cpu=0, container_memory=0,
                 cwd="/workspace")
    hermes(account, "usual", **usual)
    hermes(account, "volumes", **usual, docker_volumes=[
        "named:/named", "~/.ssh:/keys:ro", "~/data:/data:ro,z", f"{account.home}/out:/workspace"])
    account.mkdir(".ssh")
    listed = imported(account)[1]
    assert "entry 1 is left out" in listed and "a grant is left out" in listed
    # The tests have podman, and no Docker daemon.
    policy = account.config / "policy.toml"
    account.write(policy, policy.read_text().replace('engine = "docker"', 'engine = "podman"'))

    def sh(profile, script):
        return run(account, profile, "sh", "-ec", script, env=engine.env, cwd="/").ok()
    assert sh("default", "test -e in-container && echo $A $TOKEN") == f"b {token}"
    assert sh("usual", "touch new; pwd") == "/home/usual"
    sh("volumes", "cp /data/in copy; if touch /data/new || ls /keys; then exit 1; fi")
    assert (account.home / "out/copy").read_text() == "read\n"


@as_user
def test_a_docker_profiles_network_is_no_wider_than_before(account):
    hermes(account, backend="docker")
    hermes(account, "off", backend="docker", docker_network=False)
    hermes(account, "own", backend="docker", docker_extra_args=["--network", "internal"])
    hermes(account, "joined", backend="docker", docker_extra_args=["--net=none"])
    hermes(account, "variable", backend="docker", docker_extra_args=["${ARGUMENTS}"])
    hermes(account, "unread", "TERMINAL_DOCKER_EXTRA_ARGS=[[\n", backend="docker")
    hermes(account, "egress", backend="docker", more={"proxy": {"enabled": True}})
    profiles, listed = imported(account)
    assert {name: p["network"] for name, p in profiles.items() if "network" in p} == {
        "default": {"mode": "proxy", "allow": ["*"]}}
    assert listed.count("commands have no network") == 5


@as_user
def test_an_ssh_profile_runs_on_its_host(account):
    remote, token = Remote(account), canary()
    for name in "", "twin":
        hermes(account, name, f"TOKEN={canary() if name else token}\n", backend="ssh", cwd="~",
               ssh_host="127.0.0.1", ssh_port=remote.server.port, ssh_user=remote.user,
               ssh_key=str(remote.identity), container_memory=512, env_passthrough=["TOKEN"])
    profiles, listed = imported(account, risks=["shared-remote-account"])
    assert "container_memory" in listed and "not accepted, shared-remote-account" in listed
    policy = account.config / "policy.toml"
    account.write(policy, policy.read_text().replace("# accept.", "accept."))
    account.run("spawnctl", "policy", "check").ok()
    assert run(account, "default", "sh", "-c", "echo $HOME $TOKEN").ok() == f"{remote.home} {token}"


@as_user
def test_what_cannot_be_carried_over_never_becomes_local(account):
    cases = [{"backend": "modal"}, {"backend": "daytona"}, {"env_type": "singularity"},
             {"backend": ["ssh"]}, {"backend": "${WHERE}"}, {"backend": "ssh"},
             {"backend": "docker", "container_cpu": "many"},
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
    assert "limits" not in profiles["sound"]
    run(account, "sound", "sleep", "1.2").ok()


@as_user
def test_any_name_becomes_a_profile_of_its_own(account):
    names = ["a b", "a-b", 'a"b', "a\nb", "a.b", "default", "custom", "-x", "n" * 100, "\udcff"]
    for i, name in enumerate(names):
        hermes(account, name, cwd=f"~/src/{i}")
    account.write('.hermes/profiles/a"b/.env', "A=1\n", 0o644)
    moved = (account.home / ".hermes").rename(account.home / "elsewhere")
    profiles, listed = imported(account, env={"HERMES_HOME": moved})
    roots = {name: p["workspace"]["roots"][0] for name, p in profiles.items()}
    assert len(set(roots.values())) == len(names) + 1 and "custom" not in roots
    assert roots["a-b"].endswith("/src/1") and "loose-secret-file" in listed
    assert imported(account, "../../elsewhere")[0] == profiles
    run(account, "a.b", "true", cwd=account.mkdir("src/4")).ok()


@as_user
def test_bad_input_is_an_error_that_quotes_nothing(account):
    def fails(*words):
        assert account.run("spawnctl", "import", "hermes").failed(2, *words).out == ""
    fails(".hermes is not a directory")
    account.mkdir(".hermes")
    fails("has no config.yaml")
    repeats = (f"a: &a [{'x,' * 20000}]\nterminal:\n" +
               "".join(f"  k{i}: *a\n" for i in range(20000)))
    for text, words in [(f"a: [{canary()}\nb: }}", "not valid YAML"), ("[" * 100000, "too deeply"),
                        (f"a: *{canary()}", "not valid YAML"), ("#" * 2**21, "1 MiB"),
                        ("terminal: &x {<<: [*x, *x, *x, *x]}", "16 deep"), (repeats, "4 MiB"),
                        ("a: 1\n---\nb: 2", "one YAML document"), (",", "config.yaml"),
                        ("terminal:\n\tbackend: ssh", "not tabs"),
                        (f"- {canary()}", "expected keys"), ("terminal: 3", "expected keys")]:
        account.write(".hermes/config.yaml", text)
        fails("config.yaml", words)
    account.write(".hermes/.env", f'A="{canary()}\n')
    fails(".env:1")


@as_user
def test_what_hermes_withholds_is_left_out(account):
    withheld = "EMAIL_PASSWORD MODAL_TOKEN_SECRET OPENAI_API_KEY GH_TOKEN slack_bot_token".split()
    values = {name: canary() for name in [*withheld, "NOTION_API_KEY"]}
    env = "".join(f"{name}={value}\n" for name, value in values.items())
    hermes(account, env=env, env_passthrough=list(values))
    hermes(account, "box", env, backend="docker", env_passthrough=withheld,
           docker_forward_env=["GH_TOKEN"])
    profiles, listed = imported(account)
    assert canaries_in(run(account, "default", "env").ok()) == {values["NOTION_API_KEY"]}
    assert all(f"default: env_passthrough: {name} is left out" in listed for name in withheld)
    assert "commands get NOTION_API_KEY" in listed
    assert profiles["box"]["env"]["allow"] == ["GH_TOKEN"]


@as_user
def test_every_profiles_directory_is_protected(account):
    hermes(account, cwd="~")
    hermes(account, "cloud", f"TOKEN={canary()}\n", backend="modal")
    hermes(account, "login", cwd="~/hermes/profiles/login/work")
    hermes(account, "nosy", cwd="~/hermes/profiles/cloud/sessions")
    hermes(account, "whole", cwd="~/hermes")
    for path in "cloud/sessions/1", "login/sessions/1", "login/auth.json", "login/work/file":
        account.write(f".hermes/profiles/{path}", canary())
    # Outside a dot-directory, a root of "~" covers it.
    top = (account.home / ".hermes").rename(account.home / "hermes")
    profiles, listed = imported(account, top)
    assert [name for name in profiles if "workspace" not in profiles[name]] == ["nosy", "whole"]
    assert listed.count("Hermes keeps a profile's files there") == 2
    places = [top / path for path in ("", "profiles", "profiles/cloud", "profiles/cloud/sessions",
                                      "profiles/login", "profiles/login/sessions")]
    for place in places:
        run(account, "default", "grep", "-r", "canary", cwd=place).failed(125, "may not use")
    run(account, "login", "cat", "file", cwd=top / "profiles/login/work").ok()
    run(account, "hermes-files", "true").failed(125)
    policy = account.config / "policy.toml"
    account.write(policy, policy.read_text().partition("[profiles.hermes-files]")[0])
    assert canaries_in(run(account, "default", "cat", "1", cwd=places[3]).ok())  # The control.


@as_user
def test_skills_are_granted_and_the_rest_is_listed(account):
    token = canary()
    own = account.write(".hermes/skills/greet/run.sh", "echo own")
    shared = account.write("shared/run.sh", "echo shared")
    hermes(account, env=f"TOKEN={token}\n", cwd="~/src", more={
        "backend": "docker",
        "skills": {"external_dirs": ["~/shared", "~/absent"]},
        "secrets": {"bitwarden": {"enabled": True}, "onepassword": {"enabled": False}},
        "mcp_servers": {"files": {"command": "npx", "env": {"KEY": canary()}},
                        "web": {"url": "https://mcp.invalid"}, token: {"command": "x"}}})
    hermes(account, "far", backend="ssh", ssh_host="far.invalid", ssh_user="u")
    account.mkdir(".hermes/profiles/far/skills")
    listed = imported(account)[1]
    script = f"sh {own}; sh {shared}; touch {own} || cat {account.home}/.hermes/.env || echo no"
    assert run(account, "default", "sh", "-c", script).ok().split() == ["own", "shared", "no"]
    for words in ('"files"', "outside any sandbox", '"bitwarden"', "far: skills' scripts are not",
                  "a directory of skills is left out", 'do not get "TOKEN"', "Indent it"):
        assert words in listed
    assert "onepassword" not in listed and '"web"' not in listed


@as_user
def test_aliases_and_merges_are_followed(account):
    account.write(".hermes/config.yaml", """
        loop: &loop [*loop]
        names: &names [A]
        box: &box {backend: docker, docker_image: old, container_cpu: 3}
        terminal:
          docker_image: new
          <<: [*box, {container_cpu: 4, container_memory: 0}]
          env_passthrough: *names
        """)
    account.write(".hermes/.env", "A=1\n")
    account.write(".hermes/profiles/top/config.yaml", "<<: {terminal: {backend: modal}}")
    profiles = imported(account)[0]
    assert list(profiles) == ["default"]
    assert profiles["default"]["backend"]["image"] == "new"
    assert profiles["default"]["limits"] == {"cpus": 3}
    assert profiles["default"]["env"]["allow"] == ["A"]


@as_user
def test_it_ends_with_the_steps_and_works_again_after_them(account):
    settings = {"": {"cwd": "~/src"}, "box": {"backend": "docker", "docker_image": "mine"},
                "far": {"backend": "ssh", "ssh_host": "far.invalid", "ssh_user": "u"},
                "usual": {"backend": "docker"}}
    for name, terminal in settings.items():
        hermes(account, name, **terminal)
    hermes(account, "cloud", backend="modal")
    before, listed = imported(account)
    assert [shlex.split(line) for line in listed.splitlines()[-9:]] == [
        ["pip", "install", "./client/python", "./client/hermes"],
        *(["hermes", "-p", name, *step.split()] for name in ("default", "box", "far", "usual")
          for step in ("plugins enable spawnd", "config set terminal.backend spawnd"))]
    assert "save this policy" in listed and "spawnctl reload" not in listed
    listed = imported(account)[1]
    assert "add these profiles" in listed and "spawnctl reload" in listed
    for name, terminal in settings.items():
        hermes(account, name, **{**terminal, "backend": "spawnd"})
    after = imported(account, env={"HERMES_HOME": account.home / ".hermes/profiles/box"})[0]
    assert after["box"] == before["box"] and after["far"] == {**before["far"], "commands": []}
    assert after["default"]["workspace"] == before["default"]["workspace"]
    assert "workspace" not in after["usual"] and after["usual"]["network"]["mode"] == "proxy"
    assert after["default"]["network"]["mode"] == "proxy"
    run(account, "default", "true").ok()
