"""Copies of the state folders in tests/formats, and checks that hold for every version's."""

import contextlib
import hashlib
import json
import shutil
import time

from support.harness import Agent, Caller, Leastwise
from support.host_tools import outcome, problem
from support.messaging import READ, behind, inbox, opened, try_open, unpack
from support.postgres import new_store


@contextlib.contextmanager
def thawed(frozen, folder):
    """A runtime on a copy, not yet started. Its `kept` has the ids and the credentials."""
    with Leastwise(folder, (frozen / "leastwise.toml").read_text()) as leastwise:
        leastwise.kept = json.loads((frozen / "test-only-credentials.json").read_text())
        leastwise.env.pop("LEASTWISE_STORE", None)
        shutil.copy(frozen / "wiki.py", leastwise.folder)
        # Git keeps no modes.
        leastwise.state.mkdir(mode=0o700)
        for file in (frozen / "test-only-state").iterdir():
            shutil.copyfile(file, leastwise.state / file.name).chmod(0o600)
        yield leastwise


def move(leastwise, postgres):
    url = new_store(postgres.url)
    printed(leastwise, "store", "move", "--store", url)
    leastwise.env["LEASTWISE_STORE"] = url


def digest_of(frozen):
    digest = hashlib.sha256()
    for file in sorted(file for file in frozen.rglob("*") if file.is_file()):
        digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()


def printed(leastwise, *words, status=0):
    done = leastwise.cli(*words)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def answer(leastwise, *words, status=0):
    return json.loads(printed(leastwise, *words, "--json", status=status))


def holds(value, **members):
    return {key: value.get(key) for key in members} == members


class Kept(Caller):
    """An agent whose credential was frozen with the state."""

    def __init__(self, leastwise, name):
        super().__init__(leastwise, leastwise.kept["agents"][name]["credential"])

    def call(self, tool, /, **args):
        return self.post("/v1/calls", {"tool": tool, "args": args}).json()

    def refusal(self):
        return self.call("app.look").get("code")


def rights(leastwise):
    assert outcome(Kept(leastwise, "elder"), "app.wipe") == "allow", "under the rotated key"
    narrowed = Kept(leastwise, "narrowed")
    assert outcome(narrowed, "app.look") == "allow"
    assert outcome(narrowed, "app.page") == "outside_reach"
    spawn = Kept(leastwise, "lead").post("/v1/agents", {"role": "worker"})
    assert outcome(Agent(leastwise, spawn), "app.look") == "allow"


def layers(leastwise):
    limited = Kept(leastwise, "limited")
    assert outcome(limited, "app.look") == "allow"
    assert outcome(limited, "app.page") == "ask", "it opened a note from the narrowed one"


def budgets(leastwise):
    lead = Kept(leastwise, "lead")
    assert outcome(lead, "app.wipe") == outcome(lead, "app.pay", amount=31) == "budget_spent"
    assert outcome(lead, "app.pay", amount=30) == "allow"


def marks(leastwise):
    for name in ("clean", "tainted", "private"):
        own = Kept(leastwise, name).get("/v1/self").json()
        assert holds(own, tainted=name == "tainted", private=name == "private")
    tainted = Kept(leastwise, "tainted")
    # The request, a later turn and a result vouched for the first three.
    mails = [outcome(tainted, "app.mail", to=f"{to}@example.com") for to in ("ada", "bob", "cy")]
    assert mails == ["allow"] * 3
    assert outcome(tainted, "app.mail", to="eve@example.com") == "ask"


def approvals(leastwise):
    lead, pending = Kept(leastwise, "lead"), leastwise.kept["approvals"]["pending"]
    questions = leastwise.approver.get("/v1/approvals").json()["approvals"]
    asker = leastwise.kept["agents"]["lead"]["id"]
    assert [question["id"] for question in questions if question["agent"] == asker] == [pending]
    printed(leastwise, "approve", pending)
    for stage in ("pending", "granted"):
        assert [outcome(lead, "app.deploy", stage=stage) for _ in range(2)] == ["allow", "ask"]
    assert outcome(lead, "app.deploy", stage="spent") == "ask"
    assert outcome(lead, "app.deploy", stage="refused") == "approval_refused"


def messages(leastwise):
    agent, letters = Kept(leastwise, "directed"), leastwise.kept["letters"]
    assert [letter["id"] for letter in inbox(agent)] == [letters["unopened"]["id"]]
    if unpack(letters["unopened"]["envelope"].split(".")[1])["iat"] > time.time() + 30:
        assert problem(try_open(agent, letters["unopened"]))[1] == "stale", "it is from the future"
        return
    assert problem(try_open(agent, letters["opened"]))[1] == "replayed"
    assert opened(agent, letters["unopened"])["body"] == "Still sealed."
    reply = agent.post("/v1/messages", {"kind": "reply", "body": {"verdict": "pass"}})
    assert opened(Kept(leastwise, "lead"), reply.json())["reply_to"] == letters["opened"]["id"]


def values(leastwise):
    blind = Kept(leastwise, "blind")
    assert "Text behind a handle." in behind(blind, leastwise.kept["handle"])
    assert blind.get("/v1/self").json()["tainted"]
    assert Kept(leastwise, "lead").call(READ, key="plan")["result"]["value"] == "Read, then write."


CHECKS = [rights, layers, budgets, marks, approvals, messages, values]
