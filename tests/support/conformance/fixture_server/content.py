"""The resources, prompts and completions that the scenarios ask for."""

import json
import re

from . import media, wire
from .call import elicitation
from .wire import RpcError, text

RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static text."},
    "test://static-binary": {"mimeType": "image/png", "blob": media.PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "This never changes."},
}
TEMPLATE = "test://template/{id}/data"
PROMPT_ARGUMENTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    "test_input_required_result_prompt": [],
}


async def list_resources(call):
    return {
        "resources": [
            {"uri": uri, "mimeType": body["mimeType"], **named(uri.removeprefix("test://"))}
            for uri, body in RESOURCES.items()
        ]
    }


async def list_templates(call):
    return {"resourceTemplates": [{"uriTemplate": TEMPLATE, **named("data-by-id")}]}


async def read_resource(call):
    uri = call.params["uri"]
    if uri in RESOURCES:
        body = RESOURCES[uri]
    elif match := re.fullmatch(TEMPLATE.format(id="(?P<id>[^/]+)"), uri):
        body = {"mimeType": "application/json", "text": json.dumps(match.groupdict())}
    else:
        code = wire.INVALID_PARAMS if call.stateless else wire.RESOURCE_NOT_FOUND
        raise RpcError(code, "no such resource", {"uri": uri})
    return {"contents": [{"uri": uri, **body}]}


async def list_prompts(call):
    return {
        "prompts": [
            {**named(name), "arguments": [{"name": each, "required": True} for each in arguments]}
            for name, arguments in PROMPT_ARGUMENTS.items()
        ]
    }


async def get_prompt(call):
    match call.params.get("name"), call.arguments:
        case "test_simple_prompt", _:
            blocks = [text("Say something.")]
        case "test_prompt_with_arguments", {"arg1": first, "arg2": second}:
            blocks = [text(f"Compare {first} with {second}.")]
        case "test_prompt_with_embedded_resource", {"resourceUri": uri}:
            blocks = [media.embedded(uri), text("Summarise this.")]
        case "test_prompt_with_image", _:
            blocks = [media.IMAGE, text("Describe this.")]
        case "test_input_required_result_prompt", _:
            form = elicitation("About what?", context={"type": "string"})
            blocks = [text(json.dumps(await call.ask({"user_context": form})))]
        case _:
            raise RpcError(wire.INVALID_PARAMS, "unknown prompt, or a missing argument")
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


async def complete(call):
    typed = call.params["argument"]["value"]
    values = [word for word in ("team", "test", "testing") if word.startswith(typed)]
    return {"completion": {"values": values, "total": len(values), "hasMore": False}}


def named(name):
    return {"name": name, "description": f"The fixture's {name}."}
