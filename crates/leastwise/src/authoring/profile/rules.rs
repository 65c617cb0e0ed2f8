//! The edit of the roles that lets a profile take effect.
//!
//! It moves reads and writes from `ask` to `allow`, where the defaults for a tainted agent hold. A
//! role gains no tool that it couldn't ask for, and a rule that says more than "ask" stays.

use std::collections::BTreeSet;

use leastwise_core::policy::rule::{Breadth, Tainted};
use leastwise_core::policy::{Effect, Policy, Role, WrittenRule};
use toml_edit::{DocumentMut, TableLike, Value};

use super::effect_name;
use crate::Error;
use crate::authoring::analysis::findings::{self, Finding};
use crate::authoring::analysis::graph::Graph;
use crate::authoring::analysis::load_as;
use crate::authoring::edit::{append, array, parse, print, rewrite};
use crate::authoring::guess::RELATIVE_PATH;
use crate::authoring::init::preset::CLIENT_ASKED;
use crate::authoring::init::string;

/// By kind of path. Without these, a read could show any file that its server can open.
const LIMITS: [(&str, &str); 2] = [
    ("path", r#"{ under = ".", except = [".*"] }"#),
    (RELATIVE_PATH, r"{ pattern = '(\w[\w .,()&+-]*/?)*', optional = true }"),
];

pub struct Edited {
    pub text: String,
    pub policy: Policy,
    /// Why some tools were left to ask.
    pub notes: Vec<String>,
}

/// The tools of one effect that one role should be allowed, by their full names.
struct Move<'a> {
    role: &'a str,
    server: &'a str,
    effect: Effect,
    tools: BTreeSet<String>,
}

/// Allows those of the server's tools that are `wanted`, wherever that adds no finding.
pub fn allow(
    (file, text): (&str, &str),
    server: &str,
    wanted: impl Fn(&str) -> bool,
) -> Result<Edited, Error> {
    let load = |text: &str| load_as("the edited policy", file, text);
    let before = load(text)?;
    let mut edited = Edited { text: text.into(), policy: load(text)?, notes: Vec::new() };
    for (name, role) in &before.roles {
        for effect in [Effect::Read, Effect::Write] {
            let document = parse(&edited.text)?;
            let kept = asked_by_client(&document, name);
            let tools = described(&before, server, effect).filter(|(own, _)| wanted(own));
            let tools = tools.map(|(_, tool)| tool);
            let tools = tools.filter(|tool| {
                only_asks(role, tool) && !kept.contains(tool) || is_unlimited(&before, role, tool)
            });
            let change = Move { role: name, server, effect, tools: tools.collect() };
            if change.tools.is_empty() {
                continue;
            }
            let tried = change.apply(&edited.text, document, load).and_then(|text| {
                let policy = load(&text)?;
                match new_findings(&edited.policy, &policy).first() {
                    Some(found) => Err(Error::setup(&found.message)),
                    None => Ok((text, policy)),
                }
            });
            match tried {
                Ok((text, policy)) => (edited.text, edited.policy) = (text, policy),
                Err(why) => edited.notes.push(format!(
                    "{name} still asks before each {}. If those were allowed: {why}",
                    effect_name(effect)
                )),
            }
        }
    }
    Ok(edited)
}

/// What `check` would report of the second policy, and not of the first.
pub fn new_findings(old: &Policy, new: &Policy) -> Vec<Finding> {
    let open = |policy: &Policy| {
        let mut found = findings::all(&Graph::new(policy));
        found.retain(|it| !it.guarded && !policy.accepted.contains(&it.id));
        found
    };
    let known = BTreeSet::from_iter(open(old).into_iter().map(|it| it.id));
    open(new).into_iter().filter(|it| !known.contains(&it.id)).collect()
}

/// The mildest that a role's own rules are on a tool, once its agent is tainted.
pub fn once_tainted(policy: &Policy, role: &Role, name: &str) -> Option<Tainted> {
    let (_, tool) = policy.tool(name).ok()?;
    let verdict = |written: &WrittenRule| match written.rule.own_tainted(name, tool) {
        tainted if written.rule.ask => tainted.max(Tainted::Ask),
        tainted => tainted,
    };
    rules_on(role, name).map(verdict).min()
}

