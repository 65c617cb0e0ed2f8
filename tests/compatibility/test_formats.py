"""What version 1 stored opens whole. Answers may gain members, but lose none."""

import hashlib
import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from support.harness import ROOT, Agent, Caller, Leastwise
from support.host_tools import outcome, problem
from support.messaging import READ, behind, inbox, opened, try_open
from support.postgres import new_store

FROZEN = ROOT / "tests/formats/1"
DIGEST = "0cf2fe6d05ac732c6e91d78bbabed0889c472cfe0be320e994ed67c57fa2fed3"


def frozen(name):
    return json.loads((FROZEN / name).read_text())


KEPT = frozen("test-only-credentials.json")
RECORDS = [json.loads(line) for line in (FROZEN / "records.jsonl").read_text().splitlines()]


def has_expired(name="lead"):
    return time.time() >= datetime.fromisoformat(KEPT["agents"][name]["expires"]).timestamp()


@pytest.fixture
def leastwise(tmp_path):
    with Leastwise(tmp_path / "leastwise", (FROZEN / "leastwise.toml").read_text()) as leastwise:
        leastwise.env.pop("LEASTWISE_STORE", None)
        shutil.copy(FROZEN / "wiki.py", leastwise.folder)
        # Git keeps no modes.
        leastwise.state.mkdir(mode=0o700)
        for file in (FROZEN / "test-only-state").iterdir():
            shutil.copyfile(file, leastwise.state / file.name).chmod(0o600)
        yield leastwise


@pytest.fixture(params=["in place", "moved to PostgreSQL"])
def either(request, leastwise):
    if request.param != "in place":
        url = new_store(request.getfixturevalue("postgres").url)
        printed(leastwise, "store", "move", "--store", url)
        leastwise.env["LEASTWISE_STORE"] = url
    return leastwise


def printed(leastwise, *words, status=0):
    done = leastwise.cli(*words)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def answer(leastwise, *words, status=0):
    return json.loads(printed(leastwise, *words, "--json", status=status))


def holds(value, **members):
    return {key: value.get(key) for key in members} == members


class Kept(Caller):
    """An agent whose credential was issued by version 1."""

    def __init__(self, leastwise, name):
        super().__init__(leastwise, KEPT["agents"][name]["credential"])

    def call(self, tool, /, **args):
        return self.post("/v1/calls", {"tool": tool, "args": args}).json()

    def refusal(self):
        return self.call("app.look").get("code")


def test_the_files_are_as_they_were_made():
    digest = hashlib.sha256()
    for file in sorted(file for file in FROZEN.rglob("*") if file.is_file()):
        digest.update(file.name.encode() + file.read_bytes())
    assert digest.hexdigest() == DIGEST, "restore the files: a new format gets a new folder"


def test_the_record_is_whole_and_verifies_with_its_archive_and_checkpoint(either):
    records = either.records()[: len(RECORDS)]
    assert all(holds(new, **old) for new, old in zip(records, RECORDS, strict=True))
    assert KEPT["denied"] in printed(either, "log", "--decision", "deny")
    kept = ("--checkpoint", FROZEN / "checkpoint.json", "--archive", FROZEN / "archive.jsonl")
    assert holds(answer(either, "audit", "verify", *kept), ok=True, archived_verified=5)


def test_a_trace_leads_back_to_the_request(leastwise):
    trace = answer(leastwise, "trace", KEPT["denied"])
    assert trace["request"] == "Review the change, and tell ada@example.com."
    kinds = [cause["kind"] for cause in trace["causes"]]
    assert kinds[:3] == ["call", "receive", "message"] and kinds[-1] == "run"
    assert trace["request"] in printed(leastwise, "trace", trace["run"])


def test_alerts_pins_and_keys_are_listed(either):
    [alert] = answer(either, "alerts", status=1)["alerts"]
    assert holds(alert, kind="escalation", evidence=[KEPT["denied"]], acknowledged=False)
    [pin] = answer(either, "tools")["tools"]
    assert (pin["tool"], pin["pinned"]["description"]) == ("wiki.search", "Search.")
    listed, keys = printed(either, "keys"), frozen("jwks.json")["keys"]
    assert [key["kid"] in listed for key in keys] == [True, True]


@pytest.mark.parametrize("keys", [[], ["--keys", FROZEN / "jwks.json"]], ids=["state", "jwks"])
def test_the_token_verifies_until_it_expires(leastwise, keys):
    words = ("token", "verify", FROZEN / "token.json", *keys)
    if has_expired():
        assert holds(answer(leastwise, *words, status=1), valid=False, code="expired")
    else:
        assert holds(answer(leastwise, *words), valid=True, agent=KEPT["agents"]["narrowed"]["id"])


