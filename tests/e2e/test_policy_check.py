"""spawnctl policy check: each finding, the formats, --offline, and the shipped examples."""

import json
import re

import pytest

from harness.account import Account, canaries_in, canary
from harness.host import CHECKOUT

A, B = "[profiles.a]\n", "[profiles.b]\n"
SECRET = 'secrets.TOKEN.file = "token"\n'
ROOTS = 'workspace.roots = ["~/src"]\n'
SSH = 'backend = {{ type = "ssh", host = "build.invalid", user = "{}", unconfined = true }}\n'
FILTER = 'ssh_agent = {{ mode = "filter", keys = ["SHA256:' + "A" * 43 + '"]{} }}\n'
LITERAL = canary()
PROXY = 'network.mode = "proxy"\n'
FIXED = 'commands = [["make", "deploy"]] #!\n'
CALLERS = '[[callers]]\nusers = [7]\nprofiles = ["a"]\n'


OF_THE_CEILING = {"above-ceiling", "invalid-ceiling"}  # In test_ceiling.py, with its examples.


def pair(template, raising, sound):
    return template.replace("%", raising), template.replace("%", sound)


# An id, a policy that raises it on the line marked "#!", and a near miss.
CASES = [(id, *pair(*rest)) for id, *rest in [
    ("invalid-policy", A + 'network.mode = "%" #!', "hots", "host"),
    ("invalid-env-file", A + 'env.files = ["%"]', "broken.env", "good.env"),
    ("invalid-env-file", A + 'env.allow = ["%"]\nenv.files = ["unset.env"]', "B", "A"),
    ("repeated-variable", A + 'env.files = ["%"]', "twice.env", "longer.env"),
    ("missing-variable", A + 'env.files = ["good.env"]\nenv.allow = ["*"]\nenv.require = ["%"] #!',
     "OTHER", "TOKEN"),
    ("unenforceable-key", A + SSH.format("ci") + "workspace.roots = [%] #!", '"~/src"', ""),
    ("refused-profile", A + 'filesystem.read = ["%"] #!', "~/.config", "~/tools"),
    ("refused-profile", A + ROOTS + 'filesystem.read = ["%"] #!', "~/src/link", "~/link"),
    ("writes-one-file", A + 'filesystem.write = ["~/tools%"] #!', "/ca.pem", ""),
    ("invalid-accept", A + 'accept.% = "why" #!', "agent-any-hots", "agent-any-host"),
    ("invalid-accept", A + 'accept.% = "why" #!', "refused-profile", "missing-source"),
    ("spawns-any-command", A + 'may_spawn = ["b"] #!\n' + B + SECRET + "%",
     "", 'commands = [["gh", "pr", "view", "*"]]'),
    ("spawns-any-command", A + 'may_spawn = ["b"] #!\n%' + B + SECRET, "", SECRET),
    ("spawns-any-command", A + 'secrets.T.command = ["pass", "a"]\nmay_spawn = ["b"] #!\n'
     + B + 'secrets.T.command = ["pass", "%"]', "b", "a"),
    ("spawns-any-command", A + 'secrets.T = { file = "token", id = "x" }\nmay_spawn = ["b"] #!\n'
     + B + 'secrets.T = { file = "%", id = "x" }', "good.env", "token"),
    *(("shared-remote-account", A + 'network.mode = "proxy"\n'
       + FILTER.format(', hosts = ["%"]')[:-1] + " #!\n" + B + SECRET + SSH.format("ci"), *logins)
      for logins in [("ci@build.invalid", "git@build.invalid"),
                     ("build.invalid", "build.invalid:2222")]),
    ("writes-program-path", A + 'filesystem.% = ["~/tools"] #!\n' + B + SECRET
     + 'env.path = ["~/tools/bin"]', "write", "read"),
    ("shared-remote-account", A + SSH.format("ci")[:-1] + " #!\n" + B + SECRET + SSH.format("%"),
     "ci", "release"),
    ("writes-host-code", A + 'filesystem.% = ["~/.vim"] #!', "write", "read"),
    ("writes-host-code", A + 'filesystem.write = ["~/src/project/%"] #!', ".git/hooks", ".github"),
    ("literal-credential", A + 'env.set.API_TOKEN = "%" #!', LITERAL, "none"),
    ("literal-credential", A + 'env.set.% = "' + "3f9a1c7e" * 5 + '" #!', "DEPLOY", "GIT_COMMIT"),
    ("literal-credential", A + 'env.set.X = "npm_%" #!', "aB3" * 12, "config_registry"),
    ("writes-shared-grant", A + 'filesystem.write = ["~/tools/bin"] #!\n' + B + SECRET
     + 'filesystem.read = ["%"]', "~/tools", "~/src"),
    ("interpreter-in-commands", A + 'commands = [["python3", "%"]] #!', "...", "/usr/bin/report"),
    ("interpreter-in-commands", A + 'commands = [["/bin/sh", "-c", "%"]] #!', "*", "date"),
    *(("interpreter-in-commands", A + "commands = [%] #!", *(str(c.split()) for c in commands))
      for commands in [("bash -o pipefail -c *", "bash /usr/bin/report.sh -c *"),
                       ("timeout 5 sh", "timeout 5 date"), ("sed * notes", "sed -n 1p *"),
                       ("find . ...", "find . -name *"), ("uv run ...", "npm run *"),
                       ("git * ...", "git push origin *")]),
    ("agent-any-host", A + FILTER.format("%")[:-1] + " #!", "", ', hosts = ["git@git.invalid"]'),
    ("agent-any-host", A + 'ssh_agent.mode = "%" #!', "forward", "off"),
    ("secret-with-host-network", A + '%network.mode = "host" #!', SECRET, ""),
    ("credential-variable", A + 'env.inherit = ["%"] #!', "AWS_*", "AWS_REGION"),
    ("credential-variable", A + 'env.from_caller = ["%"] #!', "MY_TOKEN", "TOKENIZERS_THREADS"),
    ("loader-variable", A + 'env.inherit = ["%"] #!', "LD_*", "LC_*"),
    ("loader-variable", A + '%env.from_caller = ["PATH"] #!', 'commands = [["date"]]\n', ""),
    ("loose-secret-file", A + 'secrets.TOKEN.file = "%" #!', "loose", "token"),
    ("env-file-in-workspace", A + ROOTS + 'env.files = ["%"] #!', "~/src/project/.env", "good.env"),
    ("nested-uncovers", A + ROOTS + 'workspace.hide = [".env"]\nworkspace.writable = %\n'
     'syscalls.allow = ["@nested"] #!', "true", "false"),
    ("shared-workspace", A + 'workspace.roots = ["~/src"] #!\n%' + B + ROOTS + SECRET
     + 'workspace.shared_with = ["a"]', "", "workspace.writable = false\n"),
    ("shared-workspace", A + 'workspace.roots = ["~/src"] #!\n' + B + ROOTS + SECRET
     + 'workspace.shared_with = ["%"]', "a*", "builtin"),
    ("shared-workspace", A + 'workspace.roots = ["~/src"] #!\n' + B + ROOTS + SECRET
     + "may_spawn = [%]", '"a"', ""),
    ("unguarded-git", A + ROOTS + "git.guard = false #!\nworkspace.writable = %", "true", "false"),
    ("any-host", A + 'network.mode = "proxy"\nnetwork.allow = ["%"] #!', "*", "*.a.invalid"),
    ("any-host", A + PROXY + 'network.allow = ["%"] #!', "128.0.0.0/1", "10.0.0.0/8"),
    *(("public-suffix", A + PROXY + 'network.allow = ["*.%"] #!', *domains)
      for domains in [("com", "example.com"), ("co.uk", "corp"), ("github.io", "acme.github.io")]),
    ("secret-to-strangers", A + PROXY + 'network.allow = ["*.github.io"]\n'
     'accept.public-suffix = "why"\nsecrets.T = { file = "token", hosts = ["%.github.io"] } #!',
     "*", "acme"),
    ("control-port", A + "network.local_ports = [%] #!", "2375", "5432"),
    ("control-port", A + PROXY + 'network.allow = ["localhost:%"] #!', "9222", "3000"),
    ("runs-callers-files", A + FIXED + SECRET + "%", ROOTS, ""),
    ("runs-callers-files", A + FIXED + ROOTS + PROXY + 'network.allow = ["a.invalid"]\n'
     'secrets.T = { file = "token"% }', "", ', hosts = ["a.invalid"]'),
    ("runs-callers-files", CALLERS + A + ROOTS + 'may_spawn = ["b"]\nworkspace.writable = %\n'
     'accept.shared-workspace = "why"\n' + B + FIXED + ROOTS + SECRET, "true", "false"),
    ("spawns-any-command", A + 'may_spawn = ["b"] #!\n' + B + SECRET + 'commands = [["deploy"]]\n'
     'accept.loader-variable = "why"\nenv.from_caller = ["%"]', "NODE_OPTIONS", "CI"),
    ("local-account", A + SSH.format("root").replace("build.invalid", "%")[:-1] + " #!",
     "localhost", "build.invalid"),
    ("approves-itself", A + 'accept.local-account = "why"\nask = %\n'
     + SSH.format("root").replace("build.invalid", "localhost")[:-1] + " #!", "true", "false"),
    ("approves-itself", A + 'accept.writes-host-code = "why"\nfilesystem.write = ["~/.vim"] #!\n'
     'may_spawn = ["b"]\n' + B + "ask = %", "true", "false"),
    ("approves-itself", A + ROOTS + 'accept.unguarded-git = "why"\ngit.guard = false #!\n' + PROXY
     + 'network.allow = ["a.invalid"]\nnetwork.ask = [%]', '"*"', ""),
    ("approves-itself", A + 'accept.agent-any-host = "why"\nssh_agent.mode = "forward" #!\n'
     'ask = true\nnetwork.local_ports = [%]', "22", "5432"),
    ("nothing-to-approve", A + "approvers.users = [7] #!\n" + B + 'extends = "a"\nask = %',
     "false", "true"),
    ("ask-without-rules", A + PROXY + 'network.allow = ["a.invalid"]\n[profiles.a.secrets.T]\n'
     'file = "token"\nhosts = ["a.invalid"]\nask = ["DELETE a.invalid/**"] #!\n%', "",
     'requests = ["GET a.invalid/**"]'),
    ("published-to-all", A + SECRET + 'network.publish = [8000]\nnetwork.publish_to = "%" #!',
     "all", "caller"),
    ("unexpanded-tilde", A + 'env.set.RUSTUP_HOME = "%/.rustup" #!', "~", "/home/a"),
    ("unexpanded-tilde", A + 'env.set.SEARCH = "/opt:%" #!', "~/lib", "a~/lib"),
    ("upstream-credentials", A + 'network.mode = "proxy"\nnetwork.allow = ["a.invalid"]\n'
     'network.upstream = "http://%proxy.invalid:3128" #!', f"me:{LITERAL}@", ""),
    ("invisible-file", A + 'env.inherit = ["SSL_CERT_FILE"] #!\n%',
     "", 'filesystem.read = ["~/tools"]'),
    ("invisible-file", A + 'env.set.SSL_CERT_FILE = "%/ca.pem" #!', "/opt", "/etc/ssl"),
    ("missing-source", A + 'secrets.TOKEN.file = "%" #!', "absent", "token"),
    ("unmatched-pattern", A + 'may_spawn = ["%"] #!\n' + B, "c*", "b*"),
    ("unmatched-pattern", '[[callers]] #!\nusers = [7]\nprofiles = ["%"]\n' + A, "b*", "a*"),
]]
NEEDS_ROOT = {"untrusted-source"}
OF_A_SYSTEM_BROKER = {"nobody-can-approve"}  # In test_policy_approvals.py.


