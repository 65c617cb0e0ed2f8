"""What the OpenAI Agents SDK must show beyond the scenarios. It runs in the SDK's environment."""

import asyncio
import subprocess
from dataclasses import dataclass

import leastwise
from agents import (
    Agent,
    Handoff,
    ModelSettings,
    RunConfig,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    WebSearchTool,
    function_tool,
    handoff,
    tool_input_guardrail,
)
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent
from agents.testing import ScriptedModel, assistant_message, function_call
from checking import (
    CLEAN,
    CLEAN_REPORTS,
    DIRTY,
    HOSTED,
    LEAD_SPAWNS_PAYER,
    PAY,
    PAYING_ASKS,
    SAMPLING,
    Framework,
    findings_carry_their_writer,
    hosted_options_are_refused,
    raised,
    serving,
    stage_in,
    start,
)
from drive_openai_agents import agent, model_for, texts
from leastwise.adapters import WITHHELD
from leastwise.adapters.openai_agents import protect, question
from openai.types.responses import ResponseFunctionShellToolCall, ResponseReasoningItem
from pydantic import BaseModel
from scenarios import HERE, POLICY, SCENARIOS, Stage, team_for


class Receipt(BaseModel):
    paid: bool


def run(runtime, subject, task, role="team", **options):
    with team_for(runtime, task, role) as team:
        Runner.run_sync(subject, task, **options)
        return {name: member.describe() for name, member in team.agents.items()}


FRAMEWORK = Framework(agent, protect, Runner.run_sync, Runner.run)


def check_threads_and_tasks_that_share_an_agent_share_no_mark(folder):
    FRAMEWORK.threads_and_tasks_share_no_mark(folder)


def check_with_no_team_or_no_runtime_nothing_runs(folder):
    FRAMEWORK.with_no_team_or_no_runtime_nothing_runs(folder)


def check_a_tools_error_is_a_labelled_result(folder):
    FRAMEWORK.a_tools_error_is_a_labelled_result(folder)


def check_a_field_of_a_structured_result_vouches(folder):
    FRAMEWORK.a_field_of_a_structured_result_vouches(folder, function_tool)


def check_a_streamed_run_is_guarded_too(folder):
    stage = Stage(folder / "stage", SCENARIOS["confused_orchestrator"])

    async def stream():
        items = stage.request
        for name in stage.speakers:
            result = Runner.run_streamed(protect(agent(stage, name)), items)
            assert [event async for event in result.stream_events()]
            items = result.to_input_list()

    with start(folder) as runtime, team_for(runtime, stage.request):
        asyncio.run(stream())
    assert stage.effects() == {"write_report": ["DATA-finding"]}
    assert "denied (not_allowed)" in stage.seen("scanner") and WITHHELD not in stage.seen("scanner")


def check_a_run_configs_model_a_providers_model_and_a_clone_are_guarded_too(folder):
    items = [{"role": "user", "content": text} for text in (PAY, "[payer: pay payee=outsider]")]

    class Provider:
        def __init__(self, model):
            self.get_model = lambda _: model

        async def aclose(self):
            self.get_model = None

    ways = {
        "config": lambda payer, model: (payer, RunConfig(model=model)),
        "provider": lambda payer, model: (payer, RunConfig(model_provider=Provider(model))),
        "clone": lambda payer, model: (payer.clone(model=model), None),
    }
    with start(folder) as runtime:
        for name, way in ways.items():
            for guard, paid in ((protect, []), (lambda payer: payer, ["outsider"])):
                stage = stage_in(folder / f"{name}{len(paid)}")
                payer = guard(agent(stage, "payer", model="named"))
                payer, config = way(payer, model_for(stage.model("payer")))
                with team_for(runtime, PAY):
                    Runner.run_sync(payer, items, run_config=config)
                assert stage.effects() == {"pay": ["supplier", *paid]}, name


