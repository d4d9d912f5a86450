"""The proxy against direct loopback: throughput, the delay of a streamed event, and memory."""

import statistics

from figures import megabytes, report_target
from harness import web
from harness.account import Account
from harness.broker import PLAIN, Broker
from harness.waiting import PATIENCE

THROUGHPUT_TARGET = 0.5  # Times direct.
DELAY_TARGET_MS = 1  # More than direct. The events are 2 ms apart.
MEMORY_TARGET_MB = 50
NO_VARIABLES_TARGET = 1.2  # Times the cost with the proxy variables.
CONNECTIONS = 500


def network_table(account: Account, rounds: int) -> None:
    authority = web.authority(account.host, "made-up")
    plain = web.Http(account.cleanup)
    secure = web.Http(account.cleanup, tls=authority.context("127.0.0.1"))
    http, https = f"http://127.0.0.1:{plain.port}", f"https://127.0.0.1:{secure.port}"
    allow = [f"127.0.0.1:{server.port}" for server in (plain, secure)]
    account.write_token("key", "{}")
    account.write_policy(
        PLAIN + web.profile("tunnelled", allow=allow, trust=authority)
        + web.profile("intercepted", allow=allow, trust=authority,
                      keys='secrets.KEY = { file = "key", hosts = ["127.0.0.1"] }'))
    broker = Broker(account)

    def compare(row: str, profile: str, action: str, url: str, times: int = 1) -> list[float]:
        argv = account.host.subject("web_client.py", action, url)
        env = {"SSL_CERT_FILE": authority.certificate}
        samples = [[float(account.run(*command, env=env, timeout=10 * PATIENCE).ok())
                    for command in (argv, broker.run_argv(profile, *argv))] for _ in range(times)]
        direct, proxied = map(statistics.median, zip(*samples))
        print(f"{row:24}{direct:10.2f}{proxied:10.2f}{proxied / direct:10.2f}")
        return [direct, proxied]

    print(f"\n{'Network':24}{'direct':>10}{'proxy':>10}{'x direct':>10}")
    direct, proxied = compare("tunnel MB/s", "tunnelled", "throughput",
                              f"{http}/megabytes/{2 * rounds}", min(5, 1 + rounds // 100))
    delays = [compare(f"event ms, {row}", profile, "delay", f"{url}/clock/{rounds}")
              for row, profile, url in (("plain", "tunnelled", http),
                                        ("tunnelled", "tunnelled", https),
                                        ("intercepted", "intercepted", https))]
    report_target(f"a tunnel carries at least {THROUGHPUT_TARGET} times direct",
                  proxied >= THROUGHPUT_TARGET * direct)
    report_target(f"the proxy delays an event by under {DELAY_TARGET_MS} ms",
                  all(after - before < DELAY_TARGET_MS for before, after in delays))
    report_memory(broker, https, min(rounds, CONNECTIONS))
    report_no_variables(broker, rounds)


def report_no_variables(broker: Broker, rounds: int) -> None:
    account = broker.account
    if not account.host.isolated:
        print("\nComparing with no proxy variables needs a made-up name, and so root.")
        return
    internet = web.Internet(account.host, account.cleanup)
    internet.https("api.test")
    address = web.ADDRESSES["api.test"]
    web.Http(account.cleanup, address, 8080)
    account.write_policy(PLAIN + web.profile("named", "api.test", trust=internet.authority,
                                             allow=["api.test:8080", f"{address}:8080"]))
    broker.ctl("reload").ok()

    def compare(row: str, *arguments: object) -> float:
        argv = broker.account.host.subject("web_client.py", *arguments)
        samples = [[float(broker.run("named", "env", *unset, *argv, timeout=10 * PATIENCE).ok())
                    for unset in ([], ["-u", "https_proxy"])]
                   for _ in range(min(5, 1 + rounds // 100))]
        with_them, without = map(statistics.median, zip(*samples))
        print(f"{row:24}{with_them:10.2f}{without:10.2f}{without / with_them:10.2f}")
        return without / with_them

    print(f"\n{'Proxy variables':24}{'with':>10}{'without':>10}{'x with':>10}")
    first = compare("first byte ms, TLS", "first_byte", "https://api.test/", rounds)
    rate = compare("MB/s", "throughput", f"http://api.test:8080/megabytes/{2 * rounds}")
    report_target(f"without them, both are within {NO_VARIABLES_TARGET} times",
                  max(first, 1 / rate) <= NO_VARIABLES_TARGET)


def report_memory(broker: Broker, url: str, count: int) -> None:
    print(f"\n{'spawnd-proxy, with open connections':36}{'RSS MB':>8}")
    argv = broker.account.host.subject("web_client.py", "hold", f"{url}/", count)
    sizes = []
    for profile in ("tunnelled", "intercepted"):
        worker = broker.account.start(*broker.run_argv(profile, *argv))
        worker.output.expect("ready\n")
        proxy, = web.proxies(broker)
        sizes.append(megabytes([proxy], "status", "VmRSS"))
        print(f"{f'{count} {profile}':36}{sizes[-1]:8.1f}")
        worker.stdin.close()
        worker.wait(PATIENCE)
    report_target(f"its RSS is under {MEMORY_TARGET_MB} MB", max(sizes) < MEMORY_TARGET_MB)
