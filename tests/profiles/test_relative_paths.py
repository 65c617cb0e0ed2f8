"""A relative path names the file that it would name to the real server."""

import pytest

from support.harness import role, rule, table
from support.host_tools import outcome
from support.real_servers import command, git, repository, shown


@pytest.fixture
def start(serve, tmp_path):
    """Each folder has a `note` that says its name. Rules permit all but `closed`."""
    for name in ("first", "second", "home", "closed"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "note").write_text(f"in {name}")

    def start(profile, *words, **keys):
        keys = {"command": command(profile, *words), "profile": profile, "cwd": tmp_path} | keys
        under = [tmp_path / name for name in ("first", "second", "home")]
        allowed = role("lead", rule("s.*", where={"path": {"under": under}}))
        env = {"HOME": str(tmp_path / "home")}
        return serve(table("servers.s", **keys) + allowed, env).open_run("lead")

    return start


def test_the_filesystem_server_starts_at_its_first_folder(start, tmp_path):
    agent = start("filesystem", "first", tmp_path / "second", "home", "closed")
    for path, name in [("note", "first"), ("../second/note", "second"), ("~/note", "home")]:
        assert f"in {name}" in shown(agent.call("s.read_text_file", path=path))
    assert "note" in shown(agent.call("s.list_directory", path="."))
    assert "in home" in shown(agent.call("s.read_multiple_files", paths=["note", "~/note"]))
    assert outcome(agent, "s.write_file", path="new", content="text") == "allow"
    assert (tmp_path / "first/new").read_text() == "text"

    for path in ["../closed/note", "~/../closed/note"]:
        assert outcome(agent, "s.read_text_file", path=path) == "constraint"
    assert outcome(agent, "s.read_text_file", path="../leastwise/leastwise.toml") != "allow"


def test_roots_come_before_the_command_line(start, tmp_path):
    agent = start("filesystem", "first", "second", roots=[tmp_path / "second"])
    assert "in second" in shown(agent.call("s.read_text_file", path="note"))


def test_the_git_server_starts_at_its_working_folder(start, tmp_path):
    project = tmp_path / "first/project"
    for folder in (project, tmp_path / "closed/project", tmp_path / "home/project"):
        repository(folder)
    (project / "new").write_text("text")
    agent = start("git", cwd=project)
    assert outcome(agent, "s.git_add", repo_path=".", files=["new"]) == "allow"
    assert "new" in git(project, "diff", "--cached", "--name-only")
    assert "On branch" in shown(agent.call("s.git_status", repo_path="~/project"))
    assert outcome(agent, "s.git_status", repo_path="../../closed/project") == "constraint"


def test_a_server_that_does_not_say_where_it_starts_takes_no_relative_path(serve, puppet):
    server = puppet()
    tools = {"append": {"effect": "write", "targets": {"text": "path"}}}
    agent = serve(server.table(tools=tools) + role("lead", "puppet.append")).open_run("lead")
    assert "absolute" in agent.call("puppet.append", text="note")["message"]
    assert server.effects() == []
