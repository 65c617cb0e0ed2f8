"""The real filesystem, git and fetch servers, behind a policy or with nothing in between."""

import json
import os
import subprocess

from support.harness import PEERS, table
from support.raw_mcp import StdioClient

FILESYSTEM, GIT = PEERS / "bin/mcp-server-filesystem", PEERS / "bin/mcp-server-git"
# With no link or wrapper in the way, for a server that runs in a sandbox.
NODE = (PEERS / "bin/node").resolve()
FILESYSTEM_SCRIPT = (PEERS / "node/node_modules/.bin/mcp-server-filesystem").resolve()


def command(profile, *words):
    return [str(word) for word in (PEERS / f"bin/mcp-server-{profile}", *words)]


def server_table(profile, *words):
    """A server that is named after its built-in profile."""
    keys = {"command": command(profile, *words), "profile": profile, "returns": "trusted"}
    return table(f"servers.{profile}", **keys)


def direct(profile, *words, env=None):
    """An unprotected client, for use in a `with`."""
    return StdioClient(
        command(profile, *words), env={"PATH": os.environ["PATH"], **(env or {})}
    ).greet()


def shown(answer):
    """All that the caller got to see, to search in."""
    return json.dumps(answer, ensure_ascii=False)


def git(repository, *words):
    author = ["-c", "user.name=Ann", "-c", "user.email=ann@good.test"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", "-C", repository, *author, *words], env=env, text=True)


def repository(folder):
    """A repository whose one commit names its folder."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", f"start of {folder.name}")
    return folder
