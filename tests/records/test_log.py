"""`log`, `export` and `trace` show the record, and what an agent wrote stays text."""

import html
import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from support.harness import Leastwise, role, wait_for
from support.host_tools import APP, try_spawn
from support.messaging import note, tell
from support.wire import digest, peek

POLICY = APP + role("lead", "app.look", ask=["app.pay"], spawns=["lead"], notes=["lead"])
HOSTILE = '\x1b[2J\x9b\x7f\u202e\u2028\U000e0041\n"]-->x["<img src=x>`#quot;'


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A small team's run, a hostile run, and one that is longer than a page of the store."""
    with Leastwise(tmp_path_factory.mktemp("log") / "leastwise", POLICY) as leastwise:
        lead = leastwise.start().open_run("lead", request="Tidy up.")
        first, second = lead.spawn("lead"), lead.spawn("lead")
        letter = tell(first, second, note)["id"]
        calls = {tool: second.call(f"app.{tool}")["id"] for tool in ("look", "wipe", "pay")}
        second.post(f"/v1/calls/{calls['look']}/result", {"result": "Fine."})

        hostile = leastwise.open_run("lead", request=HOSTILE)
        hostile.call("app.look", value=HOSTILE)
        hostile.call(f"app.{HOSTILE}", **{HOSTILE: 1})
        try_spawn(hostile, HOSTILE)
        hostile.post("/v1/messages", {"to": HOSTILE, "kind": "note", "body": HOSTILE})

        busy = leastwise.open_run("lead")
        for number in range(510):
            busy.call("app.look", value=number)
        records = leastwise.records()
        yield SimpleNamespace(**locals())


def lines(story, *words):
    done = story.leastwise.cli(*words)
    assert done.returncode == 0, done.stderr
    return done.stdout.split("\n")[:-1]


def logged(story, *words):
    return [json.loads(line)["id"] for line in lines(story, "log", "--json", *words)]


def test_each_filter_selects_its_records_and_filters_combine(story):
    look, wipe, pay = story.calls.values()
    run = ("--run", story.lead.run)
    assert logged(story, *run) == [r["id"] for r in story.records if r["run"] == story.lead.run]
    assert logged(story, "--agent", story.first.id) == [story.first.id, story.letter]
    assert logged(story, *run, "--kind", "call") == [look, wipe, pay]
    assert logged(story, *run, "--decision", "deny") == [wipe]
    assert logged(story, "--decision", "ask") == [pay]
    assert logged(story, "--tool", "app.look", "--agent", story.second.id) == [look]
    assert len(logged(story, "--run", story.busy.run, "--tool", "app.look")) == 510
    assert len(logged(story, "--since", "1h")) == len(story.records)
    assert logged(story, "--since", "0s") == []


def test_pages_join_up_to_the_whole(story):
    whole, after = [], ()
    while page := logged(story, "--limit", 200, *after):
        assert len(page) <= 200
        whole, after = whole + page, ("--after", page[-1])
    assert whole == [record["id"] for record in story.records]
    assert logged(story, "--last", 3) == whole[-3:]
    assert logged(story, "--last", 1, "--kind", "run") == [story.busy.run]


@pytest.mark.parametrize(
    "words",
    ["log --run absent", "log --after absent", "log --since soon", "export --after x", "trace x"],
)
def test_an_unknown_id_or_a_bad_option_is_unusable_input(story, words):
    done = story.leastwise.cli(*words.split())
    assert (done.returncode, done.stdout) == (2, "") and words.split()[-1] in done.stderr


def test_follow_prints_the_last_records_and_then_each_new_one(serve, tmp_path):
    leastwise, output = serve(POLICY), tmp_path / "followed"
    lead = leastwise.open_run("lead")
    old = [lead.call("app.wipe")["id"] for _ in range(2)]

    def printed():
        return re.findall(r"call_\w+", output.read_text())

    command = leastwise.command("log", "--follow", "--last", 1, "--decision", "deny")
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as follower:
        try:
            wait_for(printed)
            new = [lead.call(f"app.{tool}")["id"] for tool in ("wipe", "look", "wipe")]
            wait_for(lambda: new[2] in printed())
        finally:
            follower.kill()
    assert printed() == [old[1], new[0], new[2]]


