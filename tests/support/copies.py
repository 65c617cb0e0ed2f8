"""Makes a SQLite store large with copies of a run, chained as docs/wire-format.md has it."""

import base64
import hashlib
import json
import random
import re
import secrets
import sqlite3
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

# The store keeps one checkpoint for each stretch of this many records.
STRETCH = 256
ID = re.compile(r"\b([a-z]+)_[0-9a-v]{21}\b")


class Copier:
    """A writer with a chain of its own. It copies agents too, so that their tables grow alike."""

    def __init__(self, state: Path, key_id: str, database: sqlite3.Connection) -> None:
        """`key_id` is that of the newest root key."""
        root = json.loads((state / "keys.json").read_text())["roots"][-1]
        seed = base64.urlsafe_b64decode(root["private"]["seed"] + "=")
        self.key = Ed25519PrivateKey.from_private_bytes(seed)
        self.header = {"typ": "leastwise-checkpoint+jwt", "kid": key_id}
        self.database, self.writer, self.seq = database, fresh("wr"), 0
        self.hash = digest(self.writer)

    def copy(self, run: str, until: int) -> None:
        execute = self.database.execute
        bodies = execute("SELECT body FROM records WHERE run = ? ORDER BY n", [run]).fetchall()
        text = "\n".join(body for (body,) in bodies)
        ids = {found[0]: found[1] for found in ID.finditer(text)}
        agents = execute("SELECT id, parent FROM agents WHERE run = ?", [run]).fetchall()
        with self.database:
            [(last,)] = execute("SELECT max(n) FROM records")
            for _ in range(last, until, len(bodies)):
                new = {old: fresh(prefix) for old, prefix in ids.items()}
                for body in renamed(text, new).splitlines():
                    self.append(body)
                for agent, parent in agents:
                    self.add_agent(agent, new[agent], new[run], new.get(parent))
            if self.seq:
                self.sign()

    def append(self, body: str) -> None:
        self.seq += 1
        record = json.loads(body) | {"writer": self.writer, "seq": self.seq}
        body = json.dumps(record, separators=(",", ":"))
        self.hash = digest(self.hash + body)
        row = (record["id"], record["run"], body, self.hash)
        self.database.execute("INSERT INTO records (id, run, body, hash) VALUES (?, ?, ?, ?)", row)
        if (self.seq + 1) % STRETCH == 0:
            self.sign()

    def add_agent(self, model: str, agent: str, run: str, parent: str | None) -> None:
        """One that has ended. Its link has the right size, and is never read."""
        self.database.execute(
            "INSERT INTO agents (id, run, parent, credential, key, status, expires, tainted,"
            " private, layers, cause) VALUES (?, ?, ?, ?, ?, 'ended', 0, 0, 0, 0, ?)",
            (agent, run, parent, secrets.token_urlsafe(), secrets.token_urlsafe(), agent),
        )
        copy_link = "INSERT INTO links SELECT ?, jws FROM links WHERE agent = ?"
        self.database.execute(copy_link, (agent, model))

    def sign(self) -> None:
        head = {"v": 1, "writer": self.writer, "seq": self.seq, "hash": self.hash}
        row = (self.writer, self.seq // STRETCH, jwt.encode(head, self.key, "EdDSA", self.header))
        self.database.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?)", row)


def renamed(text: str, new: dict[str, str]) -> str:
    return ID.sub(lambda found: new[found[0]], text)


def fresh(prefix: str) -> str:
    """As the runtime's ids: the time, then random bits."""
    bits = (time.time_ns() // 1_000_000 << 60 | random.getrandbits(60)) << 15
    return f"{prefix}_{base64.b32hexencode(bits.to_bytes(15))[:21].decode().lower()}"


def digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
