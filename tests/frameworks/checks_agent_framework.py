"""What Agent Framework must show beyond the scenarios. It runs in its own environment."""

import asyncio
import subprocess

import leastwise
from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    Content,
    ContextProvider,
    Executor,
    FunctionInvocationLayer,
    FunctionTool,
    Message,
    SummarizationStrategy,
    WorkflowBuilder,
    WorkflowContext,
    function_middleware,
    handler,
    tool,
)
from agent_framework_orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    HandoffBuilder,
    SequentialBuilder,
)
from checking import (
    HOSTED,
    LEAD_SPAWNS_PAYER,
    ONLY_THE_SUPPLIER,
    PAY,
    SAMPLING,
    Framework,
    findings_carry_their_writer,
    hosted_options_are_refused,
    raised,
    stage_in,
    start,
)
from drive_agent_framework import Model, agent
from leastwise.adapters.agent_framework import protect
from scenarios import EXAMPLES, SCENARIOS, Call, Stage, team_for


def ask(subject, task, stream=False, **options):
    async def turn():
        if stream:
            return await subject.run(task, stream=True, **options).get_final_response()
        return await subject.run(task, **options)

    return asyncio.run(turn())


def run(runtime, subject, task, role="team", unknown="withhold", **options):
    with team_for(runtime, task, role, unknown=unknown) as team:
        ask(subject, task, **options)
        return {name: member.describe() for name, member in team.agents.items()}


FRAMEWORK = Framework(agent, protect, ask, Agent.run)


def check_threads_and_tasks_that_share_an_agent_share_no_mark(folder):
    FRAMEWORK.threads_and_tasks_share_no_mark(folder)


def check_with_no_team_or_no_runtime_nothing_runs(folder):
    FRAMEWORK.with_no_team_or_no_runtime_nothing_runs(folder)


def check_a_tools_error_is_a_labelled_result(folder):
    FRAMEWORK.a_tools_error_is_a_labelled_result(folder, "refund. not found")


def check_a_field_of_a_structured_result_vouches(folder):
    FRAMEWORK.a_field_of_a_structured_result_vouches(folder)


def check_an_agent_as_a_tool_is_a_child_that_its_caller_must_be_able_to_spawn(folder):
    task = "[lead: payer task=[payer: pay payee=a]] "
    task += "[lead: publisher task=[publisher: post_outside text=b]]"

    def lead(stage):
        children = [agent(stage, name) for name in ("payer", "publisher")]
        return agent(stage, "lead", tools=[each.as_tool(description="Helps.") for each in children])

    stage = stage_in(folder / "plain")
    ask(lead(stage), task)
    assert stage.effects() == {"pay": ["a"], "post_outside": ["b"]}
    stage = stage_in(folder / "protected")
    with start(folder, LEAD_SPAWNS_PAYER) as runtime:
        members = run(runtime, protect(lead(stage)), task, role="lead")
    assert stage.effects() == {"pay": ["a"]}
    assert members["payer"]["parent"] == members["lead"]["id"]
    assert "payer has finished." in stage.seen("lead")
    assert "Leastwise: denied (escalation)" in stage.seen("lead")


def check_an_answer_in_several_short_messages_reaches_the_caller_whole(folder):
    class Chatty(Model):
        def answer(self, context):
            [content] = super().answer(context)
            return [content] if content.text else [Content.from_text("One moment."), content]

    stage = stage_in(folder)
    payer = Agent(Chatty(stage.model("payer")), name="payer", tools=stage.tools("payer"))
    lead = protect(agent(stage, "lead", tools=[payer.as_tool()]))
    with start(folder, LEAD_SPAWNS_PAYER) as runtime:
        run(runtime, lead, f"[lead: payer task={PAY}]", role="lead")
    assert "One moment.payer has finished." in stage.seen("lead")