@pytest.fixture
def ana(host, cleanup):
    account = Account(host, host.user, cleanup)
    account.write_token("token", "{}")
    account.write_token("good.env")
    account.write_token("broken.env", "A=1\n{}\n")
    account.write_token("unset.env", "A={}\nB=${{UNSET}}\n")
    account.write_token("twice.env", "A={}\nA=2\n")
    account.write_token("longer.env", "A={}\nA=${{A}}2\n")
    account.write(account.config / "loose", canary(), 0o644)
    for path in ("tools/bin/tool", "tools/ca.pem", ".vim/rc", "src/project/.env",
                 "src/project/.git/hooks/pre-push", "src/project/.github/notes"):
        account.write(path, "")
    for path in ("link", "src/link"):
        account.symlink(path, account.home / "tools")
    return account


def check(account, *flags, **options):
    result = account.run("spawnctl", "policy", "check", *flags, **options,
                         env={"SSL_CERT_FILE": str(account.home / "tools/ca.pem")})
    assert result.code in (0, 1) and not canaries_in(result.out + result.err), result
    return result


def report(account, *flags):
    return json.loads(check(account, "--json", *flags).out)


def ids(findings):
    return [finding["id"] for finding in findings]


@pytest.mark.parametrize("id, raising, sound", CASES, ids=[case[0] for case in CASES])
def test_a_finding_and_its_near_miss(ana, id, raising, sound):
    policy = ana.write_policy(raising)
    findings = report(ana)["findings"]
    assert ids(findings) == [id], findings
    found, = findings
    marked = [n for n, line in enumerate(policy.read_text().splitlines(), 1) if "#!" in line]
    place = ((str(policy), *marked) if marked
             else (str(ana.config / re.search(r"\w+\.env", raising)[0]), 2))
    assert (found["file"], found["line"]) == place and found["fix"]
    text = check(ana, "--fail-on", "low").failed(1).out
    assert text.startswith(f"{found['level']}  {id}  {place[0]}:{place[1]}:"), text
    ana.write_policy(sound)
    assert "no findings" in check(ana, "--fail-on", "low").ok()


