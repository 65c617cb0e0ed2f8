"""The manual's Python runs, from the checkout and from an installed package."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support.coding_clients import CLIENTS, Run
from support.coding_clients.guard import Guard
from support.harness import BINARY, PEERS, ROOT

UV = PEERS / "uv/bin/uv"
MANUAL = ROOT / "docs/python.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


def examples(page):
    """Each program, with the last policy above it."""
    text = page.read_text()

    def policy_above(code):
        return max(blocks(page, "toml"), key=lambda toml: text.find(toml, 0, text.index(code)))

    return [(code, policy_above(code)) for code in blocks(page, "python")]


def run_example(python, code, policy, folder, **env):
    """A comment after a `print` is what it must print."""
    folder.mkdir()
    (folder / "leastwise.toml").write_text(policy)
    (folder / "example.py").write_text(code)
    env = {"PATH": os.defpath, "HOME": folder, "XDG_STATE_HOME": folder / "state", **env}
    command = [python, "-W", "error", "example.py"]
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    assert promised and ran.stdout.splitlines() == promised


EXAMPLES = examples(MANUAL) + examples(ROOT / "docs/remote-agents.md")


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_prints_what_its_comments_say(tmp_path, number):
    env = {"LEASTWISE_BIN": BINARY, "PYTHONPATH": ROOT / "python"}
    run_example(sys.executable, *EXAMPLES[number], tmp_path / "example", **env)


def build(*command):
    """In the dev profile and the checkout's target folder, only this workspace is compiled."""
    target = os.environ.get("CARGO_TARGET_DIR", ROOT / "target")
    env = os.environ | {"CARGO_TARGET_DIR": target, "MATURIN_PEP517_ARGS": "--profile dev"}
    ran = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def a_built_wheel(folder):
    build(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def a_git_url(folder):
    """Of the files as they stand, so that the shared target folder never holds older code."""
    for name in build("git", "ls-files", "-z", "-co", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        build(*git, *words)
    return f"git+{folder.as_uri()}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [a_built_wheel, a_git_url])
def test_installed_in_an_empty_environment_it_runs_an_example_and_guards_a_client(tmp_path, source):
    environment = tmp_path / "environment"
    python = environment / "bin/python"
    build(UV, "venv", "--no-project", "--python", sys.executable, environment)
    build(UV, "pip", "install", "--no-cache", "--python", python, source(tmp_path / "source"))
    assert len(build(UV, "pip", "freeze", "--python", python).splitlines()) == 1
    assert list(environment.glob("lib/*/site-packages/leastwise/py.typed"))
    first, *_ = examples(ROOT / "README.md") or examples(MANUAL)
    run_example(python, *first, tmp_path / "example")

    (tmp_path / "client").mkdir()
    with CLIENTS["claude"](tmp_path / "client") as client:
        (client.project / ".env").write_text("KEY=hunter2\n")
        steps = [Run("cat .env > seen; echo done >> seen")]
        client.converse(steps)
        assert (client.project / "seen").read_text() == "KEY=hunter2\ndone\n"
        Guard(client, environment / "bin/leastwise")
        client.converse(steps)
        assert (client.project / "seen").read_text().split() == ["done"]
