"""Generates the message modules from proto/ while the wheel is built."""

import pathlib
import shutil
import subprocess

import setuptools
from setuptools.command.build_py import build_py

PROTO = pathlib.Path(__file__).resolve().parent / "../../proto"


class BuildWithMessages(build_py):
    def run(self) -> None:
        sources = sorted(str(path.relative_to(PROTO)) for path in PROTO.glob("spawnd/v1/*.proto"))
        if not sources:
            raise SystemExit(f"{PROTO} has no .proto files. Build the wheel in a whole checkout.")
        if not shutil.which("protoc"):
            raise SystemExit("there is no protoc. Install protobuf-compiler.")
        super().run()
        out = pathlib.Path(self.build_lib).resolve()
        subprocess.run(["protoc", f"--python_out={out}", f"--pyi_out={out}", *sources],
                       cwd=PROTO, check=True)


setuptools.setup(cmdclass={"build_py": BuildWithMessages})
