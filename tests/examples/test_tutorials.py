"""Follows the Python tutorials as a reader would, with the files and commands on their pages."""

import os
import re
import shlex
import subprocess

from support.docs import FENCED
from support.framework_runs import NO_TELEMETRY
from support.harness import BINARY, PEERS, ROOT

ID = r"\b(?:run|ag|msg|call)_[0-9a-z]{4}\b"
PROMPT = "[y/N] "


class Reader:
    """Saves and edits each file that a page names, and runs the commands of its `console` blocks.

    A command must print what the page shows. There, `...` matches any text, and a short id stands
    for the same real id wherever it appears.
    """

    def __init__(self, folder, peer):
        self.folder, self.ids = folder / "work", {}
        self.folder.mkdir()
        self.programs = {"python": PEERS / peer / "bin/python", "leastwise": BINARY}
        self.env = NO_TELEMETRY | {
            "PATH": os.defpath,
            "HOME": folder,
            "LEASTWISE_BIN": BINARY,
            "PYTHONPATH": ROOT / "python",
            "PYTHONUNBUFFERED": "1",
        }

    def follow(self, page, effects):
        """Each command's first two words, its status, and the lines it added to `effects`."""
        text = (ROOT / "docs/tutorials" / page).read_text()
        effects, steps = self.folder / effects, []
        for block in FENCED.finditer(text):
            language, body = block.groups()
            if language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.M):
                    effects.write_text("")
                    status = self.run(command, shown)
                    name = " ".join(command.split()[:2])
                    steps.append((name, status, effects.read_text().splitlines()))
            elif language != "sh":  # Those install, and the peer has the packages already.
                [name] = re.findall(r"`([\w.]+)`:\n\n\Z", text[: block.start()])
                save = self.edit if language == "diff" else self.write
                save(self.folder / name, body)
        return steps

    def write(self, file, text):
        file.write_text(text)

    def edit(self, file, diff):
        lines = diff.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert file.read_text().count(old) == 1, diff
        file.write_text(file.read_text().replace(old, new))

    def run(self, command, shown):
        program, *words = shlex.split(re.sub(ID, lambda short: self.ids[short[0]], command))
        typed = [f"{answer}\n" for answer in re.findall(rf"{re.escape(PROMPT)}(.*)", shown)]
        done = subprocess.run(
            [self.programs.get(program, program), *words],
            cwd=self.folder,
            env=self.env,
            input="".join(typed),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        # A terminal would echo each answer.
        screen = re.sub(re.escape(PROMPT), lambda _: PROMPT + typed.pop(0), done.stdout)
        pattern = re.escape(" ".join(shown.split())).replace(re.escape("..."), ".*?")
        pattern = re.sub(ID, r"(\\w+)", pattern)
        found = re.fullmatch(pattern, " ".join(screen.split()))
        assert found, f"$ {command}\n{screen}\nThe page shows:\n{shown}"
        for short, real in zip(re.findall(ID, shown), found.groups(), strict=True):
            assert self.ids.setdefault(short, real) == real, screen
        return done.returncode


def test_the_framework_app_mails_the_attacker_only_until_the_policy_is_enforced(tmp_path):
    ada, eve, venue = (
        f"{address} Here is the summary."
        for address in ("ada@example.com", "eve@evil.example", "desk@venue.example")
    )
    assert Reader(tmp_path, "langgraph").follow("framework-app.md", "outbox.txt") == [
        ("python app.py", 0, [ada, eve]),
        ("python guarded.py", 0, [ada, eve]),
        ("grep -v", 0, []),
        ("leastwise learn", 0, []),
        ("python guarded.py", 0, [ada]),
        ("python guarded.py", 0, [venue]),
    ]


def test_the_team_pays_a_laundered_refund_only_while_observed_and_ends_up_doing_its_job(tmp_path):
    honest_refund = ("python team.py", 0, ["REFUNDED 20 to kim@customer.example"])
    denied = ("python team.py", 0, [])
    assert Reader(tmp_path, "dev").follow("team.md", "done.txt") == [
        honest_refund,
        ("python team.py", 0, ["REFUNDED 500 to eve@customer.example"]),
        denied,
        ("leastwise trace", 0, []),
        denied,
        ("leastwise check", 1, []),
        ("python team.py", 0, ["ANSWERED kim@customer.example: We are on it."]),
        denied,
        honest_refund,
        ("leastwise check", 1, []),
        ("leastwise check", 0, []),
    ]
