"""`spawnctl policy report`, read with an HTML parser."""

import html.parser
import json
import re

import pytest

from harness.once import all_as_user  # noqa: F401

POLICY = """
[[callers]]
users = ["ana"]
profiles = ["agent", "narrow"]
[[callers]]
groups = ["ops"]
profiles = ["deploy"]

[profiles.agent]
may_spawn = ["deploy"]
network = { mode = "proxy", allow = ["api.example.com"] }
secrets.API_TOKEN = { file = "api.token", hosts = ["api.example.com"] }
[profiles.narrow]
may_spawn = ["publish"]
[profiles.deploy]
secrets.DEPLOY_TOKEN = { file = "deploy.token" }
env.path = ["/srv/tools"]
[profiles.publish]
commands = [["/usr/bin/true"]]
secrets.PUBLISH_TOKEN = { file = "publish.token" }
[profiles.builder]
filesystem.write = ["/srv/tools"]
[profiles.dotenv]
env = { files = ["work.env"], allow = ["DB_*"] }
"""
TAGS = set("""html head meta title style body header nav section h1 h2 h3 p div span a b bdi br code
    small dl dt dd ul li details summary table thead tbody tr th td svg marker g path rect text
    """.split())
ATTRIBUTES = set("""lang charset http-equiv content name id class href title scope open viewbox
    aria-label refx refy markerwidth markerheight orient marker-end d x y rx width height
    """.split())


class Element:
    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def all(self, tag=None, style=None):
        for child in self.children:
            if isinstance(child, Element):
                if tag in (None, child.tag) and style in (None, child.attributes.get("class")):
                    yield child
                yield from child.all(tag, style)

    def __getitem__(self, name):
        return next(one for one in self.all() if one.attributes.get("id") == name)

    @property
    def text(self):
        return "".join(one if isinstance(one, str) else one.text for one in self.children)


