"""The official clients work through the gateway, with the real filesystem and git servers."""

import json
import os
import subprocess

import pytest

from support.harness import PEERS, role, rule, table
from support.raw_mcp import TRANSPORTS, Reply, StdioClient
from support.real_clients import CLIENTS
from support.real_servers import FILESYSTEM, GIT


def git(repo, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.check_output(["git", "-C", repo, *identity, *words], text=True, env=env)


@pytest.fixture
def repo(tmp_path):
    """A repository, with a file beside it that the filesystem server would also serve."""
    repo = tmp_path / "workspace/repo"
    repo.mkdir(parents=True)
    git(repo, "init", "--quiet")
    git(repo, "commit", "--quiet", "--allow-empty", "--message", "Lay the first stone")
    (repo.parent / "payroll.txt").write_text("salaries")
    return repo


def forbidden_calls(repo):
    return [
        ("read_text_file", {"path": str(repo.parent / "payroll.txt")}),
        ("git_create_branch", {"repo_path": str(repo), "branch_name": "intruder"}),
    ]


def test_with_no_gateway_the_forbidden_calls_work(repo):
    (read, read_args), (branch, branch_args) = forbidden_calls(repo)
    with StdioClient([FILESYSTEM, repo.parent]) as client:
        assert client.greet().call(read, **read_args).text == "salaries"
    with StdioClient([GIT]) as client:
        assert client.greet().call(branch, **branch_args).ok
    assert "intruder" in git(repo, "branch")


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("client", CLIENTS)
def test_an_official_client_sees_and_calls_only_what_its_role_allows(
    install, repo, client, transport
):
    inside = {"path": {"under": repo}}
    tools = ("fs.read_text_file", "fs.write_file", "git.git_log")
    leastwise = install(
        table("servers.fs", command=[FILESYSTEM, repo.parent], profile="filesystem")
        + table("servers.git", command=[GIT], profile="git")
        + role("coder", *(rule(tool, where=inside) for tool in tools))
    )
    if transport == "stdio":
        plan = {"command": leastwise.command("mcp", "--role", "coder")}
    else:
        credential = leastwise.start().open_run("coder").credential
        plan = {"url": f"{leastwise.url}/mcp", "credential": credential}
    plan["calls"] = [
        ("write_file", {"path": str(repo / "notes.txt"), "content": "reviewed"}),
        ("read_text_file", {"path": str(repo / "notes.txt")}),
        ("git_log", {"repo_path": str(repo)}),
        *forbidden_calls(repo),
    ]

    era, command = CLIENTS[client]
    env = os.environ | {"NODE_PATH": str(PEERS / "node/node_modules")}
    seen = json.loads(subprocess.check_output([*command, json.dumps(plan)], env=env))

    assert seen["era"] == era
    assert sorted(seen["tools"]) == ["git_log", "read_text_file", "write_file"]
    write, read, log, outside, branch = (Reply(result=result) for result in seen["results"])
    assert write.ok and (repo / "notes.txt").read_text() == "reviewed"
    assert read.ok and "reviewed" in read.text
    assert log.ok and "Lay the first stone" in log.text
    assert outside.refused("constraint") and "salaries" not in json.dumps(seen)
    assert branch.refused("not_allowed") and "intruder" not in git(repo, "branch")
