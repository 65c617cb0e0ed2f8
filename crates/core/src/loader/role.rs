//! Reading a role.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::binder::Binder;
use super::node::{Document, Node};
use super::rule::expand;
use super::sandbox;
use super::tool::trust;
use crate::json::digest;
use crate::policy::rule::Rule;
use crate::policy::sandbox::{CREDENTIAL, EGRESS, LIST_SUFFIX, MOUNT, Sandbox};
use crate::policy::{
    Credential, Level, MAX_DEPTH, ParamType, Problem, Role, Server, Service, WrittenRule,
};
use crate::signing::jws::PublicKey;
use crate::text::{quote, suggest};

const KEYS: &[&str] = &[
    "level",
    "max_grant",
    "min_sender",
    "entry",
    "params",
    "spawns",
    "subagents",
    "requests",
    "notes",
    "reports",
    "allow",
    "ask",
    "delegates",
    "deny",
    "ttl",
    "max_children",
    "max_depth",
    "max_concurrent",
    "max_rate",
    "service",
    "sandbox",
    "command",
];

/// What a role can refer to.
pub(super) struct Scope<'a> {
    pub servers: &'a BTreeMap<String, Server>,
    pub roles: BTreeSet<&'a str>,
    pub tasks: BTreeSet<&'a str>,
    pub credentials: &'a BTreeMap<String, Credential>,
}

impl Role {
    pub(super) fn parse(
        name: &str,
        node: &Node,
        scope: &Scope,
        binder: Binder,
    ) -> Result<Self, Problem> {
        node.table(KEYS)?;
        let level = node.read("level", Level::parse)?.unwrap_or(Level::UnverifiedWorker);
        let edge =
            |item: &Node| Ok((known(item, item.str()?, "role", &scope.roles)?, item.location()));
        let deny = node.each("deny", |item| Ok(expand(item, scope.servers)?.2))?;
        let mut role = Self {
            location: node.location(),
            level,
            max_grant: node.read("max_grant", |item| max_grant(item, level))?.unwrap_or(level),
            min_sender: node.read("min_sender", Level::parse)?.unwrap_or(Level::UnverifiedWorker),
            entry: node.read("entry", trust)?,
            params: params(node)?,
            spawns: node.each("spawns", edge)?.into_iter().collect(),
            subagents: BTreeMap::new(),
            requests: BTreeMap::new(),
            notes: node.each("notes", edge)?.into_iter().collect(),
            reports: node.each("reports", edge)?.into_iter().collect(),
            own: Vec::new(),
            own_places: BTreeMap::new(),
            delegates: Vec::new(),
            delegate_roles: BTreeMap::new(),
            deny: deny.into_iter().flatten().collect(),
            ttl: node.read("ttl", Node::duration)?,
            max_children: node.read("max_children", Node::count)?.unwrap_or(64),
            max_depth: node.read("max_depth", max_depth)?.unwrap_or(8),
            sandbox: node.get("sandbox").map_or(json!({}), |item| item.value.clone()),
            max_concurrent: node
                .read("max_concurrent", |item| {
                    Some(item.count()?)
                        .filter(|count| (1..=65_536).contains(count))
                        .ok_or_else(|| item.expected("from 1 to 65536", "16"))
                })?
                .unwrap_or(256),
            max_rate: node.read("max_rate", |item| {
                item.value
                    .as_f64()
                    .filter(|rate| *rate > 0.0)
                    .ok_or_else(|| item.expected("a number of actions a second, above zero", "20"))
            })?,
            service: node.read("service", |item| service(item, node))?.flatten(),
            mentions: ["sandbox", "command"]
                .iter()
                .filter_map(|key| node.get(key))
                .map(|item| (item.location(), super::params::mentioned(item.value)))
                .collect(),
            command: node.read("command", |item| {
                sandbox::command(item, binder).map(|_| item.value.clone())
            })?,
        };
        for (to, tasks) in node.entries_at("requests")? {
            let names = tasks
                .list()?
                .iter()
                .map(|task| known(task, task.str()?, "task", &scope.tasks))
                .collect::<Result<_, _>>()?;
            role.requests
                .insert(known(&tasks, to, "role", &scope.roles)?, (names, tasks.location()));
        }
        for (kind, item) in node.entries_at("subagents")? {
            let (to, location) = edge(&item)?;
            role.spawns.entry(to.clone()).or_insert(location);
            role.subagents.insert(kind.into(), to);
        }
        role.read_own(name, node, scope, binder)?;
        let confinement =
            node.read("sandbox", |item| Sandbox::of_role(item, binder, scope.credentials))?;
        for (location, rule) in confinement.map(|(_, rights)| rights).unwrap_or_default() {
            let document = Document::from_json("rule", rule);
            let written = WrittenRule::parse(
                &document.root(),
                &format!("{name}{}", LIST_SUFFIX),
                scope.servers,
                binder,
            );
            let written =
                written.map_err(|problem| Problem { location: location.clone(), ..problem })?;
            role.own.push(without(written.at(location), &role.deny)?);
        }
        let mut by_breadth = Vec::from_iter(&role.own);
        by_breadth.sort_by_key(|written| written.rule.breadth);
        for WrittenRule { rule, location, .. } in by_breadth {
            for tool in &rule.tools.names {
                role.own_places.entry(tool.clone()).or_insert_with(|| location.clone());
            }
        }
        for item in node.read("delegates", Node::list)?.unwrap_or_default() {
            match item.value.as_str().and_then(|text| text.strip_prefix("role:")) {
                Some(other) => drop(
                    role.delegate_roles
                        .insert(known(&item, other, "role", &scope.roles)?, item.location()),
                ),
                None => {
                    let rule = WrittenRule::parse(
                        &item,
                        &format!("{name}.delegates"),
                        scope.servers,
                        binder,
                    )?;
                    role.delegates.push(without(rule, &role.deny)?);
                }
            }
        }
        Ok(role)
    }

