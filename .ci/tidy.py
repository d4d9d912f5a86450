"""Runs clang-tidy on the build's units, or on those that have one of the files named.

Some checks and compiler warnings look only at the main file, and a unity unit's main file is a
list of #includes. So clang-tidy gets each unit's sources joined in one file, and its findings are
moved back to their own files and lines.
"""

import concurrent.futures
import os
import pathlib
import re
import subprocess
import sys
import tempfile

import tree

# From 22 it skips the libraries' headers, which takes two thirds off its time.
TIDY = "clang-tidy-22"
# This check follows every path of calls, and the proxy's coroutines have too many for it to end.
LEFT_OUT = {"helpers/proxy/main.cc": "-bugprone-exception-escape"}


def without_precompiled_headers(flags: list[str]) -> list[str]:
    """Clang cannot read GCC's."""
    kept: list[str] = []
    for flag in flags:
        if "cmake_pch" in flag and kept[-1] == "-include":
            kept.pop()
        else:
            kept.append(flag)
    return kept


def findings(unit: tree.Unit) -> str:
    lines, places = [], []
    for source in unit.sources:
        for number, line in enumerate(tree.read(source).removesuffix("\n").split("\n"), 1):
            lines.append(line + "\n")
            places.append(f"{source}:{number}")
    with tempfile.TemporaryDirectory() as scratch:
        joined = pathlib.Path(scratch, "unit.cc")
        joined.write_text("".join(lines))
        result = subprocess.run(
            [TIDY, "--quiet", f"--config-file={tree.CHECKOUT}/.clang-tidy", str(joined),
             "--checks=" + ",".join(LEFT_OUT[one] for one in unit.sources if one in LEFT_OUT),
             "--", *without_precompiled_headers(unit.flags)],
            cwd=tree.BUILD, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode == 0:
        return ""
    text = re.sub(rf"{re.escape(str(joined))}:(\d+)", lambda match: places[int(match[1]) - 1],
                  result.stdout)
    return f"clang-tidy failed on the unit of {unit.sources[0]}:\n{text}"


def main() -> int:
    wanted = set(sys.argv[1:] or tree.tracked("*.cc"))
    # A file that two targets compile is checked once.
    units = {tuple(unit.sources): unit for unit in tree.units() if wanted & set(unit.sources)}
    unchecked = wanted.difference(*units)
    for source in sorted(unchecked):
        print(f"{source}: no target in build/ compiles it, so it cannot be checked")
    failed = bool(unchecked)
    largest_first = sorted(units.values(), key=lambda unit: -len(unit.sources))
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in filter(None, pool.map(findings, largest_first)):
            print(text, flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
