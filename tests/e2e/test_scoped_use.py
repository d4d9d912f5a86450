"""Scoped use: a placeholder's value is used only for what the secret's rules allow."""

import gzip
import io
import json
import os
import posixpath
import random
import re
import urllib.parse

import pytest

from harness import web
from harness.account import canaries_in
from harness.once import all_as_user  # noqa: F401
from harness.scoped import agreeable_api, made_up_internet, reload, with_key  # noqa: F401
from harness.waiting import wait_for
from harness.web import request

pytestmark = pytest.mark.isolated
RULES = """requests = ["GET api.test/repos/acme/**", "POST api.test/repos/acme/*/pulls",
                       "GRAPHQL-QUERY api.test/graphql"]\n"""
JSON = "Content-Type: application/json"


@pytest.fixture
def broker(serve, internet, api):
    return serve(with_key(internet, RULES))


@pytest.fixture
def worker(broker):
    return broker.enter("work").account


def statuses(worker, *requests, **options):
    return [reply.status for reply in web.send(worker, *requests, **options)]


def gzip_named(name, text):
    """A server that ignores the coding reads `name`."""
    packed = io.BytesIO()
    with gzip.GzipFile(name, "wb", fileobj=packed, mtime=0) as file:
        file.write(text.encode())
    return packed.getvalue().decode("latin-1")


def lines(server):
    return [f"{one.command} {one.path}" for one in server.requests]


def test_a_request_outside_the_rules_is_never_sent(broker, api):
    allowed = ["GET /repos/acme", "GET /repos/acme/app/issues?state=open", "HEAD /repos/acme/app",
               "POST /repos/acme/app/pulls"]
    worker = broker.enter("work").account
    assert statuses(worker, *map(request, allowed)) == [200] * 4
    assert statuses(worker, *map(request, [
        "DELETE /repos/acme/app", "GET /repos/acmeco/app", "GET /user", "GET /REPOS/acme/app",
        "POST /repos/acme/a/b/pulls", "POST /repos/acme/app/pulls/1/merge"])) == [403] * 6
    assert lines(api) == allowed and set(api.seen()) == {f"Bearer {api.token}"}
    assert set(broker.denials()) == {"REQUEST_NOT_ALLOWED"}


def test_a_refusal_names_the_rule_to_add_and_adding_it_works_at_once(broker, internet, api):
    fix = 'Add "DELETE api.test/repos/acme/app" to its secrets.KEY.requests'
    script = 'curl -sS -X DELETE -H "Authorization: Bearer $KEY" https://api.test/repos/acme/app'
    result = broker.sh("work", script)
    assert fix in result.out and fix in result.err and fix in broker.audit("denied")[0]["message"]
    worker = broker.enter("work").account
    reload(broker, with_key(internet, 'requests = ["DELETE api.test/repos/acme/app"]'))
    assert worker.sh(script).ok() == "done"
    assert statuses(worker, request("GET /repos/acme/app")) == [403]


def test_a_request_with_no_credential_is_a_matter_for_the_network_alone(worker, api):
    assert statuses(worker, request("DELETE /anything", authorization="")) == [200]
    assert api.seen() == [None]


def test_an_empty_list_allows_nothing(serve, internet, api):
    worker = serve(with_key(internet, "requests = []")).enter("work").account
    assert (statuses(worker, request("GET /")), api.requests) == ([403], [])


def test_a_path_that_servers_read_in_different_ways_is_refused(worker, api):
    tails = ["../other", "..;/other", "%2e%2e/other", ".%2E/other", "..%2fother", "%252e%252e/x",
             "a\\..\\..\\other", "a%5c..%5c..%5cother", "/app", "app//x", "app%2f%2fx", "./app",
             "..%3b/other", "app%00", "%c0%ae%c0%ae/other", "%ef%bc%8e%ef%bc%8e/other", "a#b",
             "%u002e%u002e/other", "..%20/other"]
    replies = web.send(worker, *(request(f"GET /repos/acme/{tail}") for tail in tails))
    assert {tail: reply.status for tail, reply in zip(tails, replies)} == dict.fromkeys(tails, 403)
    assert "read in different ways" in replies[0].body and api.requests == []


def test_an_escaped_slash_is_sent_unchanged_if_both_readings_are_allowed(worker, api):
    assert statuses(worker, request("GET /repos/acme/@scope%2fname"),
                    request("POST /repos/acme/a%2fb/pulls"),
                    request("GET /repos%2facme/app")) == [200, 403, 403]
    assert lines(api) == ["GET /repos/acme/@scope%2fname"]


