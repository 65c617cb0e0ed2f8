"""The tools that the scenarios call. Each handler's name is the tool's name."""

import asyncio
import json

from . import media, wire
from .call import elicitation, roots, sampling
from .wire import RpcError, text

DEFINITIONS = {}
HANDLERS = {}

STRING = {"type": "string"}
ASK_NAME = elicitation("Your name?", name=STRING)
ASK_TO_CONFIRM = elicitation("Go ahead?", ok={"type": "boolean"})
PAUSE_SECONDS = 0.05


async def list_tools(call):
    return {"tools": list(DEFINITIONS.values())}


async def call_tool(call):
    name = call.params.get("name")
    if name not in HANDLERS:
        raise RpcError(wire.INVALID_PARAMS, f"unknown tool: {name}")
    for argument in DEFINITIONS[name]["inputSchema"].get("required", []):
        if argument not in call.arguments:
            return result(text(f"missing argument: {argument}"), isError=True)
    return await HANDLERS[name](call)


def tool(description, schema=None, **arguments):
    schema = schema or {"type": "object", "properties": arguments, "required": list(arguments)}

    def register(handler):
        name = handler.__name__
        DEFINITIONS[name] = {"name": name, "description": description, "inputSchema": schema}
        HANDLERS[name] = handler
        return handler

    return register


def result(*content, **fields):
    return {"content": list(content), **fields}


def echo(value):
    return result(text(json.dumps(value)))


# First, because the header scenario calls the first listed tool with no arguments.
@tool("Returns text.")
async def test_simple_text(call):
    return result(text("Some text."))


@tool("Returns an image.")
async def test_image_content(call):
    return result(media.IMAGE)


@tool("Returns a sound.")
async def test_audio_content(call):
    return result(media.AUDIO)


@tool("Returns an embedded resource.")
async def test_embedded_resource(call):
    return result(media.embedded("test://embedded-resource"))


@tool("Returns text, an image and an embedded resource.")
async def test_multiple_content_types(call):
    return result(text("Three kinds."), media.IMAGE, media.embedded("test://embedded-resource"))


@tool("Always fails.")
async def test_error_handling(call):
    return result(text("Failed, as intended."), isError=True)


@tool("Logs three messages, if the client wants them.")
async def test_tool_with_logging(call):
    for step in ("started", "working", "finished"):
        await asyncio.sleep(PAUSE_SECONDS)
        call.log(step)
    return result(text("Logged."))


@tool("Logs one message at once, if the client wants it.")
async def test_logging_tool(call):
    call.log("called")
    return result(text("Logged."))


@tool("Reports progress three times.")
async def test_tool_with_progress(call):
    for done in (0, 50, 100):
        await asyncio.sleep(PAUSE_SECONDS)
        call.progress(done, 100)
    return result(text("Finished."))


@tool("Answers at once: this server has no resumable streams.")
async def test_reconnection(call):
    return result(text("Still connected."))


@tool("Announces that the tools changed, and changes nothing.")
async def test_trigger_tool_change(call):
    call.server.announce_change("tools")
    return result(text("Announced."))


@tool("Announces that the prompts changed, and changes nothing.")
async def test_trigger_prompt_change(call):
    call.server.announce_change("prompts")
    return result(text("Announced."))


@tool(
    "Takes an argument that HTTP repeats in a header.", region=STRING | {"x-mcp-header": "Region"}
)
async def test_header_argument(call):
    return echo(call.arguments)


@tool(
    "Has a schema with keywords that a careless proxy drops.",
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"$anchor": "place", "type": "object", "required": ["city"]}},
        "type": "object",
        "properties": {"name": STRING, "email": STRING, "address": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["email"]}, {"required": ["address"]}]}],
        "if": {"required": ["address"]},
        "then": {"required": ["name"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)
async def json_schema_2020_12_tool(call):
    return echo(call.arguments)


@tool("Fails unless the client declares sampling.")
async def test_missing_capability(call):
    call.require("sampling")
    return result(text("Declared."))


@tool("Asks the client's model.", prompt=STRING)
async def test_sampling(call):
    return echo(await call.ask({"reply": sampling(call.arguments["prompt"])}))


@tool("Asks the user for an account.", message=STRING)
async def test_elicitation(call):
    form = elicitation(call.arguments["message"], username=STRING, email=STRING)
    return echo(await call.ask({"account": form}))


@tool("Shows a form with a default of each primitive type.")
async def test_elicitation_sep1034_defaults(call):
    form = elicitation(
        "Check these.",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return echo(await call.ask({"form": form}))


@tool("Shows a form with each way to write a choice.")
async def test_elicitation_sep1330_enums(call):
    untitled = {"type": "string", "enum": ["option1", "option2"]}
    titled = [{"const": "value1", "title": "One"}, {"const": "value2", "title": "Two"}]
    form = elicitation(
        "Choose.",
        untitledSingle=untitled,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": untitled},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return echo(await call.ask({"form": form}))


@tool("Reports progress, then asks the user.")
async def test_streaming_elicitation(call):
    call.progress(0, 1)
    return echo(await call.ask({"user_name": ASK_NAME}))


@tool("Asks the user.")
async def test_input_required_result_elicitation(call):
    return echo(await call.ask({"user_name": ASK_NAME}))


@tool("Asks the client's model.")
async def test_input_required_result_sampling(call):
    return echo(await call.ask({"capital_question": sampling("Name a capital city.")}))


@tool("Asks for the client's roots.")
async def test_input_required_result_list_roots(call):
    return echo(await call.ask({"client_roots": roots()}))


@tool("Asks the user, and needs its request state back.")
async def test_input_required_result_request_state(call):
    await call.ask({"confirm": ASK_TO_CONFIRM}, with_state=True)
    return result(text("state-ok"))


@tool("Asks the user, and refuses a request state that was altered.")
async def test_input_required_result_tampered_state(call):
    return echo(await call.ask({"confirm": ASK_TO_CONFIRM}, with_state=True))


@tool("Asks the user, the model and for roots in one round.")
async def test_input_required_result_multiple_inputs(call):
    requests = {"user_name": ASK_NAME, "greeting": sampling("Say hello."), "client_roots": roots()}
    return echo(await call.ask(requests, with_state=True))


@tool("Asks the user twice, one round after the other.")
async def test_input_required_result_multi_round(call):
    first = await call.ask({"step1": ASK_NAME}, with_state=True)
    second = await call.ask({"step2": elicitation("A colour?", color=STRING)}, with_state=True)
    return echo(first | second)


@tool("Asks only in the ways that the client declares.")
async def test_input_required_result_capabilities(call):
    ways = {"elicitation": ASK_NAME, "sampling": sampling("Say hello."), "roots": roots()}
    return echo(await call.ask({way: ways[way] for way in ways if way in call.capabilities}))
