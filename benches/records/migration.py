"""Migrates a large store of the first release on each engine, after a try that is killed."""

import argparse
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from subprocess import PIPE, Popen

from support.released_store import FROZEN, move_to_postgresql, stored_records, summary, thaw
from support.stock_postgres import postgres, sql


class Sqlite:
    NAME, VERSION = "SQLite", "PRAGMA user_version"

    def __init__(self, state: Path) -> None:
        self.file = state / "leastwise.db"
        policy = FROZEN / "leastwise.toml"
        self.command = [os.environ["LEASTWISE_BIN"], f"--policy={policy}", f"--state={state}"]

    def number(self, query: str) -> int:
        with closing(sqlite3.connect(f"file:{self.file}?mode=ro", uri=True)) as database:
            return int(database.execute(query).fetchone()[0])

    def kill_a_try(self) -> int:
        def limit() -> None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))

        command = [*self.command, "answers"]
        return subprocess.run(command, capture_output=True, preexec_fn=limit).returncode


class Postgres(Sqlite):
    NAME, VERSION = "PostgreSQL", "SELECT max(version) FROM leastwise_schema"

    def __init__(self, state: Path, url: str) -> None:
        super().__init__(state)
        self.url = url
        self.command.append(f"--store={url}")
        move_to_postgresql(self.file, url)

    def number(self, query: str) -> int:
        return int(sql(self.url, query))

    def kill_a_try(self) -> int:
        with Popen(["psql", "-XqAt", self.url], stdin=PIPE, stdout=PIPE, bufsize=0) as holder:
            assert holder.stdin and holder.stdout
            holder.stdin.write(b"BEGIN; LOCK leastwise_schema IN SHARE MODE; SELECT 1;\n")
            holder.stdout.readline()
            with Popen([*self.command, "answers"]) as process:
                while process.poll() is None:
                    if self.number("SELECT count(*) FROM pg_locks WHERE NOT granted"):
                        process.kill()
                    time.sleep(0.05)
        return process.returncode


def migrate(store: Sqlite, records: tuple[int, str], rows: dict[str, int]) -> None:
    print(f"{store.NAME}: migrating, exporting and verifying", file=sys.stderr)
    if -store.kill_a_try() not in (signal.SIGKILL, signal.SIGXFSZ):
        raise SystemExit("the first try was not killed")
    if store.number(store.VERSION) != 1:
        raise SystemExit("the killed try changed the version")
    start = time.perf_counter()
    subprocess.run([*store.command, "answers"], check=True, stdout=subprocess.DEVNULL)
    migrated = time.perf_counter() - start
    if (found := count_rows(store, list(rows))) != rows or store.number(store.VERSION) == 1:
        raise SystemExit(f"the tables had {rows}, and have {found}")
    with Popen([*store.command, "export"], stdout=PIPE, stderr=PIPE, encoding="utf-8") as export:
        if summary(export.stdout or ()) != records:
            raise SystemExit("the export differs from the old records")
    kept = [f"--checkpoint={FROZEN}/checkpoint.json", f"--archive={FROZEN}/archive.jsonl"]
    verify, start = [*store.command, "audit", "verify", "--json", *kept], time.perf_counter()
    report = json.loads(subprocess.run(verify, capture_output=True).stdout)
    if not report["ok"] or report["records"] != records[0]:
        raise SystemExit(f"the record doesn't verify: {report}")
    times = f"migrated in {migrated:.2f} s, verified in {time.perf_counter() - start:.1f} s"
    print(f"{store.NAME}: {records[0]:,} records and {rows['agents']:,} agents, {times}")


def count_rows(store: Sqlite, tables: list[str]) -> dict[str, int]:
    return {table: store.number(f"SELECT count(*) FROM {table}") for table in tables}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/records/run migration", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="(default: 1000000)")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be measured")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        print(f"writing {options.records:,} records", file=sys.stderr)
        state, twin = Path(folder, "sqlite"), Path(folder, "postgres")
        records = stored_records(file := thaw(state, options.records))
        with closing(sqlite3.connect(file)) as database:
            listed = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            tables = [name for (name,) in listed]
        shutil.copytree(state, twin)
        rows = count_rows(Sqlite(state), tables)
        migrate(Sqlite(state), records, rows)
        shutil.rmtree(state)
        with postgres(options.scratch) as port:
            migrate(Postgres(twin, f"postgres://postgres@127.0.0.1:{port}/postgres"), records, rows)


if __name__ == "__main__":
    main()
