"""A drafted server starts where no agent writes, and still means the same files."""

import json
import sys

import pytest

from support.harness import PEERS
from support.new_user import Newcomer, entry
from support.ordinary_project import put


@pytest.fixture
def user(tmp_path, cleanup):
    return Newcomer(tmp_path, cleanup)


def becoming(server):
    """Python that turns into this server."""
    return f"import os; os.execv({server.command[0]!r}, {server.command!r})"


def test_relative_paths_are_spelt_out_and_other_words_are_not(user, puppet):
    seen, server = user.home / "seen", puppet(tools=["echo"])
    note = "[sys.argv[1:], os.getcwd(), os.environ['STORE_FILE'], os.environ['MODE']]"
    code = f"import json, os, sys; json.dump({note}, open({str(seen)!r}, 'w'))\n{becoming(server)}"
    put(launcher := user.home / "bin/uvx", f"#!{sys.executable} -S\n{code}", 0o755)
    for folder in ("notes", "docs", "fast"):
        (user.project / folder).mkdir()
    words = [
        "notes",
        "--db=new.db",
        "--out-dir",
        "out",
        "--token",
        "hunter-two",
        "docs",
        "../x",
        ".",
    ]
    user.has({"notes": entry([launcher, *words], env={"STORE_FILE": "store", "MODE": "fast"})})
    assert "started in /" in user.run("init", "--wrap")
    seen.unlink()
    assert user.client().tools() == ["echo"] and "hunter-two" not in user.policy.read_text()
    here = user.project
    spelt = ["notes", f"--db={here}/new.db", "--out-dir", f"{here}/out", "--token", "hunter-two"]
    spelt += [f"{here}/docs", f"{user.home}/x", str(here)]
    assert json.loads(seen.read_text()) == [spelt, "/", f"{here}/store", "fast"]
    assert "already reaches" in user.run("init", "--wrap")


def test_a_server_that_lives_in_the_project_keeps_working_and_is_named(user, puppet):
    server = puppet(tools=["echo"])
    put(user.project / "own.py", becoming(server))
    put(user.project / "node_modules/.bin/own", f"#!{sys.executable}\n{becoming(server)}", 0o755)
    put(user.project / "package.json", "{}")
    put(user.home / ".npmrc", "offline=true\nupdate-notifier=false\n")
    servers = {
        "module": entry([sys.executable, "-m", "own"]),
        "script": entry([sys.executable, "own.py"]),
        "package": entry([PEERS / "nodejs/bin/npx", "-y", "own"]),
        "chosen": entry([sys.executable, "-c", becoming(server)], cwd="${workspaceFolder}"),
    }
    user.has(servers | {"elsewhere": entry(server.command)})
    said = user.run("init", "--wrap")
    named = [line.split("`")[1] for line in said.splitlines() if "at its next start" in line]
    assert named == list(servers) and len(user.client().tools()) == len(servers) + 1
    assert all("cwd" not in table for table in user.written()["servers"].values())


@pytest.mark.parametrize("preset", ["coding", "code-review", "research"])
def test_the_usual_servers_start_outside_the_project(user, preset):
    (user.project / "node_modules/@modelcontextprotocol/server-filesystem").mkdir(parents=True)
    user.run("init", "--preset", preset)
    servers = user.written()["servers"]
    assert [table["cwd"] for table in servers.values()] == ["/", "/"]
    assert servers["files"]["command"][-1] == str(user.project)
