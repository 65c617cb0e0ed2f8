//! Finds where a model's code runs, and whether a person or a record sees it.

use std::collections::{HashMap, HashSet};

use super::Found;
use super::expr::Expr;
use super::flow::{Project, registered};
use super::frameworks::*;
use super::messages::is_message_text;
use super::rules::{HOST, UNCHECKED, UNRECORDED};
use crate::text::listed;

const INTERPRETERS: &str = "python python3 bash sh /bin/bash /bin/sh node";
/// Signs that a function limits what it evaluates, as a calculator may.
const FILTERS: &str = "allowed_char fullmatch re.match re.sub( ast.parse issubset";
const CREW_CODES: When = When::Is("allow_code_execution", "True");

/// Returns every call that runs a model's code, on the host or not.
pub fn review<'a>(project: &Project<'a>, found: &mut Found<'a>) -> HashSet<Expr<'a>> {
    let (tools, mut executors) = (tools(project), HashSet::new());
    for call in project.calls() {
        if is_switched_off(project, call) {
            continue;
        }
        let config = classic_config(project, call);
        let on_host = match config {
            Some(config) => config_on_host(project, config),
            None if ON_HOST
                .iter()
                .any(|(names, when)| call.calls(names) && holds(project, call, when)) =>
            {
                Some((call, format!("{} can run a model's code on the host", call.title())))
            }
            None => evaluated(project, &tools, call).map(|message| (call, message)),
        };
        let may_code = call.calls("crewai.Agent") && holds(project, call, &CREW_CODES);
        if on_host.is_some() || config.is_some() || may_code || call.calls(EXECUTORS) {
            executors.insert(call);
        }
        if let Some((at, message)) = on_host {
            found.add(&HOST, at, message);
        }
    }
    let is_recorded = project
        .calls()
        .any(|call| call.calls(RECORDERS) || call.keyword("output_log_file").is_some());
    let (mut told, mut files) = (HashSet::new(), HashMap::new());
    for agent in project.calls().filter(|call| call.calls(AGENTS)) {
        let is_classic = agent.calls(CLASSIC_AGENTS);
        // There, the agent that proposes a tool isn't the one that runs it.
        let runs = match is_classic {
            true => executors.contains(&agent),
            false => project.held([agent]).any(|part| executors.contains(&part)),
        };
        if !runs {
            continue;
        }
        let around =
            *files.entry(agent.module.position).or_insert_with(|| is_checked_around(agent));
        let is_unchecked = match is_classic {
            true => never_asks(project, agent),
            false => !around && !is_checked(project, agent),
        };
        if is_unchecked {
            found.add(&UNCHECKED, agent, format!("{} runs code without asking", agent.title()));
        }
        // OpenAI's SDK traces by default.
        if !is_recorded && !agent.calls("agents.*") && told.insert(agent.module.position) {
            let message = "runs code, and the project's source sets up no logging or tracing";
            found.add(&UNRECORDED, agent, format!("{} {message}", agent.title()));
        }
    }
    executors
}

/// The functions that a model may call.
pub fn tools<'a>(project: &Project<'a>) -> HashSet<Expr<'a>> {
    let mut given = Vec::new();
    for call in project.calls() {
        if listed(TOOL_MAKERS, call.word()) {
            given.extend(call.argument(0, "").into_iter().chain(call.keyword("func f")));
        } else if listed(REGISTERS, call.word()) {
            given.extend(registered(call));
        }
        let list = project.setting(call, "tools functions function_map");
        let list = list.or_else(|| {
            let takes_list = listed("ToolNode bind_tools", call.word());
            call.argument(0, "").filter(|_| takes_list).map(|list| project.resolve(list))
        });
        let items =
            list.into_iter().filter(|list| list.is("list dictionary")).flat_map(Expr::children);
        given.extend(items.map(|item| item.field("value").unwrap_or(item)));
    }
    let marked = project.all("function_definition").filter(|function| {
        let bases = || function.within("class_definition")?.field("superclasses");
        function.decorators().iter().any(|mark| listed(TOOL_MARKS, mark.word()))
            || listed("_run _arun", function.word()) && bases().is_some_and(|b| b.mentions("tool"))
    });
    let given = given.into_iter().map(|tool| project.resolve(tool));
    given.filter(|tool| tool.is("function_definition")).chain(marked).collect()
}

/// Whether this is a call of `exec`, a shell or any other program.
pub fn is_evaluator(call: Expr) -> bool {
    call.calls(EVALUATORS) || call.calls(PROCESSES)
}

fn holds<'a>(project: &Project<'a>, call: Expr<'a>, when: &When) -> bool {
    match *when {
        When::Always => true,
        When::Spawns(key) => project.held(call.keyword(key)).any(is_evaluator),
        When::Is(key, wanted) => {
            project.setting(call, key).is_some_and(|v| v.string().unwrap_or(v.text()) == wanted)
        }
        When::Without(position, keys) => {
            !call.is_open() && call.argument(position, keys).is_none_or(|v| v.is("none"))
        }
    }
}

