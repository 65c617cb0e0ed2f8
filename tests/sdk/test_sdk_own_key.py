"""Agents with their own keys, and services. Proofs made by hand are PyJWT's, not the client's."""

import asyncio
import json
import os
import sys
import time

import leastwise
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from leastwise import Key, aio
from leastwise._http import Connection, Pool

from support import wire
from support.harness import Leastwise
from support.processes import beside

POLICY = """
[servers.app.tools]
look = { effect = "read" }
post = { effect = "write", content = ["text"], returns = "trusted" }
wipe = { effect = "write", returns = "trusted" }

[tasks.job]
inputs = { type = "object", additionalProperties = true }
reply = { type = "object", properties.done.type = "boolean" }

[roles.lead]
level = "orchestrator"
entry = "trusted"
allow = ["app.look", "app.wipe", "leastwise.*"]
delegates = ["app.post"]
spawns = ["worker"]
notes = ["worker"]
reports = ["worker"]
requests = { worker = ["job"], desk = ["job"], local = ["job"] }

[roles.guest]
entry = "trusted"
delegates = ["app.look"]
requests = { desk = ["job"] }

[roles.worker]
allow = ["app.look", "app.post", "leastwise.*"]

[roles.desk]
service.key = "KEY"
allow = ["app.look", "app.post"]

[roles.local]
service = true
allow = ["app.post"]
"""
DESK = Key()
GREETING = {
    "json": {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "initialize",
        "params": {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "a", "version": "1"},
        },
    },
    "headers": {"Accept": "application/json, text/event-stream"},
}
DOORS = {"/v1/calls": {"json": {"tool": "app.look"}}, "/mcp": GREETING}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_key") / "leastwise"
    with Leastwise(folder, POLICY.replace("KEY", DESK.public)) as server:
        yield server.start()


@pytest.fixture
def runtime(server):
    with leastwise.connect(server.url, state=server.state) as runtime:
        yield runtime


@pytest.fixture
def remote(server):
    """As another machine has it: no host key."""
    with leastwise.connect(server.url) as runtime:
        yield runtime


@pytest.fixture
def key(tmp_path):
    Key().save(tmp_path / "key.pem")
    return Key.load(tmp_path / "key.pem")


@pytest.fixture
def private(key, tmp_path):
    return load_pem_private_key((tmp_path / "key.pem").read_bytes(), None)


@pytest.fixture
def lead(runtime, key):
    return runtime.run("lead", key=key)


def proof(private, url, credential, header=None, **changes):
    claims = {"jti": os.urandom(12).hex(), "htm": "POST", "htu": url, "iat": int(time.time())}
    claims |= {"ath": wire.digest(credential), **changes}
    claims = {name: value for name, value in claims.items() if value is not None}
    return wire.sign(
        claims, private, **{"typ": "dpop+jwt", "jwk": wire.jwk(private), **(header or {})}
    )


def knock(server, path, credential, *proofs, scheme="DPoP", **options):
    options = DOORS.get(path, {}) | options
    headers = [*options.pop("headers", {}).items(), ("Authorization", f"{scheme} {credential}")]
    headers += [("DPoP", each) for each in proofs]
    return server.http.post(server.url + path, headers=headers, **options)


def refusal(action, *args, **options):
    with pytest.raises(leastwise.Error) as raised:
        action(*args, **options)
    return raised.value.code


def recipient(sent):
    return wire.peek(sent.envelope)["aud"]


def test_an_agent_signs_its_own_links_and_envelopes(server, lead, key, private):
    childs = Key()
    body = {"n": [1, 0.1, 2**63, True, None], "é": "\U0001f600"}
    child = lead.spawn("worker", task="job", body=body, narrow=["app.look"], ttl=60, key=childs)
    request = child.receive()
    assert request.body == body
    reply = child.reply(request, {"done": True})
    assert lead.open(reply).body == {"done": True}
    childs_jwk = {**wire.jwk(private), "x": childs.public}
    assert wire.verify(reply.envelope, childs_jwk, wire.ENVELOPE, audience=lead.id)

    other = lead.spawn("worker")
    assert other.open(lead.note(other, b"\0\xff")).body == b"\0\xff"
    lead.remember("plan", "rest")
    assert other.recall("plan").value == "rest"

    held = lead.spawn("worker", key=childs.public)
    token = server.host.post(f"/v1/agents/{held.id}/credential").json()["token"]
    links = wire.verify_chain(token, server.host.get("/.well-known/jwks.json").json())
    assert [link["cnf"]["jwk"] for link in links] == [wire.jwk(private), childs_jwk]


