//! Reading rules: which tools each names, and whether it can ever apply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::binder::Binder;
use super::node::{Document, Node};
use super::vouching;
use crate::json::digest_value;
use crate::policy::rule::{Breadth, Rule, Tainted, Tools, server_of};
use crate::policy::{Effect, FEATURES, Location, Problem, Server, Tool, WrittenRule, schema};
use crate::text::{quote, suggest};

const KEYS: &[&str] =
    &["tool", "args", "where", "max_calls", "per_user", "tainted", "deliver", "vouch", "own"];

impl WrittenRule {
    /// `list` tells this rule's budgets from those of an equal rule elsewhere.
    pub(super) fn parse(
        node: &Node,
        list: &str,
        servers: &BTreeMap<String, Server>,
        binder: Binder,
    ) -> Result<Self, Problem> {
        let name = if node.value.is_string() {
            node.clone()
        } else {
            node.entries()
                .map_err(|_| node.expected("a rule", "\"git:read\" or { tool = \"git:read\" }"))?;
            node.table(KEYS)?;
            node.require("tool", "\"server.tool\"")?
        };
        let (server, breadth, names) = expand(&name, servers)?;
        let mut rule = Rule {
            list: list.into(),
            breadth,
            tools: Tools { names, unless: BTreeSet::new() },
            ask: false,
            args: binder.by_selector(node, "args")?,
            kinds: binder.by_kind(node, "where")?,
            max_calls: node.read("max_calls", Node::count)?,
            budget: None,
            per_user: node.read("per_user", Node::duration)?.map(|it| it.as_millis() as u64),
            tainted: node.read("tainted", tainted)?,
            as_handle: node
                .read("deliver", |item| item.choice(&[("handle", true), ("value", false)]))?
                .unwrap_or(false),
            vouch: vouching::sources(node)?,
            own: binder.by_kind(node, "own")?,
        };
        keep_tools_with_kinds(&mut rule, node, name.str()?, server)?;
        check_arguments(&rule, node, name.str()?, server)?;
        let tools = Vec::from_iter(described(&rule, name.str()?, server).map(|(_, it)| &**it));
        vouching::check(&rule, node, server, &tools)?;
        let mut constraints =
            rule.args.iter().map(|(_, each)| each).chain(rule.kinds.iter().map(|(_, each)| each));
        if rule.max_calls.is_some() || constraints.any(|each| each.max_total.is_some()) {
            rule.budget = Some(digest_value(match rule.per_user {
                None => json!([list, node.value]),
                Some(window) => json!([list, counted(node.value), window]),
            }));
        } else if let Some(window) = node.get("per_user") {
            return Err(window.problem(
                "`per_user` says how a rule's budgets count, and this rule has none",
                "add `max_calls`, or `max_total` to an argument",
            ));
        }
        Ok(Self {
            location: node.location(),
            name: name.string()?,
            rule: Arc::new(rule),
            params: super::params::mentioned(node.value),
            source: node.value.clone(),
        })
    }

    pub(super) fn at(self, location: Location) -> Self {
        Self { location, ..self }
    }

    pub(super) fn bind(&self, binder: Binder) -> Result<Arc<Rule>, Problem> {
        if self.params.is_empty() {
            return Ok(self.rule.clone());
        }
        let document = Document::from_json("rule", self.source.clone());
        let here = |problem| Problem { location: self.location.clone(), ..problem };
        Ok(Arc::new(Rule {
            args: binder.by_selector(&document.root(), "args").map_err(here)?,
            kinds: binder.by_kind(&document.root(), "where").map_err(here)?,
            own: binder.by_kind(&document.root(), "own").map_err(here)?,
            ..Rule::clone(&self.rule)
        }))
    }
}

/// Which calls a rule counts. Any other edit, as of a limit, leaves its users' counts standing.
fn counted(rule: &Value) -> Value {
    let constraints = ["args", "where"].map(|key| {
        let entries = rule.get(key).and_then(Value::as_object).into_iter().flatten();
        let mut all = BTreeMap::from_iter(entries.map(|(name, it)| (name, it.clone())));
        for constraint in all.values_mut().filter_map(Value::as_object_mut) {
            constraint.retain(|key, _| key != "max_total");
        }
        all
    });
    json!([rule.get("tool"), constraints])
}