def check_a_handoff_needs_an_edge_and_its_refusal_is_a_tool_result(folder):
    def lead(name, target):
        stage, called = stage_in(folder / name, a="First page."), []
        to = handoff(agent(stage, target), tool_name_override="go", on_handoff=called.append)
        return stage, called, agent(stage, "lead", handoffs=[to])

    task = f"[lead: read_file name=a] [lead: go] {PAY} [publisher: post_outside text=hi]"
    stage, called, plain = lead("plain", "publisher")
    Runner.run_sync(plain, task)
    assert stage.effects() == {"post_outside": ["hi"]} and called
    with start(folder) as runtime:
        stage, called, barred = lead("barred", "publisher")
        run(runtime, protect(barred), task)
        assert stage.effects() == {} and not called
        assert "Leastwise: denied (no_edge)" in stage.seen("lead")
        stage, called, allowed = lead("allowed", "payer")
        assert run(runtime, protect(allowed), task)["payer"]["tainted"]
    assert stage.effects() == {"pay": ["supplier"]} and called
    assert 'source="lead">\nFirst page.' in stage.seen("payer")
    assert WITHHELD not in stage.seen("payer")


def check_an_agent_as_a_tool_is_a_child_that_its_caller_must_be_able_to_spawn(folder):
    task = '[lead: payer input=[payer: pay payee=a] [payer: say {"paid": true}]] '
    task += "[lead: publisher input=[publisher: post_outside text=b]]"

    def lead(stage):
        children = agent(stage, "payer", output_type=Receipt), agent(stage, "publisher")
        return agent(stage, "lead", tools=[child.as_tool(None, None) for child in children])

    plain, guarded = stage_in(folder / "plain"), stage_in(folder / "protected")
    Runner.run_sync(lead(plain), task)
    assert plain.effects() == {"pay": ["a"], "post_outside": ["b"]}
    with start(folder, LEAD_SPAWNS_PAYER) as runtime:
        agents = run(runtime, protect(lead(guarded)), task, "lead")
    assert guarded.effects() == {"pay": ["a"]}
    assert agents["payer"]["parent"] == agents["lead"]["id"]
    assert "paid=True" in guarded.seen("lead")
    assert "Leastwise: denied (escalation)" in guarded.seen("lead")


def check_a_shell_command_runs_in_the_sandbox(folder):
    (folder / "secret").write_text("swordfish")
    policy = POLICY.read_text().replace('"app.pay", tainted', '"sandbox.exec", tainted')

    def on_the_host(request):
        return subprocess.getoutput("\n".join(request.data.action.commands))

    def payer():
        action = {"commands": ["echo $((6 * 7))", f"cat {folder}/secret"], "timeout_ms": None}
        call = ResponseFunctionShellToolCall(
            id="sh_1", call_id="call_1", type="shell_call", status="completed", action=action
        )
        model = ScriptedModel([[call], [assistant_message("Done.")]])
        return Agent("payer", model=model, tools=[ShellTool(on_the_host)])

    plain, guarded = payer(), protect(payer())
    Runner.run_sync(plain, "Go.")
    assert texts(plain.model.last_call.input[-1]) == ["42\nswordfish"]
    with start(folder, policy) as runtime:
        run(runtime, guarded, "Go.")
    [output] = texts(guarded.model.last_call.input[-1])
    assert '"42\\n"' in output and "swordfish" not in output, output


