"""A prepared sandbox holds no secret, is used once, and cannot be told from a fresh one."""

import os
import pathlib
import re
import signal

import pytest

from harness.account import canaries_in, canary
from harness.broker import PLAIN, nested
from harness.host import ROOT
from harness.processes import Watch, descendants, read_memory
from harness.waiting import wait_for

POLICY = """
[profiles.p]
workspace = { roots = ["~/src"], hide = [".env", "later"], read_only = ["fixed"] }
env = { files = ["p.env"], allow = ["TOKEN"] }
[profiles.p.filesystem]
read = [{ from = "~/tools", to = "opt/tools" }]
home_files = { "conf/note" = "~/note" }
[profiles.twin]
extends = "p"
[profiles.private]
extends = "p"
filesystem.home = "private"
[profiles.layered]
extends = "plain"
filesystem.write = [{ from = "~/tools", to = "opt/tools" }]
filesystem.read = [{ from = "~/note", to = "opt/tools/version" }]
[profiles.lead]
extends = "plain"
may_spawn = ["p"]
"""

# All but what has a new number each time.
PORTRAIT = r"""
cut -d' ' -f4-6 /proc/self/mountinfo
grep -E '^(Umask|[UG]id|Groups|Sig[BIC]|Cap|NoNew|Seccomp)' /proc/self/status /proc/1/status
cat /proc/$$/limits /proc/net/dev ~/conf/note
ls /proc/$$/fd; set -- /proc/[0-9]*; echo $#; env | sort; pwd; uname -n
find ~ /tmp /dev /run -printf '%p %M %U\n' | sort
"""


@pytest.fixture
def token(account):
    account.write("tools/version", "old")
    account.write("note", "old")
    account.write(account.project / ".env", "made-up")
    account.mkdir(account.project / "fixed")
    return account.write_token("p.env")


@pytest.fixture
def broker(serve, token):
    return serve(POLICY)


def ready(broker):
    return broker.report("status")["prepared_sandboxes"]


def sandboxes(broker):
    """The processes below the launcher."""
    return descendants(broker.process.pid)[1:]


def waiting(broker):
    """Each prepared sandbox's init and worker, once no other is being built or is ending."""
    def settled():
        pids = sandboxes(broker)
        return len(pids) == 2 * ready(broker) and pids == sandboxes(broker) and [pids]
    return wait_for(settled, "the pool to settle")[0]


def prepare(broker, profile="p", *arguments):
    """Repeats a command until a sandbox is ready for the next. Returns waiting()."""
    def repeat():
        broker.run(profile, "true", *arguments).ok()
        return waiting(broker)
    return wait_for(repeat, "a prepared sandbox")


def look(broker, profile, script="true"):
    """Returns the script's output, and whether its process was there before the request."""
    earlier = sandboxes(broker)
    process = broker.start(profile, f"echo ready; read go; {script}")
    pid = max(broker.report("ps")["spawns"], key=lambda spawn: spawn["start_time"])["pid"]
    process.stdin.write(b"\n")
    process.stdin.close()
    output = process.output.rest().rstrip("\n")
    assert process.wait() == 0, output
    return output, pid in earlier


def look_in_prepared(broker, profile, script="true"):
    """On a slow machine one may expire before it is used, so this tries again."""
    def attempt():
        output, prepared = look(broker, profile, script)
        return prepared and [output]
    return wait_for(attempt, "a spawn in a prepared sandbox")[0]


@pytest.mark.parametrize("profile", ["p", "private"])
@pytest.mark.also("root")
def test_it_looks_like_a_fresh_one(broker, profile):
    fresh, prepared = look(broker, profile, PORTRAIT)
    assert not prepared and "/opt/tools" in fresh and "Seccomp:\t2" in fresh
    assert look_in_prepared(broker, profile, PORTRAIT) == fresh


def test_it_is_used_once(broker):
    leave = "ls -A /tmp /dev/shm | wc -l; touch /tmp/a /dev/shm/a"
    assert [look_in_prepared(broker, "private", leave) for _ in range(3)] == ["3"] * 3
    ids = [record["spawn_id"] for record in broker.audit("spawn")]
    assert len(set(ids)) == len(ids)


@pytest.mark.isolated
@pytest.mark.memory
@pytest.mark.also("root")
def test_it_holds_no_secret(broker, account, token):
    note, argument = canary(), "argument-" + os.urandom(8).hex()
    account.write("note", note)

    def holdings():
        pids = prepare(broker, "private", argument)
        try:
            return [(read_memory(pid), os.listdir(f"/proc/{pid}/root/home/private"))
                    for pid in pids]
        except OSError:  # It has expired.
            return None
    for memory, home in wait_for(holdings, "a prepared sandbox"):
        assert str(account.project) in memory and "opt" in home
        assert not canaries_in(memory) and argument not in memory and "conf" not in home
    assert look_in_prepared(broker, "private", "echo $TOKEN; cat ~/conf/note") == f"{token}\n{note}"


def test_its_secrets_and_home_files_are_those_of_its_request(broker, account):
    prepare(broker)
    token = account.write_token("p.env")
    home = broker.state / f"homes/{account.user.uid}/p/home"
    account.sh(f"echo spoilt >{home}/conf/note").ok()
    assert look(broker, "p", "echo $TOKEN; cat ~/conf/note")[0] == f"{token}\nold"


def test_it_is_for_one_profile_and_workspace(broker, account):
    prepare(broker)
    assert look(broker, "twin", "echo $HOME") == ("/home/twin", False)
    other = account.mkdir("src/other")
    assert broker.sh("p", f"pwd; ! ls {account.project}", cwd=other).ok() == str(other)


