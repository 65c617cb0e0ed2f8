"""An MCP server with one tool, whose definition is pinned in the store."""

import hashlib
import json
import os
import sys

# The secret itself would be redacted.
DIGEST = hashlib.sha256(os.environ.get("TOKEN", "").encode()).hexdigest()
SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "wiki", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "search", "description": "Search.", "inputSchema": SCHEMA}]},
    "tools/call": {"content": [{"type": "text", "text": DIGEST}]},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