def test_the_token_shows_its_claims(leastwise):
    lead, worker = answer(leastwise, "token", "inspect", FROZEN / "token.json")["links"]
    assert holds(lead, role="lead", params={"checkout": "/srv/project", "issue": 7, "team": "shop"})
    assert holds(worker, role="worker", sub=KEPT["agents"]["narrowed"]["id"])


@pytest.mark.parametrize(
    ("policy", "role", "tools"),
    [
        ("leastwise.toml", "poster", ["app.mail", "app.post"]),
        ("unserved.toml", "publisher", ["github.add_issue_comment"]),
    ],
)
def test_the_policies_load_and_grant_what_they_did(leastwise, policy, role, tools):
    shutil.copyfile(FROZEN / policy, leastwise.policy)
    roles = answer(leastwise, "check", status=1)["roles"]
    assert [each["can_use"] for each in roles if each["role"] == role] == [tools]


def test_explain_leaves_the_store_for_the_version_that_made_it(leastwise):
    def version():
        with closing(sqlite3.connect(leastwise.state / "leastwise.db")) as store:
            return store.execute("PRAGMA user_version").fetchone()[0]

    shown = leastwise.cli("explain", "--role", "poster", "--param", "issue=7", "app.post", "{}")
    assert "app.post" in shown.stdout
    assert "pinned tools are not checked" in shown.stderr
    assert version() == 1

    printed(leastwise, "log")
    assert version() > 1


def test_the_old_hosts_open_new_runs_on_the_old_record(either):
    either.start()
    params = {"checkout": "/srv/project", "issue": 8, "team": "shop"}
    assert outcome(either.open_run("lead", params=params), "wiki.search", query="x") == "allow"
    named = Caller(either, KEPT["operator"])
    assert named.post("/v1/runs", {"role": "lead", "params": params}).status_code == 201
    assert answer(either, "audit", "verify", "--checkpoint", FROZEN / "checkpoint.json")["ok"]


def test_agents_that_were_over_stay_over(either):
    either.start()
    for name in ("revoked", "ended", "expired"):
        assert Kept(either, name).refusal() in (name, "expired" if has_expired() else name)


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
    lead, pending = Kept(leastwise, "lead"), KEPT["approvals"]["pending"]
    questions = leastwise.approver.get("/v1/approvals").json()["approvals"]
    assert [question["id"] for question in questions] == [pending]
    printed(leastwise, "approve", pending)
    for stage in ("pending", "granted"):
        assert [outcome(lead, "app.deploy", stage=stage) for _ in range(2)] == ["allow", "ask"]
    assert outcome(lead, "app.deploy", stage="spent") == "ask"
    assert outcome(lead, "app.deploy", stage="refused") == "approval_refused"


def messages(leastwise):
    agent, letters = Kept(leastwise, "directed"), KEPT["letters"]
    assert [letter["id"] for letter in inbox(agent)] == [letters["unopened"]["id"]]
    assert problem(try_open(agent, letters["opened"]))[1] == "replayed"
    assert opened(agent, letters["unopened"])["body"] == "Still sealed."
    reply = agent.post("/v1/messages", {"kind": "reply", "body": {"verdict": "pass"}})
    assert opened(Kept(leastwise, "lead"), reply.json())["reply_to"] == letters["opened"]["id"]


def values(leastwise):
    blind = Kept(leastwise, "blind")
    assert "Text behind a handle." in behind(blind, KEPT["handle"])
    assert blind.get("/v1/self").json()["tainted"]
    assert Kept(leastwise, "lead").call(READ, key="plan")["result"]["value"] == "Read, then write."


@pytest.mark.parametrize("check", [rights, layers, budgets, marks, approvals, messages, values])
def test_until_they_expire_agents_keep_their(either, check):
    either.start()
    if has_expired("elder"):
        assert Kept(either, "lead").refusal() == "expired"
    else:
        check(either)


def test_the_console_lists_the_old_answers(either):
    either.start().http.get(either.cli("console").stdout.strip())
    page = either.http.get(f"{either.url}/console/history").raise_for_status().text
    answered = [record["cause"] for record in RECORDS if record["kind"] == "answer"]
    assert re.findall(r'<li [^>]*id="(apr_.+?)"', page) == answered[::-1]
    assert "Refused through the command line" in page
