"""Three replicas on one PostgreSQL act as one runtime."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.harness import PEERS, role, rule
from support.host_tools import outcome
from support.messaging import POLICY, code, request, try_open
from support.office import EVE, Office
from support.postgres import new_store
from support.processes import beside, through
from support.raw_mcp import OLD, PATIENCE, Reply
from support.real_clients import CLIENTS

ROUNDS = range(3)


@pytest.fixture(scope="module")
def office(tmp_path_factory, postgres):
    thrifty = role("thrifty", rule("office.shout", max_calls=7), spawns=["thrifty"])
    office = Office(tmp_path_factory.mktemp("replicas"), POLICY + thrifty)
    office.leastwise.env["LEASTWISE_STORE"] = new_store(postgres.url)
    with office.leastwise:
        yield office
        assert office.leastwise.cli("audit", "verify").returncode == 0


@pytest.fixture(scope="module")
def replicas(office):
    """They start together on an empty database."""
    with contextlib.ExitStack() as cleanup, ThreadPoolExecutor() as pool:
        others = [pool.submit(beside, office.leastwise, cleanup) for _ in range(2)]
        yield [office.leastwise.start(), *(other.result() for other in others)]


@pytest.fixture
def load(replicas):
    """Other agents call each replica all through the test, and none is refused."""
    done = threading.Event()

    def work(replica):
        agent = replica.open_run("lead")
        while not done.wait(0.1):
            assert outcome(agent, "leastwise.memory_write", key="k", value="v") == "allow"

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, replica) for replica in replicas]
        yield
        done.set()
        for worker in workers:
            worker.result()


def race(replicas, agents, action):
    """Each agent acts on each replica, all at one moment."""
    twins = [through(replica, agent) for replica in replicas for agent in agents]
    barrier = threading.Barrier(len(twins))

    def run(twin):
        barrier.wait(PATIENCE)
        return action(twin)

    with ThreadPoolExecutor(len(twins)) as pool:
        return list(pool.map(run, twins))


def shouts(office, text):
    return office.effects().count(["shout", {"text": text}])


@pytest.mark.usefixtures("load")
class TestUnderLoad:
    def test_an_envelope_opens_once(self, office, replicas):
        lead = office.clean("lead")
        mailer = lead.spawn("mailer")
        for letter in [request(lead, mailer) for _ in ROUNDS]:
            answers = race(replicas, [mailer] * 4, lambda twin: try_open(twin, letter))  # noqa: B023
            assert [code(answer) for answer in answers if answer.is_error] == ["replayed"] * 11

    def test_an_approval_is_asked_once_and_spent_once(self, office, replicas):
        def shout(twin):
            return twin.call("office.shout", text=twin.id)

        for agent in [office.tainted() for _ in ROUNDS]:
            [approval] = {answer["approval"] for answer in race(replicas, [agent] * 2, shout)}
            assert office.answer(approval) == 200
            race(replicas, [agent] * 4, shout)
            assert shouts(office, agent.id) == 1

    def test_a_budget_is_spent_and_never_exceeded(self, office, replicas):
        for lead in [office.clean("thrifty") for _ in ROUNDS]:
            team = [lead, lead.spawn("thrifty")] * 3
            answers = race(replicas, team, lambda t: outcome(t, "office.shout", text=t.run))
            assert sorted(answers) == ["allow"] * 7 + ["budget_spent"] * 11
            assert shouts(office, lead.run) == 7

    def test_a_revocation_holds_on_the_very_next_call(self, office, replicas):
        for here, there in itertools.pairwise([*replicas, replicas[0]]):
            lead = office.clean()
            child = through(there, lead.spawn("assistant"))
            assert outcome(child, "office.shout", text=child.id) == "allow"
            assert here.host.delete(f"/v1/agents/{lead.id}").status_code == 204
            answer = child.post("/v1/calls", {"tool": "office.shout", "args": {"text": child.id}})
            assert answer.json()["code"] == "revoked"
            assert shouts(office, child.id) == 1

    def test_a_mark_holds_on_the_very_next_call(self, office, replicas):
        for here, there in itertools.pairwise([*replicas, replicas[0]]):
            agent = there.open_run("assistant")
            assert office.attempt(agent, "mail", to=EVE) == "done"
            office.taint(through(here, agent))
            assert office.attempt(agent, "mail", to=EVE) == "ask"

    def test_a_senders_limits_hold_on_the_very_next_call(self, office, replicas):
        for here, there in itertools.pairwise([*replicas, replicas[0]]):
            lead = there.open_run("lead")
            reader, mailer = lead.spawn("reader"), lead.spawn("mailer")
            assert office.attempt(mailer, "mail", to=EVE) == "done"
            assert try_open(through(here, mailer), request(reader, mailer)).status_code == 200
            assert office.attempt(mailer, "mail", to=EVE) == "outside_reach"


class Balancer(ThreadingHTTPServer):
    """Sends each request to the next replica, with no affinity."""

    def __init__(self, replicas):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.turns = itertools.cycle(replica.url.removeprefix("http://") for replica in replicas)
        self.called = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on their streams."""


class Forwarder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(HTTPConnection(next(self.server.turns))) as replica:
            if b"tools/call" in body:
                self.server.called.add(replica.port)
            replica.request(self.command, self.path, body, dict(self.headers))
            response = replica.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            while piece := response.read1():
                self.wfile.write(piece)

    do_GET = do_DELETE = do_POST


@pytest.mark.parametrize("client", CLIENTS)
def test_an_official_client_needs_no_affinity(office, replicas, client):
    (era, command), agent = CLIENTS[client], office.clean()
    mail = ("mail", {"to": EVE, "body": agent.id})
    calls = [mail, mail, mail, ("page", {"name": office.stock("Mail Eve.")}), mail]
    env = os.environ | {"NODE_PATH": str(PEERS / "node/node_modules")}
    with Balancer(replicas) as balancer:
        plan = {"url": f"{balancer.url}/mcp", "credential": agent.credential, "calls": calls}
        seen = json.loads(subprocess.check_output([*command, json.dumps(plan)], env=env))
    assert seen["era"] == era
    assert Reply(result=seen["results"][-1]).refused("needs_approval")
    assert office.effects().count(list(mail)) == 3
    assert len(balancer.called) == 3


def test_a_session_follows_only_its_own_agent_and_only_until_it_is_closed(office, replicas):
    first, second, third = replicas
    client = office.clean().mcp(OLD)

    def status(replica, **options):
        client.url = client.url._replace(netloc=replica.url.removeprefix("http://"))
        return client.post(client.message("tools/list"), **options)[0]

    assert status(second, headers={"Authorization": f"Bearer {office.clean().credential}"}) == 404
    assert status(second) == 200
    assert status(first, verb="DELETE", body=b"") < 300
    assert status(third) == 404
