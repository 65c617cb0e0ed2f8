"""`audit verify` names the first record that was tampered with."""

import base64
import hashlib
import json
import shutil

import pytest

from support.harness import role
from support.host_tools import APP
from support.processes import sql

POLICY = APP + role("lead", "app.look")


def record_calls(leastwise, count):
    """Adds one writer's chain, and returns the ids of its calls."""
    agent = leastwise.start().open_run("lead")
    calls = [agent.call("app.look", value="honest")["id"] for _ in range(count)]
    leastwise.stop()
    return calls


@pytest.fixture
def leastwise(install):
    return install(POLICY)


@pytest.fixture
def calls(leastwise):
    return record_calls(leastwise, 6)


def finding(leastwise, *words):
    """The kind of finding and its record, or None. The text report must agree."""
    text = leastwise.cli("audit", "verify", *words)
    done = leastwise.cli("audit", "verify", "--json", *words)
    found = json.loads(done.stdout)["finding"]
    assert text.returncode == done.returncode == (1 if found else 0)
    if found and found["record"]:
        assert found["record"] in text.stdout
    return found and (found["kind"], found["record"])


def export(leastwise):
    file = leastwise.folder / "checkpoint.json"
    file.write_text(leastwise.cli("audit", "checkpoint").stdout)
    return "--checkpoint", file


def edit(leastwise, call):
    sql(leastwise, "UPDATE records SET body = replace(body, 'honest', 'forged') WHERE id = ?", call)


def remove(leastwise, call):
    sql(leastwise, "DELETE FROM records WHERE id = ?", call)


def swap(leastwise, *calls):
    (a,), (b,) = sql(leastwise, "SELECT n FROM records WHERE id IN (?, ?)", *calls)
    for old, new in [(a, 0), (b, a), (0, b)]:
        sql(leastwise, "UPDATE records SET n = ? WHERE n = ?", new, old)


def digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def cover_tracks(leastwise):
    """Numbers and hashes every record anew, as anyone who can write the store could."""
    heads, rows = {}, sql(leastwise, "SELECT n, body FROM records ORDER BY n")
    for position, (n, body) in enumerate(rows, 1):
        record = json.loads(body)
        seq, previous = heads.get(record["writer"], (0, digest(record["writer"])))
        body = body.replace(f'"seq":{record["seq"]},', f'"seq":{seq + 1},', 1)
        head = digest(previous + body)
        heads[record["writer"]] = seq + 1, head
        statement = "UPDATE records SET n = ?, body = ?, hash = ? WHERE n = ?"
        sql(leastwise, statement, position, body, head, n)


def test_an_untouched_record_verifies_across_restarts_and_against_an_older_export(leastwise, calls):
    older = export(leastwise)
    record_calls(leastwise, 2)
    cover_tracks(leastwise)
    assert finding(leastwise) is None
    assert finding(leastwise, *older) is None


@pytest.mark.parametrize("first", [0, 3, 5])
def test_the_first_edited_record_is_named(leastwise, calls, first):
    edit(leastwise, calls[first])
    edit(leastwise, calls[-1])
    assert finding(leastwise) == ("edited", calls[first])


@pytest.mark.parametrize("change", ["body = 'junk'", "body = body || ' '", "hash = ''", "run = ''"])
def test_an_edit_of_any_column_is_named(leastwise, calls, change):
    sql(leastwise, f"UPDATE records SET {change} WHERE id = ?", calls[2])
    assert finding(leastwise) == ("edited", calls[2])


def test_a_removal_is_named_by_the_record_after_it(leastwise, calls):
    remove(leastwise, calls[1])
    remove(leastwise, calls[4])
    assert finding(leastwise) == ("removed", calls[2])


def test_the_first_reordered_record_is_named(leastwise, calls):
    swap(leastwise, calls[1], calls[4])
    assert finding(leastwise) == ("reordered", calls[4])


@pytest.mark.parametrize("tampering", ["edit", "remove", "swap"])
def test_hashes_made_anew_do_not_hide_tampering(leastwise, calls, tampering):
    {
        "edit": lambda: edit(leastwise, calls[2]),
        "remove": lambda: remove(leastwise, calls[2]),
        "swap": lambda: swap(leastwise, calls[1], calls[2]),
    }[tampering]()
    cover_tracks(leastwise)
    assert finding(leastwise)
    sql(leastwise, "DELETE FROM checkpoints")
    assert finding(leastwise)[0] == "unsigned"


def test_an_edit_with_hashes_made_anew_is_placed_within_its_stretch(leastwise):
    calls = record_calls(leastwise, 530)
    assert finding(leastwise) is None
    edit(leastwise, calls[300])
    cover_tracks(leastwise)
    message = leastwise.cli("audit", "verify").stdout
    first, last = (index for index, call in enumerate(calls) if call in message)
    assert 0 < first <= 300 <= last < len(calls) - 1


def test_an_added_record_is_named(leastwise, calls):
    copy = "INSERT INTO records SELECT n + 1, ?2, run, replace(body, ?1, ?2), hash FROM records"
    sql(leastwise, f"{copy} WHERE id = ?1", calls[-1], "call_planted")
    cover_tracks(leastwise)
    assert finding(leastwise) == ("unsigned", "call_planted")


def test_a_cut_tail_is_found(leastwise, calls):
    remove(leastwise, calls[-1])
    assert finding(leastwise) == ("cut", calls[-2])


def test_a_tail_cut_back_to_a_signed_end_is_found_against_an_export(leastwise):
    agent = leastwise.start().open_run("lead")
    kept = agent.call("app.look")["id"]
    [(signed_end,)] = sql(leastwise, "SELECT jws FROM checkpoints")
    cut = agent.call("app.look")["id"]
    leastwise.stop()
    exported = export(leastwise)
    remove(leastwise, cut)
    sql(leastwise, "UPDATE checkpoints SET jws = ?", signed_end)
    assert finding(leastwise, *exported) == ("cut", kept)


def test_a_store_rolled_back_whole_is_found_against_an_export(leastwise, calls, tmp_path):
    shutil.copytree(leastwise.state, tmp_path / "backup")
    record_calls(leastwise, 1)
    exported = export(leastwise)
    shutil.rmtree(leastwise.state)
    shutil.copytree(tmp_path / "backup", leastwise.state)
    assert finding(leastwise, *exported)[0] == "cut"
    record_calls(leastwise, 5)
    assert finding(leastwise, *exported)[0] == "cut"


def test_a_record_from_another_state_folder_does_not_verify(leastwise, calls, install):
    other = install(POLICY)
    record_calls(other, 1)
    assert leastwise.cli("audit", "verify", *export(other)).returncode == 2
    for file in leastwise.state.glob("leastwise.db*"):
        file.unlink()
    for file in other.state.glob("leastwise.db*"):
        shutil.copy(file, leastwise.state)
    assert finding(leastwise)


@pytest.mark.parametrize("text", ["", "{}", '{"version": 1, "checkpoints": ["a.b.c"]}'])
def test_an_unusable_export_is_an_error_and_never_a_pass(leastwise, calls, text):
    flag, file = export(leastwise)
    file.write_text(text)
    done = leastwise.cli("audit", "verify", flag, file)
    assert done.returncode == 2
    assert file.name in done.stderr
