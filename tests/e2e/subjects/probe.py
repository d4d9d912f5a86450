"""usage: probe.py PATTERN SINCE. Prints, as JSON, where in a sandbox each match of PATTERN is.

Under /usr, and of large files anywhere, it reads only those changed after the Unix time SINCE: an
older one cannot hold a value that was made up later.
"""

import collections
import contextlib
import json
import os
import re
import select
import stat
import subprocess
import sys

PATTERN = re.compile(sys.argv[1].encode())
# These describe all of memory, or lose what is read from them. `mem` is read through `maps`.
ENDLESS = re.compile(r"/proc/(kcore|kmsg|kpage\w+|.*/pagemap|.*/mem)")
PAGE, PIECE = os.sysconf("SC_PAGESIZE"), 16 << 20
found = collections.defaultdict(list)


def note(data, place):
    for match in set(PATTERN.findall(data)):
        found[match.decode()].append(place)


def search_file(path):
    with contextlib.suppress(OSError):
        info = os.stat(path)
        old = info.st_size > PIECE and info.st_ctime < int(sys.argv[2])
        if stat.S_ISREG(info.st_mode) and not ENDLESS.fullmatch(path) and not old:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                note(file.read() or b"", path)


def used_ranges(pid):
    """Some runtimes reserve gigabytes that they never touch."""
    with open(f"/proc/{pid}/pagemap", "rb", 0) as pages:
        for line in open(f"/proc/{pid}/maps"):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            for at in range(start, end, PIECE):
                size = min(PIECE, end - at)
                entries = os.pread(pages.fileno(), size // PAGE * 8, at // PAGE * 8)
                # The top bits of each entry say whether its page is in memory or in swap.
                if size < PIECE or max(entries[7::8], default=0) >= 0x40:
                    yield at, min(size + PAGE, end - at)


def search_memory(pid):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, size in used_ranges(pid):
            with contextlib.suppress(OSError, OverflowError):
                note(os.pread(memory.fileno(), size, start), f"/proc/{pid}/mem")


def search_tree(top):
    for directory, subdirectories, names in os.walk(top):
        if directory == "/":
            subdirectories.remove("usr")
        for name in names:
            search_file(os.path.join(directory, name))


def search_descriptors():
    # What the caller writes may still be on its way. The tests close it, so this ends.
    select.select([0], [], [])
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(os.fstat(fd).st_mode):
                search_tree(f"/proc/self/fd/{fd}/")
            elif fd not in (1, 2):
                os.set_blocking(fd, False)
                note(os.read(fd, 1 << 20), f"descriptor {fd}")


note(b"\0".join(os.environb.values()), "environment")
search_descriptors()
search_tree("/")
for process in filter(str.isdigit, os.listdir("/proc")):
    search_memory(process)
newer = subprocess.run(["find", "/usr", "-type", "f", "-newerct", f"@{sys.argv[2]}", "-print0"],
                       stdout=subprocess.PIPE)
for changed in newer.stdout.split(b"\0")[:-1]:
    search_file(os.fsdecode(changed))
json.dump(found, sys.stdout)
