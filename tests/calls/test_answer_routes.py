"""The API's routes for remembered answers and picked values."""

import json

import pytest

from support.harness import Leastwise, role, table
from support.host_tools import APP, outcome, problem
from support.processes import beside, through

BOB, CAROL, EVE = "bob@good.test", "carol@good.test", "eve@evil.test"
MAIL = {"tool": "app.mail", "vouch": "role:finder"}
FIND = table("servers.app.tools.find", effect="read", vouches={"email": "address"})
TOOLS = [MAIL, {"tool": "app.save"}, {"tool": "app.pay"}]
POLICY = APP + FIND + role("lead", *TOOLS, spawns=["finder"])
POLICY += role("finder", "app.find", reports=["lead"], delegates=["app.mail"])


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("answers") / "leastwise", POLICY) as leastwise:
        yield leastwise.start()


def tainted(leastwise, **opening):
    lead = leastwise.open_run("lead", **opening)
    assert lead.post("/v1/external", {"source": "web", "content": "A page"}).is_success
    return lead


def mail(agent, to=BOB, body="Another text"):
    return outcome(agent, "app.mail", to=to, body=body)


def asks(agent, to=BOB, body="Hello"):
    return agent.call("app.mail", to=to, body=body)["approval"]


def approve(leastwise, id, remember):
    return leastwise.approver.post(f"/v1/approvals/{id}", {"approve": True, "remember": remember})


def waiting(leastwise, agent):
    questions = leastwise.approver.get("/v1/approvals").json()["approvals"]
    return {question["id"] for question in questions if question["run"] == agent.run}


def answers(leastwise, **query):
    return leastwise.approver.get("/v1/answers", params=query).json()["answers"]


def test_a_yes_for_the_run_covers_its_value_and_the_questions_that_wait_for_it(leastwise):
    lead = tainted(leastwise)
    first, same, other = asks(lead), asks(lead, body="Again"), asks(lead, EVE)
    given = approve(leastwise, first, "run").json()
    assert given == {"id": first, "status": "approved", "covered": [same]}
    assert waiting(leastwise, lead) == {other}
    assert [mail(lead), mail(lead, EVE), mail(tainted(leastwise))] == ["allow", "ask", "ask"]


def test_always_holds_for_one_user_until_it_is_forgotten(leastwise):
    id = asks(tainted(leastwise, user="ada & co"))
    assert approve(leastwise, id, "always").json() == {"id": id, "status": "approved"}
    [answer] = answers(leastwise, user="ada & co")
    assert (answer["id"], answer["remember"], answer["role"]) == (id, "always", "lead")
    target = {"tool": "app.mail", "kind": "address", "value": BOB, "within": {}}
    assert answer["covers"] == [{"target": target}]
    assert answer in answers(leastwise) and answers(leastwise, user="ada") == []
    later = tainted(leastwise, user="ada & co")
    others = [tainted(leastwise, user="ada"), tainted(leastwise)]
    assert [mail(agent) for agent in (later, *others)] == ["allow", "ask", "ask"]

    assert leastwise.approver.delete(f"/v1/answers/{id}").status_code == 204
    assert (mail(later), answers(leastwise, user="ada & co")) == ("ask", [])
    assert problem(leastwise.approver.delete(f"/v1/answers/{id}")) == (404, "not_found")


def test_an_answer_that_cannot_be_remembered_leaves_the_question_open(leastwise, tmp_path):
    lead = tainted(leastwise)
    plain, critical = asks(lead), lead.call("app.pay")["approval"]
    runnable = lead.call("app.save", file=str(tmp_path / ".bashrc"), text="")["approval"]
    for id, remember in [(critical, "run"), (critical, "always"), (runnable, "always")]:
        assert problem(approve(leastwise, id, remember)) == (422, "not_rememberable")
    for body in [{"approve": False, "remember": "run"}, {"approve": True, "remember": "ever"}]:
        assert problem(leastwise.approver.post(f"/v1/approvals/{plain}", body))[0] == 400
    assert waiting(leastwise, lead) == {plain, critical, runnable}
    assert approve(leastwise, runnable, "run").is_success


