"""The benchmark runs. How fast is not a test's business."""

import re
import subprocess
import sys

import pytest

from harness.host import CHECKOUT


@pytest.mark.parametrize("flags", [[], pytest.param(["--as-root"], marks=pytest.mark.isolated)],
                         ids=["user", "root"])
def test_the_benchmark_prints_every_row(pytestconfig, flags):
    report = subprocess.check_output(
        [sys.executable, "-B", CHECKOUT / "tests/bench/latency.py", "--rounds", "3", *flags,
         "--programs", pytestconfig.getoption("programs"),
         "--test-programs", pytestconfig.getoption("test_programs")], text=True)
    for row in ("posix_spawn", "bubblewrap", "C++ client", "spawnctl run", "first request",
                "named sandbox", "bare ssh", "ssh backend", "podman exec", "named container",
                "podman run", "new container", "Python bwrap", "spawnd.run"):
        assert re.search(rf"^{re.escape(row)} +\d+\.\d+ +\d+\.\d+ ", report, re.M), report
    assert re.search(r"^after one request +[1-9]\d*\.\d ", report, re.M), report
    for row in ("tunnel MB/s", "event ms, plain", "event ms, tunnelled", "event ms, intercepted",
                "policy check", "policy who-can"):
        assert re.search(rf"^{row} +\d+\.\d+ +\d+\.\d+ ", report, re.M), report
    for row in ("tunnelled", "intercepted"):
        assert re.search(rf"^3 {row} +[1-9]\d*\.\d$", report, re.M), report
    assert re.search(r"^6000 records +\d+\.\d+ +[1-9]\d*\.\d$", report, re.M), report
    assert len(re.findall("^Target .*: (met|missed)$", report, re.M)) == 13, report
