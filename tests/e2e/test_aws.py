"""aws: the worker has made-up keys, and the proxy signs each request again."""

import datetime
import hashlib
import json
import os
import re
import threading
import time
import urllib.parse

import pytest
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import web
from harness.account import canaries_in, canary
from harness.once import all_as_user  # noqa: F401
from harness.scoped import made_up_internet  # noqa: F401
from harness.waiting import PATIENCE

pytestmark = pytest.mark.isolated
AWS = "/usr/bin/aws --region eu-west-1 --endpoint-url https://api.test "
CURL = 'curl -sS --aws-sigv4 aws:amz:eu-west-1:{} -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" '


class Amazon:
    """A little of S3 and STS. botocore checks each signature."""

    def __init__(self, account):
        self._account = account
        self.leases, self.signers, self.parts, self.objects = {}, [], {}, {}
        self.before_part = lambda: None

    def lease(self):
        """Makes the one that aws.command will print."""
        key = Credentials(f"ASIA{len(self.leases):016}", canary(), canary() + "/+=")
        end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)
        self.leases[key.access_key] = key
        self._account.write("lease", json.dumps({
            "Version": 1, "AccessKeyId": key.access_key, "SecretAccessKey": key.secret_key,
            "SessionToken": key.token, "Expiration": end.isoformat()}))
        return key.access_key

    def _signer_of(self, request):
        name, region, service, signed, signature = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/aws4_request, "
            r"SignedHeaders=(\S+), Signature=(\w+)", request.headers["Authorization"]).groups()
        key = self.leases[name]
        mirror = AWSRequest(request.command, f"https://api.test{request.path}",
                            {one: request.headers[one] for one in signed.split(";")},
                            request.content)
        mirror.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(key, service, region)
        text = signer.string_to_sign(mirror, signer.canonical_request(mirror))
        whole = {"host", "x-amz-date", "x-amz-security-token"} <= set(signed.split(";"))
        intact = request.headers["X-Amz-Content-SHA256"] in (
            None, "UNSIGNED-PAYLOAD", hashlib.sha256(request.content).hexdigest())
        return (whole and intact and signer.signature(text, mirror) == signature
                and request.headers["X-Amz-Security-Token"] == key.token and name)

    def __call__(self, request):
        self.signers.append(self._signer_of(request))
        if not self.signers[-1]:
            return request.reply(b"<Error><Code>SignatureDoesNotMatch</Code></Error>", 403)
        path, _, query = request.path.partition("?")
        asked = dict(urllib.parse.parse_qsl(query, keep_blank_values=True))
        body, status, headers = b"<Result><UploadId>a+b/c</UploadId></Result>", 200, [("ETag", "e")]
        if request.command == "PUT":
            self.before_part()
            self.parts[int(asked.get("partNumber", 0))] = request.content
        if request.command == ("POST" if "uploadId" in asked else "PUT"):
            self.objects[path] = b"".join(self.parts.pop(n) for n in sorted(self.parts))
        elif path in self.objects:
            body = self.objects[path]
            headers.append(("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT"))
            if request.headers["Range"]:
                first, last = request.headers["Range"].removeprefix("bytes=").split("-")
                body, status = body[int(first):int(last or len(body)) + 1], 206
        elif b"GetCallerIdentity" in request.content:
            body = b"<R><GetCallerIdentityResult><Account>7</Account></GetCallerIdentityResult></R>"
        request.reply(body, status, headers)


@pytest.fixture
def amazon(account, internet):
    amazon = Amazon(account)
    amazon.server = internet.https("api.test", answer=amazon)
    amazon.lease()
    return amazon


@pytest.fixture
def start(serve, account, internet, amazon):
    command = account.write("bin/lease", f"""#!/bin/sh
        cd {account.home}; echo >>runs
        sed "s/SOON/$(date -ud '3 seconds' +%FT%T.%3NZ)/" lease""", 0o700)
    return lambda keys="": serve(web.profile("work", "api.test", trust=internet.authority) + f"""
        [profiles.work.aws]
        command = ["{command}"]
        hosts = ["api.test"]
        {keys}
    """)


@pytest.mark.long
def test_the_aws_command_moves_100_mb_across_a_renewal(start, account, amazon):
    account.write(account.project / "large", os.urandom(100 << 20))
    # However slowly the command starts, the first lease ends 3 s after it was last given.
    lease = account.home / "lease"
    account.write(lease, re.sub('"20[^"]*"', '"SOON"', lease.read_text()))
    renewing = threading.Lock()

    def outlast_the_lease():
        with renewing:
            if len(amazon.leases) == 1:
                amazon.lease()
                time.sleep(3.5)
    amazon.before_part = outlast_the_lease
    broker = start()
    name = "'s3://bucket/a b+é/(1)%.bin'"
    output = broker.sh("work", f"""{AWS} s3 cp --quiet large {name}; {AWS} s3 cp --quiet {name} back
        cmp large back; env""", timeout=8 * PATIENCE).ok()
    assert all(amazon.signers) and len(amazon.signers) > 26
    assert (amazon.signers[0], amazon.signers[-1]) == tuple(amazon.leases)
    assert not canaries_in(output) and "ASIA" not in output and broker.denials() == []


