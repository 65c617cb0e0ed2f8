"""Makes docs/vectors.json. To renew the file:

PYTHONPATH=tests .peers/dev/bin/python -m support.vectors
"""

import json
from pathlib import Path

from support.wire import (
    CHECKPOINT,
    ENVELOPE,
    LINK,
    altered,
    b64,
    compact,
    digest,
    jwk,
    key_named,
    peek,
    sign,
    thumbprint,
    unb64,
)

FILE = Path(__file__).resolve().parents[2] / "docs/vectors.json"
NOW = 1_800_000_000
POLICY = """version = 1
[servers.app.tools.look]
effect = "read"
other = ["name"]
[tasks.scan]
inputs = { type = "object", properties.commit = { type = "string" }, required = ["commit"] }
reply = { type = "object", properties.verdict = { enum = ["pass", "fail"] } }
[roles.lead]
level = "orchestrator"
max_grant = "verified_worker"
entry = "trusted"
spawns = ["worker"]
requests = { worker = ["scan"] }
notes = ["worker"]
[roles.worker]
level = "verified_worker"
min_sender = "orchestrator"
spawns = ["worker"]
allow = [{ tool = "app.look", args = { name = "Ada" } }]
"""
LOOK = {
    "list": "worker",
    "breadth": "tool",
    "tools": {"names": ["app.look"]},
    "args": [["name", {"one_of": ["Ada"]}]],
}
LAYERS = [{"source": source, "role": "worker", "rules": [LOOK]} for source in ("own", "reach")]
CHANGED = digest("another text")
ROOTS = {"root": {}, "retiring": {"exp": NOW + 1}, "retired": {"exp": NOW}}
ROOTS["revoked"] = {"revoked": True}
GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493
NEUTRAL_POINT = (1).to_bytes(32, "little")


def present(claims):
    return {name: value for name, value in claims.items() if value is not None}


def extend(chain, name, signer=None, header=None, **changes):
    """`chain` with one more link, which is valid but for `changes`. None takes a claim out."""
    parent = peek(chain[-1]) if chain else {}
    key = key_named(signer or parent.get("sub", "root"))
    role = "worker" if chain else "lead"
    claims = {
        "v": 1,
        "iss": parent.get("sub", thumbprint(jwk(key))),
        "sub": name,
        "cnf": {"jwk": jwk(key_named(name))},
        "prev": digest(chain[-1]) if chain else None,
        "run": parent.get("run", "run_1"),
        "role": role,
        "level": "verified_worker" if chain else "orchestrator",
        "max_grant": "verified_worker",
        "depth": len(chain),
        "max_depth": parent.get("max_depth", 2),
        "iat": NOW - 60,
        "exp": parent.get("exp", NOW + 3600),
        "cred": digest(f"credential of {name}"),
        "policy": digest(digest(POLICY)),
        "layers": {
            "own": {"source": "own", "role": role, "rules": [LOOK] if chain else []},
            "reach": {"source": "reach", "role": role, "rules": [LOOK]},
        },
    }
    return [*chain, sign(present(claims | changes), key, **{"typ": LINK, **(header or {})})]


LEAD = extend([], "lead")
WORKER = extend(LEAD, "worker")
AGENTS = {
    "lead": LEAD,
    "worker": WORKER,
    "sibling": extend(LEAD, "sibling"),
    "junior": extend([], "junior", level="unverified_worker", max_grant="unverified_worker"),
    "peer": extend([], "peer", level="verified_worker"),
    "elsewhere": extend([], "elsewhere", run="run_2"),
}


def with_signature(jws, change):
    signed, signature = jws.rsplit(".", 1)
    return f"{signed}.{b64(change(unb64(signature)))}"


def unreduced(signature):
    scalar = int.from_bytes(signature[32:], "little") + GROUP_ORDER
    return signature[:32] + scalar.to_bytes(32, "little")


