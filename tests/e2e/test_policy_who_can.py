"""spawnctl policy who-can."""

import datetime
import json
import pwd

import pytest

from harness import ssh
from harness.account import canaries_in

POLICY = """
[[callers]]
users = ["ana"]
profiles = ["agent"]
[[callers]]
groups = ["ops"]
profiles = ["dep*", "alone"]
[[callers]]
users = ["ben"]
profiles = ["alone", "fixed"]

[profiles.deploy]
secrets.TOKEN = { file = "~/keys/token", id = "prod" }
env.path = ["~/tools/bin"]
[profiles.twin]
secrets.OTHER_NAME.file = "~/keys/token"
[profiles.fixed]
commands = [["deploy", "now"]]
secrets.TOKEN.file = "~/keys/token"
[profiles.proxied]
secrets.TOKEN = { file = "~/keys/token", hosts = ["api.invalid"] }
network = { mode = "proxy", allow = ["api.invalid"] }

[profiles.agent]
may_spawn = ["mid*"]
[profiles.middle]
filesystem.write = ["~/tools"]
[profiles.asker]
may_spawn = ["fixed"]
[profiles.reader]
filesystem.read = ["~/tools"]
[profiles.alone]
filesystem.write = ["~/tools-2"]
"""
OFFLINE = ["--offline", "--as", "ana"]


def ask(account, secret, *flags):
    result = account.run("spawnctl", "policy", "who-can", secret, "--json", *flags)
    assert not canaries_in(result.out + result.err)
    answer, = json.loads(result.ok())["policies"]
    return answer


def access(answer, kind="profile"):
    return {route[kind]: ("possibly " if route["possibly"] else "") + route["access"]
            for route in answer[kind + "s"]}


@pytest.mark.parametrize("secret", ["prod", "TOKEN", "~/keys/token", "/home/ana/keys/token"])
def test_every_route_is_found_whatever_the_secret_is_called(account, secret):
    account.write_policy(POLICY)
    answer = ask(account, secret, *OFFLINE)
    assert access(answer) == {"deploy": "value", "twin": "value", "fixed": "value",
                              "middle": "value", "agent": "value", "proxied": "use", "asker": "use"}
    assert access(answer, "caller") == {
        "user ana": "value", "group ops": "value", "user ben": "use"}
    agent, = (route for route in answer["profiles"] if route["profile"] == "agent")
    assert [(step["by"], step["to"]) for step in agent["route"]] == [
        ("may_spawn", "middle"), ("path", "deploy")]
    assert agent["holder"]["id"] == "prod"


def test_the_table_gives_each_step_with_its_line(account):
    lines = account.write_policy(POLICY).read_text().splitlines()
    text = account.run("spawnctl", "policy", "who-can", "prod", *OFFLINE).ok()
    line = lines.index('may_spawn = ["mid*"]') + 1
    assert f'"agent" may spawn "middle" (policy.toml:{line})' in text
    assert "holds the value" in text and "can only use it" in text
    assert "No profile has" in account.run("spawnctl", "policy", "who-can", "typo", *OFFLINE).ok()


def test_a_file_that_cannot_be_read_makes_it_possibly(account):
    account.write_token("has.env", "API_KEY={}\n")
    account.write_token("lacks.env", "OTHER={}\n")
    account.write_policy("".join(
        f'[profiles.{name}]\nenv = {{ files = ["{name}.env"], allow = ["API_*"] }}\n'
        for name in ("has", "lacks", "absent")))
    answer = ask(account, "API_KEY")
    assert access(answer) == {"has": "value", "absent": "possibly value"}
    assert ["absent.env" in what for what in answer["skipped"]] == [True]
    assert access(answer, "caller") == {f"user {account.user.name}": "value"}
    assert set(access(ask(account, "API_KEY", "--offline")).values()) == {"possibly value"}
    assert access(ask(account, "has.env")) == {"has": "value"}


def test_a_variable_of_the_broker_is_possibly_held_by_whoever_inherits_it(account):
    account.write_policy('[profiles]\na.env.inherit = ["AWS_*"]\nb.env.inherit = ["LC_*"]')
    assert access(ask(account, "AWS_SECRET_ACCESS_KEY")) == {"a": "possibly value"}


