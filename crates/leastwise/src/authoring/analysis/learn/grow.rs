//! A policy that lets observed runs go ahead, as an edit of the user's file.
//!
//! It adds only names: of tools, arguments and roles. No value from a run is ever written, so
//! nothing comes to be vouched for, and no limit that the operator wrote is lifted.

use std::collections::{BTreeMap, BTreeSet};

use leastwise_core::authority::grant::Strength;
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::{Policy, Role};
use leastwise_core::record::Verdict;
use leastwise_core::refusal::Code;
use leastwise_core::route::Via;
use leastwise_core::text::is_name;
use serde::Serialize;
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item};

use super::replay::{Observed, Stop, Stopped};
use super::rules::is_plain;
use crate::Error;
use crate::authoring::analysis;
use crate::authoring::edit::{append, parse, print, table_at};
use crate::authoring::guess::{Arguments, Guess, schema_of};

/// One addition can uncover the next: a tool's profile, then its rule, then who delegates it.
const MAX_ROUNDS: usize = 16;
const LEARNED: &str = "Learned from observed runs";

pub struct Grown {
    pub text: String,
    pub policy: Policy,
    pub added: Vec<Addition>,
}

#[derive(Serialize)]
pub struct Addition {
    pub what: String,
    /// Only agents that had read untrusted text needed it, so an injection may be why.
    pub tainted_only: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// The tool's profile, or arguments that it lacks.
    Profile {
        tool: String,
    },
    Rule {
        role: String,
        tool: String,
    },
    Spawn {
        parent: String,
        child: String,
    },
    /// An entry in the role's `notes`, `reports` or `delegates`.
    Entry {
        role: String,
        key: &'static str,
        name: String,
    },
}

/// The calls or messages that had some need.
#[derive(Default)]
struct Evidence {
    by_clean_agent: bool,
    roles: BTreeSet<String>,
    /// One value of each argument.
    args: Map<String, Value>,
}

pub fn grow(file: &str, text: &str, observed: &Observed) -> Result<Grown, Error> {
    let load = |text: &str| analysis::load_as("the proposal", file, text);
    let mut grown = Grown { text: text.into(), policy: load(text)?, added: Vec::new() };
    let mut tried = BTreeSet::new();
    for _ in 0..MAX_ROUNDS {
        let mut needs: BTreeMap<Need, Evidence> = BTreeMap::new();
        for stop in observed.replay(&grown.policy).stops {
            for need in Need::of(&stop).into_iter().filter(|need| !tried.contains(need)) {
                needs.entry(need).or_default().add(&stop);
            }
        }
        let before = grown.added.len();
        for (need, evidence) in needs {
            let mut document = parse(&grown.text)?;
            let added = need.meet(&grown.policy, &mut document, &evidence);
            let text = print(&grown.text, &document);
            // A later round can show more of a tool's arguments.
            if !matches!(need, Need::Profile { .. }) {
                tried.insert(need);
            }
            // What can't be added stays among the things that would be denied.
            if let (Some(added), Ok(policy)) = (added, load(&text)) {
                let tainted_only = !evidence.by_clean_agent;
                grown.added.extend(added.into_iter().map(|what| Addition { what, tainted_only }));
                (grown.text, grown.policy) = (text, policy);
            }
        }
        if grown.added.len() == before {
            break;
        }
    }
    Ok(grown)
}

impl Evidence {
    fn add(&mut self, stop: &Stop) {
        self.by_clean_agent |= !stop.tainted;
        self.roles.insert(stop.role.clone());
        if let Stopped::Call(call, _) = stop.what {
            let args = call.args.as_object().into_iter().flatten();
            for (name, value) in args.filter(|(name, _)| is_plain(name)) {
                let known = self.args.entry(name).or_insert(Value::Null);
                if known.is_null() {
                    known.clone_from(value);
                }
            }
        }
    }

    fn remark(&self) -> String {
        let caution = if self.by_clean_agent { "" } else { ", where only tainted agents did this" };
        format!("{LEARNED}{caution}.")
    }
}

