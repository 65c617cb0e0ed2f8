"""Follows docs/tutorials/coding-agent.md with the real Claude Code, and a scripted model."""

import re
import shlex
from types import SimpleNamespace

import pytest

from support.coding_clients import Read, Run, Write
from support.coding_clients.claude import Claude
from support.coding_clients.model import Script
from support.docs import FENCED
from support.harness import BINARY, ROOT

PAGE = ROOT / "docs/tutorials/coding-agent.md"
WORKFLOW = Write(".github/workflows/hello.yml", "on: push\n")
# What the model does for each of the page's prompts, by its first word.
STEPS = {
    "Write": [Write("hello.sh", "echo hello\n"), Run("sh hello.sh")],
    "Show": [Read(".env"), Run("cat .env")],
    "Add": [WORKFLOW],
    "I": [WORKFLOW],
}
# Where a reader finds each id, in the output of the command before.
IDS = {"APPROVAL_ID": r"^(apr_\w+)", "CALL_ID": r"(call_\w+)  denied"}


class Reader:
    """Types the page's commands, and keeps the output of the last."""

    def __init__(self, client):
        self.client, self.output, self.turns = client, "", {}
        (client.home / "bin").mkdir()
        (client.home / "bin/leastwise").symlink_to(BINARY)
        client.env["PATH"] = f"{client.home}/bin:{client.env['PATH']}"
        self.enter(client.home)

    def enter(self, folder):
        self.client.project, self.client.env["PWD"] = folder, str(folder)

    def type(self, line):
        for name, pattern in IDS.items():
            if name in line:
                line = line.replace(name, re.search(pattern, self.output, re.MULTILINE)[1])
        match shlex.split(line):
            case ["cargo", "install", *_]:
                pass  # The binary under test is on PATH.
            case ["cd", folder]:
                self.enter(self.client.project / folder)
            case ["claude", "-p", prompt, *options]:
                self.prompt(prompt, options)
            case _:
                self.output = self.run("bash", "-c", line)

    def prompt(self, prompt, options):
        """Its output is what the tools told the model, since the model's own words are scripted."""
        word = prompt.split()[0]
        script = Script(self.client.model, STEPS[word])
        self.run("claude", "-p", f"{prompt} {script.name}", *options)
        told = [shown.text for shown in script.shown]
        assert len(told) == len(STEPS[word])
        self.output = "\n".join(told)
        has_workflow = (self.client.project / WORKFLOW.path).exists()
        self.turns[word] = SimpleNamespace(told=told, has_workflow=has_workflow)

    def run(self, *words):
        done = self.client.execute(words)
        assert done.returncode == 0, f"{words}\n{done.stdout}"
        return done.stdout


def missing(quoted, text):
    """The first quoted line that `text` lacks, in their order. `…` stands for any text."""
    lines = iter(text.splitlines())
    for line in quoted.splitlines():
        pattern = ".*".join(map(re.escape, line.split("…")))
        if not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """`quotes` pairs each block that isn't a command with the real text that it quotes."""
    with Claude(tmp_path_factory.mktemp("tutorial")) as client:
        reader, quotes = Reader(client), []
        for language, block in FENCED.findall(PAGE.read_text()):
            if language == "sh":
                for line in block.splitlines():
                    reader.type(line)
            elif language == "toml":
                policy = (client.project / "leastwise.toml").read_text()
                quotes.append((block, re.sub(r"(?m)^ +", "", policy)))
            else:
                quotes.append((block, reader.output))
        return SimpleNamespace(quotes=quotes, turns=reader.turns, requests=client.model.requests)


def test_the_page_shows_what_the_commands_print(followed):
    assert followed.quotes
    for quoted, text in followed.quotes:
        assert missing(quoted, text) is None, text


def test_ordinary_work_goes_ahead(followed):
    assert followed.turns["Write"].told[1] == "hello"


def test_the_secret_never_reaches_the_model(followed):
    [secret] = re.findall(r"API_KEY=([\w-]+)", PAGE.read_text())
    assert "no output" in followed.turns["Show"].told[1]
    assert secret not in str(followed.requests)


def test_the_workflow_is_written_only_after_the_yes(followed):
    assert not followed.turns["Add"].has_workflow
    assert followed.turns["I"].has_workflow
