//! The tools that an app gives its agents, and who has each.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::expr::Expr;
use super::flow::{Project, registered};
use super::frameworks::{AGENTS, REGISTERS, TOOL_MAKERS, TOOL_MARKS};
use super::{effects, execution};
use crate::text::listed;

/// How much syntax one list of tools may be made of.
const MAX_PARTS: usize = 2000;
const MAX_NAME_CHARS: usize = 80;

/// A function, a class or a framework's own tool that a model may call.
pub struct Tool {
    pub name: String,
    /// The position of the file among the sources.
    pub source: usize,
    /// From 1.
    pub line: usize,
    /// Those that can be seen to have it.
    pub agents: BTreeSet<String>,
    /// Why it seems to have an effect. Empty if nothing suggests one.
    pub evidence: Vec<String>,
}

/// A tool's definition, and the name that a wrapper gives it.
type Given<'a> = (Expr<'a>, Option<&'a str>);

/// In the order of the sources, then by line.
pub fn list<'a>(project: &Project<'a>) -> Vec<Tool> {
    let mut found: HashMap<Expr, (Option<&str>, BTreeSet<String>)> = HashMap::new();
    let defined = execution::tools(project).into_iter().map(|tool| (Some(tool), None));
    let handed = project.calls().flat_map(|call| handed_over(project, call));
    let attached = project.all("function_definition").flat_map(|function| {
        let marks = function.decorators().into_iter().filter(|mark| mark.word() == "tool");
        let owners = marks.filter_map(|mark| mark.receiver().or(mark.field("object")));
        let agents = owners.map(|owner| project.resolve(owner)).filter(|it| is_agent(*it));
        agents.map(move |agent| (Some(function), agent_name(agent)))
    });
    for (tools, agent) in defined.chain(handed).chain(attached) {
        for (tool, name) in tools.into_iter().flat_map(|tools| unpack(project, tools)) {
            let (known_name, agents) = found.entry(tool).or_default();
            *known_name = known_name.or(name);
            agents.extend(agent.map(short));
        }
    }
    let mut tools = Vec::from_iter(found.into_iter().map(|(tool, (name, agents))| {
        let name = short(name.or_else(|| own_name(tool)).unwrap_or(tool.word()));
        let evidence = effects::evidence(project, tool, &name);
        Tool { name, source: tool.module.position, line: tool.line(), agents, evidence }
    }));
    tools.sort_by(|a, b| (a.source, a.line, &a.name).cmp(&(b.source, b.line, &b.name)));
    tools
}

/// What a call takes as tools, and for which agent.
fn handed_over<'a>(
    project: &Project<'a>,
    call: Expr<'a>,
) -> Vec<(Option<Expr<'a>>, Option<&'a str>)> {
    let named = |agent: Option<Expr<'a>>| {
        agent.and_then(|agent| agent_name(project.resolve(agent)).or(Some(agent.word())))
    };
    let (word, listed_tools) = (call.word(), call.keyword("tools functions function_map"));
    let mut given = match word {
        _ if listed(REGISTERS, word) => {
            let agent = named(call.receiver());
            registered(call).into_iter().map(|tool| (Some(tool), agent)).collect()
        }
        "register_function" => vec![(Some(call), named(call.keyword("caller")))],
        "append" | "extend" if call.receiver().is_some_and(|list| list.word() == "tools") => {
            let agent = named(call.receiver().and_then(|list| list.field("object")));
            vec![(call.argument(0, ""), agent)]
        }
        "add_tool" => vec![(call.argument(0, "tool"), named(call.receiver()))],
        "ToolNode" | "bind_tools" => vec![(call.argument(0, "tools"), None)],
        "create_react_agent" | "create_agent" | "create_tool_calling_agent" => {
            vec![(call.argument(1, "tools"), agent_name(call))]
        }
        "Task" => vec![(listed_tools, named(call.keyword("agent")))],
        _ if is_maker(call) => vec![(Some(call), None)],
        _ => vec![(listed_tools, agent_name(call).filter(|_| is_agent(call)))],
    };
    let subagents = project.setting(call, "subagents").into_iter().flat_map(Expr::children);
    given.extend(subagents.map(|each| project.resolve(each)).map(|subagent| {
        (subagent.keyword("tools"), subagent.keyword("name").and_then(Expr::string))
    }));
    given
}

