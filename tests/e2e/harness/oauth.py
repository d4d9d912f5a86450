"""An OAuth provider whose refresh tokens work once."""

import base64
import json
import threading
import time
import urllib.parse

from harness.account import canary


def jwt(claims, signature):
    parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
             for part in ({"alg": "RS256", "kid": "made-up"}, claims)]
    return ".".join([*parts, signature])


def fields_of(body):
    text = body.decode() if isinstance(body, bytes) else body
    return json.loads(text) if text.startswith("{") else dict(urllib.parse.parse_qsl(text))


class Provider:
    """A token endpoint. `shape` makes a reply's fields of an access and a refresh token."""

    def __init__(self, shape=None):
        self.shape = shape or (lambda access, refresh: {
            "access_token": access, "refresh_token": refresh, "token_type": "Bearer",
            "expires_in": 3600})
        self.as_form = False
        self.grants = []  # Each that it was asked for.
        self.access_token = self.refresh_token = None
        self.before_reply = lambda: time.sleep(0.2)  # So that racing workers do overlap.
        self._lock = threading.Lock()

    def issue(self):
        fields = self.shape(canary(), canary())
        self.access_token, self.refresh_token = fields["access_token"], fields["refresh_token"]
        return fields

    def admits(self, request):
        return request.headers["Authorization"] == f"Bearer {self.access_token}"

    def __call__(self, request):
        asked = fields_of(request.content)
        with self._lock:
            self.grants.append(asked["grant_type"])
            valid = (asked["refresh_token"] == self.refresh_token
                     if asked["grant_type"] == "refresh_token" else asked.get("code") == "good")
            fields = self.issue() if valid else {"error": "invalid_grant"}
        self.before_reply()
        request.reply(urllib.parse.urlencode(fields).encode() if self.as_form else fields,
                      200 if valid else 400)
