"""A label keeps the ids that tie the log to an orchestrator's own records, and loses tokens."""

import json

COMMIT = "3f786850e387550fdab836ed7e6dc881de23001b"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
IDS = {
    "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "trace": TRACE, "span": "00f067aa0ba902b7",
    "cloud-trace": f"{TRACE}/1;o=1", "X-Amzn-Trace-Id": "Root=1-5759e988-bd862e3fe1be46a994272793",
    "commit": COMMIT, "range": f"{COMMIT}..{COMMIT[::-1]}", "head": f"acme/app@{COMMIT}",
    "image": f"app@sha256:{TRACE}{TRACE}", "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "task": "01ARZ3NDEK4SV4RRF6Q69G5FAV", "parent": f"run_{RANDOM}", "run_id": RANDOM,
    "deployId": f"nightly-{TRACE}", "w3c": f"00-{TRACE}-00f067aa0ba902b7-00", "git.sha": COMMIT}
# The canary is fixed, because one in 1,200 would not look random enough to be taken for a token.
TOKENS = {
    "note": f"canary-{TRACE}", "other": RANDOM, "run_id": f"ghp_{RANDOM}",
    "commit": f"{COMMIT},ghp_{RANDOM}", f"ghp_{RANDOM}": "as a key",
    "traceparent": f"sk-ant-api03-{RANDOM}", "token": COMMIT, "api_key": TRACE,
    "query": f"token={COMMIT}", "header": f"Bearer {COMMIT}", "job_id": f"eyJ{RANDOM}.{RANDOM}",
    "url": f"https://{COMMIT}@git.test/app", "job": f"shpat_{TRACE}", "mail": TRACE,
    **dict.fromkeys(["auth", "key", "github.pat", "accessKey", "sid", "PHPSESSID", "secret_id",
                     "token_id"], COMMIT)}


def flags_of(labels):
    return [word for label in labels.items() for word in ("--label", "=".join(label))]


def test_ids_are_kept_and_found_and_each_exit_has_them(serve):
    broker = serve()
    broker.run("plain", "true").ok()
    broker.run("plain", "true", flags=flags_of(IDS)).ok()
    broker.run("plain", "no-such-program", flags=flags_of(IDS)).failed(127)
    for event in ("spawn", "exit"):
        assert [record["labels"] for record in broker.audit(event)] == [{}, IDS, IDS]
    found = broker.ctl("audit", "query", "--json", *flags_of(IDS)).ok().splitlines()
    assert [json.loads(line)["event"] for line in found] == ["spawn", "exit"] * 2


def test_tokens_are_blanked(serve):
    broker = serve()
    broker.run("plain", "true", flags=flags_of(TOKENS)).ok()
    for event in ("spawn", "exit"):
        labels = broker.audit(event)[0]["labels"]
        assert len(labels) == len(TOKENS)
        assert not [text for text in (COMMIT, TRACE, RANDOM) if text in json.dumps(labels)], labels
