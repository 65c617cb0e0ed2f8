"""A server in a sandbox can do the ordinary things that it does outside one."""

import shutil

import pytest

from support.confined import SYSTEM_PATH
from support.harness import Leastwise, role, table
from support.raw_mcp import StdioClient

SERVER = """
import json, subprocess, sys
for message in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    if message["method"] == "tools/list":
        schema = {"type": "object", "properties": {"script": {"type": "string"}}}
        result = {"tools": [{"name": "run", "inputSchema": schema}]}
    if message["method"] == "tools/call":
        script = message["params"]["arguments"]["script"]
        done = subprocess.run(["bash", "-ec", script], input="", capture_output=True, text=True)
        result = {"content": [{"type": "text", "text": done.stdout + done.stderr}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""
COMMAND = [shutil.which("python3", path=SYSTEM_PATH), "-c", SERVER]
LISTENS = """
import socket
listener = socket.create_server(("localhost", 0))
socket.create_connection(("localhost", listener.getsockname()[1])).send(b"works")
print(listener.accept()[0].recv(5).decode())
"""
SCRIPTS = {
    "devices": "head -c 1 /dev/zero /dev/urandom > /dev/null; cat <(echo works) > /dev/stdout",
    "a port of its own": f"{COMMAND[0]} -c '{LISTENS}'",
}


@pytest.fixture(scope="module")
def through(tmp_path_factory):
    policy = table("servers.s", command=COMMAND, returns="trusted", sandbox={})
    folder = tmp_path_factory.mktemp("confined") / "leastwise"
    with Leastwise(folder, policy + role("worker", "s.*")) as leastwise:
        yield leastwise.stdio("worker")


@pytest.mark.parametrize("need", SCRIPTS)
def test_a_confined_server_has(through, need):
    with StdioClient(COMMAND) as direct:
        assert direct.greet().call("run", script=SCRIPTS[need]).text == "works\n"
    assert through.call("run", script=SCRIPTS[need]).text == "works\n"
