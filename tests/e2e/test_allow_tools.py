"""`spawnctl allow --tool`: one command makes the user's own toolchain work in a sandbox."""

import json
import shutil
import subprocess
import tomllib

import pytest

from harness.account import CANARY_PATTERN, canaries_in, canary
from harness.broker import PLAIN
from harness.host import CHECKOUT
from harness.waiting import PATIENCE

pytestmark = pytest.mark.isolated


@pytest.fixture(autouse=True)
def policy(account):
    return account.write_policy(PLAIN + '[profiles.work]\nextends = "plain"\n')


@pytest.fixture
def prefix(account):
    """A conda environment in the home, with real mise, pnpm, Node, Go and uv."""
    installed = CHECKOUT / ".cache/toolchains"
    if not installed.exists():
        pytest.skip("needs micromamba; run tests/build.sh with it on PATH")
    shown = account.mkdir("conda/envs/tools")
    subprocess.run(["mount", "--bind", "-o", "ro", installed, shown], check=True)
    account.cleanup.callback(subprocess.run, ["umount", "--lazy", shown], check=True)
    return shown


def put_on_path(account, directory):
    account.env["PATH"] = f"{directory}:{account.env['PATH']}"


def install(account, program):
    """As the program's own installer does."""
    shutil.copy(program, account.mkdir(".local/bin"))
    put_on_path(account, account.home / ".local/bin")


def inside(account, script):
    return account.run("spawnctl", "run", "-p", "work", "--", "sh", "-ec", script,
                       timeout=4 * PATIENCE)


def assert_one_command_is_enough(account, tool, script):
    outside = account.sh(script).ok()
    assert inside(account, script).out.rstrip("\n") != outside
    assert "next start" in account.run("spawnctl", "allow", "-p", "work", "--tool", tool).ok()
    assert inside(account, script).ok() == outside
    assert "already" in account.run("spawnctl", "allow", "-p", "work", "--tool", tool).ok()


def assert_no_secret_shows(account, directory):
    search = f"grep -rIhE '{CANARY_PATTERN}' {directory} || true"
    assert canaries_in(account.sh(search).ok())
    assert not canaries_in(inside(account, search).ok())


def program(account, path, says):
    return account.write(path, f"#!/bin/sh\necho {says}\n", 0o755)


def test_condas_node(account, prefix):
    account.env["CONDA_PREFIX"] = prefix
    put_on_path(account, prefix / "bin")
    assert_one_command_is_enough(account, "conda", "node -p process.execPath")


def test_condas_settings_are_hidden(account):
    account.write("conda/.condarc", f"channels: [https://a.test/t/{canary()}]")
    account.write("conda/envs/a/conda-meta/state", json.dumps({"env_vars": {"KEY": canary()}}))
    account.mkdir("conda/conda-meta")
    put_on_path(account, program(account, "conda/bin/conda", "base").parent)
    assert_one_command_is_enough(account, "conda", "conda")
    assert_no_secret_shows(account, account.home / "conda")


def test_mises_shims_follow_the_project_and_then_the_users_default(account, prefix):
    install(account, prefix / "bin/mise")
    for version in ("1.0.0", "2.0.0"):
        program(account, f".local/share/mise/installs/jq/{version}/jq", version)
    account.write(".config/mise/config.toml", f'tools.jq = "1.0.0"\nenv.KEY = "{canary()}"\n')
    account.write(account.project / "new/mise.toml", 'tools.jq = "2.0.0"\nenv.A = "1"\n')
    account.sh("mise trust new/mise.toml; mise reshim").ok()
    put_on_path(account, account.home / ".local/share/mise/shims")
    assert account.sh("jq; cd new; jq").ok() == "1.0.0\n2.0.0"
    assert_one_command_is_enough(account, "mise", "jq; cd new; jq")
    assert_no_secret_shows(account, account.home / ".config")


@pytest.mark.long
def test_pnpm_adds_to_what_was_installed_outside_and_cannot_write_the_users_store(account, prefix):
    put_on_path(account, prefix / "bin")
    for name in "ab":
        account.write(account.project / f"{name}/package/package.json",
                      json.dumps({"name": name, "version": "1.0.0"}))
        account.sh(f"tar czf {name}.tgz -C {name} package").ok()
    account.write(account.project / "package.json", "{}")
    account.sh("pnpm add --offline ./a.tgz", timeout=4 * PATIENCE).ok()
    store = account.home / ".local/share/pnpm/store"
    stored = set(store.rglob("*"))
    account.run("spawnctl", "allow", "-p", "work", "--tool", "pnpm").ok()
    inside(account, "pnpm add --offline ./b.tgz; ls node_modules/a/ node_modules/b/").ok()
    assert stored and set(store.rglob("*")) == stored
    assert str(store) in (account.project / "node_modules/.modules.yaml").read_text()


