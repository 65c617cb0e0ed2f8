"""An MCP server that answers with the very text that it is given, and keeps the last call's line.

mirror.py ERA FILE
"""

import json
import sys
from pathlib import Path

ERA, HEARD = sys.argv[1:]
SCHEMA = {"type": "object", "properties": {"answer": {"type": "string"}, "data": {}}}
GREETINGS = {
    "initialize": {"protocolVersion": ERA, "capabilities": {"tools": {}}},
    "server/discover": {"supportedVersions": [ERA], "capabilities": {"tools": {}}},
}

for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" not in message or message["method"] == "subscriptions/listen":
        continue
    if message["method"] == "tools/call":
        Path(HEARD).write_bytes(line)
        result = message["params"]["arguments"]["answer"]
    else:
        listed = {"tools": [{"name": "mirror", "inputSchema": SCHEMA}]}
        result = json.dumps(GREETINGS.get(message["method"], listed))
    answer = f'{{"jsonrpc":"2.0","id":{message["id"]},"result":{result}}}\n'
    # So that a test can send a byte that isn't UTF-8.
    sys.stdout.buffer.write(answer.encode().replace(b"<E9>", b"\xe9"))
    sys.stdout.buffer.flush()
