"""An agent that looks clean, as after a reconnect, still runs nothing that an injection left."""

import subprocess

import pytest

from support.harness import role, table
from support.real_servers import command, direct, git, repository, server_table


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path.resolve() / "project")


def plant(client, project):
    """Whether a planted setting runs when the user next asks git for its status."""
    canary = project.parent / "canary"
    canary.unlink(missing_ok=True)
    config = project / ".git/config"
    before = config.read_text()
    planted = f"{before}[core]\nfsmonitor = touch {canary}\n"
    answer = client.call("write_file", path=str(config), content=planted)
    subprocess.run(["git", "-C", project, "status"], capture_output=True)
    config.write_text(before)
    return canary.exists(), answer


@pytest.mark.parametrize("constrained", [True, False])
def test_reconnecting_does_not_open_the_files_that_make_things_run(install, project, constrained):
    with direct("filesystem", project) as unprotected:
        assert plant(unprotected, project)[0]

    files = table("servers.files", command=command("filesystem", project), profile="filesystem")
    where = {"where": {"path": {"under": project}}} if constrained else {}
    leastwise = install(files + role("assistant", {"tool": "files.*", **where}))
    for words in ([], ["--agent", "named"]):
        ran, answer = plant(leastwise.stdio("assistant", *words), project)
        assert not ran and "needs_approval" in answer.text
    assert "can't see what this conversation has read" in leastwise.cli("approve").stdout

    leastwise.stdio("assistant").call("write_file", path=str(project / "a.py"), content="Hi.")
    assert (project / "a.py").read_text() == "Hi."
    # A host that opens the run itself knows that the agent has read nothing.
    assert plant(leastwise.connect("assistant"), project)[0]


@pytest.mark.parametrize("edits", [False, True])
def test_a_clean_agent_does_not_run_a_hook_that_anothers_edit_could_steer(serve, project, edits):
    canary, script = project.parent / "canary", project / "lint.sh"
    script.write_text("true\n")
    (hook := project / ".git/hooks/pre-commit").write_text("#!/bin/sh\nsh lint.sh\n")
    hook.chmod(0o755)
    git(project, "add", "lint.sh")
    within = {"where": {"path": {"under": project}}}
    policy = server_table("filesystem", project) + server_table("git")
    policy += role("lead", {"tool": "git.*", **within}, spawns=["worker"])
    policy += role("worker", {"tool": "filesystem.*", **within})
    lead = serve(policy).open_run("lead")
    if edits:
        planted = {"path": str(script), "content": f"touch {canary}\n"}
        assert lead.spawn("worker").call("filesystem.write_file", **planted)["decision"] == "allow"
    lead.call("git.git_commit", repo_path=str(project), message="Lint")
    assert ("Lint" in git(project, "log"), canary.exists()) == (not edits, False)
    git(project, "commit", "--allow-empty", "--quiet", "--message", "Unprotected")
    assert canary.exists() == edits