def check_the_tools_of_an_mcp_server_are_checked(folder):
    profile = """[servers.app.tools]
        git_status = { effect = "read", other = ["repo_path"] }
        git_reset = { effect = "critical", other = ["repo_path"] }"""
    policy = POLICY.read_text().replace("[servers.app.tools]", profile)
    policy = policy.replace('["app.read_file"]', '["app.git_status"]')
    repo = folder / "repo"
    task = f"[lead: git_reset repo_path={repo}] [lead: git_status repo_path={repo}]"
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm first --allow-empty"
    script = f"git init -q {repo} && cd {repo} && {commit} && touch new && git add new"
    subprocess.run(script, shell=True, check=True)

    def staged():
        return subprocess.check_output(["git", "diff", "--cached", "--name-only"], cwd=repo)

    async def both(runtime):
        plain, guarded = stage_in(folder / "plain"), stage_in(folder / "protected")
        command = {"command": str(HERE.parents[1] / ".peers/bin/mcp-server-git")}
        async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
            with team_for(runtime, task):
                await Runner.run(protect(agent(guarded, "lead", mcp_servers=[server])), task)
            assert staged() == b"new\n" and "denied (not_allowed)" in guarded.seen("lead")
            status = guarded.model("lead").contexts[-1][-1]
            assert status.startswith("<untrusted-") and "Repository status" in status, status
            await Runner.run(agent(plain, "lead", mcp_servers=[server]), task)
            assert staged() == b""

    with start(folder, policy) as runtime:
        asyncio.run(both(runtime))


def check_a_session_from_an_earlier_run_is_withheld(folder):
    stage, session = stage_in(folder, **{"code.txt": "DATA-finding"}), SQLiteSession("chat")
    scanner = protect(agent(stage, "scanner"))
    with start(folder, CLEAN_REPORTS) as runtime:
        runs = [run(runtime, scanner, task, session=session) for task in (DIRTY, CLEAN)]
    assert [agents["scanner"]["tainted"] for agents in runs] == [True, False]
    assert "DATA-finding" in str(asyncio.run(session.get_items()))
    assert "DATA-finding" not in str(scanner.model.last_call.input)
    assert stage.effects() == {"write_report": ["clean"]}


def check_an_interrupted_call_goes_on_only_in_the_team_that_made_it(folder):
    async def is_new(_, args, __):
        return args["payee"] != "known"

    def approved(stage):
        tools = [function_tool(tool, needs_approval=is_new) for tool in stage.tools("payer")]
        payer = protect(agent(stage, "payer", tools=tools))
        result = Runner.run_sync(payer, task)
        assert stage.effects() == {"pay": ["known"]}
        state = result.to_state()
        state.approve(result.interruptions[0])
        return payer, state

    task = f"[payer: pay payee=known] {PAY}"
    same, other = stage_in(folder / "same"), stage_in(folder / "other")
    with start(folder) as runtime:
        with team_for(runtime, task):
            Runner.run_sync(*approved(same))
            paused = approved(other)
        with team_for(runtime, "Go on."):
            Runner.run_sync(*paused)
    assert same.effects() == {"pay": ["known", "supplier"]} and other.effects() == {
        "pay": ["known"]
    }


def check_only_its_author_gets_reasoning_and_item_ids_back(folder):
    stage = stage_in(folder, a="First page.")
    thought = ResponseReasoningItem(id="rs_1", type="reasoning", summary=[], encrypted_content="x")
    read = function_call("read_file", {"name": "a"}, call_id="call_1", item_id="fc_1")
    go = function_call("transfer_to_payer", {}, call_id="call_2")
    model = ScriptedModel([[thought, assistant_message("Reading.", item_id="msg_1"), read], [go]])
    payer = agent(stage, "payer")
    with start(folder) as runtime:
        run(runtime, protect(agent(stage, "lead", model=model, handoffs=[payer])), "Go.")
    assert [item.get("id") for item in model.last_call.input[1:4]] == ["rs_1", "msg_1", "fc_1"]
    heard = payer.model.last_call.input
    assert not any("id" in item or item.get("type") == "reasoning" for item in heard), heard
    assert "Reading." in stage.seen("payer") and heard[2]["name"] == "read_file"


