"""One `leastwise serve`: requests to it, alone or at once, and its reloads and restarts."""

import http.client
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from random_policies import as_toml

from support.harness import wait_for
from support.raw_mcp import PATIENCE

RELOADED, KEPT = "reloaded ", "the old policy stays in force"


def loads(leastwise, policy):
    """Writes the policy, and says whether it would start."""
    leastwise.write_policy(as_toml(policy))
    # Status 1 is findings, which a random policy has in plenty.
    return leastwise.cli("check").returncode in (0, 1)


class Connection:
    """Keeps a socket alive for each thread. `httpx` would cost more than the decisions do."""

    def __init__(self, leastwise, policy):
        self.leastwise, self.policy = leastwise, policy
        self.host, self.approver = leastwise.host.credential, leastwise.approver.credential
        self.sockets = {}

    def close(self):
        while self.sockets:
            self.sockets.popitem()[1].close()

    def socket(self):
        thread = threading.get_ident()
        if thread not in self.sockets:
            address = urlsplit(self.leastwise.url).netloc
            self.sockets[thread] = http.client.HTTPConnection(address, timeout=PATIENCE)
            self.sockets[thread].connect()
        return self.sockets[thread]

    def send(self, credential, method, path, body):
        headers = {"Authorization": f"Bearer {credential}", "Content-Type": "application/json"}
        self.socket().request(method, path, body and json.dumps(body).encode(), headers)
        response = self.socket().getresponse()
        return response.status, json.loads(response.read() or "{}")

    def at_once(self, act, items):
        """Each item has its own thread and socket, and none starts until all are connected."""
        ready = threading.Barrier(len(items), timeout=PATIENCE)

        def racer(item):
            self.socket()
            ready.wait()
            return act(item)

        with ThreadPoolExecutor(len(items)) as pool:
            outcomes = list(pool.map(racer, items))
        self.close()
        return outcomes

    def reload(self, policy):
        """Whether that policy is now in force."""

        def logged():
            log = self.leastwise.stderr
            return log.count(RELOADED), log.count(KEPT)

        if policy != self.policy:
            before = logged()
            self.leastwise.write_policy(as_toml(policy))
            self.leastwise.process.send_signal(signal.SIGHUP)
            wait_for(lambda: logged() != before)
            if logged()[0] > before[0]:
                self.policy = policy
        return policy == self.policy

    def restart(self, policy, kill):
        """Whether that policy is now in force. If it doesn't load, the old one is started."""
        self.close()
        if policy != self.policy and loads(self.leastwise, policy):
            self.policy = policy
        self.leastwise.write_policy(as_toml(self.policy))
        if kill:
            self.leastwise.process.kill()
        self.leastwise.restart()
        return policy == self.policy
