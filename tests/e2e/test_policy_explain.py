"""spawnctl policy explain: what is in force, from where, and the answers to four questions."""

import json

import pytest

from harness.account import canaries_in, canary

pytestmark = pytest.mark.parametrize("account", ["user"], indirect=True)

POLICY = """\
[profiles.base]
workspace.roots = ["~/src"]
workspace.hide = ["private", "**/*.pem"]
workspace.read_only = ["fixed"]
env.inherit = ["LC_*"]
limits.memory = "1.5G"
[profiles.work]
extends = "base"
commands = [["git", "push", "*"], ["tool", "--password", "{secret}"]]
env.set = {{ EDITOR = "vi", API_TOKEN = "{secret}" }}
env.files = ["work.env"]
env.allow = ["TOKEN", "LACKING"]
env.from_caller = ["CI"]
env.unset = ["LC_TIME"]
secrets.GH = {{ file = "gh", hosts = ["api.example.com"] }}
filesystem.read = [{{ from = "~/data", to = "/data" }}]
network.mode = "proxy"
network.allow = ["*.example.com", "db.test:5432"]
network.upstream = "http://ana:{secret}@proxy.test:3128"
workspace.show = [".env.shown"]
[profiles.agent]
may_spawn = ["w*"]
"""


@pytest.fixture
def explain(account):
    path = account.write_policy(POLICY.format(secret=canary()))
    account.write_token("work.env")
    account.write_token("gh", "{}")
    for name in ("data/file", "src/project/private/key", "src/project/fixed", "src/other/file"):
        account.write(name, "text")

    def run(*words, profile="work", **options):
        result = account.run("spawnctl", "--policy", path, "policy", "explain", profile, *words,
                             **options)
        assert not canaries_in(result.out + result.err)
        return result
    return run


def test_each_key_has_its_value_and_origin(explain, account):
    report = json.loads(explain("--json").ok())
    settings = {each["key"]: each for each in report["settings"]}
    assert settings["workspace.roots"]["value"] == [str(account.home / "src")]
    assert settings["workspace.roots"]["origin"] == {
        "file": str(account.config / "policy.toml"), "line": 3, "profile": "base"}
    assert settings["env.set.EDITOR"]["origin"]["line"] == 11
    assert settings["env.set.API_TOKEN"]["value"] == "[secret]"
    assert settings["network.upstream"]["value"] == "http://proxy.test:3128"
    assert settings["limits.memory"]["value"] == "1536M"
    assert settings["filesystem.tmp"] == {"key": "filesystem.tmp", "value": "private",
                                          "origin": None}
    assert [(each["kind"], each["name"]) for each in report["used_by"]] == [
        ("owner", account.user.name), ("profile", "agent")]
    mounts = {each["target"]: each for each in report["plan"]["mounts"]}
    assert mounts[str(account.project)]["writable"] and not mounts["/data"]["writable"]
    assert report["plan"]["base_variables"]["HOME"] == "/home/work"
    text = explain().ok()
    assert "policy.toml:3 (base)" in text and "\x1b" not in text
    assert json.loads(explain("--json", cwd="/").ok())["plan"]["workspace"] is None


