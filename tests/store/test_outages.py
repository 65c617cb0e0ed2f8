"""Replicas and their PostgreSQL fail under load. Nothing happens unrecorded, and all come back."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.harness import role, wait_for
from support.postgres import Postgres, Relay, new_store, psql
from support.processes import beside, through
from support.raw_mcp import PATIENCE


@pytest.fixture(scope="module")
def database():
    with Postgres() as server:
        yield server


class Cluster:
    """Three replicas, each with its own relay to the database, and one agent for all of them."""

    def __init__(self, leastwise, server, database, cleanup):
        self.leastwise, self.server, self.numbers = leastwise, server, itertools.count()
        self.relays = [cleanup.enter_context(Relay(database.port)) for _ in range(3)]
        self.replicas, url = [], new_store(database.url)
        for relay in self.relays:
            leastwise.env = leastwise.env | {"LEASTWISE_STORE": relay.before(url)}
            self.replicas.append(beside(leastwise, cleanup))
        leastwise.env = leastwise.env | {"LEASTWISE_STORE": url}
        self.agent, self.refused = self.replicas[0].open_run("lead"), set()

    def append(self, replica, text=None, agent=None):
        """`allow`, or the code of the refusal."""
        text = text or str(next(self.numbers))
        call = {"tool": "puppet.append", "args": {"text": text}}
        answer = through(replica, agent or self.agent).post("/v1/calls", call).json()
        if answer.get("decision") == "allow":
            return "allow"
        self.refused.add(text)
        return answer["code"]

    @contextlib.contextmanager
    def load(self):
        done = threading.Event()

        def work(replica):
            while not done.wait(0.02):
                with contextlib.suppress(httpx.TransportError):
                    self.append(replica)

        with ThreadPoolExecutor(9) as pool:
            workers = [pool.submit(work, replica) for replica in self.replicas * 3]
            try:
                self.progress()
                yield
            finally:
                done.set()
            for worker in workers:
                worker.result()
        self.audit()

    def progress(self):
        enough = len(self.server.effects()) + 12
        wait_for(lambda: len(self.server.effects()) >= enough)

    def assert_away(self):
        for replica in self.replicas:
            assert self.append(replica) == "store_unavailable"
            assert replica.host.post("/v1/runs", {"role": "lead"}).status_code == 503
            assert [replica.host.get(path).status_code for path in PROBES] == [200, 503]

    def assert_back(self):
        for replica in self.replicas:
            wait_for(lambda: replica.host.get("/readyz").is_success)  # noqa: B023
            assert self.append(replica) == "allow"
        self.progress()

    def holds_a_lock(self, relay):
        """Whether the stalled connection's transaction has one, as the server sees it."""
        locks = f"""SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND client_port = {relay.stalled_port}
            AND state = 'idle in transaction'"""
        return bool(psql(self.leastwise.env["LEASTWISE_STORE"], locks))

    def audit(self):
        effects = self.server.effects()
        calls = [r for r in self.leastwise.records() if r["kind"] == "call"]
        assert set(effects) <= {r["args"]["text"] for r in calls if r["decision"] == "allow"}
        assert len(set(effects)) == len(effects) and not self.refused & set(effects)
        verified = self.leastwise.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout


PROBES = ("/healthz", "/readyz")


@pytest.fixture
def cluster(install, puppet, database, cleanup):
    server = puppet()
    return Cluster(install(server.table() + role("lead", "puppet.*")), server, database, cleanup)


def test_replicas_are_killed_in_turn(cluster):
    with cluster.load():
        for replica in cluster.replicas:
            replica.process.kill()
            cluster.progress()
            replica.restart()
        cluster.assert_back()


def test_postgresql_crashes_and_is_started_again(cluster, database):
    with cluster.load():
        database.crash()
        try:
            cluster.assert_away()
        finally:
            database.start()
        cluster.assert_back()


def test_the_network_to_postgresql_is_cut_again_and_again(cluster):
    with cluster.load():
        for _ in range(2):
            for relay in cluster.relays:
                relay.cut()
            cluster.assert_away()
            for relay in cluster.relays:
                relay.mend()
            cluster.assert_back()


def test_a_replica_that_falls_silent_loses_its_runs_lock(cluster):
    (silent, other, _), relay = cluster.replicas, cluster.relays[0]
    assert cluster.append(silent) == cluster.append(other) == "allow"
    # The call's text goes with its record, when the lock has been taken.
    relay.stall_at(b"stuck")
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(cluster.append, silent, "stuck")
        assert relay.stalled.wait(PATIENCE) and cluster.holds_a_lock(relay)
        assert cluster.append(other) == "allow"
        assert not cluster.holds_a_lock(relay)
        relay.cut()
        assert stuck.result() == "store_unavailable"
    relay.mend()
    wait_for(lambda: cluster.append(silent) == "allow")
    cluster.audit()


def test_a_run_whose_lock_is_stuck_delays_no_other_run_on_any_replica(cluster):
    (stalling, other, _), relay = cluster.replicas, cluster.relays[0]
    bystanders = [(replica, replica.open_run("lead")) for replica in (stalling, other) * 8]

    def carry_on(replica, agent):
        return cluster.append(replica, agent=agent)

    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(carry_on, *zip(*bystanders, strict=True))) == {"allow"}
        # A result's record joins the next commit, and its run would be stuck with that one.
        records = cluster.leastwise.records
        wait_for(lambda: sum(it["kind"] == "result" for it in records()) == len(bystanders))
        relay.stall_at(b"stuck", alone=True)
        stuck = pool.submit(cluster.append, stalling, "stuck")
        assert relay.stalled.wait(PATIENCE)
        # More of them than a replica has connections, so that waiting can't use those up.
        behind = [pool.submit(cluster.append, replica) for replica in (stalling, other) * 12]
        assert {carry_on(*bystander) for bystander in bystanders} == {"allow"}
        assert other.open_run("lead") and stalling.open_run("lead")
        assert cluster.holds_a_lock(relay), "the others got through only once the lock was lost"
        assert not any(call.done() for call in [stuck, *behind])
        relay.cut()
        relay.mend()
        assert stuck.result() == "store_unavailable"
        assert {call.result() for call in behind[1::2]} == {"allow"}
    cluster.audit()
