"""A scratch PostgreSQL server with its default settings, for a benchmark."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def sql(url: str, *statements: str) -> str:
    commands = [f"--command={statement}" for statement in statements]
    return subprocess.check_output(
        ["psql", "-XqAt", "-vON_ERROR_STOP=1", *commands, url], text=True
    )


@contextmanager
def postgres(scratch: Path | None) -> Iterator[int]:
    """Its port. The programs must be on `PATH`."""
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
            yield port
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
