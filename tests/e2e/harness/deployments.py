"""The two ways to deploy a broker, behind one interface.

`owner` has the policy and its secrets, `caller` has the project, and serve() returns the broker as
the caller sees it. Every policy has the profile "plain".
"""

from harness.broker import PLAIN, Broker

EVERYTHING = '[[callers]]\nusers = ["ana", "ben"]\nprofiles = ["*"]\n'


class PerUser:
    def __init__(self, account):
        self.owner = self.caller = account

    def write_policy(self, policy):
        return self.owner.write_policy(policy + PLAIN)

    def serve(self, policy=""):
        self.write_policy(policy)
        return Broker(self.owner)


class System:
    def __init__(self, root, ana, ben):
        self.owner = root
        self.caller = self.ana = ana
        self.ben = ben
        self.socket = root.root / "broker.sock"
        self.state = root.root / "state"
        self.argv = ["spawnd", "--system", "--policy", root.config / "policy.toml",
                     "--socket", self.socket, "--state-dir", self.state]

    def write_policy(self, policy, callers=EVERYTHING):
        roots = [str(account.home / "src") for account in (self.ana, self.ben)]
        return self.owner.write_policy(
            f"{callers}\n{policy}\n[profiles.plain]\nworkspace.roots = {roots}\n"
            'workspace.shared_with = ["*"]\n')

    def serve(self, policy="", callers=EVERYTHING, wrapper=()):
        self.write_policy(policy, callers)
        broker = Broker(self.owner, [*wrapper, *self.argv])
        broker.socket, broker.state = self.socket, self.state
        return broker.called_by(self.ana)

    def serve_both(self, *arguments, **options):
        """Returns the broker as ana sees it, and as ben does."""
        broker = self.serve(*arguments, **options)
        return broker, broker.called_by(self.ben)
