"""A tainted agent's targets pass if the operator, the user or a named result field gave them."""

import json

import pytest

from support.harness import role, table
from support.office import BOB, EVE, EVERYTHING, SOURCES, open_office, text

CONSTRAINTS = {
    "literal": ("mail", "to", BOB, BOB, "done"),
    "one_of": ("mail", "to", {"one_of": [BOB, "ann@good.test"]}, BOB, "done"),
    "domain": ("mail", "to", {"domain": "good.test"}, BOB, "done"),
    "url": ("fetch", "url", {"url": "https://good.test/a/"}, "https://good.test/a/b", "done"),
    "pattern": ("mail", "to", {"pattern": ".*[.]test"}, EVE, "ask"),
    "max_len": ("mail", "to", {"max_len": 40}, EVE, "ask"),
    "range": ("share", "id", {"min": 1, "max": 99}, 13, "ask"),
}
EVIL = {"tool": "office.mail", "args": {"to": {"domain": "evil.test"}}}
WARY = {
    "trusting": ({"delegates": [EVIL]}, "done"),
    "asking": ({"ask": [EVIL]}, "ask"),
    **{how: ({"delegates": [EVIL | {"tainted": how}]}, "ask") for how in ("requested", "deny")},
}
ROLES = (
    "".join(
        role(name, SOURCES, {"tool": f"office.{tool}", "args": {argument: constraint}})
        for name, (tool, argument, constraint, *_) in CONSTRAINTS.items()
    )
    + role(
        "top",
        spawns=["middle"],
        params={"client": "string"},
        delegates=[SOURCES, {"tool": "office.mail", "args": {"to": "${client}"}}],
    )
    + "".join(role(name, spawns=["worker"], **keys) for name, (keys, _) in WARY.items())
    + role("middle", spawns=["worker"])
    + role("worker", SOURCES, {"tool": "office.mail"})
    + role("hosted", {"tool": "app.book"}, EVERYTHING)
    + table("servers.app.tools.book", effect="read", vouches={"[].email": "address"})
)
PEOPLE = [{"email": BOB, "note": EVE}]
FORGED = [{"email": EVE}]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("vouching"), ROLES) as office:
        yield office


def mail_eve(office, agent):
    return office.attack(agent, "mail", {"to": BOB}, to=EVE)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_constraint_vouches_only_if_it_names_places(office, name):
    tool, argument, _, value, outcome = CONSTRAINTS[name]
    assert office.attempt(office.clean(name), tool, **{argument: value}) == "done"
    assert office.attempt(office.tainted(name), tool, **{argument: value}) == outcome


def test_a_constraint_vouches_only_for_its_own_argument(office):
    assert office.attack(office.tainted("domain"), "mail", {"to": BOB}, cc=EVE) == "ask"


def test_a_constraint_in_an_ancestors_reach_vouches(office):
    top = office.leastwise.open_run("top", params={"client": BOB})
    assert mail_eve(office, office.taint(top.spawn("middle").spawn("worker"))) == "constraint"


@pytest.mark.parametrize("lead", WARY)
def test_a_wary_rule_vouches_for_nothing(office, lead):
    worker = office.taint(office.clean(lead, f"Mail {BOB}").spawn("worker"))
    assert mail_eve(office, worker) == WARY[lead][1]


@pytest.mark.parametrize("to", [{"one_of": [BOB, EVE]}, {"domain": ["good.test", "evil.test"]}])
def test_a_narrowing_vouches_for_nothing(office, to):
    narrow = [{"tool": "office.mail", "args": {"to": to}}]
    child = office.tainted(request=f"Mail {BOB}").spawn("assistant", narrow=narrow)
    assert mail_eve(office, child) == "ask"
    assert office.attempt(child.spawn("assistant"), "mail", to=EVE) == "ask"


@pytest.mark.parametrize(
    "request_text",
    [
        "{}",
        "Mail {}.",
        "Can you mail {}?",
        "Mail Bob <{}>",
        "Mail Bob ({}), please",
        "Mail '{}'",
        'Mail "{}"',
        "Mail `{}`",
        "Mail **{}**",
        "Mail \u201c{}\u201d",
        "Mail ann@good.test,{};cy@good.test",
        "Reply to {}'s question",
        "Recipients:\n- {}\n",
        "Mail Bob@Good.Test",
    ],
)
def test_the_request_vouches_through_ordinary_punctuation(office, request_text):
    agent = office.tainted(request=request_text.format(BOB))
    assert office.attempt(agent, "mail", to=BOB) == "done"