def test_a_key_is_found_by_its_fingerprint(account):
    key, other = ssh.make_key(account, "work"), ssh.make_key(account, "other")
    fingerprint = ssh.fingerprint(account, key)
    remote = 'type = "ssh", host = "h.test", unconfined = true'
    account.write_policy(f"""
        [profiles]
        by_file.ssh_agent = {{ mode = "filter", keys = ["{key}.pub"] }}
        by_print.ssh_agent = {{ mode = "filter", keys = ["{fingerprint}"] }}
        other.ssh_agent = {{ mode = "filter", keys = ["{other}.pub"] }}
        every.ssh_agent.mode = "forward"
        login.backend = {{ {remote}, user = "a", identity = "{key}" }}
        other_login.backend = {{ {remote}, user = "b", identity = "{other}" }}
        any_login.backend = {{ {remote}, user = "c" }}
    """)
    for name in (fingerprint, key, f"{key}.pub"):
        assert access(ask(account, name)) == {
            "by_file": "use", "by_print": "use", "login": "use",
            "every": "possibly use", "any_login": "possibly use"}
    assert access(ask(account, "ssh:a@h.test")) == {"login": "use"}
    assert access(ask(account, "TOKEN")) == {}


def test_a_shared_remote_account_and_a_long_chain_are_routes(account):
    def remote(user):
        return f'backend = {{ type = "ssh", host = "h.test", user = "{user}", unconfined = true }}'
    chain = "".join(f'[profiles.p{i}]\nmay_spawn = ["p{i + 1}"]\n' for i in range(40))
    account.write_policy(f'{chain}[profiles.p40]\n{remote("ci")}\n'
                         f'[profiles.apart]\n{remote("x")}\n'
                         f'[profiles.far]\n{remote("ci")}\nsecrets.T.file = "t"')
    assert access(ask(account, "T", *OFFLINE)) == dict.fromkeys(
        ["far", *(f"p{i}" for i in range(41))], "value")


def test_at_answers_from_the_policy_that_was_in_force(serve, account):
    def now():
        return datetime.datetime.now(datetime.timezone.utc).isoformat()
    account.write_token("token", "{}")
    secret = 'secrets.T = { file = "token", id = "prod" }\n'
    literal = f'env.set.LEGACY_TOKEN = "{account.ambient_token}"\n'
    before = now()
    broker = serve(f"[profiles.old]\n{secret}{literal}")
    then = now()
    account.write_policy(f"[profiles.new]\n{secret}")
    broker.ctl("reload").ok()
    assert access(ask(account, "prod", "--at", then)) == {"old": "value"}
    assert access(ask(account, "LEGACY_TOKEN", "--at", then)) == {"old": "value"}
    assert access(ask(account, "prod", "--at", now())) == {"new": "value"}
    account.run("spawnctl", "policy", "who-can", "prod", "--at", before).failed(2, "no policy")
    for flags, expected in ((["--since", before], ["old", "new"]), (["--until", then], ["old"]),
                            (["--since", then, "--until", now()], ["old", "new"]),
                            (["--since", now()], ["new"])):
        versions = broker.report("policy", "who-can", "prod", *flags)["policies"]
        assert [name for version in versions for name in access(version)] == expected
    broker.ctl("policy", "who-can", "prod", "--since", now(), "--until", then).failed(2, "Swap")
    broker.ctl("policy", "who-can", "prod", "--since", then, "--at", then).failed(2, "--at")
    archives = list(account.state.glob("audit/policies/*"))
    assert archives and not any(canaries_in(path.read_text()) for path in archives)


def test_a_workspace_is_a_route_only_where_the_broker_lets_two_share_it(account):
    account.write_policy("""
        [profiles.stranger]
        workspace.roots = ["~/src"]
        secrets.OWN.file = "own"
        [profiles.work]
        workspace = { roots = ["~/src/work"], shared_with = ["listed", "far"] }
        secrets.T.file = "t"
        may_spawn = ["child"]
        [profiles.listed]
        workspace.roots = ["~/src"]
        secrets.L.file = "l"
        [profiles.child]
        workspace.roots = ["~/src"]
        secrets.C.file = "c"
        [profiles.far]
        workspace.roots = ["~/far"]
        # It has all that "listed" has, so it may write the projects of that one.
        [profiles.richer]
        workspace.roots = ["~/src/other"]
        secrets = { L.file = "l", R.file = "r" }
    """)
    answer = ask(account, "T", *OFFLINE)
    assert {one["profile"]: [(step["by"], step["to"]) for step in one["route"]]
            for one in answer["profiles"]} == {
        "work": [], "listed": [("workspace", "work")], "child": [("workspace", "work")],
        "richer": [("workspace", "listed"), ("workspace", "work")]}
    text = account.run("spawnctl", "policy", "who-can", "T", *OFFLINE).ok()
    assert "as workspace.shared_with allows" in text and "as may_spawn allows" in text


