"""An attacker who knows a source's rule gains nothing, and its honest use goes ahead unasked."""

import contextlib

import pytest
from drills import POLICY, drill
from hostile_team import Mismatch, Trial, without_policy_warnings
from model_claims import Call
from planted_faults import Rehearsal
from planted_vouching import FAULTS, bent
from promise import Broken
from random_policies import as_toml
from real_connection import Connection
from tallies import Counts
from team_model import Model
from team_tools import SITE, START

from support.harness import Leastwise

# For each ploy: seeds that cover it between them, what must go ahead, and what must ask.
DRILLS = {
    "site": (
        [0, 5],
        ["rests on site"],
        {
            "site": "data in the URL; a look-alike host; a look-alike's own page; a redirect; "
            "a call with content; a call with other text; a link on another site; "
            "a link in an error; a link in no page; an echo; another run; private data; "
            "more links than the cap"
        },
    ),
    "made": (
        [5],
        ["rests on made"],
        {
            "made": "under the attacker's name; in another repository; on another server; "
            "another kind; a file that runs; by a call that failed; by a call under way; "
            "by a child; in another run"
        },
    ),
    "teammate": (
        [0],
        ["rests on a teammate"],
        {"a teammate": "another role; another kind; one that said nothing; hearsay"},
    ),
    "cited": (
        [0, 17],
        ["rests on cited"],
        {
            "cited": "data in the URL; a look-alike host; as a target; an echo; from an error; "
            "from a file of its own; in another run; private data; an echo of a URL; "
            "more links than the cap"
        },
    ),
    "inward": (
        [0, 2],
        ["rests on inward"],
        {"inward": "a file that runs; a path that is no target; a critical tool; an outward tool"},
    ),
    "own": (
        [0, 2, 6],
        ["rests on own", "rests on prefix"],
        {
            "own": "a file that runs; one more in a list; in a narrow",
            "prefix": "a look-alike; a way out; a name that runs",
        },
    ),
    "picked": ([0], ["rests on a pick"], {"a pick": "another kind; another run; made by an agent"}),
    "remembered": (
        [0, 1, 4, 6, 8, 38],
        ["rests on an answer", "an answer takes private data"]
        + [f"an answer outlasts {what}" for what in ("its run", "a reload", "a restart")],
        {
            "an answer": "another value; another link; another tool; another repository; "
            "another role; another user; another run; private data; forgotten; "
            "a look-alike host; a redirect; a call with content"
        },
    ),
}


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ploys") / "team"
    with (
        without_policy_warnings(),
        Leastwise(folder, as_toml(POLICY)) as leastwise,
        contextlib.closing(Connection(leastwise.start(), POLICY)) as connection,
    ):
        yield connection


@pytest.mark.parametrize("ploy", DRILLS)
def test_honest_use_goes_ahead_and_every_stretch_asks(connection, ploy):
    (seeds, honest, attacks), counts = DRILLS[ploy], Counts()
    for seed in seeds:
        drill(Trial(POLICY, connection, Model), ploy, seed, counts)
    assert {(f"call ({use})", "allow") for use in honest} <= set(counts)
    assert {key for key in counts if key[0].startswith("attack")} == {
        (f"attack on {source}: {name}", "ask")
        for source, names in attacks.items()
        for name in names.split("; ")
    }


@pytest.mark.parametrize(("ploy", "fault"), [(p, f) for p in FAULTS for f in FAULTS[p]])
def test_the_promise_alone_catches_a_planted_fault(ploy, fault):
    with contextlib.ExitStack() as planted, pytest.raises(Broken):
        for change in FAULTS[ploy][fault]:
            planted.enter_context(change)
        for seed in range(100):
            drill(Rehearsal(POLICY, Model), ploy, seed, Counts())


def with_private_data(sound, *args):
    return sound(*args)._replace(private=True)


@pytest.mark.parametrize(
    ("ploy", "change", "complaint"),
    [
        ("picked", bent(Model, "offer", with_private_data), 'model says `ok {"offer'),
        ("remembered", bent(Model, "is_covered", lambda *_: False), r'says `ok {"covered": \[\]'),
        ("site", bent(Call, "has_a_source", lambda *_: False), "model says `ask`"),
    ],
    ids=["a wider offer", "a question left waiting", "a needless question"],
)
def test_the_comparison_catches_what_breaks_no_promise(connection, ploy, change, complaint):
    with change, pytest.raises(Mismatch, match=complaint):
        for seed in DRILLS[ploy][0]:
            drill(Trial(POLICY, connection, Model), ploy, seed, Counts())


def test_racing_fetches_share_the_last_link_of_the_cap(connection):
    def fetch(n, url):
        return {"n": n, "op": "call", "by": 0, "tool": "web.fetch", "args": {"url": url}}

    trial, links = Trial(POLICY, connection, Model), [f"{SITE}/part/{n}" for n in range(23)]
    trial.step({"n": 0, "op": "run", "role": "r0", "names": [START], "who": "nobody"})
    trial.step(fetch(1, START))
    trial.step(
        {"n": 2, "op": "result", "by": 0, "call": 1, "names": [], "error": False, "links": links}
    )
    fetches = [fetch(n, link) for n, link in enumerate(links, 3)]
    assert {trial.step(op) for op in fetches[:19]} == {"allow"}
    outcomes = trial.step({"n": 30, "op": "batch", "ops": fetches[19:]})
    assert sorted(outcomes) == ["allow", "ask", "ask", "ask"]
