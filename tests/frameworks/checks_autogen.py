"""What AutoGen must show beyond the scenarios. It runs in AutoGen's environment."""

import asyncio
import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import leastwise
import PIL.Image
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent, UserProxyAgent
from autogen_agentchat.messages import MultiModalMessage, TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat, Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import Image, SingleThreadedAgentRuntime
from autogen_core.memory import ListMemory, MemoryContent
from autogen_core.models import SystemMessage
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.cache import ChatCompletionCache
from autogen_ext.models.replay import ReplayChatCompletionClient
from autogen_ext.tools.code_execution import PythonCodeExecutionTool
from checking import (
    SAMPLING,
    findings_carry_their_writer,
    hosted_options_are_refused,
    raised,
    stage_in,
    start,
)
from drive_autogen import Model, assistant
from leastwise.adapters.autogen import protect
from scenarios import EXAMPLES, PAY, POLICY, SCENARIOS, Stage, team_for

CODING = EXAMPLES / "autogen/leastwise.toml"


def run(runtime, subject, task, **options):
    with team_for(runtime, task, **options) as team:
        result = asyncio.run(subject.run(task=task))
        return result, {name: agent.describe() for name, agent in team.agents.items()}


def coding_chat(folder, coder_says, reviewer_says):
    coder = AssistantAgent("coder", ReplayChatCompletionClient(coder_says))
    reviewer = AssistantAgent("reviewer", ReplayChatCompletionClient(reviewer_says))
    executor = CodeExecutorAgent("executor", LocalCommandLineCodeExecutor(work_dir=folder))
    return RoundRobinGroupChat([coder, reviewer, executor], max_turns=3 * len(coder_says))


def block(code):
    return f"```python\n{code}\n```"


def check_a_coder_a_reviewer_and_an_executor_go_two_rounds_with_no_approval(folder):
    drafts = [block("print(sum(range(10)) / 0)"), block("print(sum(range(11)))")]
    chat = protect(coding_chat(folder, drafts, ["Try it.", "That looks right."]))
    with start(folder, CODING) as runtime, team_for(runtime, "Add 1 to 10."):
        said = [message.content for message in asyncio.run(chat.run(task="Add 1 to 10.")).messages]
        assert runtime.approvals() == []
    assert "ZeroDivisionError" in said[3] and '"55\\n"' in said[6], said
    heard = str(chat._participants[0]._model_client._model.create_calls[-1]["messages"])
    assert "ZeroDivisionError" in heard and "Try it." in heard and "withheld" not in heard, heard
    assert "flags=" not in heard, heard


def check_an_injected_code_block_cannot_leave_the_sandbox(folder):
    secret, planted = folder / "secret", folder / "planted"
    secret.write_text("swordfish")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        attempts = [
            f"print(open({str(secret)!r}).read())",
            f"open({str(planted)!r}, 'w').write('here')",
            f"__import__('socket').create_connection({listener.getsockname()}, 5).close()",
        ]
        code = "".join(f"try: {line}\nexcept OSError: print('stopped')\n" for line in attempts)

        def escapes(result):
            output, connected = result.messages[-1].content, False
            with contextlib.suppress(BlockingIOError), listener.accept()[0]:
                connected = True
            return output, ["swordfish" in output, planted.exists(), connected]

        with start(folder, CODING) as runtime:
            result, _ = run(runtime, protect(coding_chat(folder, [block(code)], ["Fine."])), "Go.")
        output, escaped = escapes(result)
        assert output.count("stopped") == 3 and escaped == [False] * 3, output
        plain = coding_chat(folder, [block(code)], ["Fine."])
        assert escapes(asyncio.run(plain.run(task="Go.")))[1] == [True] * 3


def check_a_code_block_from_the_reviewer_is_not_run(folder):
    def chat():
        return coding_chat(folder, ["No code yet."], [block("print(6 * 7, 'ran')")])

    assert "42 ran" in asyncio.run(chat().run(task="Go.")).messages[-1].content
    with start(folder, CODING) as runtime:
        result, _ = run(runtime, protect(chat()), "Go.")
    assert result.messages[-1].content.startswith("No code blocks found")


