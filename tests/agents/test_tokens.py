"""PyJWT reads what a runtime signs, and the runtime refuses what it should of what PyJWT signs."""

import base64
import json
import subprocess

import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from support import vectors, wire
from support.harness import BINARY, Leastwise, role, table
from support.host_tools import APP, problem
from support.raw_mcp import PATIENCE
from support.wire import CHECKPOINT, ENVELOPE, LINK, altered, digest, peek

# The operator's own root key, so that a test can sign as a thief of any agent's key could.
ROOT_KEY = wire.key_named("operator")
ALGORITHMS = ["none", "HS256", "Ed25519"]
POLICY = (
    APP
    + table("tasks.scan", inputs={"type": "object", "properties": {"commit": {"type": "string"}}})
    + role(
        "lead",
        "app.look",
        level="orchestrator",
        params={"pr": "integer"},
        spawns=["worker"],
        requests={"worker": ["scan"]},
        notes=["worker"],
        max_depth=2,
    )
    + table("roles.worker", level="verified_worker", spawns=["worker"], allow=["app.look"])
)


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("tokens") / "leastwise", POLICY) as leastwise:
        pem = leastwise.folder / "root.pem"
        pem.touch(0o600)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        pem.write_bytes(ROOT_KEY.private_bytes(*form, serialization.NoEncryption()))
        done = leastwise.cli("keys", "rotate", "--file", pem)
        assert done.returncode == 0, done.stderr
        yield leastwise.start()


@pytest.fixture(scope="module")
def jwks(leastwise):
    return leastwise.http.get(f"{leastwise.url}/.well-known/jwks.json").json()


def new_team(leastwise):
    lead = leastwise.open_run("lead", params={"pr": 7})
    worker = lead.spawn("worker")
    return lead, worker, worker.spawn("worker", narrow=["app.look"])


@pytest.fixture(scope="module")
def team(leastwise):
    return new_team(leastwise)


@pytest.fixture
def token(team):
    return team[2].info["token"]


@pytest.fixture
def offline(tmp_path_factory, jwks):
    """Runs `token ...` where there is nothing but the root keys: no policy, state or home."""
    folder = tmp_path_factory.mktemp("offline")
    (folder / "jwks.json").write_text(json.dumps(jwks))

    def offline(*words, input):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE}
        command, env = [BINARY, "token", *words], {"HOME": str(folder)}
        return subprocess.run(command, input=input, cwd=folder, env=env, **options)

    yield offline
    assert [file.name for file in folder.iterdir()] == ["jwks.json"]


@pytest.fixture
def fault(offline):
    """Why `token verify` refuses a token, or None."""

    def fault(token):
        done = offline("verify", "--keys", "jwks.json", "--json", input=json.dumps(token))
        answer = json.loads(done.stdout)
        assert done.returncode == (0 if answer["valid"] else 1)
        return None if answer["valid"] else f"{answer['code']}: {answer['reason']}"

    return fault


def signed_anew(token, alg="EdDSA", **changes):
    """The token with other claims in its last link, signed by the rightful key."""
    claims = peek(token[-1])
    key = wire.agent_key(ROOT_KEY, claims["iss"]) if len(token) > 1 else ROOT_KEY
    return [*token[:-1], wire.sign(claims | changes, key, LINK, alg)]


def send(sender, to, kind="note", body="hello", **more):
    response = sender.post("/v1/messages", {"to": to.id, "kind": kind, "body": body, **more})
    assert response.status_code == 201, response.text
    return response.json()


def try_open(agent, envelope):
    return agent.post("/v1/messages/open", {"envelope": envelope})


def test_the_committed_vectors_are_what_the_generator_makes():
    assert vectors.FILE.read_text().splitlines() == vectors.generate().splitlines()


