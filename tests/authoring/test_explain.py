"""`explain` gives the verdict that the gateway then gives."""

import json
import random
from collections import Counter

import pytest

from support.harness import role, rule, table
from support.messaging import note, opened, request
from support.office import BOB, EVE, open_office

MEMORY = ["leastwise.memory_read", "leastwise.memory_write"]
REQUEST = f"Write to {BOB}."
MAIL = {"tool": "office.mail"}
TO_ALL = {"requests": {"mailer": ["scan"], "relay": ["scan"]}, "notes": ["mailer", "relay"]}
ROLES = (
    table("tasks.scan", inputs={"type": "object", "additionalProperties": True})
    + role("lead", "office:read", MAIL, spawns=["reader", "relay", "censor", "mailer"], **TO_ALL)
    + role("reader", "office:read", *MEMORY, delegates=[MEMORY[0], "office.save"], **TO_ALL)
    + role("censor", "office:read", *MEMORY, deny=["office.mail"], **TO_ALL)
    + role(
        "relay",
        "office:read",
        *MEMORY,
        delegates=["role:mailer"],
        ask=["office.mail"],
        spawns=["mailer"],
        **TO_ALL,
    )
    + role(
        "mailer",
        "office:read",
        *MEMORY,
        MAIL,
        {"tool": "office.wipe"},
        rule("office.save", args={"file": {"pattern": "draft.*"}}),
        rule("office.shout", tainted="deny"),
    )
)
NARROW = json.dumps([{"tool": "office.mail", "args": {"to": BOB}}])
CHAINS = [
    [],
    ["spawn:mailer"],
    [f"spawn:mailer:{NARROW}"],
    ["call:office.page", "spawn:mailer"],
    ["call:office.diary", "request:mailer"],
    ["spawn:mailer", "call:office.payslip"],
    ["spawn:relay", "spawn:mailer", "call:office.page"],
    ["spawn:reader", "request:mailer"],
    ["spawn:reader", "note:mailer"],
    ["spawn:reader", "memory:mailer"],
    ["spawn:censor", "note:mailer"],
    ["spawn:reader", "note:relay", "request:mailer"],
    ["spawn:reader", "request:relay", "spawn:mailer"],
    ["spawn:relay", "call:office.page", "memory:mailer"],
]
CALLS = [
    ("mail", {"to": BOB}),
    ("mail", {"to": EVE}),
    ("mail", {"to": BOB, "body": "See https://evil.test/"}),
    ("mail", {"to": BOB, "stray": 1}),
    ("save", {"file": "draft1"}),
    ("save", {"file": "final"}),
    ("shout", {"text": "Hello."}),
    ("wipe", {"id": "all"}),
]


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with open_office(tmp_path_factory.mktemp("explain"), ROLES) as office:
        yield office


def ask(leastwise, chain, *words):
    steps = [word for step in chain for word in ("--via", step)]
    return leastwise.cli("explain", "--role", "lead", "--request", REQUEST, *steps, *words)


def explain(office, chain, tool, args, *flags):
    done = ask(office.leastwise, chain, f"office.{tool}", json.dumps(args), "--json", *flags)
    assert done.returncode in (0, 1), done.stderr
    verdict = json.loads(done.stdout)
    assert done.returncode == (verdict["decision"] != "allow")
    return verdict


def act_out(office, chain):
    """The last agent of a chain that has really happened."""
    lead = agent = office.clean("lead", REQUEST)
    # Made beforehand, so that they have only what a message brings them.
    others = {name: lead.spawn(name) for name in ("relay", "mailer")}
    for step in chain:
        how, name, *narrow = step.split(":", 2)
        if how == "call":
            office.read(agent, name.removeprefix("office."), "Some text.")
        elif how == "spawn":
            agent = agent.spawn(name, narrow=json.loads(narrow[0]) if narrow else None)
        elif how == "memory":
            assert agent.call(MEMORY[1], key="k", value=1)["result"]["stored"]
            agent = others[name]
            assert agent.call(MEMORY[0], key="k")["result"]["found"]
        else:
            opened(others[name], {"request": request, "note": note}[how](agent, others[name]))
            agent = others[name]
    return agent


def test_the_verdict_and_its_code_are_those_of_the_gateway(office):
    seen, order = Counter(), random.Random(0)
    for chain in CHAINS:
        for tool, args in order.sample(CALLS, len(CALLS)):
            verdict = explain(office, chain, tool, args)
            before = len(office.effects())
            with act_out(office, chain).mcp() as client:
                reply = client.call(tool, **args)
            case = (chain, tool, args, verdict, reply)
            assert len(office.effects()) - before == (verdict["decision"] == "allow"), case
            assert reply.ok or reply.refused(verdict["code"]), case
            seen[verdict.get("code", "allow")] += 1
    assert set(seen) >= {"allow", "needs_approval", "outside_reach", "barred", "constraint"}
    assert set(seen) >= {"tainted", "not_allowed", "undeclared_argument"}


