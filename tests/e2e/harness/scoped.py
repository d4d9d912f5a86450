"""What the tests of a credential's use share. Importing a fixture from here turns it on."""

import pytest

from harness import web
from harness.broker import PLAIN


@pytest.fixture(name="internet", autouse=True)
def made_up_internet(host, cleanup):
    return web.Internet(host, cleanup)


@pytest.fixture(name="api")
def agreeable_api(internet, account):
    """api.test, which answers "done" to anything. Its `token` is in the file "key"."""
    server = internet.https("api.test", answer=lambda request: request.reply(b"done"))
    server.token = account.write_token("key", "{}\n")
    return server


def with_key(internet, keys="", name="work", hosts='["api.test"]'):
    """A profile whose secret KEY has these further keys."""
    return web.profile(name, "api.test", "other.test", "git.test", trust=internet.authority) + f"""
        [profiles.{name}.secrets.KEY]
        file = "key"
        hosts = {hosts}
        {keys}
    """


def reload(broker, policy):
    broker.account.write_policy(policy + PLAIN)
    return broker.report("reload")
