"""What version 2 stored opens whole: all that version 1 had, and what is new since."""

import hashlib
import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from support.frozen import CHECKS, Kept, answer, digest_of, holds, move, printed, thawed
from support.harness import ROOT, Agent, Caller
from support.host_tools import outcome
from support.messaging import pack, unpack

FROZEN = ROOT / "tests/formats/2"
DIGEST = "ad0d95a00d2f43157f06ccc950b54c5e40fc44d4c6bdd715a57d5d85a8f431d1"
KEPT = json.loads((FROZEN / "test-only-credentials.json").read_text())
AGENTS, ANSWERS = KEPT["agents"], KEPT["answers"]
CHAT = AGENTS["clerk"]["run"]
RECORDS = [json.loads(line) for line in (FROZEN / "records.jsonl").read_text().splitlines()]
LINKS = [unpack(link.split(".")[1]) for link in json.loads((FROZEN / "token.json").read_text())]


def is_past(moment):
    return time.time() >= datetime.fromisoformat(moment).timestamp()


@pytest.fixture
def leastwise(tmp_path):
    with thawed(FROZEN, tmp_path / "leastwise") as leastwise:
        yield leastwise


@pytest.fixture(scope="module", params=["in place", "moved to PostgreSQL"])
def served(request, tmp_path_factory):
    """Tests share it, so none spends what another needs."""
    with thawed(FROZEN, tmp_path_factory.mktemp("frozen") / "leastwise") as leastwise:
        if request.param != "in place":
            move(leastwise, request.getfixturevalue("postgres"))
        yield leastwise.start()


def test_the_files_are_as_they_were_made():
    assert digest_of(FROZEN) == DIGEST, "restore the files: a new format gets a new folder"


def test_each_format_is_of_version_2(leastwise):
    with closing(sqlite3.connect(leastwise.state / "leastwise.db")) as store:
        assert store.execute("PRAGMA user_version").fetchone() == (2,)
    first, *_ = (FROZEN / "archive.jsonl").read_text().splitlines()
    assert json.loads(first)["leastwise_archive"] == 2
    assert [link["v"] for link in LINKS] == [2, 2]


def test_the_record_is_whole_and_verifies_with_its_archive_and_checkpoint(served):
    records = served.records()[: len(RECORDS)]
    assert all(holds(new, **old) for new, old in zip(records, RECORDS, strict=True))
    kept = ("--checkpoint", FROZEN / "checkpoint.json", "--archive", FROZEN / "archive.jsonl")
    assert holds(answer(served, "audit", "verify", *kept), ok=True, archived_verified=5)


@pytest.mark.parametrize("keys", [[], ["--keys", FROZEN / "jwks.json"]], ids=["state", "jwks"])
def test_the_token_verifies_until_it_expires(leastwise, keys):
    words = ("token", "verify", FROZEN / "token.json", *keys)
    if is_past(AGENTS["librarian"]["expires"]):
        assert holds(answer(leastwise, *words, status=1), valid=False, code="expired")
    else:
        assert holds(answer(leastwise, *words), valid=True, agent=AGENTS["librarian"]["id"])


def test_the_login_is_listed(leastwise):
    """Listing connects to nothing. The servers that the login names are long gone."""
    shutil.copyfile(FROZEN / "login.toml", leastwise.policy)
    assert "not logged in" in printed(leastwise, "login")
    (logins := leastwise.state / "logins").mkdir(mode=0o700, exist_ok=True)
    shutil.copyfile(FROZEN / "test-only-login.json", logins / "notes.json").chmod(0o600)
    assert re.search("notes: logged in .* notes:read", printed(leastwise, "login"))


def test_records_are_found_by_user_and_by_what_was_only_observed(served):
    hers = [record["id"] for record in RECORDS if record.get("run") == CHAT]
    found = served.host.get("/v1/records?user=ada").json()["records"]
    assert hers and [record["id"] for record in found][: len(hers)] == hers
    assert holds(answer(served, "log", "--would", "deny"), tool="app.erase", observed=True)