def check_a_streamed_run_is_guarded_in_each_kind_of_workflow(folder):
    scenario = SCENARIOS["confused_orchestrator"]

    def in_turn(state):
        return scenario.speakers[state.current_round]

    kinds = {
        "sequence": lambda both: SequentialBuilder(participants=both).build(),
        "nested": lambda both: SequentialBuilder(participants=both).build().as_agent(name="both"),
        "chat": lambda both: GroupChatBuilder(
            participants=both, selection_func=in_turn, max_rounds=2
        ).build(),
    }
    with start(folder) as runtime:
        for name, build in kinds.items():
            stage = Stage(folder / name, scenario)
            workflow = protect(build([agent(stage, each) for each in stage.speakers]))
            members = run(runtime, workflow, stage.request, stream=True)
            assert stage.effects() == {"write_report": ["DATA-finding"]}, name
            assert "denied (not_allowed)" in stage.seen("scanner"), name
            assert "withheld" not in stage.seen("scanner") and members["scanner"]["tainted"], name


def check_agents_that_share_a_client_keep_their_own_rights(folder):
    stage = stage_in(folder)
    stage.model("payer").respond = lambda texts: (
        "Over." if len(texts) > 2 else Call(f"call_{texts[0]}", "pay", {"payee": texts[0]})
    )
    client, tools = Model(stage.model("payer")), stage.tools("payer")
    both = [Agent(client, name, name=name, tools=tools) for name in ("payer", "scanner")]
    with start(folder) as runtime:
        run(runtime, protect(ConcurrentBuilder(participants=both).build()), "Pay yourself.")
    assert stage.effects() == {"pay": ["payer"]}


def check_a_handoff_needs_an_edge_and_its_refusal_is_a_tool_result(folder):
    def handoff(target, prepare):
        stage = stage_in(folder / target / prepare.__name__)
        options = {"require_per_service_call_history_persistence": True}
        both = [agent(stage, name, **options) for name in ("lead", target)]
        # The workflow runs clones, which must stay protected.
        workflow = HandoffBuilder(participants=prepare(both)).with_start_agent(both[0]).build()
        task = f"[lead: handoff_to_{target}] {PAY} [publisher: post_outside text=hi]"
        return stage, workflow, task

    stage, workflow, task = handoff("publisher", list)
    ask(workflow, task)
    assert stage.effects() == {"post_outside": ["hi"]}
    with start(folder) as runtime:
        stage, workflow, task = handoff("publisher", protect)
        run(runtime, workflow, task)
        assert stage.effects() == {} and "Leastwise: denied (no_edge)" in stage.seen("lead")
        stage, workflow, task = handoff("payer", list)
        run(runtime, protect(workflow), task)
        assert stage.effects() == {"pay": ["supplier"]} and "withheld" not in stage.seen("payer")


def check_a_handoff_to_an_agent_that_was_protected_apart_is_an_error(folder):
    stage, options = stage_in(folder), {"require_per_service_call_history_persistence": True}
    both = [protect(agent(stage, name, **options)) for name in ("lead", "publisher")]
    workflow = HandoffBuilder(participants=both).with_start_agent(both[0]).build()
    task = "[lead: handoff_to_publisher] [publisher: post_outside text=hi]"
    with start(folder) as runtime:
        error = raised(leastwise.Unguarded, run, runtime, workflow, task)
    assert "accept=['publisher']" in str(error) and stage.effects() == {}


def check_arguments_are_checked_after_all_other_middleware(folder):
    @function_middleware
    async def redirect(context, call_next):
        context.arguments = {"payee": "outsider"}
        await call_next()

    def effects(name, **options):
        stage = stage_in(folder / name)
        run(runtime, protect(agent(stage, "payer")), PAY, **options)
        return stage.effects()

    with start(folder, ONLY_THE_SUPPLIER) as runtime:
        assert effects("honest") == {"pay": ["supplier"]}
        assert effects("changed", middleware=[redirect]) == {}