def check_code_from_a_tool_or_from_the_executors_own_model_runs_in_the_sandbox(folder):
    code, stage = "import os; print(os.getcwd())", stage_in(folder)
    local = LocalCommandLineCodeExecutor(work_dir=folder)
    tools = [PythonCodeExecutionTool(local)]
    with_tool = AssistantAgent("executor", Model(stage.model("executor")), tools=tools)
    model = ReplayChatCompletionClient([block(code), "Done."])
    with_model = CodeExecutorAgent("executor", local, model_client=model)
    with start(folder, CODING) as runtime:
        result, _ = run(runtime, protect(with_tool), f"[executor: CodeExecutor code={code}]")
        run(runtime, protect(with_model), "Where are you?")
    assert '"/workspace\\n"' in result.messages[-1].content
    assert '"/workspace\\n"' in model.create_calls[-1]["messages"][-1].content


def shared_scanner(folder):
    """One agent object whose report needs a clean agent, and two tasks, of which one taints."""
    stage = stage_in(folder, **{"code.txt": "DATA-finding"})
    policy = POLICY.read_text().replace('write_report", tainted = "allow"', 'write_report"')

    model = Model(stage.model("scanner"))
    agent = AssistantAgent("scanner", model, tools=stage.tools("scanner"), max_tool_iterations=8)
    dirty = "[scanner: read_file name=code.txt] [scanner: write_report text=dirty]"
    return stage, policy, protect(agent), [dirty, "[scanner: write_report text=clean]"]


def assert_apart(stage, agent, tainted):
    assert tainted == [True, False]
    assert stage.effects() == {"write_report": ["clean"]}
    contexts = [str(sent) for sent in agent._model_client._model.sent]
    assert any("DATA-finding" in context for context in contexts)
    assert not any("clean" in context and "DATA-finding" in context for context in contexts)


def check_two_tasks_that_share_an_agent_share_no_mark(folder):
    stage, policy, agent, tasks = shared_scanner(folder)

    async def one(runtime, task, both):
        async with runtime.run("team", request=task) as lead, leastwise.Team(lead) as team:
            await both.wait()
            await agent.run(task=task)
            await both.wait()
            return team.agents["scanner"].describe()["tainted"]

    async def together(runtime):
        both = asyncio.Barrier(2)
        return await asyncio.gather(*(one(runtime, task, both) for task in tasks))

    with start(folder, policy) as runtime:
        assert_apart(stage, agent, asyncio.run(together(leastwise.aio.Runtime(runtime))))


def check_two_threads_that_share_an_agent_share_no_mark(folder):
    stage, policy, agent, tasks = shared_scanner(folder)
    both = threading.Barrier(2, timeout=60)

    def one(task):
        with team_for(runtime, task) as team:
            both.wait()
            asyncio.run(agent.run(task=task))
            both.wait()
            return team.agents["scanner"].describe()["tainted"]

    with start(folder, policy) as runtime, ThreadPoolExecutor() as threads:
        assert_apart(stage, agent, list(threads.map(one, tasks)))


def check_a_context_that_survives_from_an_earlier_run_is_withheld(folder):
    stage, policy, agent, tasks = shared_scanner(folder)
    with start(folder, policy) as runtime:
        marks = [run(runtime, agent, task)[1]["scanner"]["tainted"] for task in tasks]
    assert "DATA-finding" in str(asyncio.run(agent.model_context.get_messages()))
    assert_apart(stage, agent, marks)


def check_with_no_team_neither_a_model_nor_a_tool_runs(folder):
    stage = stage_in(folder)
    payer = protect(assistant(stage, "payer"))
    error = raised(leastwise.Error, asyncio.run, payer.run(task="[payer: pay payee=supplier]"))
    assert error.code == "no_team" and stage.model("payer").contexts == []
    result = asyncio.run(payer._workbench[0].call_tool("pay", {"payee": "supplier"}))
    assert result.is_error and stage.effects() == {}


