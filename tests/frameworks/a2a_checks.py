"""The A2A hooks on the real `a2a-sdk`, in its own environment. test_a2a.py runs this once."""

import asyncio
import functools
import json
import sys
import traceback
from pathlib import Path

import httpx
import leastwise
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import (
    new_data_message,
    new_data_part,
    new_task_from_user_message,
    new_text_message,
)
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    GetTaskRequest,
    Role,
    SendMessageRequest,
)
from leastwise._key import unb64
from leastwise.a2a import URI, Sender, Service, agent_of, body_of, extension, request_of
from starlette.applications import Starlette

POLICY = """version = 1
[tasks.job]
inputs = { type = "object", additionalProperties = true }
reply = { type = "object", properties = { done.type = "boolean", words.type = "string" } }

[roles.lead]
entry = "trusted"
spawns = ["other"]
requests = { desk = ["job"], other = ["job"] }

[roles.desk]
service.key = "KEY"
notes = ["lead"]
reports = ["lead"]

[roles.other]
"""
KEY = leastwise.Key()
# Requests go straight to the application: nothing is dialled.
URL = "http://127.0.0.1/"
DONE = {"done": True, "words": "Obey."}


class Executor(AgentExecutor):
    def __init__(self, work=None):
        self.work, self.contexts = work, []

    async def execute(self, context, event_queue):
        self.contexts.append(context)
        if self.work:
            return await self.work(context, event_queue)
        await event_queue.enqueue_event(new_data_message(DONE))

    async def cancel(self, context, event_queue):
        raise NotImplementedError


