"""The C++ client library, through subjects/client_driver.cc."""

import pytest

from harness.broker import Broker


@pytest.mark.parametrize("scenario, expected", [
    ("large-streams", "3000000 3000000 code 0"),
    ("pipes", "hello code 143"),
    ("signal", "signal 15"),
    ("drop-handle", "ended"),
    ("descriptors", "0 more"),
    ("refusals", "UNKNOWN_PROFILE COMMAND_NOT_FOUND"),
    ("narrowed", "11  code 1;00 token code 0;"),
    ("detached", "one,TAKEN_OVER,two,code 0 UNKNOWN_SPAWN current its its CANCELLED code 1"),
])
def test_client(broker, account, host, scenario, expected):
    assert account.run(host.subjects / "client_driver", broker.socket, scenario).ok() == expected


def test_a_client_carries_on_after_the_broker_restarts(broker, account, host):
    driver = account.start(host.subjects / "client_driver", broker.socket, "on-demand", bufsize=0)
    driver.stdin.write(b"before\n")
    driver.output.expect("before\n")
    broker.stop()
    Broker(account)
    driver.stdin.write(b"after\n")
    driver.output.expect("after\n")
