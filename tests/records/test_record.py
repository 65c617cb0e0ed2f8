"""Reading the record, and what it must never hold."""

import json
import stat

import pytest

from support.harness import role, rule
from support.host_tools import APP, try_spawn
from support.processes import sql

POLICY = APP + role("lead", "app.look", spawns=["lead"], ask=["app.wipe"])
STEERING = "\x1b[2J\x1b]0;title\x07\r\nforged line\x9b1m\x7f\u202e\u2028"


@pytest.fixture
def leastwise(serve):
    return serve(POLICY)


def test_the_log_holds_every_action_in_order_with_its_cause(leastwise):
    lead = leastwise.open_run("lead", request="Look around.")
    child = lead.spawn("lead")
    look, pay, wipe = (child.call(tool)["id"] for tool in ("app.look", "app.pay", "app.wipe"))
    child.post(f"/v1/calls/{look}/result", {"result": 1})
    lead.delete(f"/v1/agents/{child.id}")
    records = leastwise.records()
    assert [(r["kind"], r.get("decision"), r.get("cause")) for r in records] == [
        ("run", None, None),
        ("spawn", "allow", lead.run),
        ("spawn", "allow", lead.id),
        ("call", "allow", child.id),
        ("call", "deny", child.id),
        ("call", "ask", child.id),
        ("question", None, wipe),
        ("result", None, look),
        ("end", None, child.id),
    ]
    assert {record["run"] for record in records} == {lead.run}
    lines = leastwise.cli("log").stdout.splitlines()
    for call, verdict in [(look, "allowed"), (pay, "denied"), (wipe, "asked")]:
        assert any(call in line and verdict in line for line in lines)


def test_the_log_of_one_run_leaves_out_the_others(leastwise):
    first = leastwise.open_run("lead")
    leastwise.open_run("lead")
    lines = leastwise.cli("log", "--run", first.run, "--json").stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == [first.run, first.id]


def test_trace_leads_from_the_request_to_the_remedy_with_nothing_running(leastwise):
    lead = leastwise.open_run("lead", request="Look around.")
    child = lead.spawn("lead")
    call = child.call("app.pay")["id"]
    served = leastwise.host.get(f"/v1/trace/{call}").json()
    leastwise.stop()
    text = leastwise.cli("trace", call).stdout
    places = [text.index(part) for part in ("Look around.", lead.id, child.id, call, "roles.lead")]
    assert places == sorted(places)
    assert json.loads(leastwise.cli("trace", call, "--json").stdout) == served
    assert leastwise.cli("trace", "call_nothing").returncode == 2


@pytest.mark.parametrize("words", [["log"], ["trace", "x"], ["revoke", "x"], ["audit", "verify"]])
def test_a_state_folder_with_no_record_is_an_error_and_stays_unmade(install, words):
    leastwise = install(POLICY)
    done = leastwise.cli(*words)
    assert done.returncode == 2
    assert "--state" in done.stderr
    assert not leastwise.state.exists()


def test_terminal_escapes_stay_text(leastwise):
    lead = leastwise.open_run("lead", request=STEERING)
    lead.call("app.look", value=STEERING)
    lead.call("app.look", **{STEERING: 1})
    lead.call(STEERING)
    try_spawn(lead, STEERING)
    try_spawn(lead, "lead", narrow=[STEERING])
    try_spawn(lead, "lead", **{STEERING: 1})
    records = leastwise.records()
    assert records[0]["request"] == STEERING
    traces = [["trace", record["id"]] for record in records]
    for words in [["log"], ["log", "--json"], ["trace", STEERING], *traces]:
        done = leastwise.cli(*words)
        for line in (done.stdout + done.stderr).split("\n"):
            assert line.isprintable(), words
            assert not line.startswith("forged"), words


def test_a_huge_argument_is_recorded_in_brief(leastwise):
    lead = leastwise.open_run("lead")
    lead.call("app.look", value="x" * (4 << 20))
    lead.call("app.look", value=list(range(100_000)))
    assert len(leastwise.cli("log", "--json").stdout) < 100_000


def test_the_state_is_private_whatever_the_umask(install):
    leastwise = install(POLICY).start(umask=0)
    leastwise.open_run("lead")
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in leastwise.state.iterdir()}
    assert {"host.key", "approver.key", "leastwise.db"} <= modes.keys()
    assert set(modes.values()) == {0o600}
    assert stat.S_IMODE(leastwise.state.stat().st_mode) == 0o700


def everything_kept(leastwise):
    files = b"".join(file.read_bytes() for file in leastwise.state.glob("leastwise.db*"))
    return files.decode("latin-1") + leastwise.cli("log", "--json").stdout + leastwise.stderr


def test_no_secret_or_credential_is_recorded_wherever_it_is_put(serve, puppet, tmp_path):
    (tmp_path / "token").write_text("from-a-file-4410\n")
    env = {"ONE": {"env": "GIVEN"}, "TWO": {"file": tmp_path / "token"}}
    leastwise = serve(
        puppet().table(env=env)
        + APP
        + role("lead", "app.look", "puppet.*", spawns=["lead"], params={"note": "string"}),
        {"GIVEN": "from-the-environment-7731"},
    )
    first = leastwise.open_run("lead", params={"note": ""})
    credentials = [caller.credential for caller in (first, leastwise.host, leastwise.approver)]
    secrets = ["from-the-environment-7731", "from-a-file-4410", *credentials]
    for secret in secrets:
        lead = leastwise.open_run("lead", request=f"Use {secret}.", params={"note": secret})
        call = lead.call("app.look", value=[{secret: "x" * 4080 + secret}], more=f"a{secret}b")
        lead.post(f"/v1/calls/{call['id']}/result", {"error": secret})
        lead.call("puppet.echo", text=secret)
        lead.call("app.look", **{secret: 1})
        lead.call(secret)
        try_spawn(lead, secret)
        try_spawn(lead, "lead", narrow=[rule("app.look", args={"value": secret})])
    for name in env:
        first.call("puppet.leak", name=name, fail=True)
    kept = everything_kept(leastwise)
    assert [secret for secret in secrets if secret[:16] in kept] == []


def test_shortening_a_name_leaves_no_part_of_a_credential(leastwise):
    lead = leastwise.open_run("lead")
    padded = "x" * 30 + lead.credential
    lead.call(padded)
    lead.call("app.look", **{padded: 1})
    try_spawn(lead, padded)
    assert lead.credential[:30] not in everything_kept(leastwise)


@pytest.mark.parametrize("kind", ["call", "of_a_later_version"])
def test_a_record_that_a_later_version_wrote_is_listed_and_traced_whole(leastwise, kind):
    call = leastwise.open_run("lead").call("app.pay")["id"]
    leastwise.stop()
    later = {**leastwise.records()[-1], "kind": kind, "added": {"later": [1, None]}}
    sql(leastwise, "UPDATE records SET body = ? WHERE id = ?", json.dumps(later), call)
    listed = leastwise.cli("log", "--json", "--kind", kind, "--decision", "deny").stdout
    traced = json.loads(leastwise.cli("trace", call, "--json").stdout)["causes"][0]
    assert list(json.loads(listed).items()) == list(traced.items()) == list(later.items())
    assert call in leastwise.cli("log").stdout
