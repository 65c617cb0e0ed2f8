"""What version 1 stored opens whole. Answers may gain members, but lose none."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from support.frozen import CHECKS, Kept, answer, digest_of, holds, move, printed, thawed
from support.harness import ROOT, Caller
from support.host_tools import outcome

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
    with thawed(FROZEN, tmp_path / "leastwise") as leastwise:
        yield leastwise


@pytest.fixture(params=["in place", "moved to PostgreSQL"])
def either(request, leastwise):
    if request.param != "in place":
        move(leastwise, request.getfixturevalue("postgres"))
    return leastwise


def test_the_files_are_as_they_were_made():
    assert digest_of(FROZEN) == DIGEST, "restore the files: a new format gets a new folder"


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
    assert "doesn't check the call against the tool's pinned" in shown.stderr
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


@pytest.mark.parametrize("check", CHECKS)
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