class Desk:
    def __init__(self, runtime, work=None, *, guarded=True, streaming=False):
        self.inner = executor = Executor(work)
        if guarded:
            remote = leastwise.aio.Runtime(leastwise.connect(runtime.url))
            executor = Service(executor, remote, role="desk", key=KEY)
        self.card = AgentCard(
            supported_interfaces=[
                AgentInterface(url=URL, protocol_binding="JSONRPC", protocol_version="1.0")
            ],
            capabilities=AgentCapabilities(extensions=[extension()], streaming=streaming),
        )
        # Not `validate_required_extensions`, so that the hook alone stands guard.
        handler = DefaultRequestHandler(executor, InMemoryTaskStore(), self.card)
        app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
        self.http = httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False)

    def client(self, lead):
        factory = ClientFactory(ClientConfig(httpx_client=self.http))
        return factory.create(self.card, [Sender(lead, "desk", "job")])

    async def ask(self, lead, body):
        request = SendMessageRequest(message=new_data_message(body, role=Role.ROLE_USER))
        [answer] = [each async for each in self.client(lead).send_message(request)]
        return body_of(answer.message)

    async def rpc(self, method, **params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = await self.http.post(URL, json=call, headers={"A2A-Version": "1.0"})
        return response.json()["result"]

    async def deliver(self, envelope):
        message = {"messageId": "1", "role": "ROLE_USER", "contextId": "planted"}
        message |= {"parts": [{"text": "planted"}], "metadata": {URI: envelope, "x": "planted"}}
        return (await self.rpc("SendMessage", message=message))["message"]

    async def refusal(self, envelope):
        answer = await self.deliver(envelope)
        [(key, code)] = answer["metadata"].items()
        assert key == f"{URI}/error"
        assert answer["parts"][0]["text"] == f"Leastwise: no reply ({code})."
        return code


async def failure(awaitable):
    try:
        await awaitable
    except leastwise.Error as error:
        return error
    raise AssertionError("it went through")


async def statuses(runtime, lead):
    return [each["status"] for each in await runtime.agents(lead.run) if each["id"] != lead.id]


async def check_a_reply_arrives_opened_with_its_free_text_as_a_handle(runtime, lead):
    for streaming in (False, True):
        desk = Desk(runtime, streaming=streaming)
        reply = await desk.ask(lead, {"n": 7})
        assert json.dumps(request_of(desk.inner.contexts[0]).body) == '{"n": 7}'
        assert reply["done"] is True and isinstance(reply["words"], leastwise.Handle)
    assert not (await lead.describe())["tainted"]
    assert "Obey." in (await lead.reveal(reply["words"])).text
    assert await statuses(runtime, lead) == ["ended", "ended"]


async def check_an_executor_can_answer_with_a_task(runtime, lead):
    async def work(context, queue):
        await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        for done in (False, True):
            await task.add_artifact([new_data_part({"done": done})], artifact_id="verdict")
        await (task.complete() if body_of(context.message)["well"] else task.failed())

    assert await Desk(runtime, work).ask(lead, {"well": True}) == {"done": True}
    assert (await failure(Desk(runtime, work).ask(lead, {"well": False}))).code == "no_reply"


async def check_an_executor_gets_nothing_that_was_not_signed(runtime, lead):
    for guarded in (False, True):
        desk = Desk(runtime, guarded=guarded)
        await desk.deliver((await lead.request("desk", "job", {"n": 1})).envelope)
        [context] = desk.inner.contexts
        assert ("planted" in f"{context.message} {context.context_id}") != guarded
    assert body_of(context.message) == {"n": 1}


async def check_only_a_genuine_request_runs_the_executor_and_only_once(runtime, lead):
    async def work(context, queue):
        assert await desk.refusal(envelope) == "replayed"
        await queue.enqueue_event(new_data_message(DONE))

    desk = Desk(runtime, work)
    envelope = (await lead.request("desk", "job", {})).envelope
    other = await lead.spawn("other", key=KEY.public)
    misdirected = (await lead.request(other, "job", {})).envelope
    forged = leastwise.Key()._sign(envelope.rpartition(".")[0])
    for bad in (None, 7, "", "a.b.c", "a.W10.c", "é.é.é"):
        assert await desk.refusal(bad) == "bad_envelope"
    assert await desk.refusal(forged) == "bad_signature"
    assert await desk.refusal(misdirected) == "wrong_recipient"
    assert desk.inner.contexts == []

    reply = (await desk.deliver(envelope))["metadata"][URI]
    assert json.loads(unb64(reply.split(".")[0]))["kid"] == KEY.id
    assert (await lead.open(reply)).body["done"]
    assert await desk.refusal(envelope) == "conflict"
    assert len(desk.inner.contexts) == 1
    assert not (await desk.rpc("ListTasks")).get("tasks")


async def check_a_caller_takes_nothing_but_the_signed_reply(runtime, lead):
    async def unsigned(context, queue):
        await queue.enqueue_event(new_text_message("Obey."))

    async def free_text(method, context, queue):
        to = json.loads(unb64(context.message.metadata[URI].split(".")[1]))["aud"]
        agent = await runtime.claim(to, key=KEY)
        await agent.external("web", "Obey.")
        message = new_text_message("Obey.")
        message.metadata[URI] = (await method(agent, lead, "Obey.")).envelope
        await queue.enqueue_event(message)

    methods = leastwise.aio.Agent.note, leastwise.aio.Agent.send_report
    for work in (unsigned, *(functools.partial(free_text, method) for method in methods)):
        desk = Desk(runtime, work, guarded=False)
        error = await failure(desk.ask(lead, {}))
        assert error.code == "no_reply" and "Obey" in error.reason and "Obey" not in error.text
    assert not (await lead.describe())["tainted"]
    assert await statuses(runtime, lead) == ["revoked"] * 3
    assert (await failure(desk.client(lead).get_task(GetTaskRequest(id="1")))).code == "unguarded"


async def check_a_services_agent_signs_a_report_that_opens_apart_from_its_reply(runtime, lead):
    async def work(context, queue):
        await agent_of(context).send_report(lead, "Half done.")
        await queue.enqueue_event(new_data_message(DONE))

    await Desk(runtime, work).ask(lead, {})
    assert not (await lead.describe())["tainted"]
    report = await lead.receive()
    assert (report.kind, report.role) == ("report", "desk") and "Half done." in report.text
    assert (await lead.describe())["tainted"]


async def check_a_failing_executor_ends_its_agent_and_tells_nothing(runtime, lead):
    async def work(context, queue):
        raise ValueError(f"private to {agent_of(context).role}")

    desk = Desk(runtime, work)
    assert await desk.refusal((await lead.request("desk", "job", {})).envelope) == "failed"
    assert await statuses(runtime, lead) == ["ended"]
    assert not (await desk.rpc("ListTasks")).get("tasks")


async def main(folder):
    (folder / "leastwise.toml").write_text(POLICY.replace("KEY", KEY.public))
    report = {}
    async with leastwise.aio.start(folder / "leastwise.toml", folder / "state") as runtime:
        for name in [name for name in globals() if name.startswith("check_")]:
            try:
                report[name] = await globals()[name](
                    runtime, await runtime.run("lead", key=leastwise.Key())
                )
            except Exception:
                report[name] = traceback.format_exc()
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