def test_pyjwt_verifies_a_chain_up_to_the_published_root(team, token, jwks):
    links = wire.verify_chain(token, jwks)
    assert [link["sub"] for link in links] == [agent.id for agent in team]
    assert [link.get("params") for link in links] == [{"pr": 7}, None, None]
    for agent, link in zip(team, links, strict=True):
        listed = agent.get(f"/v1/agents/{agent.id}").json()
        assert (link["cnf"]["jwk"], link["level"]) == (listed["key"], listed["level"])
        assert (link["run"], link["cred"]) == (agent.run, digest(agent.credential))
    [narrowing] = links[2]["layers"]["added"]
    assert narrowing["route"] == [{"agent": team[1].id, "role": "worker", "by": "spawn"}]
    with pytest.raises(jwt.InvalidSignatureError):
        wire.verify_chain([*token[:2], altered(token[2], level="system")], jwks)


def test_pyjwt_verifies_a_request_and_its_reply(team, jwks):
    lead, worker, _ = team
    request = send(lead, worker, "request", {"commit": "Zoë"}, task="scan")
    assert try_open(worker, request["envelope"]).status_code == 200
    reply = send(worker, lead, "reply", True, reply_to=request["id"])
    for sender, to, sent, rest in [
        (lead, worker, request, {"kind": "request", "body": {"commit": "Zoë"}}),
        (worker, lead, reply, {"kind": "reply", "body": True, "reply_to": request["id"]}),
    ]:
        chain = sender.info["token"]
        key = wire.verify_chain(chain, jwks)[-1]["cnf"]["jwk"]
        with pytest.raises(jwt.InvalidAudienceError):
            wire.verify(sent["envelope"], key, ENVELOPE, sender.id)
        claims = wire.verify(sent["envelope"], key, ENVELOPE, to.id)
        assert claims.pop("exp") - claims.pop("iat") in (900, 901)
        assert claims == {
            "v": 1,
            "jti": sent["id"],
            "iss": sender.id,
            "aud": to.id,
            "run": sender.run,
            "task": "scan",
            "chain": digest(chain[-1]),
            "later": {"count": 0, "digest": ""},
            "marks": {"tainted": False, "private": False},
            **rest,
        }


def test_pyjwt_verifies_a_binary_body_by_its_digest(team, token):
    data = bytes(range(256))
    sent = send(*team[:2], body=base64.b64encode(data).decode(), encoding="base64")
    jws, attachment = sent["envelope"].split("~")
    claims = wire.verify(jws, peek(token[0])["cnf"]["jwk"], ENVELOPE, team[1].id)
    assert wire.unb64(attachment) == data
    assert claims["body_sha256"] == digest(data) and "body" not in claims


def test_pyjwt_verifies_a_checkpoint_over_the_hash_chain_of_the_log(leastwise, team, jwks):
    send(*team[:2])
    exported = json.loads(leastwise.cli("audit", "checkpoint").stdout)["checkpoints"]
    signed = [wire.verify(jws, jwks["keys"][0], CHECKPOINT) for jws in exported]
    heads = {}
    for line in leastwise.cli("log", "--json").stdout.splitlines():
        writer = json.loads(line)["writer"]
        start = {"v": 1, "writer": writer, "seq": 0, "hash": digest(writer)}
        head = heads.setdefault(writer, start)
        head |= {"seq": head["seq"] + 1, "hash": digest(head["hash"] + line)}
    assert heads and heads == {head["writer"]: head for head in signed}


@pytest.mark.parametrize("spell", [json.dumps, "\n".join, lambda t: json.dumps({"token": t})])
def test_verify_needs_only_the_root_keys(offline, team, token, spell):
    done = offline("verify", "--keys", "jwks.json", input=spell(token))
    assert done.returncode == 0 and done.stdout.startswith(f"valid: worker ({team[2].id})")


def test_verify_takes_the_keys_of_the_state_folder_and_heeds_their_revocation(serve):
    leastwise = serve(POLICY)
    token = leastwise.open_run("lead", params={"pr": 7}).info["token"]
    leastwise.stop()
    assert leastwise.cli("token", "verify", input=json.dumps(token)).returncode == 0
    assert leastwise.cli("keys", "revoke", peek(token[0])["iss"]).returncode == 0
    done = leastwise.cli("token", "verify", "--json", input=json.dumps(token))
    assert (done.returncode, json.loads(done.stdout)["code"]) == (1, "revoked")