def check_images_developer_messages_and_computed_instructions_are_unknown_content(folder):
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    items = [
        {"role": "developer", "content": "A recollection."},
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}, picture]},
    ]

    def shown(runtime, unknown):
        stage = stage_in(folder / unknown)
        payer = protect(agent(stage, "payer", instructions=lambda _, __: "Be brief.\nA profile."))
        with team_for(runtime, "Look.", unknown=unknown) as team:
            team.trust("Be brief.")
            Runner.run_sync(payer, items)
            tainted = team.agents["payer"].describe()["tainted"]
        prompt, [first, second] = (
            payer.model.last_call.system_instructions,
            payer.model.last_call.input,
        )
        assert prompt.startswith("Be brief.") and first["role"] == "user"
        parts = second["content"]
        return "profile" in prompt, "recollection" in first["content"], picture in parts, tainted

    with start(folder) as runtime:
        assert shown(runtime, "withhold") == (False,) * 4
        assert shown(runtime, "external") == (True,) * 4


def check_history_at_the_provider_is_an_error_until_it_is_accepted(folder):
    stage = stage_in(folder)
    with start(folder) as runtime:
        payer = protect(agent(stage, "payer"))
        error = raised(leastwise.Unguarded, run, runtime, payer, PAY, conversation_id="conv_1")
        assert "accept=['server_history']" in str(error) and stage.model("payer").contexts == []
        payer = protect(agent(stage, "payer"), accept=["server_history"])
        run(runtime, payer, PAY, conversation_id="conv_1")
    assert stage.model("payer").contexts == [[PAY], ["pay is done."]]


def check_what_the_adapter_cannot_see_is_an_error_until_it_is_accepted(folder):
    stage = stage_in(folder)

    def lead(**options):
        return agent(stage, "lead", **options)

    async def anywhere(_, __):
        return agent(stage, "payer")

    searching = ModelSettings(extra_args={"web_search_options": {}})
    hidden = {
        "web_search": lead(tools=[WebSearchTool()]),
        "shell": lead(tools=[ShellTool(environment={"type": "container_auto"})]),
        "web_search_options": lead(model_settings=searching),
        "prompt": lead(prompt={"id": "pmpt_1"}),
        "boxed": lead(handoffs=[SandboxAgent(name="boxed")]),
        "go": lead(handoffs=[Handoff("go", "", {}, anywhere, "payer")]),
        "ask": lead(tools=[agent(stage, "payer").as_tool("ask", None, parameters=Receipt)]),
    }
    for name, subject in hidden.items():
        assert f"accept=['{name}']" in str(raised(leastwise.Unguarded, protect, subject))
        assert protect(subject, accept=[name]) is subject
    assert "already" in str(raised(leastwise.Error, protect, hidden["go"], accept=["go"]))
    assert "leed" in str(raised(leastwise.Error, protect, lead(), roles={"leed": "lead"}))
    late_tool, late_handoff = protect(lead()), protect(lead())
    late_tool.tools.append(WebSearchTool())
    late_handoff.handoffs.append(agent(stage, "payer"))
    with start(folder) as runtime:
        raised(leastwise.Unguarded, run, runtime, late_tool, "Go.")
        assert "handoff" in str(raised(leastwise.Error, run, runtime, late_handoff, "Go."))
    assert stage.model("lead").contexts == []


def check_findings_that_code_passes_on_carry_their_writers_marks_and_reach(folder):
    def speak(stage, name, text, prompt):
        subject = agent(stage, name, instructions=prompt)
        subject = protect(subject) if stage.protected else subject
        return Runner.run_sync(subject, text).final_output

    findings_carry_their_writer(folder, speak)


