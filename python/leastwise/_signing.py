"""Signing what the runtime draws up for an agent that has its own key.

Whoever can choose what a key signs has that key. So each draft is read first, and is signed only if
it is the link or the envelope that was asked for. Layers, marks and times are the runtime's to say.
"""

import base64
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._errors import Error, SignatureNeeded
from ._key import Key, digest, jwk_of, unb64
from ._values import encode

if TYPE_CHECKING:
    from ._agent import Agent

LINK, ENVELOPE = "leastwise-link+jwt", "leastwise-envelope+jwt"
# A link, an envelope, and either again for each mark or layer that the agent takes on meanwhile.
MAX_PASSES = 8

Claims = dict[str, Any]


def exchange(agent: "Agent", key: Key, asked: Claims, ask: Callable[[Claims], Any]) -> Any:
    """Makes a spawn or sends a message. Nothing takes effect before the last pass."""
    asked = json.loads(encode(asked))
    drafts: dict[str, Claims] = {}
    signed: dict[str, str] = {}
    extra: Claims = {}
    for _ in range(MAX_PASSES):
        try:
            return ask(asked | extra)
        except SignatureNeeded as needed:
            unsigned, draft = needed.sign, needed.draft
        try:
            kind, claims = _read(unsigned, key)
            wrong = _differences(agent, asked, drafts, kind, claims)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            wrong = ["form"]
        if wrong:
            why = (
                ": the runtime redacts any secret in a body, so leave secrets out"
                if wrong == ["body"]
                else ""
            )
            reason = (
                f"what the runtime asked this agent to sign differs in its {wrong[0]} from what "
                f"the agent sent, so it wasn't signed{why}"
            )
            raise Error("bad_draft", reason)
        drafts[kind], signed[kind] = claims, key._sign(unsigned)
        extra = {"draft": draft, "signed": list(signed.values())}
    raise Error("bad_draft", "the runtime keeps asking for another signature")


def _read(unsigned: str, key: Key) -> tuple[str, Claims]:
    header, claims = (
        json.loads(unb64(part).decode(), object_pairs_hook=_without_repeats)
        for part in unsigned.split(".")
    )
    kind = header["typ"]
    if kind not in (LINK, ENVELOPE) or header != {"alg": "EdDSA", "typ": kind, "kid": key.id}:
        raise ValueError("another header")
    return kind, claims


def _without_repeats(members: list[tuple[str, Any]]) -> Claims:
    if len(found := dict(members)) < len(members):
        raise ValueError("a repeated key")
    return found


def _differences(
    agent: "Agent", asked: Claims, drafts: dict[str, Claims], kind: str, claims: Claims
) -> list[str]:
    wanted: Claims = {"v": 1, "iss": agent.id, "run": agent.run}
    wanted |= _link(asked) if kind == LINK else _envelope(asked, drafts.get(LINK))
    # One request makes one child and one message, however often it is drawn up.
    name = "sub" if kind == LINK else "jti"
    wanted[name] = drafts.get(kind, claims)[name]
    wrong = [name for name, value in wanted.items() if not _same(claims.get(name), value)]
    if kind == LINK and "narrow" in asked:
        layers = [added["layer"] for added in claims["layers"].get("added", ())]
        if not any((each["source"], each["role"]) == ("narrow", agent.role) for each in layers):
            wrong.append("narrowing")
    return wrong


def _link(asked: Claims) -> Claims:
    if "role" in asked:
        holder = {"cnf": {"jwk": jwk_of(asked["key"]["x"])}} if "key" in asked else {}
        own_key = True if holder else None
        return {"role": asked["role"], "task": asked.get("task"), "own_key": own_key, **holder}
    if asked["kind"] != "request":
        raise ValueError("only a request starts an agent")
    # A service's key is in the policy.
    return {"role": asked["to"], "task": asked["task"]}


def _envelope(asked: Claims, link: Claims | None) -> Claims:
    if "role" in asked:
        if link is None:
            raise ValueError("a message for no child")
        asked = {"kind": "request", "task": asked["task"], "body": asked.get("body", {})}
    wanted = {"kind": asked["kind"], "reply_to": asked.get("reply_to")}
    # A reply's recipient and task are those of the request that it names.
    if asked["kind"] != "reply":
        wanted |= {"aud": link["sub"] if link else asked["to"], "task": asked.get("task")}
    if "encoding" in asked:
        return wanted | {"body": None, "body_sha256": digest(base64.b64decode(asked["body"]))}
    return wanted | {"body": asked["body"], "body_sha256": None}


def _same(one: Any, other: Any) -> bool:
    """Equality of JSON values, where `True` is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)
