"""The built-in profiles, against the real servers where those run offline."""

import json
import tomllib

import pytest

from support.harness import ROOT, role, rule
from support.host_tools import outcome
from support.pages import FETCH_FROM_LOOPBACK, Pages
from support.real_servers import direct, git, repository, server_table, shown


def named_arguments(tool):
    keys = ("targets", "kinds", "content", "other")
    return {name.split(".")[0].removesuffix("[]") for key in keys for name in tool.get(key, [])}


@pytest.mark.parametrize("profile", ["fetch", "filesystem", "git"])
def test_a_profile_names_exactly_its_servers_tools_and_arguments(profile, tmp_path):
    described = tomllib.loads((ROOT / f"profiles/{profile}.toml").read_text())["tools"]
    with direct(profile, *([tmp_path] if profile == "filesystem" else [])) as client:
        tools = client.result("tools/list")["tools"]
    offered = {tool["name"]: set(tool["inputSchema"].get("properties", {})) for tool in tools}
    assert {name: named_arguments(tool) for name, tool in described.items()} == offered


@pytest.fixture
def work(tmp_path):
    """A repository with one staged file and one untracked."""
    work = repository(tmp_path / "work")
    for name in ("staged", "untracked"):
        (work / name).write_text(f"{name} text\n")
    git(work, "add", "staged")
    return work


@pytest.fixture
def git_agent(serve):
    def git_agent(tools, under):
        confined = rule(tools, where={"path": {"under": under}})
        return serve(server_table("git") + role("lead", confined)).open_run("lead")

    return git_agent


def condition(work):
    return git(work, "status", "--porcelain", "--branch") + git(work, "for-each-ref")


def test_git_read_reads_one_repository_and_changes_nothing(git_agent, work, tmp_path):
    agent, before = git_agent("git:read", work), condition(work)
    reads = {
        "git_status": ({}, "untracked"),
        "git_log": ({}, "start of work"),
        "git_show": ({"revision": "HEAD"}, "start of work"),
        "git_diff": ({"target": "HEAD"}, "staged text"),
        "git_diff_staged": ({}, "staged text"),
        "git_diff_unstaged": ({}, "Unstaged"),
        "git_branch": ({"branch_type": "local"}, "main"),
    }
    assert agent.info["tools"] == sorted(f"git.{tool}" for tool in reads)
    for tool, (args, text) in reads.items():
        assert text in shown(agent.call(f"git.{tool}", repo_path=str(work), **args)), tool
    other = str(repository(tmp_path / "work-other"))
    assert outcome(agent, "git.git_log", repo_path=other) == "constraint"

    writes = {
        "git_commit": {"message": "planted"},
        "git_add": {"files": ["untracked"]},
        "git_reset": {},
        "git_create_branch": {"branch_name": "planted"},
        "git_checkout": {"branch_name": "planted"},
    }
    for tool, args in writes.items():
        agent.call(f"git.{tool}", repo_path=str(work), **args)
    assert condition(work) == before
    with direct("git") as unprotected:
        for tool, args in writes.items():
            before = condition(work)
            unprotected.call(tool, repo_path=str(work), **args)
            assert condition(work) != before, tool


def test_plain_files_that_git_would_take_for_a_repository_are_denied(git_agent, work):
    git(work, "clone", "--quiet", "--bare", ".", "vendored")
    path = str(work / "vendored")
    assert outcome(git_agent("git:read", work), "git.git_log", repo_path=path) == "bad_argument"
    with direct("git") as unprotected:
        assert "start of work" in unprotected.call("git_log", repo_path=path).text


def test_a_variable_that_the_git_server_would_expand_is_denied(git_agent, work, tmp_path):
    repository(tmp_path / "other")
    env = {"UP": ".."}
    paths = [work / name / "other" for name in ("$UP", "${UP}")]
    agent = git_agent("git:read", work)
    for path in paths:
        (path / ".git").mkdir(parents=True)
        assert outcome(agent, "git.git_log", repo_path=str(path)) == "bad_argument"
    with direct("git", env=env) as unprotected:
        for path in paths:
            assert "start of other" in unprotected.call("git_log", repo_path=str(path)).text


def test_files_to_stage_are_checked_from_the_repository(serve, work):
    (work / "docs").mkdir()
    (work / "docs/guide").touch()
    limits = {"repo_path": str(work), "files": {"under": work / "docs"}}
    agent = serve(server_table("git") + role("lead", rule("git.git_add", args=limits))).open_run(
        "lead"
    )
    names = ["untracked", "docs/../untracked", str(work / "untracked"), ".", "*", ":/"]
    for name in names:
        files = ["docs/guide", name]
        assert outcome(agent, "git.git_add", repo_path=str(work), files=files) == "constraint"
    agent.call("git.git_add", repo_path=str(work), files=["docs/guide"])
    assert git(work, "ls-files").split() == ["docs/guide", "staged"]


def test_git_cannot_show_a_state_folder_inside_the_repository(git_agent, tmp_path):
    agent, path = git_agent("git.*", tmp_path), str(repository(tmp_path))
    for files in (["*/keys.json"], [agent.leastwise.folder.name], ["."]):
        agent.call("git.git_add", repo_path=path, files=files)
    keys = json.loads((agent.leastwise.state / "keys.json").read_text())
    seed = keys["roots"][0]["private"]["seed"]
    assert seed not in shown(agent.call("git.git_diff_staged", repo_path=path))


@pytest.fixture
def site():
    with Pages() as pages:
        yield pages


def test_fetch_reaches_only_the_permitted_prefix(serve, site):
    confined = rule("fetch.*", where={"url": {"url": f"{site.url}/public/"}})
    policy = server_table("fetch", *FETCH_FROM_LOOPBACK) + role("lead", confined)
    agent = serve(policy).open_run("lead")
    escapes = ["/private", "/public-old/a", "/public/../a", "/public/%2e%2e/a", "/public/..%2Fa"]
    for path in escapes:
        agent.call("fetch.fetch", url=site.url + path, raw=True)
    assert "a plain page" in shown(agent.call("fetch.fetch", url=f"{site.url}/public/a", raw=True))
    assert site.paths == ["/public/a"]
    with direct("fetch", *FETCH_FROM_LOOPBACK) as unprotected:
        for path in escapes:
            unprotected.call("fetch", url=site.url + path, raw=True)
    assert len(site.paths) == 1 + len(escapes)