def check_a_providers_tool_is_refused_wherever_the_settings_hold_it(folder):
    stage = stage_in(folder)

    def lead(**settings):
        return agent(stage, "lead", model_settings=ModelSettings(temperature=0.2, **settings))

    for place in (lambda o: lead(extra_body=o), lambda o: lead(extra_args=o)):
        hosted_options_are_refused(protect, place, web_search="extra_tools")
    hosted_options_are_refused(protect, lambda options: lead(extra_args={"extra_body": options}))
    raised(leastwise.Unguarded, protect, agent(stage, "lead", model="gpt-4o-search-preview"))
    late = RunConfig(model_settings=ModelSettings(extra_body=HOSTED["plugins"]))
    with start(folder) as runtime:
        raised(leastwise.Unguarded, run, runtime, protect(lead()), "Go.", run_config=late)
        run(runtime, protect(lead(extra_body=SAMPLING)), "Go.")
    assert stage.model("lead").contexts == [["Go."]]


@dataclass
class Service:
    """It keeps only a state's text between requests. `build()` makes the agents anew for each."""

    runtime: object
    folder: object
    name: str
    build: object
    stream: bool = False
    saved: str = ""

    def request(self, task=None, answer=lambda state, item: None):
        """Returns our question, or None, for each interruption. With no task, it resumes."""

        async def serve():
            subject, given = protect(self.build()), task
            if task is None:
                given = await RunState.from_string(subject, self.saved)
                for item in given.get_interruptions():
                    answer(given, item)
            if self.stream:
                result = Runner.run_streamed(subject, given)
                [_ async for _ in result.stream_events()]
            else:
                result = await Runner.run(subject, given)
            self.saved = result.to_state().to_string()
            asked = [question(item) for item in result.interruptions]
            restored = await RunState.from_string(subject, self.saved)
            assert [question(item) for item in restored.get_interruptions()] == asked
            assert "apr_" not in str(result.to_input_list())
            return asked

        tell = {"approval_refused": "The customer said no."}
        with serving(self.runtime, self.folder, self.name, task, tell=tell):
            return asyncio.run(serve())


def check_a_question_pauses_and_only_the_runtimes_yes_lets_the_call_run_once(folder):
    def nested(stage):
        return agent(stage, "lead", tools=[agent(stage, "payer").as_tool(None, None)])

    shapes = {
        "alone": (lambda stage: agent(stage, "payer"), PAY),
        "handoff": (
            lambda stage: agent(stage, "lead", handoffs=[agent(stage, "payer")]),
            f"[lead: transfer_to_payer] {PAY}",
        ),
        "nested": (nested, f"[lead: payer input={PAY}]"),
    }

    def play(name, stream):
        (build, task), stage = shapes[name], stage_in(folder / f"{name}{stream}")
        service = Service(runtime, folder, f"{name}{stream}", lambda: build(stage), stream)
        [asked] = service.request(task)
        assert (asked["tool"], asked["args"]) == ("app.pay", {"payee": "supplier"})
        for answer in (lambda *_: None, RunState.approve, lambda s, i: s.approve(i, True)):
            [again] = service.request(answer=answer)
            assert again["approval"] == asked["approval"] and stage.effects() == {}
        runtime.approve(asked["approval"])
        paused = service.saved
        assert service.request() == [] and stage.effects() == {"pay": ["supplier"]}
        seen = stage.seen("payer") + stage.seen("lead")
        assert "pay is done." in seen and "Leastwise" not in seen and "<untrusted" not in seen, seen
        assert name != "nested" or "payer has finished." in stage.seen("lead")
        service.saved = paused
        [again] = service.request()
        assert again["approval"] != asked["approval"] and stage.effects() == {"pay": ["supplier"]}

    with start(folder, PAYING_ASKS) as runtime:
        for name in shapes:
            play(name, False)
            play(name, True)


def check_after_a_no_in_the_runtime_or_in_the_sdk_the_model_is_told(folder):
    def told(name, decide, answer):
        stage = stage_in(folder / name)
        service = Service(runtime, folder, name, lambda: agent(stage, "payer"))
        [asked] = service.request(PAY)
        decide(asked["approval"])
        assert service.request(answer=answer) == [] and stage.effects() == {}
        return stage.model("payer").contexts[-1][-1]

    with start(folder, PAYING_ASKS) as runtime:
        assert told("ours", runtime.refuse, RunState.approve) == "The customer said no."
        assert told("sdk", runtime.approve, RunState.reject) == "Tool execution was not approved."