@pytest.mark.parametrize("tunnel", ["api.test:443", "API.Test.:443"])
def test_each_spelling_of_the_host_is_judged_alike(worker, api, tunnel):
    for host in ("api.test.", "API.TEST", "api.test:443"):
        assert statuses(worker, request("GET /repos/acme/app", host=host),
                        request("GET /user", host=host),
                        request(f"GET https://{host}/user", host=host),
                        to=tunnel) == [200, 403, 403]
    assert api.seen() == [f"Bearer {api.token}"] * 3


def test_nothing_may_override_the_method_or_the_path(worker, api):
    get, post = "GET /repos/acme/app", "POST /repos/acme/app/pulls"
    form = "Content-Type: application/x-www-form-urlencoded"
    parts = '--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\nDELETE\r\n--b--\r\n'
    tries = [
        request(get, body="x"), request(get, "Transfer-Encoding: chunked") + "1\r\nx\r\n0\r\n\r\n",
        *(request(post, f"{name}: DELETE")
          for name in ("X-HTTP-Method-Override", "x_http_method", "X-Method-Override")),
        request(get, "X-Original-URL: /user"), request(get, "X-Forwarded-Host: other.test"),
        request(f"{post}?_method=DELETE"), request(f"{get}?a=1;%5Fmethod=put"),
        request(f"{get}?$httpMethod=DELETE"), request(post, form, body="a=1&_method=DELETE"),
        request(post, JSON, body='{"\\u005fmethod": "DELETE"}'),
        request(post, "Content-Type: multipart/form-data; boundary=b", body=parts),
        request(get, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: "),
        request(get, "Connection: Upgrade", "Upgrade: websocket"),
        request(post, form, "Content-Encoding: gzip", body=gzip_named("&_method=DELETE&", "a=1")),
        request(post, body=request("DELETE /repos/acme/app"))]
    assert statuses(worker, *tries) == [403] * len(tries)
    assert api.requests == []
    assert statuses(worker, request(post, JSON, body='{"title": "use \\"_method\\": here"}'),
                    request(post, "Content-Type: multipart/form-data; boundary=b",
                            body=parts.replace("_method", "merge_method")),
                    request(f"{get}?method=squash")) == [200] * 3


@pytest.mark.parametrize("form", [f"a={'x' * 3000000}&", f"a=1&{' ' * 3000000}"], ids=["x", " "])
def test_a_late_override_in_a_long_body_is_never_completed(worker, account, api, form):
    account.write(account.project / "form", form + "_method=DELETE")
    result = worker.sh("""
        curl -sS -H Expect: -H "Authorization: Bearer $KEY" --data-binary @form \\
            https://api.test/repos/acme/app/pulls""")
    assert "_method" in result.out
    assert not any(b"_method=" in one.content for one in api.requests)


def test_two_framings_are_refused(worker, api):
    post = "POST /repos/acme/app/pulls"
    hidden = "0\r\n\r\n" + request("DELETE /repos/acme/app")
    assert statuses(worker, request(post, "Content-Length: 0", body=hidden),
                    request(post, "Transfer-Encoding: chunked", body=hidden)) == [400, 400]
    assert api.requests == []


def test_a_body_that_the_server_leaves_unread_gets_no_credential(worker, api, monkeypatch):
    monkeypatch.setattr(web._Answered, "body", lambda self: b"")
    assert worker.sh("""printf 'DELETE /repos/acme/app HTTP/1.1\\r\\nX: ' >/tmp/body
        curl -sS --data-binary @/tmp/body https://api.test/ping \\
            --next -H "Authorization: Bearer $KEY" https://api.test/repos/acme
        """).ok() == "done" * 2
    assert [one.command for one in api.requests if one.headers["Authorization"]] == ["GET"]
    hidden = request("POST /upload", authorization="Bearer strangers")
    assert statuses(worker, request("PUT /ping", body=hidden, authorization="")) == [200]
    assert api.requests[-1].headers["Connection"] == "close"


def test_a_second_request_on_the_connection_is_judged_too(worker, api):
    assert worker.sh("""curl -sS -w ' %{http_code} %{num_connects}\\n' -o /dev/null -o /dev/null \\
        -H "Authorization: Bearer $KEY" https://api.test/repos/acme https://api.test/user
        """).ok().split() == ["200", "1", "403", "0"]


def test_a_redirect_is_given_to_the_worker(worker, internet, api):
    other = internet.https("other.test")
    for place in ("https://api.test/user", "https://other.test/"):
        api.answer = lambda one: one.reply(b"", 307, [("Location", place)])
        reply, = web.send(worker, request("GET /repos/acme/app"))
        assert (reply.status, reply.headers["Location"]) == (307, place)
    assert (lines(api), other.connections) == (["GET /repos/acme/app"] * 2, 0)


def test_a_websocket_needs_a_rule_of_its_own_and_ends_with_it(serve, internet, account, cleanup):
    token = account.write_token("key", "{}")
    server = web.WebSocket(cleanup, web.ADDRESSES["api.test"], 443,
                           internet.authority.context("api.test"))
    broker = serve(with_key(internet, 'requests = ["WEBSOCKET api.test/talk"]'))
    argv = account.host.subject("web_client.py", "websocket", "wss://api.test/talk")
    assert broker.run("work", *argv).ok() == "welcome\nTrue\nTrue"
    assert server.authorizations == [f"Bearer {token}"]
    talker = broker.start("work", f"""exec python3 -uc 'if 1:
        import http.client, os
        link = http.client.HTTPSConnection("127.0.0.1", 61080)
        link.set_tunnel("api.test")
        link.request("GET", "/talk", headers={{
            "Authorization": "Bearer " + os.environ["KEY"], "Upgrade": "websocket",
            "Connection": "Upgrade", "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "{"A" * 22}=="}})
        assert b" 101 " in link.sock.recv(4096)
        print("ready")
        try:
            while link.sock.recv(4096): pass
        finally:
            print("closed")'""")
    reload(broker, with_key(internet, 'requests = ["GET api.test/talk"]'))
    talker.output.expect("closed")
    assert wait_for(broker.denials, "the denial") == ["REVOKED"]


STRANGERS = [request("GET /repos/acme", authorization="Bearer strangers"),
             request("GET /repos/acme", authorization=web.basic("eve", "strangers")),
             request("GET /repos/acme", "X-Api-Key: strangers"),
             request("GET /repos/acme", "Grpc-Metadata-Authorization: Bearer strangers"),
             request("GET /repos/acme", "Cookie: session=strangers", authorization=""),
             request("GET /repos/acme", "Authorization: Bearer strangers"),
             request("GET /repos/acme", authorization="Bearer $KEY, Bearer strangers"),
             request("GET /repos/acme?key=AIzastrangers", authorization=""),
             request("GET /repos/acme?access_token=strangers", authorization="")]


@pytest.mark.parametrize("keys, refused", [(RULES, True), ("exclusive = true", True), ("", False),
                                           (RULES + "exclusive = false", False)],
                         ids=["rules", "exclusive", "neither", "rules, not exclusive"])
def test_an_exclusive_host_takes_no_other_credential(serve, internet, api, keys, refused):
    broker = serve(with_key(internet, keys))
    replies = web.send(broker.enter("work").account, *STRANGERS)
    assert [reply.status for reply in replies] == [403 if refused else 200] * len(STRANGERS)
    assert len(api.requests) == (0 if refused else len(STRANGERS))
    assert set(broker.denials()) == ({"FOREIGN_CREDENTIAL"} if refused else set())
    assert "strangers" not in json.dumps(broker.audit("denied")) + replies[0].body


def test_but_it_takes_the_user_names_that_forges_give_a_token(worker, api):
    for user in ("x-bitbucket-api-token-auth", "gitlab+deploy-token-12345", "ana@example.test"):
        worker.sh(f"curl -fsS -u {user}:$KEY 'https://api.test/repos/acme?key=a'").ok()
        assert api.seen()[-1] == web.basic(user, api.token)


def test_nor_does_it_in_clear_text_or_under_another_name(worker, internet, api):
    clear, other = internet.http("api.test"), internet.https("other.test")
    stranger = "curl -fsS -H 'Authorization: Bearer strangers' "
    for flags in ("", "--proxytunnel "):
        worker.sh(f"{stranger}{flags}http://api.test/").failed(22, "403")
    worker.sh("curl -fsS -u eve:$KEY http://api.test/").failed(22, "403")
    worker.sh(stranger + "-k --connect-to api.test:443:other.test:443 https://api.test/").failed(35)
    assert clear.requests == other.requests == api.requests == []
    assert worker.sh(stranger + "https://other.test/; curl -s http://api.test/").ok() == (
        "hello\nhello")


def test_a_secret_that_a_reload_withholds_is_still_exclusive(serve, internet, api):
    def policy(rules):
        return (with_key(internet, rules) + with_key(internet, RULES, "twin")).replace(
            'extends = "plain"', 'workspace.roots = ["~/src"]')
    broker = serve(policy(RULES))
    broker.run("twin", "true").ok()
    worker = broker.enter("work").account
    reload(broker, policy('requests = ["* api.test/**"]'))
    assert broker.denials() == ["WORKSPACE_SHARED"]
    assert statuses(worker, request("DELETE /repos/acme/app"), STRANGERS[0]) == [403, 403]


def test_a_session_that_a_reply_opens_is_not_handed_over(worker, api):
    api.answer = lambda one: one.reply(b"", headers=[("Set-Cookie", "session=1"), ("X-Kept", "1")])
    reply, = web.send(worker, request("GET /repos/acme"))
    assert "X-Kept" in reply.headers and "Set-Cookie" not in reply.headers


def test_a_host_that_no_certificate_can_be_made_for_gets_no_tunnel(serve, host, cleanup, account,
                                                                   internet):
    name = "under_score.wild.test"
    address = web.ADDRESSES["wild.test"]
    with open("/etc/hosts", "a") as hosts:
        hosts.write(f"{address} {name}\n")
    account.write_token("key", "{}")
    server = internet.https("wild.test", answer=lambda one: one.reply(b"done"))
    keys = 'secrets.KEY = { file = "key", hosts = ["*.wild.test"], requests = [] }'
    broker = serve(web.profile("work", allow=["*.wild.test", address], keys=keys,
                               trust=internet.authority))
    assert "done" not in broker.sh("work", f"curl -ksS -H 'X-Api-Key: eve' https://{name}/").out
    assert server.requests == []


def test_graphql_may_hold_only_queries(worker, api):
    def post(body, target="/graphql", kind=JSON):
        return request(f"POST {target}", kind, body=json.dumps(body))
    queries = ["{ viewer { login } }", "query Q($a: [Int] = [1]) { a } fragment F on T { b }",
               'query { search(q: "mutation { x }") { mutation } }', "# mutation {\n{ a }",
               '{ a(b: """ \\""" mutation """) }']
    others = ["mutation { a }", "query A { a } mutation B { b }", "{ a } ,mutation{b}",
              "subscription { a }", '{ a(b: "\\\\") } mutation { c(d: "") }', "#\rmutation { a }",
              "{ a", "\ufeffmutation { a }"]
    allowed = [*(post({"query": one, "variables": {"a": "mutation"}}) for one in queries),
               post([{"query": one} for one in queries])]
    refused = [*(post({"query": one, "operationName": "A"}) for one in others),
               post([{"query": "{ a }"}, {"query": "mutation { a }"}]), post([]),
               post({"query": "{ a }", "Query": "mutation { a }"}), post({"id": "stored"}),
               post({"query": "{ a }"}, "/graphql?query=mutation%7Ba%7D"),
               post({"query": "{ a }"}, kind=JSON + "; charset=utf-7"),
               request("POST /graphql", JSON, body='{"query": "mutation {a}", "query": "{a}"}'),
               request("GRAPHQL-QUERY /graphql", JSON, body='{"query": "mutation {a}"}'),
               request("GET /graphql?query=mutation%7Ba%7D")]
    assert statuses(worker, *allowed) == [200] * len(allowed)
    assert statuses(worker, *refused) == [403] * len(refused)
    packed = gzip_named("&query=mutation{a}&", '{"query": "{a}"}')
    assert statuses(worker, request("POST /graphql", "Content-Encoding: gzip",
                                    body=packed)) == [415]
    assert len(api.requests) == len(allowed)
    assert "over its limit of 1 MiB" in worker.sh("""head -c 2000000 /dev/zero |
        curl -sS -H "Authorization: Bearer $KEY" --data-binary @- https://api.test/graphql""").ok()


def test_real_gh_reads_but_does_not_write(serve, internet, api):
    def forge(one):
        if one.headers["Authorization"] != f"token {api.token}":
            return one.reply({"message": "Bad credentials"}, 401)
        repository = {"id": "R1", "name": "app", "owner": {"login": "acme"}, "description": "real",
                      "hasIssuesEnabled": True, "viewerPermission": "WRITE"}
        one.reply({"data": {"repository": repository, "createIssue": {"issue": {"url": "made"}}}}
                  if one.path == "/api/graphql" else repository)
    api.answer = forge

    def policy(rules):
        return with_key(internet, rules).replace("secrets.KEY", "secrets.GH_ENTERPRISE_TOKEN")
    broker = serve(policy("""requests = ["GET api.test/api/v3/repos/acme/**",
                                         "GRAPHQL-QUERY api.test/api/graphql"]"""))
    worker = broker.enter("work").account

    def gh(words):
        return worker.sh(f"GH_HOST=api.test GH_NO_UPDATE_NOTIFIER=1 gh {words}")
    writes = ["issue create -R acme/app -t title -b body", "api -X DELETE repos/acme/app",
              "api repos/acme/app/issues -f title=x"]
    assert gh("api repos/acme/app --jq .description").ok() == "real"
    assert gh("repo view acme/app --json description --jq .description").ok() == "real"
    for words in writes:
        assert not canaries_in(gh(words).failed(1, "403").out)
    assert not any(one.command != "GET" and b"mutation" in one.content or one.command == "DELETE"
                   or one.path.endswith("/issues") for one in api.requests)
    reload(broker, policy(""))
    for words in writes:
        gh(words).ok()
    assert any(b"mutation" in one.content for one in api.requests)


def as_servers_read(target):
    """The paths that common servers route by."""
    def tidy(path):
        return posixpath.normpath(re.sub("/+", "/", path))
    raw = target.partition("?")[0]
    once = urllib.parse.unquote(raw)
    return {
        raw.rstrip("/") or "/",  # Express, and Go's routers.
        once.rstrip("/") or "/",  # WSGI.
        tidy(once),  # nginx and Apache.
        tidy(urllib.parse.unquote(re.sub(";[^/]*", "", raw))),  # Tomcat.
        tidy(once.replace("\\", "/")),  # IIS.
        tidy(urllib.parse.unquote(once).partition("?")[0]),  # A gateway, and then nginx.
        urllib.parse.urljoin("/", raw.replace("%2e", ".").replace("%2E", ".")).rstrip("/") or "/"}


def allows(rule, method, path):
    wanted, _, pattern = rule.partition(" api.test")
    steps = ["(/.*)?" if step == "**" else "/" + "[^/]*".join(map(re.escape, step.split("*")))
             for step in urllib.parse.unquote(pattern).split("/")[1:]]
    return (wanted in ("*", method) or (wanted, method) == ("GET", "HEAD")) and any(
        re.fullmatch("".join(steps), one) for one in (path, urllib.parse.unquote(path)))


@pytest.mark.long
def test_explain_agrees_with_the_proxy_and_nothing_outside_the_rules_passes(serve, internet, api):
    seed = int(os.environ.get("SPAWND_TEST_SEED", "16"))
    print(f"SPAWND_TEST_SEED={seed}")
    dice = random.Random(seed)
    methods = ["GET", "GET", "HEAD", "POST", "DELETE"]
    odd = ["..", ".", "", "%2e%2e", "..;", "a;v=1", "a%2fb", "..%2fb", "%61", "a%252fb", "b%3f",
           "a\\b", "a%5c..", "A", "a.json", "%252e%252e", "a%20b"]
    broker = serve(with_key(internet, "requests = []"))
    worker = broker.enter("work").account
    passed = refused = 0
    for _ in range(10):
        patterns = [[dice.choice(["a", "b", "a", "b", "*", "a*", "**"])
                     for _ in range(dice.randint(1, 3))] for _ in range(3)]
        rules = [f"{dice.choice([*methods, '*'])} api.test/{'/'.join(one)}" for one in patterns]
        reload(broker, with_key(internet, f"requests = {json.dumps(rules)}"))
        asked = []
        for _ in range(40):
            # Near a rule, or hardly any would pass.
            rule = dice.choice(rules)
            steps = [dice.choice(odd) if dice.random() < (0.5 if "*" in step else 0.1)
                     else step.replace("**", "a/b").replace("*", "b")
                     for step in rule.split("/")[1:]]
            method = rule.split()[0] if dice.random() < 0.7 else dice.choice(methods)
            ending = dice.choice(["", "", "", "", "/", "?x=/..", "?_method=PUT", "/../b"])
            asked.append((method.replace("*", "PUT"), "/" + "/".join(steps) + ending))
        api.requests.clear()
        answers = statuses(worker, *(request(" ".join(one)) for one in asked))
        explained = broker.account.run("sh", "-c", """for one; do
            spawnctl policy explain work --request "$one" >/dev/null; echo $?; done""", "sh",
                                       *(" api.test".join(one) for one in asked)).ok().split()
        assert [(one, {200: "0", 403: "1"}[status]) for one, status in zip(asked, answers)] == list(
            zip(asked, explained)), rules
        assert lines(api) == [" ".join(one) for one, status in zip(asked, answers) if status == 200]
        for one in api.requests:
            for path in as_servers_read(one.path):
                assert any(allows(rule, one.command, path) for rule in rules), (one.path, rules)
        passed += answers.count(200)
        refused += answers.count(403)
    assert min(passed, refused) > 80