@pytest.mark.parametrize("change, script, expected", [
    ("echo made-up >later", "cat later", ""),
    ("echo made-up >new; mv new .env", "cat .env", ""),
    # The same file, but the cover has moved away with its old name.
    ("mv .env moved; ln moved .env", "cat .env", ""),
    ("mv fixed was; mkdir fixed", "touch fixed/a 2>/dev/null || echo refused", "refused"),
    ("p=$PWD; mv $p $p.old; mkdir $p; touch $p/new", "ls -A", "new"),
    ("mv ~/tools ~/was; mkdir ~/tools; echo new >~/tools/version", "cat ~/opt/tools/*", "new"),
    ("mv $STATE/home $STATE/was; mkdir -m 700 $STATE/home; touch $STATE/home/new",
     "ls ~/new", "/home/p/new"),
    ("mv $STATE/home/opt $STATE/home/was", "cat ~/opt/tools/version", "old"),
    ("rmdir $STATE/home/opt/tools", "cat ~/opt/tools/version", "old"),
])
def test_a_change_discards_it(broker, account, change, script, expected):
    prepare(broker)
    account.sh(change, env={"STATE": broker.state / f"homes/{account.user.uid}/p"}).ok()
    assert look(broker, "p", script) == (expected, False)


def test_a_replaced_mount_point_discards_it(broker, account):
    prepare(broker, "layered")
    account.sh("echo new >~/tools/saved; mv ~/tools/saved ~/tools/version").ok()
    assert look(broker, "layered", "cat ~/opt/tools/version") == ("old", False)


@pytest.mark.isolated
@pytest.mark.also("root")
def test_a_new_mount_discards_it(broker, account, account_of):
    root, point = account_of(ROOT), account.mkdir(account.project / "disk")
    prepare(broker)
    root.run("mount", "-t", "tmpfs", "none", point).ok()
    try:
        root.sh(f"echo seen >{point}/file").ok()
        assert look(broker, "p", "cat disk/file") == ("seen", False)
    finally:
        root.run("umount", "--lazy", point).ok()


def test_a_change_while_a_secret_is_fetched_discards_it(serve, account, token):
    flag = account.home / "swap"
    account.write(account.config / "fetch", f"""cd {account.project}
        if [ -e {flag} ]; then echo made-up >new; mv new .env; fi; echo value""")
    broker = serve(POLICY + '[profiles.slow]\nextends = "p"\nsecrets.S.command = ["sh", "fetch"]')
    look_in_prepared(broker, "slow")
    wait_for(lambda: ready(broker), "a prepared sandbox")
    flag.touch()
    assert broker.run("slow", "cat", ".env").ok() == ""


def test_a_reload_discards_it(broker, account):
    prepare(broker)
    account.write_policy(POLICY.replace('"later"', '"fixed"') + PLAIN)
    account.write(account.project / "fixed/file", "made-up")
    broker.ctl("reload").ok()
    assert ready(broker) == 0
    assert look(broker, "p", "ls fixed") == ("", False)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP, signal.SIGSTOP])
def test_one_that_was_killed_or_stopped_does_no_harm(broker, number):
    for pid in prepare(broker):
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            pass
    # init takes no hang-up, and stays until the pool lets it go.
    left = {signal.SIGKILL: 0, signal.SIGHUP: ready(broker)}.get(number)
    if left is not None:
        wait_for(lambda: len(sandboxes(broker)) <= left, "them to end")
    assert broker.run("p", "echo", "fine").ok() == "fine"


def test_it_holds_back_no_hang_up_for_its_command(broker):
    def masks():
        pids = prepare(broker)
        try:
            return [pathlib.Path(f"/proc/{pid}/status").read_text() for pid in pids]
        except OSError:  # It has expired.
            return None
    for status in wait_for(masks, "a prepared sandbox"):
        assert not int(re.search(r"SigBlk:\t(\w+)", status)[1], 16) & 1 << signal.SIGHUP - 1


def test_the_pool_is_bounded_and_empties_when_idle(serve, account, token):
    broker = serve(POLICY, argv=["spawnd", "--prepared", "2"])
    seen = []
    for profile in ("p", "twin", "private", "plain"):
        look_in_prepared(broker, profile)
        seen.append(ready(broker))
    assert 1 <= max(seen) <= 2
    wait_for(lambda: not sandboxes(broker), "the pool to empty")
    assert ready(broker) == 0


def test_it_can_be_turned_off(serve, account, token):
    broker = serve(POLICY, argv=["spawnd", "--prepared", "0"])
    assert not any(look(broker, "p")[1] for _ in range(8))
    account.run("spawnd", "--prepared", "-1").failed(2, "--prepared", "1024")


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_ends_with_the_broker(broker, cleanup, end):
    look_in_prepared(broker, "p")
    watch = Watch(prepare(broker), cleanup)
    getattr(broker, end)()
    watch.assert_all_end()


def test_a_workers_own_end_with_it(broker):
    repeat = " ".join(nested("p", "true"))
    count = "spawnctl status --json | grep -q 'prepared_sandboxes.: *[1-9]'"
    broker.sh("lead", f"until {repeat} && {count}; do :; done").ok()
    assert ready(broker) == 0


@pytest.mark.isolated
def test_it_is_for_one_caller(system):
    ana, ben = system.serve_both("[profiles.p]")
    prepare(ana)
    assert ready(ben) == 0
    assert ben.run("p", "id", "-un").ok() == "ben"
