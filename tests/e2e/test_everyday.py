"""A sandbox looks like an ordinary machine to ordinary programs."""

import pytest


def test_git_commits(broker, account):
    account.init_repository()
    broker.sh("plain", "echo text >file; git add .; git commit -m inside").ok()
    assert account.sh("git log -1 --format=%s; git show HEAD:file").ok() == "inside\ntext"


def test_git_commits_in_a_linked_worktree_and_prunes_no_other(broker, account):
    account.init_repository()
    account.sh("git worktree add ../one; git worktree add ../two").ok()
    broker.sh("plain", "touch f; git add .; git commit -m inside; git worktree prune || true",
              cwd=account.home / "src/one").ok()
    assert account.sh("git -C ../two log -1 --format=%s one").ok() == "inside"


def test_gcc_builds_and_runs_a_program(broker, account):
    account.write(account.project / "hello.c",
                  '#include <stdio.h>\nint main(void) { printf("%d", 6 * 7); }\n')
    assert broker.sh("plain", "make -sj2 CC=gcc hello; ./hello").ok() == "42"


@pytest.mark.parametrize("script, expected", [
    pytest.param("python3 -c 'import multiprocessing as m; print(m.Pool(1).map(abs, [-1]))'",
                 "[1]", id="python"),
    pytest.param("python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'",
                 "/dev/pts/0", id="openpty"),
    pytest.param("""node -e 'new (require("worker_threads").Worker)(`console.log(
                    require("child_process").execSync("echo hi") + "!")`, {eval: true})'""",
                 "hi\n!", id="node"),
    pytest.param("getent passwd $(id -un) | cut -d: -f6; id -gn >/dev/null",
                 "/home/plain", id="identity"),
    pytest.param("ssh -G demo.invalid | grep ^hostname", "hostname demo.invalid", id="ssh-config"),
    pytest.param("getent hosts $(uname -n) >/dev/null && echo found", "found", id="hostname"),
    pytest.param("echo a | cat /dev/stdin >/dev/stdout; bash -c 'cat <(echo b)'",
                 "a\nb", id="dev-links"),
    pytest.param("echo a b | awk '{ print $2 }'", "b", id="alternatives"),
])
def test_ordinary_commands(broker, script, expected):
    assert broker.sh("plain", script).ok() == expected


def test_an_interactive_bash_has_job_control(broker):
    terminal = broker.start_on_terminal("plain", "env", "PS1=prompt> ", "bash", "--norc", "-i")
    assert "job control" not in terminal.expect("(?s).*prompt> ")[0]
    terminal.type("sh -c 'echo job$((1 + 1)); read line; echo got$line; exec sleep 600'\n")
    terminal.expect("job2")
    terminal.type("\x1a")
    terminal.expect("(?s)Stopped.*prompt> ")
    terminal.type("fg\n")
    terminal.expect("sleep 600")
    terminal.type("back\n")
    terminal.expect("gotback")
    terminal.type("\x03")
    terminal.expect("prompt> ")
    terminal.type("exit $?\n")
    terminal.rest()
    assert terminal.process.wait() == 130


def test_a_terminal_has_a_name_a_size_and_a_type(broker):
    script = ": </dev/tty; test -c $(tty); echo $TERM $(stty size)"
    assert broker.start_on_terminal("plain", "sh", "-ec", script).rest() == "vt100 30 90\r\n"


def test_ctrl_c_and_resizes_reach_the_worker(broker):
    terminal = broker.start_on_terminal("plain", "sh", "-c", """
        trap 'stty size' WINCH; trap 'echo caught; exit 0' INT
        echo ready; while :; do sleep 0.1; done""")
    terminal.expect("ready")
    terminal.resize(40, 100)
    terminal.expect("40 100")
    terminal.type("\x03")
    assert "caught" in terminal.rest()
    assert terminal.process.wait() == 0
