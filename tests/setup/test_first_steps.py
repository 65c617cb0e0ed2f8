"""What a newcomer is told is true, and `init` reads a client's settings where the client does."""

import json
import shlex
import shutil
import subprocess

import pytest

from support.coding_clients.client import put
from support.harness import BINARY
from support.new_user import Newcomer, real


@pytest.fixture
def user(tmp_path, cleanup):
    yield Newcomer(tmp_path, cleanup).with_clients()
    # A keeper ends when its socket goes.
    shutil.rmtree(tmp_path / "state", ignore_errors=True)


def test_the_first_command_in_the_help_writes_a_policy(user):
    first = next(line for line in user.run("--help").splitlines() if line.startswith("  "))
    program, *words = shlex.split(first.strip().split("  ")[0])
    assert program == "leastwise"
    assert "init --wrap" in user.run(*words)
    assert "no findings" in user.run("check")


def test_a_typed_path_vouches_only_if_absolute_as_the_policy_says(user):
    user.run("init", "--client", "claude-code")
    assert "an absolute path that you type" in user.policy.read_text()
    assert "A relative path doesn't count" in user.policy.read_text()
    relative = ".github/workflows/ci.yml"
    file = str(user.project.resolve() / relative)

    def write_after_typing(path):
        def hook(name, **event):
            event |= {"hook_event_name": name, "session_id": path, "cwd": str(user.project)}
            options = {"env": user.env, "cwd": user.project, "capture_output": True, "text": True}
            words = [BINARY, "hook", "claude-code"]
            return subprocess.run(words, input=json.dumps(event), **options)

        hook("UserPromptSubmit", prompt=f"Edit {path}")
        given = {"file_path": file, "content": "x"}
        return hook("PreToolUse", tool_use_id="t", tool_name="Write", tool_input=given)

    assert write_after_typing(file).returncode == 0
    assert "needs_approval" in write_after_typing(relative).stderr


@pytest.mark.parametrize("name", ["settings.json", "system-defaults.json"])
def test_a_server_that_geminis_system_settings_exclude_stays_off(user, tmp_path, name):
    servers = {each: real("filesystem", user.project) for each in ("barred", "files")}
    user.has(servers, user.home / ".gemini/settings.json")
    user.env["GEMINI_CLI_SYSTEM_SETTINGS_PATH"] = str(tmp_path / "system/settings.json")
    put(tmp_path / "system" / name, json.dumps({"mcp": {"excluded": ["barred"]}}))
    user.run("init", "--client", "gemini")
    assert set(user.written()["servers"]) == {"gemini", "files"}


def test_geminis_settings_are_read_from_its_own_home(user, tmp_path):
    own, user.env["GEMINI_CLI_HOME"] = tmp_path / "own/.gemini", str(tmp_path / "own")
    user.has({"files": real("filesystem", user.project)}, own / "settings.json")
    wrap = ["init", "--wrap", "--client", "gemini"]
    assert "doesn't trust this folder" in user.run(*wrap)
    assert "files" in user.written()["servers"]

    put(own / "trustedFolders.json", json.dumps({str(user.project.resolve()): "TRUST_FOLDER"}))
    assert "won't fire" not in user.run(*wrap)

    user.env["GEMINI_CLI_SYSTEM_SETTINGS_PATH"] = str(tmp_path / "system.json")
    put(tmp_path / "system.json", json.dumps({"hooksConfig": {"enabled": False}}))
    assert "hooks are turned off" in user.run(*wrap)