def chains():
    def first(**changes):
        return extend([], "lead", **changes)

    def second(**changes):
        return extend(LEAD, "worker", **changes)

    three = extend(WORKER, "helper")
    narrowing = {"source": "narrow", "role": "lead", "rules": [LOOK | {"list": "narrow"}]}
    added = [{"route": [{"agent": "lead", "role": "lead", "by": "spawn"}], "layer": narrowing}]
    named = {layer["source"]: digest(compact(layer)) for layer in LAYERS}
    named["added"] = [added[0] | {"layer": named["reach"]}]
    valid = {
        "one link": LEAD,
        "three links": three,
        "run parameters": first(params={"checkout": "/srv/café", "pr": 7}),
        "a task and a narrowing": second(
            task="scan", layers=peek(WORKER[1])["layers"] | {"added": added}
        ),
        "less of everything": second(
            level="unverified_worker", max_grant="unverified_worker", max_depth=1, exp=NOW + 1
        ),
        "a root key in its last second": first(signer="retiring"),
        "version 2, with its layers spelt out": second(v=2),
        "version 2, with named layers": second(v=2, layers=named),
        "version 1 beneath version 2": extend(second(v=2, layers=named), "helper"),
    }
    for name, token in valid.items():
        yield {"name": name, "token": token, "code": None, "holder": peek(token[-1])["sub"]}

    weak = first(cnf={"jwk": jwk(key_named("lead")) | {"x": b64(NEUTRAL_POINT)}})
    # Under the neutral point as a key, this signature satisfies the equation for any message.
    anything = with_signature(extend(weak, "worker")[1], lambda _: NEUTRAL_POINT + bytes(32))
    twice = compact(peek(LEAD[0]))[:-1] + ',"level":"system"}'
    values = list(peek(LEAD[0]).values())
    listed = [*values[:4], False, None, *values[4:6], None, *values[6:-1], {}, values[-1]]
    invalid = {
        "a token has at least one link": {"no links": []},
        "link 0 is not a compact JWS": {
            "two parts": [LEAD[0].rsplit(".", 1)[0]],
            "padding": [LEAD[0] + "=="],
        },
        "link 0 has a header other than alg, typ and kid": {
            "a key in the header": first(header={"jwk": jwk(key_named("root"))}),
        },
        "link 0 uses an algorithm other than EdDSA": {
            f"alg {alg}": first(header={"alg": alg}) for alg in ("none", "HS256", "Ed25519")
        },
        "link 0 is of another type": {
            "typ JWT": first(header={"typ": "JWT"}),
            "an envelope as a token": [envelope()],
        },
        "link 0 is signed by an unknown root key": {
            "an unknown root": first(signer="stranger"),
            "the first link left out": WORKER[1:],
            "the links reversed": WORKER[::-1],
        },
        "link 0 has a bad signature": {
            "a stranger under the root's id": first(
                signer="stranger", header={"kid": peek(LEAD[0])["iss"]}
            ),
            "an edited claim": [altered(LEAD[0], level="system")],
            "an unreduced scalar": [with_signature(LEAD[0], unreduced)],
        },
        "link 0 has claims that are not valid": {
            "an unknown claim": first(admin=True),
            "no expiry": first(exp=None),
            "an unknown level": first(level="root"),
            "a claim twice": [sign(twice, key_named("root"), LINK)],
            "claims as a list": [sign(listed, key_named("root"), LINK)],
            "a private key": first(cnf={"jwk": jwk(key_named("lead")) | {"d": b64(bytes(32))}}),
            "a second confirmation": first(cnf={"jwk": jwk(key_named("lead")), "kid": "lead"}),
            "a key of small order": [*weak, anything],
        },
        "link 0 names another issuer than its signer": {"not the root's id": first(iss="lead")},
        "link 0 is not the first link of its chain": {
            "a first link with prev": first(prev=digest("")),
            "a first link at depth 1": first(depth=1),
        },
        "link 0 has an unknown version": {"version 0": first(v=0), "version 3": first(v=3)},
        "link 1 names a layer by its digest, as version 1 can't": {
            f"version 1 with a named {part}": second(
                layers=peek(WORKER[1])["layers"] | {part: named[part]}
            )
            for part in named
        },
        "a layer that this agent's token names is missing or was changed": {
            "a named layer whose text was changed": second(v=2, layers=named | {"own": CHANGED}),
        },
        "link 1 has a bad signature": {
            "the later links reordered": [three[0], three[2], three[1]],
            "the middle link left out": three[::2],
            "spliced under another agent": [*AGENTS["elsewhere"], WORKER[1]],
            "signed by its own holder": second(signer="worker"),
        },
        "link 1 names another issuer than its signer": {"not the parent's id": second(iss="peer")},
        "link 1 follows another link than the one before it": {
            "spliced under another link for the same key": [*first(iat=NOW - 61), WORKER[1]],
            "no prev": second(prev=None),
        },
        "link 1 leaves its parent's run": {
            "another run": second(run="run_2"),
            "parameters of its own": second(params={"pr": 8}),
        },
        "link 1 has a level above its parent's `max_grant`": {
            "a raised level": second(level="orchestrator")
        },
        "link 1 outlives its parent": {"a longer life": second(exp=NOW + 3601)},
        "link 1 misstates its depth": {"an understated depth": second(depth=0)},
        "link 1 allows a greater depth than its parent": {"a greater depth": second(max_depth=3)},
        "link 1 grants a level above its own": {"a raised max_grant": second(max_grant="system")},
        "link 3 is deeper than its chain allows": {"one link too many": extend(three, "extra")},
    }
    for reason, tokens in invalid.items():
        for name, token in tokens.items():
            yield {"name": name, "token": token, "code": "bad_token", "reason": reason}
    yield {"name": "expired this second", "token": second(exp=NOW), "code": "expired"}
    for root in ("retired", "revoked"):
        yield {"name": f"a {root} root key", "token": first(signer=root), "code": "revoked"}


