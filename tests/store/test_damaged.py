"""An error of the store or the disk says which step failed and on what, and repeats no value."""

import pytest

from support.harness import role
from support.host_tools import APP, problem, try_call
from support.postgres import new_store, psql
from support.processes import sql


@pytest.fixture
def leastwise(install):
    leastwise = install(APP + role("lead", "app.look"))
    leastwise.env.pop("LEASTWISE_STORE", None)
    return leastwise


def test_a_schema_version_of_the_wrong_type_is_named(leastwise, postgres):
    url = leastwise.env["LEASTWISE_STORE"] = new_store(postgres.url)
    psql(url, "CREATE TABLE leastwise_schema AS SELECT 'hunter2'::text AS version")
    done = leastwise.cli("serve", "--listen", "127.0.0.1:0")
    assert done.returncode != 0
    assert "can't open the store: can't check its schema" in done.stderr
    assert "holds text, where a whole number belongs" in done.stderr
    assert "hunter2" not in done.stderr


def test_a_value_of_the_wrong_type_is_named_by_its_table(leastwise):
    agent = leastwise.start().open_run("lead")
    sql(leastwise, "CREATE TABLE loose AS SELECT * FROM agents")
    sql(leastwise, "UPDATE loose SET tainted = 'hunter2'")
    sql(leastwise, "DROP TABLE agents")
    sql(leastwise, "ALTER TABLE loose RENAME TO agents")
    answer = try_call(agent)
    assert "store_unavailable" in answer.text
    assert "can't read the table `agents`: column" in answer.text
    assert "holds text, where a whole number belongs" in answer.text
    assert "hunter2" not in answer.text + leastwise.stderr


def test_a_refused_write_is_named_by_its_table(leastwise):
    leastwise.start()
    refusal = "BEGIN SELECT RAISE(ABORT, 'refused'); END"
    sql(leastwise, f"CREATE TRIGGER refuse BEFORE INSERT ON runs {refusal}")
    answer = leastwise.host.post("/v1/runs", {"role": "lead"})
    assert problem(answer) == (503, "store_unavailable")
    assert "can't write to the table `runs`: refused" in answer.json()["detail"]


def test_a_state_folder_that_cannot_be_made_is_named(leastwise):
    leastwise.state.write_text("")
    done = leastwise.cli("serve", "--listen", "127.0.0.1:0")
    assert done.returncode != 0
    assert f"can't make the state folder {leastwise.state}: " in done.stderr


def test_a_missing_folder_is_not_blamed_on_the_program(install):
    server = '[servers.notes]\ncommand = ["/bin/cat"]\ncwd = "gone"\n'
    done = install(server + role("lead", "notes.*")).cli("serve", "--listen", "127.0.0.1:0")
    assert done.returncode != 0
    assert "gone, which is not a folder; check its `cwd`" in done.stderr


def test_a_missing_file_is_named(leastwise):
    leastwise.start().stop()
    (leastwise.state / "leastwise.db").unlink()
    done = leastwise.cli("log")
    assert done.returncode != 0
    assert "leastwise.db: its file is missing; restore it" in done.stderr
