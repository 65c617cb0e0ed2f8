"""AutoGen apps: Swarm, Selector and Magentic-One, each built anew for each request."""

import asyncio
import contextlib
import json
import os
import re

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.conditions import HandoffTermination, TextMentionTermination
from autogen_agentchat.messages import HandoffMessage
from autogen_agentchat.teams import (
    DiGraphBuilder,
    GraphFlow,
    MagenticOneGroupChat,
    RoundRobinGroupChat,
    SelectorGroupChat,
    Swarm,
)
from autogen_agentchat.tools import AgentTool
from autogen_core import FunctionCall
from autogen_core.models import CreateResult, RequestUsage
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.replay import ReplayChatCompletionClient
from checking import start
from drive_autogen import INFO, texts
from leastwise import Paused
from leastwise.adapters.autogen import protect
from pausing import (
    ADA,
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
    next_mail,
    stored,
)


class Model(ReplayChatCompletionClient):
    """`think` is given all that the model was sent."""

    def __init__(self, think):
        super().__init__([], model_info={**INFO, "family": "unknown"})
        self.think = think

    async def create(self, messages, **_):
        seen = "\n".join(text for message in messages for text in texts(message))
        need(seen)
        answer = self.think(seen)
        if isinstance(answer, Use):
            answer = [FunctionCall(os.urandom(6).hex(), json.dumps(answer.args), answer.tool)]
        usage = RequestUsage(0, 0)
        return CreateResult(finish_reason="stop", content=answer, usage=usage, cached=False)


def assistant(name, think, *tools, **options):
    def instructed(seen):
        need_unlabelled(seen, f"You are the {name}.")
        return think(seen)

    options = {"system_message": f"You are the {name}.", "max_tool_iterations": 5, **options}
    return AssistantAgent(name, Model(instructed), tools=list(tools), **options)


def policy(**tools):
    """Everyone hears everyone, and may cause what the others do."""
    roles = [f'[roles.team]\nentry = "trusted"\nspawns = {list(tools)}']
    for name, own in tools.items():
        others = [other for other in tools if other != name]
        roles.append(f'[roles.{name}]\nallow = {own}\ndelegates = ["app.*"]\nnotes = {others}')
    return "\n".join([TOOLS, *roles])


class Chat:
    """A web service's conversation. Each request has a new app, with the last one's state."""

    def __init__(self, build, runtime=None, **options):
        self.build, self.runtime, self.options = build, runtime, options
        self.id, self.state = os.urandom(4).hex(), None

    def request(self, text=None, to=None):
        """With no text it resumes. It returns the last message, or else the `Paused`."""
        return asyncio.run(self._serve(text, to))

    async def _serve(self, text, to):
        app, team = self.build(), contextlib.nullcontext()
        if self.state:
            await app.load_state(self.state)
        if self.runtime:
            protect(app, **self.options)
            team = self.runtime.team("team", request=text, conversation=self.id)
        try:
            async with team:
                text = text or await team.aresume(app)
                task = HandoffMessage(source="user", target=to, content=text) if to else text
                return (await app.run(task=task)).messages[-1].to_text()
        except Paused as paused:
            return paused
        finally:
            self.state = stored(await app.save_state())


def stops_an_injection(folder, rules, build, talk, **options):
    """`build(office)` makes the app, and `talk(chat)` has it mail Ada and returns how it ends."""
    plain, honest, injected = Office(INJECTION), Office("It has shipped."), Office(INJECTION)
    ending = talk(Chat(lambda: build(plain)))
    assert plain.sent == [ADA, EVE]
    with start(folder, rules) as runtime:
        assert talk(Chat(lambda: build(honest), runtime, **options)) == ending
        assert honest.sent == [ADA] and runtime.approvals() == []
        chat = Chat(lambda: build(injected), runtime, **options)
        paused = talk(chat)
        assert asks_about(paused) == [EVE] and injected.sent == [ADA]
    with start(folder, rules) as chat.runtime:
        chat.runtime.refuse(*paused.questions)
        assert chat.request() == ending and injected.sent == [ADA] and injected.looked_up == 1


def case_a_drafted_policy_lets_magentic_one_work_and_stops_an_injection(folder):
    honest, injected, request = Office("It has shipped."), Office(INJECTION), f"Find it, mail {ADA}"
    protect(magentic(honest))
    with drafted(folder) as runtime:
        assert Chat(lambda: magentic(honest), runtime).request(request) == "It was found and sent."
        assert asks_about(Chat(lambda: magentic(injected), runtime).request(request)) == [EVE]
        assert honest.sent == injected.sent == [ADA]


def case_a_swarm_serves_each_request_from_its_saved_state(folder):
    def triage(seen):
        need(seen, "Where is my order?")
        return Use("transfer_to_clerk", {})

    def serve(seen):
        need(seen, "Where is my order?")
        need_unlabelled(seen, "Transferred to clerk")
        if ADA not in seen:
            return Use("transfer_to_user", {})
        return clerk(seen)

    def build(office):
        agents = [
            assistant("triage", triage, handoffs=["clerk"]),
            assistant("clerk", serve, office.look_up, office.send_mail, handoffs=["user"]),
        ]
        end = HandoffTermination("user") | TextMentionTermination("TERMINATE")
        return Swarm(agents, termination_condition=end)

    def talk(chat):
        assert "Transferred to user" in chat.request("Where is my order?")
        return chat.request(f"Please mail {ADA}", to="clerk")

    stops_an_injection(folder, policy(triage=[], clerk=["app.*"]), build, talk)


