"""Stores as the first release kept them, made from its frozen state without today's binary."""

import hashlib
import json
import shutil
import sqlite3
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from support.copies import Copier

ROOT = Path(__file__).resolve().parents[2]
FROZEN = ROOT / "tests/formats/1"
PSQL = [str(ROOT / ".peers/postgres/bin/psql"), "-XAtq", "-vON_ERROR_STOP=1"]
KEPT = json.loads((FROZEN / "test-only-credentials.json").read_text())
# That release wrote its schema for SQLite, and made these changes for PostgreSQL.
DIALECT = {
    " STRICT, WITHOUT ROWID;": ";",
    " STRICT;": ";",
    " INTEGER": " BIGINT",
    " REAL": " DOUBLE PRECISION",
    " TEXT": ' TEXT COLLATE "C"',
}
# Its escapes for U+0000, and then those of `COPY`.
ESCAPES = {"\x01": "\x01b", "\0": "\x01a", "\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


def thaw(state: Path, records: int) -> Path:
    """A copy of the frozen state folder, grown to about so many records. It returns the store."""
    # Git keeps no modes.
    state.mkdir(mode=0o700)
    for file in (FROZEN / "test-only-state").iterdir():
        shutil.copyfile(file, state / file.name).chmod(0o600)
    key_id = json.loads((FROZEN / "jwks.json").read_text())["keys"][0]["kid"]
    with closing(sqlite3.connect(store := state / "leastwise.db")) as database:
        Copier(state, key_id, database).copy(KEPT["agents"]["lead"]["run"], until=records)
    return store


def move_to_postgresql(store: Path, url: str) -> None:
    """What that release's `store move` left in the database."""
    with (
        closing(sqlite3.connect(store)) as database,
        subprocess.Popen(
            [*PSQL, "--single-transaction", "-f-", url], stdin=subprocess.PIPE
        ) as psql,
    ):
        assert psql.stdin
        psql.stdin.writelines(line.encode() + b"\n" for line in script(database))
    if psql.returncode:
        raise OSError(f"psql exited with status {psql.returncode}")
    store.unlink()


def script(database: sqlite3.Connection) -> Iterator[str]:
    schema = "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY type DESC"
    for kind, name, sql in database.execute(schema).fetchall():
        yield replaced(f"{sql};", DIALECT)
        if kind == "table":
            yield f"COPY {name} FROM STDIN;"
            for row in database.execute(f"SELECT * FROM {name}"):
                yield "\t".join(r"\N" if it is None else replaced(str(it), ESCAPES) for it in row)
            yield r"\."
    yield "CREATE TABLE leastwise_schema (version BIGINT); INSERT INTO leastwise_schema VALUES (1);"


def replaced(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


def stored_records(store: Path) -> tuple[int, str]:
    with closing(sqlite3.connect(store)) as database:
        return summary(body for (body,) in database.execute("SELECT body FROM records ORDER BY n"))


def summary(records: Iterable[str]) -> tuple[int, str]:
    """How many they are, and a digest of all of them in order."""
    count, digest = 0, hashlib.sha256()
    for record in records:
        count += 1
        digest.update(record.removesuffix("\n").encode() + b"\n")
    return count, digest.hexdigest()