/// Whether one setting of an agent keeps it from running code, whatever the others say.
fn is_switched_off<'a>(project: &Project<'a>, call: Expr<'a>) -> bool {
    let is = |key, value| holds(project, call, &When::Is(key, value));
    call.calls("crewai.Agent") && !holds(project, call, &CREW_CODES)
        || call.calls(CLASSIC_AGENTS)
            && is("max_consecutive_auto_reply", "0")
            && is("human_input_mode", "NEVER")
}

/// The configuration of an AutoGen 0.2 agent that executes code. A `UserProxyAgent` does unless
/// it is told not to, and then its own call stands for the default.
fn classic_config<'a>(project: &Project<'a>, call: Expr<'a>) -> Option<Expr<'a>> {
    // In a function that makes agents, what counts is the default of its parameter.
    let default = |config: Expr<'a>| {
        let parameter = config.target()?.parent()?;
        parameter
            .field("value")
            .filter(|_| parameter.is("default_parameter typed_default_parameter"))
    };
    match project.setting(call, "code_execution_config").map(|c| default(c).unwrap_or(c)) {
        Some(config) => (config.is("dictionary") || config.calls("dict")).then_some(config),
        None => (call.calls("autogen.UserProxyAgent") && !call.is_open()).then_some(call),
    }
}

fn config_on_host<'a>(project: &Project<'a>, config: Expr<'a>) -> Option<(Expr<'a>, String)> {
    let is_local = |value: &Expr<'a>| {
        let value = project.resolve(*value);
        value.is("false")
            || listed("commandline-local ipython-embedded", value.string().unwrap_or(""))
    };
    let at = config.keyword("use_docker executor").filter(is_local)?;
    Some((
        at,
        "this setting runs the code blocks of any message on the host, with no sandbox".into(),
    ))
}

fn never_asks<'a>(project: &Project<'a>, agent: Expr<'a>) -> bool {
    match project.setting(agent, "human_input_mode") {
        // `TERMINATE` asks only when the chat is about to end.
        Some(mode) => matches!(mode.string(), Some("NEVER" | "TERMINATE")),
        None => agent.calls("autogen.ConversableAgent autogen.AssistantAgent") && !agent.is_open(),
    }
}

/// Whether a check is set on the agent or on one of its tools.
fn is_checked<'a>(project: &Project<'a>, agent: Expr<'a>) -> bool {
    let marks = |part: Expr<'a>| part.decorators().into_iter().chain([part]);
    let mut held = project.held([agent]).flat_map(marks).filter(|part| part.is("call"));
    agent.is_open() || held.any(|call| is_check(call) || call.calls("input"))
}

/// Whether the agent's file sets a check on a graph or a runtime. One on another agent, or on a
/// tool that this one lacks, does nothing for it.
fn is_checked_around(agent: Expr) -> bool {
    let is_tool = |call: Expr| call.calls(ASKS) || listed(TOOL_MARKS, call.word());
    let mut file = agent.module.calls.iter().map(|&node| Expr { node, ..agent });
    file.any(|call| is_check(call) && !call.calls(AGENTS) && !is_tool(call))
}

fn is_check(call: Expr) -> bool {
    let is_on = |value: Expr| !value.is("false none") && value.string() != Some("never_require");
    listed(CHECKS, call.word()) || call.keyword(CHECKS).map_or(call.calls(ASKS), is_on)
}

/// Describes a call of `exec`, a shell or an interpreter whose code comes from a model.
fn evaluated<'a>(
    project: &Project<'a>,
    tools: &HashSet<Expr<'a>>,
    call: Expr<'a>,
) -> Option<String> {
    is_evaluator(call).then_some(())?;
    let mut code = call.argument(0, "args cmd command")?;
    let words = project.resolve(code);
    if call.calls(PROCESSES) && words.is("list") {
        let words = words.children();
        let program = project.resolve(*words.first()?);
        let named = listed(INTERPRETERS, program.string().unwrap_or_default());
        (named || program.text() == "sys.executable").then_some(())?;
        code = *words.iter().skip(1).find(|word| word.string() != Some("-c"))?;
    }
    let function = call.within("function_definition");
    function.is_none_or(|function| !function.mentions(FILTERS)).then_some(())?;
    let tool = function.filter(|function| tools.contains(function));
    let is_argument = |part: Expr<'a>| {
        let parameters = part.target().and_then(|target| target.within("parameters"));
        tool.is_some() && part.text() != "self" && parameters.and_then(Expr::parent) == tool
    };
    let from = project.inputs(code).find(|&part| is_argument(part) || is_message_text(part))?;
    let what = if is_argument(from) { "a tool's argument" } else { "the text of a message" };
    Some(format!("{} runs {what} on the host", call.title()))
}