impl Move<'_> {
    fn apply(
        &self,
        text: &str,
        mut document: DocumentMut,
        load: impl Fn(&str) -> Result<Policy, Error>,
    ) -> Result<String, Error> {
        let uneditable = || Error::setup("the role's lists can't be edited");
        let before = load(text)?;
        let role = before.roles.get(self.role).ok_or_else(uneditable)?;
        let table = role_in(&mut document, self.role).ok_or_else(uneditable)?;
        if let Some(list) = array(table, "ask") {
            rewrite(list, |item| {
                let is_moved = item.as_str().is_some_and(|name| self.tools.contains(name));
                Vec::from_iter((!is_moved).then(|| (item.clone(), None)))
            });
        }
        for tool in self.tools.iter().filter(|tool| is_unlimited(&before, role, tool)) {
            let remark =
                "This tool reads files, and the rule for all reads doesn't limit its paths.";
            append(table, "ask", tool.into(), remark).ok_or_else(uneditable)?;
        }
        // A rule for a group may cover some, now that no `ask` takes them out of it.
        let rules = self.rules(&load(&print(text, &document))?);
        let table = role_in(&mut document, self.role).ok_or_else(uneditable)?;
        let mut remark = match self.effect {
            Effect::Read => "The server's profile says that these only read.",
            _ => "After untrusted text, these ask unless a trusted source named their targets.",
        };
        for rule in rules {
            let rule: Value = rule.parse().map_err(|_| uneditable())?;
            append(table, "allow", rule, std::mem::take(&mut remark)).ok_or_else(uneditable)?;
        }
        Ok(print(text, &document))
    }

    /// A rule for the whole group where that adds no other tool, and else one for each.
    fn rules(&self, policy: &Policy) -> Vec<String> {
        let is_allowed = |tool: &str| {
            let role = policy.roles.get(self.role);
            role.is_some_and(|role| rules_on(role, tool).any(|written| !written.rule.ask))
        };
        let lacking = self.tools.iter().filter(|tool| !is_allowed(tool));
        let (files, others): (Vec<_>, Vec<_>) =
            lacking.partition(|tool| !limits(policy, tool).is_empty());
        // A group takes in the tools that are confirmed later, as only `server.*` did before.
        let has_all = policy.roles.get(self.role).is_some_and(|role| {
            role.own.iter().any(|it| it.rule.breadth == Breadth::Server && self.is_ours(it))
        });
        if has_all && others.len() == described(policy, self.server, self.effect).count() {
            return vec![string(&format!("{}:{}", self.server, effect_name(self.effect)))];
        }
        let limited = |it: &String| format!("{{ tool = {}{} }}", string(it), limits(policy, it));
        let files = files.into_iter().map(limited);
        others.into_iter().map(|tool| string(tool)).chain(files).collect()
    }

    fn is_ours(&self, written: &WrittenRule) -> bool {
        written.name.strip_suffix(".*") == Some(self.server)
    }
}

/// The server's tools of one effect, each by its own name and its full one.
fn described<'a>(
    policy: &'a Policy,
    server: &'a str,
    effect: Effect,
) -> impl Iterator<Item = (&'a str, String)> {
    let tools = policy.servers.get(server).into_iter().flat_map(|it| &it.tools);
    let tools = tools.filter(move |(_, tool)| tool.effect == Some(effect));
    tools.map(move |(name, _)| (name.as_str(), format!("{server}.{name}")))
}

fn rules_on<'a>(role: &'a Role, tool: &'a str) -> impl Iterator<Item = &'a WrittenRule> {
    role.own.iter().filter(move |written| written.rule.tools.contains(tool))
}

/// Whether a tool asks for want of a profile. One that is singled out beside `server.*`, or whose
/// rule is a group's or has limits, asks because somebody chose so.
fn only_asks(role: &Role, tool: &str) -> bool {
    let [only] = Vec::from_iter(rules_on(role, tool))[..] else { return false };
    let is_whole =
        |it: &WrittenRule| it.name.strip_suffix('*').is_some_and(|server| tool.starts_with(server));
    only.rule.ask
        && only.source.is_string()
        && match only.rule.breadth {
            Breadth::Server => true,
            Breadth::Group => false,
            Breadth::Tool => !role.own.iter().any(is_whole),
        }
}

/// The keys to add to the rule of a tool that reads files, each after a comma.
fn limits(policy: &Policy, tool: &str) -> String {
    let reads = |kind| policy.tool(tool).is_ok_and(|(_, it)| it.is_read() && it.has_kind(kind));
    let limits = LIMITS.into_iter().filter(|(kind, _)| reads(kind));
    limits.map(|(kind, limit)| format!(", where.{kind} = {limit}")).collect()
}

/// Whether a tool that reads files has fallen under the bare rule for all reads that an earlier
/// edit wrote.
fn is_unlimited(policy: &Policy, role: &Role, tool: &str) -> bool {
    let [allow, ask] = Vec::from_iter(rules_on(role, tool))[..] else { return false };
    let is =
        |it: &WrittenRule, shape| it.source.is_string() && (it.rule.ask, it.rule.breadth) == shape;
    is(allow, (false, Breadth::Group))
        && is(ask, (true, Breadth::Server))
        && !limits(policy, tool).is_empty()
}

/// The entries of `ask` that `init` carried over from the client's own settings.
fn asked_by_client(document: &DocumentMut, role: &str) -> Vec<String> {
    let list = document.get("roles").and_then(|all| all.get(role)?.get("ask")?.as_array());
    let (mut is_beneath, mut names) = (false, Vec::new());
    for item in list.into_iter().flatten() {
        let above = item.decor().prefix().and_then(|raw| raw.as_str()).unwrap_or_default();
        is_beneath = above.contains(CLIENT_ASKED) || is_beneath && !above.contains('#');
        names.extend(item.as_str().filter(|_| is_beneath).map(String::from));
    }
    names
}

fn role_in<'a>(document: &'a mut DocumentMut, role: &str) -> Option<&'a mut dyn TableLike> {
    document.get_mut("roles")?.get_mut(role)?.as_table_like_mut()
}
