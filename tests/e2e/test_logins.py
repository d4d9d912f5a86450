"""logins: the broker keeps OAuth tokens, and workers hold placeholders."""

import concurrent.futures
import json
import threading

import pytest

from harness import oauth, web, wheel
from harness.account import canaries_in, canary
from harness.broker import PLAIN
from harness.once import all_as_user  # noqa: F401
from harness.scoped import made_up_internet, reload  # noqa: F401
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.isolated
POST = "curl -sS https://other.test/oauth/token -d "
LOG_IN = POST + "'grant_type=authorization_code&code=good'"


def policy(internet, name="work", keys=""):
    return web.profile(name, "api.test", "other.test", trust=internet.authority) + f"""
        [profiles.{name}.logins.demo]
        token_url = "https://other.test/oauth/token"
        hosts = ["api.test"]
        {keys}
    """


@pytest.fixture
def provider(internet):
    provider = oauth.Provider()
    provider.server = internet.https("other.test", answer=provider)
    provider.api = internet.https("api.test", answer=lambda one: one.reply(
        *((b"welcome", 200) if provider.admits(one) else (b"who?", 401))))
    return provider


@pytest.fixture
def broker(serve, internet, provider):
    return serve(policy(internet) + policy(internet, "other"))


def log_in(broker, profile="work"):
    return oauth.fields_of(broker.sh(profile, LOG_IN).ok())


def refresh(tokens):
    return POST + f"'grant_type=refresh_token&refresh_token={tokens['refresh_token']}'"


def use(tokens):
    return f"curl -sS -H 'Authorization: Bearer {tokens['access_token']}' https://api.test/"


def stored(broker):
    return [(one["profile"], one["name"]) for one in broker.report("logins").get("logins", [])]


