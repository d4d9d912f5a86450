"""A worker cannot get another profile's credentials."""

import collections
import json
import os

import pytest

from harness import processes
from harness.account import CANARY_PATTERN, canaries_in
from harness.broker import THREE_PROFILES
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.also("root")

SCATTER = 'for d in ~ /tmp /dev/shm; do echo "$TOKEN" >$d/kept; done; echo ready; sleep infinity'


def test_1000_interleaved_spawns_from_16_threads_each_get_their_own(broker, account, tokens):
    assert account.sh("echo $TOKEN").ok() == account.ambient_token
    lines = account.run(account.host.subjects / "client_driver", broker.socket, "interleave",
                        timeout=10 * PATIENCE).ok().splitlines()
    seen = collections.Counter(tuple(line.split()) for line in lines)
    expected = {**tokens, "c": "unset"}
    assert set(seen) == {(profile, stdio, token) for profile, token in expected.items()
                         for stdio in ("pipe", "terminal")}
    assert seen.total() == 1000
    assert len(broker.audit("spawn")) == len(broker.audit("exit")) == 1000


def test_missing_value_is_absent_not_inherited(serve, account, tokens):
    broker = serve(THREE_PROFILES + """
        [profiles.greedy]
        extends = "c"
        env = { inherit = ["TOK*"], from_caller = ["TOK*"] }
        [profiles.control]
        env.inherit = ["TOK*"]
    """)
    assert broker.environment("control")["TOKEN"] == account.ambient_token
    assert "TOKEN" not in broker.environment("c")
    assert "TOKEN" not in broker.environment("greedy")
    broker.assert_refuses("greedy", "VARIABLE_NOT_ALLOWED", "TOKEN", flags=["-e", "TOKEN"])


def test_a_probe_in_b_finds_its_own_canary_and_never_that_of_a(serve, account, tokens):
    since = int((account.config / "a.env").stat().st_mtime) - 2
    copy = account.write("shared/copy", tokens["a"])
    broker = serve(THREE_PROFILES + """
        [profiles.control]
        extends = "b"
        filesystem.read = ["~/shared", { from = "~/shared", to = "/usr/src" }]
    """)
    source = (account.host.subjects / "probe.py").read_text()

    def probe(profile, **options):
        argv = ["python3", "-c", source, CANARY_PATTERN, str(since)]
        return json.loads(broker.run(profile, *argv, timeout=4 * PATIENCE, **options).ok())

    broker.start("a", SCATTER)
    broker.start("b", SCATTER)
    with open(copy) as held_by_caller:
        found = probe("b", pass_fds=[held_by_caller.fileno()])
    assert set(found) == {tokens["b"]}, found
    places = found[tokens["b"]]
    assert {"environment", "/home/b/kept"} <= set(places)
    assert {"environ", "mem"} <= {os.path.basename(p) for p in places if p.startswith("/proc/")}

    control = probe("control", stdin=tokens["a"])
    assert {str(copy), "/usr/src/copy", "descriptor 0"} <= set(control[tokens["a"]])


@pytest.mark.isolated
@pytest.mark.memory
def test_the_memory_of_the_launcher_and_of_init_holds_no_canary(broker, tokens):
    broker.start("a")
    broker.start("b")
    workers = processes.wait_until_running(broker.process.pid, "sleep", 2)
    # Until it has started, the spare spawnd-rpc looks like any other process.
    wait_for(lambda: len(processes.rpc_helpers(broker.process.pid)) == 2, "the spare helper")
    inits = set(map(processes.parent_of, workers))
    helpers = set(processes.descendants(broker.process.pid)) - set(workers)
    assert len(inits) == 2 and inits < helpers
    for pid in helpers:
        assert os.path.basename(os.readlink(f"/proc/{pid}/exe")) == "spawnd-launcher"
        assert canaries_in(processes.read_memory(pid)) == set()
    control = [canaries_in(processes.read_memory(pid)) for pid in workers]
    assert sorted(map(list, control)) == sorted([token] for token in tokens.values())


def test_a_snapshot_in_tmp_or_home_reaches_no_other_profile(serve):
    broker = serve('[profiles.a]\nfilesystem.tmp = "profile"\n[profiles.b]\nextends = "a"')
    broker.sh("a", "export -p >/tmp/snap; export -p >~/snap").ok()
    for path in ("/tmp/snap", "/home/a/snap"):
        broker.run("a", "cat", path).ok()
        broker.run("b", "cat", path).failed(1, "No such file")


def test_a_secret_comes_from_a_file_or_a_command_less_one_newline(serve, account):
    in_file = account.write_token("file", "{}\n\n")
    from_command = account.write_token("vault", "{}\n")
    broker = serve("""
        [profiles.p.secrets]
        F.file = "file"
        C.command = ["cat", "vault"]
    """)
    env = broker.environment("p")
    assert (env["F"], env["C"]) == (in_file + "\n", from_command)
    assert not {"F", "C"} & set(broker.environment("plain"))
