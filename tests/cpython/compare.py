"""Runs modules of CPython's test suite as a made-up user, outside and inside, and compares them."""

import contextlib
import sys
from xml.etree import ElementTree

from harness.account import Account
from harness.host import CHECKOUT, Host

MODULES = [f"test_{name}" for name in """
    epoll fcntl fileio fork1 glob grp io mmap multiprocessing_fork openpty os pathlib poll
    posix posixpath pty pwd resource select selectors shutil signal socket stat subprocess tempfile
    thread threading time wait3 wait4""".split()]
SECONDS = 1800
POLICY = '[profiles.p]\nworkspace.roots = ["~/src"]\n'


def outcomes(account, module, wrapper=()):
    """By test: "passed", "skipped" or "failed"."""
    report = account.project / "report.xml"
    report.unlink(missing_ok=True)
    # On a kernel without UDP-Lite, its tests crash the suite's own runner.
    result = account.run(*wrapper, "python3.11", "-m", "test", "--junit-xml", report,
                         "--ignore", "*UDPLITE*", module, timeout=SECONDS,
                         env={"TMPDIR": None})
    found = {}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        kinds = {child.tag for child in case}
        outcome = ("failed" if kinds & {"error", "failure"} else
                   "skipped" if "skipped" in kinds else "passed")
        # A test with subtests is listed more than once.
        if found.get(case.get("name")) != "failed":
            found[case.get("name")] = outcome
    if not found:
        sys.exit(f"{module} ran no test:\n{result.out}{result.err}")
    return found


def compare(account, module):
    """Prints the differences, and returns their number."""
    outside = outcomes(account, module)
    inside = outcomes(account, module, ["spawnctl", "run", "-p", "p", "--"])
    passed = [name for name, outcome in outside.items() if outcome == "passed"]
    differing = [name for name in passed if inside.get(name) != "passed"]
    print(f"{module}: {len(passed)} pass outside, and {len(passed) - len(differing)} inside too",
          flush=True)
    for name in differing:
        print(f"  {name}: {inside.get(name, 'not run')}")
    return len(differing)


def main():
    with contextlib.ExitStack() as cleanup:
        host = cleanup.enter_context(contextlib.closing(Host(CHECKOUT / "build/bin")))
        account = Account(host, host.user, cleanup)
        account.write_policy(POLICY)
        differences = sum(compare(account, module) for module in sys.argv[1:] or MODULES)
    print(f"{differences} differences")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
