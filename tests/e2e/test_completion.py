"""Completion, by pressing Tab in a real bash."""

import re

import pytest

from harness.broker import PLAIN

PROFILES = "[profiles.work]\n[profiles.writer]\n"


@pytest.fixture
def complete(account):
    """complete(TEXT) types TEXT and Tab, and returns the line that results."""
    rc = account.write("bashrc", """
        source <(spawnctl completion bash)
        bind -x '"\\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='
        PS1='ready> '
    """)
    shell = account.start_on_terminal("bash", "--noprofile", "--rcfile", rc, "-i",
                                      env={"INPUTRC": "/dev/null", "TERM": "dumb"})
    shell.expect("ready> ")

    def press_tab(text):
        shell.type(f"{text}\t\x14")
        shell.expect("<<")
        return shell.expect("(.*?)>>")[1]
    return press_tab


def choices(account, *words):
    kind, *lines = account.run("spawnctl", "__complete", *words).ok().split("\n")
    assert kind == "choices"
    return [line.split("\t")[0] for line in lines]


def test_bash_completes_each_kind_of_word(account, complete):
    account.write_policy(PROFILES)
    account.write("other.toml", "version = 1\n[profiles.elsewhere]")
    account.write(account.project / "dotfile", "")
    account.mkdir(account.project / "docs")
    for typed, added in {
        "prof": "iles ",
        "--json policy ch": "eck ",
        "policy check dot": "file ",
        "completion z": "sh ",
        "reload --st": "",
        "reload --sto": "p-revoked ",
        "run --no-w": "orkspace ",
        "run -C do": "cs/",
        "run -p wo": "rk ",
        "run -tp wr": "iter ",
        "run --profile=wo": "rk ",
        "run -e A=b:c --label k=v -p wo": "rk ",
        "describe wo": "rk ",
        "describe work wo": "",
        "home reset -p wo": "rk ",
        "share -p work do": "cs/",
        "--policy ~/other.toml describe e": "lsewhere ",
        "run -p work -- sha256s": "um ",
        "run -e A=b -p work sha256s": "um ",
        "run -p work -- cat dot": "file ",
        "run -p work -- cat --no-w": "",
    }.items():
        assert complete(f"spawnctl {typed}") == f"spawnctl {typed}{added}"
    assert not account.state.exists()


def test_profiles_are_those_of_the_broker_that_run_would_use(account, serve):
    assert choices(account, "describe", "") == ["builtin"]
    broker = serve(PROFILES)
    account.write_policy(PLAIN)
    assert choices(account, "run", "-p", "") == ["plain", "work", "writer"]
    assert choices(account, "--socket", "absent", "run", "-p", "") == []
    broker.stop()
    assert choices(account, "run", "-p", "") == ["plain"]
    account.write_policy("not TOML")
    assert choices(account, "run", "-p", "") == []


def test_all_that_the_help_lists_is_offered(account):
    def check(*command):
        text = account.run("spawnctl", *command, "--help").ok()
        options, _, subcommands = text.partition("Subcommands:")
        names = re.findall(r"^  (-\S+)", options, re.M)
        assert set(",".join(names).split(",")) <= set(choices(account, *command, "-"))
        for name in re.findall(r"^  ([a-z][\w-]*)", subcommands, re.M):
            assert name in choices(account, *command, "")
            yield from check(*command, name)
        yield command

    assert {("run",), ("policy", "check")} < set(check())


def test_only_known_shells_have_a_script(account):
    assert account.run("spawnctl", "completion", "zsh").ok().startswith("#compdef spawnctl\n")
    assert "complete -c spawnctl" in account.run("spawnctl", "completion", "fish").ok()
    account.run("spawnctl", "completion", "csh").failed(2, "bash")
    account.run("spawnctl", "completion").failed(2, "SHELL")
