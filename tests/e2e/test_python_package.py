"""The Python package builds from each kind of source. The other tests use a checkout's wheel."""

import shutil

import pytest

from harness import wheel
from harness.once import all_as_user  # noqa: F401

PYTHON = "/usr/bin/python3"
USE = """
import spawnd
with spawnd.Shell("plain", text=True) as shell:
    print(shell.run("echo ran", capture_output=True).stdout, spawnd.__file__)
"""


def from_checkout(account, checkout):
    return checkout / "client/python", {}


def from_git(account, checkout):
    account.init_repository(checkout)
    account.sh("git add . && git commit -qm all", cwd=checkout).ok()
    # Only what is committed is left.
    for part in ("proto", "client"):
        shutil.rmtree(checkout / part)
    return f"git+file://{checkout}#subdirectory=client/python", {}


def from_archive(account, checkout):
    make = f"from setuptools import build_meta; build_meta.build_sdist('{account.home}')"
    account.run(PYTHON, "-c", make, cwd=checkout / "client/python").ok()
    shutil.rmtree(checkout)
    archive, = account.home.glob("spawnd-*.tar.gz")
    # It needs no protoc.
    return archive, {"PATH": account.mkdir("empty")}


@pytest.mark.parametrize("source", [from_checkout, from_git, from_archive])
def test_the_wheel_builds_installs_and_runs_a_command(account, serve, source):
    checkout = account.home / "checkout"
    account.run("cp", "-r", wheel.copy_sources(account.root / "sources"), checkout).ok()
    requirement, env = source(account, checkout)
    site = account.home / "site"
    account.run(PYTHON, "-m", "pip", "--isolated", "--no-cache-dir", "--disable-pip-version-check",
                "install", "--no-index", "--no-deps", "--no-build-isolation", "--no-compile",
                "--target", site, requirement, env=env).ok()
    for name in ("py.typed", "v1/broker_pb2.pyi", "v1/channel.proto"):
        assert (site / "spawnd" / name).exists()
    serve()
    assert account.run(PYTHON, "-c", USE, env={"PYTHONPATH": site}).ok().split() == [
        "ran", str(site / "spawnd/__init__.py")]