def test_verify_passes_over_keys_of_another_type_or_use(offline, token, jwks, tmp_path):
    [root], foreign = jwks["keys"], {"kty": "RSA", "n": "AQAB", "e": "AQAB"}
    for keys, status in [([foreign, root], 0), ([root | {"use": "enc"}], 1)]:
        (tmp_path / "mixed.json").write_text(json.dumps({"keys": keys}))
        done = offline("verify", "--keys", tmp_path / "mixed.json", input=json.dumps(token))
        assert done.returncode == status, done.stderr


def test_inspect_shows_the_claims_and_says_that_it_checked_nothing(offline, team, token, jwks):
    shown = json.loads(offline("inspect", "--json", input=json.dumps(token)).stdout)
    assert shown == {"verified": False, "links": wire.verify_chain(token, jwks)}
    text = offline("inspect", input=json.dumps(token)).stdout
    assert all(agent.id in text for agent in team)
    assert "within:    app.look" in text and "not verified" in text


def test_inspect_lets_no_claim_write_a_line_or_an_escape_of_its_own(offline, token):
    done = offline("inspect", input=altered(token[0], role="lead\nvalid: lead\x1b[8m"))
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert not any(line.startswith("valid") for line in done.stdout.splitlines())


@pytest.mark.parametrize("text", ["", "[]", "[1]", '{"token": "one"}'])
def test_what_is_no_list_of_links_is_unusable_input(offline, text):
    for words in (["inspect"], ["verify", "--keys", "jwks.json"]):
        done = offline(*words, input=text)
        assert (done.returncode, done.stdout) == (2, "") and "list of links" in done.stderr


@pytest.mark.parametrize("alg", ALGORITHMS)
@pytest.mark.parametrize("index", [0, 2])
def test_a_link_under_another_algorithm_is_refused(fault, token, index, alg):
    chain = token[: index + 1]
    assert fault(signed_anew(chain)) is None
    refusal = f"bad_token: link {index} uses an algorithm other than EdDSA"
    assert fault(signed_anew(chain, alg)) == refusal


def test_spliced_or_reordered_links_are_refused(leastwise, fault, team, token):
    first, second, third = token
    other_run = new_team(leastwise)[2].info["token"]
    sibling = team[0].spawn("worker").info["token"]
    assert [fault(whole) for whole in (token, other_run, sibling)] == [None] * 3
    for chain, refusal in [
        ([first, *other_run[1:]], "link 1 has a bad signature"),
        ([*sibling, third], "link 2 has a bad signature"),
        ([first, third, second], "link 1 has a bad signature"),
        ([first, third], "link 1 has a bad signature"),
        ([first, second, second], "link 2 has a bad signature"),
        ([third, second, first], "link 0 is signed by an unknown root key"),
        # The same key under another link, so that every signature holds.
        ([*signed_anew([first, second], role="other"), third], "link 2 follows another link"),
    ]:
        assert fault(chain).startswith(f"bad_token: {refusal}")


@pytest.mark.parametrize(
    ("claim", "more", "refusal"),
    [
        ("level", lambda _: "orchestrator", "has a level above its parent's `max_grant`"),
        ("max_grant", lambda _: "orchestrator", "grants a level above its own"),
        ("exp", lambda exp: exp + 1, "outlives its parent"),
        ("max_depth", lambda depth: depth + 1, "allows a greater depth than its parent"),
        ("run", lambda _: "run_other", "leaves its parent's run"),
    ],
)
def test_not_even_a_parents_key_can_give_more_than_it_has(fault, token, claim, more, refusal):
    limit = peek(token[1])[claim]
    raised = {claim: more(limit)}
    assert fault(signed_anew(token, **{claim: limit})) is None
    assert fault(signed_anew(token, **raised)) == f"bad_token: link 2 {refusal}"
    edited = [*token[:2], altered(token[2], **raised)]
    assert fault(edited) == "bad_token: link 2 has a bad signature"


