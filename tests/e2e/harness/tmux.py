"""A real terminal emulator, for tests that judge what a person would see."""

import shlex

from harness.waiting import wait_for


class Pane:
    """A shell in a tmux server of its own."""

    def __init__(self, account, name, rows=24, columns=80):
        self._account = account
        self._socket = account.root / f"tmux-{name}"
        account.cleanup.callback(self._call, "kill-server")
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows),
                  "env PS1='prompt> ' bash --norc")
        self.await_text("prompt>")

    def _call(self, *arguments):
        return self._account.run("tmux", "-u", "-f", "/dev/null", "-S", self._socket, *arguments)

    def tmux(self, *arguments):
        return self._call(*arguments).ok()

    def keys(self, *keys):
        self.tmux("send-keys", *keys)

    def enter(self, argv):
        self.keys(shlex.join(map(str, argv)), "Enter")

    def value(self, template):
        return self.tmux("display-message", "-p", template)

    def text(self):
        return self.tmux("capture-pane", "-p", "-J")

    def await_text(self, *parts):
        def showing():
            text = self.text()
            return all(part in text for part in parts) and text
        try:
            return wait_for(showing, parts)
        except AssertionError as error:
            raise AssertionError(f"{error} in:\n{self.text()}") from None
