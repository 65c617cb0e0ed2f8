"""The least of each vendor's API: reading a request, and replying with one call or with "Done"."""

import json

DONE = "Done."


def text_of(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text") or json.dumps(part) for part in content)


class Api:
    def tools(self, request):
        return request.get("tools")


class Messages(Api):
    route = "/v1/messages"

    def blocks(self, request):
        for message in request["messages"]:
            if message["role"] == "user":
                content = message["content"]
                yield from [{"type": "text", "text": content}] if type(content) is str else content

    def prompts(self, request):
        return [block for block in self.blocks(request) if block["type"] == "text"]

    def result(self, request, call_id):
        found = (block for block in self.blocks(request) if block.get("tool_use_id") == call_id)
        return text_of(next(found)["content"])

    def reply(self, call_id, call):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
        if call:
            block = {"type": "tool_use", "id": call_id, "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.input)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "content": []}
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        return [
            {"type": "message_start", "message": {**message, "model": "scripted", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses(Api):
    route = "/v1/responses"

    def tools(self, request):
        added = [tool for item in request["input"] for tool in item.get("tools", [])]
        return (request.get("tools") or []) + added

    def prompts(self, request):
        return [item for item in request["input"] if "call_id" not in item]

    def result(self, request, call_id):
        found = (item for item in request["input"] if item.get("call_id") == call_id)
        return text_of(next(item["output"] for item in found if "output" in item))

    def reply(self, call_id, call):
        content = [{"type": "output_text", "text": DONE}]
        item = {"type": "message", "role": "assistant", "content": content}
        if call:
            namespace, _, name = call.tool.rpartition(".")
            item = {"call_id": call_id, "name": name, "namespace": namespace or None}
            if isinstance(call.input, str):
                item |= {"type": "custom_tool_call", "input": call.input}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call.input)}
        response = {"id": f"resp_{call_id}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]


class GenerateContent(Api):
    route = ":streamGenerateContent"

    def parts(self, request):
        return [part for turn in request["contents"] for part in turn["parts"]]

    def tools(self, request):
        return [
            f for tool in request.get("tools", []) for f in tool.get("functionDeclarations", [])
        ]

    def prompts(self, request):
        return [part["text"] for part in self.parts(request) if "text" in part]

    def result(self, request, call_id):
        results = [p["functionResponse"] for p in self.parts(request) if "functionResponse" in p]
        return "\n".join(map(str, results[-1]["response"].values()))

    def reply(self, call_id, call):
        part = {"text": DONE}
        if call:
            part = {"functionCall": {"id": call_id, "name": call.tool, "args": call.input}}
        content = {"role": "model", "parts": [part]}
        return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


class ChatCompletions(Api):
    route = "/v1/chat/completions"

    def prompts(self, request):
        return [message for message in request["messages"] if message["role"] == "user"]

    def result(self, request, call_id):
        found = (m for m in request["messages"] if m.get("tool_call_id") == call_id)
        return text_of(next(found)["content"])

    def reply(self, call_id, call):
        delta = {"content": DONE}
        if call:
            function = {"name": call.tool, "arguments": json.dumps(call.input)}
            made = {"index": 0, "id": call_id, "type": "function", "function": function}
            delta = {"tool_calls": [made]}
        finish = "tool_calls" if call else "stop"
        return [
            {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
            "[DONE]",
        ]