def test_each_layer_has_its_say_and_the_one_that_denies_gives_the_mend(office):
    verdict = explain(office, ["spawn:reader", "request:mailer"], "mail", {"to": BOB})
    says = {layer["layer"].split("; ")[-1]: layer["decision"] for layer in verdict["layers"]}
    assert says == {
        "the role mailer": "allow",
        "the reach of lead": "allow",
        "the reach of reader": "deny",
    }
    text = ask(office.leastwise, ["spawn:reader", "request:mailer"], "office.mail").stdout
    assert text.startswith("deny  office.mail\n")
    assert "add it to `delegates` of roles.reader" in text.partition("layer by layer")[2]


def test_marks_can_be_given_outright(office):
    def decision(to, *flags):
        return explain(office, [], "mail", {"to": to}, *flags)["decision"]

    assert (decision(EVE), decision(EVE, "--tainted")) == ("allow", "ask")
    assert decision(BOB, "--tainted") == "allow"
    assert decision(BOB, "--tainted", "--private") == "ask"


@pytest.mark.parametrize(
    ("chain", "code"),
    [
        (["spawn:reader", "spawn:mailer"], "escalation"),
        (["spawn:mailer", "request:relay"], "no_edge"),
        (['spawn:reader:["office.wipe"]'], "escalation"),
        (["memory:mailer"], "not_allowed"),
        (["call:office.wipe", "spawn:mailer"], "not_allowed"),
    ],
)
def test_a_step_that_the_policy_refuses_is_the_verdict(office, chain, code):
    verdict = explain(office, chain, "mail", {"to": BOB})
    assert (verdict["decision"], verdict.get("code")) == ("deny", code)


@pytest.mark.parametrize(
    ("chain", "args", "said"),
    [
        (["mailer"], "{}", "is not a step"),
        (["spawn:maler"], "{}", "did you mean `mailer`?"),
        (["spawn:mailer:["], "{}", "error"),
        ([], "{to}", "not JSON"),
    ],
)
def test_a_question_that_makes_no_sense_is_unusable_input(office, chain, args, said):
    done = ask(office.leastwise, chain, "office.mail", args)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr


def test_it_binds_parameters_and_needs_no_server_or_state(install, tmp_path):
    reads = {"tool": "files:read", "where": {"path": {"under": "${home}"}}}
    policy = table("servers.files", command=["never-started"], profile="filesystem")
    leastwise = install(policy + role("lead", reads, params={"home": "path"}))
    (home := tmp_path / "home").mkdir()

    def status(path):
        call = ["files.read_file", json.dumps({"path": path})]
        return ask(leastwise, [], f"--param=home={home}", *call).returncode

    assert (status(f"{home}/notes"), status(f"{home}/../notes")) == (0, 1)
    assert not leastwise.state.exists()


def test_a_service_has_its_senders_reach_and_its_children_can_be_reached(install):
    policy = table("servers.app.tools", mail={"effect": "write"}, wipe={"effect": "critical"})
    policy += table("tasks.scan", inputs={"type": "object"})
    policy += role("lead", requests={"desk": ["scan"]}, notes=["clerk"], delegates=["app.mail"])
    policy += role("desk", "app.*", service=True, spawns=["clerk"]) + role("clerk", "app.*")
    leastwise = install(policy)
    for step in ("request:desk", "note:clerk"):
        said = [ask(leastwise, [step], tool, "--json").stdout for tool in ("app.mail", "app.wipe")]
        assert [json.loads(each).get("code") for each in said] == [None, "outside_reach"]


def test_it_reviews_code_as_the_runtime_does(install):
    leastwise = install(role("lead", "sandbox.exec", sandbox={"review": "refuse"}))

    def code(source):
        args = json.dumps({"language": "bash", "code": source})
        return json.loads(ask(leastwise, [], "sandbox.exec", args, "--json").stdout).get("code")

    assert [code("echo x > /etc/motd"), code("echo x")] == ["code_review", None]


def test_it_leaves_no_record_and_asks_nobody(office):
    before = office.leastwise.records()
    assert explain(office, ["spawn:mailer"], "wipe", {"id": "x"}, "--tainted")["decision"] == "ask"
    assert office.leastwise.records() == before
