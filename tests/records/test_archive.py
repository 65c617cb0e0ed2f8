"""Old records move to a file, and both the file and what stays can be verified."""

import json
import shutil

import pytest

from support.harness import Leastwise, role
from support.host_tools import APP, outcome, problem, try_call
from support.processes import sql
from support.wire import altered, digest, peek, verify

POLICY = APP + role("lead", "app.look")


def finished_run(leastwise):
    lead = leastwise.open_run("lead")
    for _ in range(3):
        lead.call("app.look", value="honest")
    assert lead.delete(f"/v1/agents/{lead.id}").status_code == 204
    return lead


def archive(leastwise, name, age="0s"):
    file = leastwise.folder / name
    done = leastwise.cli("audit", "archive", "--older-than", age, file)
    assert done.returncode == 0, done.stderr
    return file


def report(leastwise, *files, more=()):
    words = [word for file in files for word in ("--archive", file)]
    done = leastwise.cli("audit", "verify", "--json", *words, *more)
    found = json.loads(done.stdout)
    assert done.returncode == (0 if found["ok"] else 1)
    return found


def entries(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def held(file):
    return [json.loads(row["body"]) for row in entries(file)[1:-1]]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A stopped runtime with three archives, and a run that is in none."""
    with Leastwise(tmp_path_factory.mktemp("archive") / "leastwise", POLICY) as leastwise:
        leastwise.start()
        for name in "abc":
            finished_run(leastwise)
            archive(leastwise, name)
        finished_run(leastwise)
        leastwise.stop()
        yield leastwise


@pytest.fixture
def leastwise(install, original):
    copy = install(POLICY)
    shutil.copytree(original.state, copy.state)
    return copy


@pytest.fixture
def files(original, leastwise):
    copies = [leastwise.folder / name for name in "abc"]
    for file in copies:
        shutil.copy(original.folder / file.name, file)
    assert report(leastwise, *copies)["ok"]
    return copies


def test_old_records_move_to_the_file_and_a_live_run_carries_on(serve):
    leastwise = serve(POLICY)
    old = finished_run(leastwise)
    moved = leastwise.records()
    live = leastwise.open_run("lead", request="Go on.")
    later = finished_run(leastwise)
    checkpoint = leastwise.folder / "checkpoint.json"
    checkpoint.write_text(leastwise.cli("audit", "checkpoint").stdout)

    file = archive(leastwise, "old.jsonl")
    assert held(file) == moved and file.stat().st_mode & 0o077 == 0
    assert {record.get("run") for record in leastwise.records()} == {live.run, later.run, None}
    call = live.call("app.look")
    assert leastwise.host.get(f"/v1/trace/{call['id']}").json()["request"] == "Go on."
    assert problem(leastwise.host.get(f"/v1/trace/{old.id}")) == (404, "not_found")
    assert try_call(old).status_code == 401

    alone, whole = report(leastwise), report(leastwise, file, more=("--checkpoint", checkpoint))
    assert (alone["ok"], alone["archived"], alone["archived_verified"]) == (True, len(moved), 0)
    assert (whole["ok"], whole["archived_verified"]) == (True, len(moved))
    leastwise.restart()
    assert try_call(old).status_code == 401
    assert outcome(live, "app.look") == "allow" and report(leastwise, file)["ok"]


def test_young_records_stay_and_no_file_is_made_or_overwritten(leastwise, files):
    before, content = leastwise.records(), files[0].read_bytes()
    assert not archive(leastwise, "young", "1h").exists()
    for file in (files[0], leastwise.folder / "absent/folder"):
        assert leastwise.cli("audit", "archive", "--older-than", "0s", file).returncode == 2
    assert (leastwise.records(), files[0].read_bytes()) == (before, content)


def test_archives_verify_by_the_documented_format_alone(leastwise, files):
    [root] = json.loads(leastwise.cli("keys", "--json").stdout)["keys"]
    heads, position, anchor = {}, 0, None
    for header, *rows, end in map(entries, files):
        assert header == {"leastwise_archive": 2, "from": anchor}
        for row in rows:
            record, position = json.loads(row["body"]), position + 1
            writer = record["writer"]
            before = heads[writer]["hash"] if writer in heads else digest(writer)
            assert (row["n"], row["hash"]) == (position, digest(before + row["body"]))
            heads[writer] = {"v": 1, "writer": writer, "seq": record["seq"], "hash": row["hash"]}
        anchor = end["to"]
        claims = {"v": 1, "n": position, "heads": [heads[writer] for writer in sorted(heads)]}
        assert verify(anchor, root, "leastwise-anchor+jwt") == claims
    assert report(leastwise, *files)["archived_verified"] == position > 0


def rehashed(lines):
    header, *rows, end = (json.loads(line.replace("honest", "forged")) for line in lines)
    chain = digest(json.loads(rows[0]["body"])["writer"])
    for row in rows:
        chain = row["hash"] = digest(chain + row["body"])
    return map(json.dumps, [header, *rows, end])


TAMPERING = {
    "edited": lambda lines: [line.replace("honest", "forged") for line in lines],
    "rehashed": rehashed,
    "removed": lambda lines: lines[:3] + lines[4:],
    "reordered": lambda lines: [*lines[:3], lines[4], lines[3], *lines[5:]],
    "shortened": lambda lines: lines[:-2] + lines[-1:],
    "cut": lambda lines: lines[:-1],
    "extended": lambda lines: lines + lines[-2:-1],
    "emptied": lambda _: [],
}


@pytest.mark.parametrize("how", TAMPERING)
def test_tampering_with_an_archive_is_found(leastwise, files, how):
    files[0].write_text("\n".join(TAMPERING[how](files[0].read_text().splitlines())))
    assert str(files[0]) in report(leastwise, *files)["finding"]["message"]


def test_the_oldest_archives_may_be_thrown_away_but_a_gap_is_found(leastwise, files):
    first, second, third = files
    assert report(leastwise, second, third)["ok"]
    for given in ([first, third], [first, second]):
        assert report(leastwise, *given)["finding"]["kind"] == "removed"


def test_an_archive_given_twice_does_not_count_for_one_that_is_missing(leastwise, files):
    found = report(leastwise, files[2], files[2])
    assert not found["ok"] or found["archived_verified"] == len(held(files[2]))


def test_another_stores_archive_does_not_verify(serve, files):
    assert "unknown key" in report(serve(POLICY), files[0])["finding"]["message"]


def test_records_cannot_be_dropped_by_moving_or_removing_the_anchor(leastwise):
    [(anchor,)] = sql(leastwise, "SELECT jws FROM anchors ORDER BY n DESC LIMIT 1")
    further = peek(anchor)["n"] + 1
    sql(leastwise, "DELETE FROM records WHERE n <= ?", further)
    assert report(leastwise)["finding"]["kind"] == "removed"
    sql(leastwise, "INSERT INTO anchors VALUES (?, ?)", further, altered(anchor, n=further))
    assert "anchor" in report(leastwise)["finding"]["message"]
    sql(leastwise, "DELETE FROM anchors")
    assert report(leastwise)["finding"]["kind"] == "removed"


def test_a_record_that_does_not_verify_is_not_archived(leastwise):
    sql(leastwise, "UPDATE records SET body = replace(body, 'honest', 'forged')")
    file = leastwise.folder / "washed"
    done = leastwise.cli("audit", "archive", "--older-than", "0s", file)
    assert done.returncode == 2 and "doesn't verify" in done.stderr and not file.exists()
    assert report(leastwise)["finding"]["kind"] == "edited"


def test_archives_outlast_a_rotation_of_the_root_key(leastwise, files):
    assert leastwise.cli("keys", "rotate").returncode == 0
    finished_run(leastwise.start())
    assert report(leastwise, *files, archive(leastwise, "d"))["ok"]
