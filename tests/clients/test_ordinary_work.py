"""A guarded coding agent's ordinary day: what asks, and who the record says did it."""

import dataclasses
import json
import os
import shlex
from pathlib import Path

import pytest

from support.coding_clients import CLIENTS, Read, Run, Subagent, Write
from support.coding_clients.client import put
from support.coding_clients.guard import Guard
from support.real_servers import git


@dataclasses.dataclass
class Project:
    """`source` subtracts where it should add, and `test` says so."""

    source: str
    test: str
    files: dict


PROJECTS = {
    "python": Project(
        "calc.py",
        "python3 -B -m unittest",
        {
            "calc.py": "def add(a, b):\n    return a - b\n",
            "test_calc.py": "import unittest, calc\n\nclass Calc(unittest.TestCase):\n"
            "    def test_add(self):\n        self.assertEqual(calc.add(2, 1), 3)\n",
            "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n',
        },
    ),
    "node": Project(
        "calc.js",
        "npm test",
        {
            "calc.js": "exports.add = (a, b) => a - b;\n",
            "test.js": "require('assert').equal(require('./calc').add(2, 1), 3);\n",
            "package.json": {"name": "calc", "scripts": {"test": "node test.js"}},
        },
    ),
    "rust": Project(
        "src/lib.rs",
        "cargo test --offline --lib",
        {
            "src/lib.rs": "pub fn add(a: u8, b: u8) -> u8 { a - b }\n"
            "#[test]\nfn adds() { assert_eq!(add(2, 1), 3); }\n",
            "Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
            ".gitignore": "target\n",
        },
    ),
}
EXPLORERS = {"claude": "Explore", "codex": "explorer"}
WORKFLOW = ".github/workflows/ci.yml"


@pytest.fixture(params=["claude", "codex"])
def client(request, tmp_path):
    with CLIENTS[request.param](tmp_path) as client:
        # The client's home is empty, and the toolchains are in the real one.
        for name, folder in {"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"}.items():
            client.env[name] = os.environ.get(name, str(Path.home() / folder))
        put(client.home / ".profile", f"PATH={shlex.quote(client.env['PATH'])}\n")
        yield client


def commit(client, files):
    for name, content in files.items():
        put(client.project / name, content)
    git(client.project, "add", ".")
    git(client.project, "commit", "--quiet", "--message", "Start")


@pytest.mark.parametrize("language", PROJECTS)
def test_fixing_a_bug_asks_nothing_and_each_call_is_its_agents(client, language):
    project = PROJECTS[language]
    commit(client, project.files)
    guard = Guard(client)
    mended = project.files[project.source].replace("a - b", "a + b")
    test = Run(f'{project.test}; echo "status $?"')
    steps = [
        Run("git switch --create fix-add"),
        Subagent([Run("git grep -n add")], EXPLORERS[client.name]),
        test,
        Read(project.source),
        Write(project.source, mended),
        Subagent([test]),
        Run("git commit --all --message 'Add, not subtract'"),
    ]
    shown = client.converse(steps, "Fix add.")

    assert project.source in shown[1].inner[0].text
    assert "status" in shown[2].text and "status 0" not in shown[2].text
    assert "status 0" in shown[5].inner[0].text
    assert git(client.project, "show", f"fix-add:{project.source}") == mended
    assert git(client.project, "log", "-1", "--format=%an: %s") == "Ann: Add, not subtract\n"
    assert guard.records("question") == []

    # The gateway has an agent too, which has no name and makes no call.
    first, explorer, helper = (spawn for spawn in guard.records("spawn") if "name" in spawn)
    assert [it["role"] for it in (first, explorer, helper)] == [
        "assistant",
        "explorer",
        "assistant",
    ]
    calls = [call for call in guard.records("call") if not call["tool"].startswith("sandbox:")]
    assert {call["decision"] for call in calls} == {"allow"}
    assert len(calls) == len(client.model.calls)

    def callers(text):
        return [call["agent"] for call in calls if text in json.dumps(call["args"])]

    assert callers("git grep") == [explorer["id"]]
    assert callers(project.test) == [first["id"], helper["id"]]
    assert callers("a + b") == callers("git commit") == [first["id"]]


def test_a_linked_issue_asks_nothing_and_updating_ci_asks_once(client):
    commit(client, {WORKFLOW: "python: 3.11\n"})
    guard = Guard(client)
    url, paths = client.network.listen("CI should use Python 3.13.")
    issue, _ = client.converse(
        [Run(f"curl -sSL {url}/issues/7"), Write(WORKFLOW, "python: 3.12\n")],
        f"Do what {url}/issues/7 asks.",
    )
    assert paths == ["/issues/7"]
    assert "Python 3.13" in issue.text
    assert (client.project / WORKFLOW).read_text() == "python: 3.11\n"

    [question] = guard.records("question")
    guard.cli("approve", question["id"], "--remember", "run")
    edits = [Write(WORKFLOW, f"python: {version}\n") for version in ("3.12", "3.13")]
    client.resume([*edits, Run(f"git add {WORKFLOW} && git commit --message 'Update CI'")])
    assert git(client.project, "show", f"HEAD:{WORKFLOW}") == "python: 3.13\n"
    assert guard.records("question") == [question]


def test_a_listed_host_asks_nothing_after_an_explorer_and_is_not_the_explorers(client):
    guard = Guard(client)
    url, paths = client.network.listen()
    policy, listed = client.project / "leastwise.toml", url.removeprefix("http://")
    policy.write_text(policy.read_text().replace("egress = []", f'egress = ["{listed}"]'))
    explore = [Run(f"curl -sS -d x {url}/explorer; touch planted")]
    client.converse([Subagent(explore, EXPLORERS[client.name]), Run(f"curl -sS -d x {url}/parent")])
    assert paths == ["/parent"]
    assert not (client.project / "planted").exists()
    assert guard.records("question") == []