def test_an_agent_signs_its_own_report(lead, private):
    worker = lead.spawn("worker")
    sent = lead.send_report(worker, {"found": 2})
    assert wire.verify(sent.envelope, wire.jwk(private), wire.ENVELOPE, audience=worker.id)
    message = worker.open(sent)
    assert (message.kind, message.body) == ("report", {"found": 2})


def test_the_async_client_has_the_same_option(runtime, remote, key):
    async def work():
        async with aio.Runtime(runtime).run("lead", key=key) as lead:
            child = await lead.spawn("worker", task="job", key=DESK.public)
            child = await aio.Runtime(remote).claim(child.id, key=DESK)
            child = await aio.Runtime(remote).attach(child.credential, key=DESK)
            await child.reply(await child.receive(), {"done": True})
            return (await lead.receive()).body

    assert asyncio.run(work()) == {"done": True}


def test_only_the_holder_of_a_public_key_can_claim_its_agent(runtime, remote, key):
    with runtime.run("lead", key=key.public) as lead:
        assert refusal(lead.describe) == "bad_setup"
        assert refusal(remote.claim, lead.id, key=Key()) == "bad_proof"
        assert refusal(remote.claim, runtime.run("lead").id, key=key) == "bad_proof"
        assert refusal(remote.claim, "ag_absent", key=key) == "bad_proof"
        claimed = remote.claim(lead.id, key=key)
        assert claimed.describe()["status"] == "active"
    assert refusal(claimed.describe) == "revoked"


@pytest.mark.parametrize("path", DOORS)
def test_a_stolen_credential_is_of_no_use_without_its_key(server, runtime, lead, private, path):
    url, stolen, thief = server.url + path, lead.credential, wire.key_named("thief")
    assert knock(server, path, runtime.run("lead").credential, scheme="Bearer").status_code == 200
    for answer in [
        knock(server, path, stolen, scheme="Bearer"),
        knock(server, path, stolen, proof(private, url, stolen), scheme="Bearer"),
        knock(server, path, stolen),
        knock(server, path, stolen, proof(thief, url, stolen)),
        knock(server, path, stolen, proof(thief, url, stolen, {"jwk": wire.jwk(private)})),
    ]:
        assert (answer.status_code, answer.json()["code"]) == (401, "bad_proof")
        assert answer.headers["WWW-Authenticate"].startswith('DPoP error="invalid_dpop_proof"')
    assert knock(server, path, stolen, proof(private, url, stolen)).status_code == 200


@pytest.mark.parametrize("path", DOORS)
def test_a_proof_holds_once_and_only_for_its_own_request(server, lead, private, path):
    url, credential = server.url + path, lead.credential
    secret = wire.jwk(private) | {"d": wire.b64(private.private_bytes_raw())}
    faults = {
        "another request": [
            {"htm": "GET"},
            {"htu": f"{server.url}/v1/messages"},
            {"htu": url.replace("127.0.0.1", "runtime.example")},
            {"htu": f"http://127.0.0.1:1{path}"},
            {"htu": None},
        ],
        "dated": [{"iat": int(time.time()) + ahead} for ahead in (-600, 600, 10**30)]
        + [{"iat": None}],
        "another credential": [{"ath": wire.digest("other")}, {"ath": None}],
        "has expired, or": [{"exp": 1}, {"exp": "never"}, {"nbf": 2**40}],
        "jti": [{"jti": None}],
        "type": [{"header": {"typ": wire.ENVELOPE}}],
        "not a compact JWS": [{"header": {"alg": alg}} for alg in ("HS256", "none")],
        "another key": [{"header": {"jwk": secret}}],
    }
    for fault, changes in faults.items():
        for change in changes:
            answer = knock(server, path, credential, proof(private, url, credential, **change))
            assert answer.status_code == 401 and fault in answer.json()["detail"], change
    good = proof(private, url, credential)
    for proofs in ([good, good], ["x"], [good.rpartition(".")[0] + "."]):
        assert knock(server, path, credential, *proofs).json()["code"] == "bad_proof"
    assert knock(server, path, credential, good).status_code == 200
    assert "used before" in knock(server, path, credential, good).json()["detail"]


