"""The TypeScript package, installed from its tarball as a user would."""

import functools
import json
import shutil
import subprocess

from harness.host import CHECKOUT

PACKAGE = CHECKOUT / "client/typescript"


@functools.cache
def installed(host):
    """Returns a project outside the checkout that depends on it."""
    tarballs = list(PACKAGE.glob("spawnd-*.tgz"))
    assert len(tarballs) == 1, "run client/typescript/pack.sh"
    project = host.scratch / "node-project"
    # There is no network here, so the project has the dependencies that the package declares.
    locked = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    for name, entry in locked.items():
        if name and not entry.get("dev"):
            shutil.copytree(PACKAGE / name, project / name, dirs_exist_ok=True)
    # npm would fetch a package again if the link to its program were missing.
    shutil.copytree(PACKAGE / "node_modules/.bin", project / "node_modules/.bin", symlinks=True)
    (project / "package.json").write_text(json.dumps({"dependencies": locked[""]["dependencies"]}))
    subprocess.run(["npm", "install", "--offline", "--no-audit", "--no-fund", "--ignore-scripts",
                    "--no-update-notifier", "--loglevel=error", "--cache", project / "cache",
                    *tarballs], cwd=project, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["chmod", "-R", "a+rX", project], check=True)
    return project