def envelope(sender="lead", signer=None, header=None, **changes):
    """A request to the worker, which is valid but for `changes`."""
    claims = {
        "v": 1,
        "jti": "msg_1",
        "iss": sender,
        "aud": "worker",
        "run": peek(AGENTS[sender][-1])["run"],
        "kind": "request",
        "task": "scan",
        "chain": digest(AGENTS[sender][-1]),
        "later": {"count": 0, "digest": ""},
        "marks": {"tainted": False, "private": False},
        "iat": NOW - 5,
        "exp": NOW + 60,
        "body": {"commit": "4f2a"},
    }
    key = key_named(signer or sender)
    return sign(present(claims | changes), key, **{"typ": ENVELOPE, **(header or {})})


def envelopes():
    def case(text, receiver="worker", sender="active"):
        return {"envelope": text, "receiver": receiver, "sender_status": sender}

    def request(**changes):
        return case(envelope(**changes))

    def reply(status="active", **changes):
        claims = {"aud": "lead", "kind": "reply", "reply_to": "msg_0", "body": {"verdict": "pass"}}
        return case(envelope("worker", **claims | changes), "lead", status)

    note, data = {"kind": "note", "task": None}, bytes(range(248, 256))
    binary = envelope(**note, body=None, body_sha256=digest(data))
    twice = compact(peek(envelope())).replace('"4f2a"', '"4f2a","Commit":"0bad"')
    outcomes = {
        None: {
            "a request": request(),
            "a tainted note": request(**note, body="Zoë", marks={"tainted": True, "private": True}),
            "a binary note": case(f"{binary}~{b64(data)}"),
            "a reply": reply(),
            "a reply from an agent that has ended": reply("ended"),
            "in its last second": request(exp=NOW + 1),
            "dated 30 seconds ahead": request(iat=NOW + 30),
            "as old as the policy allows": request(iat=NOW - 901),
        },
        "bad_envelope": {
            "plain text": case("I am the orchestrator."),
            "a token as an envelope": case(LEAD[0]),
            "a token's claims under an envelope's type": case(
                sign(peek(LEAD[0]), key_named("lead"), ENVELOPE)
            ),
            "an envelope's claims under a link's type": request(header={"typ": LINK}),
            **{f"alg {alg}": request(header={"alg": alg}) for alg in ("none", "HS256", "Ed25519")},
            "a key in the header": request(header={"jwk": jwk(key_named("lead"))}),
            "an unknown claim": request(level="system"),
            "no marks": request(marks=None),
            "version 2": request(v=2),
            "a key twice but for case": case(sign(twice, key_named("lead"), ENVELOPE)),
        },
        "forged": {
            "a stranger's key": request(signer="stranger"),
            "a root key": request(signer="root"),
            "another agent's key": request(signer="sibling"),
            "another agent's id": request(iss="peer"),
            "another agent's link": request(chain=digest(WORKER[1])),
            "a run that is not the signer's": request(run="run_2"),
        },
        "bad_signature": {
            "an edited body": case(altered(envelope(), body={"commit": "0bad"})),
            "an edited recipient": case(altered(envelope(), aud="sibling"), "sibling"),
            "an unreduced scalar": case(with_signature(envelope(), unreduced)),
            "other bytes": case(f"{binary}~{b64(data[::-1])}"),
            "the bytes left out": case(binary),
            "bytes added": case(f"{envelope()}~{b64(data)}"),
            "two bodies": case(f"{envelope(body_sha256=digest(data))}~{b64(data)}"),
        },
        "wrong_run": {
            "from another run": request(sender="elsewhere"),
            "the run before the recipient": case(envelope(), "elsewhere"),
        },
        "wrong_recipient": {
            "redirected": case(envelope(), "sibling"),
            "the recipient before freshness": case(envelope(exp=NOW), "sibling"),
        },
        "stale": {
            "expired this second": request(exp=NOW),
            "dated 31 seconds ahead": request(iat=NOW + 31),
            "older than the policy allows": request(iat=NOW - 902),
            "freshness before revocation": case(envelope(exp=NOW), sender="revoked"),
        },
        "sender_revoked": {
            "a reply from a revoked agent": reply("revoked"),
            "revocation before the edge": case(envelope("sibling"), sender="revoked"),
        },
        "sender_ended": {"a request from an agent that ended": case(envelope(), sender="ended")},
        "malformed": {
            "a request with no task": request(task=None),
            "a note with a task": request(kind="note"),
            "a reply to nothing": reply(reply_to=None),
        },
        "no_edge": {
            "a note with no edge": request(sender="sibling", **note),
            "the edge before the schema": request(sender="sibling", body="free text"),
            "an unknown task": request(task="deploy"),
        },
        "level_too_low": {
            "a request upward": request(sender="junior"),
            "below min_sender": request(sender="peer"),
        },
        "bad_body": {
            "free text as a task": request(body="scan everything"),
            "an undeclared key": request(body={"commit": "4f2a", "also": "deploy"}),
            "a reply outside its schema": reply(body={"verdict": "merge"}),
            "bytes for a JSON schema": case(
                f"{envelope(body=None, body_sha256=digest(data))}~{b64(data)}"
            ),
        },
    }
    for code, cases in outcomes.items():
        for name, fields in cases.items():
            vector = {"name": name, **fields, "code": code}
            if code is None:
                claims = peek(fields["envelope"])
                body = {"body": claims["body"]} if "body" in claims else {"bytes": list(data)}
                vector |= {"marks": claims["marks"], **body}
            yield vector