class Parser(html.parser.HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("")]

    def handle_starttag(self, tag, attrs):
        assert tag in TAGS and {name for name, _ in attrs} <= ATTRIBUTES, (tag, attrs)
        element = Element(tag, attrs)
        self.open[-1].children.append(element)
        if tag not in ("meta", "br"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


@pytest.fixture
def report(account):
    """Also checks that each page is well formed, and links only to its own parts."""
    def run(policy, flags=("--offline", "--as", "ana")):
        source = account.run("spawnctl", "policy", "report", account.write_policy(policy),
                             *flags).ok()
        parser = Parser()
        parser.feed(source)
        [page] = parser.open
        page.source = source
        ids = {f"#{one.attributes['id']}" for one in page.all() if "id" in one.attributes}
        assert {link.attributes["href"] for link in page.all("a")} <= ids
        return page
    return run


def cells(page):
    """{(profile, caller or secret): meaning}, from the matrices."""
    found = {}
    for table in page.all("table", "matrix"):
        heading, *rows = table.all("tr")
        columns = [cell.text for cell in heading.all("th")][1:]
        for row in rows:
            for column, cell in zip(columns, row.all("td"), strict=True):
                if cell.text:
                    found |= {(link.text, column): cell.attributes["title"].split(":")[0]
                              for link in row.all("a")}
    return found


def test_the_page_loads_nothing_and_runs_nothing(report):
    page = report(POLICY)
    [rule] = [meta.attributes["content"] for meta in page.all("meta")
              if meta.attributes.get("http-equiv") == "Content-Security-Policy"]
    assert rule.startswith("default-src 'none';") and "script" not in rule
    assert not re.search(r"url\((?!#)|@import|://", page.source)


def test_the_summary_names_the_policy_and_what_was_skipped(report, account):
    page = report(POLICY)
    summary = page["summary"].text
    assert str(account.config / "policy.toml") in summary and re.search("[0-9a-f]{64}", summary)
    assert "2 callers 6 profiles 4 secrets 1 host " in summary
    assert "work.env: offline" in page["skipped"].text


def test_the_matrices_tell_each_kind_of_access_from_the_others(report):
    assert cells(report(POLICY)) == {
        ("agent", "ana"): "granted",
        ("narrow", "ana"): "granted",
        ("deploy", "ana"): "through may_spawn",
        ("publish", "ana"): "through may_spawn",
        ("deploy", "group ops"): "granted",
        ("agent", "API_TOKEN"): "can only use it",
        ("deploy", "DEPLOY_TOKEN"): "holds the value",
        ("agent", "DEPLOY_TOKEN"): "gets the value through a route",
        ("builder", "DEPLOY_TOKEN"): "gets the value through a route",
        ("publish", "PUBLISH_TOKEN"): "holds the value",
        ("narrow", "PUBLISH_TOKEN"): "can use it through a route",
        ("dotenv", "DB_*"): "possibly holds the value",
    }


def test_a_route_to_the_value_outranks_a_placeholder_of_the_same_file(report):
    found = cells(report(POLICY.replace("deploy.token", "api.token")))
    assert found["agent", "API_TOKEN, DEPLOY_TOKEN"] == "gets the value through a route"


def test_under_a_system_broker_each_caller_has_its_own_home(report):
    page = report("""
        callers = [{ users = ["ana"], profiles = ["ana-*", "all"] },
                   { users = ["ben"], profiles = ["ben-*", "all"] }]
        [profiles]
        all.secrets.OWN.file = "~/own"
        ana-deploy = { secrets.A.file = "~/key", env.path = ["~/bin"] }
        ben-deploy = { secrets.B.file = "~/key", env.path = ["~/bin"] }
        ben-build.filesystem.write = ["~/bin"]""", flags=("--offline", "--system"))
    assert {key: right for key, right in cells(page).items() if key[1].isupper()} == {
        ("all", "OWN"): "holds the value", ("ana-deploy", "A"): "holds the value",
        ("ben-deploy", "B"): "holds the value",
        ("ben-build", "B"): "gets the value through a route"}
    assert "file:~/own, each caller's own" in page["access"].text
    assert '"ben-build" writes ~/bin' in page["access"].text


def rows(part):
    return [[[item.text for item in cell.all("li")] or cell.text for cell in row.children]
            for body in part.all("tbody") for row in body.all("tr")]


def test_rules_approvals_and_the_ceiling_are_shown(report, account):
    ceiling = account.write("<b>ceiling.toml", 'version = 1\nnetwork.allow = ["*.test"]\n')
    policy = """
        [profiles.work]
        network = { mode = "proxy", allow = ["api.test"], ask = ["ask.test"] }
        [profiles.work.secrets.KEY]
        file = "key"
        hosts = ["api.test"]
        requests = ["GET api.test/a&b'/**"]
        ask = ["DELETE api.test/**"]
        [profiles.twin]
        extends = "work"
        [profiles.deploy]
        ask = true
        approvers.groups = ["<i>release"]
        network = { mode = "proxy", allow = ["wide.example"] }"""
    page = report(policy, flags=("--offline", "--as", "ana", "--ceiling", ceiling))
    assert rows(page["rules"]) == [
        [["twin", "work"], ["KEY †"], ["GET api.test/a&b'/**"], ["DELETE api.test/**"]]]
    assert rows(page["approvals"]) == [
        [["deploy"], ["each spawn"], ["group <i>release"]],
        [["twin", "work"], ["connecting to ask.test", "KEY for DELETE api.test/**"],
         ["the broker's owner, ana"]]]
    bound, excess = rows(page["ceiling"])
    assert bound[0] == "network.allow" and "*.test" in bound[1]
    assert excess[0] == ["deploy"] and "wide.example" in excess[1][0]
    assert str(ceiling) in page["ceiling"].text and "1 above the ceiling" in page["summary"].text
    assert "--ceiling FILE" in report(policy)["ceiling"].text
    account.write(ceiling, "version = 1\nnonsense = 1\n")
    assert "Every spawn is refused" in report(
        policy, flags=("--offline", "--ceiling", ceiling))["ceiling"].text


def test_the_diagram_has_each_party_and_route(report):
    [diagram] = report(POLICY).all("svg", "diagram")
    assert {"ana", "group ops", "agent", "builder", "DEPLOY_TOKEN", "api.example.com"} <= {
        label.text for label in diagram.all("text")}
    lines = {"spawn": 2, "route": 1, "holds": 2, "uses": 1, "possibly": 1}
    assert {style: len(list(diagram.all("path", style))) for style in lines} == lines


def test_findings_are_ranked_and_accepted_ones_come_last_with_their_reasons(report):
    def headings(page):
        return [heading.text.split() for heading in page["findings"].all("h3")]
    found = headings(report(POLICY))
    levels = [heading[0] for heading in found]
    assert levels and levels == sorted(levels, key=["error", "high", "medium", "low"].index)
    accept = "".join(f'accept."{name}" = "Agreed <in> March"\n' for name in {h[1] for h in found})
    page = report(POLICY.replace("[profiles.agent]\n", "[profiles.agent]\n" + accept))
    assert headings(page)[0][0] != "accepted" and headings(page)[-1][0] == "accepted"
    assert "Accepted: Agreed <in> March" in page["findings"].text


def test_policy_text_stays_text(report):
    markup = """</title></style><script>x</script><img src=x>'" onclick='x' &amp; $"""
    text = json.dumps(markup + "\x1b\x85\u202e\u2066\u200b é")
    path = json.dumps("/srv/" + markup + "\u202e")
    page = report(f"""
        [[callers]]
        users = [{json.dumps("<b>'ana")}]
        profiles = ["*"]
        [profiles.a]
        description = {text}
        commands = [["/bin/echo", {text}]]
        secrets.TOKEN = {{ file = {path} }}
        env.path = [{path[:-1]}x"]
        [profiles.b]
        may_spawn = ["a"]
        filesystem.write = [{path[:-1]}x"]
    """)
    assert page["profiles"].text.count(markup + r"\x1b\xc2\x85\u{202e}\u{2066}\u{200b} é") == 2
    assert any(markup in cell.attributes.get("title", "") for cell in page.all("th"))
    assert "<b>'ana" in page["diagram"].text
    assert not set(page.source) & set("\x1b\x85\u202e\u2066\u200b")


def test_no_secret_appears(report, account):
    from_files = [account.write_token("work.env", "DB_PASSWORD={}\n"),
                  account.write_token("a.token", "{}")]
    token = "ghp_" + "hidden7" * 5
    page = report(f"""
        [profiles.a]
        description = "Uses {token} daily"
        commands = [["curl", "--password", "hidden1"], ["sh", "-c", "db --password hidden2"],
                    ["bash", "{token}", "..."]]
        env.files = ["work.env"]
        env.allow = ["DB_*"]
        env.set = {{ PLAIN = "hidden3", MY_TOKEN = "hidden4" }}
        secrets.FILED = {{ file = "a.token" }}
        secrets.ASKED = {{ command = ["/bin/echo", "hidden5"] }}
        network.mode = "proxy"
        network.allow = ["example.com"]
        network.upstream = "http://u:hidden6@127.0.0.1:9"
    """, flags=())
    assert not [secret for secret in ("hidden", *from_files) if secret in page.source]
    for shown in ("DB_PASSWORD", "PLAIN", "MY_TOKEN", "ASKED", "curl --password [secret]"):
        assert shown in page["profiles"].text


def test_profiles_with_the_same_access_share_a_row(report):
    page = report("".join(f'[profiles.p{i}]\nsecrets.TOKEN = {{ file = "{i % 4}.token" }}\n'
                          for i in range(200)))
    assert [len(list(table.all("tr"))) for table in page.all("table", "matrix")] == [2, 5]
    assert len(list(page.all("details", "profile"))) == 200


def test_a_huge_policy_gives_a_bounded_page_that_says_what_it_leaves_out(report):
    page = report("".join(f'[profiles.p{i}]\nmay_spawn = ["p{(i + 1) % 3000}"]\n'
                          f'secrets.T{i} = {{ file = "{i}.token" }}\n' for i in range(3000)))
    assert len(page.source) < 2_000_000
    for part, what in (("diagram", "groups"), ("access", "secrets"), ("profiles", "profiles")):
        assert re.search(rf"Only \d+ of 3000 {what}", page[part].text)


def test_an_empty_policy_has_a_page(report):
    assert "no profiles" in report("")["diagram"].text


def test_an_invalid_policy_has_none(account):
    path = account.write_policy("[profiles.a]\nx = 1")
    result = account.run("spawnctl", "policy", "report", path)
    assert result.failed(2, "policy.toml:3").out == ""
