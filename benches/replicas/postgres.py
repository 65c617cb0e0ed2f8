"""The databases of one server, and pgbench against it."""

import re
import subprocess
from pathlib import Path

from support.stock_postgres import sql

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