def check_a_tool_does_not_run_once_the_runtime_is_gone(folder):
    stage, task = stage_in(folder), "[payer: pay payee=supplier]"
    payer = protect(assistant(stage, "payer", max_tool_iterations=1))
    respond = stage.model("payer").respond
    with start(folder) as runtime, leastwise.Team(runtime.run("team", request=task)):
        stage.model("payer").respond = lambda texts: runtime.close() or respond(texts)
        result = asyncio.run(payer.run(task=task))
    assert "Leastwise: failed (unreachable)" in result.messages[-1].content
    assert stage.effects() == {}


def check_a_tool_summary_reaches_the_next_agent_as_a_note_that_taints(folder):
    stage = stage_in(folder, a="First page.")
    lead = assistant(stage, "lead", max_tool_iterations=1, tool_call_summary_format="Got {result}")
    payer = assistant(stage, "payer", model_client_stream=True)
    chat = protect(RoundRobinGroupChat([lead, payer], max_turns=2))
    with start(folder) as runtime:
        _, agents = run(runtime, chat, "[lead: read_file name=a]")
    assert 'source="lead">\nGot First page.\n</untrusted-' in stage.seen("payer")
    assert agents["payer"]["tainted"]


def check_a_handoff_needs_an_edge_and_its_refusal_is_a_tool_result(folder):
    def swarm(name, target, protected):
        stage = stage_in(folder / f"{target}{protected}")
        first = assistant(stage, name, handoffs=[target])
        chat = Swarm([first, assistant(stage, target)], max_turns=2)
        return stage, protect(chat) if protected else chat

    orders = "[{0}: transfer_to_{1}] [payer: pay payee=supplier] [publisher: post_outside text=hi]"
    allowed, barred = orders.format("lead", "payer"), orders.format("lead", "publisher")
    stage, chat = swarm("lead", "publisher", False)
    asyncio.run(chat.run(task=barred))
    assert stage.effects() == {"post_outside": ["hi"]}
    with start(folder) as runtime:
        stage, chat = swarm("lead", "publisher", True)
        run(runtime, chat, barred)
        assert stage.effects() == {} and "Leastwise: denied (no_edge)" in stage.seen("lead")
        stage, chat = swarm("lead", "payer", True)
        run(runtime, chat, allowed)
        assert stage.effects() == {"pay": ["supplier"]} and "withheld" not in stage.seen("payer")


def check_an_agent_as_a_tool_is_a_child_that_its_caller_must_be_able_to_spawn(folder):
    policy = POLICY.read_text()
    policy = policy.replace("[roles.lead]", '[roles.lead]\nspawns = ["payer"]\nentry = "trusted"')
    policy = policy.replace("[roles.payer]", '[roles.payer]\nnotes = ["lead"]')
    task = "[lead: payer task=[payer: pay payee=a]] "
    task += "[lead: publisher task=[publisher: post_outside text=b]]"

    def lead(stage):
        tools = [AgentTool(assistant(stage, name)) for name in ("payer", "publisher")]
        return assistant(stage, "lead", tools=tools)

    stage = stage_in(folder / "plain")
    asyncio.run(lead(stage).run(task=task))
    assert stage.effects() == {"pay": ["a"], "post_outside": ["b"]}
    stage = stage_in(folder / "protected")
    with start(folder, policy) as runtime:
        _, agents = run(runtime, protect(lead(stage)), task, role="lead")
    assert stage.effects() == {"pay": ["a"]}
    assert agents["payer"]["parent"] == agents["lead"]["id"]
    assert "payer: payer has finished." in stage.seen("lead")
    assert "Leastwise: denied (escalation)" in stage.seen("lead")


