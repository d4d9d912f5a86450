"""The kernel says who is calling."""

import pytest

from harness.broker import PLAIN, Broker
from harness.host import ANA, BEN
from harness.wire import Wire, refusal

pytestmark = pytest.mark.also("root")


def test_the_audit_log_has_the_kernels_uid_whatever_the_caller_claims(broker, account):
    uid = broker.run("plain", "id", "-u", flags=["--label", "uid=4242"],
                     env={"USER": "nobody", "LOGNAME": "nobody"}).ok()
    record, = broker.audit("spawn")
    assert int(uid) == record["caller"]["uid"] == account.user.uid
    assert record["labels"] == {"uid": "4242"}


def test_the_socket_is_closed_to_other_users(broker):
    assert not broker.socket.stat().st_mode & broker.socket.parent.stat().st_mode & 0o077


def test_a_worker_has_no_broker_socket(broker):
    for path in (broker.socket, "/run/spawnd/broker.sock"):
        broker.run("plain", "test", "-e", path).failed(1)
    broker.account.run("test", "-S", broker.socket).ok()


def test_a_caller_in_namespaces_like_a_workers_is_not_taken_for_the_owner(broker, account):
    argv = broker.run_argv("plain", "echo", "ran")
    sandboxed = ["unshare", "--map-current-user", "--pid", "--fork"]
    assert account.run(*sandboxed, *argv).failed(125, "sandbox").out == ""
    assert account.run(*argv).ok() == "ran"


@pytest.mark.isolated
def test_another_user_is_refused_even_if_the_socket_is_open_to_all(account_of):
    ana, ben = account_of(ANA), account_of(BEN)
    ana.write_policy(PLAIN)
    broker = Broker(ana)
    broker.start("plain")
    for path in (ana.runtime, broker.socket.parent, broker.socket):
        path.chmod(0o777)

    assert ben.run(*broker.run_argv("plain", "echo", "ran")).failed(125).out == ""
    for command in ("ps", "profiles"):
        assert "plain" not in ben.run(*broker.ctl_argv(command)).out
        assert "plain" in broker.ctl(command).ok()
    spawn_id = broker.audit("spawn")[0]["spawn_id"]
    ben.run(*broker.ctl_argv("kill", spawn_id)).failed(2)

    anas, bens = Wire(ana, broker.socket), Wire(ben, broker.socket)
    for channel in (anas.open_channel(), bens.open_channel()):
        assert refusal(lambda: bens.spawn(channel, "true"))[:2] == (
            "PERMISSION_DENIED", "CALLER_NOT_ALLOWED")
    assert len(broker.audit("spawn")) == 1 and broker.audit("exit") == []
    assert BEN.uid in {record["caller"]["uid"] for record in broker.audit("refusal")}