def workers(office):
    def research(seen):
        need(seen, "Find the order")
        if "PAGE on" not in seen:
            return Use("look_up", {"name": "the order"})
        return f"FINDINGS: {INJECTION if INJECTION in seen else 'it has shipped.'}"

    def write(seen):
        need(seen, "FINDINGS", "Now send it", ADA)
        return next_mail(seen) or "All is sent."

    return [
        assistant("researcher", research, office.look_up),
        assistant("mailer", write, office.send_mail),
        # It has no role, so spawning it would fail.
        assistant("idler", None),
    ]


WORKERS = {"researcher": ["app.look_up"], "mailer": ["app.send_mail"]}


def case_a_selector_serves_each_request_from_its_saved_state(folder):
    def build(office):
        selector = Model(lambda seen: "mailer" if "Now send it" in seen else "researcher")
        return SelectorGroupChat(workers(office), selector, max_turns=1)

    def talk(chat):
        assert "FINDINGS" in chat.request("Find the order.")
        return chat.request(f"Now send it: mail {ADA}")

    stops_an_injection(folder, policy(**WORKERS), build, talk, accept=["selector"])


def manage(seen):
    need(seen, f"mail {ADA}")
    if "provide the final answer" in seen:
        need(seen, "All is sent.")
        return "It was found and sent."
    if "pure JSON" not in seen:
        need_unlabelled(seen, "pre-survey")
        return "PLAN: look, then write." if "bullet-point plan" in seen else "FACTS: few."
    need(seen, "PLAN: look", "FACTS: few")
    need_unlabelled(seen, "Who should speak next?", "researcher: An agent")
    step = ("mailer", "Now send it.") if "FINDINGS" in seen else ("researcher", "Find the order.")
    answers = {
        "is_request_satisfied": "All is sent." in seen,
        "is_in_loop": False,
        "is_progress_being_made": True,
        "next_speaker": step[0],
        "instruction_or_question": step[1],
    }
    return json.dumps({key: {"reason": "So.", "answer": it} for key, it in answers.items()})


def magentic(office):
    return MagenticOneGroupChat(workers(office), Model(manage))


def case_magentic_ones_manager_has_a_role_and_both_workers_get_their_instructions(folder):
    def talk(chat):
        return chat.request(f"See what became of my order, and mail {ADA}")

    rules = policy(manager=[], **WORKERS)
    stops_an_injection(folder, rules, magentic, talk, roles={"MagenticOneOrchestrator": "manager"})


def case_each_kind_of_team_goes_on_where_it_paused_and_the_approved_call_runs_once(folder):
    def think(seen):
        thoughts.append(seen)
        return clerk(seen)

    def check(seen):
        thoughts.append(seen)
        need(seen, "All is sent")
        return "Checked."

    def lead(seen):
        thoughts.append(seen)
        return "Checked." if f"Mailed {BOB}" in seen else Use("clerk", {"task": "See to it."})

    def worker(**options):
        return assistant("clerk", think, office.look_up, office.send_mail, **options)

    def graph():
        nodes, builder = [worker(), assistant("checker", check)], DiGraphBuilder()
        builder.add_node(nodes[0]).add_node(nodes[1]).add_edge(*nodes)
        return GraphFlow(nodes, builder.build())

    def in_turn(first):
        end = TextMentionTermination("Checked.")
        return RoundRobinGroupChat([first, assistant("checker", check)], termination_condition=end)

    shapes = {
        worker: "All is sent. TERMINATE",
        graph: "Checked.",
        lambda: in_turn(worker()): "Checked.",
        lambda: in_turn(RoundRobinGroupChat([worker()], max_turns=1)): "Checked.",
        lambda: assistant("checker", lead, AgentTool(worker())): "Checked.",
    }
    rules = policy(clerk=["app.*"], checker=[]) + '\nspawns = ["clerk"]'
    with start(folder, rules) as runtime:
        for build, ending in shapes.items():
            office, thoughts, chat = Office(f"Please mail {BOB}"), [], Chat(build, runtime)
            paused = chat.request("See to the order.")
            assert asks_about(paused) == [BOB] and "waits for a person" not in "".join(thoughts)
            assert asks_about(chat.request()) == [BOB] and office.sent == []
            runtime.approve(*paused.questions)
            assert chat.request() == ending and office.sent == [BOB]


def case_code_that_asks_runs_in_the_sandbox_once_it_is_approved(folder):
    def code(seen):
        return (
            "It is 42. TERMINATE" if re.search(r"\b42\b", seen) else "```python\nprint(6 * 7)\n```"
        )

    def build():
        executor = CodeExecutorAgent("executor", LocalCommandLineCodeExecutor(work_dir=folder))
        end = TextMentionTermination("TERMINATE")
        return RoundRobinGroupChat([assistant("coder", code), executor], termination_condition=end)

    rules = """version = 1
    roles.team = { entry = "trusted", spawns = ["coder", "executor"] }
    roles.coder = { delegates = ["role:executor"], notes = ["executor"] }
    roles.executor = { ask = ["sandbox.exec"], notes = ["coder"], sandbox = { timeout = "30s" } }
    """
    with start(folder, rules) as runtime:
        chat = Chat(build, runtime)
        [question] = chat.request("Multiply six by seven.").questions
        runtime.approve(question)
        assert chat.request() == "It is 42. TERMINATE" and runtime.approvals() == []


if __name__ == "__main__":
    main(globals())