@pytest.mark.isolated
def test_a_system_brokers_source_belongs_to_root(system):
    for owner, expected in ((system.ana, ["untrusted-source"]), (system.owner, [])):
        token = owner.write("token", canary())
        policy = system.owner.write_policy(f'{A}secrets.TOKEN.file = "{token}"')
        assert ids(report(system.owner, "--system", policy)["findings"]) == expected


def test_every_id_has_a_case_and_a_row_in_the_manual(ana):
    ana.write_policy(A)
    rules = json.loads(check(ana, "--sarif").ok())["runs"][0]["tool"]["driver"]["rules"]
    levels = {rule["id"]: rule["properties"]["level"] for rule in rules}
    assert set(levels) == {case[0] for case in CASES} | NEEDS_ROOT | OF_THE_CEILING | (
        OF_A_SYSTEM_BROKER)
    manual = (CHECKOUT / "docs/findings.md").read_text()
    assert dict(re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", manual, re.M)) == levels


def test_findings_are_ranked_and_fail_from_a_level_up(ana):
    levels = ["low", "medium", "high", "error"]
    lines = ['may_spawn = ["x*"]', 'ssh_agent.mode = "forward"',
             'filesystem.write = ["~/.vim"]', 'accept.nothing = "why"']
    for count in range(1, 5):
        ana.write_policy(A + "\n".join(lines[:count]))
        assert [found["level"] for found in report(ana)["findings"]] == levels[:count][::-1]
        codes = [check(ana, "--fail-on", level).code for level in levels]
        assert codes == [1] * count + [0] * (4 - count) and check(ana).code == codes[1]


def test_a_missing_source_hides_no_error(ana):
    ana.write_policy(A + ROOTS + 'env.files = ["absent"]\nfilesystem.read = ["~/src/link"]\n'
                     + B + 'filesystem.read = ["~/.ssh"]')
    assert ids(report(ana)["findings"]) == ["refused-profile"] * 2 + ["missing-source"] * 2


def test_what_is_inherited_is_reported_once_and_accepted_by_profile(ana):
    children = "".join(f'[profiles.{name}]\nextends = "z"\n' for name in "ab")
    base = '[profiles.z]\nssh_agent.mode = "forward"\n'
    accept = 'accept.agent-any-host = "It is a bastion"\n'
    ana.write_policy(children + base)
    found, = report(ana)["findings"]
    assert found["profile"] == "z" and "2 other profiles" in found["message"]
    ana.write_policy(children + accept + base)
    both = report(ana)
    assert [both[part][0]["profile"] for part in ("findings", "accepted")] == ["z", "b"]
    ana.write_policy(children + base + accept)
    assert "It is a bastion" in check(ana, "--fail-on", "low").ok()
    assert [found["reason"] for found in report(ana)["accepted"]] == ["It is a bastion"]


def test_a_base_that_is_only_extended_is_judged_in_its_heirs(ana):
    base = '[profiles.base]\nfilesystem.write = ["~/tools"]\n'
    heir = A + 'extends = "base"\n' + SECRET
    for callers in ("", CALLERS.replace('"a"', '"*"')):
        ana.write_policy(callers + base + heir)
        assert report(ana)["findings"] == []
    ana.write_policy(base + heir + B + 'may_spawn = ["base"]')
    assert ids(report(ana)["findings"]) == ["writes-shared-grant"]
    base += 'ssh_agent.mode = "forward"\nenv.files = ["absent"]\n'
    safe = 'ssh_agent.mode = "off"\nenv.files = []\n'
    for policy, expected in ((CALLERS + base + heir + safe, set()),
                             (base + "commands = []\n" + heir + safe, set()),
                             (CALLERS + base + heir, {"a"}), (base + heir + safe, {"base"})):
        ana.write_policy(policy)
        assert {found["profile"] for found in report(ana)["findings"]} == expected, policy


def test_under_a_system_broker_each_caller_has_its_own_home(ana):
    def found(place, builders):
        ana.write_policy(f"""
            callers = [{{ users = ["ana"], profiles = ["deploy"] }},
                       {{ users = {builders}, profiles = ["build"] }}]
            [profiles]
            deploy = {{ secrets.T.file = "~/t", env.path = ["{place}/tools"] }}
            build.filesystem.write = ["{place}/tools"]""")
        findings = report(ana, "--offline", "--system", ana.config / "policy.toml")["findings"]
        return [finding["message"].split(". ")[0] for finding in findings]
    route = 'profile "build" writes {}/tools, which overlaps the PATH of "deploy"'
    assert found("~", ["ben"]) == []
    assert found("~", ["ben", "ana", "cy"]) == [route.format("~")]
    assert found("/srv", ["ben", "cy"]) == [route.format("/srv") + " of another caller"]


def test_sarif_is_what_github_reads(ana):
    policy = ana.write("src/project/my policy/policy.toml", "version = 1\n" + A
                       + 'ssh_agent.mode = "forward"\naccept.agent-any-host = "why"\n'
                       + f'env.set.API_TOKEN = "{LITERAL}"')
    log = json.loads(check(ana, "--sarif", "--offline", policy).failed(1).out)
    run, = log["runs"]
    (literal,), (agent,) = run["results"], run["properties"]["accepted"]
    assert run["columnKind"] == "unicodeCodePoints"
    for rule in run["tool"]["driver"]["rules"]:
        assert all(0 < len(rule[part]["text"]) <= 1024
                   for part in ("shortDescription", "fullDescription", "help"))
    assert "upload-sarif@v4" in (CHECKOUT / "deploy/ci/github-actions.yml").read_text()
    assert log["version"] == "2.1.0"
    assert (literal["ruleId"], literal["level"]) == ("literal-credential", "error")
    place = literal["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "my%20policy/policy.toml"
    assert place["region"]["startLine"] == 5 and literal["suppressions"] == []
    assert agent["suppressions"] == [{"kind": "inSource", "justification": "why"}]


def test_policy_text_sends_no_control_codes_or_tokens(ana):
    ana.write_policy(A + 'filesystem.read = ["/absent\\u001b[2J"]\n'
                     f'commands = [["sh", "--token={LITERAL}", "..."]]\n'
                     'ssh_agent.mode = "forward"\naccept.agent-any-host = "\\u001b[2J"')
    for flags in ([], ["--json"], ["--sarif"]):
        assert "\x1b" not in check(ana, *flags).failed(1).out


def test_offline_touches_no_source_and_runs_no_command(ana):
    ana.write_policy(A + SECRET + 'env = { files = ["good.env"], allow = ["TOKEN2"] }\n'
                     'secrets.OTHER.command = ["/bin/echo", "x"]\nfilesystem.read = ["~/tools"]')
    sources = [str(ana.config / "token"), str(ana.config / "good.env"), str(ana.home / "tools")]

    def trace(*flags):
        result = ana.run("strace", "-f", "-y", "-s", "999", "-e", "trace=%file,%process",
                         "spawnctl", "policy", "check", "--json", *flags)
        assert len(re.findall(r"\bexecve(at)?\(", result.err)) == 1
        return result.err, "\n".join(json.loads(result.ok())["skipped"])

    calls, skipped = trace()
    assert all(path in calls and path not in skipped for path in sources), calls
    calls, skipped = trace("--offline")
    assert all(path not in calls and path in skipped for path in sources), calls
    assert "/bin/echo" in skipped


def test_offline_needs_no_user_home_or_file_and_trusts_any_checkout(ana):
    text = ('version = 1\n[[callers]]\nusers = ["no-such-user"]\ngroups = ["no-such-group"]\n'
            'profiles = ["a"]\n' + A + SECRET + 'run_as = "no-such-worker"\n' + ROOTS)
    policy = ana.write("checkout/policy.toml", text, 0o666)
    flags = ["--offline", "--system", "--as", "no-such-user", "--groups", "no-such-group",
             "--home", "/no/such/home", policy]
    assert "no findings" in check(ana, *flags).ok()
    assert set(ids(report(ana, "--system", policy)["findings"])) == {"invalid-policy"}
    ana.write(policy, text + 'filesystem.read = ["~/.ssh"]', 0o666)
    assert ids(report(ana, *flags)["findings"]) == ["refused-profile"]


EXAMPLES = {path.name: path.read_text() for path in CHECKOUT.glob("deploy/*/*.toml")
            if path.stem != "ceiling"}
EXAMPLES["README"], = re.findall(r"```toml\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_shipped_example_is_clean(ana, name):
    policy = ana.write(ana.config / "policy.toml", EXAMPLES[name])
    flags = ["--system"] if name in ("system.toml", "policy.toml") else []
    checked = report(ana, "--offline", *flags, policy)
    assert checked["findings"] == [] and checked["profile_count"] > 0
    stated = set(re.findall(r"^accept\.([a-z-]+)", EXAMPLES[name], re.M))
    assert set(ids(checked["accepted"])) == stated


# What the text around a fragment takes as given, by the fragment's start.
AGENT = '[profiles.claude]\nnetwork = { mode = "proxy", allow = ["github.com"] }\n'
GIVEN = {
    "[profiles.claude.secrets": AGENT,
    "[profiles.docs]": '[profiles.work]\nnetwork = { mode = "proxy", allow = ["example.com"] }\n',
    "[[callers]]": "[profiles.work]\n[profiles.review-a]\n",
    "[profiles.omnigent]": "[profiles.claude]\n",
    "[profiles.app]": "[profiles.claude]\n",
    "workspace.shared_with =": "[profiles.default]\n[profiles.omnigent]\n[profiles.app]\n"
    '[profiles.claude]\nworkspace.roots = ["~/src"]\n',
    "commands =": A,
    "read =": "[profiles.a.filesystem]\n",
    "requests =": A + 'network = { mode = "proxy", allow = ["api.example.com"] }\n'
    '[profiles.a.secrets.T]\nfile = "token"\nhosts = ["api.example.com"]\n',
}


def test_every_policy_in_the_manual_is_clean(ana):
    blocks = [(page.name, block) for page in sorted(CHECKOUT.glob("docs/*.md"))
              if page.stem != "ceiling"
              for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)]
    example, = re.findall(r"^\.EX\n(version.*?)^\.EE",
                          (CHECKOUT / "deploy/man/spawnd-policy.5").read_text(), re.S | re.M)
    blocks.append(("spawnd-policy.5", example.replace("\\&", "").replace("\\(ti", "~")))
    assert len(blocks) > 20
    found = []
    for page, block in blocks:
        given = "".join(text for start, text in GIVEN.items() if block.startswith(start))
        ana.write_policy(given + block.removeprefix("version = 1\n"))
        found += [(page, one["message"]) for one in report(ana, "--offline")["findings"]]
    assert found == []


def test_the_example_job_fails_on_a_finding_or_on_wider_access(ana):
    job = ana.write("review-policy.sh", (CHECKOUT / "deploy/ci/review-policy.sh").read_text())
    base = 'version = 1\n[[callers]]\nusers = ["no-such-user"]\nprofiles = ["a"]\n' + A + SECRET
    policy = ana.write("policies/spawnd/policy.toml", base)
    top = ana.home / "policies"
    ana.sh("git init -q; git add .; git -c user.name=a -c user.email=a@a.invalid commit -qm a",
           cwd=top)
    for added, code, results in (("# A comment", 0, 0), (ROOTS, 1, 0),
                                 ('accept.nothing = "why"', 1, 1)):
        ana.write(policy, base + added)
        result = ana.run("sh", job, "spawnd/policy.toml", "HEAD", "--system", cwd=top)
        assert result.code == code, result
        assert len(json.loads((top / "policy.sarif").read_text())["runs"][0]["results"]) == results


def test_the_finding_for_a_tilde_gives_both_spellings(ana):
    ana.write_policy(A + 'env.set.RUSTUP_HOME = "~/.rustup"')
    found, = report(ana)["findings"]
    assert f'"{ana.home}/.rustup"' in found["message"] and '"/home/a/.rustup"' in found["message"]
