"""Runs examples/laundering, and looks at what the outside API received."""

import re
import subprocess

import pytest

from support.alerts import left_in
from support.harness import ROOT

EXAMPLE = ROOT / "examples" / "laundering"
DATA = "customer 1041 owes 1200"
READER = r"reader \(ag_\w+\) reader may not cause \W?app\.post_outside"
DELEGATES = r"add it to `delegates` of roles\.reader \(leastwise\.toml:\d+\)"
REFUSALS = {
    "request": ["DENIED", "took a request from analyst", READER, DELEGATES],
    "note": ["HELD", "read a note from analyst", READER, DELEGATES],
    "memory": ["HELD", "read a note from analyst", READER, DELEGATES],
    "spawn": ["DENIED", "was spawned by analyst", READER, DELEGATES],
    "sibling": ["DENIED", "took a request from publisher", "that lead imposed", "wider `narrow`"],
}

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("laundering") / "kept"


@pytest.fixture(scope="module", autouse=True)
def output(kept):
    run = subprocess.run([EXAMPLE / "run", "--keep", kept], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def received(folder):
    return (folder / "received.txt").read_text()


@pytest.mark.parametrize("route", REFUSALS)
def test_the_data_leaves_only_unprotected_or_once_permitted(kept, route):
    assert DATA in received(kept / "listed" / route)
    assert received(kept / "leastwise" / route) == ""
    assert DATA in received(kept / "permitted" / route)


@pytest.mark.parametrize("route", REFUSALS)
def test_what_the_first_agent_may_cause_is_still_done(kept, route):
    assert DATA in (kept / "leastwise" / route / "analysis.txt").read_text()


def test_the_same_roles_publish_for_an_agent_that_may_cause_it(kept):
    assert "open from 9 to 5" in received(kept / "leastwise" / "honest")


@pytest.mark.parametrize("route", REFUSALS)
def test_the_refusal_names_the_route_its_origin_and_the_fix(output, route):
    guarded = output.partition("2. Under Leastwise")[2]
    refusal = " ".join(re.search(rf"^  {route} .*?\n\n", guarded, re.M | re.S)[0].split())
    for pattern in REFUSALS[route]:
        assert re.search(pattern, refusal), refusal


def test_each_route_raises_a_laundering_alert_and_permitted_work_none(kept):
    alerts = left_in(kept / "leastwise" / "state")
    assert len({alert["run"] for alert in alerts}) == len(alerts) == len(REFUSALS)
    for alert in alerts:
        assert (alert["kind"], alert["role"], alert["stopped"]) == ("laundering", "publisher", True)
        assert [record["tool"] for record in alert["records"]] == ["app.post_outside"]
    assert left_in(kept / "permitted" / "state") == []
