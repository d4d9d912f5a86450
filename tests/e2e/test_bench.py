"""The benchmark runs. How fast is not a test's business."""

import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness.host import CHECKOUT

LOCAL_ROWS = ("posix_spawn", "bubblewrap", "C++ client", "nothing prepared", "spawnctl run",
              "first request")


def run_tables(config, tables, *flags):
    return subprocess.check_output(
        [sys.executable, "-B", CHECKOUT / "tests/bench/main.py", "--rounds", "3", *flags,
         *(f"--only={table}" for table in tables.split()),
         "--programs", config.getoption("programs"),
         "--test-programs", config.getoption("test_programs")], text=True)


def assert_has(report, rows, targets):
    for row in rows:
        assert re.search(rf"^{re.escape(row)} +\d+\.\d+ +\d+\.\d+ ", report, re.M), report
    assert len(re.findall("^Target .*: (met|missed)$", report, re.M)) == targets, report


@pytest.mark.parametrize("flags", [[], pytest.param(["--as-root"], marks=pytest.mark.isolated)],
                         ids=["user", "root"])
@pytest.mark.long
def test_the_benchmark_prints_every_row(pytestconfig, tmp_path, flags):
    report = run_tables(pytestconfig, "local named python ssh container network review audit",
                        "--chart", tmp_path / "chart.svg", *flags)
    assert_has(report, (*LOCAL_ROWS, "named sandbox", "bare ssh", "ssh backend", "podman exec",
                        "named container", "podman run", "new container", "Python bwrap",
                        "spawnd.run", "tunnel MB/s", "event ms, plain", "event ms, tunnelled",
                        "event ms, intercepted", "policy check", "policy who-can",
                        "policy check --ceiling", "audit query --secret"),
               targets=16 + (os.geteuid() == 0))
    assert re.search(r"^after one request +[1-9]\d*\.\d ", report, re.M), report
    for row in ("tunnelled", "intercepted"):
        assert re.search(rf"^3 {row} +[1-9]\d*\.\d$", report, re.M), report
    assert re.search(r"^6000 records +\d+\.\d+ +[1-9]\d*\.\d$", report, re.M), report

    labels = [text.text for text in ElementTree.parse(tmp_path / "chart.svg").findall("{*}text")]
    for row in LOCAL_ROWS:
        median = re.search(rf"^{re.escape(row)} +(\S+)", report, re.M)[1]
        drawn = labels[labels.index(row) + 1].split()[0]
        assert float(drawn) == pytest.approx(float(median), abs=0.06)


def test_the_benchmark_times_a_reload(pytestconfig):
    assert_has(run_tables(pytestconfig, "reload"), ("reload, 1 running", "reload, 10 running"), 1)


@pytest.mark.long
def test_the_benchmark_measures_under_load(pytestconfig):
    report = run_tables(pytestconfig, "guard throughput pipes scale")
    is_root = os.geteuid() == 0
    assert_has(report, ("8 bubblewrap", "8 C++ clients", "plain pipe", "returned pipe", "0 running",
                        "10 running", "10 profiles", "100 profiles", "empty, guard",
                        "100 files, no guard", "leaves nothing", "no settings"),
               targets=10 + is_root)
    memory = r"^with 10 +[1-9]\d*\.\d+\neach sandbox " if is_root else r"\): needs root"
    assert re.search(memory, report, re.M), report


@pytest.mark.isolated
def test_the_benchmark_measures_rules_and_a_push(pytestconfig):
    report = run_tables(pytestconfig, "rules")
    assert_has(report, ("no secret used", "no rules", "100 rules"), targets=2)
    assert re.search(r"^a push of 6 MB +[1-9]\d*\.\d$", report, re.M), report


def test_the_benchmark_times_typescript(pytestconfig):
    assert_has(run_tables(pytestconfig, "typescript"), ("Node bwrap", "spawnd execFile"), targets=1)


def test_the_benchmark_measures_many_variables(pytestconfig):
    assert_has(run_tables(pytestconfig, "variables"), ("40 variables", "400 variables"), targets=1)


@pytest.mark.isolated
def test_the_benchmark_weighs_detached_terminals(pytestconfig):
    report = run_tables(pytestconfig, "detached")
    assert_has(report, (), targets=1)
    assert re.search(r"^in all +\d+\.\d+$", report, re.M), report