def test_one_lease_gives_all_its_variables(start, account, amazon):
    broker = start()
    environment = broker.environment("work")
    assert re.fullmatch("AKIA[A-Z0-9]{16}", environment["AWS_ACCESS_KEY_ID"])
    assert environment["AWS_SECRET_ACCESS_KEY"] and not canaries_in(str(environment))
    assert (account.home / "runs").read_text() == "\n"
    assert json.loads(broker.sh("work", AWS + "sts get-caller-identity").ok()) == {"Account": "7"}
    assert broker.sh("work", CURL.format("execute-api") + """-d '{"a": 1}' -o /dev/null \\
        -w '%{http_code}' 'https://api.test/a%20b/c?a=x%2Fy&b='""").ok() == "200"
    assert all(amazon.signers) and len(amazon.signers) == 2
    assert [one["count"] for one in broker.audit("use")] == [0, 1, 0, 1]


def test_an_error_that_quotes_the_request_does_not_show_the_session_token(start, amazon):
    amazon.server.answer = lambda one: one.reply(str(one.headers).encode(), 403)
    output = start().sh("work", CURL.format("s3") + "https://api.test/bucket").ok()
    assert "X-Amz-Security-Token: ***" in output and not canaries_in(output)
    assert re.search(r"Signature=\*{64}", output)


def test_what_cannot_be_signed_is_refused_clearly(start, amazon):
    broker = start()
    worker = broker.enter("work").account
    signed = ("AWS4-HMAC-SHA256 Credential=$AWS_ACCESS_KEY_ID/20260101/eu-west-1/s3/aws4_request, "
              f"SignedHeaders=host, Signature={'0' * 64}")
    date = "X-Amz-Date: 20260101T000000Z"
    cases = {
        "presigned URL": web.request("GET /b/k?X-Amz-Credential=$AWS_ACCESS_KEY_ID%2F20260101",
                                     authorization=""),
        "each chunk": web.request("PUT /b/k", date, "X-Amz-Content-SHA256: "
                                  "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", authorization=signed),
        "SigV4A": web.request("GET /b", date, authorization=signed.replace("HMAC", "ECDSA-P256")),
        "Version 4": web.request("GET /b", date, authorization="AWS $AWS_ACCESS_KEY_ID:c2ln"),
        "X-Amz-Date": web.request("GET /b", authorization=signed)}
    for cause, reply in zip(cases, web.send(worker, *cases.values())):
        assert reply.status == 403 and cause in reply.body, reply
    assert "over 16 MiB" in worker.sh("head -c 17M /dev/zero >/tmp/large;" + CURL.format("lambda")
                                      + "--data-binary @/tmp/large https://api.test/").ok()
    assert (amazon.server.requests, set(broker.denials())) == ([], {"CANNOT_SIGN"})


@pytest.mark.parametrize("keys", ["", 'cache = "1h"'])
def test_a_lease_that_has_ended_is_renewed(start, account, amazon, keys):
    lease = account.home / "lease"
    account.write(lease, re.sub('"20[^"]*"', '"2020-01-01T00:00:00Z"', lease.read_text()))
    worker = start(keys).enter("work").account
    later = amazon.lease()
    worker.sh(CURL.format("s3") + "-f https://api.test/bucket").ok()
    assert amazon.signers == [later]


@pytest.mark.parametrize("keys", ["", 'requests = ["POST api.test/"]'])
def test_a_worker_cannot_trade_the_lease_for_keys_of_its_own(start, amazon, keys):
    worker = start(keys).enter("work").account
    for service, action in (("sts", "GetSessionToken"), ("sts", "AssumeRole"),
                            ("iam", "CreateAccessKey")):
        assert "keys of its own" in worker.sh(
            CURL.format(service) + f"-d Action={action} https://api.test/").ok()
    worker.sh(CURL.format("sts") + """-f -H Content-Encoding:gzip -d Action=GetCallerIdentity \\
        https://api.test/""").failed(22)
    assert amazon.server.requests == []


def test_a_lease_has_rules_too(start, amazon):
    worker = start('requests = ["GET api.test/bucket/**"]').enter("work").account
    worker.sh(CURL.format("s3") + "-f https://api.test/bucket/key").ok()
    assert 'Add "DELETE api.test/bucket/key" to its aws.requests' in worker.sh(
        CURL.format("s3") + "-X DELETE https://api.test/bucket/key").ok()
    assert "aws.exclusive" in worker.sh(
        "AWS_ACCESS_KEY_ID=AKIAEVE;" + CURL.format("s3") + "https://api.test/bucket/key").ok()
    assert len(amazon.signers) == 1 and all(amazon.signers)


@pytest.mark.parametrize("lease, cause", [
    ("export AWS_SECRET_ACCESS_KEY={}", '"Version": 1'),
    ('{{"Version": 1, "SecretAccessKey": "{}"}}', "no AccessKeyId"),
    ('{{"Version": 1, "AccessKeyId": "A", "SecretAccessKey": "{}", '
     '"Expiration": "2020-01-01T00:00:00Z"}}', "has ended")])
def test_a_bad_lease_signs_nothing(start, account, amazon, lease, cause):
    account.write("lease", lease.format(canary()))
    result = start().sh("work", CURL.format("s3") + "https://api.test/bucket")
    assert cause in result.out and not canaries_in(result.out + result.err)
    assert amazon.server.requests == []