def test_go_and_its_proxy(account, prefix, policy):
    put_on_path(account, prefix / "bin")
    assert_one_command_is_enough(account, "go", "go version; go list fmt")
    account.write(".config/go/env", f"GOPROXY=https://ana:{canary()}@go.test/mod,direct\n"
                  "GOSUMDB=off\nGOPRIVATE=*.co.test\n")
    account.run("spawnctl", "allow", "-p", "work", "@go").ok()
    network = tomllib.loads(policy.read_text())["profiles"]["work"]["network"]
    assert network == {"mode": "proxy", "allow": ["...", "go.test"]}
    assert inside(account, "go env GOPROXY GOSUMDB GOPRIVATE").ok().split() == [
        "https://go.test/mod,direct", "off", "*.co.test"]


def test_uv_finds_the_pythons_that_it_manages(account, prefix):
    install(account, prefix / "bin/uv")
    python = account.mkdir(".local/share/uv/python/cpython-3.11.0-linux-x86_64-gnu/bin")
    shutil.copy("/usr/bin/python3", python / "python3.11")
    account.sh(f"uv venv -q --offline -p {python}/python3.11").ok()
    assert_one_command_is_enough(account, "uv", "uv run --offline --no-project python -c "
                                 "'import os, sys; print(os.path.realpath(sys.executable))'")


# Neither Debian nor conda-forge has these three, so their trees are made here as they make them.

def test_rustups_proxies_find_its_toolchains_and_cargos_tokens_stay_out(account):
    program(account, ".rustup/toolchains/stable/bin/rustc", "stable")
    proxy = account.write(".cargo/bin/rustup", '#!/bin/sh\nexec "${RUSTUP_HOME:-$HOME/.rustup}'
                          '/toolchains/stable/bin/${0##*/}"\n', 0o755)
    account.symlink(".cargo/bin/rustc", "rustup")
    account.write(".cargo/credentials.toml", f'registry.token = "{canary()}"')
    put_on_path(account, proxy.parent)
    assert_one_command_is_enough(account, "rustup", "rustc")
    assert_no_secret_shows(account, account.home / ".cargo")
    inside(account, "touch $RUSTUP_HOME/new").failed(1, "Read-only")


def test_pyenvs_shims(account):
    root = account.home / ".pyenv"
    program(account, root / "versions/3.9.1/bin/python3", "3.9.1")
    account.write(root / "version", "3.9.1\n")
    account.write(root / "libexec/pyenv", '#!/bin/sh\nexec "$PYENV_ROOT/versions/'
                  '$(cat "$PYENV_ROOT/version")/bin/$2"\n', 0o755)
    account.write(root / "shims/python3", f'#!/bin/sh\nexport PYENV_ROOT={root}\n'
                  f'exec {root}/libexec/pyenv exec python3\n', 0o755)
    put_on_path(account, root / "shims")
    assert_one_command_is_enough(account, "pyenv", "python3 -V")


@pytest.mark.parametrize("active, wanted", [("v9.0.0", "v9.0.0"), (None, "v20.10.0")])
def test_nvm_gives_the_node_in_use_or_the_default(account, active, wanted):
    for version in ("v9.0.0", "v20.9.0", "v20.10.0", "v22.0.0"):
        program(account, f".nvm/versions/node/{version}/bin/node", version)
    account.write(".nvm/alias/default", "20\n")
    if active:
        put_on_path(account, account.home / f".nvm/versions/node/{active}/bin")
    account.run("spawnctl", "allow", "-p", "work", "--tool", "nvm").ok()
    assert inside(account, "node").ok() == wanted


def test_a_later_login_is_hidden_and_from_heirs_too(account):
    account.write_policy(PLAIN + """[profiles.base]\nextends = "plain"
        [profiles.work]\nextends = "base"\nfilesystem.hide = ["~/other"]\n""")
    program(account, ".nvm/versions/node/v22.0.0/bin/node", "22")
    account.run("spawnctl", "allow", "-p", "base", "--tool", "nvm").ok()
    account.write(".nvm/versions/node/v22.0.0/etc/npmrc", canary())
    program(account, ".nvm/versions/node/v9.0.0/bin/node", "9")
    account.write(".nvm/versions/node/v9.0.0/etc/npmrc", canary())
    account.run("spawnctl", "allow", "-p", "base", "--tool", "nvm").ok()
    assert inside(account, "node").ok() == "22"
    assert_no_secret_shows(account, account.home / ".nvm")


def test_a_tool_in_a_conda_environment_does_not_break_its_neighbours(account, prefix):
    account.env["PATH"] += f":{prefix}/bin"
    account.run("spawnctl", "allow", "-p", "work", "--tool", "pnpm").ok()
    inside(account, "node --version; pnpm --version").ok()


def test_a_grant_that_is_too_wide_or_would_be_refused_is_not_made(account, policy):
    account.write_policy(policy.read_text().partition("\n")[2]
                         + '[profiles.other]\nsecrets.KEY.file = "~/.pyenv/key"\n')
    before = policy.read_text()
    account.write(".pyenv/key", canary())
    account.mkdir(".pyenv/shims")
    account.mkdir("toolchains")
    allow = ("spawnctl", "allow", "-p", "work", "--tool")
    account.run(*allow, "pyenv").failed(2, "would be refused", ".pyenv/key")
    account.run(*allow, "rustup", env={"RUSTUP_HOME": account.home}).failed(2)
    assert policy.read_text() == before
