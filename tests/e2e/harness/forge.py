"""A forge: real git http-backend, and a Git LFS server, for the holder of one token."""

import json
import os
import re

from harness import web
from harness.account import canary
from harness.waiting import PATIENCE


class Forge:
    """Serves the bare repositories in `account`'s ~/forge."""

    def __init__(self, account, token):
        self.account = account
        self.root = account.mkdir("forge")
        self.token = token
        self.objects = {}
        self.transfer_token = canary()

    def create(self, name):
        self.account.sh(f"""git init -q --bare -b main {self.root}/{name}.git
            cd {self.root}/{name}.git; git config receive.certNonceSeed seed
            git config receive.advertisePushOptions true; git config receive.shallowUpdate true
            """).ok()

    def refs(self, name):
        return self.account.run("git", "-C", self.root / f"{name}.git", "for-each-ref",
                                "--format=%(refname)").ok().split()

    def __call__(self, request):
        if request.headers["Authorization"] not in (web.basic("git", self.token),
                                                    f"Bearer {self.transfer_token}"):
            return request.reply(b"", 401, [("WWW-Authenticate", 'Basic realm="git"')])
        path, _, query = request.path.partition("?")
        if lfs := re.fullmatch("(.*/info/lfs)/(.*)", path):
            return self._lfs(request, *lfs.groups())
        env = {
            "GIT_PROJECT_ROOT": self.root, "GIT_HTTP_EXPORT_ALL": 1, "REMOTE_USER": "git",
            "PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers["Content-Type"], "CONTENT_LENGTH": len(request.content),
            "HTTP_CONTENT_ENCODING": request.headers["Content-Encoding"],
            "GIT_PROTOCOL": request.headers["Git-Protocol"]}
        output = self.account.run("git", "http-backend", stdin=request.content, env=env,
                                  timeout=10 * PATIENCE).out
        head, _, body = output.partition("\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.splitlines())
        request.reply(os.fsencode(body), int(headers.pop("Status", "200")[:3]), headers.items())

    def _lfs(self, request, base, rest):
        if rest == "objects/batch":
            batch = json.loads(request.content)
            for one in batch["objects"]:
                # As GitLab does, with a token that is good for more than this object.
                one["authenticated"] = True
                one["actions"] = {batch["operation"]: {
                    "href": f"https://{request.headers['Host']}{base}/objects/{one['oid']}",
                    "header": {"Authorization": f"Bearer {self.transfer_token}"}}}
            return request.reply(json.dumps({"objects": batch["objects"]}).encode(),
                                 headers=[("Content-Type", "application/vnd.git-lfs+json")])
        if not rest.startswith("objects/"):
            return request.reply(b"", 404)
        if request.command == "PUT":
            self.objects[rest] = request.content
        request.reply(b"" if request.command == "PUT" else self.objects[rest])
