import contextlib
import os

import pytest

pytest.register_assert_rewrite("harness", "units")

from harness.outcomes import pytest_runtest_makereport  # noqa: E402, F401
from units import Login, SystemUnit, UserUnit  # noqa: E402


def pytest_configure():
    if os.uname().nodename != "spawnd-test":
        raise pytest.UsageError("these tests change the machine: run them with tests/vm/run.sh")


def pytest_runtest_logreport(report):
    """The cause at once, because the summary is minutes away."""
    if report.failed:
        print(f"\n{report.longreprtext}", flush=True)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def ana(cleanup):
    return Login("ana", cleanup)


@pytest.fixture
def ben(cleanup):
    return Login("ben", cleanup)


@pytest.fixture
def system(ana, cleanup):
    """The system's units, with ana as the caller."""
    return SystemUnit(Login("root", cleanup), ana)


@pytest.fixture(params=["user", "system"])
def unit(request, ana):
    """Runs the test twice: with ana's own units, and with the system's."""
    return UserUnit(ana) if request.param == "user" else request.getfixturevalue("system")
