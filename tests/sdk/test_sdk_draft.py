"""`leastwise.draft`, and the role names that it and `protect` agree on."""

import tomllib
from concurrent.futures import ThreadPoolExecutor

import leastwise
import pytest
from leastwise import _draft
from leastwise._outline import Outline
from leastwise.adapters import Ticket, _plan

from support.harness import BINARY


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setenv("LEASTWISE_BIN", str(BINARY))
    outline = Outline()
    for module in (_draft, _plan):
        monkeypatch.setattr(module, "SEEN", outline)


def protect(*names, roles=None):
    plan = _plan.Plan(roles, "app", None, ())
    seats = [plan.seat(name) for name in names]
    for seat in seats:
        plan.tool(seat, "search", {"properties": {"query": {"type": "string"}}})
    plan.carry_out()
    return seats


def test_any_agents_name_gives_a_role_of_its_own(tmp_path):
    names = ["Senior Researcher\n", "Mixed-Case_1", "研究", "分析", "x " * 99, "!"]
    roles = [seat.role for seat in protect(*names)]
    assert roles[:2] == ["senior_researcher", "Mixed-Case_1"] and len(set(roles)) == len(names)
    leastwise.draft(tmp_path / "leastwise.toml")
    assert set(tomllib.loads((tmp_path / "leastwise.toml").read_text())["roles"]) == {
        "team",
        *roles,
    }
    with pytest.raises(leastwise.Error, match="would share the role a_b"):
        protect("A b", "a_b")
    assert [seat.role for seat in protect("A b", "a_b", roles={"A b": "c"})] == ["c", "a_b"]


def test_one_of_many_starts_writes_the_policy_and_none_overwrites_it(tmp_path):
    policy = tmp_path / "leastwise.toml"
    protect("reader")
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(leastwise.draft, [policy] * 4)) == [False, False, False, True]
    assert list(tmp_path.iterdir()) == [policy]
    policy.write_text("Mine.")
    assert not leastwise.draft(policy) and policy.read_text() == "Mine."


def test_a_protect_that_failed_leaves_nothing_to_draft_from(tmp_path):
    with pytest.raises(leastwise.Unguarded, match="guards_nothing"):
        protect()
    with pytest.raises(leastwise.Error, match="names no agent"):
        protect("reader", roles={"raeder": "reader"})
    with pytest.raises(leastwise.Error, match="call `protect` before"):
        leastwise.draft(tmp_path / "leastwise.toml")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("accept", "edge"), [((), "notes"), (["web_search"], "reports")])
def test_an_agent_that_may_read_unseen_only_reports_and_later_tools_can_be_observed(
    tmp_path, accept, edge
):
    plan, policy = _plan.Plan(None, "app", None, accept), tmp_path / "leastwise.toml"
    searcher = plan.seat("searcher")
    plan.edge(searcher, plan.seat("writer"))
    plan.carry_out()
    leastwise.draft(policy)
    assert tomllib.loads(policy.read_text())["roles"]["searcher"] == {edge: ["writer"]}
    with leastwise.start(policy, tmp_path / "state", observe=True) as runtime, runtime.team("team"):
        assert isinstance(searcher.permit("turned_up_later", {"text": "Hi"}), Ticket)
