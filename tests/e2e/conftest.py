import contextlib
import ctypes
import os
import pathlib
import signal
import sys
import time

import pytest

pytest.register_assert_rewrite("harness")
# The tests start programs while gRPC has threads, and never use gRPC in the child.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
# A shell's background job or nohup ignores these, and every program here would inherit that.
# Through the C library, because xdist does not always load this on the main thread.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
    if signal.getsignal(number) == signal.SIG_IGN:
        ctypes.CDLL(None).signal(number, None)

from harness import broker as brokers, host as hosts, ssh  # noqa: E402
from harness.account import Account  # noqa: E402
from harness.deployments import PerUser, System  # noqa: E402
from harness.outcomes import pytest_runtest_makereport  # noqa: E402, F401
from harness.waiting import PATIENCE  # noqa: E402


def pytest_addoption(parser):
    def directory(text):
        return pathlib.Path(text).resolve()
    parser.addoption("--programs", type=directory, default=hosts.CHECKOUT / "build/bin",
                     help="the directory that holds spawnd and spawnctl")
    parser.addoption("--test-programs", type=directory, default=hosts.CHECKOUT / "build/test-bin",
                     help="the directory that holds the tests' own programs and Python stubs")
    parser.addoption("--all-variants", action="store_true",
                     help="run tests as root and with a system broker, even if not marked `also`")


def pytest_configure(config):
    sys.path.append(str(config.getoption("test_programs") / "python"))


def variant(name):
    """A fixture's value that only a test marked also(name) gets, or any with --all-variants."""
    return pytest.param(name, marks=[pytest.mark.isolated, pytest.mark.variant(name)])


def is_wanted(item):
    also = {name for mark in item.iter_markers("also") for name in mark.args}
    assert also <= {"root", "system"}, item.nodeid
    return {mark.args[0] for mark in item.iter_markers("variant")} <= also


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("all_variants"):
        config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
        items[:] = filter(is_wanted, items)
    # So that no process is left with a long test when the others have finished.
    items.sort(key=lambda item: not item.get_closest_marker("long"))
    for item in items:
        rounds = 36 if item.get_closest_marker("long") else 12
        item.add_marker(pytest.mark.timeout(rounds * PATIENCE))
        if item.get_closest_marker("isolated") and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="needs root; run tests/run.sh with sudo"))


@pytest.fixture(scope="session")
def host(pytestconfig):
    options = map(pytestconfig.getoption, ("programs", "test_programs"))
    with contextlib.closing(hosts.Host(*options)) as machine:
        yield machine


@pytest.fixture(autouse=True)
def not_across_midnight():
    """The audit log starts another file at midnight UTC, and tests count its files and records."""
    left = -time.time() % 86400
    if left < PATIENCE:
        time.sleep(left + 0.1)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(params=["user", variant("root")])
def account(request, host, cleanup):
    """An ordinary user's. A test that is marked also("root") runs again as root."""
    return Account(host, hosts.ROOT if request.param == "root" else host.user, cleanup)


@pytest.fixture
def account_of(host, cleanup):
    """account_of(ROOT), (ANA) or (BEN), for a test that is marked `isolated`."""
    return lambda user: Account(host, user, cleanup)


@pytest.fixture
def serve(account):
    """serve(TOML) starts the account's broker on that policy, with the profile "plain" added."""
    def start(policy="", **options):
        account.write_policy(policy + brokers.PLAIN)
        return brokers.Broker(account, **options)
    return start


@pytest.fixture
def system(account_of):
    """Root, ana and ben around a system broker, for a test that is marked `isolated`."""
    return System(*map(account_of, (hosts.ROOT, hosts.ANA, hosts.BEN)))


@pytest.fixture(params=["user", variant("root"), variant("system")])
def site(request, host, account_of):
    """A user's broker. also("root", "system") adds runs with root's own and a system broker."""
    if request.param == "system":
        return request.getfixturevalue("system")
    return PerUser(account_of(hosts.ROOT if request.param == "root" else host.user))


@pytest.fixture
def tokens(account):
    return brokers.write_three_profiles(account)


@pytest.fixture
def broker(serve, tokens):
    """Serves "plain", "a" and "b", which have `tokens`, and "c", which has none."""
    return serve(brokers.THREE_PROFILES)


@pytest.fixture
def key(account):
    """The private key ~/.ssh/work."""
    return ssh.make_key(account, "work")


@pytest.fixture
def agent(account, key):
    return ssh.Agent(account, key)