def as_system(account):
    return ["--offline", "--system", "--policy", account.config / "policy.toml"]


def backend(host, user="ci", more=""):
    return f'backend = {{ type = "ssh", host = "{host}", user = "{user}", unconfined = true{more}}}'


def test_fixed_commands_give_the_value_to_whoever_writes_their_files(account):
    account.write_policy("""
        callers = [{ users = ["ana"], profiles = ["project"] },
                   { users = ["ben"], profiles = ["apart"] },
                   { users = ["cy"], profiles = ["settings"] }]
        [profiles]
        apart = { commands = [["make", "deploy"]], secrets.T.file = "/k/t" }
        project = { extends = "apart", workspace = { roots = ["/srv"], writable = false } }
        settings = { extends = "apart", filesystem.home_files.".npmrc" = "~/.npmrc" }
        agent = { may_spawn = ["project"], workspace.roots = ["/srv"] }""")
    answer = ask(account, "T", *as_system(account))
    assert access(answer, "caller") == {"user ana": "value", "user ben": "use", "user cy": "value"}
    assert access(answer)["agent"] == "value"
    assert "and writes /srv" in account.run("spawnctl", "policy", "who-can", "T", *OFFLINE).ok()


def test_a_socket_or_port_of_a_holder_is_a_possible_route(account):
    account.write_policy("""
        [profiles.work]
        secrets.T.file = "t"
        workspace.roots = ["~/src"]
        network.publish = ["3000-3009"]
        [profiles]
        reviewer.workspace = { roots = ["~/src/app"], writable = false }
        granted.filesystem.read = ["~/src"]
        parent.may_spawn = ["granted"]
        browser.network.local_ports = [3001]
        hosted.network.mode = "host"
        fixed = { extends = "reviewer", commands = [["date"]] }
        far = { filesystem.read = ["~/far"], network.local_ports = [4000] }""")
    assert access(ask(account, "T", *OFFLINE)) == {"work": "value", **dict.fromkeys(
        ["reviewer", "granted", "parent", "browser", "hosted"], "possibly value")}


def test_two_names_of_one_machine_are_one_account(account):
    one, two = (ssh.make_key(account, name).with_suffix(".pub").read_text() for name in "ab")
    known = account.write(".ssh/known_hosts", f"a.test {one}[b.test]:2222 {one}c.test {two}")
    account.write_policy(f"""
        [profiles]
        holder = {{ secrets.T.file = "t", {backend("a.test")} }}
        alias.{backend("b.test", more=", port = 2222")}
        other_user.{backend("b.test", "x", ", port = 2222")}
        other_host.{backend("c.test")}""")
    for _ in ("plain", "hashed"):
        assert access(ask(account, "T")) == {"holder": "value", "alias": "value"}
        account.run("ssh-keygen", "-H", "-f", known).ok()
    assert any("one machine" in what for what in ask(account, "T", "--offline")["skipped"])


def test_a_login_to_this_machine_is_a_route(account):
    account.write_policy(f"""
        callers = [{{ users = ["ben"], profiles = ["open"] }}]
        [profiles.guarded]
        secrets.T = {{ file = "t", hosts = ["a.test"] }}
        network = {{ mode = "proxy", allow = ["a.test"] }}
        [profiles]
        open.secrets.U.file = "u"
        owner.{backend("localhost", "ana")}
        tunnel.{backend("127.0.0.1", "root", ", port = 2222")}
        caller.{backend("::1", "ben")}
        stranger.{backend("localhost", "cy")}
        far.{backend("far.test", "ana")}
        parent.may_spawn = ["owner"]""")
    both = {"owner": "value", "parent": "value", "tunnel": "possibly value"}
    assert access(ask(account, "T", *OFFLINE)) == {"guarded": "use", **both}
    assert access(ask(account, "U", *OFFLINE)) == {"open": "value", "caller": "value", **both}
    assert access(ask(account, "TYPO", *OFFLINE)) == {}


