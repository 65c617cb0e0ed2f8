"""Fills a folder with what today's binary stores. The folder must hold the policy and its server.

PYTHONPATH=tests .peers/dev/bin/python tests/formats/freeze.py tests/formats/N
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from support.harness import Leastwise, wait_for
from support.logins import Protected, log_in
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


def observe(leastwise):
    leastwise.stop()
    observed = open_run(leastwise.start("--observe"), "Only watched.")
    observed.call("app.erase")
    return observed


def converse(leastwise):
    """Ada's conversation: its members, its journal, its secret and a value that she picked."""
    secrets = {"VAULT_TOKEN": "test-only-vault-token"}
    clerk = leastwise.open_run(
        "clerk", user="ada", conversation="chat", request="Refund the order.", secrets=secrets
    )

    def post(route, **body):
        return leastwise.host.post(f"/v1/runs/{clerk.run}/{route}", body).raise_for_status()

    post("journal", after=0, entries=["first", "second"])
    post("vouch", values=[{"kind": "address", "value": "picked@example.com"}])
    team = {role: clerk.spawn(role) for role in ("scribe", "reader", "librarian")}
    member = post("members", name="helper", role="reader", parent=clerk.id).json()
    report(team["scribe"], "app.jot", "Saved.", name="plan", text="Mail eve@example.com.")
    clerk.call("app.pay", amount=1)
    return team | {"clerk": clerk}, member["id"]


def remember(leastwise, clerk):
    answers = {}
    for name, how_long in {"always": "always", "run": "run", "forgotten": "always"}.items():
        answers[name] = clerk.call("app.mail", to=f"{name}@example.com")["approval"]
        printed(leastwise, "approve", answers[name], "--remember", how_long)
        clerk.call("app.mail", to=f"{name}@example.com")
    printed(leastwise, "answers", "forget", answers["forgotten"])
    desk = printed(leastwise, "operators", "add", "desk", "--as", "approver", "--user", "ada")
    return {"answers": answers, "desk": desk.strip()}


def index(leastwise):
    """The console builds its index when someone first searches."""
    leastwise.http.get(printed(leastwise, "console").strip())
    leastwise.http.get(f"{leastwise.url}/console/runs?q=refund").raise_for_status()


def freeze_login(folder, scratch):
    with Protected() as server, Leastwise(scratch, server.table()) as leastwise:
        assert log_in(leastwise).returncode == 0
        shutil.copyfile(leastwise.policy, folder / "login.toml")
        shutil.copyfile(leastwise.state / "logins/notes.json", folder / "test-only-login.json")


def freeze(folder, leastwise):
    def save(name, value):
        (folder / name).write_text(json.dumps(value, indent=2) + "\n")

    elder = before_the_rotation(leastwise, folder / "archive.jsonl")
    observed = observe(leastwise)
    team = make_team(leastwise.restart()) | {"elder": elder, "observed": observed}
    kept = work(leastwise, team)
    speakers, kept["member"] = converse(leastwise)
    team |= speakers
    kept |= remember(leastwise, team["clerk"])
    index(leastwise)
    facts = ("id", "run", "credential", "expires")
    agents = {name: {fact: agent.info[fact] for fact in facts} for name, agent in team.items()}
    save("test-only-credentials.json", {"agents": agents} | kept)
    save("token.json", team["librarian"].info["token"])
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
        # Records name the policy as it was given, and should hold no path of this machine.
        fresh.policy = Path(fresh.policy.name)
        with chdir(fresh.folder):
            freeze(folder, fresh)
        freeze_login(folder, Path(scratch, "b"))


if __name__ == "__main__":
    main()
