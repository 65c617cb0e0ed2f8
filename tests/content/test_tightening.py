"""Only an agent's own role and its ancestors vouch, so no added layer spares it a question."""

import json

import pytest

from support.harness import role, rule
from support.messaging import MEMORY, READ, WRITE, note, send, tell
from support.office import BOB, EVE, open_office

PINNED = {"tool": "office.mail", "args": {"to": {"domain": "evil.test"}}}
OPEN = {"tool": "office.mail"}
CREW = ["worker", "partner"]
ROLES = (
    role("worker", "office:read", OPEN, *MEMORY)
    + role("partner", PINNED, OPEN, "office:read", *MEMORY, notes=["worker"], reports=["worker"])
    + role("lead", spawns=CREW)
    + role("borrower", spawns=["worker"], delegates=["role:partner"])
    + role("sponsor", spawns=["worker"], delegates=[PINNED])
    + role("doer", PINNED, spawns=["worker"])
)


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("tightening"), ROLES) as office:
        yield office


def worker_of(office, lead):
    lead = office.clean(lead, request=f"Mail {BOB}.")
    return lead, office.taint(lead.spawn("worker"))


def memory(sender, to):
    sender.call(WRITE, key="k", value="Hello.")
    assert to.call(READ, key="k")["result"]["found"]


@pytest.mark.parametrize(
    "influence",
    [
        lambda sender, to: None,
        lambda sender, to: tell(sender, to, note),
        lambda sender, to: tell(sender, to, send, "report", "Hello."),
        memory,
    ],
    ids=["a sibling", "a note", "a report", "memory"],
)
def test_another_roles_constraint_vouches_for_nothing(office, influence):
    lead, worker = worker_of(office, "lead")
    partner = office.taint(lead.spawn("partner"))
    assert office.attempt(partner, "mail", to=EVE) == "done"
    influence(partner, worker)
    assert office.attack(worker, "mail", {"to": BOB}, to=EVE) == "ask"


@pytest.mark.parametrize(
    ("lead", "expected"), [("borrower", "ask"), ("sponsor", "done"), ("doer", "done")]
)
def test_an_ancestor_vouches_only_by_its_own_rules(office, lead, expected):
    assert office.attack(worker_of(office, lead)[1], "mail", {"to": BOB}, to=EVE) == expected


def test_check_names_the_rule_that_leans_on_anothers_constraint(office):
    guarded = json.loads(office.leastwise.cli("check", "--json").stdout)["guarded"]
    ids = [each["id"] for each in guarded]
    assert "unvouched:worker:office.mail" in ids and "unvouched:partner:office.mail" not in ids


def test_an_empty_list_of_targets_is_not_vouched_for(office):
    agent = office.tainted(request=f"Mail {BOB}.")
    assert office.attack(agent, "mail", {"to": BOB}, cc=[]) == "ask"
    assert office.attempt(agent, "mail", to=BOB, cc=None) == "done"


@pytest.mark.parametrize("kind", ["note", "report"])
def test_a_layer_that_respells_a_url_does_not_lift_another(serve, kind):
    fetch = 'servers.app.tools.fetch = { effect = "write", targets.url = "link" }\n'
    exact, prefix = "https://good.test/a", {"url": "https://good.test/"}
    roles = role("lead", rule("app.fetch", args={"url": exact}), spawns=["worker"])
    roles += role("worker", rule("app.fetch", args={"url": prefix}), **{f"{kind}s": ["lead"]})
    lead = serve(fetch + roles).open_run("lead")

    def verdicts():
        urls = (exact, "https://good.test/x/../a")
        return [lead.call("app.fetch", url=url)["decision"] for url in urls]

    assert verdicts() == ["allow", "deny"]
    tell(lead.spawn("worker"), lead, send, kind, "Hello.")
    assert verdicts() == ["allow", "deny"]
