//! Answers that are remembered always, as lines for a role's `allow`.
//!
//! A line is the role's rule for the tool, with an `own` for the answer's values. A narrower rule
//! puts a broader one out, so the line repeats all that the broader one said.

use std::collections::{BTreeMap, BTreeSet};

use leastwise_core::constraint::selector::Found;
use leastwise_core::policy::rule::{Breadth, Rule, Tainted};
use leastwise_core::policy::{Policy, Role, Tool, WrittenRule};
use leastwise_core::record::Remember;
use leastwise_core::text::quote;
use leastwise_core::trust::answers::Covered;
use leastwise_core::trust::links::canonical;
use leastwise_engine::approvals::RememberedAnswer;
use serde::Serialize;
use serde_json::{Value as Json, json};
use toml_edit::{Array, DocumentMut, InlineTable, Value};

use super::array;
use super::rules::{for_tool, is_plain};
use crate::authoring::analysis::load_as;

/// What would make policy of the standing answers about one role's use of one tool.
#[derive(Default, Serialize)]
pub struct Suggestion {
    pub role: String,
    /// For a site that the role has no tool to fetch from, it is empty.
    pub tool: String,
    pub answers: BTreeSet<String>,
    pub lines: Vec<Line>,
    /// How the lines differ from the answers, and why a part has no line.
    pub notes: BTreeSet<String>,
    #[serde(skip)]
    wanted: Wanted,
}

#[derive(Serialize)]
pub struct Line {
    pub text: String,
    /// The place in `allow`, from 0, of the rule that it replaces. Otherwise it is added.
    pub replaces: Option<usize>,
    /// Where that rule is written.
    pub at: Option<String>,
}

#[derive(Default)]
struct Wanted {
    /// By kind.
    values: BTreeMap<String, BTreeSet<String>>,
    sites: BTreeSet<String>,
    /// Its calls, which have no target and which nobody else sees.
    inward: bool,
    /// What to say if there are lines.
    caveats: BTreeSet<String>,
}

/// `text` is the policy as it stands in `file`.
pub fn suggest(
    (policy, file, text): (&Policy, &str, &str),
    answers: &[RememberedAnswer],
) -> Vec<Suggestion> {
    let mut all: BTreeMap<(String, String), Suggestion> = BTreeMap::new();
    for answer in answers.iter().filter(|answer| answer.remember == Remember::Always) {
        for covered in &answer.covers {
            for tool in tools_of(policy, &answer.role, covered) {
                let (role, described) = (answer.role.clone(), policy.tool(&tool).ok());
                let blank = || Suggestion { role, tool: tool.clone(), ..Suggestion::default() };
                let entry = all.entry((answer.role.clone(), tool.clone())).or_insert_with(blank);
                entry.take(answer, covered, described.map(|(_, tool)| &**tool));
            }
        }
    }
    let complete = |mut each: Suggestion| {
        match each.write((policy, file, text)) {
            Ok(lines) if lines.is_empty() => {}
            Ok(lines) => (each.lines, _) = (lines, each.notes.append(&mut each.wanted.caveats)),
            Err(why) => each.notes.extend([format!("no line: {why}")]),
        }
        each
    };
    all.into_values().map(complete).collect()
}

fn tools_of(policy: &Policy, role: &str, covered: &Covered) -> BTreeSet<String> {
    if let Covered::Target { tool, .. } | Covered::Link { tool, .. } | Covered::Tool { tool } =
        covered
    {
        return [tool.clone()].into();
    }
    let is_named = |name: &String| {
        let mut own = policy.roles.get(role).into_iter().flat_map(|role| &role.own);
        own.any(|written| written.rule.tools.contains(name))
    };
    let fetching = policy.servers.iter().flat_map(|(server, it)| {
        let tools = it.tools.iter().filter(|(_, tool)| tool.fetches && tool.content.is_empty());
        tools.map(move |(tool, _)| format!("{server}.{tool}"))
    });
    let found = BTreeSet::from_iter(fetching.filter(is_named));
    if found.is_empty() { [String::new()].into() } else { found }
}

impl Suggestion {
    fn take(&mut self, answer: &RememberedAnswer, covered: &Covered, tool: Option<&Tool>) {
        self.answers.insert(answer.id.clone());
        let wanted = &mut self.wanted;
        let is_bare = |it: &Tool| it.is_inward() && it.targets.is_empty() && !it.has_kind("path");
        let lacking = match covered {
            Covered::Target { value, within, .. } if !within.is_empty() => {
                let outer = Vec::from_iter(within.keys().map(String::as_str)).join(" and ");
                Some(format!(
                    "{}: the answer covers one {outer}, and `own` can't be limited to one",
                    quote(value)
                ))
            }
            Covered::Target { value, .. } | Covered::Site { site: value } if !is_plain(value) => {
                Some(format!("{}: it is not plain text", quote(value)))
            }
            Covered::Target { kind, value, .. } => {
                wanted.values.entry(kind.clone()).or_default().insert(value.clone());
                None
            }
            Covered::Site { site } => {
                wanted.sites.insert(site.clone());
                wanted.caveats.extend(
                    [
                        "narrower: a URL with a query or an unusual path still asks",
                        "wider: it also covers a fetch that has text in another argument",
                    ]
                    .map(String::from),
                );
                None
            }
            Covered::Link { link, .. } => {
                Some(format!("{}: a policy can't vouch for one link in content", quote(link)))
            }
            Covered::Tool { .. } if tool.is_some_and(is_bare) => {
                wanted.inward = true;
                None
            }
            Covered::Tool { .. } => {
                Some("calls with no target: `tainted = \"allow\"` would allow more".into())
            }
        };
        if let Some(lacking) = lacking {
            return self.notes.extend([format!("no line for {lacking}")]);
        }
        let whose = answer.user.as_ref().map_or("runs with no user".into(), |user| quote(user));
        wanted.caveats.insert(format!("wider: a policy holds for every user, not only {whose}"));
        if answer.private {
            wanted
                .caveats
                .insert("narrower: an agent that has read private data still asks".into());
        }
    }

