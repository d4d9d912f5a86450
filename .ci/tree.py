"""What the linters know of the checkout: its files, and how the build compiles them."""

import dataclasses
import json
import os
import pathlib
import re
import shlex
import subprocess

CHECKOUT = pathlib.Path(__file__).resolve().parents[1]
BUILD = CHECKOUT / "build"


def output_of(*argv: str) -> str:
    return subprocess.check_output(argv, cwd=CHECKOUT, text=True)


def tracked(*patterns: str) -> list[str]:
    return output_of("git", "ls-files", "-z", *patterns).split("\0")[:-1]


def read(path: str) -> str:
    return (CHECKOUT / path).read_text()


@dataclasses.dataclass(frozen=True)
class Unit:
    """One run of the compiler."""

    # Relative to the build directory.
    object_file: str
    flags: list[str]
    # Its tracked .cc files: many for a unity unit, and none for generated code.
    sources: list[str]


def units() -> list[Unit]:
    ours = set(tracked("*.cc"))
    found = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        _, *words = shlex.split(entry["command"])
        output = words.index("-o")
        files = [entry["file"]]
        if "/Unity/" in entry["file"]:
            files = re.findall(r'^#include "(.*)"', read(entry["file"]), re.M)
        names = (os.path.relpath(os.path.realpath(file), CHECKOUT) for file in files)
        found.append(Unit(words[output + 1], words[:output], [n for n in names if n in ours]))
    return found
