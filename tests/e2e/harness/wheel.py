"""The Python package, built into a wheel and installed as a user would."""

import functools
import shutil
import subprocess

from harness.host import CHECKOUT


def copy_sources(top):
    """The parts of the checkout that the package is built from, for any user to read."""
    for part in ("proto", "client/python"):
        shutil.copytree(CHECKOUT / part, top / part, ignore=shutil.ignore_patterns(
            "build", "*.egg-info", "__pycache__", "*_pb2.py*"))
    subprocess.run(["chmod", "-R", "a+rX", top], check=True)
    return top


@functools.cache
def installed(host):
    """Returns the directory for PYTHONPATH. The wheel is built once for each session, offline."""
    work = copy_sources(host.scratch / "wheel")

    def pip(command, *arguments):
        subprocess.run(["/usr/bin/python3", "-m", "pip", "--isolated", "--quiet", "--no-cache-dir",
                        "--disable-pip-version-check", command, "--no-index", "--no-deps",
                        *arguments], check=True, umask=0o022)

    pip("wheel", "--no-build-isolation", "--wheel-dir", work / "dist", work / "client/python")
    wheel, = (work / "dist").glob("spawnd-*.whl")
    pip("install", "--root-user-action=ignore", "--target", work / "site", wheel)
    subprocess.run(["chmod", "-R", "a+rX", work], check=True)
    return work / "site"
