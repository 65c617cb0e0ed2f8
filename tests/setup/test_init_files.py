"""`init` finds and edits clients' files as people keep them, and `--undo` loses nothing."""

import json
import tomllib

import pytest

from support.new_user import Newcomer, entry

COMMENTED = """\ufeff// the team's servers
{
\t"inputs": [],
\t"mcpServers": {
\t\t// about notes
\t\t"notes": {
\t\t\t// inside notes
\t\t\tENTRY,
\t\t}, // after notes
\t},
\t// the end
}"""


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


@pytest.fixture
def notes(puppet):
    return entry(puppet("notes", tools=["echo"]).command, env={"API_KEY": "first-secret"})


def write_commented(user, notes):
    text = COMMENTED.replace("ENTRY", json.dumps(notes)[1:-1]).replace("\n", "\r\n")
    user.config.write_bytes(text.encode())
    return text.encode()


def edit(user, old, new):
    text = user.config.read_bytes().decode()
    assert old in text
    user.config.write_bytes(text.replace(old, new, 1).encode())


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("my project/.cursor/mcp.json", ["mcpServers"]),
        ("my project/.vscode/mcp.json", ["servers"]),
        ("my project/.vscode/settings.json", ["mcp", "servers"]),
        (".claude.json", ["mcpServers"]),
        (".claude.json", ["projects", "PROJECT", "mcpServers"]),
        (".cursor/mcp.json", ["mcpServers"]),
        (".config/Claude/claude_desktop_config.json", ["mcpServers"]),
        (".config/Code/User/mcp.json", ["servers"]),
    ],
)
def test_each_usual_file_is_found_wrapped_and_restored(user, notes, file, place):
    place = [str(user.project) if key == "PROJECT" else key for key in place]
    before = user.has({"notes": notes}, user.home / file, place)
    user.run("init", "--wrap")
    assert len(user.servers(place)) == 1 and user.client(place).tools() == ["echo"]
    assert "cwd" not in user.written()["servers"]["notes"]
    user.run("init", "--undo")
    assert user.config.read_bytes() == before


def test_only_this_projects_list_is_wrapped_and_the_users_own_is_named(user, notes):
    projects = {str(user.project): {"mcpServers": {"near": notes}}}
    projects["/elsewhere"] = {"mcpServers": {"far": notes}}
    file = user.home / ".claude.json"
    before = user.has({"projects": projects, "mcpServers": {"everywhere": notes}}, file, [])
    assert "`everywhere`" in user.run("init", "--wrap").split("Not protected:")[1]
    user.run("init", "--wrap", "--user", "--policy", user.home / "user.toml")
    near, far = (user.servers(["projects", folder, "mcpServers"]) for folder in projects)
    assert [*near, *far, *user.servers()] == ["leastwise-local", "far", "leastwise-user"]
    user.run("init", "--undo")
    user.run("init", "--undo", file)
    assert json.loads(file.read_text()) == json.loads(before)


def test_comments_line_ends_links_and_modes_survive_and_the_backup_is_private(user, notes):
    user.config.symlink_to(target := user.home / "dotfile.json")
    before = write_commented(user, notes)
    target.chmod(0o640)
    user.run("init", "--wrap")
    wrapped = target.read_bytes()
    assert wrapped.startswith("\ufeff// the team's".encode()) and b"// the end" in wrapped
    assert wrapped.count(b"\n") == wrapped.count(b"\r\n")
    assert user.config.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    [backup] = [file for file in user.home.rglob("backups/*") if file.read_bytes() == before]
    assert backup.stat().st_mode & 0o077 == 0 and not backup.is_relative_to(user.project)
    assert "already" in user.run("init", "--wrap") and target.read_bytes() == wrapped
    user.run("init", "--undo", user.config, cwd="/")
    assert target.read_bytes() == before
    assert "nothing is wrapped" in user.run("init", "--undo", status=2)


def test_invisible_characters_reach_the_policy_as_escapes(user, notes):
    odd = "a\u200b\U000e0100\x7f"
    user.has({"notes": entry(["sh", "-c", 'exec "$@"', odd, notes["command"], *notes["args"]])})
    user.run("init")
    text = user.policy.read_text()
    assert tomllib.loads(text)["servers"]["notes"]["command"][3] == odd
    assert not set(odd[1:]) & set(text)


def test_undoing_keeps_what_was_edited_since(user, notes):
    write_commented(user, notes)
    user.run("init", "--wrap")
    edit(user, '"inputs": []', '// mine\r\n"inputs": [1]')
    edit(user, '"mcpServers": {', '"mcpServers": {\r\n"added": {"command": "x"},')
    edit(user, "first-secret", "renewed-secret")
    edited = user.config.read_bytes()
    said = user.run("init", "--undo")
    assert user.servers([]) == {
        "inputs": [1],
        "mcpServers": {"added": {"command": "x"}, "notes": notes},
    }
    assert all(
        c in user.config.read_text()
        for c in ("// mine", "// about notes", "// inside notes", "after notes")
    )
    [copy] = [file for file in user.home.rglob("backups/*") if file.read_bytes() == edited]
    assert str(copy) in said


def test_a_server_added_later_is_named_until_it_is_wrapped_too(user, notes, puppet):
    user.has({"notes": notes})
    user.run("init", "--wrap")
    later = entry(puppet("later", tools=["append"]).command)
    user.has(user.servers() | {"later": later})
    edit(user, "first-secret", "renewed-secret")
    assert "`later`" in user.run("init", "--wrap").split("Not protected:")[1]
    user.run("init", "--wrap", "--force")
    assert list(user.servers()) == ["leastwise"] and user.client().tools() == ["append", "echo"]
    assert user.gateway()["env"] == {"API_KEY": "renewed-secret"}
    user.run("init", "--undo")
    assert user.servers() == {"later": later, "notes": notes}


def test_wrapping_again_never_hands_a_guarded_server_back(user, notes, puppet):
    user.env["MY_KEY"] = "set-for-now"
    other = entry(puppet(tools=["append"]).command, env={"KEY": "${MY_KEY}"})
    user.has({"notes": notes, "other": other})
    user.run("init", "--wrap")
    files = user.config.read_bytes(), user.policy.read_bytes()
    del user.env["MY_KEY"]
    user.run("init", "--wrap")
    assert "MY_KEY" in user.run("init", "--wrap", "--force", status=2)
    assert "init --undo" in user.run("init", "--wrap", "--policy", "second.toml", status=2)
    assert (user.config.read_bytes(), user.policy.read_bytes()) == files


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n"mcpServers": {"a": {} "b": {}}}', "line 2"),
        ('{"mcpServers": {}}'.encode("utf-16"), "UTF-8"),
        (b"", "no server"),
        (b"[1]", "no server"),
        (b"[" * 100_000, "invalid JSON"),
    ],
    ids=["comma", "utf-16", "empty", "list", "deep"],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(user, content, cause):
    user.config.write_bytes(content)
    said = user.run("init", "--wrap", ".mcp.json", status=2)
    assert ".mcp.json" in said and cause in said
    assert user.config.read_bytes() == content and not user.policy.exists()