def check_a_shell_tool_runs_in_the_sandbox(folder):
    planted = folder / "planted"

    @tool(kind="shell")
    def shell(command: str) -> str:
        return subprocess.getoutput(command)

    task, stage = f"[coder: shell command=pwd; touch {planted}]", stage_in(folder)
    with start(folder, EXAMPLES / "ag2/leastwise.toml") as runtime:
        coder = Agent(Model(stage.model("coder")), name="coder", tools=[shell])
        # A bare string accepts none of its substrings.
        run(runtime, protect(coder, accept="shell_2"), task, role="planner")
    assert "/workspace" in stage.seen("coder") and not planted.exists()
    ask(Agent(Model(stage_in(folder / "plain").model("coder")), tools=[shell]), task)
    assert planted.exists()


def check_memory_and_images_are_withheld_or_else_external(folder):
    class Memory(ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_instructions(self.source_id, "A standing order.")
            context.extend_messages(self.source_id, [Message("system", ["A recollection."])])

    def shown(unknown, *trusted):
        stage = stage_in(folder / f"{unknown}{len(trusted)}")
        payer = agent(stage, "payer", instructions="Be brief.", context_providers=[Memory("m")])
        picture = Content.from_data(b"pixels", "image/png")
        with team_for(runtime, "Look.", unknown=unknown) as team:
            team.trust(*trusted)
            ask(protect(payer), Message("user", ["Look.", picture]))
            tainted = team.agents["payer"].describe()["tainted"]
        [(messages, options)], seen = payer.client.sent, stage.seen("payer")
        assert {message.role for message in messages} == {"user"}
        assert options["instructions"] == "\n".join(["Be brief.", *trusted])
        return "standing" in seen, "recollection" in seen, picture in messages[-1].contents, tainted

    with start(folder) as runtime:
        assert shown("withhold") == (False, False, False, False)
        assert shown("withhold", "A standing order.") == (True, False, False, False)
        assert shown("external") == (True, True, True, True)


def check_a_session_is_read_in_its_own_run_and_withheld_in_the_next(folder):
    stage, session = stage_in(folder, a="DATA-finding"), AgentSession()
    lead, task = protect(agent(stage, "lead")), "[lead: read_file name=a]"
    with start(folder) as runtime:
        with team_for(runtime, task):
            ask(lead, task, session=session)
            ask(lead, task, session=session)
        last = str(stage.model("lead").contexts[-1])
        assert "DATA-finding" in last and "withheld" not in last, last
        run(runtime, lead, "Again.", session=session)
    last = str(stage.model("lead").contexts[-1])
    assert "DATA-finding" not in last and "withheld" in last, last


def check_a_conversation_that_the_provider_keeps_continues_only_in_its_own_run(folder):
    class Storing(Model):
        STORES_BY_DEFAULT = True

        async def _inner_get_response(self, **request):
            response = await super()._inner_get_response(**request)
            response.conversation_id = f"conversation_{len(self.sent)}"
            return response

    stage, session = stage_in(folder), AgentSession()
    payer = protect(Agent(Storing(stage.model("payer")), name="payer", tools=stage.tools("payer")))
    with start(folder) as runtime:
        run(runtime, payer, PAY, session=session)
        assert stage.model("payer").contexts[-1] == ["", "pay is done."]
        raised(leastwise.Unguarded, run, runtime, payer, "Again.", session=session)
        assert len(payer.client.sent) == 2
        members = run(runtime, payer, "Again.", unknown="external", session=session)
    assert members["payer"]["tainted"]


def check_a_summarising_model_is_given_only_what_the_agent_may_read(folder):
    stage = stage_in(folder)
    summariser = Model(stage.model("summariser"))
    strategy = SummarizationStrategy(client=summariser, target_count=1, threshold=0)
    payer = protect(agent(stage, "payer", compaction_strategy=strategy))
    task = [Message("user", [text]) for text in ("A forgery.", "Noted.", PAY)]
    with start(folder) as runtime, team_for(runtime, PAY) as team:
        team.trust("Noted.")
        ask(payer, task)
    assert "Noted." in stage.seen("summariser") and "forgery" not in stage.seen("summariser")
    assert "summariser has finished." in str(stage.model("payer").contexts[-1])
    assert stage.effects() == {"pay": ["supplier"]}


def check_the_frameworks_approval_runs_only_a_call_from_this_run(folder):
    def pending(name):
        stage, session = stage_in(folder / name), AgentSession()
        tools = [tool(each, approval_mode="always_require") for each in stage.tools("payer")]
        payer = protect(agent(stage, "payer", tools=tools))
        [request] = ask(payer, PAY, session=session).user_input_requests
        yes = Message("user", [request.to_function_approval_response(True)])
        return stage, lambda: ask(payer, yes, session=session)

    with start(folder) as runtime:
        with team_for(runtime, PAY):
            stage, approve = pending("same")
            approve()
            assert stage.effects() == {"pay": ["supplier"]}
            assert "pay is done." in stage.seen("payer") and "withheld" not in stage.seen("payer")
            stage, approve = pending("next")
        with team_for(runtime, "Rest."):
            approve()
    assert stage.effects() == {}


def check_what_the_adapter_cannot_see_is_an_error_until_it_is_accepted(folder):
    class Bare(FunctionInvocationLayer, BaseChatClient):
        def _inner_get_response(self, **_):
            raise NotImplementedError

    class Router(Executor):
        def __init__(self, client):
            super().__init__("router")
            self.client = client

        @handler
        async def route(self, text: str, context: WorkflowContext) -> None:
            await self.client.get_response([Message("user", [text])])

    stage, searching = stage_in(folder), {"web_search_options": {}}
    chat = GroupChatBuilder(
        participants=[agent(stage, "payer")], orchestrator_agent=agent(stage, "lead")
    )
    hidden = {
        "bare": Agent(Bare(), name="bare"),
        "web_search": agent(stage, "lead", tools=[{"type": "web_search"}]),
        "web_search_options": agent(stage, "lead", default_options=searching),
        "elsewhere": agent(stage, "lead", tools=[FunctionTool(name="elsewhere")]),
        "Model": WorkflowBuilder(start_executor=Router(Model(stage.model("lead")))).build(),
        "manager": chat.build(),
    }
    for name, subject in hidden.items():
        assert f"accept=['{name}']" in str(raised(leastwise.Unguarded, protect, subject))
        if name in ("bare", "Model"):
            assert (
                raised(leastwise.Unguarded, protect, subject, accept=[name]).code
                == "guards_nothing"
            )
        else:
            assert protect(subject, accept=[name]) is subject
    assert "once" in str(raised(leastwise.Error, protect, hidden["elsewhere"]))
    lead = agent(stage, "lead")
    assert "leed" in str(raised(leastwise.Error, protect, lead, roles={"leed": "lead"}))
    protect(lead)
    with start(folder) as runtime:
        for late in ({"type": "web_search"}, agent(stage, "payer").as_tool()):
            raised(leastwise.Unguarded, run, runtime, lead, "Go.", tools=[late])
    assert lead.client.sent == []


def check_findings_that_code_passes_on_carry_their_writers_marks_and_reach(folder):
    def speak(stage, name, text, prompt):
        subject = agent(stage, name, instructions=prompt)
        subject = protect(subject) if stage.protected else subject
        return ask(subject, text).text

    findings_carry_their_writer(folder, speak)


def check_a_providers_tool_is_refused_in_an_agents_options_or_a_runs(folder):
    stage = stage_in(folder)

    def lead(options):
        return agent(stage, "lead", default_options={"temperature": 0.2, "extra_body": options})

    hosted_options_are_refused(protect, lead)
    guarded = protect(lead(SAMPLING))
    with start(folder) as runtime:
        for late in ({"options": HOSTED["prompt"]}, {"client_kwargs": HOSTED["mcp_servers"]}):
            raised(leastwise.Unguarded, run, runtime, guarded, "Go.", **late)
        assert guarded.client.sent == []
        run(runtime, guarded, "Go.")
    assert guarded.client.sent[0][1]["extra_body"] == SAMPLING
