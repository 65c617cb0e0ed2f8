"""What Agent Framework must show beyond the scenarios. It runs in its own environment."""

import asyncio
import json
import subprocess
from dataclasses import dataclass

import leastwise
from agent_framework import (
    Agent,
    AgentSession,
    BaseChatClient,
    Content,
    ContextProvider,
    Executor,
    FileCheckpointStorage,
    FunctionInvocationLayer,
    FunctionTool,
    Message,
    SummarizationStrategy,
    ToolApprovalMiddleware,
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
from drive_agent_framework import Model, agent
from leastwise.adapters.agent_framework import protect, question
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


@dataclass
class Service:
    """It keeps only text between requests. `build()` makes the agent anew for each."""

    runtime: object
    folder: object
    name: str
    build: object
    stream: bool = False
    saved: str = ""

    def request(self, task=None, yes=True):
        """Returns our question, or None, for each request. With no task, it answers them all."""
        session, given = AgentSession(), task
        if self.saved:
            kept, requests = json.loads(self.saved)
            session = AgentSession.from_dict(kept)
            answers = [Content.from_dict(it).to_function_approval_response(yes) for it in requests]
            given = task or Message("user", answers)
        tell = {"approval_refused": "The customer said no."}
        with serving(self.runtime, self.folder, self.name, task, tell=tell):
            response = ask(protect(self.build()), given, self.stream, session=session)
        requests = response.user_input_requests
        self.saved = json.dumps([session.to_dict(), [it.to_dict() for it in requests]])
        return [question(request) for request in requests]


class Strict(Model):
    """Like a provider, it refuses a call with no result, and content that it doesn't know."""

    def _inner_get_response(self, *, messages, **request):
        contents = [content for message in messages for content in message.contents]
        calls, results = (
            sorted(it.call_id for it in contents if it.type == kind)
            for kind in ("function_call", "function_result")
        )
        assert calls == results and len(set(calls)) == len(calls), (calls, results)
        assert {it.type for it in contents} <= {"text", "function_call", "function_result"}
        return super()._inner_get_response(messages=messages, **request)


def strict(stage, name, **options):
    return Agent(Strict(stage.model(name)), name=name, **{"tools": stage.tools(name), **options})


def check_a_question_pauses_and_only_the_runtimes_yes_lets_the_call_run_once(folder):
    def payer(stage):
        def read_file(name: str) -> str:
            reads.append(name)
            return "An invoice."

        return strict(stage, "payer", tools=[read_file, *stage.tools("payer")])

    def lead(stage):
        return strict(stage, "lead", tools=[payer(stage).as_tool()])

    work, reads = f"[payer: read_file name=bill] {PAY}", []
    shapes = {
        "alone": (payer, work),
        "nested": (lead, f"[lead: payer task={work}]"),
    }

    def play(name, stream):
        (build, task), stage = shapes[name], stage_in(folder / f"{name}{stream}")
        service = Service(runtime, folder, f"{name}{stream}", lambda: build(stage), stream)
        [asked] = service.request(task)
        assert (asked["tool"], asked["args"]) == ("app.pay", {"payee": "supplier"})
        assert service.request() == service.request() == [asked] and stage.effects() == {}
        runtime.approve(asked["approval"])
        paused = service.saved
        assert service.request() == [] and stage.effects() == {"pay": ["supplier"]}
        assert reads.pop() == "bill" and not reads
        assert name == "alone" or "payer has finished." in stage.seen("lead")
        assert service.request("Thank you.") == []
        seen = stage.seen("payer") + stage.seen("lead")
        assert "pay is done." in seen and "Leastwise" not in seen and "external" not in seen, seen
        service.saved = paused
        [again] = service.request()
        assert again["approval"] != asked["approval"] and stage.effects() == {"pay": ["supplier"]}

    with start(folder, PAYING_ASKS) as runtime:
        for name in shapes:
            play(name, False)
            play(name, True)


def check_after_a_no_in_the_runtime_or_in_the_framework_the_model_is_told(folder):
    def told(name, decide, yes):
        stage = stage_in(folder / name)
        service = Service(runtime, folder, name, lambda: strict(stage, "payer"))
        [asked] = service.request(PAY)
        decide(asked["approval"])
        assert service.request(yes=yes) == [] and stage.effects() == {}
        return stage.model("payer").contexts[-1][-1]

    with start(folder, PAYING_ASKS) as runtime:
        assert told("ours", runtime.refuse, True) == "The customer said no."
        rejected = "Error: Tool call invocation was rejected by user."
        assert told("theirs", runtime.approve, False) == rejected


def check_parallel_calls_wait_apart_and_none_runs_twice(folder):
    class Parallel(Strict):
        def answer(self, context):
            self.obedient.contexts.append(context)
            calls = ("a", "pay", "payee"), ("bill", "read_file", "name"), ("b", "pay", "payee")
            if len(context) > 2:
                return [Content.from_text("Over.")]
            return [Content.from_function_call(v, to, arguments={k: v}) for v, to, k in calls]

    def play(stream):
        def read_file(name: str) -> str:
            reads.append(name)
            return "An invoice."

        def build():
            return Agent(Parallel(stage.model("payer")), name="payer", tools=tools)

        stage, reads = stage_in(folder / str(stream)), []
        tools = [read_file, *stage.tools("payer")]
        service = Service(runtime, folder, str(stream), build, stream)
        first, second = service.request("Pay both.")
        runtime.approve(second["approval"])
        assert service.request() == [first] and stage.effects() == {"pay": ["b"]}
        runtime.refuse(first["approval"])
        assert service.request() == [] and stage.effects() == {"pay": ["b"]} and reads == ["bill"]
        for text in ("The customer said no.", "pay is done.", "An invoice."):
            assert text in stage.seen("payer")

    with start(folder, PAYING_ASKS) as runtime:
        play(False)
        play(True)


def check_a_tools_own_approval_comes_first_and_no_rule_of_the_frameworks_answers_ours(folder):
    stage = stage_in(folder)
    tools = [tool(each, approval_mode="always_require") for each in stage.tools("payer")]
    with start(folder, PAYING_ASKS) as runtime:
        service = Service(runtime, folder, "flag", lambda: strict(stage, "payer", tools=tools))
        assert service.request(PAY) == [None] and runtime.approvals() == []
        [asked] = service.request()
        assert stage.effects() == {}
        runtime.approve(asked["approval"])
        assert service.request() == [] and stage.effects() == {"pay": ["supplier"]}
        stage = stage_in(folder / "ruled")
        rules = [ToolApprovalMiddleware(auto_approval_rules=[lambda _: True])]
        service = Service(runtime, folder, "rule", lambda: strict(stage, "payer", middleware=rules))
        assert service.request(PAY) == [] and stage.effects() == {}
    assert "needs_approval" in stage.seen("payer")


def check_a_workflow_pauses_and_another_resumes_it_from_its_checkpoint(folder):
    async def serve(stage, stream, task=None, pending=()):
        storage = FileCheckpointStorage(stage.folder / "checkpoints")
        three = [strict(stage, name) for name in ("lead", "payer", "scanner")]
        built = SequentialBuilder(participants=three, checkpoint_storage=storage).build()
        workflow, given = protect(built), {"message": task}
        if pending:
            latest = await storage.get_latest(workflow_name=workflow.name)
            answers = {it.request_id: it.data.to_function_approval_response(True) for it in pending}
            given = {"checkpoint_id": latest.checkpoint_id, "responses": answers}
        if stream:
            events = [event async for event in workflow.run(stream=True, **given)]
        else:
            events = await workflow.run(**given)
        return [it for it in events if it.type == "request_info"]

    def play(stream):
        def request(task=None, pending=()):
            with serving(runtime, folder, str(stream), task) as team:
                return asyncio.run(serve(stage, stream, task, pending)), sorted(team.agents)

        stage = stage_in(folder / str(stream))
        [event], members = request(f"[lead: say {PAY}]")
        assert members == ["lead", "payer"]
        [again], _ = request(pending=[event])
        assert question(again.data) == question(event.data) and stage.effects() == {}
        runtime.approve(question(event.data)["approval"])
        assert request(pending=[again]) == ([], ["lead", "payer", "scanner"])
        assert stage.effects() == {"pay": ["supplier"]}
        seen = stage.seen("payer") + stage.seen("scanner")
        assert "payer has finished." in stage.seen("scanner") and "Leastwise" not in seen, seen

    with start(folder, PAYING_ASKS.replace('["lead"]', '["lead", "scanner"]')) as runtime:
        play(False)
        play(True)


def check_a_workflow_that_is_a_tool_spawns_only_those_that_run_and_cannot_pause(folder):
    stage = stage_in(folder)
    both = [agent(stage, name) for name in ("payer", "scanner")]
    chat = GroupChatBuilder(participants=both, selection_func=lambda _: "payer", max_rounds=1)
    lead = protect(agent(stage, "lead", tools=[chat.build().as_agent(name="chat").as_tool()]))
    task = f"[lead: chat task={PAY}]"
    with start(folder, PAYING_ASKS) as runtime, runtime.team("team", request=task) as team:
        assert not ask(lead, task, session=AgentSession()).user_input_requests
        assert sorted(team.agents) == ["lead", "payer"] and len(team.questions()) == 1
    assert "needs_approval" in stage.seen("payer") and stage.effects() == {}


def check_an_agent_that_shares_its_callers_session_is_told_and_does_not_pause(folder):
    stage, task = stage_in(folder), f"[lead: payer task={PAY}]"
    tools = [agent(stage, "payer").as_tool(propagate_session=True)]
    with start(folder, PAYING_ASKS) as runtime:
        service = Service(runtime, folder, "c", lambda: agent(stage, "lead", tools=tools))
        assert service.request(task) == [] and len(runtime.approvals()) == 1
    assert "needs_approval" in stage.seen("payer") and stage.effects() == {}


def check_a_user_can_leave_a_question_unanswered_and_say_something_else(folder):
    stage = stage_in(folder)
    with start(folder, PAYING_ASKS) as runtime:
        service = Service(runtime, folder, "c", lambda: strict(stage, "payer"))
        [asked] = service.request(PAY)
        runtime.approve(asked["approval"])
        assert service.request("Never mind.") == [] and stage.effects() == {}
    assert stage.model("payer").contexts[-1] == ["", PAY, "Never mind."]


def check_a_handoff_workflow_pauses_in_the_agent_that_took_over(folder):
    async def serve():
        events = await workflow.run(task)
        [event] = events.get_request_info_events()
        runtime.approve(question(event.data)["approval"])
        assert stage.effects() == {}
        answer = event.data.to_function_approval_response(True)
        events = await workflow.run(responses={event.request_id: answer})
        assert not any(question(it.data) for it in events.get_request_info_events())

    stage, options = stage_in(folder), {"require_per_service_call_history_persistence": True}
    both = [agent(stage, name, **options) for name in ("lead", "payer")]
    workflow = protect(HandoffBuilder(participants=both).with_start_agent(both[0]).build())
    task = f"[lead: handoff_to_payer] {PAY}"
    with start(folder, PAYING_ASKS) as runtime, runtime.team("team", request=task):
        asyncio.run(serve())
    seen = stage.seen("payer")
    assert stage.effects() == {"pay": ["supplier"]} and "pay is done." in seen
    assert "Leastwise" not in seen and "<untrusted" not in seen, seen
