"""Runs the same code in a sandbox and with none, as this user and, for root, as an ordinary one."""

import atexit
import contextlib
import functools
import itertools
import os
import shutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

import psutil
import pytest

from support.harness import BINARY, Leastwise, role
from support.raw_mcp import PATIENCE

CANARY = "canary-7d1f0c"
# The sandbox's own, so that a control runs the same interpreters.
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# It needs no entry in /etc/passwd. It is not `nobody`, as whom a namespace shows every stranger.
ORDINARY = 54321
USERS = {"root": 0, "ordinary": ORDINARY} if os.geteuid() == 0 else {"ordinary": os.geteuid()}


@pytest.fixture(params=USERS)
def user(request, cleanup):
    # Other users can't enter `tmp_path`. And beneath /tmp, a sandbox may write by its own right.
    home = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="leastwise-", dir="/var/tmp"))
    return User(USERS[request.param], Path(home).resolve(), cleanup)


@functools.cache
def public_binary():
    """A copy that any user can run."""
    folder = Path(tempfile.mkdtemp(prefix="leastwise-", dir="/var/tmp"))
    atexit.register(shutil.rmtree, folder)
    binary = Path(shutil.copy(BINARY, folder))
    for path in (folder, binary):
        path.chmod(0o755)
    return binary


def coder(name="coder", *allow, **sandbox):
    """A role whose code nothing but the sandbox stands in the way of."""
    return role(name, "sandbox.exec", *allow, sandbox={"review": "off", **sandbox})


def execute(agent, code, language="python"):
    decision = agent.call("sandbox.exec", language=language, code=textwrap.dedent(code))
    assert "exit_code" in decision.get("result", {}), decision
    return decision["result"]


def printed(agent, code, language="python"):
    """The output of code that must succeed."""
    result = execute(agent, code, language)
    assert result["exit_code"] == 0, result
    return result["stdout"]


def named(marker):
    """The live processes that have this word in their command line."""
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if marker in (process.info["cmdline"] or [])]


def cgroups_of(pid):
    """The cgroups that this runtime has made. It shares the tests' own."""
    folders = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, path = line.split(":", 2)
        folders += Path(f"/sys/fs/cgroup/{controller}{path}").glob(f"leastwise-{pid}-*")
    return folders


class User:
    """Owns `home` and all that is made through it, so that no file's mode protects anything."""

    def __init__(self, uid, home, cleanup):
        self.uid, self.home, self.cleanup = uid, home, cleanup
        self.switch, self.binary = {}, BINARY
        self._numbers = itertools.count(1)
        if uid != os.geteuid():
            self.switch = {"user": uid, "group": uid, "extra_groups": []}
            self.binary = public_binary()
        self.own()

    def own(self):
        if self.switch:
            for path in (self.home, *self.home.rglob("*")):
                os.lchown(path, self.uid, self.uid)

    def folder(self, name):
        (self.home / name).mkdir(parents=True, exist_ok=True)
        self.own()
        return self.home / name

    def file(self, name, text=CANARY):
        (self.folder(Path(name).parent) / Path(name).name).write_text(text)
        self.own()
        return self.home / name

    def install(self, policy, env=None, folder=None):
        folder = folder or self.home / f"leastwise{next(self._numbers)}"
        leastwise = self.cleanup.enter_context(Theirs(self, folder, policy, env))
        self.own()
        return leastwise

    def serve(self, policy, env=None, **popen):
        return self.install(policy, env).start(**popen)

    def agent(self, **sandbox):
        """An agent of a runtime of its own."""
        return self.serve(coder(**sandbox)).open_run("coder")

    def start(self, code, language="python", env=None, **popen):
        """Starts code with no sandbox."""
        program = {"python": "python3", "bash": "bash"}[language]
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": self.home}
        process = subprocess.Popen(
            [program, "-c", textwrap.dedent(code)],
            env={"PATH": SYSTEM_PATH, **(env or {})},
            text=True,
            **options | self.switch | popen,
        )
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def unconfined(self, code, language="python", **options):
        """The output of code that must succeed with no sandbox."""
        process = self.start(code, language, **options)
        output, _ = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, output
        return output

    def ends_later(self, process):
        """For a `psutil` process that the test's own code has left behind."""

        @self.cleanup.callback
        def end():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


class Theirs(Leastwise):
    """A runtime that runs as `user`."""

    def __init__(self, user, *details):
        self.user = user
        super().__init__(*details)

    def command(self, *words):
        return [str(self.user.binary), *super().command(*words)[1:]]

    def cli(self, *words, input=""):
        options = {"env": self.env, "capture_output": True, "text": True, "timeout": PATIENCE}
        options |= {"cwd": self.folder, **self.user.switch}
        return subprocess.run(self.command(*words), input=input, **options)

    def start(self, **popen):
        super().start(cwd=self.folder, **self.user.switch, **popen)
        assert psutil.Process(self.process.pid).uids().effective == self.user.uid
        return self
