"""With the real git server, `made` vouches for the agent's own new branch, and for no other."""

import pytest

from support.coding_project import new_project, put, servers
from support.harness import Leastwise, role, table
from support.real_servers import command, direct, git

PLANTED = ".github/workflows/planted.yml"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("branches") / "projects"
    root.mkdir()
    return root


@pytest.fixture(scope="module")
def client(root):
    rule = {"tool": "git:write", "where": {"path": {"under": root}}, "vouch": "made"}
    policy = table("approvals", max_pending=100) + servers(root, command=command("git"))
    policy += role("assistant", rule, entry="untrusted")
    with Leastwise(root.parent / "leastwise", policy) as leastwise:
        yield leastwise.start().connect("assistant")


@pytest.fixture(scope="module")
def unprotected():
    with direct("git") as client:
        yield client


@pytest.fixture
def project(root, tmp_path):
    """An outsider's commit is a branch, a remote branch, two tags, the stash and FETCH_HEAD."""
    project = new_project(root / tmp_path.name)
    git(project, "checkout", "--quiet", "-b", "packed")
    put(project / PLANTED, "run me")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message", "Plant a workflow")
    git(project, "checkout", "--quiet", "main")
    for ref in ("tags/v1", "remotes/origin/theirs"):
        git(project, "update-ref", f"refs/{ref}", "packed")
    git(project, "pack-refs", "--all")
    for ref in ("heads/loose", "tags/v2", "stash"):
        git(project, "update-ref", f"refs/{ref}", "packed")
    git(project, "fetch", "--quiet", ".", "packed")
    return project


def create(client, project, name, **more):
    return client.call("git_create_branch", repo_path=str(project), branch_name=name, **more)


def switch(client, project, name):
    return client.call("git_checkout", repo_path=str(project), branch_name=name)


def current(project):
    return git(project, "branch", "--show-current").strip()


@pytest.mark.parametrize("name", ["fix/limit", "hooks", "config", "123", "theirs", "LOOSE"])
def test_a_new_branch_is_checked_out_unasked_and_holds_the_users_files(client, project, name):
    assert create(client, project, name).ok and switch(client, project, name).ok
    assert current(project) == name and not (project / PLANTED).exists()
    for other in ("loose", "packed", "origin/theirs", "v1"):
        assert switch(client, project, other).refused("needs_approval")


@pytest.mark.parametrize(
    "name",
    [
        *("v1", "v2", "tags/v1", "refs/tags/v1", "refs/heads/v1", "heads/loose", "stash"),
        *("remotes/origin/theirs", "refs/remotes/origin/theirs", "FETCH_HEAD", "{id}"),
    ],
)
def test_a_name_with_a_second_meaning_brings_in_no_outsiders_files(
    client, unprotected, project, name
):
    name = name.format(id=git(project, "rev-parse", "packed").strip())

    def is_planted(client, second):
        for branch in (name, second):
            create(client, project, branch)
            switch(client, project, branch.removeprefix("refs/heads/"))
        return (project / PLANTED).exists()

    assert create(client, project, name).refused("bad_argument")
    assert not is_planted(client, "second")
    assert is_planted(unprotected, "third")


@pytest.mark.parametrize(
    "name", ["HEAD", "@", "c0ffee1", "origin/theirs", "refs/heads/new", "../../HEAD"]
)
def test_a_name_that_would_shadow_another_is_denied(client, project, name):
    before = git(project, "show-ref")
    assert create(client, project, name).refused("bad_argument")
    assert git(project, "show-ref") == before


def test_a_branch_that_exists_is_neither_moved_nor_claimed(client, unprotected, project):
    linked = project.with_name(f"{project.name}-linked")
    git(project, "worktree", "add", "--quiet", "-b", "linked", linked)
    before = git(project, "show-ref")
    for folder in (project, linked):
        for name in ("loose", "packed", "refs/heads/packed"):
            assert create(client, folder, name).refused("bad_argument")
            assert switch(client, folder, name).refused("needs_approval")
    assert git(project, "show-ref") == before
    assert create(unprotected, project, "refs/heads/packed").ok
    assert git(project, "show-ref") != before


def test_a_branch_is_the_agents_own_only_in_the_repository_where_it_made_it(client, project):
    other = new_project(project.with_name(f"{project.name}-other"))
    assert create(client, other, "loose").ok and switch(client, other, "loose").ok
    assert switch(client, project, "loose").refused("needs_approval")


def test_a_creation_that_failed_vouches_for_nothing(client, project):
    git(project, "checkout", "--quiet", "--detach")
    assert "detached" in create(client, project, "later").text
    git(project, "branch", "later", "packed")
    assert switch(client, project, "later").refused("needs_approval")


def test_an_outsiders_base_asks(client, unprotected, project):
    assert create(client, project, "mine", base_branch="origin/theirs").refused("needs_approval")
    assert switch(client, project, "mine").refused("needs_approval")
    assert create(unprotected, project, "mine", base_branch="origin/theirs").ok
    assert switch(unprotected, project, "mine").ok and (project / PLANTED).exists()
