#!/usr/bin/python3 -B
"""Has the released programs write what 0.1.0/ keeps beside its policy, and answer about it.

It needs root, for namespaces in which the user, the paths and the host's name are made up. The
programs run as the user ana. Run it again only to add to what is kept, and only on that release.
"""

import argparse
import contextlib
import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys

if os.getpid() != 1:
    os.execvp("unshare", ["unshare", "--uts", "--pid", "--kill-child", "--mount-proc", *sys.argv])
sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "e2e"))

from harness import release  # noqa: E402
from harness.account import Account  # noqa: E402
from harness.broker import nested  # noqa: E402
from harness.host import ANA, Host  # noqa: E402
from harness.waiting import PATIENCE, wait_for  # noqa: E402

FILL_HOME = """
    cd; mkdir -p bin notes/empty; mkdir -m 700 closed
    printf '#!/bin/sh\necho kept\n' >bin/tool; chmod 755 bin/tool
    echo private >closed/file; chmod 600 closed/file
    echo fixed >'notes/two words'; chmod 444 'notes/two words'
    ln -s 'notes/two words' link; echo scratch >/tmp/scratch
"""


def spend_the_budget(stage):
    """Leaves `prune` and `suppressed` records, a shortened spawn and a read-only file."""
    broker = stage.serve("--audit-max-size", "64K")
    for _ in range(8):
        broker.run("base", "true", "\x01" * 120_000).ok()
    for _ in range(1000):
        broker.run("absent", "true").failed(125)
    broker.run("base", "true", "x" * 20_000).ok()
    broker.stop()


def tear_the_log(stage):
    broker = stage.serve()
    broker.run("base", "true").ok()
    broker.kill()
    last = max(broker.state.glob("audit/*.jsonl"))
    os.truncate(last, last.stat().st_size - 100)


def work(stage):
    """Returns the broker, after each kind of spawn, denial and reload."""
    account, broker = stage.account, stage.serve()
    broker.sh("work", FILL_HOME, flags=["--label", "task=fill"]).ok()
    broker.run("work", "echo", stage.secrets["FILED"]).ok()
    broker.run("work", *nested("status", "echo", "child")).ok()
    broker.run("remote", "true").ok()
    broker.sh("signer", "echo text | ssh-keygen -Y sign -n git -f ~/.ssh/work.pub").ok()
    broker.sh("signer", "echo text | ssh-keygen -Y sign -n file -f ~/.ssh/work.pub").failed(None)
    broker.run("online", "curl", "-fsS", "http://other.test/",
               flags=["--publish", "3000"]).failed(None)
    broker.sh("base", "exit 7").failed(7)
    broker.sh("base", "kill -TERM $$").failed(143)
    broker.run("base", "sleep", "60", flags=["--timeout", "1s"]).failed(None)
    broker.run("base", "no-such-program").failed(127)
    broker.run("status", "id").failed(125)
    broker.run("limited", "true").failed(125)
    broker.start("base").kill()
    wait_for(lambda: broker.audit()[-1].get("cause") == "cancelled", "the exit")
    named = broker.start("base", flags=["--sandbox", "box"])
    broker.ctl("stop", "-p", "base", "box").ok()
    named.wait(PATIENCE)

    policy = account.config / "policy.toml"
    text = policy.read_text()
    account.write(policy, text + "[broken")
    broker.ctl("reload").failed(None)
    account.write(policy, text + '[profiles.guest]\nsecrets.T = { file = "filed.token" }\n')
    broker.ctl("reload").ok()
    revoked = broker.start("guest")
    account.write(policy, text)
    broker.ctl("reload", "--stop-revoked").ok()
    revoked.wait(PATIENCE)
    return broker


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=pathlib.Path, help="the release's build/bin")
    arguments = parser.parse_args()
    socket.sethostname("host.example")
    with contextlib.ExitStack() as cleanup:
        host = cleanup.enter_context(contextlib.closing(Host(arguments.programs)))
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "srv", "/srv"], check=True)
        os.mkdir(release.MADE_IN)
        account = Account(host, ANA, cleanup, release.MADE_IN)
        stage = release.Stage(account)
        spend_the_budget(stage)
        tear_the_log(stage)
        broker = work(stage)
        answers = {
            "home": broker.sh("work", release.SURVEY).ok().splitlines(),
            "profiles": {name: broker.report("describe", name) for name in broker.profiles()}}
        broker.start("base")
        broker.stop()

        questions = [("audit", "verify"), ("audit", "query", "--secret", "prod"),
                     ("audit", "query", "--label", "task=fill")]
        questions += [("policy", "who-can", "prod", "--at", spawn["time"])
                      for spawn in broker.audit("spawn") if spawn["profile"] in ("guest", "remote")]
        answers["log"] = [{"question": question, "answer": release.ask(account, *question)}
                          for question in questions]
        (release.KEPT / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
        shutil.rmtree(release.KEPT / "audit", ignore_errors=True)
        shutil.copytree(account.state / "audit", release.KEPT / "audit")
        # Git keeps neither modes nor empty directories.
        subprocess.run(["tar", "-czf", release.KEPT / "homes.tar.gz", "--numeric-owner",
                        "--sort=name", "-C", account.state, "homes"], check=True)


if __name__ == "__main__":
    main()
