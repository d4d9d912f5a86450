"""secrets.NAME.hosts: a worker uses a token that it never holds."""

import json
import os
import re
import subprocess
import time
import urllib.parse

import pytest

from harness import oauth, processes, web
from harness.account import CANARY_PATTERN, canaries_in, canary
from harness.engine import Engine
from harness.host import CHECKOUT
from harness.once import as_user
from harness.waiting import PATIENCE, wait_for

pytestmark = pytest.mark.isolated
KEY = 'secrets.KEY = { file = "key", hosts = ["api.test"] }\n'
CURL = 'curl -sS -H "Authorization: Bearer $KEY" '
PRIVATE = CURL + "https://api.test/private"
BOX = ["--sandbox", "box"]


@pytest.fixture(autouse=True)
def internet(host, cleanup):
    return web.Internet(host, cleanup)


@pytest.fixture
def token(account):
    return account.write_token("key", "{}\n")


@pytest.fixture
def api(internet, token):
    server = internet.https("api.test")
    server.token = token
    return server


@pytest.fixture
def broker(serve, internet, token):
    return serve(profile(internet))


def profile(internet, name="work", keys=KEY):
    return web.profile(name, "api.test", "other.test", trust=internet.authority, keys=keys)


@pytest.mark.also("root", "system")
def test_real_clients_and_git_push_use_the_token(site, internet):
    api, caller = internet.https("api.test"), site.caller
    api.token, api.git_account = site.owner.write_token("key", "{}\n"), caller
    caller.init_repository()
    caller.write(caller.project / "large", os.urandom(2 << 20))  # git sends this in chunks.
    caller.sh("git add large; git commit -qm second; git init -q --bare -b main ~/origin").ok()
    broker = site.serve(profile(internet))
    for argv in web.fetchers(caller, "https://api.test/private"):
        assert broker.run("work", *argv).ok() == "welcome"
    assert broker.sh("work", """url=https://git:$KEY@api.test/git/origin
        git push -q $url main; git clone -q $url /tmp/copy; cmp large /tmp/copy/large
        git -C /tmp/copy log --format=%s""").ok() == "second\nfirst"
    assert caller.sh("git -C ~/origin log -1 --format=%s").ok() == "second"
    assert broker.denials() == []


@as_user
def test_a_current_node_needs_no_set_up(serve, account, internet, api):
    prefix = CHECKOUT / ".cache/node"
    if not (prefix / "bin/node").exists():
        pytest.skip("NO CURRENT NODE: put micromamba on PATH, and run tests/run.sh")
    # The user may be unable to read the checkout.
    shown = account.mkdir("node")
    subprocess.run(["mount", "--bind", "-o", "ro", prefix, shown], check=True)
    account.cleanup.callback(subprocess.run, ["umount", "--lazy", shown], check=True)
    broker = serve(profile(internet) + f'filesystem.read = ["{shown}"]')
    script = """const headers = {Authorization: `Bearer ${process.env.KEY}`};
        fetch("https://api.test/private", {headers}).then(got => got.text()).then(console.log)"""
    assert broker.run("work", shown / "bin/node", "-e", script).ok() == "welcome"


@as_user
def test_a_search_of_a_sandbox_that_used_the_token_does_not_find_it(serve, account, internet, api):
    since = int(time.time()) - 2
    control = account.write_token("control", "{}")
    api.git_account = account
    account.init_repository()
    account.sh("git init -q --bare ~/origin").ok()
    broker = serve(profile(internet, keys=KEY + 'secrets.CONTROL.file = "control"'))
    # Also as Basic credentials, spelt so that the pattern does not match itself.
    encoded = "".join(f"[{letter}]" for letter in web.basic("git", api.token)[6:40])
    probe = account.host.subject("probe.py", f"{CANARY_PATTERN}|{encoded}", since)
    # The shell that made the requests is still there to be searched.
    found = json.loads(broker.run("work", "sh", "-ec", f"""
        test "$({PRIVATE})" = welcome; echo "$KEY $CONTROL" >~/kept
        echoed=$({CURL} -i https://api.test/echo | tee /tmp/echoed)
        GIT_TRACE_CURL=/tmp/trace GIT_TRACE_REDACT=0 \\
            git push -q https://git:$KEY@api.test/git/origin main
        "$@"; true""", "sh", *probe, timeout=4 * PATIENCE).ok())
    assert set(found) == {control}, found
    assert {"environment", "kept", "environ", "mem"} <= set(map(os.path.basename, found[control]))


@as_user
@pytest.mark.memory
def test_no_command_line_environment_or_state_holds_the_token(broker, account, api, token):
    assert broker.enter("work").account.sh(PRIVATE).ok() == "welcome"
    proxy, = web.proxies(broker)
    for pid in processes.descendants(broker.process.pid):
        for name in ("cmdline", "environ"):
            with open(f"/proc/{pid}/{name}", errors="replace") as file:
                assert token not in file.read()
        assert (token in processes.read_memory(pid)) == (pid == proxy)
    assert account.run("grep", "-rlD", "skip", token, account.root).ok() == str(
        account.config / "key")


