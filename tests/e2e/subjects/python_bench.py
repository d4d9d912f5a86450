"""`spawnd.run` against `subprocess.run` of bubblewrap, in one Python process.

usage: python_bench.py ROUNDS BUBBLEWRAP... Prints each row's times in milliseconds, as JSON.
"""

import json
import random
import subprocess
import sys
import time

import spawnd

WARM_UP = 10


def main() -> None:
    rounds, bubblewrap = int(sys.argv[1]), sys.argv[2:]
    rows = {
        "Python bwrap": lambda: subprocess.run([*bubblewrap, "/bin/true"], check=True,
                                               stdin=subprocess.DEVNULL, capture_output=True),
        "spawnd.run": lambda: spawnd.run(["/bin/true"], profile="bench", check=True,
                                         stdin=subprocess.DEVNULL, capture_output=True),
    }
    times: dict[str, list[float]] = {name: [] for name in rows}
    for _ in range(WARM_UP + rounds):
        for name in random.sample(list(rows), len(rows)):
            start = time.perf_counter()
            rows[name]()
            times[name].append(1000 * (time.perf_counter() - start))
    json.dump({name: samples[WARM_UP:] for name, samples in times.items()}, sys.stdout)


if __name__ == "__main__":
    main()