    fn write(&mut self, (policy, file, text): (&Policy, &str, &str)) -> Result<Vec<Line>, String> {
        if self.wanted.values.is_empty() && self.wanted.sites.is_empty() && !self.wanted.inward {
            return Ok(Vec::new());
        }
        let gone = || "the policy no longer allows this to the role".to_owned();
        let role = policy.roles.get(&self.role).ok_or_else(gone)?;
        let (_, tool) = policy.tool(&self.tool).map_err(|_| gone())?;
        let mut document: DocumentMut = text
            .trim_start_matches('\u{feff}')
            .parse()
            .map_err(|_| "the policy is not valid TOML")?;
        let table = document.get_mut("roles").and_then(|roles| roles.get_mut(&self.role));
        let list = table.and_then(|it| array(it.as_table_like_mut()?, "allow")).ok_or_else(gone)?;

        let mut lines = Vec::new();
        let mut written = BTreeSet::from_iter(list.iter().map(one_line));
        for (rule, replaced) in self.rules(role, tool, list)? {
            let (text, at) = (one_line(&rule), replaced.and_then(|at| role.own.get(at)));
            if written.insert(text.clone()) {
                match replaced {
                    Some(at) => drop(list.replace(at, rule)),
                    None => list.push(rule),
                }
                lines.push(Line {
                    text,
                    replaces: replaced,
                    at: at.map(|it| it.location.to_string()),
                });
            }
        }
        if lines.is_empty() {
            return Err("the policy says this already".into());
        }
        load_as("the policy", file, &document.to_string())
            .map_err(|error| format!("with it the policy would not load: {error}"))?;
        if !role.spawns.is_empty() && !self.wanted.inward {
            self.wanted
                .caveats
                .insert("wider: it also vouches for the agents beneath the role".into());
        }
        Ok(lines)
    }

    /// Each new rule, with the place of the one that it replaces.
    fn rules(
        &self,
        role: &Role,
        tool: &Tool,
        allow: &Array,
    ) -> Result<Vec<(Value, Option<usize>)>, String> {
        let mut naming = Vec::from_iter(allow.iter().zip(&role.own).enumerate());
        naming.retain(|(_, (_, written))| written.rule.tools.contains(&self.tool));
        let vouches = |it: &WrittenRule| it.rule.own_tainted(&self.tool, tool) == Tainted::Vouched;
        let all = Vec::from_iter(naming.iter().map(|(_, (_, written))| *written));
        if !all.iter().copied().any(vouches) {
            return Err(
                "a value listed in the policy counts only in a rule with `tainted = \"vouched\"`"
                    .into(),
            );
        }
        // A copy of a broader rule stands beside the narrower ones, so it must not undo them.
        let holds_back = |narrow: &Rule, broad: &Rule| {
            let terms = |it: &Rule| (it.own_tainted(&self.tool, tool), it.as_handle);
            let is_harmless = narrow.budget.is_none()
                && broad.budget.is_none()
                && terms(narrow) == terms(broad)
                && broad.vouch.is_subset(&narrow.vouch)
                && broad.own.is_empty();
            narrow.breadth < broad.breadth && !is_harmless
        };
        naming.retain(|(_, (_, written))| {
            !all.iter().any(|other| holds_back(&other.rule, &written.rule))
                && (written.rule.breadth > Breadth::Tool || self.wanted.could_pass(written, tool))
        });
        if !naming.iter().any(|(_, (_, written))| vouches(written)) {
            return Err("it would undo a narrower rule for this tool".into());
        }
        let mut rules = Vec::new();
        for (at, (item, written)) in naming {
            let mut rule = for_tool(item, &self.tool, tool);
            let is_broad = written.rule.breadth > Breadth::Tool;
            if written.rule.budget.is_some() {
                let shared =
                    || format!("a second rule would double the budget at {}", written.location);
                if is_broad || vouches(written) && !self.wanted.merge_into(&mut rule) {
                    return Err(shared());
                }
                rules.extend(vouches(written).then(|| (rule.into(), Some(at))));
                continue;
            }
            if is_broad && (rule.contains_key("own") || !vouches(written)) {
                rules.push((rule.clone().into(), None));
            }
            // Every rule that matches has its `own` counted, so each line needs only the new one.
            rule.remove("own");
            let parts = self.wanted.parts().filter(|_| vouches(written));
            rules.extend(parts.map(|part| {
                let mut rule = rule.clone();
                part.merge_into(&mut rule);
                (rule.into(), None)
            }));
        }
        Ok(rules)
    }
}

