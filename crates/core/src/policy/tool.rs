//! A profile's word on one tool: what it does, and what its arguments are.

mod parts;

use std::collections::BTreeSet;

use serde_json::Value;

pub use self::parts::{Git, VouchingField};
use super::schema::Schema;
use crate::constraint::Constraint;
use crate::constraint::path::may_be_within;
use crate::constraint::selector::{Found, Selector};
use crate::json::as_name;

/// The default is a tool with no profile, of which the worst is assumed.
#[derive(Clone, Debug, Default)]
pub struct Tool {
    pub effect: Option<Effect>,
    /// Arguments that say where an effect lands, each with its kind of value.
    pub targets: Vec<(Selector, String)>,
    pub kinds: Vec<(Selector, String)>,
    pub content: Vec<Selector>,
    pub other: Vec<Selector>,
    pub schema: Option<Schema>,
    /// What an open schema lets in beside these can't change where the effect lands.
    pub extra_arguments: bool,
    pub trusted: bool,
    pub private: bool,
    /// Its server's private things, each named by kinds and their values.
    pub(crate) private_things: Vec<Vec<(String, String)>>,
    /// Whether someone else sees a call, where the profile says.
    pub outward: Option<bool>,
    pub vouches: Vec<VouchingField>,
    /// It reaches whatever lies beneath a path.
    pub recursive: bool,
    /// Its result only names things that exist. No enforced verdict rests on this.
    pub lists_names: bool,
    /// It takes whatever lies beneath a path somewhere else.
    pub moves: bool,
    /// Paths that the server resolves against another argument.
    pub relative_to: Vec<(Selector, Selector)>,
    /// Arguments that name a second place, each with the argument whose constraint it shares.
    pub follows: Vec<(Selector, Selector)>,
    /// Constraints on every call, whatever the rule.
    pub requires: Vec<(Selector, Constraint)>,
    /// Folders that must hold a certain entry.
    pub contains: Vec<(Selector, String)>,
    pub git: Option<Git>,
    /// It requests its `url` target, and returns what the site answers.
    pub fetches: bool,
    /// The argument that names what it creates. It fails if that exists already.
    pub makes: Option<Selector>,
    /// Names it and the tools that do the same job, for rules and remembered answers.
    pub group: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    Write,
    Critical,
}

impl Tool {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Selector> {
        self.targets
            .iter()
            .chain(&self.kinds)
            .filter(move |(_, other)| other == kind)
            .map(|(selector, _)| selector)
    }

    pub fn has_kind(&self, kind: &str) -> bool {
        self.of_kind(kind).next().is_some()
    }

    pub fn is_read(&self) -> bool {
        self.effect == Some(Effect::Read)
    }

    /// Whether someone else could see what a call does.
    pub fn is_outward(&self) -> bool {
        self.outward.unwrap_or(!self.is_read())
    }

    pub fn is_critical(&self) -> bool {
        self.effect.is_none_or(|effect| effect == Effect::Critical)
    }

    /// Whether nobody else sees a call, and it isn't critical.
    pub fn is_inward(&self) -> bool {
        !self.is_outward() && !self.is_critical()
    }

    /// Whether it may write a path that is no target, and so is never examined.
    pub fn has_loose_path(&self) -> bool {
        !self.is_read() && self.kinds.iter().any(|(_, kind)| kind == "path")
    }

    /// Whether a call sends a site nothing but its URL.
    pub fn is_fetch(&self, args: &Value) -> bool {
        let is_target = |name: &str| self.targets.iter().any(|(it, _)| it.is_argument(name));
        let is_short = |it: &Value| it.as_number().is_some_and(|it| it.as_str().len() <= 24);
        let is_mute = |value: &Value| value.is_null() || value.is_boolean() || is_short(value);
        let mut given = args.as_object().into_iter().flatten();
        self.fetches
            && self.content.is_empty()
            && !self.extra_arguments
            && given.all(|(name, value)| is_target(name) || is_mute(value))
    }

    /// Whether the result of any call could be private data.
    pub fn can_be_private(&self) -> bool {
        self.private || !self.private_things.is_empty()
    }

    /// Whether some result could be private by this profile, and not by the other.
    pub fn is_more_private_than(&self, other: &Self) -> bool {
        let is_lost = |thing| !other.private_things.contains(thing);
        !other.private && (self.private || self.private_things.iter().any(is_lost))
    }

    /// Whether the result of this call is. A call that names no thing, as a search, could read any.
    pub fn is_private(&self, args: &Value) -> bool {
        let rules_out = |(kind, private): &(String, String)| {
            let mut found = Vec::from_iter(self.of_kind(kind).flat_map(|each| each.select(args)));
            found.retain(|found| *found != Found::Absent);
            let differs = |found: &Found| {
                found.value().map(as_name).is_some_and(|name| {
                    !may_be_within(&name, private) && !may_be_within(private, &name)
                })
            };
            !found.is_empty() && found.iter().all(differs)
        };
        self.private || self.private_things.iter().any(|thing| !thing.iter().any(rules_out))
    }

    /// The top-level arguments that the profile names.
    pub fn arguments(&self) -> BTreeSet<&str> {
        let typed = self.targets.iter().chain(&self.kinds).map(|(selector, _)| selector);
        typed.chain(&self.content).chain(&self.other).filter_map(Selector::argument).collect()
    }

    /// A JSON Schema for the arguments, where the profile gives one.
    pub fn schema_json(&self) -> Option<&Value> {
        self.schema.as_ref().map(Schema::json)
    }
}
