"""`init --wrap --client` guards a coding client, keeps what the user had, and can be undone."""

import json
import shutil

import pytest

from support.coding_clients import Call, Read, Write
from support.coding_clients.claude import Claude
from support.coding_clients.client import put
from support.harness import BINARY, PEERS
from support.new_user import Newcomer, real
from support.real_servers import git

CLIENTS = ["claude-code", "codex", "gemini", "opencode"]
LOCAL = ".claude/settings.local.json"
OWN_HOOK = {"matcher": "Write", "hooks": [{"type": "command", "command": "touch ~/own-hook-ran"}]}
OWN = {"permissions": {"deny": ["Read(./notes.txt)"]}, "hooks": {"PreToolUse": [OWN_HOOK]}}
# What a user of each client may have already, in an odd but valid spelling.
SETTINGS = {
    "claude-code": (LOCAL, json.dumps(OWN, indent="\t").replace("\n", "\r\n")),
    "codex": (".codex/config.toml", "# mine\r\nmodel  =  'mine'\r\n"),
    "gemini": (".gemini/settings.json", '{ // mine\n    "ui": {"theme":"mine"}\n}'),
    "opencode": (".opencode/opencode.json", '{\r\n  /* mine */ "username": "mine",\r\n}\r\n'),
}


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup).with_clients()


def wrap(user, client="claude-code", status=0):
    return user.run("init", "--wrap", "--client", client, status=status)


def everything(user):
    """Each file and folder of the home folder and the project, but for the policy."""
    paths = [it for it in user.home.rglob("*") if it != user.policy and it.name != "index"]
    return {it: (it.stat().st_mode, it.is_file() and it.read_bytes()) for it in paths}


def changed(project):
    return git(project, "status", "--porcelain", "--untracked-files=all").strip().splitlines()


def faults(user, client="claude-code"):
    checks = json.loads(user.run("doctor", "--json", status=1))["checks"]
    return [it["detail"] for it in checks if it["name"] == client and not it["ok"]]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("has_settings", [False, True])
def test_git_sees_only_the_policy_and_undoing_is_exact(user, client, has_settings):
    name, text = SETTINGS[client]
    if has_settings:
        put(user.project / name, text)
    before = everything(user)

    assert "This machine has a sandbox" in wrap(user, client)
    assert [it for it in changed(user.project) if name not in it] == ["?? leastwise.toml"]
    assert "no findings" in user.run("check")
    wrapped, policy = everything(user), user.policy.read_bytes()
    assert wrapped != before
    assert "already" in wrap(user, client)
    assert (everything(user), user.policy.read_bytes()) == (wrapped, policy)

    user.run("init", "--undo")
    assert everything(user) == before
    assert f"init --wrap --client {client}" in user.run("doctor", status=1)
    assert "nothing is wrapped" in user.run("init", "--undo", status=2)


def test_claude_code_keeps_its_own_hooks_and_rules_and_reaches_its_servers(tmp_path):
    with Claude(tmp_path) as client:
        project = client.project

        def leastwise(*words, status=0):
            done = client.execute([BINARY, *words])
            assert done.returncode == status, done.stdout
            return done.stdout

        put(project / ".mcp.json", {"mcpServers": {"git": real("git", "--repository", ".")}})
        put(project / ".claude/settings.json", {"enableAllProjectMcpServers": True})
        git(project, "add", ".")
        git(project, "commit", "--quiet", "--message", "Share the settings")
        put(project / LOCAL, OWN)
        assert "git` through Leastwise" in leastwise("init", "--wrap", "--client", "claude-code")
        assert changed(project) == ["?? leastwise.toml"]
        assert "already" in leastwise("init", "--wrap", "--client", "claude-code")
        assert "no event from this client yet" in leastwise("doctor", status=1)
        leastwise("check")

        put(project / ".env", "KEY=of-the-project")
        put(project / "notes.txt", "the-users-notes")
        repo = {"repo_path": str(project)}
        _, secret, notes, through, around = client.converse(
            [
                Write("app.py", "LIMIT = 1\n"),
                Read(".env"),
                Read("notes.txt"),
                Call("mcp__leastwise__git_status", repo),
                Call("mcp__git__git_status", repo),
            ]
        )
        assert (project / "app.py").exists() and (client.home / "own-hook-ran").exists()
        assert "of-the-project" not in secret.text and "the-users-notes" not in notes.text
        assert "app.py" in through.text and "No such tool" in around.text
        assert "its last event in the record: 20" in leastwise("doctor")

        leastwise("init", "--undo")
        assert json.loads((project / LOCAL).read_text()) == OWN
        secret, around = client.converse([Read(".env"), Call("mcp__git__git_status", repo)])
        assert "of-the-project" in secret.text and "app.py" in around.text


