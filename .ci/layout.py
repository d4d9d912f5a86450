"""Checks which folder may use which, what the broker links, and how much code has its privilege."""

import collections
import functools
import os
import re
import shlex
import sys
from collections.abc import Iterator

import tree

# A part is a folder with the subfolders that have no row, or one file. It may use the parts in
# its row, whatever those may use, and base/.
MAY_USE: dict[str, tuple[str, ...]] = {
    "base": (),
    "proto": (),
    "policy/model": (),
    "policy/requests": (),
    "policy/model/parse": ("policy/model", "policy/requests"),
    "policy/plan": ("policy/model",),
    "policy/review": ("policy/plan", "policy/model/parse"),
    "audit/writer": ("policy/plan", "proto"),
    "audit/reader": ("audit/writer",),
    "sandbox/init/messages": (),
    "sandbox/init": ("sandbox/init/messages",),
    "sandbox/host/system_calls.h": (),
    "sandbox/host": ("sandbox/init/messages", "sandbox/host/system_calls.h"),
    "sandbox/tools/probe_calls.h": (),
    "sandbox/tools": ("sandbox/tools/probe_calls.h",),
    "helpers/agent": (),
    "helpers/git": (),
    "helpers/policy": ("policy/model/parse",),
    "helpers/proxy": ("policy/requests",),
    "helpers/rpc": ("proto",),
    "helpers/ssh": (),
    "broker/secrets": ("policy/plan", "proto"),
    "broker/state": ("broker/secrets",),
    "broker/mediation": ("broker/secrets", "audit/writer"),
    "broker/sandboxes": ("broker/mediation", "sandbox/host"),
    "broker/cache": ("broker/sandboxes",),
    "broker/spawn": ("broker/cache", "broker/state"),
    "broker/accept": ("broker/spawn",),
    "broker": ("broker/accept",),
    "client/cpp": ("proto",),
    "client/examples": ("client/cpp",),
    "client/cli": ("client/cpp", "policy/review", "audit/reader", "sandbox/host/system_calls.h",
                   "sandbox/tools/probe_calls.h"),
}
# These may also include a helper's generated messages, and nothing else of it.
TALK_TO_HELPERS = {"broker/mediation", "broker/sandboxes", "broker/accept"}
NEVER_IN_THE_BROKER = {"policy/requests", "policy/model/parse", "policy/review", "audit/reader"}
PRIVILEGED_PROGRAMS = ("bin/spawnd", "bin/spawnd-launcher")
MOST_PRIVILEGED_LINES = 27_300
MOST_FILES_IN_A_FOLDER = 20

SOURCES = frozenset(tree.tracked("*.cc", "*.h", "*.proto"))
# Where the compiler looks, beside the including file's folder and the checkout.
INCLUDE_PATH = ("base/include", "client/cpp/include", "proto")


def part_of(path: str) -> str | None:
    while path and path not in MAY_USE:
        path = os.path.dirname(path)
    return path or None


@functools.cache
def usable_by(part: str) -> frozenset[str]:
    return frozenset({part, "base"}).union(*map(usable_by, MAY_USE[part]))


def includes(path: str) -> Iterator[tuple[int, str]]:
    """Yields the line and the file for each include of ours. A .proto stands for its headers."""
    for number, line in enumerate(tree.read(path).split("\n"), 1):
        if match := re.match(r'\s*(?:#\s*include|import(?: public)?)\s*["<](.*?)[">]', line):
            name = re.sub(r"(\.grpc)?\.pb\.h$", ".proto", match[1])
            for folder in (os.path.dirname(path), "", *INCLUDE_PATH):
                if (found := os.path.normpath(os.path.join(folder, name))) in SOURCES:
                    yield number, found
                    break


def check_includes() -> Iterator[str]:
    for path in sorted(path for path in SOURCES if not path.startswith("tests/")):
        part = part_of(path)
        if part is None:
            yield f"{path}: its folder has no row in .ci/layout.py"
            continue
        for number, used in includes(path):
            messages = used.startswith("helpers/") and used.endswith(".proto")
            if part_of(used) not in usable_by(part) and not (messages and part in TALK_TO_HELPERS):
                yield f"{path}:{number}: {part} may not use {used}"


def check_folders() -> Iterator[str]:
    counts = collections.Counter(os.path.dirname(path) for path in SOURCES)
    for folder, count in sorted(counts.items()):
        if count > MOST_FILES_IN_A_FOLDER:
            yield f"{folder}: {count} source files, and the limit is {MOST_FILES_IN_A_FOLDER}"
    for path in tree.tracked("*/CMakeLists.txt", ":!tests"):
        text = tree.read(path)
        is_library = re.search(r"^\s*(add_library|spawnd_library|spawnd_messages)\(", text, re.M)
        if is_library and not re.match(r"# \S", text):
            yield f"{path}:1: a library's first line must be a comment that gives its job"


@functools.cache
def link_inputs(target: str) -> frozenset[str]:
    """The words of the command that makes `target`, and of those that make its archives."""
    command = tree.output_of("ninja", "-C", str(tree.BUILD), "-t", "commands", "-s", target)
    words = {word for argument in shlex.split(command) for word in argument.split(",")}
    archives = [word for word in words - {target} if re.fullmatch(r"\w.*\.a", word)]
    return frozenset(words).union(*map(link_inputs, archives))


def linked_folders(*programs: str) -> set[str]:
    """The folders of the sources that are linked in, and of the headers that those include."""
    inputs = frozenset[str]().union(*map(link_inputs, programs))
    unread = [path for unit in tree.units() if unit.object_file in inputs for path in unit.sources]
    if not unread:
        sys.exit(f"cannot tell what is linked into {' and '.join(programs)}")
    files = set(unread)
    while unread:
        headers = {used for _, used in includes(unread.pop()) if used.endswith(".h")}
        unread += headers - files
        files |= headers
    return {os.path.dirname(path) for path in files}


def check_broker() -> Iterator[str]:
    for folder in sorted(linked_folders("bin/spawnd")):
        if part_of(folder) in NEVER_IN_THE_BROKER:
            yield f"spawnd may not link {folder}"
    if any(re.search(r"(^-l|/lib)(grpc|gpr)[^/]*$", word) for word in link_inputs("bin/spawnd")):
        yield "spawnd may not link gRPC"


def check_privileged_lines() -> Iterator[str]:
    lines = dict.fromkeys(sorted(linked_folders(*PRIVILEGED_PROGRAMS)), 0)
    for path in SOURCES:
        if (folder := os.path.dirname(path)) in lines and not path.endswith(".proto"):
            lines[folder] += sum(not re.match(r"\s*(//|$)", line)
                                 for line in tree.read(path).split("\n"))
    total = sum(lines.values())
    for folder, count in lines.items():
        print(f"{count:7,}  {folder}")
    print(f"{total:7,}  lines have the broker's privilege, of at most {MOST_PRIVILEGED_LINES:,}")
    if total > MOST_PRIVILEGED_LINES:
        yield f"{total - MOST_PRIVILEGED_LINES:,} too many lines run with the broker's privilege"


def main() -> int:
    faults = [*check_includes(), *check_folders(), *check_broker(), *check_privileged_lines()]
    for fault in faults:
        print(fault)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
