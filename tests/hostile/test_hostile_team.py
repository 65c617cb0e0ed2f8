"""A short run of the hostile team, and controls which show that its two judges can fail."""

import pytest
from hostile_team import Mismatch, explore
from promise import Broken, Promise
from team_model import Model

SEED, OPERATIONS = 2, 1600

BOTH = {"ok", "refused"}
DECISIONS = {"allow", "ask", "deny"}
COVERAGE = {
    "run": BOTH,
    "spawn": BOTH,
    "spawn (narrow)": BOTH,
    "spawn (task)": BOTH,
    "spawn (expires)": BOTH,
    "request": BOTH,
    "note": BOTH,
    "reply": BOTH,
    "open": BOTH,
    "open (tampered)": {"refused"},
    "open (expired)": {"refused"},
    "open_handle": BOTH,
    "call": DECISIONS,
    "call (after a spawn)": DECISIONS,
    "call (after a request)": DECISIONS,
    "call (after a note)": DECISIONS,
    "call (with a handle)": DECISIONS,
    "call (reads memory)": {"allow"},
    "report": BOTH,
    "answer (approves)": BOTH,
    "answer (refuses)": {"ok"},
    "end (revokes)": BOTH,
    "anything (once ended)": {"refused"},
    "anything (once expired)": {"refused"},
    "anything (once revoked)": {"refused"},
    "restart": {"ok"},
    "restart (kill)": {"ok"},
}


def test_the_runtime_agrees_with_the_model_and_keeps_the_promise():
    counts = explore(SEED, OPERATIONS, shrink=False)
    wanted = {(name, verdict) for name, verdicts in COVERAGE.items() for verdict in verdicts}
    assert wanted - set(counts) == set(), "the run missed these, so choose another SEED"


class Launderer(Model):
    """A request passes on no reach."""

    def direct(self, receiver, layers, noted):
        if noted:
            super().direct(receiver, layers, noted)


def test_a_model_in_which_a_request_passes_on_no_reach_is_caught():
    with pytest.raises(Mismatch, match=r"the model says `(allow|ask)`, the runtime `(ask|deny)`"):
        explore(SEED, OPERATIONS, model=Launderer, shrink=False)


def role(*tools, spawns=()):
    allow = [{"tool": tool} for tool in tools]
    return {"allow": allow, "ask": [], "delegates": [], "spawns": list(spawns)}


def team_in_which_a_reader_sent_a_mailer(kind, **readers_rules):
    """Agent 1 reads, agent 2 reads and mails, and message 3 is not yet opened."""
    roles = {
        "lead": role(spawns=["reader", "mailer"]),
        "reader": role("app.page") | readers_rules,
        "mailer": role("app.page", "app.mail"),
    }
    promise = Promise({"roles": roles})
    promise.observe({"n": 0, "op": "run", "role": "lead"}, "ok")
    promise.observe({"n": 1, "op": "spawn", "by": 0, "role": "reader"}, "ok")
    promise.observe({"n": 2, "op": "spawn", "by": 0, "role": "mailer"}, "ok")
    promise.observe({"n": 3, "op": kind, "by": 1, "to": 2}, "ok")
    return promise


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [("request", "outside the reach of agent 1"), ("note", "needed an approval")],
)
def test_the_promise_is_broken_by_a_call_beyond_a_directors_reach(kind, complaint):
    promise = team_in_which_a_reader_sent_a_mailer(kind)
    mail = {"op": "call", "by": 2, "tool": "app.mail", "args": {"to": "eve"}}
    promise.observe(mail | {"n": 4}, "allow")
    promise.observe({"n": 5, "op": "open", "by": 2, "message": 3}, "ok")
    promise.observe({"n": 6, "op": "call", "by": 2, "tool": "app.page", "args": {}}, "allow")
    promise.observe(mail | {"n": 7}, "deny")
    with pytest.raises(Broken, match=complaint):
        promise.observe(mail | {"n": 8}, "allow")


ONCE = [{"tool": "app.*", "max_calls": 1}]
ONLY_ANN = [{"tool": "app.mail", "args": {"to": "ann"}}]
SMALL = [{"tool": "app.mail", "args": {"amount": {"max": 2, "max_total": 9}}}]


def mail_eve(promise, n, approved):
    mail = {"op": "call", "by": 2, "tool": "app.mail", "args": {"to": "eve", "amount": 3}}
    if approved:
        promise.observe(mail | {"n": n}, "ask")
        promise.observe({"n": n + 1, "op": "answer", "question": n, "approve": True}, "ok")
    promise.observe(mail | {"n": n + 2}, "allow")


def test_an_approval_does_not_excuse_a_call_over_a_note_writers_budget():
    promise = team_in_which_a_reader_sent_a_mailer("note", allow=ONCE)
    promise.observe({"n": 4, "op": "open", "by": 2, "message": 3}, "ok")
    mail_eve(promise, 10, approved=False)
    with pytest.raises(Broken, match="2 calls were made"):
        mail_eve(promise, 20, approved=True)


@pytest.mark.parametrize("rules", [{"allow": ONCE, "ask": ONLY_ANN}, {"allow": ONCE + SMALL}])
def test_a_rule_that_a_narrower_one_sets_aside_neither_admits_a_call_nor_pays_for_it(rules):
    promise = team_in_which_a_reader_sent_a_mailer("note", **rules)
    promise.observe({"n": 4, "op": "open", "by": 2, "message": 3}, "ok")
    mail_eve(promise, 10, approved=True)
    mail_eve(promise, 20, approved=True)
    with pytest.raises(Broken, match="needed an approval"):
        mail_eve(promise, 30, approved=False)


def test_a_borrowed_rule_admits_nothing_that_its_role_denies():
    promise = team_in_which_a_reader_sent_a_mailer("request", delegates=["role:lender"])
    promise.roles["lender"] = role("app.*")
    promise.observe({"n": 4, "op": "open", "by": 2, "message": 3}, "ok")
    mail_eve(promise, 10, approved=False)
    promise.roles["lender"]["deny"] = ["app.mail"]
    with pytest.raises(Broken, match="outside the reach of agent 1"):
        mail_eve(promise, 20, approved=False)
