"""Operating a store: moving it, restoring it, and what a database may and may not hold."""

import base64
import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.harness import Agent, Caller, role, rule
from support.host_tools import APP, outcome, problem, try_call
from support.messaging import MEMORY, READ, WRITE, note, opened, try_open
from support.postgres import PASSWORD, new_store, psql, run
from support.processes import beside, sql, through

POLICY = APP + role(
    "lead", "app.look", rule("app.wipe", max_calls=1), *MEMORY, spawns=["lead"], notes=["lead"]
)
POLICY += role("mailer", {"tool": "app.mail"}, entry="untrusted")
SERVE = ("serve", "--listen", "127.0.0.1:0")
AWKWARD = "nul \0, escapes \x01a \x01b, marks ? $1 ' \\ and \U0001f511"


@pytest.fixture
def url(postgres):
    return new_store(postgres.url)


def printed(leastwise, *words):
    done = leastwise.cli(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refused(leastwise, *words):
    done = leastwise.cli(*words)
    assert done.returncode == 2, done.stdout
    return done.stderr


def history(leastwise):
    """Does what a store must not forget, and returns a check that it hasn't."""
    lead = leastwise.open_run("lead", request=AWKWARD)
    child, revoked = lead.spawn("lead"), lead.spawn("lead")
    read, unread = note(lead, child), note(lead, child, AWKWARD)
    opened(child, read)
    assert outcome(lead, "app.wipe") == outcome(lead, WRITE, key="k", value=AWKWARD) == "allow"
    assert leastwise.host.delete(f"/v1/agents/{revoked.id}").status_code == 204
    mailer = leastwise.open_run("mailer", request="Mail", user="ada")
    asked = mailer.call("app.mail", to="bob@good.test")["approval"]
    always = {"approve": True, "remember": "always"}
    assert leastwise.approver.post(f"/v1/approvals/{asked}", always).is_success
    picks = {"values": [{"kind": "address", "value": "carol@good.test"}]}
    assert leastwise.host.post(f"/v1/runs/{mailer.run}/vouch", picks).is_success

    def check():
        mails = [
            outcome(mailer, "app.mail", to=f"{name}@good.test", body="Hello")
            for name in ("bob", "carol", "dan")
        ]
        assert mails == ["allow", "allow", "ask"]
        assert outcome(lead, "app.wipe") == "budget_spent"
        assert lead.call(READ, key="k")["result"]["value"] == AWKWARD
        assert problem(try_open(child, read))[1] == "replayed"
        assert opened(child, unread)["body"] == AWKWARD
        assert try_call(revoked).json()["code"] == "revoked"
        printed(leastwise, "audit", "verify")

    return check


def test_a_move_keeps_every_chain_agent_and_limit(serve, url):
    leastwise = serve(POLICY)
    done = leastwise.open_run("lead")
    done.delete(f"/v1/agents/{done.id}")
    archive, checkpoint = leastwise.folder / "archive", leastwise.folder / "checkpoint"
    printed(leastwise, "audit", "archive", "--older-than", "0s", archive)
    check, bystander = history(leastwise.restart()), leastwise.open_run("lead")
    # More than one page of a table whose key has two columns.
    many = "WITH RECURSIVE up (n) AS (SELECT 1 UNION SELECT n + 1 FROM up WHERE n < 2500)"
    sql(leastwise, f"{many} INSERT INTO baseline SELECT 'r' || (n % 3), n, n FROM up")
    checkpoint.write_text(printed(leastwise, "audit", "checkpoint"))
    before = printed(leastwise, "export")

    printed(leastwise, "store", "move", "--store", url)

    assert outcome(bystander, "app.look") == "store_unavailable"
    assert "in PostgreSQL" in refused(leastwise, *SERVE)
    leastwise.env["LEASTWISE_STORE"] = url
    assert printed(leastwise, "export") == before
    assert psql(url, "SELECT count(*) FROM baseline WHERE role ~ '^r[0-2]$'") == ["2500"]
    leastwise.restart()
    check()
    printed(leastwise, "audit", "verify", "--checkpoint", checkpoint, "--archive", archive)


def test_a_database_in_use_takes_no_move_and_no_other_keys(serve, install, url):
    serve(POLICY, {"LEASTWISE_STORE": url}).open_run("lead")
    leastwise = serve(POLICY)
    check = history(leastwise)
    assert "not empty" in refused(leastwise, "store", "move", "--store", url)
    assert "store of its own" in refused(leastwise, "log", "--store", url)
    assert "other keys" in refused(install(POLICY), *SERVE, "--store", url)
    check()


def test_a_schema_from_a_newer_version_is_refused(serve, url):
    leastwise = serve(POLICY, {"LEASTWISE_STORE": url})
    psql(url, "INSERT INTO leastwise_schema VALUES (999)")
    assert "newer" in refused(leastwise, *SERVE)


def test_an_edit_in_postgresql_is_found(serve, url):
    leastwise = serve(POLICY, {"LEASTWISE_STORE": url})
    call = leastwise.open_run("lead").call("app.look", value="honest")["id"]
    psql(url, "UPDATE records SET body = replace(body, 'honest', 'edited')")
    done = leastwise.cli("audit", "verify")
    assert done.returncode == 1 and call in done.stdout


def test_the_database_holds_no_key_and_no_credential(serve, puppet, url):
    bare = url.replace(f":{PASSWORD}", "")
    server = puppet()
    policy = server.table() + POLICY + role("user", "puppet.*")
    leastwise = serve(policy, {"LEASTWISE_STORE": bare, "PGPASSWORD": PASSWORD})
    named = Caller(leastwise, printed(leastwise, "operators", "add", "ci", "--as", "host").strip())
    agent = Agent(leastwise, named.post("/v1/runs", {"role": "user"}))
    environment = agent.mcp().call("env").text
    assert "PATH" in environment and PASSWORD not in environment and bare not in environment
    credentials = [c.credential for c in (leastwise.host, leastwise.approver, named, agent)]
    assert outcome(agent, "puppet.echo", text=" ".join(["visible", *credentials])) == "allow"
    history(leastwise)
    [root] = json.loads((leastwise.state / "keys.json").read_text())["roots"]
    seed = base64.urlsafe_b64decode(root["private"]["seed"] + "=")
    secrets = [*credentials, root["private"]["seed"], seed.hex(), base64.b64encode(seed).decode()]
    dump = run("pg_dump", "--schema", url.rpartition("%3D")[2], url)
    assert "visible" in dump
    assert [secret for secret in secrets if secret in dump] == []


def test_replicas_with_folders_of_their_own_share_a_key_from_a_command(install, url, tmp_path):
    pem, vault = serialization.Encoding.PEM, tmp_path / "vault.pem"
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    vault.write_bytes(Ed25519PrivateKey.generate().private_bytes(pem, *form))
    one, two = (install(POLICY, {"LEASTWISE_STORE": url}) for _ in range(2))
    for replica in (one, two):
        printed(replica, "keys", "rotate", "--command", "cat", vault)
        replica.start()
    host = Caller(two, printed(one, "operators", "add", "ci", "--as", "host").strip())
    lead = Agent(two, host.post("/v1/runs", {"role": "lead"}))
    child = through(one, lead).spawn("lead")
    assert opened(child, note(lead, child))["from"] == lead.id
    printed(one, "audit", "verify")


def test_a_rotation_reaches_every_replica_on_the_folder(serve, url, cleanup):
    one = serve(POLICY, {"LEASTWISE_STORE": url})
    two = beside(one, cleanup)
    old, [key] = two.open_run("lead"), json.loads(printed(one, "keys", "--json"))["keys"]
    printed(one, "keys", "rotate")
    new = through(two, one.open_run("lead"))
    assert outcome(old, "app.look") == outcome(new, "app.look") == "allow"
    printed(one, "keys", "revoke", "--", key["kid"])
    assert try_call(old).json()["code"] == "revoked"
    assert outcome(new, "app.look") == "allow"


def restore_postgresql(leastwise, postgres):
    url, dump = leastwise.env["LEASTWISE_STORE"], leastwise.folder / "dump"
    run("pg_dump", "--format=custom", "--schema", url.rpartition("%3D")[2], "--file", dump, url)
    yield
    run("createdb", "--maintenance-db", postgres.url, "restored")
    leastwise.env["LEASTWISE_STORE"] = url = url.replace("/postgres?", "/restored?")
    run("pg_restore", "--single-transaction", "--no-owner", "--dbname", url, dump)
    yield


def restore_sqlite(leastwise, _):
    file, copy = leastwise.state / "leastwise.db", leastwise.folder / "copy.db"
    with closing(sqlite3.connect(file)) as live:
        live.execute("VACUUM INTO ?", [str(copy)])
    yield
    for old in leastwise.state.glob("leastwise.db*"):
        old.unlink()
    shutil.copy(copy, file)
    yield


@pytest.mark.parametrize("restore", [restore_postgresql, restore_sqlite])
def test_a_backup_taken_while_serving_restores(serve, postgres, url, restore):
    leastwise = serve(POLICY, {"LEASTWISE_STORE": url} if restore is restore_postgresql else {})
    check, later = history(leastwise), leastwise.open_run("lead")
    steps, checkpoint = restore(leastwise, postgres), leastwise.folder / "checkpoint"
    next(steps)
    printed(leastwise, "revoke", later.id)
    checkpoint.write_text(printed(leastwise, "audit", "checkpoint"))
    leastwise.stop()
    next(steps)
    leastwise.start()
    check()

    # What came after the backup is lost. A checkpoint shows that, and a rotation makes it safe.
    assert leastwise.cli("audit", "verify", "--checkpoint", checkpoint).returncode == 1
    assert outcome(later, "app.look") == "allow"
    printed(leastwise, "keys", "rotate", "--overlap", "0s")
    assert try_call(later).json().get("decision") != "allow"
    assert outcome(leastwise.open_run("lead"), "app.look") == "allow"
    printed(leastwise, "audit", "verify")
