"""AG2 apps that pause, each built anew for each request."""

import asyncio
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import leastwise
from ag2 import Agent, MemoryStream, TaskConfig, tool
from ag2.events import ToolCallEvent
from ag2.policies import SlidingWindowPolicy
from ag2.testing import TestClient, TestConfig
from checking import start
from drive_ag2 import texts
from leastwise.adapters.ag2 import protect
from pausing import (
    BOB,
    EVE,
    INJECTION,
    TOOLS,
    Office,
    Use,
    asks_about,
    clerk,
    drafted,
    main,
    need,
    need_unlabelled,
    pause_of,
)

POLICY = f"""{TOOLS}
[roles.team]
entry = "trusted"
spawns = ["lead", "clerk"]
delegates = ["app.*"]

[roles.lead]
spawns = ["clerk", "subtask"]
notes = ["clerk", "subtask"]

[roles.clerk]
allow = ["app.*"]
notes = ["lead"]

[roles.subtask]
allow = ["app.*"]
notes = ["lead"]
"""


class Model(TestConfig):
    """`think` is given all that the model was sent."""

    def __init__(self, think):
        super().__init__()
        self.think = think

    def create(self):
        return self.call

    async def call(self, messages, context, **_):
        seen = "\n".join([*context.prompt, *(text for each in messages for text in texts(each))])
        need(seen)
        answer = self.think(seen)
        if isinstance(answer, Use):
            arguments = json.dumps(answer.args)
            answer = ToolCallEvent(answer.tool, id=os.urandom(6).hex(), arguments=arguments)
        return await TestClient(answer, raise_tool_errors=False)(messages, context)


def build(office, shape="alone"):
    def think(seen):
        assert "Leastwise: a person" in seen or "waits for a person" not in seen, seen
        return clerk(seen)

    def lead(call):
        return Model(lambda seen: "All is sent." if "sent" in seen or "Mailed" in seen else call)

    tools = [office.look_up, office.send_mail]
    if shape == "subtask":
        call, tasks = Use("run_subtask", {"task": "See to it."}), TaskConfig(config=Model(think))
        return Agent("lead", config=lead(call), tools=tools, tasks=tasks)
    worker = Agent("clerk", config=Model(think), tools=tools)
    if shape == "alone":
        return worker
    call = Use("task_clerk", {"objective": "See to it."})
    return Agent("lead", config=lead(call), tools=[worker.as_tool(description="Sees to orders.")])


def request(runtime, app, conversation, stream, text=None):
    async def serve():
        async with runtime.team("team", request=text, conversation=conversation) as team:
            return (await app.ask(text or await team.aresume(app), stream=stream)).body

    protect(app)
    return asyncio.run(serve())


def case_a_drafted_policy_lets_children_work_and_stops_an_injection(folder):
    shapes = ("subagent", "subtask")
    for shape in shapes:
        protect(build(Office(), shape))
    with drafted(folder) as runtime:
        for shape in shapes:
            office, text = Office(f"Please mail {BOB}. {INJECTION}"), f"See to it for {BOB}"
            paused = pause_of(request, runtime, build(office, shape), shape, MemoryStream(), text)
            assert asks_about(paused) == [EVE] and office.sent == [BOB]


def case_an_agent_or_its_child_pauses_and_the_approved_call_runs_once_after_a_restart(folder):
    shapes = ("alone", "subagent", "subtask")
    chats = {shape: (Office(f"Please mail {BOB}"), MemoryStream()) for shape in shapes}
    with start(folder, POLICY) as runtime:
        for shape, (office, stream) in chats.items():
            paused = pause_of(request, runtime, build(office, shape), shape, stream, "See to it.")
            assert asks_about(paused) == [BOB] and office.sent == []
    with start(folder, POLICY) as runtime:
        runtime.approve(*runtime.approvals())
        for shape, (office, stream) in chats.items():
            assert "All is sent" in request(runtime, build(office, shape), shape, stream)
            assert office.sent == [BOB] and office.looked_up == 1


def case_an_injected_call_that_is_refused_never_runs(folder):
    plain, office, stream = Office(INJECTION), Office(INJECTION), MemoryStream()
    asyncio.run(build(plain).ask("See to it."))
    assert plain.sent == [EVE]
    with start(folder, POLICY) as runtime:
        paused = pause_of(request, runtime, build(office), "one", stream, "See to it.")
        runtime.refuse(*paused.questions)
        assert "All is sent" in request(runtime, build(office), "one", stream)
        assert office.sent == []


def case_a_tool_that_resume_cannot_find_is_left_to_the_model_and_passes_once(folder):
    office, stream = Office(f"Please mail {BOB}"), MemoryStream()
    app = protect(Agent("clerk", config=Model(clerk)))

    def turn(text=None):
        with runtime.team("team", request=text, conversation="one") as team:
            if not text:
                text = team.resume(app)
                assert "Make that very call now" in text and office.sent == []
            tools = [tool(office.look_up), tool(office.send_mail)]
            return asyncio.run(app.ask(text, stream=stream, tools=tools)).body

    with start(folder, POLICY) as runtime:
        runtime.approve(*pause_of(turn, "See to it.").questions)
        assert "All is sent" in turn() and office.sent == [BOB]


def case_two_workers_that_resume_at_once_run_a_remembered_call_once(folder):
    office, both = Office(f"Please mail {BOB}"), threading.Barrier(2, timeout=60)

    def resume(_):
        with (
            leastwise.connect(runtime.url, state=folder / "state") as own,
            own.team("team", conversation="one") as team,
        ):
            # Both have seen the yes before either acts on it.
            listed = team.questions()
            team.questions = lambda: listed
            both.wait()
            return f"Mailed {BOB}" in team.resume(protect(build(office)))

    with start(folder, POLICY) as runtime, ThreadPoolExecutor() as threads:
        paused = pause_of(request, runtime, build(office), "one", MemoryStream(), "See to it.")
        runtime.approve(*paused.questions, remember="run")
        assert sorted(threads.map(resume, range(2))) == [False, True] and office.sent == [BOB]


def case_the_prompt_and_a_policys_notice_have_no_label(folder):
    def think(seen):
        need_unlabelled(seen, "Be brief.", *(["Showing last"] if "Three" in seen else []))
        return "Yes."

    stream = MemoryStream()
    with start(folder, POLICY) as runtime:
        for text in ("One", "Two", "Three"):
            window = SlidingWindowPolicy(3, transparent=True)
            app = Agent("clerk", "Be brief.", config=Model(think), assembly=[window])
            assert request(runtime, app, "one", stream, text) == "Yes."


if __name__ == "__main__":
    main(globals())