def test_an_export_is_the_whole_record_and_can_be_resumed(story):
    exported = lines(story, "export")
    assert list(map(json.loads, exported)) == story.records
    assert lines(story, "export", "--after", story.records[9]["id"]) == exported[10:]
    assert HOSTILE in [record.get("request") for record in story.records]


def test_an_export_can_be_checked_against_a_checkpoint_with_no_store(story):
    [checkpoint] = json.loads(*lines(story, "audit", "checkpoint"))["checkpoints"]
    chain = digest(peek(checkpoint)["writer"])
    for line in lines(story, "export"):
        chain = digest(chain + line)
    assert chain == peek(checkpoint)["hash"]


def tree(story, record):
    """Each line's branch and id."""
    text = "\n".join(lines(story, "trace", record))
    return re.findall(r"^([│├└─ ]*)\S.*  \(([\w.]+)\)$", text, re.MULTILINE)


def test_a_trace_draws_the_causes_and_the_effects_of_a_record(story):
    (look, wipe, pay), indent = story.calls.values(), " " * 12
    [question] = logged(story, "--kind", "question")
    assert tree(story, story.letter) == [
        ("", story.lead.run),
        ("└─ ", story.lead.id),
        ("   └─ ", story.first.id),
        ("      └─ ", story.letter),
        ("         └─ ", f"{story.letter}.opened"),
        (f"{indent}├─ ", look),
        (f"{indent}│  └─ ", f"{look}.result"),
        (f"{indent}├─ ", wipe),
        (f"{indent}└─ ", pay),
        (f"{indent}   └─ ", question),
    ]
    denial = "\n".join(lines(story, "trace", wipe))
    assert "Tidy up." in denial and "lead may not use `app.wipe`" in denial and look not in denial


def test_the_json_of_a_trace_is_the_apis_with_the_effects(story):
    trace = json.loads(*lines(story, "trace", story.letter, "--json"))
    effects = {record["id"] for record in trace.pop("effects")}
    assert trace == story.leastwise.host.get(f"/v1/trace/{story.letter}").json()
    assert effects == {record for _, record in tree(story, story.letter)[4:]}


def test_a_later_turn_is_drawn_once(serve):
    story = SimpleNamespace(leastwise=serve(POLICY))
    lead = story.leastwise.open_run("lead")
    turn = story.leastwise.host.post(f"/v1/runs/{lead.run}/turns", {"request": "More."}).json()[
        "id"
    ]
    for record in (lead.run, turn, lead.call("app.look")["id"]):
        assert [drawn for _, drawn in tree(story, record)].count(turn) == 1


def flowchart(story, run):
    """Its labels and classes, and its edges. Every line must be one of those."""
    head, *body = (line.strip() for line in lines(story, "trace", run, "--mermaid"))
    nodes, edges = [], set()
    for line in body:
        if node := re.fullmatch(r'n\d+\["((?:[\w .,/-]|#\d+;)*)"\](?::::(\w+))?', line):
            nodes.append((html.unescape(node[1].replace("#", "&#")), node[2]))
        elif not line.startswith("classDef "):
            edges.add(tuple(map(int, re.fullmatch(r"n(\d+) --> n(\d+)", line).groups())))
    assert head == "flowchart TD"
    return nodes, edges


@pytest.mark.parametrize("who", ["lead", "hostile"])
def test_mermaid_has_a_node_for_each_record_and_an_edge_for_each_cause(story, who):
    run = getattr(story, who).run
    records = [record for record in story.records if record["run"] == run]
    number = {record["id"]: index for index, record in enumerate(records)}
    nodes, edges = flowchart(story, run)
    assert edges == {(number[record["cause"]], number[record["id"]]) for record in records[1:]}
    stopped = [None if r.get("decision") == "allow" else r.get("decision") for r in records]
    assert [style for _, style in nodes] == stopped
    assert {"lead": '"Tidy up."', "hostile": "<img src=x>"}[who] in nodes[0][0]


@pytest.mark.parametrize(
    "words", ["log --run", "log --json --run", "trace", "trace --json", "trace --mermaid"]
)
def test_escapes_that_an_agent_wrote_never_reach_the_terminal(story, words):
    printed = lines(story, *words.split(), story.hostile.run)
    assert any("2J" in line for line in printed) and all(map(str.isprintable, printed))
    assert not any(line.startswith('"]') for line in printed)