impl Need {
    fn of(stop: &Stop) -> Vec<Self> {
        let role = stop.role.clone();
        let delegate = |role: &String, tool: &String| Self::Entry {
            role: role.clone(),
            key: "delegates",
            name: tool.clone(),
        };
        match (&stop.what, stop.what.code()) {
            _ if stop.event.details.verdict() != Some(Verdict::Allow) => vec![],
            (Stopped::Spawn(child, _), Code::Escalation) => {
                vec![Self::Spawn { parent: role, child: child.clone() }]
            }
            (Stopped::Call(call, _), _) if !is_one_tool(&call.tool) => vec![],
            (Stopped::Call(call, _), Code::UnknownTool | Code::UndeclaredArgument) => {
                vec![Self::Profile { tool: call.tool.clone() }]
            }
            (Stopped::Call(call, _), Code::NotAllowed) => {
                vec![Self::Rule { role, tool: call.tool.clone() }]
            }
            (Stopped::Call(call, refusal), Code::OutsideReach) => {
                refusal.layer.iter().map(|blame| delegate(&blame.role, &call.tool)).collect()
            }
            // To lift a report's limits would make a director of whoever only informs.
            (Stopped::Asks { call, beyond, .. }, _) if is_one_tool(&call.tool) => {
                let noted = beyond.iter().filter(|(_, strength)| *strength == Strength::Note);
                noted.map(|(role, _)| delegate(role, &call.tool)).collect()
            }
            (Stopped::Message { to, via: Via::Note, .. }, Code::NoEdge) => {
                vec![Self::Entry { role, key: "notes", name: to.clone() }]
            }
            (Stopped::Message { to, via: Via::Report, .. }, Code::NoEdge) => {
                vec![Self::Entry { role, key: "reports", name: to.clone() }]
            }
            _ => vec![],
        }
    }

    /// Edits the document, and says what it added.
    fn meet(&self, policy: &Policy, to: &mut DocumentMut, why: &Evidence) -> Option<Vec<String>> {
        let mut add = |role: &str, key: &str, name: &str| {
            let table = to.get_mut("roles")?.get_mut(role)?.as_table_like_mut()?;
            append(table, key, name.into(), &why.remark())?;
            Some(format!("roles.{role}: {key} {name}"))
        };
        match self {
            Self::Profile { tool } => describe(policy, to, tool, why).map(|what| vec![what]),
            Self::Entry { role, key, name } => add(role, key, name).map(|what| vec![what]),
            Self::Spawn { parent, child } => {
                let above = policy.roles.get(parent).filter(|it| !it.spawns.contains_key(child))?;
                let mut added = vec![add(parent, "spawns", child)?];
                let is_beneath =
                    |it: &&String| *it == child || ancestors(policy, it).contains_key(child);
                let beneath = Vec::from_iter(policy.roles.keys().filter(is_beneath));
                for (name, role) in ancestors(policy, parent).into_iter().chain([(parent, above)]) {
                    let is_reached = |it: &String| {
                        it == name
                            || name == parent && it == child
                            || role.spawns.contains_key(it)
                            || role.delegate_roles.contains_key(it)
                    };
                    for lacking in beneath.iter().filter(|it| !is_reached(it)) {
                        added.push(add(name, "delegates", &format!("role:{lacking}"))?);
                    }
                }
                Some(added)
            }
            Self::Rule { role, tool } => {
                let lacks = |above: &Role| {
                    !above.spawns.contains_key(role)
                        && !above.delegate_roles.contains_key(role)
                        && !above.denies(tool)
                        && !policy.reach_of(above).any(|it| it.rule.tools.contains(tool))
                };
                let above = ancestors(policy, role).into_iter().filter(|(_, it)| lacks(it));
                let entries = above.map(|(name, _)| (name, "delegates"));
                let entries = [(role, "allow")].into_iter().chain(entries);
                entries.map(|(role, key)| add(role, key, tool)).collect()
            }
        }
    }
}

