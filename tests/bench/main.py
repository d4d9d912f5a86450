"""Prints the tables of docs/performance.md, and whether each target is met."""

import argparse
import contextlib
import functools
import io
import os
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))

from against import against_table  # noqa: E402
from audit import audit_table  # noqa: E402
from chart import draw  # noqa: E402
from detached import detached_table  # noqa: E402
from guard import guard_table  # noqa: E402
from harness.account import Account  # noqa: E402
from harness.host import CHECKOUT, ROOT, Host  # noqa: E402
from local import local_table  # noqa: E402
from network import network_table  # noqa: E402
from rates import pipes_table, throughput_table  # noqa: E402
from reloads import reload_table  # noqa: E402
from review import review_table  # noqa: E402
from rules import rules_table  # noqa: E402
from scale import scale_table  # noqa: E402
from variables import variables_table  # noqa: E402
from variants import (container_table, named_table, python_table, ssh_table,  # noqa: E402
                      typescript_table)

TABLES = {"local": local_table, "guard": guard_table, "throughput": throughput_table,
          "pipes": pipes_table, "scale": scale_table, "named": named_table,
          "python": python_table, "ssh": ssh_table, "container": container_table,
          "network": network_table, "review": review_table, "audit": audit_table,
          "reload": reload_table, "rules": rules_table,
          "detached": detached_table, "typescript": typescript_table,
          "variables": variables_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500,
                        help="ssh gets a fifth of them, and containers one in 25; with fewer "
                             "than 10, slices are short and the scale is small")
    parser.add_argument("--only", action="append", choices=TABLES, help="repeatable")
    parser.add_argument("--chart", type=pathlib.Path, metavar="FILE",
                        help="draw the local table as SVG")
    parser.add_argument("--against", type=pathlib.Path, metavar="DIR",
                        help="only compare with the programs in DIR, such as the last release's")
    parser.add_argument("--as-root", action="store_true", help="run everything as root")
    parser.add_argument("--programs", type=pathlib.Path, default=CHECKOUT / "build/bin")
    parser.add_argument("--test-programs", type=pathlib.Path, default=CHECKOUT / "build/test-bin")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.chart and "local" not in (options.only or TABLES):
        parser.error("--chart draws the local table; add --only local")
    if options.as_root and os.geteuid() != 0:
        parser.error("--as-root needs root; run this with sudo")

    tables = {name: TABLES[name] for name in options.only or TABLES}
    if options.against:
        tables = {"against": functools.partial(against_table, programs=options.against)}

    with contextlib.closing(Host(options.programs.resolve(), options.test_programs)) as host:
        user = ROOT if options.as_root else host.user
        print(f"/bin/true, spawn to exit, interleaved: uid {user.uid}, "
              f"{len(os.sched_getaffinity(0))} CPUs, Linux {os.uname().release}")
        for name, table in tables.items():
            with contextlib.ExitStack() as cleanup:
                times = table(Account(host, user, cleanup), options.rounds)
                if name == "local" and options.chart:
                    options.chart.write_text(draw(times))
                sys.stdout.flush()
                # The harness prints the broker's log as it cleans up.
                with contextlib.redirect_stdout(io.StringIO()):
                    cleanup.close()


if __name__ == "__main__":
    main()
