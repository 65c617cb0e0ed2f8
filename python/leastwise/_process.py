"""A runtime that this process started, and that doesn't outlive it."""

import importlib.metadata
import json
import logging
import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import IO

from ._errors import Error

# The runtime gives requests under way ten seconds, its default `--drain`.
STOP_SECONDS = 15

log = logging.getLogger("leastwise")

# The write end of each runtime's standard input. The kernel closes it however this process dies.
_lifelines: set[int] = set()
_forking = threading.RLock()


def find_binary() -> str:
    if named := os.environ.get("LEASTWISE_BIN"):
        return named
    # The wheel's own list of files is right for any install scheme, activated or not.
    for distribution in importlib.metadata.distributions(name="leastwise"):
        for file in distribution.files or ():
            if file.name == "leastwise" and (path := Path(file.locate())).is_file():
                return str(path)
    if on_path := shutil.which("leastwise"):
        return on_path
    raise Error(
        "bad_setup", "there is no `leastwise` binary: install the wheel or set LEASTWISE_BIN"
    )


class Process:
    def __init__(
        self, policy: str | os.PathLike[str], state: str | os.PathLike[str] | None, observe: bool
    ) -> None:
        command = [find_binary(), "serve", "--listen=127.0.0.1:0", "--until-stdin-closes"]
        command.append(f"--policy={os.fspath(policy)}")
        if state is not None:
            command.append(f"--state={os.fspath(state)}")
        if observe:
            command.append("--observe")
        self._owner = os.getpid()
        self._ready = False
        self._early: list[str] = []
        self._lock = threading.Lock()
        self._lifeline: int | None = None
        self._process = self._launch(command)
        self._relay = threading.Thread(target=self._relay_log, args=[self._process.stderr])
        self._relay.daemon = True
        self._relay.start()
        try:
            self.url, self.state = self._await_ready(state)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        self._cut_lifeline()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _launch(self, command: list[str]) -> subprocess.Popen[bytes]:
        with _forking:
            stdin, self._lifeline = os.pipe()
            _lifelines.add(self._lifeline)
        try:
            # In its own session it survives a Ctrl-C long enough for `with` blocks to end agents.
            pipe = subprocess.PIPE
            return subprocess.Popen(
                command, bufsize=0, stdin=stdin, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            self._cut_lifeline()
            raise Error("bad_setup", f"can't run {command[0]}: {error.strerror}") from None
        finally:
            os.close(stdin)

    def _await_ready(self, state: str | os.PathLike[str] | None) -> tuple[str, Path]:
        assert self._process.stdout
        with self._process.stdout as output:
            line = output.readline()
        if not line:
            self._relay.join(STOP_SECONDS)
            raise Error("bad_setup", "\n".join(["the runtime didn't start", *self._early]))
        with self._lock:
            self._ready = True
            for warning in self._early:
                log.warning("%s", warning)
        ready = json.loads(line)
        return ready["url"], Path(ready["state"] if state is None else state).absolute()

    def _relay_log(self, errors: IO[bytes]) -> None:
        with errors:
            for line in errors:
                self._note(line.decode(errors="replace").rstrip())

    def _note(self, line: str) -> None:
        with self._lock:
            if self._ready:
                log.warning("%s", line)
            else:
                self._early.append(line)

    def _cut_lifeline(self) -> None:
        with _forking:
            lifeline, self._lifeline = self._lifeline, None
            if lifeline is not None:
                _lifelines.remove(lifeline)
                os.close(lifeline)


def _leave_lifelines_to_the_parent() -> None:
    while _lifelines:
        os.close(_lifelines.pop())
    _forking.release()


os.register_at_fork(
    before=_forking.acquire,
    after_in_parent=_forking.release,
    after_in_child=_leave_lifelines_to_the_parent,
)