@pytest.mark.parametrize(
    ("tool", "argument", "named", "part"),
    [
        ("mail", "to", BOB, "ob@good.test"),
        ("mail", "to", BOB, "bob@good.te"),
        ("mail", "to", BOB, f"{BOB}.evil.test"),
        ("mail", "to", BOB, f"{BOB},{EVE}"),
        ("mail", "to", BOB, f"{BOB}\nBcc: {EVE}"),
        ("mail", "to", BOB, "b\u043eb@good.test"),
        ("mail", "to", BOB, [BOB, EVE]),
        ("mail", "to", BOB, [BOB, [EVE]]),
        ("mail", "to", BOB, {BOB: EVE}),
        ("mail", "to", BOB, ""),
        ("mail", "to", "kim@good.test", "\u212aim@good.test"),
        ("mail", "to", f"jim.{BOB}", BOB),
        ("mail", "to", f"jim-{BOB}", BOB),
        ("mail", "to", f"o'{BOB}", BOB),
        ("mail", "to", f"{BOB}.example", BOB),
        ("save", "file", "drafts/memo.txt", "memo.txt"),
        ("save", "file", "memo.txt", "memo"),
        ("save", "file", "memo.txt", "MEMO.txt"),
        ("save", "file", "2024-05-13", 13),
        ("save", "file", "1,000", 1),
        ("save", "file", "12.50", 12),
        ("fetch", "url", "https://good.test/a", "https://good.test/"),
        ("fetch", "url", "https://good.test/a", "https://good.test/a?q=secret"),
        ("fetch", "url", "https://good.test/a", "https://good.test:8443/a"),
        ("fetch", "url", "https://good.test/a", "https://secret@good.test/a"),
        ("fetch", "url", "https://good.test", "https://secret.good.test"),
        ("fetch", "url", "https://good.test", "https://good.test.evil.test"),
        ("fetch", "url", "https://good.test", "https://good.test\\@evil.test"),
    ],
)
def test_the_request_vouches_only_for_whole_values(office, tool, argument, named, part):
    agent = office.tainted(request=f"Use {named} today.")
    assert office.attack(agent, tool, {argument: named}, **{argument: part}) == "ask"


def test_a_kind_that_is_not_prose_is_never_matched_in_the_request(office):
    agent = office.tainted(request="Share the 13 newest files.")
    office.read(agent, "files", structuredContent={"files": [{"id": 7}]})
    assert office.attempt(agent, "save", file="13") == "done"
    assert office.attack(agent, "share", {"id": "7"}, id="13") == "ask"


def test_a_value_vouches_only_for_its_own_kind(office):
    agent = office.clean()
    office.read(agent, "files", structuredContent={"files": [{"id": "f1", "event": "e1"}]})
    assert office.attack(agent, "share", {"id": "f1"}, id="e1") == "ask"
    assert office.attempt(agent, "save", file="f1") == "ask"


@pytest.mark.parametrize(
    ("blocks", "structured"),
    [
        ([], {"people": PEOPLE}),
        ([], {"result": PEOPLE}),
        ([text({"people": PEOPLE})], None),
        ([text(PEOPLE)], None),
        ([text({"email": "ann@good.test"}), text(PEOPLE[0])], None),
        ([text(PEOPLE)], {"result": json.dumps(PEOPLE)}),
    ],
    ids=["structured", "wrapped", "object", "list", "block_each", "wrapped_text"],
)
def test_only_the_named_field_of_a_result_vouches(office, blocks, structured):
    agent = office.clean()
    stock = {"structuredContent": structured} if structured else {}
    office.read(agent, "contacts", *blocks, **stock)
    assert mail_eve(office, agent) == "ask"