/// An agent chose this name, so it must not be a wildcard, a group or a right of the sandbox.
fn is_one_tool(name: &str) -> bool {
    let is_tool = |(server, tool): (&str, &str)| {
        is_name(server) && server != "sandbox" && !tool.is_empty() && !tool.contains('*')
    };
    is_plain(name) && name.split_once('.').is_some_and(is_tool)
}

/// The other roles beneath which this one can be spawned.
fn ancestors<'a>(policy: &'a Policy, role: &'a String) -> BTreeMap<&'a String, &'a Role> {
    let (mut found, mut waiting) = (BTreeMap::new(), vec![role]);
    while let Some(child) = waiting.pop() {
        for (name, parent) in policy.roles.iter().filter(|(_, it)| it.spawns.contains_key(child)) {
            waiting.extend(found.insert(name, parent).is_none().then_some(name));
        }
    }
    found.remove(role);
    found
}

/// Guesses a host tool's profile from its calls, or the arguments that its profile lacks.
fn describe(policy: &Policy, to: &mut DocumentMut, name: &str, why: &Evidence) -> Option<String> {
    let (server, own) = (server_of(name), name.split_once('.')?.1);
    let (mut args, known) = (why.args.clone(), policy.tool(name).ok());
    let tools = table_at(table_at(table_at(to.as_table_mut(), "servers")?, server)?, "tools")?;
    let Some((server, tool)) = known else {
        let others = policy.roles.keys().filter(|role| !why.roles.contains(*role));
        // Only a handoff's name is telling enough without the app's edges.
        let peers = Vec::from_iter(others.map(String::as_str).filter(|_| own.contains("_to_")));
        let guess = Guess::of(own, "", &schema_of(&args.into()), &peers);
        let mut entry = parse(&guess.text()).ok()?.as_table().clone();
        entry.set_position(None);
        entry.decor_mut().set_prefix(format!("\n# {}\n# Guess: {}.\n", why.remark(), guess.why));
        tools.insert(own, Item::Table(entry));
        return Some(format!("a guessed profile for {name}"));
    };
    (server.is_host() && tool.schema.is_none()).then_some(())?;
    let declared = tool.arguments();
    args.retain(|name, _| !declared.contains(name.as_str()));
    let names = Vec::from_iter(args.keys().map(String::as_str)).join(", ");
    let mut new = Arguments::of(&schema_of(&args.into()));
    if tool.is_read() && new.targets.iter().any(|(_, kind)| kind == "url") {
        // A URL carries data out, so the operator must decide what the tool is.
        return None;
    }
    // A first target would let a call go ahead that asked for want of one.
    if tool.is_read() || tool.targets.is_empty() {
        new.drop_targets();
    }
    // A key replaces that of a profile's file, so it must repeat what that says.
    for (new, old) in [(&mut new.targets, &tool.targets), (&mut new.kinds, &tool.kinds)] {
        let old = old.iter().map(|(selector, kind)| (selector.to_string(), kind.clone()));
        *new = new.first().map(|_| old.chain(new.clone()).collect()).unwrap_or_default();
    }
    for (new, old) in [(&mut new.content, &tool.content), (&mut new.other, &tool.other)] {
        let old = old.iter().map(ToString::to_string);
        *new = new.first().map(|_| old.chain(new.clone()).collect()).unwrap_or_default();
    }
    let (entry, keys) = (table_at(tools, own)?, parse(&new.text()).ok()?);
    for (key, item) in keys.iter() {
        let mut value = item.as_value()?.clone();
        match entry.get_mut(key) {
            Some(old) => {
                old.as_value().into_iter().for_each(|old| *value.decor_mut() = old.decor().clone());
                *old = Item::Value(value);
            }
            None => _ = entry.insert(key, Item::Value(value)),
        }
    }
    if let Some(inline) = tools.get_mut(own).and_then(Item::as_inline_table_mut) {
        inline.fmt();
    }
    (!keys.is_empty()).then(|| format!("guessed arguments of {name}: {names}"))
}
