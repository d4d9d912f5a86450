"""What the tables share."""

import pathlib
import re


def megabytes(pids, file, field):
    """The sum of a field in /proc, or None if that is closed to this user."""
    try:
        texts = [pathlib.Path(f"/proc/{pid}/{file}").read_text() for pid in pids]
    except PermissionError:
        return None
    return sum(int(re.search(rf"^{field}:\s+(\d+) kB", t, re.M)[1]) for t in texts) * 1024 / 1e6


def report_target(text: str, met: bool) -> None:
    print(f"Target ({text}):", "met" if met else "missed")
