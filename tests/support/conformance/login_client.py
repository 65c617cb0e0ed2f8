"""The client that the conformance suite starts: a person who does what the gateway tells them.

Its argument is the server's URL.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from support.harness import Leastwise, role, table
from support.logins import log_in

MAX_LOGINS = 3
# The suite expects this one. Nobody fetches it.
DOCUMENT = "https://conformance-test.local/client-metadata.json"


def main(url):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    keys = {}
    if "client_id" in context:
        keys["oauth"] = {"client_id": context["client_id"], "client_secret": {"env": "SECRET"}}
    elif os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
        keys["oauth"] = {"client_id": DOCUMENT}
    policy = table("servers.fx", url=url, **keys) + role("anyone", "fx.*")
    env = {"SECRET": context.get("client_secret", "")}
    with (
        tempfile.TemporaryDirectory() as folder,
        Leastwise(Path(folder) / "leastwise", policy, env) as leastwise,
    ):
        client, logins = leastwise.stdio("anyone"), 0
        while not (reply := client.call("test-tool")).ok:
            if "`leastwise login fx`" not in reply.text or logins == MAX_LOGINS:
                return reply.text
            login, logins = log_in(leastwise, "fx"), logins + 1
            if login.returncode:
                return login.said
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
