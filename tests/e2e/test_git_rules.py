"""git.fetch and git.push, with real git on both sides."""

import gzip
import os

import brotli
import pytest

from harness import web
from harness.account import canaries_in
from harness.forge import Forge
from harness.once import all_as_user  # noqa: F401
from harness.scoped import made_up_internet, reload, with_key  # noqa: F401
from harness.waiting import wait_for

pytestmark = pytest.mark.isolated
RULES = """git.fetch = ["git.test/acme/*"]
           git.push = { "git.test/acme/app" = ["agent/*", "refs/tags/try-*"] }\n"""
SITE = "https://git:$KEY@git.test"
APP = f"{SITE}/acme/app.git"
ZERO = "0" * 40


def policy(internet, rules=RULES):
    return with_key(internet, rules, hosts='["git.test"]')


@pytest.fixture
def forge(account, internet):
    forge = Forge(account, account.write_token("key", "{}\n"))
    forge.server = internet.https("git.test", answer=forge)
    for name in ("acme/app", "acme/lib", "other/app"):
        forge.create(name)
    account.init_repository()
    account.sh("""for one in ~/forge/*/*; do git push -q $one main main:agent/old; done
        git commit -q --allow-empty -m second""").ok()
    return forge


@pytest.fixture
def broker(serve, internet, forge):
    return serve(policy(internet))


@pytest.fixture
def worker(broker):
    return broker.enter("work").account


def pushes(forge):
    """Those that reached it, but for git's empty probe."""
    return [one for one in forge.server.requests
            if one.path.endswith("/git-receive-pack") and one.content != b"0000"]


@pytest.mark.parametrize("version", [0, 2])
@pytest.mark.parametrize("suffix", [".git", ""])
def test_a_push_reaches_only_the_refs_that_are_allowed(broker, worker, forge, version, suffix):
    def push(refs, repository="acme/app"):
        url = f"{SITE}/{repository}{suffix}"
        return worker.sh(f"git -c protocol.version={version} push {url} {refs}")
    before = forge.refs("acme/app")
    push("main").failed(1, "[remote rejected] main -> main (spawnd: KEY may not be used to push "
                           'refs/heads/main to git.test/acme/app. Add "main" to that')
    push("main:refs/tags/v1").failed(1, "[remote rejected] main -> v1", 'Add "refs/tags/v1"')
    push(":agent/old").failed(1, "[remote rejected] agent/old", "No rule allows a deletion")
    push("main:agent/x/y").failed(1, "[remote rejected]")
    push("main:agent/x main").failed(1, "agent/x (spawnd: not sent, because another ref")
    push("main:agent/x", "acme/lib").failed(128, "remote: spawnd: KEY may not be used to push to "
                                                 "git.test/acme/lib", "secrets.KEY.git.push")
    assert pushes(forge) == [] and forge.refs("acme/app") == forge.refs("acme/lib") == before
    assert set(broker.denials()) == {"REQUEST_NOT_ALLOWED"}
    push("main:agent/x main:refs/tags/try-1").ok()
    added = ["refs/heads/agent/x", "refs/tags/try-1"]
    assert forge.refs("acme/app") == sorted(before + added)
    assert wait_for(lambda: [use["refs"] for use in broker.audit("use") if "refs" in use],
                    "the record") == [added]


@pytest.mark.parametrize("version", [0, 2])
def test_a_fetch_reaches_only_the_repositories_that_are_allowed(worker, forge, version):
    git = f"git -c protocol.version={version}"
    assert worker.sh(f"{git} clone -q {SITE}/acme/lib /tmp/lib; git -C /tmp/lib log --format=%s"
                     ).ok() == "first"
    worker.sh(f"{git} ls-remote {SITE}/other/app").failed(
        128, 'Add "git.test/other/app" to its secrets.KEY.git.fetch')
    assert not any(one.path.startswith("/other") and one.headers["Authorization"]
                   for one in forge.server.requests)


def test_a_push_that_would_end_just_past_an_http2_window(worker, account):
    for number in range(3):
        account.write(account.project / "large", os.urandom(128 << 10))
        worker.sh(f"""git add large; git commit -qm large
            git -c http.postBuffer=65536 push {APP} main:agent/x{number}""").ok()


def test_a_large_push_with_its_probe_and_its_chunks(worker, account, forge):
    account.write(account.project / "large", os.urandom(3 << 20))
    worker.sh("git add large; git commit -qm large").ok()
    worker.sh(f"git push {APP} main").failed(1, "[remote rejected] main -> main (spawnd: ")
    assert pushes(forge) == []
    worker.sh(f"git push {APP} main:agent/x").ok()
    assert b"0000" in [one.content for one in forge.server.requests]
    assert [one.headers["Transfer-Encoding"] for one in pushes(forge)] == ["chunked"]
    assert "refs/heads/agent/x" in forge.refs("acme/app")


def test_a_shallow_push_and_one_with_options(worker, forge):
    worker.sh("""git clone -q --depth 1 file://$PWD /tmp/shallow; cd /tmp/shallow
        git -c user.name=A -c user.email=a@a.invalid commit -q --allow-empty -m third""").ok()
    worker.sh(f"git -C /tmp/shallow push -o ci.skip {APP} +main").failed(1, "(spawnd: ")
    worker.sh(f"git -C /tmp/shallow push -o ci.skip -o mr.auto_merge {APP} main:agent/x").failed(
        1, "a push option that merges")
    worker.sh(f"git -C /tmp/shallow push -o ci.skip {APP} main:agent/x").ok()
    push, = pushes(forge)
    assert b"shallow " in push.content and b"ci.skip" in push.content
    assert "refs/heads/agent/x" in forge.refs("acme/app")


