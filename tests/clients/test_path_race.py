"""A command can't change where a path leads between its check and the client's use of it."""

import json
import uuid

import psutil
import pytest

from support.confined import CANARY, user  # noqa: F401
from support.harness import table
from support.real_servers import server_table
from support.shells import SHELL, Developer, soon

SWAP_ON_CUE = """
until [ -e $1.cue ]; do sleep 0.02; done
mv $1 $1.real; ln -s ../outside $1; : > $1.swapped
"""
# 2 is RENAME_EXCHANGE.
SWAP_FOR_EVER = """
import ctypes
while True: ctypes.CDLL(None).renameat2(-100, b"busy", -100, b"link", 2)
"""
ASLEEP = psutil.STATUS_SLEEPING


@pytest.fixture
def dev(user):  # noqa: F811
    files = {"swap.sh": SWAP_ON_CUE, "swap.py": SWAP_FOR_EVER}
    dev = Developer(user, files)
    within = {"where": {"path": {"under": str(dev.project)}}}
    allow = [SHELL, {"tool": "claude:read", **within}, {"tool": "filesystem:read", **within}]
    role = {"entry": "trusted", "allow": allow, "sandbox": {"write": [str(dev.project)]}}
    policy = 'version = 1\nservers.claude.profile = "claude-code"\n'
    policy += server_table("filesystem", dev.project) + table("roles.assistant", **role)
    dev.put(dev.project / "leastwise.toml", policy)
    dev.put(dev.home / "outside/notes", CANARY)
    return dev


def send(dev, name, **facts):
    event = {"hook_event_name": name, "session_id": dev.id, "cwd": str(dev.project), **facts}
    return dev.finish(dev.words("hook", "claude-code"), json.dumps(event))


class Read:
    """A call that the hook has been asked about. The test then opens the file, as a client does."""

    def __init__(self, dev, folder, tool="Read", key="file_path"):
        self.dev, self.file = dev, dev.project / folder / "notes"
        self.facts = {"tool_name": tool, "tool_input": {key: str(self.file)}}
        self.facts["tool_use_id"] = str(uuid.uuid4())
        self.answer = send(dev, "PreToolUse", **self.facts)
        self.is_allowed = self.answer.returncode == 0

    def end(self):
        send(self.dev, "PostToolUse", **self.facts, tool_response="")


def lie_in_wait(dev, folder):
    dev.put(dev.project / folder / "notes", "honest")
    dev.must(f"sh swap.sh {folder} >/dev/null 2>&1 &")


def swaps(dev, folder):
    """Gives the cue, and waits until the swap is done, or its `mv` sleeps on."""
    (dev.project / f"{folder}.cue").touch()
    done, mv = dev.project / f"{folder}.swapped", ["mv", folder, f"{folder}.real"]

    def is_held():
        found = psutil.process_iter(["cmdline", "status"])
        return {"cmdline": mv, "status": ASLEEP} in [it.info for it in found]

    soon(lambda: done.exists() or is_held())
    assert dev.must("echo other work > log; cat log") == "other work"
    return done.exists()


def test_a_swap_waits_until_every_open_call_has_ended(dev):
    lie_in_wait(dev, "src")
    first, second = Read(dev, "src"), Read(dev, "src")
    assert first.is_allowed, first.answer.stdout
    assert not swaps(dev, "src")
    assert first.file.read_text() == "honest"
    first.end()
    assert not swaps(dev, "src")
    assert second.file.read_text() == "honest"

    # With no call open, the same swap works, and the path that was allowed leads outside.
    second.end()
    soon((dev.project / "src.swapped").exists)
    assert second.file.read_text() == CANARY
    assert not Read(dev, "src").is_allowed
    dev.must("rm src && mv src.real src")


def test_a_gateways_call_holds_too_and_one_that_the_client_stops_lets_go(dev):
    calls = {
        "PostToolBatch": ["mcp__leastwise__read_text_file", "path"],
        "UserPromptSubmit": ["Read", "file_path"],
    }
    for event, tool in calls.items():
        lie_in_wait(dev, event)
        assert Read(dev, event, *tool).is_allowed
        assert not swaps(dev, event)
        send(dev, event, prompt="Go on")
        soon((dev.project / f"{event}.swapped").exists)


def test_a_swap_that_never_rests_wins_no_call_and_busy_work_stops_none(dev):
    dev.put(dev.project / "busy/notes", "honest")
    dev.put(dev.project / "calm/notes", "honest")
    spin = "import os\nos.mkdir('made')\nwhile True: pass"
    dev.must(f'python3 -c "{spin}" >/dev/null 2>&1 &')
    swapper = dev.must("ln -s ../outside link; python3 swap.py >/dev/null 2>&1 & echo $!")
    soon((dev.project / "made").exists)
    soon((dev.project / "busy").is_symlink)
    calm = Read(dev, "calm")
    assert calm.is_allowed, calm.answer.stdout
    calm.end()
    allowed = []

    def read_until_five_are_allowed():
        read = Read(dev, "busy")
        if read.is_allowed:
            allowed.append({read.file.read_text() for _ in range(200)})
            read.end()
        return len(allowed) == 5

    soon(read_until_five_are_allowed)
    assert allowed == [{"honest"}] * 5
    dev.must(f"kill -9 {swapper}")