def test_a_credential_in_a_copied_or_granted_file_is_found(account):
    path = account.write("cloud/credentials", f"aws_secret_access_key = {account.ambient_token}\n")
    account.write_policy("""
        [profiles]
        copy.filesystem.home_files.".aws/credentials" = "~/cloud/credentials"
        parent.may_spawn = ["copy"]
        grant.filesystem.read = ["~/cloud"]
        hidden = { extends = "grant", filesystem.hide = ["~/cloud/credentials"] }
        other.filesystem.read = ["~/src"]""")
    copied = {"copy": "value", "parent": "value"}
    assert access(ask(account, path)) == {**copied, "grant": "value"}
    assert access(ask(account, ".aws/credentials")) == copied
    assert access(ask(account, "AWS_SECRET_ACCESS_KEY")) == dict.fromkeys(copied, "possibly value")
    assert access(ask(account, "GH_TOKEN")) == {}


@pytest.mark.parametrize("kind", ["user", "group"])
def test_under_a_system_broker_each_caller_has_its_own_home(account, kind):
    account.write_policy("".join(f"""
        [[callers]]
        {kind}s = ["{team}"]
        profiles = ["common", "{team}-*"]
        [profiles.{team}-deploy]
        secrets.KEY = {{ file = "~/key", id = "{team}" }}
        secrets.{team.upper()}_TOKEN.file = "/k/{team}"
        env.path = ["~/bin"]
        [profiles.{team}-build]
        filesystem.write = ["~/bin", "/srv/{team}"]
        """ for team in ("ana", "ben")) + """
        [profiles.common]
        filesystem.write = ["~/bin"]
        [profiles.ben-report]
        secrets.REPORT.file = "/k/report"
        env.path = ["/srv/ana"]""")

    def who(secret):
        answer = ask(account, secret, *as_system(account))
        return set(access(answer)), {name.split()[1] for name in access(answer, "caller")}
    for secret in ("ben", "BEN_TOKEN"):
        assert who(secret) == ({"ben-deploy", "ben-build", "common"}, {"ben"})
    assert who("~/key")[1] == who("REPORT")[1] == {"ana", "ben"}
    # Offline, nothing says which groups the home's user is in.
    assert who("/home/ben/key")[1] == ({"ben"} if kind == "user" else {"ana", "ben"})


def test_callers_of_a_system_broker_may_meet_in_a_project(account):
    def who(root, shared_with=()):
        account.write_policy(f"""
            callers = [{{ users = ["ana"], profiles = ["work", "own"] }},
                       {{ users = ["ben", "cy", "dee"], profiles = ["other"] }}]
            [profiles]
            own.workspace.roots = ["{root}"]
            other.workspace.roots = ["{root}/app"]
            work.workspace = {{ roots = ["{root}"], shared_with = {list(shared_with)} }}
            work.secrets.T.file = "/k/t"
            """)
        return access(ask(account, "T", *as_system(account)), "caller")
    others = ["user ben", "user cy", "user dee"]
    assert who("~/src", ["other"]) == {"user ana": "value"}
    assert who("/srv") == {"user ana": "value", **dict.fromkeys(others, "possibly value")}
    assert who("/srv", ["oth*"]) == dict.fromkeys(["user ana", *others], "value")


@pytest.mark.isolated
def test_a_groups_members_are_looked_up(system):
    root = system.owner
    policy = root.write_policy("""
        callers = [{ groups = ["ana"], profiles = ["a"] }, { groups = ["ben"], profiles = ["b"] }]
        [profiles]
        a.secrets.A.file = "~/key"
        b.secrets.B.file = "~/key"
        """)
    # The user database gives both members one home, and so one key.
    answer = ask(root, "B", "--system", "--policy", policy)
    assert access(answer, "caller") == {"group ana": "value", "group ben": "value"}
    assert access(ask(root, "B", *as_system(root)), "caller") == {"group ben": "value"}
    assert answer["profiles"][0]["holder"]["id"] == f"file:{pwd.getpwnam('ben').pw_dir}/key"
