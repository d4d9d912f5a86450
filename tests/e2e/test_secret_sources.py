"""`as_file`, and what a secret's command is told of the request."""

import os

import pytest

from harness.account import canaries_in, canary
from harness.engine import Engine
from harness.scoped import made_up_internet, reload, with_key  # noqa: F401

pytestmark = pytest.mark.isolated
FILED = """[profiles.work]
extends = "plain"
secrets.KUBECONFIG = { file = "kube.yaml", as_file = true }
"""


@pytest.mark.also("root", "system")
def test_the_variable_names_a_read_only_file_in_memory(site):
    content = f"users:\n  - token: {canary()}\n".encode() + b"\0\xff\n"
    site.owner.write(site.owner.config / "kube.yaml", content)
    broker = site.serve(FILED)
    check_file(broker, content)
    assert not canaries_in(str(broker.environment("work")))
    broker.sh("plain", "cat /run/spawnd/secrets/KUBECONFIG").failed(1, "No such file")
    assert [one["name"] for one in broker.audit("spawn")[0]["secrets"]] == ["KUBECONFIG"]


def check_file(broker, content):
    assert os.fsencode(broker.sh("work", 'cat "$KUBECONFIG"').out) == content
    assert broker.sh("work", 'stat -f -c %T "$KUBECONFIG"').ok() == "tmpfs"
    for attempt in ('chmod u+w "$KUBECONFIG"', 'rm -f "$KUBECONFIG"', 'touch "$KUBECONFIG.2"'):
        broker.sh("work", attempt).failed(1, "Read-only file system")


def test_a_container_has_it_too_and_no_disk_does(serve, account):
    token = account.write_token("kube.yaml", "{}\n")
    engine = Engine(account)
    broker = serve(FILED + f"backend = {engine.backend}", env=engine.env)
    check_file(broker, f"{token}\n".encode())
    broker.start("work")
    assert account.run("grep", "-rlsD", "skip", token, account.root).out.split() == [
        str(account.config / "kube.yaml")]


def test_each_command_of_a_named_sandbox_has_the_latest_content(serve, account):
    broker = serve(FILED)
    for _ in range(2):
        token = account.write_token("kube.yaml", "{}")
        assert broker.sh("work", 'cat "$KUBECONFIG"', flags=["--sandbox", "box"]).ok() == token
    assert len(broker.audit("sandbox_start")) == 1
    reload(broker, FILED + 'env.set.KUBECONFIG = "none"\nsecrets.B = { file = "kube.yaml", '
                           'as_file = true }')
    assert broker.sh("work", "ls /run/spawnd/secrets", flags=["--sandbox", "box"]).ok() == "B"


def test_with_hosts_the_file_holds_a_placeholder(serve, account, internet):
    api = internet.https("api.test")
    api.token = account.write_token("key", "{}\n")
    output = serve(with_key(internet, "as_file = true")).sh("work", """cat $KEY; echo
        curl -sS -H "Authorization: Bearer $(cat $KEY)" https://api.test/private""").ok()
    assert output.startswith("spawnd-placeholder-") and output.endswith("\nwelcome")


def test_a_secrets_command_is_told_who_asks_and_where(serve, account):
    script = account.write("bin/tell", '#!/bin/sh\necho "$SPAWND_PROFILE $SPAWND_CALLER '
                                       '$SPAWND_WORKSPACE"', 0o700)
    broker = serve(f"""[profiles.one]
        extends = "plain"
        secrets.TOLD = {{ command = ["{script}"], cache = "1h" }}
        [profiles.two]
        extends = "one"
        """, env={"SPAWND_PROFILE": "the broker's own"})
    other = account.mkdir("src/other")
    for profile, place in (("one", account.project), ("two", account.project), ("one", other)):
        assert broker.environment(profile, cwd=place)["TOLD"] == f"{profile} ana {place}"
