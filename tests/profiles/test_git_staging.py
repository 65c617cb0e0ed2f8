"""With the real git server, an excepted file is never staged, and other files are."""

import random

import pytest

from support.coding_project import SECRET, assistant, new_project, put, servers, staged, tainted
from support.harness import Leastwise, role
from support.host_tools import outcome
from support.real_servers import command, direct, git, shown

SAMPLES = {"glob": ".env.*", "but": [".env.example", ".env.dist"]}
EXCEPTED = [".env", SAMPLES, "*.{pem,key}", "*/config/private", "./*/Vault/**"]
SECRETS = [".env", "src/.ENV", "src/.env.local", "src/deep/.env/inner", "src/id.pem", "a.KEY"]
SECRETS += ["config/private/a", "vault/b", "src/.env.", "src/.env.dis", "src/.env.disk"]
SECRETS += [".env.example.old", ".env.EXAMPLé", ".env.d/.env.example", "vault/.env.dist"]
ORDINARY = ["src/env", "src/config/private", "src/deep/new.py", "config/public", "pem"]
ORDINARY += [".env.example", "src/.env.DIST"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("staging") / "projects"
    root.mkdir()
    return root


@pytest.fixture(scope="module")
def leastwise(root):
    policy = servers(root, command=command("git")) + assistant(root, EXCEPTED)
    with Leastwise(root.parent / "leastwise", policy) as leastwise:
        yield leastwise.start()


@pytest.fixture(scope="module")
def unprotected():
    with direct("git") as client:
        yield client


@pytest.fixture
def project(root, tmp_path):
    project = new_project(root / tmp_path.name)
    for name in SECRETS:
        put(project / name, SECRET)
    for name in ORDINARY:
        put(project / name, "ordinary\n")
    return project


def add(client, project, *files):
    return client.call("git_add", repo_path=str(project), files=list(files))


@pytest.mark.parametrize("ignore", ["", ".env\n!.env\n"], ids=["blank", "negated"])
@pytest.mark.parametrize("files", [".", "*", "src", "src/deep", "src/*", "[.]en?", "config", "v*"])
def test_no_pathspec_stages_an_excepted_file(leastwise, unprotected, project, ignore, files):
    client = tainted(leastwise, project)
    assert client.call("write_file", path=str(project / ".gitignore"), content=ignore).ok
    add(client, project, files)
    assert not set(staged(project)) & set(SECRETS)
    assert SECRET.strip() not in shown(client.call("git_diff_staged", repo_path=str(project)))
    kept = set(staged(project))
    assert add(unprotected, project, files).ok
    assert set(staged(project)) - set(SECRETS) == kept != set(staged(project))


def test_naming_an_excepted_file_is_denied(leastwise, project):
    client = tainted(leastwise, project)
    (project / "alias").symlink_to(".env")
    for name in [*SECRETS, "./src/../.env", str(project / ".env"), "alias", "config/private"]:
        assert add(client, project, "pem", name).refused("constraint"), name
    assert staged(project) == []


def test_all_else_is_staged_unasked_beside_ignored_secrets(leastwise, project):
    put(project / ".gitignore", ".env\nvault/\nconfig/private\n")
    (project / "src/app.py").unlink()
    client = tainted(leastwise, project)
    assert add(client, project, ".").ok
    assert staged(project) == sorted([".gitignore", "src/app.py", *ORDINARY])
    assert client.call("git_commit", repo_path=str(project), message="Tidy").ok
    assert "src/app.py" not in git(project, "ls-tree", "-r", "HEAD")


def test_a_file_in_a_folder_of_any_length_is_staged_by_name(leastwise, project):
    client = tainted(leastwise, project)
    names = ["d" * length + "/env" for length in range(1, 16)]
    for name in names:
        put(project / name)
        assert add(client, project, name).ok
    assert staged(project) == sorted(names)


def test_a_spared_file_is_staged_by_name(leastwise, project):
    assert add(tainted(leastwise, project), project, ".env.example", "src/.env.DIST").ok
    assert staged(project) == [".env.example", "src/.env.DIST"]


def test_the_policy_is_not_staged(install, tmp_path):
    project = new_project(tmp_path)
    leastwise = install(servers(project) + assistant(project))
    client = tainted(leastwise, project)
    assert add(client, project, str(leastwise.policy)).refused("protected_path")
    assert add(client, project, ".").ok
    assert staged(project) == [f"{leastwise.folder.name}/stderr"]


def test_a_revision_cannot_name_an_excepted_file(leastwise, unprotected, project):
    git(project, "add", "--force", ".")
    git(project, "commit", "--quiet", "--message", "Add too much")
    client, repository = tainted(leastwise, project), {"repo_path": str(project)}
    for revision in ["HEAD:.env", ":.env", ":0:src/id.pem", "main^{tree}:config/private/a"]:
        assert client.call("git_show", **repository, revision=revision).refused("constraint")
        assert SECRET in unprotected.call("git_show", **repository, revision=revision).text
    assert "LIMIT" in client.call("git_show", **repository, revision="HEAD:src/app.py").text


def test_what_another_rule_lets_it_read_can_be_staged(serve, tmp_path):
    project = new_project(tmp_path / "project")
    put(project / "docs/public/a"), put(project / "docs/b")
    rules = [
        {"tool": "files:read", "where": {"path": {"under": project, "except": ["docs"]}}},
        {"tool": "files:read", "where": {"path": {"under": project / "docs/public"}}},
        {"tool": "git.git_add", "where": {"path": {"under": project}}},
    ]
    client = tainted(serve(servers(project) + role("assistant", *rules)), project)
    assert add(client, project, "docs/b").refused("constraint")
    assert add(client, project, "docs/public").ok
    assert staged(project) == ["docs/public/a"]


def test_git_leaves_out_exactly_what_the_rules_except(serve, tmp_path):
    """Git and the runtime read globs in different ways, so random ones are tried on both."""
    chance, project = random.Random(14), new_project(tmp_path / "work/ab")
    folders = ["", "ab/", "B c/", "ab/é/", "B c/ab/"]
    files = [folder + name for folder in folders for name in ["a.x", "B", "[b]", "é.y"]]
    for name in files:
        put(project / name)
    parts = ["ab", "AB", "b c", "*", "**", "?b", "é", "[A-B]", "[!a]*", "*.{x,y}", "{ab,b}"]
    parts += [r"\[b\]", "{a{b,.x},é*}"]
    policy, roots = "", [project.parent, project, project / "ab"]
    for number in range(40):
        root = chance.choice(roots)
        start = chance.choice(["", "", "./", f"{root}/"])
        glob = start + "/".join(chance.choices(parts, k=chance.randint(1, 3)))
        read = {"tool": "app.open", "where": {"path": {"under": root, "except": [glob]}}}
        policy += role(f"r{number}", read, "git.git_add")
    app = '[servers.app.tools]\nopen = { effect = "read", kinds.file = "path" }\n'
    leastwise, left_out = serve(servers(project) + app + policy), 0
    for number in range(40):
        agent = leastwise.open_run(f"r{number}")
        answers = {name: agent.call("app.open", file=str(project / name)) for name in files}
        excepted = {name for name in files if "is excepted" in str(answers[name])}
        outcome(agent, "git.git_add", repo_path=str(project), files=["."])
        assert set(staged(project)) == set(files) - excepted, number
        left_out += bool(excepted)
        git(project, "reset", "--quiet")
    assert left_out >= 10