def test_several_questions_are_answered_whole_or_not_at_all(leastwise):
    def together(*ids, **choice):
        return leastwise.approver.post("/v1/approvals", {"ids": ids, "approve": True, **choice})

    lead = tainted(leastwise)
    bob, carol, eve = (asks(lead, to) for to in (BOB, CAROL, EVE))
    critical = lead.call("app.pay")["approval"]
    assert problem(together(bob, "ap_absent")) == (404, "not_found")
    assert problem(together(bob, critical, remember="run")) == (422, "not_rememberable")
    assert problem(together()) == problem(together(*[bob] * 101)) == (400, "malformed")
    assert waiting(leastwise, lead) == {bob, carol, eve, critical}

    assert together(bob, carol, remember="run").json() == {
        "ids": [bob, carol],
        "status": "approved",
    }
    assert problem(together(bob, eve)) == (409, "conflict")
    assert together(eve, critical, approve=False).json()["status"] == "refused"
    tried = [mail(lead), mail(lead, CAROL), mail(lead, EVE, "Hello")]
    assert tried == ["allow", "allow", "approval_refused"]


def test_a_picked_value_is_vouched_for_in_its_run_alone(leastwise):
    def vouch(run, kind, value):
        body = {"values": [{"kind": kind, "value": value}]}
        return leastwise.host.post(f"/v1/runs/{run}/vouch", body)

    lead = tainted(leastwise)
    record = vouch(lead.run, "address", BOB).json()["id"]
    assert [mail(lead), mail(lead, EVE), mail(tainted(leastwise))] == ["allow", "ask", "ask"]
    records = map(json.loads, leastwise.cli("export").stdout.splitlines())
    [picked] = [each for each in records if each["id"] == record]
    assert (picked["kind"], picked["values"]) == ("vouch", [{"kind": "address", "value": BOB}])
    for kind, value in [("adress", EVE), ("address", [EVE]), ("address", "")]:
        assert problem(vouch(lead.run, kind, value)) == (400, "malformed")
    assert problem(vouch("run_absent", "address", EVE)) == (404, "not_found")


def test_a_teammates_result_vouches_once_its_report_is_opened(leastwise):
    lead = tainted(leastwise)
    finder = lead.spawn("finder")
    finder.post(f"/v1/calls/{finder.call('app.find')['id']}/result", {"result": {"email": BOB}})
    assert mail(lead, body="Before") == "ask"
    sent = finder.post("/v1/messages", {"kind": "report", "to": lead.id, "body": "Found"}).json()
    assert lead.post("/v1/messages/open", {"envelope": sent["envelope"]}).is_success
    assert [mail(lead), mail(lead, EVE)] == ["allow", "ask"]


def test_each_route_takes_only_its_own_kind_of_credential(leastwise):
    lead = tainted(leastwise)
    kept, id = asks(lead, CAROL), asks(lead)
    assert approve(leastwise, kept, "run").is_success
    yes = {"approve": True, "remember": "run"}
    for caller in (lead, leastwise.host):
        for response in [
            caller.post(f"/v1/approvals/{id}", yes),
            caller.post("/v1/approvals", {"ids": [id], **yes}),
            caller.get("/v1/answers"),
            caller.delete(f"/v1/answers/{kept}"),
        ]:
            assert problem(response) == (403, "forbidden")
    for caller in (lead, leastwise.approver):
        picks = {"values": [{"kind": "address", "value": BOB}]}
        assert problem(caller.post(f"/v1/runs/{lead.run}/vouch", picks)) == (403, "forbidden")
    assert [mail(lead), mail(lead, CAROL)] == ["ask", "allow"]


def test_an_answer_holds_on_another_process_after_a_crash_and_an_archive(serve, cleanup):
    leastwise = serve(POLICY)
    other, first = beside(leastwise, cleanup), tainted(leastwise, user="ada")
    id = asks(first)
    assert approve(other, id, "always").is_success
    assert mail(first) == mail(through(other, first)) == "allow"
    first.delete(f"/v1/agents/{first.id}")
    archived = leastwise.cli("audit", "archive", "--older-than", "0s", leastwise.folder / "old")
    assert archived.returncode == 0 and id in (leastwise.folder / "old").read_text()

    later = tainted(leastwise.restart(), user="ada")
    assert mail(later) == "allow"
    assert other.approver.delete(f"/v1/answers/{id}").status_code == 204
    assert mail(later) == "ask"
    assert leastwise.cli("audit", "verify").returncode == 0
