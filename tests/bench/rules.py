"""What rules and `use` records add to a request, and the proxy's memory through a large push."""

import json
import random

from figures import Samples, megabytes, report, report_ratio, report_target
from harness import web
from harness.account import Account
from harness.broker import PLAIN, Broker
from harness.forge import Forge
from harness.waiting import PATIENCE

RULES_TARGET = 1.2
GROWTH_TARGET = 1.1
SOURCE = 'file = "key"\nhosts = ["127.0.0.1"]'


def rules_table(account: Account, rounds: int) -> None:
    authority = web.authority(account.host, "made-up")
    forge = Forge(account, account.write_token("key", "{}"))
    api, git = (web.Http(account.cleanup, tls=authority.context("127.0.0.1"), answer=answer)
                for answer in (lambda request: request.reply(b"hello"), forge))
    # They all share a start with the request, and the last one allows it.
    rules = [f"GET 127.0.0.1/repos/*/app/page{n}/**" for n in range(100)]
    keys = {"open": "", "ruled": f"requests = {json.dumps(rules)}",
            "pusher": 'git.push."127.0.0.1/app" = ["agent/*"]'}
    account.write_policy(PLAIN + "".join(
        web.profile(name, allow=[f"127.0.0.1:{one.port}" for one in (api, git)], trust=authority,
                    keys=f'[profiles.{name}.secrets.KEY]\n{SOURCE}\n{more}')
        for name, more in keys.items()))
    broker = Broker(account)
    time_requests(broker, f"https://127.0.0.1:{api.port}/repos/acme/app/page99/items", rounds)
    if account.host.isolated:
        weigh_pushes(broker, forge, f"https://git:$KEY@127.0.0.1:{git.port}/app", rounds)
    else:
        print("The proxy's memory through a push: needs root")


def time_requests(broker: Broker, url: str, rounds: int) -> None:
    argv = broker.account.host.subject("web_client.py", "latency", url)
    # The first has its TLS ended like the others, but meets no rule and makes no record.
    commands = {"no secret used": broker.run_argv("open", "env", "-u", "KEY", *argv),
                "no rules": broker.run_argv("open", *argv),
                "100 rules": broker.run_argv("ruled", *argv)}
    clients = {row: broker.account.start(*command) for row, command in commands.items()}
    for client in clients.values():
        client.output.expect("ready\n")
    times: Samples = {row: [] for row in clients}
    # Few enough that each request has a record of its own.
    for _ in range(min(rounds, 250)):
        for row in random.sample(list(clients), len(clients)):
            clients[row].stdin.write(b"\n")
            clients[row].stdin.flush()
            times[row].append(float(clients[row].output.expect(".*\n")[0]))
    for client in clients.values():
        client.stdin.close()
        client.wait(PATIENCE)
    medians = report(times, "no secret used", title="A request through the proxy")
    report_ratio(medians, "100 rules", RULES_TARGET, "no secret used")


def weigh_pushes(broker: Broker, forge: Forge, url: str, rounds: int) -> None:
    account = broker.account
    forge.create("app")
    account.init_repository()
    account.sh("git config core.compression 0; git config core.bigFileThreshold 1m").ok()
    print(f"\n{'spawnd-proxy, at its peak':36}{'RSS MB':>8}")
    peaks = []
    for size in (max(2, rounds // 50), 2 * rounds):
        account.sh(f"head -c {size}MB /dev/urandom >large; git add large; git commit -qm {size}",
                   timeout=10 * PATIENCE).ok()
        script = f"git push -q {url} main:agent/x; echo pushed; read end"
        pusher = account.start(*broker.run_argv("pusher", "sh", "-ec", script))
        pusher.output.expect("pushed\n", 20 * PATIENCE)
        peaks.append(megabytes(web.proxies(broker), "status", "VmHWM"))
        print(f"{f'a push of {size} MB':36}{peaks[-1]:8.1f}")
        pusher.stdin.close()
        pusher.wait(PATIENCE)
    report_target(f"the larger push takes at most {GROWTH_TARGET} times the memory",
                  peaks[1] <= GROWTH_TARGET * peaks[0])