@pytest.mark.parametrize("flag, cases", [
    ("--variable", [("EDITOR", 0, "env.set.EDITOR"), ("TOKEN", 0, "an env file"),
                    ("GH", 0, "placeholder"), ("LACKING", 1, "none does"), ("CI", 0, "caller"),
                    ("LC_ALL", 0, "broker's"), ("LC_TIME", 1, "env.unset"), ("HOME", 0, "spawnd"),
                    ("SSH_AUTH_SOCK", 1, "off"), ("OTHER", 1, "no key")]),
    ("--path", [("new", 0, "writable"), ("fixed", 0, "workspace.read_only"),
                ("a/key.pem", 1, "workspace.hide"), (".env", 1, "unless git tracks it"),
                (".env.shown", 0, "writable"),
                ("private/key", 1, "workspace.hide"), ("~/data/file", 0, "read-only at /data/file"),
                ("~/src/other/file", 0, "with the workspace"), ("/usr/bin", 0, "read-only"),
                ("~/.config/spawnd/gh", 1, "protected"), ("/var/lib", 1, "no workspace")]),
    ("--host", [("API.example.com", 0, "placeholders of GH"), ("example.com", 1, "network.allow"),
                ("db.test", 0, "5432"), ("db.test:443", 1, "443"), ("[::1]:80", 1, "80")]),
    ("--command", [("git push origin", 0, "git push *"), ("git push -f", 1, "policy.toml:10")]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_question_is_answered_with_its_reason(explain, flag, cases):
    for subject, code, why in cases:
        result = explain(flag, *subject.split())
        assert (result.code, why in result.out) == (code, True), result


def test_one_refusal_among_several_answers_exits_1(explain):
    result = explain("--json", "--variable", "EDITOR", "--host", "other.test")
    assert result.code == 1
    assert [each["allowed"] for each in json.loads(result.out)["answers"]] == [True, False]


def test_a_refused_plan_still_shows_the_keys(explain, account):
    (account.config / "gh").unlink()
    report = json.loads(explain("--json").ok())
    assert report["refusal"]["reason"] == "SOURCE_UNAVAILABLE" and report["plan"]["mounts"]
    report = json.loads(explain("--json", "-C", "/usr").ok())
    assert report["refusal"] and report["settings"] and report["plan"] is None
    assert json.loads(explain("--json", "--offline").ok())["refusal"] is None


def test_bad_input_is_named_and_not_echoed(explain):
    explain(profile="nope").failed(2, "no profile", "work")
    explain("--variable", f"A={canary()}").failed(2, "name alone")
    explain("--host", f"https://a:{canary()}@example.com").failed(2, "HOST[:PORT]")


@pytest.mark.parametrize("question", [["--host", "a.test"], ["--command", "true"]])
def test_nothing_is_allowed_to_a_spawn_that_would_be_refused(account, question):
    account.write_policy("""
        [[callers]]
        users = ["ana"]
        profiles = ["*"]
        [profiles]
        fine.network.mode = "host"
        broken = { extends = "fine", filesystem.read = ["~/.ssh"] }""")

    def ask(profile, user):
        return account.run("spawnctl", "policy", "explain", profile, "--offline", "--as", user,
                           *question)
    assert ": allowed" in ask("fine", "ana").ok()
    assert "does not grant it" in ask("fine", "ben").failed(1).out
    assert "would be refused" in ask("broken", "ana").failed(1).out


def test_a_path_is_open_to_a_profile_that_nothing_confines(account):
    account.write_policy("".join(
        f'[profiles.{name}]\nbackend = {{ type = "ssh", host = "{name}", unconfined = true }}\n'
        for name in ("localhost", "far")))
    for name, why in (("localhost", "is this machine"), ("far", "of that machine")):
        said = account.run("spawnctl", "policy", "explain", name, "--offline", "--path", "/srv/a")
        assert ": allowed" in said.ok() and why in said.out


def test_each_answer_says_when_the_broker_has_another_version(serve, account):
    def ask(*words):
        return account.run("spawnctl", "policy", *words)

    def differs():
        return (json.loads(ask("explain", "p", "--json").ok())["broker_differs"],
                json.loads(ask("who-can", "T", "--json").ok())["policies"][0]["broker_differs"],
                ask("verify", "p").code == 1)
    account.write_token("token", "{}")
    broker = serve('[profiles.p]\ncommands = [["..."]]\n[profiles.q]\nsecrets.T.file = "token"\n')
    assert differs() == (False,) * 3
    path = account.write_policy("[profiles.p]\n")
    assert differs() == (True,) * 3
    for words in (["explain", "p", "--variable", "T"], ["who-can", "T", "--policy", path],
                  ["verify", "p", "--policy", path]):
        assert ask(*words).out.startswith("The running broker differs")
    other = account.write("other/policy.toml", path.read_text())
    assert "differs" not in ask("who-can", "T", "--policy", other).ok()
    broker.ctl("reload").ok()
    assert differs() == (False,) * 3


def test_describe_says_that_a_spawn_would_be_refused(serve, account):
    broker = serve("""
        [profiles]
        protected.filesystem.read = ["~/.config"]
        missing.secrets.T.file = "absent"
        limited.limits.memory = "1G"
        fixed.commands = [["date"]]
        base.commands = []
        [profiles.remote]
        backend = { type = "ssh", host = "far.invalid", unconfined = true }
        workspace.roots = ["~/src"]""")
    names = ["protected", "missing", "remote"]
    if "memory" not in broker.report("status")["enforceable_limits"]:
        names.append("limited")
    for name in names:
        described = broker.report("describe", name)
        assert described["refusal"] in broker.ctl("describe", name).ok()
        assert described["refusal_reason"] == broker.refusal(
            name, described["refusal"], flags=["--no-workspace"])
    assert broker.report("describe", "base")["refusal_reason"] == broker.refusal("base")
    account.write_token("absent", "{}")
    for name in ("missing", "fixed", "plain"):
        assert broker.report("describe", name)["refusal"] == ""


def test_a_profile_above_the_ceiling_is_allowed_nothing(account):
    account.write_policy('[profiles.p]\nnetwork.mode = "host"')
    for mode, code in (("host", 0), ("proxy", 1)):
        ceiling = account.write("ceiling.toml", f'version = 1\nnetwork.mode = "{mode}"')
        result = account.run("spawnctl", "policy", "explain", "p", "--ceiling", ceiling, "--host",
                             "a.test")
        assert (result.code, "would be refused" in result.out) == (code, bool(code))