def test_a_signed_push(worker, forge):
    worker.sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key").ok()
    push = f"git -c gpg.format=ssh -c user.signingKey=/tmp/key push --signed {APP} "
    worker.sh(push + "main").failed(1, "[remote rejected] main -> main (spawnd: ")
    worker.sh(push + "main:agent/x").ok()
    assert [b"push-cert" in one.content for one in pushes(forge)] == [True]
    assert "refs/heads/agent/x" in forge.refs("acme/app")


def packet(text):
    return f"{len(text) + 4:04x}{text}"


def post(worker, account, body, *flags, path="/acme/app.git/git-receive-pack"):
    """Returns the reply to a request that git itself would not make, and then its status."""
    account.write(account.project / "body", body)
    return worker.sh(f"""curl -sS -w ' %{{http_code}}' --path-as-is --data-binary @body \\
        -H 'Content-Type: application/x-git-receive-pack-request' {" ".join(flags)} '{path}' \\
        -u git:$KEY""".replace("'/", "'https://git.test/")).ok()


def test_a_gzipped_push(worker, account, forge):
    first = account.sh("git rev-parse main~").ok()
    pack = os.fsencode(account.sh("git pack-objects -q --stdout </dev/null").out)
    for ref, answer in (("release", "ng"), ("agent/x", "ok")):
        start = packet(f"{ZERO} {first} refs/heads/{ref}\0 report-status") + "0000"
        assert f"{answer} refs/heads/{ref}" in post(
            worker, account, gzip.compress(start.encode() + pack), "-H Content-Encoding:gzip")
    assert len(pushes(forge)) == 1 and "refs/heads/agent/x" in forge.refs("acme/app")


def test_a_push_that_reads_as_a_probe_in_a_coding_that_git_ignores(worker, account, forge):
    # These eight bytes are also a packet's length, and the start of an object's id.
    assert brotli.Decompressor().process(b"aA8c0000") == b"0000"
    for flags in ("-H Content-Encoding:br", "-H 'Content-Encoding: br, identity'"):
        assert post(worker, account, "aA8c0000", flags).endswith(" 415")
    assert post(worker, account, gzip.compress(b"0000"), "-H Content-Encoding:gzip",
                "--http1.1 -H Connection:Content-Encoding").endswith(" 400")
    assert forge.server.requests == []


def test_a_malformed_push_is_refused_with_its_cause(worker, account, forge):
    def update(ref):
        return packet(f"{ZERO} {'1' * 40} {ref}")
    good = update("refs/heads/agent/x")
    for body, cause in (
            ("hello, git", "not in git's packets"), (good, "ends inside its list"),
            (good + "0001" + update("refs/heads/main") + "0000", "packet out of place"),
            (update("refs/heads/agent/../main") + "0000", "a ref that git would not"),
            (update("HEAD") + "0000", "a ref that git would not"),
            (packet("want everything") + "0000", "no update")):
        answer = post(worker, account, body)
        assert cause in answer and answer.endswith(" 400"), body
    assert post(worker, account, good * 20000 + "0000").endswith(" 413")
    assert post(worker, account, update("refs/heads/main") + "0000").endswith(" 403")
    assert forge.server.requests == []


def test_a_wide_rule_for_requests_is_no_way_round_the_refs(broker, worker, account, internet,
                                                           forge):
    reload(broker, policy(internet, RULES + 'requests = ["* git.test/**"]'))
    body = packet(f"{ZERO} {'1' * 40} refs/heads/main") + "0000"
    for path in ("/acme/app.git/git-receive-pack", "/acme/app.git/git-receive-pack/",
                 "/acme/app.git/git-receive-pack?x", "/acme/app.git/git%2dreceive-pack",
                 "/acme/app.git/GIT-RECEIVE-PACK", "/acme/app.git/git-receive-pack;x"):
        assert post(worker, account, body, path=path).endswith(" 403"), path
    assert web.send(worker, web.request("POST /acme/files/git-upload-pack", body="{}",
                                        host="git.test"), to="git.test:443")[0].status == 403
    assert forge.server.requests == []
    assert web.send(worker, web.request("GET /api", host="git.test"),
                    to="git.test:443")[0].status == 401


def test_lfs_follows_the_rules_of_its_repository(worker, account, forge):
    content = os.urandom(100000)
    account.write(account.project / "data.bin", content)
    lfs = "git -c filter.lfs.process='git-lfs filter-process' -c lfs.locksverify=false"
    worker.sh(f"""echo '*.bin filter=lfs -text' >.gitattributes
        {lfs} add .; git commit -qm data""").ok()
    worker.sh(f"{lfs} lfs push --all {SITE}/acme/lib.git main").failed(None)
    assert forge.objects == {}
    traced = worker.sh(f"""GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 {lfs} lfs push --all {APP} main 2>&1
        {lfs} push --no-verify {APP} main:agent/x
        {lfs} clone -q -b agent/x {APP} /tmp/copy; cmp data.bin /tmp/copy/data.bin""").ok()
    assert list(forge.objects.values()) == [content]
    assert "objects/batch" in traced and not canaries_in(traced)