@pytest.mark.also("root")
def test_a_container_uses_the_token_too(serve, account, internet, api):
    engine = Engine(account)
    broker = serve(profile(internet, keys=KEY + web.in_container(engine)), env=engine.env)
    output = broker.sh("work", f"cat /etc/in-container; {PRIVATE}; env").ok()
    assert output.startswith("yes\nwelcome\n") and not canaries_in(output)


@as_user
def test_the_placeholder_is_worthless_at_another_host_and_in_clear_text(broker, internet, api):
    others = internet.https("other.test"), internet.http("other.test"), internet.http("api.test")
    worker = broker.enter("work").account
    sent = "Bearer " + worker.sh("echo $KEY").ok()
    assert worker.sh(PRIVATE).ok() == "welcome"
    for url in ("https://other.test/", "http://other.test/", "http://api.test/"):
        assert worker.sh(CURL + url).ok() == "hello"
    assert [server.seen() for server in others] == [[sent]] * 3
    # Clear text in a tunnel, and a redirect that the client follows with its headers.
    worker.sh(CURL + "--proxytunnel http://api.test/")
    worker.sh(CURL + "--location-trusted https://api.test/redirect/https://other.test/").ok()
    assert others[0].seen() == [sent] * 2 and set(others[2].seen()) == {sent}


@as_user
def test_only_credential_headers_are_swapped(broker, api):
    placeholder = broker.sh("work", """echo $KEY
        curl -fsS -o /dev/null -H "X-Api-Key: $KEY" -H "Private-Token: $KEY" -H "X-Note: $KEY" \\
            -H "X-Amz-Meta-Key: $KEY" -d $KEY https://api.test/digest""").ok()
    request, = api.requests
    assert request.headers["X-Api-Key"] == request.headers["Private-Token"] == api.token
    assert request.headers["X-Note"] == request.headers["X-Amz-Meta-Key"] == placeholder
    assert request.content.decode() == placeholder
    assert set(broker.denials()) == {"PLACEHOLDER_NOT_SWAPPED"}


@as_user
@pytest.mark.parametrize("target, place", [("/bot$KEY/me", "path"), ("/?key=$KEY", "query:key")])
def test_a_placeholder_in_a_url_names_the_key_that_would_swap_it(broker, api, target, place):
    reply, = web.send(broker.enter("work").account, web.request(f"GET {target}", authorization=""))
    assert reply.status == 403 and f'"{place}"' in reply.body
    assert "secrets.KEY.swap_in" in reply.body
    wait_for(broker.denials, "the audit record")  # The proxy does not wait for it.
    assert (api.requests, broker.denials()) == ([], ["PLACEHOLDER_NOT_SWAPPED"])


@as_user
def test_swap_in_names_further_places(serve, account, internet):
    token = account.write_token("key", "{}/+\n") + "/+"
    server = internet.https("api.test", answer=lambda request: request.reply(b""))
    places = '["header:X-Custom", "query:key", "form:client_secret", "path"]'
    broker = serve(profile(internet, keys=KEY.replace(" }", f", swap_in = {places} }}")))
    placeholder = broker.sh("work", """echo $KEY
        curl -fsS -H "x-custom: $KEY" -d "note=$KEY&client_secret=$KEY" \\
            "https://api.test/bot$KEY/me?a=1&key=$KEY" """).ok()
    request, = server.requests
    url = urllib.parse.urlsplit(request.path)
    assert request.headers["X-Custom"] == token
    assert list(map(urllib.parse.unquote, url.path.split("/"))) == ["", f"bot{token}", "me"]
    assert urllib.parse.parse_qs(url.query) == {"a": ["1"], "key": [token]}
    assert urllib.parse.parse_qs(request.content.decode()) == {
        "note": [placeholder], "client_secret": [token]}
    assert {record["path"] for record in broker.audit("use")} == {"/bot*/me"}


@as_user
def test_a_saved_placeholder_outlasts_its_spawn_its_broker_and_its_value(serve, account, internet,
                                                                         api):
    broker = serve(profile(internet))
    saved = broker.sh("work", "echo $KEY").ok()
    broker.stop()
    api.token = account.write_token("key", "{}\n")
    broker = serve(profile(internet))
    assert broker.sh("work", f"echo $KEY; KEY={saved}; {PRIVATE}").ok() == f"{saved}\nwelcome"
    key = broker.state / "placeholder.key"
    assert key.stat().st_mode & 0o777 == 0o600
    key.unlink()
    assert broker.sh("work", "echo $KEY").ok() != saved


@as_user
@pytest.mark.parametrize("prefix", ["ghp_", "sk-ant-api03-", "xoxb-", "github_pat_", "private_"])
def test_a_placeholder_keeps_a_public_prefix_and_nothing_else(serve, account, internet, api,
                                                              prefix):
    api.token = prefix + account.write_token("key", prefix + "{}\n")
    output = serve(profile(internet)).sh("work", f"echo $KEY; {PRIVATE}").ok()
    start = "spawnd-placeholder-" if prefix == "private_" else f"{prefix}spawnd"
    assert re.fullmatch(start + "[0-9a-f]{30}\nwelcome", output)