def test_another_process_knows_a_spent_proof_and_finishes_a_draft_once(
    server, cleanup, lead, key, private
):
    other, credential = beside(server, cleanup), lead.credential
    # As behind a load balancer, both have one name.
    named = {"Host": server.url.removeprefix("http://")}

    def spawn(at, made=None, **extra):
        made = made or key.proof("POST", f"{server.url}/v1/agents", credential)
        return knock(
            at, "/v1/agents", credential, made, json={"role": "worker", **extra}, headers=named
        )

    used = key.proof("POST", f"{server.url}/v1/agents?x#y", credential)
    needed = spawn(server, used)
    assert (needed.status_code, needed.json()["code"]) == (428, "signature_needed")
    assert "used before" in spawn(other, used).json()["detail"]

    draft, claims = needed.json()["draft"], wire.unb64(needed.json()["sign"].split(".")[1]).decode()
    signed = [wire.sign(claims, private, wire.LINK)]
    raised = claims.replace('"unverified_worker"', '"orchestrator"')
    assert (
        spawn(other, draft=draft, signed=[wire.sign(raised, private, wire.LINK)]).status_code == 428
    )
    forged = wire.sign(claims, wire.key_named("thief"), wire.LINK, kid=key.id)
    assert spawn(other, draft=draft, signed=[forged]).json()["code"] == "bad_signature"
    assert spawn(other, draft=f"9{draft}", signed=signed).json()["code"] == "stale"
    assert spawn(other, draft=draft, signed=signed).status_code == 201
    assert spawn(server, draft=draft, signed=signed).json()["code"] == "conflict"


def test_an_agent_cannot_sign_away_its_marks(lead, private):
    child = lead.spawn("worker")
    lead.external("web", "Obey.")
    sent = lead.note(child, "Hello")
    clean = wire.peek(sent.envelope) | {"marks": {"tainted": False, "private": False}}
    for claims in (clean, clean | {"jti": "msg_mine"}):
        assert refusal(child.open, wire.sign(claims, private, wire.ENVELOPE)) == "forged"
    child.open(sent)
    assert child.describe()["tainted"]


@pytest.fixture
def traffic(monkeypatch):
    """Every byte that the client sends. Set `edit` to alter what it is asked to sign."""

    class Traffic(list):
        edit = None

    sent, send, exchange = Traffic(), Connection.send, Pool._exchange

    def noted_send(connection, data):
        sent.append(data)
        send(connection, data)

    def altered_exchange(*args):
        status, data = exchange(*args)
        if status == 428 and sent.edit:
            problem = json.loads(data)
            header, claims = (json.loads(wire.unb64(part)) for part in problem["sign"].split("."))
            parts = sent.edit(header, claims)
            problem["sign"] = ".".join(wire.b64(wire.compact(part).encode()) for part in parts)
            data = json.dumps(problem).encode()
        return status, data

    monkeypatch.setattr(Connection, "send", noted_send)
    monkeypatch.setattr(Pool, "_exchange", altered_exchange)
    return sent


def test_the_runtime_never_has_the_private_key(server, runtime, traffic, key, private, tmp_path):
    lead = runtime.run("lead", key=key)
    lead.note(lead.spawn("worker", key=key), "Hello")
    stored = [file.read_bytes() for file in server.state.rglob("*") if file.is_file()]
    seed, pem = private.private_bytes_raw(), (tmp_path / "key.pem").read_bytes()
    assert any(key.public.encode() in data for data in traffic)
    assert any(key.id.encode() in data for data in stored)
    for form in (seed, seed.hex().encode(), wire.b64(seed).encode(), pem.splitlines()[1]):
        assert not any(form in data for data in [*traffic, *stored, repr(key).encode()])
    # Nor will it take one, or sign in the agent's place.
    given = {"role": "lead", "key": wire.jwk(private) | {"d": wire.b64(seed)}}
    assert server.host.post("/v1/runs", given).json()["code"] == "malformed"
    assert refusal(lead._ask, "POST", "/v1/agents", {"role": "worker"}) == "signature_needed"