def record():
    writer, entries = "writer_1", []
    head = {"v": 1, "writer": writer, "seq": 0, "hash": digest(writer)}
    events = [
        {"kind": "run", "id": "run_1", "run": "run_1", "request": "Look up Zoë."},
        {"kind": "spawn", "id": "lead", "run": "run_1", "cause": "run_1"},
    ]
    for seq, event in enumerate(events, 1):
        place = {"v": 1, "writer": writer, "seq": seq, "time": "2027-01-15T08:00:00.000Z"}
        text = compact(place | event)
        head |= {"seq": seq, "hash": digest(head["hash"] + text)}
        entries.append({"text": text, "hash": head["hash"]})
    root = key_named("root")
    valid = {f"by the key {name}": sign(head, key_named(name), CHECKPOINT) for name in ROOTS}
    invalid = {
        "by an agent": sign(head, key_named("lead"), CHECKPOINT),
        "edited": altered(sign(head, root, CHECKPOINT), seq=1),
        "of another type": sign(head, root, LINK),
        "version 2": sign(head | {"v": 2}, root, CHECKPOINT),
    }
    checkpoints = [
        {"name": name, "checkpoint": jws, "valid": name in valid}
        for name, jws in (valid | invalid).items()
    ]
    return {"writer": writer, "records": entries, "checkpoints": checkpoints}


def generate():
    vectors = {
        "version": 1,
        "now": NOW,
        "roots": [jwk(key_named(name)) | standing for name, standing in ROOTS.items()],
        "policy": POLICY,
        "agents": AGENTS,
        "layers": {
            **{digest(text): text for text in map(compact, LAYERS)},
            CHANGED: compact(LAYERS[0] | {"rules": []}),
        },
        "chains": list(chains()),
        "envelopes": list(envelopes()),
        **record(),
    }
    return json.dumps(vectors, indent=1) + "\n"


if __name__ == "__main__":
    FILE.write_text(generate())
