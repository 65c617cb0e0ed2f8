"""Fills a folder with what today's binary stores. The folder must hold the policy and its server.

PYTHONPATH=tests .peers/dev/bin/python tests/formats/freeze.py tests/formats/N
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from support.harness import Leastwise, wait_for
from support.messaging import WRITE, described, note, opened, request

WORKERS = ("clean", "tainted", "private", "directed", "revoked", "ended")


def printed(leastwise, *words):
    done = leastwise.cli(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def open_run(leastwise, text):
    params = {"checkout": "/srv/project", "issue": 7, "team": "shop"}
    return leastwise.open_run("lead", request=text, params=params)


def report(agent, tool, result, **args):
    call = agent.call(tool, **args)
    return agent.post(f"/v1/calls/{call['id']}/result", {"result": result}).json()


def before_the_rotation(leastwise, archive):
    archived = open_run(leastwise.start(), "An archived request.")
    report(archived, "app.look", {})
    archived.delete(f"/v1/agents/{archived.id}").raise_for_status()
    printed(leastwise, "audit", "archive", "--older-than", "1ms", archive)
    elder = open_run(leastwise, "Before the rotation.")
    printed(leastwise, "keys", "rotate", "--overlap", "3650d")
    return elder


def make_team(leastwise):
    lead = open_run(leastwise, "Review the change, and tell ada@example.com.")
    leastwise.host.post(f"/v1/runs/{lead.run}/turns", {"request": "Tell bob@example.com too."})
    team = {name: lead.spawn("worker") for name in WORKERS}
    team["narrowed"] = lead.spawn("worker", narrow=["app.look"])
    team["expired"] = lead.spawn("worker", ttl=1)
    return team | {"lead": lead, "blind": lead.spawn("blind")}


def ask(leastwise, lead):
    stages = ("spent", "granted", "refused", "pending")
    approvals = {stage: lead.call("app.deploy", stage=stage)["approval"] for stage in stages}
    for stage, *words in (["spent"], ["granted"], ["refused", "--deny"]):
        printed(leastwise, "approve", approvals[stage], *words)
    lead.call("app.deploy", stage="spent")
    return approvals


def work(leastwise, team):
    """Returns what a test must know in order to find it all again."""
    lead, directed = team["lead"], team["directed"]
    lead.call("wiki.search", query="x")
    lead.call("app.wipe")
    lead.call("app.pay", amount=70)
    lead.call(WRITE, key="plan", value="Read, then write.")
    contacts = [{"mail": "cy@example.com", "known": True}]
    report(team["tainted"], "app.contacts", contacts, book="work")
    report(team["private"], "app.diary", "Dear diary.")
    handle = report(team["blind"], "app.page", "Text behind a handle.")["result"]
    letters = {"opened": request(lead, directed)}
    letters["unopened"] = note(lead, directed, "Still sealed.")
    opened(directed, letters["opened"])
    team["limited"] = lead.spawn("worker")
    opened(team["limited"], note(team["narrowed"], team["limited"]))
    denied = directed.call("app.wipe")["id"]
    printed(leastwise, "revoke", team["revoked"].id)
    team["ended"].delete(f"/v1/agents/{team['ended'].id}")
    wait_for(lambda: described(team["expired"])["status"] != "active")
    return {
        "operator": printed(leastwise, "operators", "add", "test-only", "--as", "host").strip(),
        "approvals": ask(leastwise, lead),
        "letters": letters,
        "handle": handle,
        "denied": denied,
    }


def freeze(folder, leastwise):
    def save(name, value):
        (folder / name).write_text(json.dumps(value, indent=2) + "\n")

    elder = before_the_rotation(leastwise, folder / "archive.jsonl")
    team = make_team(leastwise.restart()) | {"elder": elder}
    kept = work(leastwise, team)
    facts = ("id", "run", "credential", "expires")
    agents = {name: {fact: agent.info[fact] for fact in facts} for name, agent in team.items()}
    save("test-only-credentials.json", {"agents": agents} | kept)
    save("token.json", team["narrowed"].info["token"])
    save("jwks.json", leastwise.http.get(f"{leastwise.url}/.well-known/jwks.json").json())
    leastwise.stop()
    (folder / "records.jsonl").write_text(printed(leastwise, "export"))
    (folder / "checkpoint.json").write_text(printed(leastwise, "audit", "checkpoint"))
    with closing(sqlite3.connect(leastwise.state / "leastwise.db")) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (state := folder / "test-only-state").mkdir()
    for name in ("approver.key", "host.key", "keys.json", "leastwise.db"):
        shutil.copyfile(leastwise.state / name, state / name)


def main():
    folder = Path(sys.argv[1]).absolute()
    policy = (folder / "leastwise.toml").read_text()
    with tempfile.TemporaryDirectory() as scratch, Leastwise(Path(scratch, "a"), policy) as fresh:
        shutil.copy(folder / "wiki.py", fresh.folder)
        freeze(folder, fresh)


if __name__ == "__main__":
    main()
