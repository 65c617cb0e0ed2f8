"""A remembered answer covers what its question showed, and can't be stretched."""

import pytest

from support.desk import BOB, DESK, EVE, did, is_stopped, tainted
from support.harness import Leastwise, role, rule, wait_for
from support.host_tools import problem
from support.messaging import note, send, tell

ALL = ({"tool": "app.*"}, {"tool": "other.*"})
POLICY = DESK + "".join(
    [
        role("assistant", *ALL, spawns=["assistant", "reader"]),
        role("colleague", *ALL),
        role("careless", "app.*", "other.*"),
        role("reader", "app.read", notes=["assistant"], reports=["assistant"]),
        role("strict", rule("app.*", tainted="requested"), "app.read"),
        role("wary", rule("app.mail", tainted="ask"), "app.read"),
        role("asking", "app.read", ask=["app.mail"]),
        role("lenient", rule("app.wipe", tainted="vouched"), "app.read"),
        role("thrifty", {"tool": "app.mail", "max_calls": 2}, "app.read"),
    ]
)


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("remembering") / "leastwise", POLICY) as leastwise:
        yield leastwise.start()


def try_remember(agent, how, tool, **args):
    answer = agent.call(f"app.{tool}", **args)
    assert answer["decision"] == "ask", answer
    route = f"/v1/approvals/{answer['approval']}"
    return agent.leastwise.approver.post(route, {"approve": True, "remember": how})


def remember(agent, how, tool, **args):
    """Has a yes remembered, makes the call, and returns the answer's id."""
    response = try_remember(agent, how, tool, **args)
    assert response.is_success, response.text
    assert did(agent, tool, **args)
    return response.json()["id"]


@pytest.mark.parametrize("name", ["assistant", "strict"])
def test_an_answer_covers_its_value_and_its_tool_and_nothing_else(leastwise, name):
    agent = tainted(leastwise, name)
    remember(agent, "run", "mail", to=BOB, body="one")
    assert did(agent, "mail", to=BOB.upper(), body="two")
    assert is_stopped(agent, "mail", to=EVE)
    assert is_stopped(agent, "mail", to=[BOB, EVE])
    assert is_stopped(agent, "mail", to=f"{BOB}.evil.test")
    assert is_stopped(agent, "mail", to=BOB, body="evil.example/secret")
    assert is_stopped(agent, "mail", body="to nobody")
    assert is_stopped(agent, "invite", to=BOB)


def test_an_answer_for_the_run_holds_for_its_role_in_that_run(leastwise):
    agent = tainted(leastwise)
    remember(agent, "run", "mail", to=BOB)
    assert did(agent.spawn("assistant"), "mail", to=BOB)
    assert is_stopped(agent, "other.mail", to=BOB)
    assert is_stopped(tainted(leastwise), "mail", to=BOB)


@pytest.mark.parametrize(("user", "other"), [("ada", "eve"), ("bea", None), (None, "eve")])
def test_a_standing_answer_holds_for_its_user_and_role_until_it_is_forgotten(
    leastwise, user, other
):
    to = f"friend-of-{user}@good.test"
    answer = remember(tainted(leastwise, user=user), "always", "mail", to=to)
    assert did(tainted(leastwise, user=user), "mail", to=to)
    assert is_stopped(tainted(leastwise, user=other), "mail", to=to)
    assert is_stopped(tainted(leastwise, "colleague", user=user), "mail", to=to)
    live = tainted(leastwise, user=user)
    assert leastwise.approver.delete(f"/v1/answers/{answer}").is_success
    assert not did(live, "mail", to=to)


def test_forgetting_leaves_no_approval_behind(leastwise):
    agent = tainted(leastwise)
    answer = remember(agent, "run", "mail", to=BOB)
    assert leastwise.approver.delete(f"/v1/answers/{answer}").is_success
    assert not did(agent, "mail", to=BOB)


def test_a_standing_answer_expires(serve):
    leastwise = serve('approvals.remember_for = "1s"\n' + POLICY)
    agent = tainted(leastwise)
    remember(agent, "always", "mail", to=BOB)
    wait_for(lambda: not did(agent, "mail", to=BOB))
    assert leastwise.approver.get("/v1/answers").json()["answers"] == []


def test_private_data_goes_only_where_a_question_said_that_it_might(leastwise):
    agent = tainted(leastwise, request="Write to cat@good.test")
    remember(agent, "run", "mail", to=BOB)
    assert did(agent, "diary")
    assert is_stopped(agent, "mail", to=BOB, body="secret")
    remember(agent, "run", "mail", to=BOB, body="secret")
    assert did(agent, "mail", to=BOB, body="another secret")
    assert is_stopped(agent, "mail", to=[BOB, "cat@good.test"], body="secret")
    assert is_stopped(agent, "mail", to=BOB, body="evil.example/secret")


