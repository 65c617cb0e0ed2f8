//! Vouching: who, other than an injected model, has named the place where an effect lands.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use serde_json::Value;

use super::sources::{Fact, Within};
pub use super::types::Voucher;
use super::{links, pages, runnable};
use crate::constraint::Constraint;
use crate::constraint::selector::Selector;
use crate::policy::{Params, Policy, Tool};

const MAX_VALUE_BYTES: usize = 4096;

/// A value in a call that needs vouching for: a target, or a link in outward content.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// The target's selector. A link has none.
    pub argument: Option<String>,
    pub kind: String,
    /// In the spelling that is compared. `None` for what can't be compared, such as an object.
    pub value: Option<String>,
    pub(crate) in_prose: bool,
    pub(crate) ignore_case: bool,
    pub(crate) by_operator: bool,
    /// It is a file that makes things run.
    pub runnable: bool,
    /// It is given but has no spelling, so nobody can tell what it names.
    pub(crate) unreadable: bool,
    pub(crate) within: Within,
}

impl Claim {
    /// Whether it is a file that makes things run, here or, going by its name, on some server.
    pub(crate) fn may_run(&self) -> bool {
        let is_named = self.value.as_ref().is_some_and(|name| runnable::is_named(name, ""));
        self.runnable || is_named && !["path", "url"].contains(&self.kind.as_str())
    }

    /// Whether it is the value of one of the run's parameters. A parameter has no kind, so for an
    /// id a constraint must also tie it to this argument.
    pub(crate) fn is_among(&self, params: &Params) -> bool {
        (self.in_prose || self.by_operator)
            && self.value.is_some()
            && params.values().any(|param| spelling(&self.kind, param) == self.value)
    }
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
            "url" => self.links().contains(value),
            _ if claim.ignore_case => has_token(
                self.lower_case.get_or_init(|| self.text.to_ascii_lowercase()),
                &value.to_ascii_lowercase(),
            ),
            _ => has_token(&self.text, value),
        }
    }

    /// Whether they hold a link on exactly this host and port.
    pub fn name_site(&self, site: &str) -> bool {
        self.links().iter().any(|link| pages::site(link) == Some(site))
    }

    fn links(&self) -> &BTreeSet<String> {
        self.links.get_or_init(|| links::find(&self.text))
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

/// What a run learns when the host says that the user picked a value. None if it names nothing.
pub fn picked(policy: &Policy, kind: &str, value: &Value) -> Option<Vec<Fact>> {
    let value = spelling(kind, value)?;
    let site = pages::site(&value).filter(|_| kind == "url").map(|it| Fact::PickedSite(it.into()));
    let ignore_case = policy.kinds(kind).any(|kind| kind.ignore_case);
    Some([pick(kind, &value, ignore_case)].into_iter().chain(site).collect())
}

pub(crate) fn pick(kind: &str, value: &str, ignore_case: bool) -> Fact {
    Fact::Picked(kind.into(), if ignore_case { value.to_ascii_lowercase() } else { value.into() })
}

pub(crate) fn spelling(kind: &str, value: &Value) -> Option<String> {
    let text = match (kind, value) {
        ("url", Value::String(text)) => links::canonical(text),
        ("address", Value::String(text)) => text.to_ascii_lowercase(),
        (_, Value::String(text)) => text.clone(),
        (_, Value::Number(number)) => crate::number::canonical(number).to_string(),
        _ => return None,
    };
    (text.len() <= MAX_VALUE_BYTES && text.contains(char::is_alphanumeric)).then_some(text)
}
