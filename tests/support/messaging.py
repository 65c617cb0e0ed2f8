"""Roles that talk to each other in an office, and the words for their messages."""

import base64
import json

from support.harness import role, rule, table
from support.host_tools import problem
from support.office import EVE, EVERYTHING, open_office

STRING = {"type": "string"}
BYTES = {"type": "string", "contentEncoding": "base64"}
COMMIT = {"commit": "abc"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


TASKS = {
    "scan": {
        "inputs": fields("commit", commit=STRING, text=STRING, where=fields(file=STRING)),
        "reply": fields(
            verdict={"enum": ["pass", "fail"]},
            urgent={"type": "boolean"},
            notes=STRING,
            summary=STRING,
            score={"type": "number"},
        ),
    },
    "upload": {"inputs": BYTES, "reply": BYTES},
    "muse": {"inputs": {"type": "object", "additionalProperties": True}},
}
READ, WRITE = MEMORY = ("leastwise.memory_read", "leastwise.memory_write")
BASICS = ("office:read", "office.save", *MEMORY)
TO_MAILER = {"requests": {"mailer": ["scan"]}, "notes": ["mailer"]}
# Workers' rules hold when they are tainted, so that only a sender's reach can stop a call.
WORKERS = {
    "reader": role(
        "reader",
        *BASICS,
        requests={to: ["scan"] for to in ("mailer", "foreman")},
        notes=["mailer", "foreman", "lead"],
    ),
    "mailer": role("mailer", *BASICS, "office.mail"),
    "foreman": role("foreman", *BASICS, spawns=["mailer"], **TO_MAILER),
    "herald": role("herald", *BASICS, delegates=["office.mail"], **TO_MAILER),
    "censor": role("censor", *BASICS, deny=["office.mail"], **TO_MAILER),
    "picky": role("picky", *BASICS, min_sender="orchestrator"),
    "scribe": role("scribe", rule(READ), rule(WRITE, args={"key": {"pattern": "draft/.*"}})),
    "blind": role("blind", rule(READ, deliver="handle"), "office.mail"),
}
LEAD = role(
    "lead",
    EVERYTHING,
    *MEMORY,
    level="orchestrator",
    spawns=list(WORKERS),
    requests={"reader": list(TASKS), "mailer": list(TASKS), "picky": ["scan"], "foreman": ["scan"]},
    notes=["reader", "mailer", "picky"],
)
POLICY = LEAD + "".join(WORKERS.values())
POLICY += "".join(table(f"tasks.{name}", **schemas) for name, schemas in TASKS.items())


def open_team(folder, settings=""):
    return open_office(folder, POLICY, settings)


def try_send(sender, to, kind, body, **more):
    return sender.post("/v1/messages", {"to": to.id, "kind": kind, "body": body, **more})


def send(sender, to, kind, body, **more):
    """The message's `id` and `envelope`."""
    response = try_send(sender, to, kind, body, **more)
    assert response.status_code == 201, response.text
    return response.json()


def request(sender, to, body=COMMIT, task="scan", **more):
    return send(sender, to, "request", body, task=task, **more)


def note(sender, to, body="Hello.", **more):
    return send(sender, to, "note", body, **more)


def reply(sender, to, body, **more):
    return send(sender, to, "reply", body, **more)


def try_open(receiver, letter):
    return receiver.post("/v1/messages/open", {"envelope": letter["envelope"]})


def opened(receiver, letter):
    response = try_open(receiver, letter)
    assert response.status_code == 200, response.text
    return response.json()


def tell(sender, to, how=request, *body, **more):
    """Sends a message, and has its recipient open it."""
    return opened(to, how(sender, to, *body, **more))


def code(response):
    return problem(response)[1]


def inbox(agent, **params):
    response = agent.get("/v1/inbox", params=params)
    assert response.status_code == 200, response.text
    return response.json()["messages"]


def described(agent):
    return agent.leastwise.host.get(f"/v1/agents/{agent.id}").json()


def marks(agent):
    description = described(agent)
    return {mark for mark in ("tainted", "private") if description[mark]}


def behind(agent, handle):
    """Opens a handle, and returns its labelled text."""
    response = agent.post("/v1/handles/open", {"handle": handle})
    assert response.status_code == 200, response.text
    return response.json()["text"]


def mail(office, agent):
    """What comes of mail to an address that nothing vouches for."""
    return office.attempt(agent, "mail", to=EVE)


def causes(office, record):
    """The records from this one back to the run."""
    return office.leastwise.host.get(f"/v1/trace/{record}").json()["causes"]


def unpack(part):
    """The JSON in one part of a JWS."""
    return json.loads(base64.urlsafe_b64decode(part + "=="))


def pack(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
