"""What outlives a spawn belongs to one caller and profile."""

import pytest

pytestmark = pytest.mark.also("root")


def test_a_changed_env_file_takes_effect_with_no_reload(broker, account, tokens):
    assert broker.environment("a")["TOKEN"] == tokens["a"]
    changed = account.write_token("a.env")
    assert broker.environment("a")["TOKEN"] == changed
    account.write(account.config / "a.env", "")
    assert "TOKEN" not in broker.environment("a")


@pytest.mark.parametrize("source", ['file = "token"', 'command = ["cat", "token"]'])
def test_a_secret_is_fetched_for_each_spawn(serve, account, source):
    broker = serve(f"[profiles.p.secrets.TOKEN]\n{source}")
    for _ in range(2):
        token = account.write_token("token", "{}")
        assert broker.environment("p")["TOKEN"] == token


@pytest.mark.parametrize("setting, kept", [
    ("", ["home"]),
    ('filesystem.home = "private"', []),
    ('filesystem.tmp = "profile"', ["home", "tmp"]),
])
def test_home_and_tmp_last_as_long_as_the_profile_says(serve, setting, kept):
    broker = serve(f"[profiles.p]\n{setting}\n[profiles.twin]\n{setting}")
    broker.sh("p", "echo home >~/mark; echo tmp >/tmp/mark; echo shm >/dev/shm/mark").ok()
    show = "cat ~/mark /tmp/mark /dev/shm/mark || true"
    assert broker.sh("p", show).ok().split() == kept
    assert broker.sh("twin", show).ok() == ""


def test_a_home_survives_a_restart_and_an_edit_of_the_policy(serve, account):
    first = serve("[profiles.p]")
    first.sh("p", "echo kept >~/mark").ok()
    first.stop()
    assert (account.state / f"homes/{account.user.uid}/p/home/mark").read_text() == "kept\n"
    assert serve('[profiles.p]\nenv.set = { A = "1" }').sh("p", "cat ~/mark").ok() == "kept"


def test_home_files_are_copied_afresh_for_each_spawn(serve, account):
    source = account.write("work.conf", "first")
    broker = serve('[profiles.p]\nfilesystem.home_files = { ".tool/conf" = "~/work.conf" }')
    for _ in range(2):
        assert broker.sh("p", "cat ~/.tool/conf; echo changed >~/.tool/conf").ok() == "first"
    assert source.read_text() == "first"
    account.write(source, "second")
    assert broker.sh("p", "cat ~/.tool/conf").ok() == "second"


def test_a_link_left_in_the_home_does_not_redirect_a_home_file(serve, account):
    account.write("work.conf", "copied")
    bystander = account.write("bystander", "untouched")
    broker = serve('[profiles.p]\nfilesystem.home_files = { "conf" = "~/work.conf" }')
    broker.sh("p", f"ln -sf {bystander} ~/conf").ok()
    assert broker.sh("p", "cat ~/conf").ok() == "copied"
    assert bystander.read_text() == "untouched"