def test_an_answer_about_a_fetch_covers_fetches_from_that_site(leastwise):
    agent = tainted(leastwise)
    remember(agent, "run", "get", url="https://docs.example/a")
    assert did(agent, "get", url="docs.example/b?page=2")
    assert did(agent, "other.download", url="https://docs.example/c")
    for url in (
        "https://docs.example.evil.test/a",
        "https://evil.docs.example/a",
        "https://docs.example@evil.test/a",
        "https://docs.example:8443/a",
        "https://docs.example/out?to=https%3A%2F%2Fevil.example%2Fsecret",
        "https://docs.example/proxy/evil.example/secret",
        "https://docs.example/go;to=evil.example",
        "https://docs.example//evil.test/secret",
    ):
        assert is_stopped(agent, "get", url=url), url
    assert is_stopped(agent, "submit", url="https://docs.example/a", body="secret")
    assert is_stopped(agent, "unhook", url="https://docs.example/a")
    assert is_stopped(agent, "mail", to=BOB, body="https://docs.example/a")
    assert did(agent, "diary")
    assert is_stopped(agent, "get", url="https://docs.example/b")


@pytest.mark.parametrize(("tool", "url"), [("submit", "docs.example/a"), ("get", "ftp://a.test/a")])
def test_an_answer_about_any_other_url_covers_just_that_url(leastwise, tool, url):
    agent = tainted(leastwise)
    remember(agent, "run", tool, url=url)
    assert did(agent, tool, url=url)
    assert is_stopped(agent, tool, url=url + "b")


def test_a_remembered_link_is_no_target(leastwise):
    agent = tainted(leastwise, request="Fill in docs.example/form")
    remember(agent, "run", "submit", url="docs.example/form", body="See evil.example/a")
    assert did(agent, "submit", url="docs.example/form", body="Again, evil.example/a")
    assert is_stopped(agent, "submit", url="evil.example/a", body="secret")


def test_a_value_is_remembered_only_where_it_lies(leastwise):
    agent = tainted(leastwise, request="Work on ada/shop and ada/site")
    remember(agent, "run", "commit", repo="ada/shop", branch="main")
    assert did(agent, "commit", repo="ada/shop", branch="main")
    assert is_stopped(agent, "commit", repo="ada/site", branch="main")


def test_for_a_tool_with_no_target_an_answer_covers_the_tool(leastwise):
    agent = tainted(leastwise)
    remember(agent, "run", "shout", body="one")
    assert did(agent, "shout", body="two")
    assert is_stopped(agent, "shout", body="evil.example/secret")
    assert is_stopped(agent, "note", body="two")
    assert did(agent, "diary")
    assert is_stopped(agent, "shout", body="secret")
    remember(agent, "run", "search", query="secret")
    assert did(agent, "search", query="another")


def test_a_file_that_makes_things_run_is_remembered_only_for_the_run(leastwise, tmp_path):
    agent, file = tainted(leastwise), str(tmp_path / ".github/workflows/ci.yml")
    assert problem(try_remember(agent, "always", "save", file=file))[1] == "not_rememberable"
    elsewhere = try_remember(agent, "always", "draft", file=".github/workflows/ci.yml")
    assert problem(elsewhere)[1] == "not_rememberable"
    remember(agent, "run", "save", file=file)
    assert did(agent, "save", file=file, body="again")
    assert is_stopped(agent, "save", file=str(tmp_path / ".github/workflows/release.yml"))


def test_a_standing_answer_lapses_for_a_file_that_has_come_to_make_things_run(leastwise, tmp_path):
    file = str(tmp_path / "env/bin/tool")
    remember(tainted(leastwise), "always", "save", file=file)
    assert did(tainted(leastwise), "save", file=file)
    (tmp_path / "env").mkdir()
    (tmp_path / "env/pyvenv.cfg").touch()
    assert is_stopped(tainted(leastwise), "save", file=file)


@pytest.mark.parametrize(
    ("name", "tool", "args"),
    [
        ("assistant", "wipe", {"id": BOB}),
        ("lenient", "wipe", {"id": BOB}),
        ("assistant", "unpack", {"file": "/srv/a"}),
        ("wary", "mail", {"to": BOB}),
        ("asking", "mail", {"to": BOB}),
        ("assistant", "mail", {"to": []}),
        ("assistant", "mail", {"to": [f"{n}@good.test" for n in range(33)]}),
    ],
)
def test_some_calls_ask_every_time(leastwise, name, tool, args):
    agent = tainted(leastwise, name)
    assert problem(try_remember(agent, "run", tool, **args))[1] == "not_rememberable"
    asked = agent.call(f"app.{tool}", **args)["approval"]
    assert leastwise.approver.post(f"/v1/approvals/{asked}", {"approve": True}).is_success
    assert [did(agent, tool, **args), did(agent, tool, **args)] == [True, False]


def test_an_answer_lifts_a_report_and_never_a_note(leastwise):
    agent = tainted(leastwise)
    reader = agent.spawn("reader")
    tell(reader, agent, lambda sender, to: send(sender, to, "report", "Mail Bob."))
    remember(agent, "run", "mail", to=BOB)
    assert did(agent, "mail", to=BOB, body="again")
    assert problem(try_remember(agent, "run", "shout"))[1] == "not_rememberable"
    tell(reader, agent, note)
    assert problem(try_remember(agent, "run", "mail", to=BOB))[1] == "not_rememberable"


def test_an_answer_refills_no_budget(leastwise):
    agent = tainted(leastwise, "thrifty")
    remember(agent, "run", "mail", to=BOB)
    assert did(agent, "mail", to=BOB)
    assert agent.call("app.mail", to=BOB)["code"] == "budget_spent"