/// The tools that `server.tool`, `server:group` or `server.*` stands for.
pub(super) fn expand<'a>(
    node: &Node,
    servers: &'a BTreeMap<String, Server>,
) -> Result<(&'a Server, Breadth, BTreeSet<String>), Problem> {
    let text = node.str()?;
    let name = server_of(text);
    let server = servers.get(name).ok_or_else(|| {
        node.problem(
            format!("{} names no server", quote(text)),
            format!("write server.tool; {}", suggest(name, servers.keys())),
        )
    })?;
    let itself = BTreeSet::from([text.to_owned()]);
    let full = |tool: &String| format!("{name}.{tool}");
    let (breadth, names) = match text.strip_prefix(name).and_then(|rest| rest.split_at_checked(1)) {
        Some((".", "*")) if server.is_host() => {
            (Breadth::Server, server.tools.keys().map(full).collect())
        }
        Some((".", "*")) => (Breadth::Server, itself),
        Some((".", tool)) if server.tools.contains_key(tool) => (Breadth::Tool, itself),
        Some((".", tool)) if server.described || server.is_host() => {
            let help = format!(
                "{} (or describe it in [servers.{name}.tools])",
                suggest(tool, server.tools.keys())
            );
            return Err(node.problem(format!("`{name}` has no tool {}", quote(tool)), help));
        }
        Some((".", tool)) if !tool.is_empty() && !tool.contains('*') => (Breadth::Tool, itself),
        Some((":", feature)) if FEATURES.contains(&feature) && !server.is_host() => {
            (Breadth::Tool, itself)
        }
        Some((":", right)) if server.rights.contains_key(right) => (Breadth::Tool, itself),
        Some((":", group)) => {
            let effect = Effect::NAMES.iter().find(|(known, _)| *known == group).map(|it| it.1);
            let named =
                BTreeSet::from_iter(server.tools.values().flat_map(|it| it.group.as_deref()));
            if effect.is_none() && !named.contains(group) {
                let known = Effect::NAMES
                    .iter()
                    .map(|(known, _)| *known)
                    .chain(named)
                    .chain(FEATURES.into_iter().filter(|_| !server.is_host()))
                    .chain(server.rights.keys().map(String::as_str));
                return Err(node.problem(
                    format!("`{name}` has no group {}", quote(group)),
                    suggest(group, known),
                ));
            }
            let members = server.tools.iter().filter(|(_, tool)| match effect {
                Some(_) => tool.effect == effect,
                None => tool.group.as_deref() == Some(group),
            });
            (Breadth::Group, members.map(|(tool, _)| full(tool)).collect())
        }
        _ => {
            return Err(node.expected(
                "a tool, a group or a server",
                &format!("\"{name}.tool\", \"{name}:read\" or \"{name}.*\""),
            ));
        }
    };
    if names.is_empty() {
        let help = match server.tools.is_empty() {
            true => format!("give servers.{name} a `profile`, or name its tools one by one"),
            false => format!("name a tool: {}", suggest("", server.tools.keys().map(full))),
        };
        return Err(node.problem(format!("{} holds no tool", quote(text)), help));
    }
    Ok((server, breadth, names))
}

fn described<'a>(
    rule: &'a Rule,
    name: &'a str,
    server: &'a Server,
) -> impl Iterator<Item = (String, &'a Arc<Tool>)> {
    let all = server.tools.iter().map(|(tool, spec)| (format!("{}.{tool}", server_of(name)), spec));
    let rights =
        server.rights.iter().map(|(right, spec)| (format!("{}:{right}", server_of(name)), spec));
    all.chain(rights).filter(|(tool, _)| rule.tools.contains(tool))
}

fn keep_tools_with_kinds(
    rule: &mut Rule,
    node: &Node,
    name: &str,
    server: &Server,
) -> Result<(), Problem> {
    let Some((first, _)) = rule.kinds.first() else { return Ok(()) };
    let has_all = |tool: &Tool| rule.kinds.iter().all(|(kind, _)| tool.has_kind(kind));
    let kept: BTreeSet<String> = described(rule, name, server)
        .filter(|(_, tool)| has_all(tool))
        .map(|(tool, _)| tool)
        .collect();
    if kept.is_empty() {
        let typed = described(rule, name, server)
            .flat_map(|(_, tool)| tool.targets.iter().chain(&tool.kinds));
        let known: BTreeSet<&String> = typed.map(|(_, kind)| kind).collect();
        let missing = rule
            .kinds
            .iter()
            .map(|(kind, _)| kind)
            .find(|kind| !known.contains(kind))
            .unwrap_or(first);
        let message = format!(
            "{} has no argument of the kind `{missing}`, so this rule can never apply",
            quote(name)
        );
        return Err(node.problem(
            message,
            format!(
                "`where` takes the kinds that a tool's profile gives in `targets` or `kinds`; {}",
                suggest(missing, known)
            ),
        ));
    }
    rule.tools.names = kept;
    Ok(())
}

fn check_arguments(rule: &Rule, node: &Node, name: &str, server: &Server) -> Result<(), Problem> {
    let mut known: BTreeSet<&str> = BTreeSet::new();
    match name.split_once(':') {
        Some((_, "resources")) => known.extend(["uri", "arguments"]),
        Some((_, "prompts")) => known.extend(["name", "arguments"]),
        Some((_, "sampling" | "elicitation")) => {}
        Some((_, right)) if server.rights.contains_key(right) => {
            known.extend(server.rights.get(right).into_iter().flat_map(|tool| tool.arguments()));
        }
        _ if rule.args.is_empty() || described(rule, name, server).next().is_none() => {
            return Ok(());
        }
        _ => {
            for (_, tool) in described(rule, name, server) {
                match tool.schema_json() {
                    Some(json) => {
                        known.extend(schema::declared(json).into_iter().chain(tool.arguments()))
                    }
                    None if server.described && server.profile_file.is_none() => {
                        known.extend(tool.arguments())
                    }
                    None => return Ok(()),
                }
            }
        }
    }
    let mut arguments =
        rule.args.iter().map(|(selector, _)| selector.argument().unwrap_or_default());
    match arguments.find(|argument| !known.contains(argument)) {
        Some(argument) => Err(node.problem(
            format!(
                "{} has no argument {}, so this rule can never apply",
                quote(name),
                quote(argument)
            ),
            suggest(argument, known),
        )),
        None => Ok(()),
    }
}

fn tainted(node: &Node) -> Result<Tainted, Problem> {
    use Tainted::*;
    node.choice(&[
        ("allow", Allow),
        ("vouched", Vouched),
        ("requested", Requested),
        ("ask", Ask),
        ("deny", Deny),
    ])
}