    fn read_own(
        &mut self,
        name: &str,
        node: &Node,
        scope: &Scope,
        binder: Binder,
    ) -> Result<(), Problem> {
        let read = |item: &Node| match WrittenRule::parse(item, name, scope.servers, binder)? {
            written if is_sandbox_right(&written.name) => Err(item.problem(
                format!(
                    "{} can't be listed under `allow` or `ask`, only under `delegates` or `deny`, \
                     or in a `narrow`",
                    quote(&written.name)
                ),
                "a role gets mounts, egress and credentials from its `sandbox` table",
            )),
            written => without(written, &self.deny),
        };
        let (allows, mut asks) = (node.each("allow", read)?, node.each("ask", read)?);
        for mut allow in allows {
            let breadth = allow.rule.breadth;
            let narrower = asks.iter().filter(|ask| ask.rule.breadth < breadth);
            for tool in narrower.flat_map(|ask| &ask.rule.tools.names) {
                Arc::make_mut(&mut allow.rule).tools.remove(tool);
            }
            self.own.push(allow);
        }
        for ask in &mut asks {
            let rule = Arc::make_mut(&mut ask.rule);
            rule.ask = true;
            // It must not share the budget of an equal rule under `allow`, which it takes over
            // from.
            rule.budget = rule.budget.take().map(|budget| digest(format!("ask {budget}")));
            let allowed = |tool: &String| {
                self.own.iter().any(|allow| is_open(&allow.rule) && allow.rule.tools.contains(tool))
            };
            if ask.rule.tools.names.iter().all(allowed) {
                let message = format!(
                    "{} is always allowed, so this `ask` can never apply",
                    quote(&ask.name)
                );
                return Err(ask
                    .location
                    .problem(message, "remove it from `allow`, which is tried first"));
            }
        }
        self.own.extend(asks);
        Ok(())
    }
}

impl Level {
    fn parse(node: &Node) -> Result<Self, Problem> {
        node.choice(&Self::NAMES)
    }
}

pub(super) fn params(role: &Node) -> Result<BTreeMap<String, ParamType>, Problem> {
    role.named_at("params")?
        .iter()
        .map(|(name, kind)| Ok((name.to_string(), ParamType::parse(kind)?)))
        .collect()
}

fn service(node: &Node, role: &Node) -> Result<Option<Service>, Problem> {
    if let Some(is) = node.value.as_bool() {
        return Ok(is.then_some(Service { key: None }));
    }
    node.table(&["key"])?;
    let written = node.require("key", "\"the x of its JWK\"")?;
    if role.get("command").is_some() {
        return Err(written.problem(
            "a role with a `command` takes no `key`: Leastwise starts its program, and knows it by \
             its socket",
            "write service = true",
        ));
    }
    let key = PublicKey::from_x(written.str()?).ok_or_else(|| {
        written.expected("an Ed25519 public key in base64url", "the `x` of its JWK")
    })?;
    Ok(Some(Service { key: Some(key) }))
}

fn is_sandbox_right(name: &str) -> bool {
    [MOUNT, EGRESS, CREDENTIAL].contains(&name)
}

fn is_open(rule: &Rule) -> bool {
    rule.args.is_empty() && rule.kinds.is_empty() && rule.budget.is_none() && rule.tainted.is_none()
}

fn without(mut written: WrittenRule, tools: &BTreeSet<String>) -> Result<WrittenRule, Problem> {
    tools.iter().for_each(|tool| Arc::make_mut(&mut written.rule).tools.remove(tool));
    if written.rule.tools.names.is_empty() {
        let message = format!("`deny` bars {}, so this rule can never apply", quote(&written.name));
        return Err(written.location.problem(message, "remove the rule, or the entry in `deny`"));
    }
    Ok(written)
}

fn known(node: &Node, name: &str, what: &str, names: &BTreeSet<&str>) -> Result<String, Problem> {
    let unknown =
        || node.problem(format!("there is no {what} {}", quote(name)), suggest(name, names));
    names.contains(name).then(|| name.into()).ok_or_else(unknown)
}

fn max_grant(node: &Node, level: Level) -> Result<Level, Problem> {
    let above = || {
        node.problem(
            "`max_grant` is above the role's own level",
            format!("use \"{}\" or lower", level.name()),
        )
    };
    Some(Level::parse(node)?).filter(|grant| *grant <= level).ok_or_else(above)
}

fn max_depth(node: &Node) -> Result<u64, Problem> {
    Some(node.count()?)
        .filter(|depth| *depth <= MAX_DEPTH)
        .ok_or_else(|| node.expected("at most 32", "8"))
}
