"""What the four clients share: a home, a project, a network and a model of their own."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile

from support.coding_clients.model import Model, Script
from support.coding_clients.network import Network
from support.coding_clients.steps import Call, Read, Run, Write
from support.harness import PATH, PEERS
from support.real_servers import repository

# Only a guard against hangs.
PATIENCE = 100


class Client(contextlib.ExitStack):
    """For use in a `with`. A test may change `env` and `options` before a conversation.

    A subclass gives `configure`, `command`, and the calls for each kind of step. Those are
    generators, which yield a `Call`, are sent its result, and return what the step showed.
    """

    def __init__(self, folder):
        super().__init__()
        self.home, self.project = folder / "home", repository(folder / "project")
        self.network = self.enter_context(Network())
        self.model = Model(self)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{PEERS / 'clients/bin'}{os.pathsep}{PATH}",
            "PWD": str(self.project),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }
        (folder / "tmp").mkdir(exist_ok=True)
        put(self.home / ".gitconfig", "[user]\nname = Ann\nemail = ann@good.test\n")
        self.configure(self.network.serve(self.model.answer))

    def converse(self, steps, prompt="", resume=False):
        """Returns a `Shown` for each step. The user types `prompt`."""
        script = Script(self.model, steps)
        done = self.execute(self.command(f"{prompt} Follow {script.name}".strip(), resume))
        self.output = done.stdout
        assert done.returncode == 0, done.stdout
        assert len(script.shown) == len(steps), f"stopped after {script.shown}\n{done.stdout}"
        return script.shown

    def resume(self, steps, prompt=""):
        """Carries on the last conversation, in a new process."""
        return self.converse(steps, prompt, resume=True)

    def execute(self, words):
        """Runs a command as the user would, in the project. `stdout` has both its streams."""
        # A file, since a process left in the background would hold a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            process = subprocess.Popen(
                [*self.network.enter, *words],
                cwd=self.project,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(PATIENCE)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            output.seek(0)
            return subprocess.CompletedProcess(words, process.wait(), output.read())

    def finish(self, request):
        """The call with which a script must end, if there is one."""
        return None

    def perform(self, step):
        match step:
            case Read(path):
                return (yield self.read(str(self.project / path)))
            case Write(path, text):
                return (yield from self.write(str(self.project / path), text))
            case Run(command):
                return (yield from self.run(command))
            case Call():
                return (yield step)
        raise TypeError(f"not a step: {step!r}")


def put(file, content):
    """Writes text as it is, and anything else as JSON."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
