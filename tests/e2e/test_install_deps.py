"""deploy/install-deps.sh removes no package.

The real apt and dpkg work on a database and a repository of empty packages that the test makes.
"""

import hashlib
import re
import subprocess

import pytest

from harness.host import CHECKOUT
from harness.waiting import PATIENCE

SCRIPT = CHECKOUT / "deploy/install-deps.sh"
BOOST = {"libboost-dev": "Depends: libboost1.74-dev\n",
         "libboost1.74-dev": "Conflicts: libboost1.81-dev\n",
         "libboost1.81-dev": "Conflicts: libboost1.74-dev\n"}


def stanza(name, fields=""):
    return (f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: A <a@a.invalid>\n"
            f"Description: empty\n{fields}")


class Debian:
    """Has all that the build needs, but for Boost and ninja-build."""

    def __init__(self, root):
        self.root = root
        for folder in ("bin", "repo", "etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/log/apt",
                       "var/lib/apt/lists", "var/cache/apt/archives", "var/lib/dpkg/info",
                       "var/lib/dpkg/updates"):
            (root / folder).mkdir(parents=True)
        (root / "bin/sudo").write_text('#!/bin/sh\nexec "$@"\n')
        (root / "bin/sudo").chmod(0o755)
        (root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{root}/repo ./\n")
        (root / "apt.conf").write_text(
            f'Dir "{root}"; Dir::State::status "{root}/var/lib/dpkg/status";\n'
            f'DPkg::Options {{ "--root={root}"; "--force-not-root"; "--log=/dev/null"; }};\n')
        self.env = {"PATH": f"{root}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                    "APT_CONFIG": f"{root}/apt.conf", "DPKG_ADMINDIR": f"{root}/var/lib/dpkg"}
        needed = re.search(r"^packages=\((.*?)\)", SCRIPT.read_text(), re.M | re.S)[1].split()
        for name in set(needed) - {"ninja-build", *BOOST}:
            self.has(name)
        for name, fields in BOOST.items():
            self.offers(name, fields)

    def has(self, name):
        (self.root / f"var/lib/dpkg/info/{name}.list").touch()
        with open(self.root / "var/lib/dpkg/status", "a") as status:
            print(stanza(name, BOOST.get(name, "")) + "Status: install ok installed\n", file=status)

    def offers(self, name, fields=""):
        control = self.root / f"sources/{name}/DEBIAN/control"
        control.parent.mkdir(parents=True)
        control.parent.chmod(0o755)
        control.write_text(stanza(name, fields))
        deb = self.root / f"repo/{name}.deb"
        self.run("dpkg-deb", "--build", control.parents[1], deb).check_returncode()
        with open(self.root / "repo/Packages", "a") as index:
            print(f"{stanza(name, fields)}Filename: ./{deb.name}\nSize: {deb.stat().st_size}\n"
                  f"SHA256: {hashlib.sha256(deb.read_bytes()).hexdigest()}\n", file=index)

    def run(self, *argv):
        return subprocess.run(argv, env=self.env, stdin=subprocess.DEVNULL, capture_output=True,
                              text=True, timeout=PATIENCE)

    def installed(self):
        listed = self.run("dpkg-query", "-W", "-f", "${db:Status-Status} ${Package}\n").stdout
        return set(re.findall(r"^installed (.*)", listed, re.M))


@pytest.fixture
def debian(tmp_path):
    return Debian(tmp_path)


@pytest.mark.parametrize("own, added", [
    ([], ["libboost-dev", "libboost1.74-dev"]),
    (["libboost-dev", "libboost1.74-dev"], []),
    (["libboost1.81-dev"], []),
], ids=["none", "default", "newer"])
def test_the_users_own_boost_is_used_or_else_the_default(debian, own, added):
    for name in own:
        debian.has(name)
    debian.offers("ninja-build")
    before = debian.installed()
    result = debian.run(SCRIPT)
    assert result.returncode == 0, result.stderr
    assert debian.installed() == before | {"ninja-build", *added}


def test_a_conflict_stops_the_script_and_removes_nothing(debian):
    debian.has("own-ninja")
    debian.offers("ninja-build", "Conflicts: own-ninja\n")
    before = debian.installed()
    result = debian.run(SCRIPT)
    assert result.returncode == 1 and "remove is disabled" in result.stderr
    assert "apt-get install --simulate" in result.stderr
    assert debian.installed() == before

    # The control: apt would have removed it.
    debian.run("apt-get", "install", "-y", "ninja-build").check_returncode()
    assert debian.installed() ^ before == {"own-ninja", "ninja-build"}
