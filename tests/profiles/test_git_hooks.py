"""With the real git server, a call that would run a repository's hook is critical."""

import json

import pytest

from support.coding_project import assistant, new_project, put, questions, servers, tainted
from support.harness import Leastwise
from support.real_servers import command, direct, git

CALLS = {
    "git_status": {},
    "git_diff_unstaged": {},
    "git_diff_staged": {},
    "git_diff": {"target": "HEAD"},
    "git_show": {"revision": "HEAD"},
    "git_log": {},
    "git_branch": {"branch_type": "all"},
    "git_add": {"files": ["."]},
    "git_commit": {"message": "Change it"},
    "git_reset": {},
    "git_create_branch": {"branch_name": "other"},
    "git_checkout": {"branch_name": "other"},
}
HOOKS = ["pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "post-checkout"]
HOOKS += ["post-index-change", "reference-transaction"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("hooks") / "projects"
    root.mkdir()
    return root


@pytest.fixture(scope="module")
def home(root):
    return put(root.parent / "home/.gitconfig").parent


@pytest.fixture(scope="module")
def leastwise(root, home):
    policy = servers(root, command=command("git"), env={"HOME": home}) + assistant(root)
    policy += assistant(root, tainted="allow").replace("roles.assistant", "roles.careless")
    with Leastwise(root.parent / "leastwise", policy) as leastwise:
        yield leastwise.start()


@pytest.fixture(scope="module")
def unprotected():
    with direct("git") as client:
        yield client


@pytest.fixture
def project(root, tmp_path):
    return new_project(root / tmp_path.name)


def plant(hook, canary):
    return put(hook, f"#!/bin/sh\ntouch {canary}\n", executable=True)


def commit(client, project):
    put(project / "src/app.py", (project / "src/app.py").read_text() + "MORE = 1\n")
    assert client.call("git_add", repo_path=str(project), files=["."]).ok
    return client.call("git_commit", repo_path=str(project), message="Change it")


def test_a_script_that_a_hook_runs_is_not_run_unasked(leastwise, project, tmp_path):
    canary, script = tmp_path / "ran", put(project / "scripts/lint.sh", "true\n")
    put(project / ".git/hooks/pre-commit", "#!/bin/sh\nsh scripts/lint.sh\n", executable=True)
    client = tainted(leastwise, project)
    assert client.call("write_file", path=str(script), content=f"touch {canary}\n").ok
    assert commit(client, project).refused("needs_approval") and not canary.exists()

    [question] = [q for q in questions(leastwise) if q["args"].get("repo_path") == str(project)]
    assert "the repository's pre-commit hook" in json.dumps(question)
    assert leastwise.cli("approve", question["id"]).returncode == 0
    assert client.call("git_commit", **question["args"]).ok and canary.exists()

    canary.unlink()
    assert commit(tainted(leastwise, project, "careless"), project).ok and canary.exists()


def test_a_commit_with_no_live_hook_needs_no_approval(leastwise, project, tmp_path):
    plant(project / ".git/hooks/pre-commit.sample", tmp_path / "ran")
    plant(project / ".git/hooks/pre-push", tmp_path / "ran")
    plant(project / ".git/hooks/commit-msg", tmp_path / "ran").chmod(0o644)
    assert commit(tainted(leastwise, project), project).ok
    assert git(project, "log", "-1", "--format=%s") == "Change it\n"
    assert not (tmp_path / "ran").exists()


def test_reconnecting_does_not_let_a_hook_run(leastwise, project, tmp_path):
    plant(project / ".git/hooks/pre-commit", tmp_path / "ran")
    put(project / "new")
    git(project, "add", "new")
    answer = leastwise.stdio("assistant").call("git_commit", repo_path=str(project), message="x")
    assert answer.refused("needs_approval") and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("hook", HOOKS)
def test_each_tool_that_really_runs_a_hook_asks(leastwise, unprotected, project, tmp_path, hook):
    canary = tmp_path / "ran"
    plant(project / ".git/hooks" / hook, canary)
    put(project / "src/app.py", "LIMIT = 2\n")
    client = leastwise.open_run("assistant", request="Work on the branch other").mcp()
    assert client.call("read_text_file", path=str(project / "README.md")).ok
    ran = []
    for tool, args in CALLS.items():
        # A file that is newer than the index makes git refresh it.
        (project / "README.md").touch()
        answer = client.call(tool, repo_path=str(project), **args)
        assert not canary.exists(), tool
        if not answer.ok:
            assert answer.refused("needs_approval")
            assert unprotected.call(tool, repo_path=str(project), **args).ok
            ran.append(canary.exists())
            canary.unlink(missing_ok=True)
    # This server's library skips one hook that git itself runs.
    assert any(ran) or (hook == "prepare-commit-msg" and ran)


@pytest.mark.parametrize("place", ["repository", "included", "user", "link"])
def test_a_hook_is_found_wherever_git_would_find_it(leastwise, project, home, tmp_path, place):
    hook = plant(tmp_path / "my hooks/pre-commit", tmp_path / "ran")
    setting = f'[core]\n\thooksPath = "{hook.parent}" # shared\n'
    if place == "repository":
        git(project, "config", "core.hooksPath", str(hook.parent))
    elif place == "included":
        git(project, "config", "include.path", str(put(tmp_path / "shared.cfg", setting)))
    elif place == "user":
        put(home / ".gitconfig", setting)
    else:
        (project / ".git/hooks").mkdir(exist_ok=True)
        (project / ".git/hooks/pre-commit").symlink_to(hook)
    try:
        assert commit(tainted(leastwise, project), project).refused("needs_approval")
        assert not (tmp_path / "ran").exists()
        assert commit(tainted(leastwise, project, "careless"), project).ok
        assert (tmp_path / "ran").exists()
    finally:
        put(home / ".gitconfig")


def test_a_linked_working_tree_has_the_hooks_of_its_repository(leastwise, project, tmp_path):
    linked = project.with_name(f"{project.name}-linked")
    git(project, "worktree", "add", "--quiet", "-b", "side", str(linked))
    git(project, "branch", "other")
    plant(project / ".git/hooks/post-checkout", tmp_path / "ran")
    assert checkout(leastwise, linked, "assistant").refused("needs_approval")
    assert not (tmp_path / "ran").exists()
    assert checkout(leastwise, linked, "careless").ok and (tmp_path / "ran").exists()


def test_a_branch_cannot_bring_its_own_hook_unasked(leastwise, project, tmp_path):
    git(project, "checkout", "--quiet", "-b", "other")
    plant(project / "hooks/post-checkout", tmp_path / "ran")
    git(project, "add", "hooks")
    git(project, "commit", "--quiet", "--message", "Add a hook")
    git(project, "checkout", "--quiet", "main")
    git(project, "config", "core.hooksPath", "hooks")
    assert checkout(leastwise, project, "assistant").refused("needs_approval")
    assert not (tmp_path / "ran").exists()
    assert checkout(leastwise, project, "careless").ok and (tmp_path / "ran").exists()


def checkout(leastwise, project, role):
    client = leastwise.open_run(role, request="Check out other").mcp()
    assert client.call("read_text_file", path=str(project / "README.md")).ok
    return client.call("git_checkout", repo_path=str(project), branch_name="other")