impl Wanted {
    /// False if the rule's constraints surely refuse every value.
    fn could_pass(&self, written: &WrittenRule, tool: &Tool) -> bool {
        let placed = written.rule.placed(tool);
        let passes = |selector, value: Json| {
            let mut here = placed.iter().filter(|it| it.selector == selector);
            here.all(|it| it.constraint.check(Found::Value(&value)).is_ok())
        };
        let mut wanted = tool.targets.iter().flat_map(|(selector, kind)| {
            let values = self.values.get(kind).into_iter().flatten();
            values.flat_map(|value| spellings(kind, value)).map(move |value| (selector, value))
        });
        self.inward
            || !self.sites.is_empty()
            || !written.params.is_empty()
            || wanted.any(|(selector, value)| {
                passes(selector, value.as_integer().map_or(json!(value.as_str()), Json::from))
            })
    }

    /// Sites need an `own` to themselves, since a rule has one constraint for each kind.
    fn parts(&self) -> impl Iterator<Item = Self> {
        let values = Self { values: self.values.clone(), inward: self.inward, ..Self::default() };
        let sites = Self { sites: self.sites.clone(), ..Self::default() };
        let has_values = !self.values.is_empty() || self.inward;
        has_values.then_some(values).into_iter().chain((!self.sites.is_empty()).then_some(sites))
    }

    /// False if the rule's `own` has a constraint for one of the kinds that can't take more.
    fn merge_into(&self, rule: &mut InlineTable) -> bool {
        if self.inward {
            let sources = rule.get("vouch").map(listed).unwrap_or_default();
            rule.insert("vouch", union(sources, ["inward".into()]));
            return true;
        }
        let mut own = rule.get("own").and_then(Value::as_inline_table).cloned().unwrap_or_default();
        for (kind, values) in &self.values {
            let before = match own.get(kind) {
                Some(Value::InlineTable(it)) if it.len() == 1 => it.get("one_of").map(listed),
                Some(Value::InlineTable(_)) => None,
                literal => Some(Vec::from_iter(literal.cloned())),
            };
            let Some(before) = before else { return false };
            let all = union(before, values.iter().flat_map(|value| spellings(kind, value)));
            own.insert(kind, InlineTable::from_iter([("one_of", all)]).into());
        }
        if !self.sites.is_empty() && own.insert("url", on_sites(&self.sites)).is_some() {
            return false;
        }
        own.fmt();
        rule.insert("own", own.into());
        true
    }
}

/// `url` vouches, and the pattern leaves no room for another address to send the agent on to.
fn on_sites(sites: &BTreeSet<String>) -> Value {
    let origins = sites.iter().flat_map(|site| {
        let urls = ["https", "http"].map(|scheme| format!("{scheme}://{site}"));
        urls.into_iter().filter(move |url| canonical(url) == *site)
    });
    let pattern = "https?://[^/?#]+(/[A-Za-z0-9._~-]+)*/?";
    InlineTable::from_iter([("url", Value::from_iter(origins)), ("pattern", pattern.into())]).into()
}

/// An answer compares one spelling of a value, and `one_of` compares the value as it was sent.
fn spellings(kind: &str, value: &str) -> Vec<Value> {
    if kind == "url" {
        let urls = ["https://", "http://", ""].map(|scheme| format!("{scheme}{value}"));
        let urls = urls.into_iter().flat_map(|url| [format!("{url}/"), url]);
        return urls.filter(|url| canonical(url) == value).map(Value::from).collect();
    }
    let number = value.parse::<i64>().ok().filter(|number| number.to_string() == value);
    [value.into()].into_iter().chain(number.map(Value::from)).collect()
}

fn listed(value: &Value) -> Vec<Value> {
    value.as_array().map_or_else(|| vec![value.clone()], |list| list.iter().cloned().collect())
}

fn union(first: Vec<Value>, second: impl IntoIterator<Item = Value>) -> Value {
    let mut seen = BTreeSet::new();
    let all = first.into_iter().chain(second).filter(|value| seen.insert(one_line(value)));
    Value::from_iter(all.map(|value| value.decorated("", "")))
}

/// Without the comments and line breaks that it was written with.
fn one_line(value: &Value) -> String {
    fn tidy(value: &Value) -> Value {
        match value {
            Value::Array(list) => {
                let mut list = Array::from_iter(list.iter().map(tidy));
                list.fmt();
                list.into()
            }
            Value::InlineTable(it) => {
                InlineTable::from_iter(it.iter().map(|(key, value)| (key, tidy(value)))).into()
            }
            other => {
                let mut other = other.clone();
                other.decor_mut().clear();
                other
            }
        }
    }
    tidy(value).to_string()
}
