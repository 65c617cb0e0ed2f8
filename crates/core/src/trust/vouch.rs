//! Vouching: who, other than an injected model, has named the place where an effect lands.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::links;
use super::runnable::is_runnable;
use crate::call::{Context, LayerMatch};
use crate::constraint::Constraint;
use crate::json;
use crate::policy::{Params, Tool};
use crate::selector::{Found, Selector};

/// Past this many targets and links, a call is not vouched for.
const MAX_CLAIMS: usize = 1024;
const MAX_VALUE_BYTES: usize = 4096;

/// A value in a call that needs vouching for: a target, or a link in outward content.
#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    /// The target's selector. A link has none.
    pub argument: Option<String>,
    pub kind: String,
    /// In the spelling that is compared. `None` for what can't be compared, such as an object.
    pub value: Option<String>,
    #[serde(skip)]
    in_prose: bool,
    #[serde(skip)]
    ignore_case: bool,
    #[serde(skip)]
    pub(crate) by_operator: bool,
    /// It is a file that makes things run.
    #[serde(skip)]
    pub(crate) runnable: bool,
}

impl Claim {
    /// Whether it is the value of one of the run's parameters. A parameter has no kind, so for an
    /// id a constraint must also tie it to this argument.
    pub(crate) fn is_among(&self, params: &Params) -> bool {
        (self.in_prose || self.by_operator)
            && self.value.is_some()
            && params.values().any(|param| spelling(&self.kind, param) == self.value)
    }
}

/// Who vouches for a value.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "by", content = "call", rename_all = "snake_case")]
pub enum Voucher {
    Request,
    Operator,
    /// A field of this call's result.
    Result(String),
    Nobody,
}

/// A result field that the profile names as a source of one kind of value.
#[derive(Clone, Debug)]
pub struct Field {
    pub selector: Selector,
    pub kind: String,
    /// Constraints on the record that holds the field.
    pub when: Vec<(Selector, Constraint)>,
    /// Constraints on the arguments of the call that returned it.
    pub args: Vec<(Selector, Constraint)>,
    /// The field is prose, and the links in it are what it vouches for.
    pub links: bool,
}

pub(crate) fn claims(
    context: &Context,
    tool: &Tool,
    args: &Value,
    layers: &[LayerMatch],
) -> Vec<Claim> {
    let vouching = layers
        .iter()
        .flat_map(|layer| layer.rules.iter().filter(|rule| layer.carried.vouches_by(rule)));
    let placed: Vec<_> = vouching.flat_map(|rule| rule.placed(tool)).collect();
    let unvouched = |argument, kind: &str, value| {
        let in_prose = !context.policy.kinds(kind).any(|kind| kind.opaque);
        let ignore_case =
            kind == "address" || context.policy.kinds(kind).any(|kind| kind.ignore_case);
        let (by_operator, runnable) = (false, false);
        Claim { argument, kind: kind.into(), value, in_prose, ignore_case, by_operator, runnable }
    };
    let mut claims = Vec::new();
    for (selector, kind) in &tool.targets {
        let here = placed.iter().filter(|placed| placed.selector == selector);
        let constraints = Vec::from_iter(here.map(|placed| placed.constraint));
        let mut found = selector.select(args);
        found.retain(|found| *found != Found::Absent);
        // An empty list can mean "clear them all", and names nothing that anyone could vouch for.
        found.extend(selector.finds_empty(args).then_some(Found::Absent));
        for value in found.into_iter().take(MAX_CLAIMS + 1).map(Found::value) {
            let spelt = value.and_then(|value| spelling(kind, value));
            let mut claim = unvouched(Some(selector.to_string()), kind, spelt);
            if let Some(path) = value.and_then(Value::as_str) {
                let roots = constraints.iter().flat_map(|each| each.under.iter().flatten());
                let roots = Vec::from_iter(roots.filter(|root| Path::new(path).starts_with(root)));
                claim.runnable = match roots.is_empty() {
                    true => kind == "path" && is_runnable(path, "/", tool, context),
                    false => roots.iter().all(|root| is_runnable(path, root, tool, context)),
                };
                claim.by_operator = !roots.is_empty() && !claim.runnable;
            }
            claim.by_operator |=
                value.is_some() && constraints.iter().any(|each| each.names_values());
            claims.push(claim);
        }
    }
    if tool.is_outward() {
        let links = content_links(tool, args).into_iter().take(MAX_CLAIMS + 1);
        claims.extend(links.map(|link| unvouched(None, "url", Some(link))));
    }
    if claims.len() > MAX_CLAIMS {
        // The stand-in for the rest is a target, so that no rule takes them as vouched for.
        let rest = claims.split_off(MAX_CLAIMS);
        let argument = rest.iter().find_map(|claim| claim.argument.clone());
        claims.push(Claim { runnable: argument.is_some(), ..unvouched(argument, "url", None) });
    }
    claims
}

