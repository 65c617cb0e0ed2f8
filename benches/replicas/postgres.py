"""A scratch PostgreSQL server with its default settings, and pgbench against it."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TABLES = """
CREATE TABLE agents (id int PRIMARY KEY, run text, status text, expires bigint);
CREATE TABLE budgets (agent int PRIMARY KEY, spent float);
CREATE TABLE records (n bigserial PRIMARY KEY, id text UNIQUE, run int, body text);
CREATE INDEX ON records (run, n);
INSERT INTO agents SELECT n, 'run', 'active', 0 FROM generate_series(1, 100) n;
INSERT INTO budgets SELECT n, 0 FROM generate_series(1, 100) n;
"""
QUIET = "SET client_min_messages = warning"


class Postgres:
    def __init__(self, port: int) -> None:
        self.port = port

    def url(self, database: str) -> str:
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

    def create(self, database: str) -> str:
        """An empty database, in place of any of that name."""
        drop = f"DROP DATABASE IF EXISTS {database}"
        sql(self.url("postgres"), QUIET, drop, f"CREATE DATABASE {database}")
        return self.url(database)

    def pgbench(self, callers: int, seconds: int) -> float:
        """Transactions a second, on new tables."""
        url = self.create("floor")
        sql(url, TABLES)
        script = Path(__file__).with_name("decision.sql")
        options = ["-n", "-M", "prepared", f"-c{callers}", "-j2", f"-T{seconds}", f"-f{script}"]
        report = subprocess.check_output(["pgbench", *options, url], text=True)
        return float(re.findall(r"tps = ([\d.]+)", report)[0])

    def round_trip(self) -> float:
        """The mean time of an empty query, in seconds."""
        command = ["pgbench", "-n", "-t500", "-f-", self.url("postgres")]
        report = subprocess.check_output(command, input="SELECT;", text=True)
        return 1 / float(re.findall(r"tps = ([\d.]+)", report)[0])


def sql(url: str, *statements: str) -> str:
    commands = [f"--command={statement}" for statement in statements]
    return subprocess.check_output(
        ["psql", "-XqAt", "-vON_ERROR_STOP=1", *commands, url], text=True
    )


@contextmanager
def postgres(scratch: Path | None) -> Iterator[Postgres]:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    # The server refuses to run as root.
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        if user:
            shutil.chown(folder, user)

        def run(*command: str) -> None:
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "data")
        settings = f"-p {port} -h 127.0.0.1 -k ''"
        run("pg_ctl", "-D", "data", "-l", "log", "-o", settings, "start")
        try:
            yield Postgres(port)
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
