"""Runs one command for each line of JSON on standard input, and answers with another."""

import json
import subprocess
import sys

running = []
print("ready", flush=True)
for request in map(json.loads, sys.stdin):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True,
               "cwd": request.get("cwd")}
    if request.get("background"):
        running.append(subprocess.Popen(request["argv"], **options))
        answer = running[-1].stdout.readline()
    else:
        done = subprocess.run(request["argv"], stderr=subprocess.PIPE, **options)
        answer = [done.returncode, done.stdout, done.stderr]
    print(json.dumps(answer), flush=True)