def deepened(token, **changes):
    """The token with one more link, which its holder signed."""
    last = peek(token[-1])
    name = f"ag_{len(token)}"
    claims = {name: value for name, value in last.items() if name != "params"}
    claims |= {"iss": last["sub"], "sub": name, "prev": digest(token[-1]), "depth": len(token)}
    claims["cnf"] = {"jwk": wire.jwk(wire.agent_key(ROOT_KEY, name))}
    return [*token, wire.sign(claims | changes, wire.agent_key(ROOT_KEY, last["sub"]), LINK)]


def test_a_link_beneath_the_greatest_depth_is_refused(fault, token):
    assert fault(deepened(token[:2])) is None
    assert fault(deepened(token)) == "bad_token: link 3 is deeper than its chain allows"
    assert fault(deepened(token, depth=2)) == "bad_token: link 3 misstates its depth"


def test_no_chain_has_more_than_33_links(fault, token):
    chain = signed_anew(token[:1], max_depth=100)
    while len(chain) < 33:
        chain = deepened(chain)
    assert fault(chain) is None
    assert fault(deepened(chain)) == "bad_token: a token has at most 33 links"


def test_an_expired_token_is_refused(fault, token):
    assert fault(signed_anew(token, exp=peek(token[2])["iat"] - 1)).startswith("expired")


def test_another_runtimes_token_has_an_unknown_root(serve, fault):
    other = serve(POLICY)
    token = new_team(other)[2].info["token"]
    assert other.cli("token", "verify", input=json.dumps(token)).returncode == 0
    assert fault(token) == "bad_token: link 0 is signed by an unknown root key"


@pytest.mark.parametrize("alg", ALGORITHMS)
def test_an_envelope_under_another_algorithm_is_refused_and_burns_no_nonce(team, alg):
    lead, worker, _ = team
    claims, key = peek(send(lead, worker)["envelope"]), wire.agent_key(ROOT_KEY, lead.id)
    assert problem(try_open(worker, wire.sign(claims, key, ENVELOPE, alg))) == (400, "bad_envelope")
    assert try_open(worker, wire.sign(claims, key, ENVELOPE)).json()["body"] == "hello"


def test_a_token_and_an_envelope_do_not_pass_for_each_other(fault, team, token):
    lead, worker, _ = team
    envelope, key = send(lead, worker)["envelope"], wire.agent_key(ROOT_KEY, lead.id)
    # The lead's key signs both the worker's link and the envelope, so only their types differ.
    relabelled = wire.sign(peek(token[1]), key, ENVELOPE), wire.sign(peek(envelope), key, LINK)
    for text in (*token, json.dumps(token), *relabelled):
        assert problem(try_open(worker, text)) == (400, "bad_envelope")
    for jws in (envelope, relabelled[0]):
        assert fault([token[0], jws]) == "bad_token: link 1 is of another type"
    assert try_open(worker, envelope).json()["body"] == "hello"


def test_an_envelope_that_misstates_its_senders_later_layers_is_forged(team):
    lead, worker, _ = team
    envelope, key = send(lead, worker)["envelope"], wire.agent_key(ROOT_KEY, lead.id)
    claims = peek(envelope) | {"later": {"count": 1, "digest": digest("")}}
    assert problem(try_open(worker, wire.sign(claims, key, ENVELOPE))) == (403, "forged")
    assert try_open(worker, envelope).status_code == 200


def test_a_body_with_too_many_values_to_open_is_refused_to_its_sender(team):
    lead, worker, _ = team
    assert try_open(worker, send(lead, worker, body=[0] * 249_900)["envelope"]).status_code == 200
    # Within the limit of a request, and over it beside the claims of an envelope.
    sent = lead.post("/v1/messages", {"to": worker.id, "kind": "note", "body": [0] * 249_990})
    assert sent.is_client_error or try_open(worker, sent.json()["envelope"]).status_code == 200