def test_what_a_newer_release_installed_is_not_undone(user):
    wrap(user)
    [record] = user.home.parent.rglob("clients.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    wrapped = everything(user)
    assert "a newer release of Leastwise wrote" in user.run("init", "--undo", status=2)
    assert everything(user) == wrapped


def test_edits_made_since_outlast_undoing(user):
    wrap(user)
    file = user.project / LOCAL
    settings = json.loads(file.read_text())
    settings["hooks"]["PreToolUse"].append(OWN_HOOK)
    put(file, settings | {"permissions": OWN["permissions"]})
    assert "The file was edited after `init`" in user.run("init", "--undo")
    assert json.loads(file.read_text()) == OWN


def test_a_second_client_gets_the_first_ones_paths_and_each_is_undone_alone(user):
    before = everything(user)
    wrap(user)
    user.policy.write_text(user.policy.read_text().replace('[".env",', '["keys", ".env",'))
    assert "Added the tools of Gemini CLI" in wrap(user, "gemini")
    assert changed(user.project) == ["?? leastwise.toml"]
    rules = [it for it in user.written()["roles"]["assistant"]["allow"] if "where" in it]
    paths = {it["tool"]: it["where"]["path"] for it in rules}
    assert (
        paths["gemini:read"] == paths["claude:read"] and "keys" in paths["gemini:write"]["except"]
    )
    user.run("check")

    user.run("init", "--undo", "--client", "claude-code")
    assert not (user.project / ".claude").exists()
    assert changed(user.project) == ["?? leastwise.toml"]
    assert "its settings have Leastwise's hooks" in user.run("doctor", status=1)
    user.run("init", "--undo")
    assert everything(user) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ufeff{}", "byte order mark"),
        ("{ // mine\n}", "a comment"),
        ('{"a": 1,}', "a comma"),
        ('{"hooks": {"PreToolUse": 1}}', "`hooks.PreToolUse` is not a list"),
        ("{", "invalid JSON"),
    ],
)
def test_unfit_settings_are_named_and_nothing_is_written(user, text, cause):
    put(user.project / LOCAL, text)
    before, said = everything(user), wrap(user, status=2)
    assert LOCAL in said and cause in said
    assert everything(user) == before and not user.policy.exists()


def test_the_hooks_of_another_policy_are_not_doubled(user):
    wrap(user)
    before = everything(user)
    said = user.run("init", "--wrap", "--client", "claude-code", "--policy", "b.toml", status=2)
    assert "a policy at another path" in said and everything(user) == before


def test_a_policy_that_hooks_use_is_not_replaced_by_one_for_servers_alone(user):
    wrap(user)
    policy = user.policy.read_bytes()
    assert "add --client claude-code" in user.run("init", "--preset", "coding", "--force", status=2)
    assert user.policy.read_bytes() == policy


def test_a_committed_file_is_never_edited(user):
    put(user.project / LOCAL, OWN)
    git(user.project, "add", "--force", LOCAL)
    before = everything(user)
    assert "git tracks this file" in wrap(user, status=2)
    assert everything(user) == before


def test_it_says_when_the_client_or_the_sandbox_is_missing(user, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    user.env["PATH"] = str(programs)
    assert "`claude` is not on the PATH" in wrap(user, status=2)
    (programs / "claude").symlink_to(PEERS / "clients/bin/claude")
    (programs / "git").symlink_to(shutil.which("git"))
    assert "This machine has no sandbox" in wrap(user)


def test_doctor_notices_each_way_in_which_the_hooks_stop_working(user):
    wrap(user)
    never, file = "the record has no event from this client yet", user.project / LOCAL
    assert faults(user) == [never]

    put(user.project / ".claude/settings.json", {"disableAllHooks": True})
    policy = user.policy.read_text()
    user.policy.write_text(policy + "[broken")
    off, undecided, _ = faults(user)
    assert "disableAllHooks" in off and "can't decide" in undecided

    (user.project / ".claude/settings.json").unlink()
    user.policy.write_text(policy.replace('under = "."', 'under = "/"'))
    put(file, OWN)
    gone, loose, _ = faults(user)
    assert "is gone" in gone and "lets a write" in loose

    user.policy.write_text(policy)
    wrap(user)
    assert faults(user) == [never]
    assert OWN_HOOK in json.loads(file.read_text())["hooks"]["PreToolUse"]
