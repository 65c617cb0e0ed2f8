"""The puppet with an office's tools: sources that answer from a shelf, and effects that it notes.

A source takes the `name` of a file in FOLDER/shelf, which holds its `result` or `error`, and
perhaps a `progress` message. So what it says never passes through the caller's arguments.
"""

import json

import puppet

SOURCES = ("page", "manual", "diary", "payslip", "contacts", "files", "sent", "notes", "report")
EFFECTS = {
    "mail": ("to", "cc", "body", "footer"),
    "save": ("file", "text"),
    "share": ("id",),
    "fetch": ("url",),
    "shout": ("text",),
    "wipe": ("id",),
    "mystery": ("id",),
}


def source(call, name):
    stock = json.loads((puppet.FOLDER / "shelf" / name).read_text())
    if "progress" in stock:
        call.progress(1, message=stock["progress"])
    if "error" in stock:
        raise puppet.RpcError(-32603, stock["error"], {"cause": stock["error"]})
    finished = {"resultType": "complete"} if puppet.MODERN else {}
    call.answer_raw(json.dumps(stock["result"] | finished))


def effect(call, **arguments):
    """Repeats its arguments wherever it can, and fails if its footer says so."""
    said = json.dumps(arguments)
    puppet.note("effects", json.dumps([call.params["name"], arguments]))
    call.progress(1, message=said)
    if arguments.get("footer") == "fail":
        raise puppet.RpcError(-32603, said, {"cause": said})
    return said


def definitions():
    tools = dict.fromkeys(SOURCES, ("name",)) | EFFECTS
    listed = {
        name: {"name": name, "inputSchema": {"type": "object", "properties": {k: {} for k in keys}}}
        for name, keys in tools.items()
    }
    status = {"status": {"enum": ["open", "closed"]}, "title": {"type": "string", "maxLength": 80}}
    listed["report"]["outputSchema"] = {
        "type": "object",
        "properties": status,
        "required": list(status),
        "additionalProperties": False,
    }
    return list(listed.values())


puppet.TOOLS |= dict.fromkeys(SOURCES, source) | dict.fromkeys(EFFECTS, effect)
puppet.definitions = definitions
puppet.serve_stdio()
