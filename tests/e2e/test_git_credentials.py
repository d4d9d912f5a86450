"""The credential helper that offers git a placeholder, against a real forge."""

import pytest

from harness import web
from harness.account import canaries_in
from harness.engine import Engine
from harness.forge import Forge
from harness.once import all_as_user  # noqa: F401
from harness.scoped import made_up_internet, reload, with_key  # noqa: F401

pytestmark = pytest.mark.isolated
APP = "https://git.test/acme/app.git"
HOSTS = '["git.test"]'


@pytest.fixture
def forge(account, internet):
    forge = Forge(account, account.write_token("key", "{}\n"))
    internet.https("git.test", answer=forge)
    forge.create("acme/app")
    account.init_repository()
    account.write_token("wrong", "{}\n")
    return forge


def secret(name, keys="", file="wrong", hosts=HOSTS):
    return f'[profiles.work.secrets.{name}]\nfile = "{file}"\nhosts = {hosts}\n{keys}\n'


def fill(url):
    return f"echo url={url} | GIT_TERMINAL_PROMPT=0 git credential fill"


def test_git_and_lfs_need_no_set_up(serve, internet, forge):
    broker = serve(with_key(internet, 'as_file = true\ngit.fetch = ["git.test/acme/*"]\n'
                            'git.push = { "git.test/acme/app" = ["agent/*"] }', hosts=HOSTS))
    result = broker.sh("work", f"""unset KEY; git remote add origin {APP}
        git lfs install; git lfs track '*.bin'; seq 999 >a.bin; git add -A; git commit -qm big
        git push -q origin main:agent/x; git ls-remote origin; {fill(APP)}""")
    assert "refs/heads/agent/x" in result.ok() and not canaries_in(result.out + result.err)
    assert forge.refs("acme/app") == ["refs/heads/agent/x"] and len(forge.objects) == 1
    broker.sh("work", "git push origin main").failed(1, "KEY may not be used to push")
    for url in ("https://other.test/a", "http://git.test/acme/app"):
        broker.sh("work", fill(url)).failed(128, "could not read Username")


def test_the_secret_is_the_one_for_that_repository(serve, internet, forge):
    right = 'git.fetch = ["git.test/acme/app"]\ngit.push = { "git.test/acme/app" = ["**"] }'
    broker = serve(with_key(internet, right, hosts=HOSTS) + secret("ANY")
                   + secret("API", 'requests = ["GET git.test/api/**"]')
                   + secret("B_READ", 'git.fetch = ["git.test/**"]')
                   + secret("Z", 'git.fetch = ["git.test/z/*"]\ngit.push."git.test/z/*" = ["*"]'))
    broker.sh("work", f"git push -q {APP} main").ok()
    for path, name in (("z/a", "Z"), ("y/a%20b", "B_READ")):
        broker.sh("work", f'{fill("https://git.test/" + path)} | grep -x "password=${name}"').ok()


def test_it_follows_a_reload(serve, internet, forge):
    elsewhere = with_key(internet)
    broker = serve(elsewhere)
    worker = broker.enter("work").account
    listing = f"git ls-remote {APP}"
    worker.sh(listing).failed(128, "could not read Username")
    for policy in (with_key(internet, hosts=HOSTS), elsewhere + secret("NEW", file="key")):
        reload(broker, policy)
        worker.sh(listing).ok()
        reload(broker, elsewhere)
        worker.sh(listing).failed(128, "could not read Username")


def test_each_forge_gets_a_user_name_that_it_takes(serve, account):
    """The helper asks only the proxy, so no such host is looked up."""
    names = {"github.test": "x-access-token", "gitlab.test": "oauth2", "git.test": "git"}
    hosts = str(list(names))
    account.write_token("key", "{}\n")
    account.write_token("app", "ghs_{}\n")
    broker = serve(f"""[profiles.work]\nnetwork = {{ mode = "proxy", allow = {hosts} }}\n"""
                   + secret("A", file="key", hosts=hosts)
                   + secret("B", file="app", hosts='["github.test"]'))
    for host, name in {**names, "ana@git.test": "ana"}.items():
        assert f"username={name}\n" in broker.sh("work", fill(f"https://{host}/a")).ok()
    own = "git config --global credential.helper '!echo username=me; echo password=mine; :'"
    assert "password=mine" in broker.sh("work", f"{own}; {fill(APP)}").ok()


def test_in_a_container(serve, account, internet, forge):
    engine = Engine(account)
    broker = serve(web.profile("work", "git.test", keys=f"backend = {engine.backend}")
                   + secret("KEY", file="key"), env=engine.env)
    broker.sh("work", f'{fill(APP)} | grep -x "password=$KEY"').ok()