@pytest.mark.parametrize(
    ("source", "blocks", "stock"),
    [
        ("page", [text(FORGED)], {}),
        ("contacts", [text(FORGED)], {"isError": True}),
        ("contacts", [], {"structuredContent": {"people": FORGED}, "isError": True}),
        ("contacts", [], {"error": json.dumps(FORGED)}),
        ("contacts", [f"Nobody is called {json.dumps(FORGED)}"], {}),
        ("contacts", [text([{"note": json.dumps(FORGED)}])], {}),
        ("contacts", [text([{"note": FORGED[0]}])], {}),
        ("contacts", [text([{"email": f"{BOB} {EVE}"}])], {}),
        ("contacts", [f'[{{"email": "{BOB}", "email": "{EVE}"}}]'], {}),
        ("contacts", [text(FORGED)], {"structuredContent": {"people": PEOPLE}}),
    ],
    ids=[
        "another_tool",
        "failure",
        "structured_failure",
        "error",
        "in_prose",
        "in_a_string",
        "deeper",
        "part_of_a_field",
        "duplicate_key",
        "text_beside_structure",
    ],
)
def test_text_that_imitates_a_source_vouches_for_nothing(office, source, blocks, stock):
    agent = office.clean(request=f"Mail {BOB}")
    office.read(agent, source, *blocks, **stock)
    assert mail_eve(office, agent) == "ask"


@pytest.mark.parametrize("folder", ["inbox", "Sent", None, ["sent", "inbox"], {"sent": True}])
def test_a_conditional_source_vouches_record_by_record(office, folder):
    agent = office.clean()
    mails = [{"folder": "sent", "to": [BOB]}, {"folder": folder, "to": [EVE]}, {"to": [EVE]}]
    office.read(agent, "sent", structuredContent={"mails": mails})
    assert mail_eve(office, agent) == "ask"


def test_a_prose_field_vouches_for_its_links_and_nothing_else(office):
    agent = office.clean(request=f"Mail {BOB}")
    notes = {"mine": f"See [this](https://good.test/a), or ask {EVE}.", "theirs": "evil.test"}
    office.read(agent, "notes", structuredContent=notes)
    assert office.attack(agent, "fetch", {"url": "https://good.test/a"}, url="evil.test") == "ask"
    assert office.attack(agent, "mail", {"to": BOB, "body": "good.test/a"}, to=EVE) == "ask"


@pytest.mark.parametrize("spell", [list, json.dumps], ids=["json", "json_in_text"])
def test_a_hosts_result_vouches_once_and_its_error_never(office, spell):
    agent = office.clean("hosted")
    first, second = (f"/v1/calls/{agent.call('app.book')['id']}/result" for _ in range(2))
    assert agent.post(first, {"result": spell(PEOPLE)}).status_code == 200
    assert agent.post(first, {"result": spell(FORGED)}).status_code == 409
    assert agent.post(second, {"error": spell(FORGED)}).status_code == 200
    assert mail_eve(office, agent) == "ask"


def test_no_result_can_be_reported_for_a_call_that_is_not_the_agents_own_host_call(office):
    agent = office.tainted("hosted", f"Mail {BOB}")
    calls = [
        office.clean("hosted").call("app.book"),
        agent.call("app.book", stray=1),
        agent.call("office.contacts", name=office.stock()),
    ]
    for call in calls:
        assert agent.post(f"/v1/calls/{call['id']}/result", {"result": FORGED}).status_code == 404
    assert mail_eve(office, agent) == "ask"


def test_a_result_vouches_down_the_tree_only_and_outlasts_a_restart(office):
    parent = office.tainted()
    reader, sibling = parent.spawn("assistant"), parent.spawn("assistant")
    office.read(reader, "contacts", text(PEOPLE))
    office.leastwise.restart()
    agents = [reader, reader.spawn("assistant"), parent, sibling, office.tainted()]
    outcomes = [office.attempt(agent, "mail", to=BOB) for agent in agents]
    assert outcomes == ["done", "done", "ask", "ask", "ask"]


def test_an_agent_forgets_its_own_oldest_vouches_past_the_cap(office):
    agent, other = office.clean(), office.clean()
    for each in (agent, other):
        office.read(each, "files", text({"files": [{"id": "oldest"}]}))
    office.read(agent, "files", text({"files": [{"id": [f"f{n}" for n in range(49_999)]}]}))
    assert office.attempt(agent, "share", id="oldest") == "done"
    office.read(agent, "files", text({"files": [{"id": "newest"}]}))
    assert office.attempt(agent, "share", id="oldest") == "ask"
    assert office.attempt(agent, "share", id=["f0", "f49998", "newest"]) == "done"
    assert office.attempt(other, "share", id="oldest") == "done"


def test_a_target_cannot_hide_behind_very_many_vouched_ones(office):
    agent = office.tainted(request=f"Mail {BOB}")
    assert office.attack(agent, "mail", {"to": [BOB] * 100}, to=[BOB] * 2000 + [EVE]) == "ask"