/// Links anywhere but in the arguments that name things, so that `other` is no way around.
fn content_links(tool: &Tool, args: &Value) -> BTreeSet<String> {
    let mut rest = args.clone();
    for (selector, _) in
        tool.targets.iter().chain(tool.kinds.iter().filter(|(_, kind)| kind != "url"))
    {
        selector.clear(&mut rest);
    }
    let mut found = BTreeSet::new();
    for value in rest.as_object_mut().into_iter().flat_map(|args| args.values_mut()) {
        json::edit_strings(value, &mut |text| {
            found.extend(links::find(text));
            None
        });
    }
    found
}

fn spelling(kind: &str, value: &Value) -> Option<String> {
    let text = match (kind, value) {
        ("url", Value::String(text)) => links::canonical(text),
        ("address", Value::String(text)) => text.to_ascii_lowercase(),
        (_, Value::String(text)) => text.clone(),
        (_, Value::Number(number)) => number.to_string(),
        _ => return None,
    };
    (text.len() <= MAX_VALUE_BYTES && text.contains(char::is_alphanumeric)).then_some(text)
}

/// What the user has said in a run.
pub(crate) struct Requests {
    text: String,
    lower_case: OnceCell<String>,
    links: OnceCell<BTreeSet<String>>,
}

impl Requests {
    pub fn new(turns: Vec<String>) -> Self {
        Self { text: turns.join("\n"), lower_case: OnceCell::new(), links: OnceCell::new() }
    }

    /// Whether they name a value as a whole: `bob@a.com` is not in `bob@a.com.evil.org`.
    pub fn name(&self, claim: &Claim) -> bool {
        let Some(value) = claim.value.as_ref().filter(|_| claim.in_prose) else { return false };
        match claim.kind.as_str() {
            "url" => self.links.get_or_init(|| links::find(&self.text)).contains(value),
            _ if claim.ignore_case => has_token(
                self.lower_case.get_or_init(|| self.text.to_ascii_lowercase()),
                &value.to_ascii_lowercase(),
            ),
            _ => has_token(&self.text, value),
        }
    }
}

fn has_token(text: &str, token: &str) -> bool {
    text.match_indices(token).filter_map(|(start, _)| text.split_at_checked(start)).any(
        |(before, rest)| {
            let after = rest.strip_prefix(token).unwrap_or(rest);
            let after =
                ["'s", "’s"].iter().find_map(|owning| after.strip_prefix(owning)).unwrap_or(after);
            ends_word(before.chars().rev(), "'*`“‘#@", token.chars().next())
                && ends_word(after.chars(), ".:!?'*`”’", token.chars().next_back())
        },
    )
}

/// Whether only punctuation lies between a token's `edge` and the next word, going outwards.
fn ends_word(outwards: impl Iterator<Item = char>, punctuation: &str, edge: Option<char>) -> bool {
    let mut outwards = outwards.skip_while(|c| punctuation.contains(*c));
    match outwards.next() {
        // Not the comma of 1,000.
        Some(',') => {
            !(edge.is_some_and(|c| c.is_ascii_digit())
                && outwards.next().is_some_and(|c| c.is_ascii_digit()))
        }
        Some(c) => c.is_whitespace() || ";()[]{}<>\"".contains(c),
        None => true,
    }
}

/// What a result vouches for, as (kind, value). `documents` are its readings as JSON.
pub fn harvest(tool: &Tool, args: &Value, documents: &[Value]) -> BTreeSet<(String, String)> {
    let mut vouched = BTreeSet::new();
    let holds = |constraints: &[(Selector, Constraint)], value: &Value| {
        constraints.iter().all(|(selector, constraint)| {
            selector.select(value).into_iter().all(|found| constraint.check(found).is_ok())
        })
    };
    for field in tool.vouches.iter().filter(|field| holds(&field.args, args)) {
        let values = documents.iter().flat_map(|document| {
            field.selector.select_where(document, |record| holds(&field.when, record))
        });
        for value in values {
            let values = match value.as_str().filter(|_| field.links) {
                Some(prose) => links::find(prose).into_iter().collect(),
                None => Vec::from_iter(spelling(&field.kind, value)),
            };
            vouched.extend(values.into_iter().map(|value| (field.kind.clone(), value)));
        }
    }
    vouched
}

/// The ways to read an MCP result as JSON. Text counts only where there is no structured content:
/// beside it, a text block may be an outsider's words.
pub fn documents(result: &Value) -> Vec<Value> {
    let parsed = |text: &Value| json::parse(text.as_str()?.as_bytes()).ok();
    if let Some(structured) =
        result.get("structuredContent").filter(|structured| !structured.is_null())
    {
        // SDKs put a list, or a tool's whole text, under one key.
        let sole = structured.as_object().filter(|fields| fields.len() == 1);
        let wrapped = sole.and_then(|fields| fields.get("result").or(fields.get("content")));
        return [structured.clone()]
            .into_iter()
            .chain(wrapped.map(|inner| parsed(inner).unwrap_or(inner.clone())))
            .collect();
    }
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let texts: Vec<Value> = blocks.filter_map(|block| parsed(block.get("text")?)).collect();
    // The Python SDK gives each item of a list a text block of its own.
    let records: Value = texts.iter().filter(|text| text.is_object()).cloned().collect();
    texts.into_iter().chain([records]).collect()
}
