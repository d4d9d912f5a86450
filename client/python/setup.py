"""Generates the message modules from proto/. A source archive has them, and needs no protoc."""

import pathlib
import shutil
import subprocess

import setuptools
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

HERE = pathlib.Path(__file__).resolve().parent
PROTO = HERE / "../../proto"
IS_ARCHIVE = (HERE / "PKG-INFO").exists()


def add_messages(top: pathlib.Path) -> None:
    """Writes the modules in `top`/spawnd/v1, beside their sources."""
    if IS_ARCHIVE:
        return
    sources = sorted(str(path.relative_to(PROTO)) for path in PROTO.glob("spawnd/v1/*.proto"))
    if not sources:
        raise SystemExit(f"{PROTO} has no .proto files. Build in a whole checkout, or from the "
                         "source archive.")
    if not shutil.which("protoc"):
        raise SystemExit("there is no protoc. Install protobuf-compiler.")
    out = top.resolve()
    subprocess.run(["protoc", f"--python_out={out}", f"--pyi_out={out}", *sources],
                   cwd=PROTO, check=True)
    for source in sources:
        shutil.copyfile(PROTO / source, out / source)


class BuildWithMessages(build_py):
    def run(self) -> None:
        super().run()
        add_messages(HERE if self.editable_mode else pathlib.Path(self.build_lib))


class ArchiveWithMessages(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        add_messages(pathlib.Path(base_dir))


setuptools.setup(cmdclass={"build_py": BuildWithMessages, "sdist": ArchiveWithMessages})