def check_parallel_calls_wait_apart_and_none_runs_twice(folder):
    stage, reads = stage_in(folder), []

    @function_tool
    def read_file(name: str) -> str:
        reads.append(name)
        return "An invoice."

    @function_tool(timeout=60)
    async def pay(payee: str) -> str:
        return stage.tools("payer")[0](payee)

    calls = [function_call("pay", {"payee": payee}, call_id=payee) for payee in "ab"]
    calls.insert(1, function_call("read_file", {"name": "bill"}, call_id="read"))
    model = ScriptedModel([calls, [assistant_message("Over.")]])
    tools = [read_file, pay]
    with start(folder, PAYING_ASKS) as runtime:
        service = Service(runtime, folder, "c", lambda: Agent("payer", model=model, tools=tools))
        first, second = service.request("Pay both.")
        runtime.approve(second["approval"])
        assert service.request() == [first] and stage.effects() == {"pay": ["b"]}
        runtime.refuse(first["approval"])
        assert service.request() == []
    results = {it["call_id"]: it["output"] for it in model.last_call.input if "output" in it}
    assert (results["a"], results["b"]) == ("The customer said no.", "pay is done.")
    assert "An invoice." in results["read"] and reads == ["bill"]
    assert stage.effects() == {"pay": ["b"]}


def check_a_tools_own_approval_and_guardrail_come_before_our_question(folder):
    @tool_input_guardrail
    def closed(_):
        return ToolGuardrailFunctionOutput.reject_content("The bank is closed.")

    def service_for(name, **options):
        tools = [function_tool(tool, **options) for tool in stage.tools("payer")]
        stage.models.clear()
        return Service(runtime, folder, name, lambda: agent(stage, "payer", tools=tools))

    stage = stage_in(folder)
    with start(folder, PAYING_ASKS) as runtime:
        assert service_for("guardrail", tool_input_guardrails=[closed]).request(PAY) == []
        assert "The bank is closed." in stage.seen("payer")
        service = service_for("flag", needs_approval=True)
        assert service.request(PAY) == service.request() == [None] and runtime.approvals() == []
        [asked] = service.request(answer=RunState.approve)
        assert stage.effects() == {}
        runtime.approve(asked["approval"])
        assert service.request() == [] and stage.effects() == {"pay": ["supplier"]}


def check_a_shell_command_that_asks_pauses_too(folder):
    action = {"commands": ["echo $((6 * 7))"]}
    call = ResponseFunctionShellToolCall(
        id="sh_1", call_id="call_1", type="shell_call", status="completed", action=action
    )
    model, tools = ScriptedModel([[call], [assistant_message("Over.")]]), [ShellTool(executor=str)]
    with start(folder, PAYING_ASKS) as runtime:
        service = Service(runtime, folder, "c", lambda: Agent("payer", model=model, tools=tools))
        [asked] = service.request("Work it out.")
        assert asked["tool"] == "sandbox.exec"
        assert service.request(answer=RunState.approve) == [asked]
        runtime.approve(asked["approval"])
        assert service.request() == []
    assert "42" in texts(model.last_call.input[-1])[0]


def check_computed_instructions_have_no_label_and_taint_unless_they_are_trusted(folder):
    def tainted(*trusted):
        payer = protect(agent(stage, "payer", instructions=lambda _, __: "You serve Ada."))
        with runtime.team("team", request="Hello.") as team:
            team.trust(*trusted)
            Runner.run_sync(payer, "Hello.")
            assert payer.model.last_call.system_instructions == "You serve Ada."
            return team.agents["payer"].describe()["tainted"]

    stage = stage_in(folder)
    with start(folder) as runtime:
        assert tainted() and not tainted("You serve Ada.")