@as_user
def test_a_placeholder_keeps_the_claims_of_a_jwt(serve, account, internet, api):
    api.token = oauth.jwt({"sub": "ana", "exp": 4000000000}, canary())
    account.write(account.config / "key", api.token)
    placeholder, reply = serve(profile(internet)).sh("work", f"echo $KEY; {PRIVATE}").ok().split()
    assert placeholder.split(".")[1] == api.token.split(".")[1] and reply == "welcome"
    assert not canaries_in(placeholder)


@as_user
def test_each_secret_goes_to_its_own_host(serve, account, internet, api):
    other, second = internet.https("other.test"), account.write_token("second", "{}")
    broker = serve(profile(
        internet, keys=KEY + 'secrets.SECOND = { file = "second", hosts = ["other.test"] }'))
    broker.sh("work", 'curl -f -H "X-Key: $KEY $SECOND" https://api.test https://other.test').ok()
    assert [canaries_in(*server.seen("X-Key")) for server in (api, other)] == [
        {api.token}, {second}]


@as_user
def test_another_profile_can_use_neither_the_placeholder_nor_the_authority(serve, internet, api):
    broker = serve(profile(internet) + profile(internet, "other"))
    first, second = broker.enter("work").account, broker.enter("other").account
    placeholder = first.sh('cp "$SSL_CERT_FILE" first.pem; echo $KEY').ok()
    assert first.sh(PRIVATE + " --cacert first.pem").ok() == second.sh(PRIVATE).ok() == "welcome"
    assert "belongs to another profile" in second.sh(f"KEY={placeholder}; {PRIVATE}").ok()
    wait_for(broker.denials, "the audit record")
    assert (len(api.requests), broker.denials()) == (2, ["FOREIGN_CREDENTIAL"])
    second.sh(PRIVATE + " --cacert first.pem --capath /nonexistent").failed(60)


@as_user
def test_other_hosts_show_their_own_certificate(broker, account, internet, api):
    internet.https("other.test")
    account.write(account.project / "real.pem", internet.authority.certificate.read_text())
    pinned = "curl -sS --cacert real.pem "
    assert broker.sh("work", pinned + "https://other.test/").ok() == "hello"
    broker.sh("work", pinned + "https://api.test/").failed(60)


@as_user
@pytest.mark.parametrize("issuer, name", [("stranger", "api.test"), ("made-up", "other.test")])
def test_a_server_that_is_not_trusted_gets_nothing(broker, host, internet, issuer, name):
    server = internet.https("api.test", web.authority(host, issuer).context(name))
    broker.sh("work", PRIVATE + " --fail --insecure").failed(None, "502", "api.test")
    assert (server.connections, server.requests) == (1, [])
    assert broker.denials() == ["SERVER_NOT_TRUSTED"]


@as_user
def test_an_intermediate_certificate_in_ca_files_is_trusted(serve, host, internet, token):
    middle = web.authority(host, "middle", web.authority(host, "stranger"))
    internet.https("api.test", middle.context("api.test")).token = token
    broker = serve(web.profile("work", "api.test", trust=middle, keys=KEY)
                   + profile(internet, "no"))
    assert broker.sh("work", PRIVATE).ok() == "welcome"
    broker.sh("no", PRIVATE + " --fail").failed(22, "502")


@as_user
def test_the_host_of_a_request_must_be_that_of_its_tunnel(broker, api):
    broker.sh("work", PRIVATE + " --fail -H 'Host: other.test'").failed(22, "421")
    assert (api.requests, broker.denials()) == ([], ["HOST_MISMATCH"])
    assert broker.sh("work", PRIVATE + " -H 'Host: API.test:443'").ok() == "welcome"


@as_user
@pytest.mark.parametrize("how", ["whole", "pieces"])
def test_an_echo_of_the_token_is_overwritten(broker, api, token, how):
    for credentials, real in ((CURL, f"Bearer {token}"),
                              ("curl -sS -u git:$KEY ", web.basic("git", token))):
        output = broker.sh("work", f"{credentials} -i https://api.test/echo/{how}").ok()
        assert api.seen()[-1] == real
        assert [len(echo) for echo in re.findall("<(.*)>", output)] == [len(real)] * 2
        assert real[-20:] not in output and real[12:32] not in output


@as_user
def test_a_named_sandbox_keeps_its_placeholder_and_gets_the_latest_value(broker, account, api):
    script = f"echo $KEY; {PRIVATE}"
    first = broker.sh("work", script, flags=BOX).ok()
    assert first.endswith("\nwelcome")
    earlier = broker.enter("work", flags=BOX).account
    api.token = account.write_token("key", "{}\n")
    assert broker.sh("work", script, flags=BOX).ok() == first
    assert earlier.sh(script).ok() == first
    assert api.seen()[1:] == [f"Bearer {api.token}"] * 2