@pytest.mark.parametrize("as_form", [False, True], ids=["json", "form"])
def test_a_worker_logs_in_and_refreshes_with_placeholders(broker, provider, as_form):
    provider.as_form = as_form
    tokens = log_in(broker)
    assert (tokens["token_type"], int(tokens["expires_in"])) == ("Bearer", 3600)
    assert broker.sh("work", use(tokens)).ok() == "welcome"
    body = json.dumps({"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]})
    later = broker.sh("work", f"{POST}'{body}'").ok()
    assert later.startswith("{") != as_form and not canaries_in(later + str(tokens))
    # A worker that has the earlier placeholder gets the new token too.
    assert broker.sh("work", f"{use(tokens)}; {use(oauth.fields_of(later))}").ok() == "welcome" * 2
    assert provider.grants == ["authorization_code", "refresh_token"]
    assert {(one["name"], one["remote_host"]) for one in broker.audit("use")} == {
        ("logins.demo", "other.test"), ("logins.demo", "api.test")}


def test_the_tokens_are_in_one_private_file_and_survive_a_restart(broker, serve, account, internet,
                                                                  provider):
    tokens = log_in(broker)
    broker.kill()
    path, = (account.state / "logins").glob("*/*")
    found = account.run("grep", "-rlD", "skip", provider.refresh_token, account.root).ok()
    assert found == str(path)
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    broker = serve(policy(internet) + f"""[profiles.nosy]
        extends = "plain"
        filesystem.read = ["{path.parent}"]""")
    assert broker.sh("work", use(tokens)).ok() == "welcome"
    assert stored(broker) == [("work", "demo")]
    broker.run("nosy", "cat", path).failed(125, "state")


def test_a_login_is_worthless_to_another_profile_and_at_another_host(broker, provider):
    tokens = log_in(broker)
    for script in (use(tokens), refresh(tokens)):
        assert "another profile" in broker.sh("other", script).ok()
    assert provider.api.requests == [] and provider.grants == ["authorization_code"]
    provider.server.answer = lambda one: one.reply(b"")
    broker.sh("work", use(tokens).replace("api.test", "other.test")).ok()
    assert provider.server.seen()[-1] == f"Bearer {tokens['access_token']}"
    broker.sh("work", use({"access_token": tokens["refresh_token"]})).ok()
    assert not canaries_in(str(provider.api.seen()))


@pytest.mark.parametrize("brokers", ["one", "ten"])
def test_ten_workers_that_refresh_at_once_cause_one_request(serve, account, internet, provider,
                                                            brokers):
    if brokers == "one":
        serve(policy(internet))
    else:
        account.write_policy(policy(internet) + PLAIN)
    argv = ["spawnctl", "run", "-p", "work", "--", "sh", "-ec"]
    tokens = oauth.fields_of(account.run(*argv, LOG_IN).ok())
    script = f"echo ready; read go; {refresh(tokens)}; echo; {use(tokens)}"
    workers = [account.start(*argv, script) for _ in range(10)]
    for worker in workers:
        worker.output.expect("ready\n")
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()
    for worker in workers:
        reply, answer = worker.output.rest().splitlines()
        assert "access_token" in reply and not canaries_in(reply) and answer == "welcome"
    assert provider.grants == ["authorization_code", "refresh_token"]
    assert account.socket.exists() == (brokers == "one")


@pytest.mark.parametrize("how", ["worker killed", "broker stopped"])
def test_a_refresh_is_stored_although_its_worker_has_gone(broker, serve, internet, provider, how):
    tokens = log_in(broker)
    gone = threading.Event()
    provider.before_reply = lambda: gone.wait(PATIENCE)
    caller = broker.start("work", f"echo ready; exec {refresh(tokens)}")
    wait_for(lambda: len(provider.grants) == 2, "the refresh")
    worker, = (pid for pid in web.processes.descendants(broker.process.pid)
               if web.processes.command_line(pid)[:1] == ["curl"])
    (caller.kill if how == "worker killed" else broker.process.terminate)()
    wait_for(lambda: web.processes.command_line(worker)[:1] != ["curl"], "the worker's end")
    gone.set()
    if how == "broker stopped":
        assert broker.process.wait(PATIENCE) == 0
        broker = serve(policy(internet))
    wait_for(lambda: broker.sh("work", use(tokens)).ok() == "welcome", "the new token")
    assert len(provider.grants) == 2


def test_a_write_that_was_cut_short_leaves_the_earlier_record(broker, account, provider):
    tokens = log_in(broker)
    path, = (account.state / "logins").glob("*/*")
    with open(path, "r+b") as file:
        file.seek(64 << 10)
        file.write(b"0" * 64 + b' 2 {"version": 1, "gener')
    assert broker.sh("work", use(tokens)).ok() == "welcome"
    assert "access_token" in broker.sh("work", refresh(tokens)).ok()
    assert broker.sh("work", use(tokens)).ok() == "welcome"


def test_a_login_that_a_worker_saved_is_taken_over_at_its_refresh(broker, provider):
    saved = provider.issue()
    worker = broker.enter("work").account
    assert worker.sh(use(saved)).ok() == "welcome" and stored(broker) == []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        others = [broker.enter("work").account for _ in range(3)]
        replies = list(pool.map(lambda one: one.sh(refresh(saved)).ok(), others))
    assert not canaries_in(str(replies)) and provider.grants == ["refresh_token"]
    assert {worker.sh(use(json.loads(reply))).ok() for reply in replies} == {"welcome"}
    assert stored(broker) == [("work", "demo")]


def test_no_worker_replaces_a_stored_login(broker, provider):
    tokens = log_in(broker)
    worker = broker.enter("work").account
    for script in (LOG_IN + " -d state=strangers", refresh({"refresh_token": "strangers"}),
                   POST + "grant_type=client_credentials"):
        assert "`spawnctl logout -p work demo`" in worker.sh(script).ok()
    for path in ("oauth/token/", "OAuth/Token", "oauth/token?x", "oauth//token", "oauth/%74oken",
                 "oauth/token.xml"):
        assert "token endpoint" in worker.sh(LOG_IN.replace("oauth/token", path)).ok()
    assert provider.grants == ["authorization_code"]
    assert set(broker.denials()) == {"LOGIN_EXISTS", "REQUEST_NOT_ALLOWED"}
    worker.sh(refresh(tokens) + " -d code=good -d username=eve").ok()
    assert set(oauth.fields_of(provider.server.requests[-1].content)) == {
        "grant_type", "refresh_token"}


def test_logout_reaches_running_workers_and_lets_another_log_in(broker, account, provider):
    tokens, worker = log_in(broker), broker.enter("work").account
    log_in(broker, "other")
    assert stored(broker) == [("other", "demo"), ("work", "demo")]
    assert "other" not in broker.ctl("logins", "-p", "work").ok()
    worker.sh(use(tokens)).ok()
    broker.ctl("logout", "-p", "work", "demo").ok()
    assert "logged out" in worker.sh(use(tokens)).ok()
    assert json.loads(worker.sh(refresh(tokens)).ok())["error"] == "invalid_grant"
    assert stored(broker) == [("other", "demo")] and len(broker.audit("logout")) == 1
    broker.ctl("logout", "-p", "work", "demo").failed(2, "no stored login", "spawnctl logins")
    assert worker.sh(use(json.loads(worker.sh(LOG_IN).ok()))).ok() == "welcome"


def test_the_python_clients_list_and_log_out(broker, account):
    for profile in ("work", "other"):
        log_in(broker, profile)
    assert account.run("python3", "-c", """if True:
        import asyncio, spawnd, spawnd.aio
        async def main():
            async with spawnd.aio.Client() as client:
                print(len((await client.logins()).logins))
                await client.logout("other", "demo")
        asyncio.run(main())
        with spawnd.Client() as client:
            print(client.logins("work").logins[0].name, len(client.logout("work", "demo").logins))
        """, env={"PYTHONPATH": wheel.installed(account.host)}).ok() == "2\ndemo 0"
    assert stored(broker) == []


def test_a_worker_cannot_log_out(serve, internet, provider):
    broker = serve(policy(internet).replace('"plain"', '"plain"\nmay_spawn = ["work"]'))
    log_in(broker)
    broker.run("work", "spawnctl", "logout", "-p", "work", "demo").failed(2, "outside")
    assert stored(broker) == [("work", "demo")]


def test_a_token_that_a_reply_repeats_or_nests_is_hidden_too(broker, provider):
    provider.shape = lambda access, refresh: {
        "access_token": access, "refresh_token": refresh, "header": f"Bearer {access}",
        "url": f"https://api.test/?t={refresh}", "id_token": {"value": canary(), "type": "opaque"},
        "has_token": "come"}
    tokens = log_in(broker)
    assert not canaries_in(str(tokens)) and tokens["id_token"]["type"] == "opaque"
    assert broker.sh("work", use(tokens)).ok() == "welcome"


def test_a_clients_secret_is_swapped_but_only_as_it_was_judged(serve, account, internet, provider):
    secret = account.write_token("key", "{}")
    keys = "".join(f"""[profiles.work.secrets.{name}]
        file = "key"
        hosts = ["other.test"]
        swap_in = ["form:{name}"]
        {more}\n""" for name, more in (("KEY", ""), ("TWO", "requests = []\nexclusive = false")))
    provider.shape = lambda access, refresh: {"access_token": access, "refresh_token": refresh,
                                              "scope": f"you sent {secret}"}
    output = serve(policy(internet, keys=keys)).sh(
        "work", LOG_IN + ' -d KEY=$KEY -d "TWO=%73${TWO#s}"').ok()
    sent = oauth.fields_of(provider.server.requests[0].content)
    assert sent["KEY"] == secret != sent["TWO"]
    assert "you sent ***" in output and not canaries_in(output)


def test_a_repeated_code_is_not_sent_again(broker, provider):
    tokens = log_in(broker)
    provider.access_token = "revoked"
    assert broker.sh("work", f"{use(tokens)}; {LOG_IN}").ok().startswith('who?{"access_token"')
    assert provider.grants == ["authorization_code"]


def test_a_new_profile_does_not_get_a_deleted_ones_login(broker, internet, provider):
    tokens = log_in(broker)
    reload(broker, "")
    reload(broker, policy(internet))
    assert "logged out" in broker.sh("work", use(tokens)).ok()
    (_, aside), = stored(broker)
    assert aside.startswith("demo@")
    broker.ctl("logout", "-p", "work", aside).ok()
    assert stored(broker) == []


def test_other_paths_of_the_token_host_are_left_alone(broker, provider):
    provider.server.answer = lambda one: one.reply(b"page")
    assert broker.sh("work", "curl -sS https://other.test/a//b").ok() == "page"


def test_a_malformed_token_reply_is_withheld(broker, provider):
    secret = canary().encode()
    for body, status, cause in (
            (b"<html>" + secret, 200, "neither JSON nor a form"),
            (b'{"access_token": "%s", "access_token": "b"}' % secret, 200, "neither JSON"),
            (b'{"access_token": "%s\\r\\nX: y"}' % secret, 200, "control character"),
            (b'{"key": "%s"}' % secret, 200, "no access_token"),
            (b'{"access_token": "%s"}' % (secret * 1000), 200, "KiB"), (secret, 302, "redirect")):
        provider.server.answer = lambda one: one.reply(body, status, [("Location", secret)])
        output = broker.sh("work", LOG_IN + " -i --suppress-connect-headers").ok()
        assert output.startswith("HTTP/2 502") and cause in output and not canaries_in(output)
    assert "must be JSON or a form" in broker.sh("work", POST + "'a=1&a=2'").ok()
    assert stored(broker) == []


def test_the_providers_own_refusal_reaches_the_worker(broker, provider):
    assert json.loads(broker.sh("work", LOG_IN.replace("good", "bad")).ok()) == {
        "error": "invalid_grant"}
    tokens = log_in(broker)
    provider.refresh_token = "revoked"
    result = broker.sh("work", refresh(tokens))
    assert "invalid_grant" in result.out and "spawnctl logout -p work demo" in result.err


def test_a_login_has_rules_too(broker, internet, provider):
    tokens = log_in(broker)
    reload(broker, policy(internet, keys='requests = ["GET api.test/"]'))
    assert broker.sh("work", use(tokens)).ok() == "welcome"
    assert "logins.demo.requests" in broker.sh("work", use(tokens) + " -X DELETE").ok()
    assert "logins.demo.exclusive" in broker.sh("work", use({"access_token": "eves"})).ok()
    assert "access_token" in broker.sh("work", refresh(tokens)).ok()