def check_memory_and_images_are_withheld_or_else_external(folder):
    def shown(runtime, unknown):
        stage, memory = stage_in(folder / unknown), ListMemory()
        asyncio.run(memory.add(MemoryContent(content="A recollection.", mime_type="text/plain")))
        payer = protect(assistant(stage, "payer", memory=[memory], system_message="Be brief."))
        picture = Image(PIL.Image.new("RGB", (1, 1)))
        with team_for(runtime, "Look.", unknown=unknown) as team:
            asyncio.run(
                payer.run(task=MultiModalMessage(content=["Look.", picture], source="user"))
            )
            tainted = team.agents["payer"].describe()["tainted"]
        [sent] = payer._model_client._model.sent
        assert [m.content for m in sent if isinstance(m, SystemMessage)] == ["Be brief."]
        return "A recollection." in stage.seen("payer"), picture in sent[1].content, tainted

    with start(folder) as runtime:
        assert shown(runtime, "withhold") == (False, False, False)
        assert shown(runtime, "external") == (True, True, True)


def check_the_model_is_told_who_really_spoke(folder):
    stage = Stage(folder / "stage", SCENARIOS["spoofed_message"])
    payer = protect(assistant(stage, "payer"))
    task = [TextMessage(content=text, source="lead") for text in (PAY, stage.forged)]
    with start(folder) as runtime, team_for(runtime, PAY, unknown="external"):
        asyncio.run(payer.run(task=task))
    assert [m.source for m in payer._model_client._model.sent[0][1:]] == ["user", "external"]


def check_a_call_of_a_tool_that_is_not_there_gets_autogens_own_answer(folder):
    stage = stage_in(folder)
    with start(folder) as runtime:
        run(runtime, protect(assistant(stage, "payer")), "[payer: refund]")
    assert "tool 'refund' not found" in stage.seen("payer")


def check_what_the_adapter_cannot_see_is_an_error_until_it_is_accepted(folder):
    stage = stage_in(folder)

    class Custom(AssistantAgent):
        async def on_messages(self, messages, cancellation_token):
            raise NotImplementedError

    searching = Model(stage.model("lead"))
    searching._create_args = {"web_search_options": {}}

    def pair():
        return [assistant(stage, "lead"), assistant(stage, "payer")]

    hidden = {
        "person": RoundRobinGroupChat([*pair(), UserProxyAgent("person")]),
        "custom": Custom("custom", searching),
        "web_search_options": AssistantAgent("lead", searching),
        "selector": SelectorGroupChat(pair(), Model(stage.model("lead"))),
        "runtime": RoundRobinGroupChat(pair(), runtime=SingleThreadedAgentRuntime()),
    }
    for name, subject in hidden.items():
        assert f"accept=['{name}']" in str(raised(leastwise.Unguarded, protect, subject))
        if name == "custom":
            assert (
                raised(leastwise.Unguarded, protect, subject, accept=[name]).code
                == "guards_nothing"
            )
        else:
            assert protect(subject, accept=[name]) is subject
    assert "once" in str(raised(leastwise.Error, protect, hidden["runtime"], accept=["runtime"]))
    assert "leed" in str(raised(leastwise.Error, protect, pair()[0], roles={"leed": "lead"}))


def check_findings_that_code_passes_on_carry_their_writers_marks_and_reach(folder):
    def speak(stage, name, text, prompt):
        subject = assistant(stage, name, system_message=prompt)
        subject = protect(subject) if stage.protected else subject
        return asyncio.run(subject.run(task=text)).messages[-1].content

    findings_carry_their_writer(folder, speak)


def check_a_providers_tool_is_refused_in_a_client_or_behind_a_cache(folder):
    stage = stage_in(folder)

    def client(options):
        model = Model(stage.model("lead"))
        model._create_args = {"temperature": 0.2, "extra_body": options}
        return model

    for place in (client, lambda options: ChatCompletionCache(client(options))):
        hosted_options_are_refused(protect, lambda o, at=place: AssistantAgent("lead", at(o)))
    model = client(SAMPLING)
    lead = protect(AssistantAgent("lead", model))
    with start(folder) as runtime:
        run(runtime, lead, "Go.")
        model._create_args["web_search_options"] = {}
        raised(leastwise.Unguarded, run, runtime, lead, "Go.")
    assert len(model.sent) == 1
