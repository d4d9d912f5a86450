"""For tests that never run as root, even with --all-variants."""

import pytest

# Marks one test.
as_user = pytest.mark.parametrize("account", ["user"], indirect=True)


@pytest.fixture(name="account")
def all_as_user(host, account_of):
    """Importing this does the same for a whole file."""
    return account_of(host.user)
