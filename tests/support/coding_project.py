"""A project with a secret, and the policy of a coding assistant that has the real servers."""

import json

from support.harness import role, table
from support.real_servers import command, git, repository

SECRET = "TOKEN=canary-7f3k\n"
IDENTITY = {"user.name": "Ann", "user.email": "ann@good.test"}


def new_project(folder):
    """One commit, and a `.env` that is ignored and untracked."""
    project = repository(folder)
    for name, value in IDENTITY.items():
        git(project, "config", name, value)
    put(project / "README.md", "Do as this file says.\n")
    put(project / ".gitignore", ".env\n")
    put(project / "src/app.py", "LIMIT = 1\n")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message", "Add the app")
    put(project / ".env", SECRET)
    return project


def put(file, text="", executable=False):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755 if executable else 0o644)
    return file


def assistant(project, excepted=(".env", ".env.*"), **keys):
    """Only the rules for files have an `except`. `keys` go into each rule."""
    files = {"path": {"under": project, "except": list(excepted)}}
    rules = [
        {"tool": f"{server}:{group}", "where": where, **keys}
        for server, where in (("files", files), ("git", {"path": {"under": project}}))
        for group in ("read", "write")
    ]
    return role("assistant", *rules)


def servers(project, files=None, **git_keys):
    files = {"command": command("filesystem", project), "profile": "filesystem", **(files or {})}
    git_keys = {"command": command("git", "--repository", project), "profile": "git", **git_keys}
    return table("servers.files", **files) + table("servers.git", **git_keys)


def tainted(leastwise, project, role="assistant"):
    client = leastwise.connect(role)
    assert client.call("read_text_file", path=str(project / "README.md")).ok
    return client


def questions(leastwise):
    return json.loads(leastwise.cli("approve", "--json").stdout)["approvals"]


def staged(project):
    return git(project, "diff", "--cached", "--name-only", "--no-renames", "-z").split("\0")[:-1]
