"""Guards a client as its user would."""

import json

from support.harness import BINARY


class Guard:
    """Runs `init`. The client's own permissions stay wide open."""

    def __init__(self, client, binary=BINARY):
        self.client, self.binary = client, binary
        name = {"claude": "claude-code"}.get(client.name, client.name)
        self.report = self.cli("init", "--wrap", "--client", name)

    def cli(self, *words):
        done = self.client.execute([str(self.binary), *words])
        assert done.returncode == 0, done.stdout
        return done.stdout

    def records(self, kind):
        return list(map(json.loads, self.cli("log", "--json", "--kind", kind).splitlines()))
