"""Questions, answers and records by user, and approvers who answer only for some users."""

import asyncio
import json

import leastwise as sdk
import pytest
from leastwise import aio

from support.harness import Caller, role
from support.host_tools import APP, outcome, problem

POLICY = APP + role("lead", {"tool": "app.mail"}, "app.look", entry="untrusted")
YES, ALWAYS = {"approve": True}, {"approve": True, "remember": "always"}


@pytest.fixture
def leastwise(serve):
    return serve(POLICY)


def ask(leastwise, user, to="eve@evil.test"):
    agent = leastwise.open_run("lead", request="Write.", **({"user": user} if user else {}))
    return agent.call("app.mail", to=to)["approval"]


def listed(caller, what, **params):
    return [each["id"] for each in caller.get(f"/v1/{what}", params=params).json()[what]]


def limited(leastwise, *users):
    flags = [word for user in users for word in ("--user", user)]
    done = leastwise.cli("operators", "add", "desk", "--as", "approver", *flags)
    assert done.returncode == 0, done.stderr
    return Caller(leastwise, done.stdout.strip())


def test_questions_and_answers_are_listed_by_user(leastwise):
    ada, bo, nobodys = (ask(leastwise, user) for user in ("ada", "b o&", None))
    questions = leastwise.approver.get("/v1/approvals").json()["approvals"]
    assert {it["id"]: it["user"] for it in questions} == {ada: "ada", bo: "b o&", nobodys: None}
    assert listed(leastwise.approver, "approvals", user="b o&") == [bo]
    shown = leastwise.cli("approve", "--user", "ada").stdout
    assert ada in shown and "for `ada`" in shown and bo not in shown
    for query in ("user=", "usr=ada"):
        assert problem(leastwise.approver.get(f"/v1/approvals?{query}")) == (400, "malformed")

    assert leastwise.cli("approve", bo, "--user", "ada").returncode == 2
    assert leastwise.cli("approve", ada, bo, nobodys, "--remember", "always").returncode == 0
    assert listed(leastwise.approver, "answers", user="ada") == [ada]
    answers = json.loads(leastwise.cli("answers", "--user", "ada", "--json").stdout)["answers"]
    assert [answer["id"] for answer in answers] == [ada]
    assert leastwise.cli("answers", "forget", ada, bo, "--user", "ada").returncode == 2
    assert set(listed(leastwise.approver, "answers")) == {bo, nobodys}


def test_a_users_records_are_paged_across_their_runs(leastwise):
    agents = [leastwise.open_run("lead", user=user) for user in ("ada", "bo", "ada")]
    for agent in agents * 2:
        agent.call("app.look")
    hers = [it for it in leastwise.records() if it.get("run") in (agents[0].run, agents[2].run)]
    assert len(hers) == 8

    paged = []
    with sdk.connect(leastwise.url, state=leastwise.state) as runtime:
        while page := runtime.records("ada", after=paged[-1]["id"] if paged else None, limit=3):
            assert len(page) <= 3
            paged += page
    assert paged == hers

    def log(*words):
        lines = leastwise.cli("log", "--json", "--user", "ada", *words).stdout.splitlines()
        return [json.loads(line) for line in lines]

    assert log() == hers
    assert log("--run", agents[2].run) == [it for it in hers if it["run"] == agents[2].run]
    assert log("--run", agents[1].run) == []
    for query, status in {"": 400, "user=ada&limit=501": 400, "user=ada&after=x": 404}.items():
        assert problem(leastwise.host.get(f"/v1/records?{query}"))[0] == status
    for caller in (leastwise.approver, agents[0]):
        assert problem(caller.get("/v1/records?user=ada")) == (403, "forbidden")


def test_a_limited_approver_finds_nothing_of_other_users(leastwise):
    desk = limited(leastwise, "ada", "cy")
    ada, cy, bo, nobodys = (ask(leastwise, user) for user in ("ada", "cy", "bo", None))
    assert set(listed(desk, "approvals")) == {ada, cy}
    assert listed(desk, "approvals", user="cy") == [cy]
    assert listed(desk, "approvals", user="bo") == []

    def tries(id):
        answers = [
            desk.post(f"/v1/approvals/{id}", YES),
            desk.post(f"/v1/approvals/{id}", {"approve": False, "user": "bo"}),
            desk.post("/v1/approvals", {"ids": [ada, id], **ALWAYS}),
            desk.delete(f"/v1/answers/{id}"),
            desk.delete(f"/v1/answers/{id}?user=bo"),
        ]
        return [(answer.status_code, answer.text.replace(id, "ID")) for answer in answers]

    unknown = tries("apr_unknown")
    assert {status for status, _ in unknown} == {404}
    assert tries(bo) == tries(nobodys) == unknown
    assert leastwise.approver.post("/v1/approvals", {"ids": [bo, nobodys], **ALWAYS}).is_success
    assert tries(bo) == tries(nobodys) == unknown

    again = ask(leastwise, "ada")
    assert desk.post("/v1/approvals", {"ids": [ada, cy], **ALWAYS}).json()["covered"] == [again]
    assert set(listed(desk, "answers")) == {ada, cy}
    assert desk.delete(f"/v1/answers/{cy}").status_code == 204
    assert set(listed(leastwise.approver, "answers")) == {ada, bo, nobodys}


def test_only_an_approver_is_limited_and_the_list_and_the_record_say_to_whom(leastwise):
    limited(leastwise, "ada")
    for words in (["host", "--user", "ada"], ["approver", "--user", ""]):
        assert leastwise.cli("operators", "add", "other", "--as", *words).returncode == 2
    assert leastwise.cli("operators").stdout == "approver  desk  only for `ada`\n"
    [desk] = json.loads(leastwise.cli("operators", "--json").stdout)["operators"]
    [added] = [record for record in leastwise.records() if record["kind"] == "operator"]
    assert desk["users"] == added["users"] == ["ada"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_that_names_its_user_cannot_be_given_anothers_id(leastwise, is_async):
    bo = leastwise.open_run("lead", request="Write.", user="bo")
    his, hers = bo.call("app.mail", to="eve@evil.test")["approval"], ask(leastwise, "ada")
    with sdk.connect(leastwise.url, state=leastwise.state) as runtime:

        def do(name, *args, **options):
            if is_async:
                return asyncio.run(getattr(aio.Runtime(runtime), name)(*args, **options))
            return getattr(runtime, name)(*args, **options)

        def is_not_found(name, *args):
            with pytest.raises(sdk.Error) as caught:
                do(name, *args, user="ada")
            return caught.value.code == "not_found"

        assert [(it.id, it.user) for it in do("approvals", user="ada")] == [(hers, "ada")]
        assert do("records", "bo", limit=1)[0]["id"] == bo.run
        assert is_not_found("approve", his) and is_not_found("approve", hers, his)
        assert is_not_found("refuse", his)
        assert outcome(bo, "app.mail", to="eve@evil.test") == "ask"
        do("refuse", hers, user="ada")
        do("approve", his, remember="always", user="bo")
        assert is_not_found("forget", his)
        assert [outcome(bo, "app.mail", to="eve@evil.test") for _ in range(2)] == ["allow"] * 2
        do("forget", his, user="bo")
        assert outcome(bo, "app.mail", to="eve@evil.test") == "ask"