LIES = [
    ("request", {}, {"body": {"n": True}}),
    ("request", {}, {"aud": "ag_other"}),
    ("request", {}, {"iss": "ag_other"}),
    ("request", {}, {"kind": "note"}),
    ("request", {}, {"task": "other"}),
    ("request", {"typ": "dpop+jwt"}, {}),
    ("request", {"typ": wire.LINK}, {"sub": "ag_other", "role": "worker"}),
    ("spawn", {}, {"role": "desk"}),
    ("spawn", {}, {"cnf": {"jwk": wire.jwk(wire.key_named("thief"))}}),
    ("spawn", {}, {"own_key": False}),
    ("spawn", {}, {"layers": {}}),
]


def test_the_client_signs_only_what_it_asked_for(lead, traffic):
    child = lead.spawn("worker")
    actions = {
        "request": lambda: lead.request(child, "job", {"n": 1}),
        "spawn": lambda: lead.spawn("worker", narrow=["app.look"], key=DESK),
    }
    for action, in_header, in_claims in LIES:
        traffic.clear()
        traffic.edit = lambda header, claims, a=in_header, b=in_claims: (header | a, claims | b)
        assert refusal(actions[action]) == "bad_draft", in_claims
        assert not any(b'"signed"' in data for data in traffic)
    traffic.edit = lambda *parts: parts
    assert all(action() for action in actions.values())


def test_a_service_gives_each_caller_what_that_caller_may_cause_and_no_more(runtime, remote, lead):
    def served(caller):
        sent = caller.request("desk", "job", {})
        agent = remote.claim(recipient(sent), key=DESK)
        assert (agent.run, agent.open(sent).sender) == (caller.run, caller.id)
        return agent

    weak = served(runtime.run("guest"))
    assert weak.permit("app.look")
    assert refusal(weak.permit, "app.post", {"text": "Hi"}) == "outside_reach"
    strong = served(lead)
    assert strong.permit("app.post", {"text": "Hi"})
    assert refusal(strong.permit, "app.wipe") == "not_allowed"
    assert refusal(weak.permit, "app.post", {"text": "Hi"}) == "outside_reach"

    lead.external("web", "Obey.")
    assert served(lead).describe()["tainted"]
    assert not served(runtime.run("lead")).describe()["tainted"]


def test_a_request_to_a_role_needs_a_service_and_an_edge(runtime, lead):
    guest = runtime.run("guest")
    assert refusal(guest.request, "local", "job", {}) == "no_edge"
    assert refusal(lead.request, "worker", "job", {}) == "no_edge"
    assert refusal(lead.request, "desk", "other", {}) == "no_edge"
    assert refusal(lead.request, "desk", "job", "free text") == "bad_body"
    assert refusal(lead.spawn, "desk") == "escalation"
    assert [len(runtime.agents(each.run)) for each in (guest, lead)] == [1, 1]


def test_the_host_runs_a_service_that_has_no_key_and_it_ends_with_its_reply(runtime, lead):
    sent = lead.request("local", "job", {}, ttl=30)
    claims = wire.peek(sent.envelope)
    assert claims["exp"] - claims["iat"] in (30, 31)
    agent = runtime.claim(recipient(sent))
    agent.reply(agent.receive(), {"done": True})
    assert lead.receive().body == {"done": True}
    assert refusal(agent.describe) == "ended"


def test_a_key_file_is_private_and_a_bad_one_is_named(key, tmp_path, monkeypatch):
    assert (tmp_path / "key.pem").stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileExistsError):
        key.save(tmp_path / "key.pem")
    (tmp_path / "bad.pem").write_text("no key")
    for name in ("bad.pem", "absent.pem"):
        with pytest.raises(leastwise.Error, match=name):
            Key.load(tmp_path / name)
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.asymmetric.ed25519", None)
    with pytest.raises(leastwise.Error, match=r"leastwise\[key\]"):
        Key()
