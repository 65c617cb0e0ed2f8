"""Checks on HTTP headers."""

import base64
import json
import re

from . import tools, wire
from .wire import RpcError

LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?"
NAME_PARAMS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def is_local(headers):
    """Any port will do, because the request may have come through a relay."""
    origin = headers.get("origin", "http://localhost")
    return re.fullmatch(LOOPBACK, headers.get("host", "")) and re.fullmatch(
        f"https?://{LOOPBACK}", origin
    )


def check_against_body(headers, request):
    """A stateless request repeats parts of its body in headers, and the two must agree."""
    for name, expected in repeated_values(request):
        if expected is not None and decode(headers.get(name)) != expected:
            raise RpcError(wire.HEADER_MISMATCH, f"the {name} header disagrees with the body")


def repeated_values(request):
    method, params = request["method"], wire.params_of(request)
    version = wire.meta_of(request).get(wire.META_VERSION)
    if version is None:
        return  # Dispatch has a more exact error for this.
    yield "MCP-Protocol-Version", version
    yield "Mcp-Method", method
    if method in NAME_PARAMS:
        yield "Mcp-Name", params.get(NAME_PARAMS[method])
    if method == "tools/call" and (definition := tools.DEFINITIONS.get(params.get("name"))):
        properties = definition["inputSchema"]["properties"]
        for argument, value in (params.get("arguments") or {}).items():
            if suffix := properties.get(argument, {}).get("x-mcp-header"):
                yield f"Mcp-Param-{suffix}", value if isinstance(value, str) else json.dumps(value)


def decode(value):
    wrapped = re.fullmatch(r"=\?base64\?(.*)\?=", value or "")
    if not wrapped:
        return value
    try:
        return base64.b64decode(wrapped[1], validate=True).decode()
    except ValueError:
        return None
