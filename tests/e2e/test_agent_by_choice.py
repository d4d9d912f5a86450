"""The ssh-agent is off unless the profile turns it on, and then it works."""

import pytest

from harness import ssh

pytestmark = pytest.mark.also("root")

POLICY = """
[profiles.off]
extends = "plain"
network.mode = "host"
env = { inherit = ["SSH_*"], from_caller = ["SSH_*"] }
[profiles.forward]
extends = "off"
ssh_agent.mode = "forward"
"""


def test_git_clones_over_ssh_with_forward_and_not_by_default(serve, account, key, agent):
    server = ssh.Server(account, key)
    origin = account.mkdir("origin")
    account.init_repository(origin)
    broker = serve(POLICY)
    broker.run("forward", "git", "clone", f"{server.url}{origin}", "copy", env=agent.env).ok()
    assert account.sh("git -C copy log --format=%s").ok() == "first"
    server.log.expect("Accepted publickey")
    [record] = broker.audit("signature")
    assert (record["key"], record["purpose"]) == (ssh.fingerprint(account, key), "login")

    # Trusting the host leaves the missing agent as the only obstacle.
    broker.run("off", "git", "-c", "core.sshCommand=ssh -o StrictHostKeyChecking=accept-new",
               "clone", f"{server.url}{origin}", "second",
               env=agent.env).failed(128, "Permission denied (publickey)")


def test_by_default_there_is_no_agent(serve, key, agent):
    broker = serve(POLICY, env=agent.env)
    assert broker.run("forward", "ssh-add", "-L").ok() == ssh.public_key(key)
    inside = broker.environment("forward")["SSH_AUTH_SOCK"]
    assert "SSH_AUTH_SOCK" not in broker.environment("off", env=agent.env)
    for path in (agent.socket, inside):
        broker.sh("off", f"SSH_AUTH_SOCK={path} ssh-add -L", env=agent.env).failed(2)


def test_the_private_key_stays_outside(serve, account, key, agent):
    search = 'grep -rls "PRIVATE KEY" ~/.ssh /run/spawnd ' + str(key)
    assert serve(POLICY).sh("forward", search, env=agent.env).out == ""
    assert str(key) in account.run("grep", "-l", "PRIVATE KEY", key).ok()


def test_a_forwarded_agent_cannot_be_changed(serve, account, key, agent):
    broker = serve(POLICY)
    broker.run("forward", "ssh-add", "-D", env=agent.env).failed(1)
    broker.sh("forward", "ssh-keygen -q -t ed25519 -N '' -f ~/new", env=agent.env).ok()
    broker.sh("forward", "ssh-add ~/new", env=agent.env).failed(1)
    assert account.run("ssh-add", "-L", env=agent.env).ok() == ssh.public_key(key)
    account.run("ssh-add", "-D", env=agent.env).ok()


def test_the_profiles_agent_wins_then_the_callers_then_the_brokers(serve, account):
    agents = {name: ssh.Agent(account, ssh.make_key(account, name), name=name)
              for name in ("profiles", "callers", "brokers")}
    broker = serve(POLICY + f"""
        [profiles.fixed]
        ssh_agent = {{ mode = "forward", socket = "{agents["profiles"].socket}" }}
    """, env=agents["brokers"].env)
    for profile, env, expected in (("fixed", agents["callers"].env, "profiles"),
                                   ("forward", agents["callers"].env, "callers"),
                                   ("forward", None, "brokers")):
        assert broker.run(profile, "ssh-add", "-L", env=env).ok().split()[-1] == expected


def test_with_no_live_agent_a_message_says_so(serve, agent):
    agent.process.kill()
    agent.process.wait()
    broker = serve(POLICY)
    # The pause lets the broker find that there is no agent before the client writes.
    late = ("import os, socket, time; s = socket.socket(socket.AF_UNIX);"
            "s.connect(os.environ['SSH_AUTH_SOCK']); time.sleep(0.2);"
            "s.send(bytes([0, 0, 0, 1, 11])); print(s.recv(5).hex())")
    assert broker.run("forward", "python3", "-c", late, env=agent.env).ok() == "0000000105"
    broker.run("forward", "ssh-add", "-l", env=agent.env).failed(1, "no ssh-agent is running")
    assert broker.denials() == ["AGENT_UNAVAILABLE"] * 2


def test_a_grant_that_holds_the_upstream_agent_is_refused(serve, agent):
    broker = serve(f'[profiles.p]\nfilesystem.read = ["{agent.socket.parent}"]', env=agent.env)
    broker.assert_refuses("p", "PROTECTED_PATH", agent.socket)
