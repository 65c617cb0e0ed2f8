"""A store of the first release migrates whole, on both engines, even if a try is killed."""

import itertools
import json
import resource
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from support.harness import Caller, wait_for
from support.host_tools import outcome, try_call
from support.postgres import PROGRAMS, new_store, open_transaction, psql, run
from support.processes import beside
from support.released_store import FROZEN, KEPT, move_to_postgresql, stored_records, summary, thaw

RECORDS = 1500
PARAMS = {"checkout": "/srv/project", "issue": 8, "team": "shop"}


class Released:
    """The frozen state, with enough records for several pages and checkpoints."""

    def __init__(self, install, url=None):
        self.leastwise, self.url = install((FROZEN / "leastwise.toml").read_text()), url
        self.leastwise.env.pop("LEASTWISE_STORE", None)
        shutil.copy(FROZEN / "wiki.py", self.leastwise.folder)
        self.file = thaw(self.leastwise.state, RECORDS)
        self.records = stored_records(self.file)
        columns = """SELECT t.name, group_concat(c.name) FROM sqlite_master AS t,
            pragma_table_info(t.name) AS c WHERE t.type = 'table' GROUP BY 1"""
        self.tables = dict(self.sql(columns))
        if url:
            move_to_postgresql(self.file, url)
            self.leastwise.env["LEASTWISE_STORE"] = url
        self.before = self.rows()

    def sql(self, query):
        """It only reads, so what a killed process left half written stays for the next one."""
        with closing(sqlite3.connect(f"file:{self.file}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchall()

    def rows(self):
        """All that the first release's tables and columns hold."""
        if self.url:
            each = "SELECT '{0}' || row({1})::text FROM {0}"
            query = " UNION ALL ".join(each.format(*table) for table in self.tables.items())
            return sorted(psql(self.url, query))
        each = [(table, f"SELECT {them} FROM {table}") for table, them in self.tables.items()]
        return {table: set(self.sql(query)) for table, query in each}

    def version(self):
        if self.url:
            return int(*psql(self.url, "SELECT max(version) FROM leastwise_schema"))
        return self.sql("PRAGMA user_version")[0][0]

    def printed(self, *words):
        done = self.leastwise.cli(*words)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def verified(self):
        kept = ("--checkpoint", FROZEN / "checkpoint.json", "--archive", FROZEN / "archive.jsonl")
        return json.loads(self.printed("audit", "verify", "--json", *kept))["records"]

    def assert_whole(self):
        assert summary(self.printed("export").split("\n")[:-1]) == self.records
        assert self.version() == 2 and self.rows() == self.before
        assert self.verified() == self.records[0] >= RECORDS

    def assert_in_use(self, cleanup):
        """New records come after the old ones, and the old agents are as they were."""
        last = self.leastwise.records()[-1]["id"]
        one, two = (beside(self.leastwise, cleanup) for _ in range(2))
        agents = [replica.open_run("lead", params=PARAMS) for replica in (one, two)]
        assert [outcome(agent, "app.wipe") for agent in agents] == ["allow", "allow"]
        added = [json.loads(it) for it in self.printed("export", "--after", last).splitlines()]
        assert [it["agent"] for it in added if it["kind"] == "call"] == [it.id for it in agents]

        def refusal(name, tool):
            return try_call(Caller(one, KEPT["agents"][name]["credential"]), tool).json()["code"]

        # The frozen agents expire in 2036.
        assert refusal("lead", "app.wipe") in ("budget_spent", "expired")
        assert refusal("limited", "app.page") in ("needs_approval", "expired")
        assert refusal("revoked", "app.look") in ("revoked", "expired")
        assert self.verified() > self.records[0]


@pytest.fixture
def on_sqlite(install):
    return Released(install)


@pytest.fixture
def on_postgresql(install, postgres):
    return Released(install, new_store(postgres.url))


@pytest.mark.parametrize("engine", ["on_sqlite", "on_postgresql"])
def test_processes_that_start_together_migrate_it_whole(engine, request, cleanup):
    released = request.getfixturevalue(engine)
    assert released.version() == 1
    with ThreadPoolExecutor() as pool:
        list(pool.map(released.printed, ["answers"] * 3))
    released.assert_whole()
    released.assert_in_use(cleanup)


def test_a_migration_of_sqlite_that_is_killed_at_any_write_loses_nothing(on_sqlite, cleanup):
    """The kernel kills the process when a file passes a size, which grows with each try."""
    leastwise, undone = on_sqlite.leastwise, 0
    for most in (2**15 * 3**n // 2**n for n in itertools.count()):

        def limit(most=most):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

        options = {"env": leastwise.env, "capture_output": True, "preexec_fn": limit}
        status = subprocess.run(leastwise.command("answers"), **options).returncode
        log = on_sqlite.file.with_suffix(".db-wal")
        was_writing = log.exists() and log.stat().st_size == most
        assert on_sqlite.rows() == on_sqlite.before
        assert on_sqlite.sql("PRAGMA quick_check") == [("ok",)]
        if on_sqlite.version() > 1:
            break
        assert status == -signal.SIGXFSZ
        undone += was_writing
    assert undone >= 2
    on_sqlite.assert_whole()
    on_sqlite.assert_in_use(cleanup)


def test_a_migration_of_postgresql_that_is_killed_midway_loses_nothing(on_postgresql, cleanup):
    """A lock stops it at a table that it must change. The last is where it notes its version."""
    leastwise, url = on_postgresql.leastwise, on_postgresql.url
    schema = ("--schema-only", "--schema", url.rpartition("%3D")[2], url)

    def tables():
        return [line for line in run("pg_dump", *schema).splitlines() if line[:1] != "\\"]

    before = tables()
    for table in ("runs", "agents", "leastwise_schema"):
        waiting = f"SELECT pid FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted"
        with (
            open_transaction(url, f"LOCK {table} IN SHARE MODE"),
            subprocess.Popen(leastwise.command("answers"), env=leastwise.env) as migrating,
        ):
            [backend] = wait_for(lambda: psql(url, waiting))  # noqa: B023
            migrating.kill()
        wait_for(lambda: not psql(url, f"SELECT 1 FROM pg_locks WHERE pid = {backend}"))  # noqa: B023
        assert on_postgresql.rows() == on_postgresql.before
        # The server may go on to a commit that had already been sent.
        if on_postgresql.version() > 1:
            break
        assert tables() == before
    on_postgresql.assert_whole()
    on_postgresql.assert_in_use(cleanup)


# The first release reads the store's version only as it starts. Each of its commits has this.
RELEASED_APPEND = """INSERT INTO records
    VALUES ((SELECT coalesce(max(n), 0) + 1 FROM records), 'call_old', NULL, '{}', '')"""


def test_a_released_replica_that_still_runs_can_record_nothing_after_it(on_postgresql):
    def append():
        command = [PROGRAMS / "psql", "-Xc", f"BEGIN; {RELEASED_APPEND}; ROLLBACK"]
        return subprocess.run([*command, on_postgresql.url], capture_output=True).returncode == 0

    assert append()
    on_postgresql.printed("answers")
    assert not append()
