"""Optional grants, and lists that keep their parent's entries."""

import json

import pytest


def test_an_optional_grant_is_skipped_while_it_is_absent(serve, account):
    broker = serve("""
        [profiles.p]
        filesystem.read = [{ from = "~/tool", optional = true }]
        filesystem.write = [{ from = "~/cache/sub", to = "cache", optional = true }]
        [profiles.required]
        filesystem.read = [{ from = "~/tool", optional = false }]
    """)
    script = f"cat {account.home}/tool/word; touch ~/cache/new"
    # Often enough for the plan to be remembered.
    for _ in range(4):
        broker.sh("p", script).failed(1, "No such file")
    assert broker.refusal("required", "tool") == "SOURCE_UNAVAILABLE"
    findings = json.loads(account.run("spawnctl", "policy", "check", "--json").out)["findings"]
    assert [one["profile"] for one in findings if one["id"] == "missing-source"] == ["required"]
    assert "optional = true" in account.run("spawnctl", "policy", "explain", "p").ok()

    account.write("tool/word", "there")
    cache = account.mkdir("cache/sub")
    assert broker.sh("p", script).ok() == "there"
    assert (cache / "new").exists()
    broker.run("p", "touch", account.home / "tool/new").failed(1, "Read-only")


def test_an_optional_grant_that_is_there_passes_every_check(serve, account):
    account.mkdir(".ssh")
    account.symlink("src/link", account.mkdir("elsewhere"))
    account.mkdir("closed", 0)
    paths = {"keys": "~/.ssh", "link": "~/src/link", "closed": "~/closed/inner"}
    broker = serve("".join(
        f'[profiles.{name}]\nfilesystem.read = [{{ from = "{path}", optional = true }}]\n'
        for name, path in paths.items()))
    assert list(map(broker.refusal, paths)) == [
        "PROTECTED_PATH", "UNSAFE_PATH", "SOURCE_UNAVAILABLE"]


def test_three_dots_keep_the_parents_entries(serve, account):
    account.write_token("token", "{}")
    account.write(account.config / "more/base.toml", """
        [profiles.base]
        commands = [["cat", "..."]]
        env.files = ["base.env"]
        filesystem.read = ["~/a"]
        network = { mode = "proxy", allow = ["a.test"], local_ports = [7001] }
        secrets.T = { file = "../token", hosts = ["a.test"] }
    """)
    account.write(account.config / "more/base.env", "")
    files = [account.write(f"{name}/word", name) for name in "abc"]
    broker = serve("""
        include = ["more/base.toml"]
        [profiles.between]
        extends = "base"
        filesystem.read = ["...", "~/b"]
        [profiles.p]
        extends = "between"
        commands = ["...", ["...", "--version"]]
        env.files = ["..."]
        env.unset = ["...", "LANG"]
        filesystem.read = ["...", { from = "~/c", optional = true }]
        network = { allow = ["...", "b.test"], local_ports = ["...", 7002] }
        secrets.T = { file = "token", hosts = ["...", "b.test"] }
        [profiles.replaces]
        extends = "between"
        filesystem.read = ["~/c"]
    """)
    assert broker.run("p", "cat", *files).ok() == "abc"
    assert broker.run("replaces", "cat", *files).failed(1).out == "c"
    broker.run("p", "ls", "--version").ok()
    p, = (one for one in broker.report("profiles")["profiles"] if one["name"] == "p")
    assert p["env"]["files"] == [str(account.config / "more/base.env")]
    assert p["env"]["unset"] == ["LANG"]
    assert p["network"]["allow"] == p["secrets"][0]["hosts"] == ["a.test", "b.test"]
    assert p["network"]["local_ports"] == [7001, 7002]
    assert [grant.get("optional", False) for grant in p["filesystem"]["read"]] == [
        False, False, True]


@pytest.mark.parametrize("keys, words", [
    ('filesystem.hide = ["~/a", "..."]', "only as the first"),
    ('filesystem.hide = ["...", "..."]', "only as the first"),
    ('filesystem.read = [{ from = "~/a", optional = "yes" }]', "true or false"),
    # The parent's secret has no hosts, and with none the worker would get the value.
    ('secrets.T = { file = "t", hosts = ["..."] }', "at least one host"),
    (f'network.local_ports = ["...", {str(list(range(7002, 7050)))[1:]}', "past the limit"),
])
def test_a_list_is_judged_with_what_it_keeps(account, keys, words):
    account.write_policy(f"""
        [profiles.top]
        network = {{ mode = "proxy", allow = ["a.test"], local_ports = [7001] }}
        secrets.T = {{ file = "t", hosts = ["a.test"] }}
        [profiles.base]
        extends = "top"
        secrets.T.file = "t"
        [profiles.p]
        extends = "base"
        {keys}
    """)
    result = account.run("spawnctl", "policy", "check").failed(None)
    assert words in result.out + result.err