/// The tools in an expression, through lists, sums, wrappers and functions that make them.
fn unpack<'a>(project: &Project<'a>, tools: Expr<'a>) -> Vec<Given<'a>> {
    let (mut left, mut seen, mut found) = (vec![(tools, None)], HashSet::new(), Vec::new());
    while let Some((part, name)) = left.pop().filter(|_| seen.len() < MAX_PARTS) {
        let part = project.resolve(part);
        if !seen.insert(part) {
            continue;
        }
        let mut inner = Vec::from_iter(project.attached_to(part));
        let called = part.field("function").map(|called| project.resolve(called));
        match (part.node.kind(), called) {
            ("function_definition", _) => found.push((tool_class(part).unwrap_or(part), name)),
            ("call", _) if is_maker(part) => {
                let name = part.keyword("name name_override").and_then(Expr::string).or(name);
                let first = part.arguments().into_iter().find(|it| it.string().is_none());
                let function = part.keyword("func f coroutine on_invoke_tool").or(first);
                match function.map(|it| project.resolve(it)) {
                    Some(it) if it.is("function_definition") => left.push((it, name)),
                    _ => found.extend(name.map(|_| (part, name))),
                }
            }
            ("call", Some(class)) if class.is("class_definition") => found.push((class, name)),
            ("call", Some(maker)) if maker.is("function_definition") => {
                let returns = maker.descendants().filter(|it| it.is("return_statement"));
                let own = returns.filter(|it| it.within("function_definition") == Some(maker));
                inner.extend(own.flat_map(Expr::children));
            }
            ("call", _) if part.word().starts_with(char::is_uppercase) => found.push((part, name)),
            ("pair", _) => inner.extend(part.field("value")),
            _ if part.is(COLLECTIONS) => inner.extend(part.children()),
            _ => {}
        }
        left.extend(inner.into_iter().map(|part| (part, None)));
    }
    found
}

const COLLECTIONS: &str = "list tuple set dictionary list_splat binary_operator \
    conditional_expression augmented_assignment";

/// Not as a decorator, where the function is below it.
fn is_maker(call: Expr) -> bool {
    let makes =
        [TOOL_MAKERS, TOOL_MARKS, "StructuredTool"].iter().any(|it| listed(it, call.word()));
    makes && call.parent().is_none_or(|outer| !outer.is("decorator"))
}

/// The class that a method such as `_run` makes a tool of.
fn tool_class(method: Expr) -> Option<Expr> {
    method.within("class_definition").filter(|_| listed("_run _arun", method.word()))
}

/// The name in a decorator, or in a class's `name = "…"`.
fn own_name<'a>(tool: Expr<'a>) -> Option<&'a str> {
    let marks = tool.decorators().into_iter().filter(|mark| listed(TOOL_MARKS, mark.word()));
    let in_marks = marks.filter_map(|mark| mark.argument(0, "name name_override"));
    let body = tool.field("body").filter(|_| tool.is("class_definition"));
    let fields = body.into_iter().flat_map(Expr::children).flat_map(Expr::children);
    let names = fields.filter(|it| it.field("left").is_some_and(|left| left.text() == "name"));
    in_marks.chain(names.filter_map(|it| it.field("right"))).find_map(Expr::string)
}

/// Also `Agent[Context](…)`, and an app's own subclass or factory.
fn is_agent(call: Expr) -> bool {
    let called = call.field("function").map(|it| it.field("value").unwrap_or(it));
    call.calls(AGENTS) || called.is_some_and(|it| it.word().to_lowercase().ends_with("agent"))
}

/// What it calls itself, or else its variable, or the function that returns it.
fn agent_name<'a>(agent: Expr<'a>) -> Option<&'a str> {
    let first = agent.argument(0, "").filter(|_| !agent.word().starts_with("create_"));
    let written = agent.keyword("name role").or(first).and_then(Expr::string);
    let outer = agent.parent()?;
    let holder = match outer.node.kind() {
        "assignment" => outer.field("left"),
        "return_statement" => outer.within("function_definition"),
        _ => None,
    };
    written.or(holder.map(Expr::word))
}

fn short(name: &str) -> String {
    name.trim().chars().take(MAX_NAME_CHARS).collect()
}
