"""A worker's terminal behaves like any other."""

import pytest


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


@pytest.mark.also("root")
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


def test_a_script_carries_on_after_a_trapped_ctrl_c(broker):
    terminal = broker.start_on_terminal("plain", "sh", "-c", """
        trap 'echo caught' INT; sh -c 'echo ready; exec sleep infinity'; echo alive""")
    terminal.expect("ready")
    terminal.type("\x03")
    terminal.expect(r"caught\s+alive")
    assert terminal.process.wait() == 0


def test_a_pager_shows_a_pipe_and_takes_keys_from_the_terminal(broker):
    terminal = broker.start_on_terminal("plain", "sh", "-c", "seq -f line%g 500 | less")
    assert "line30" not in terminal.expect("(?s).*line29")[0]
    terminal.type("G")
    terminal.expect("line500")
    terminal.type("q")
    terminal.rest()
    assert terminal.process.wait() == 0
