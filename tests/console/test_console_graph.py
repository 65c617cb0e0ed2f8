"""The graph of a large team can be read: nothing covers anything, and it fits a wide screen."""

import itertools
from types import SimpleNamespace

import pytest
from busy import AGENTS, deep_team, group_chat, open_busy, wide_team

from support.browser import expect, tab

EDGES = """(all) => all.map((it) => {
    const { left, right, top, bottom } = it.getBoundingClientRect();
    return [left, right, top, bottom];
})"""


@pytest.fixture(scope="module")
def office(setup, tmp_path_factory):
    with open_busy(tmp_path_factory.mktemp("graph"), setup.install) as office:
        office.ids = SimpleNamespace(runs={}, agents={}, records={})
        for team in (group_chat, deep_team, wide_team):
            team(office, office.ids)
        yield office


@pytest.fixture(scope="module")
def page(setup, office):
    with tab(setup.browser, office.leastwise, viewport={"width": 1600, "height": 900}) as page:
        yield page


def overlap(one, other):
    return one[0] < other[1] and other[0] < one[1] and one[2] < other[3] and other[2] < one[3]


@pytest.mark.parametrize(("team", "agents"), [("chat", 7), ("deep", 19), ("wide", AGENTS)])
def test_every_agent_is_drawn_clear_of_the_others_and_within_the_screen(office, page, team, agents):
    page.goto(f"/console/runs/{office.ids.runs[team]}")
    boxes = page.locator(".graph .box").evaluate_all(EDGES)
    labels = page.locator(".graph .flow text").evaluate_all(EDGES)
    assert len(boxes) == agents and labels
    assert not [pair for pair in itertools.combinations(boxes + labels, 2) if overlap(*pair)]
    assert all(0 < left < right < 1600 and right - left > 200 for left, right, _, _ in boxes)
    assert max(box[3] for box in boxes) - min(box[2] for box in boxes) < 1300
    names = page.locator(".graph .role").evaluate_all(EDGES)
    assert all(name[1] < box[1] for name, box in zip(names, boxes, strict=True))


def test_a_group_chat_is_one_frame_that_counts_its_messages(office, page):
    page.goto(f"/console/runs/{office.ids.runs['chat']}")
    expect(page.locator(".graph .frame")).to_have_text("6 agents. Among them: note ×30")  # noqa: RUF001
    assert sorted(page.locator(".flow title").all_text_contents()) == [
        "6 agents to moderator: note, refused",
        "moderator to 6 agents: note ×6",  # noqa: RUF001
    ]
    expect(page.locator(".graph .stop text")).to_have_text(["denied note", "denied office.mail"])


def test_long_names_that_differ_at_the_end_can_be_told_apart(office, page):
    page.goto(f"/console/runs/{office.ids.runs['wide']}")
    roles = {text.split()[0] for text in page.locator(".graph .role").all_text_contents()}
    assert {role[-4:] for role in roles - {"dispatcher"}} == {"emea", "apac"}
