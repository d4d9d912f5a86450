"""A worker's environment is built from nothing."""

import pytest

pytestmark = pytest.mark.also("root")

BASE = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "PWD", "SPAWND_PROFILE",
        "SPAWND_MANAGED"}
PROXY = {"HTTP_PROXY": "http://proxy.invalid", "https_proxy": "http://proxy.invalid"}


def test_only_the_base_variables_are_there(serve, account):
    env = serve(env=PROXY).environment("plain", env={"CALLERS": "1", **PROXY})
    assert set(env) == BASE
    assert env["PATH"] == "/usr/local/bin:/usr/bin:/bin"
    assert env["HOME"] == "/home/plain"
    assert env["PWD"] == str(account.project)
    assert env["SPAWND_PROFILE"] == "plain"


def test_inherit_takes_named_variables_from_the_broker_alone(serve):
    broker = serve('[profiles.p]\nenv.inherit = ["HTTP_*", "CALLERS"]', env=PROXY)
    env = broker.environment("p", env={"CALLERS": "1", "HTTP_PROXY": "the caller's"})
    assert set(env) - BASE == {"HTTP_PROXY"}
    assert env["HTTP_PROXY"] == PROXY["HTTP_PROXY"]


def test_from_caller_takes_named_variables_from_the_caller_alone(serve):
    broker = serve('[profiles.p]\nenv.from_caller = ["JOB_*"]', env={"JOB_BROKER": "1"})
    env = broker.environment("p", env={"JOB_ID": "7", "OTHER": "1"}, flags=["-e", "JOB_N=a=b"])
    assert {name: env[name] for name in set(env) - BASE} == {"JOB_ID": "7", "JOB_N": "a=b"}


def test_any_other_offered_variable_is_refused(broker):
    broker.assert_refuses("plain", "VARIABLE_NOT_ALLOWED", "EDITOR", "from_caller",
                          flags=["-e", "EDITOR=vi"])


def test_any_variable_can_be_left_out(serve):
    broker = serve('[profiles.p]\nenv.set = { A = "1" }\nenv.unset = ["*"]')
    assert broker.run("p", "/usr/bin/env").ok() == ""


def test_only_allowed_names_come_from_a_file(serve, account):
    account.write(account.config / "p.env", "AWS_KEY=1\nAWS_ID=2\nOTHER=3\n")
    broker = serve("""
        [profiles.none]
        env.files = ["p.env"]
        [profiles.some]
        env = { files = ["p.env"], allow = ["AWS_*"] }
    """)
    assert set(broker.environment("none")) == BASE
    assert set(broker.environment("some")) - BASE == {"AWS_KEY", "AWS_ID"}


def test_later_sources_win(serve, account):
    account.write(account.config / "1.env", "C=first\nD=first\nE=first\nF=first\n")
    account.write(account.config / "2.env", "D=second\n")
    account.write(account.config / "secret", "secret\n")
    broker = serve("""
        [profiles.p.env]
        inherit = ["LANG", "A", "B", "G"]
        from_caller = ["B"]
        files = ["1.env", "2.env"]
        allow = ["C", "D", "E", "F"]
        set = { F = "set" }
        unset = ["G"]
        [profiles.p.secrets]
        E.file = "secret"
    """, env=dict.fromkeys(["LANG", *"ABCDEFG"], "broker"))
    env = broker.environment("p", env={"B": "caller"})
    assert [env.get(name) for name in ["LANG", *"ABCDEFG"]] == [
        "broker", "broker", "caller", "first", "second", "secret", "set", None]


def test_env_files_are_read_as_people_write_them(serve, account):
    account.write(account.config / "p.env",
                  b'\xef\xbb\xbfexport A = "x #y" # note\r\nB=${A}!\nC=$(id)\nD="1\n2"\nE=\xff')
    env = serve('[profiles.p]\nenv = { files = ["p.env"], allow = ["*"] }').environment("p")
    assert [env[name] for name in "ABCDE"] == ["x #y", "x #y!", "$(id)", "1\n2", "\udcff"]


def test_path_comes_first_and_is_granted_read_only(serve, account):
    tools = account.write("tools/tool", "#!/bin/sh\necho tool ran\n", 0o755).parent
    broker = serve('[profiles.p]\nenv.path = ["~/tools"]')
    assert broker.environment("p")["PATH"] == f"{tools}:/usr/local/bin:/usr/bin:/bin"
    assert broker.run("p", "tool").ok() == "tool ran"
    broker.run("p", "touch", tools / "new").failed(1, "Read-only")
    broker.run("plain", tools / "tool").failed(127)


def test_the_callers_descriptors_and_signal_settings_stay_outside(broker, account):
    caller = ["sh", "-c", 'trap "" USR1; exec 7</dev/null; exec "$@"', "-"]
    report = ["sh", "-c", "ls /proc/$$/fd; exec grep -E '^Sig(Blk|Ign)' /proc/self/status"]
    outside = account.run(*caller, *report).ok().split()
    inside = account.run(*caller, *broker.run_argv("plain", *report)).ok().split()
    assert "7" in outside and outside[-1] != "0" * 16
    assert inside == ["0", "1", "2", "SigBlk:", "0" * 16, "SigIgn:", "0" * 16]