def test_the_console_searches_the_index_and_lists_the_answers(served):
    served.http.get(printed(served, "console").strip())

    def listed(path):
        page = served.http.get(f"{served.url}/console/{path}").raise_for_status().text
        return re.findall(r'<(?:li|tr) [^>]*?\bid="(.+?)"', page)

    assert listed("runs?q=refund&user=ada") == [CHAT]
    assert KEPT["denied"] in listed("records?tool=app.wipe&decision=deny")
    answered = [record["cause"] for record in RECORDS if record["kind"] == "answer"]
    assert [id for id in listed("history") if id in answered] == answered[::-1]


def named_layers(leastwise):
    digest = LINKS[-1]["layers"]["own"]
    text = leastwise.host.get(f"/v1/layers/{digest}").raise_for_status().content
    assert pack(hashlib.sha256(text).digest()) == digest
    librarian = Kept(leastwise, "librarian")
    assert outcome(librarian, "app.fetch", shelf="shelf-349") == "allow"
    assert outcome(librarian, "app.fetch", shelf="shelf-350") == "constraint"


def conversation(leastwise):
    host, clerk = leastwise.host, AGENTS["clerk"]
    body = {"role": "clerk", "user": "ada", "conversation": "chat", "request": "Go on."}
    resumed = Agent(leastwise, host.post("/v1/runs", body))
    assert (resumed.id, resumed.credential) == (clerk["id"], clerk["credential"])
    journal = host.post(f"/v1/runs/{CHAT}/journal", {"after": 0}).json()
    assert journal["entries"] == ["first", "second"]
    member = {"name": "helper", "role": "reader", "parent": clerk["id"]}
    assert host.post(f"/v1/runs/{CHAT}/members", member).json()["id"] == KEPT["member"]


def secrets(leastwise):
    result = Kept(leastwise, "clerk").call("vault.search", query="x")["result"]
    assert hashlib.sha256(b"test-only-vault-token").hexdigest() in json.dumps(result)


def remembered_answers(leastwise):
    listed = Caller(leastwise, KEPT["desk"]).get("/v1/answers").json()["answers"]
    assert [each["id"] for each in listed] == [ANSWERS["always"], ANSWERS["run"]]

    def passing(agent):
        names = ("always", "run", "forgotten", "picked")
        return [it for it in names if outcome(agent, "app.mail", to=f"{it}@example.com") == "allow"]

    assert passing(Kept(leastwise, "clerk")) == ["always", "run", "picked"]
    assert passing(leastwise.open_run("clerk", user="ada")) == ["always"]
    assert passing(leastwise.open_run("clerk", user="bo")) == []
    questions = Caller(leastwise, KEPT["desk"]).get("/v1/approvals").json()["approvals"]
    assert {question["user"] for question in questions} == {"ada"}


def users_budgets(leastwise):
    for user, second in {"ada": "budget_spent", "bo": "allow"}.items():
        clerk = leastwise.open_run("clerk", user=user)
        assert [outcome(clerk, "app.pay", amount=1) for _ in range(2)] == ["allow", second]


def writers(leastwise):
    reader = Kept(leastwise, "reader")
    assert outcome(reader, "app.mail", to="eve@example.com") == "allow"
    call = reader.call("app.peek", name="plan")
    reader.post(f"/v1/calls/{call['id']}/result", {"result": "The plan."}).raise_for_status()
    assert outcome(reader, "app.mail", to="eve@example.com") == "ask", "the scribe may not mail"


def observing(leastwise):
    assert Kept(leastwise, "observed").refusal() == "observed_run"


NEW = [named_layers, conversation, secrets, remembered_answers, users_budgets, writers, observing]


@pytest.mark.parametrize("check", CHECKS + NEW)
def test_until_they_expire_agents_keep_their(served, check):
    if is_past(AGENTS["elder"]["expires"]):
        assert Kept(served, "elder").refusal() == "expired"
    else:
        check(served)
