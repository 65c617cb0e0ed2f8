//! Layers of rules, and the list of them that an agent carries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::digest;
use crate::refusal::{Code, Refusal};
use crate::rule::{Rule, bars, wildcard};

/// How many different layers one agent may carry, beside those that came by reports.
pub const MAX_LAYERS: usize = 256;
/// Further layers from reports collapse into one, whose writer reaches nothing.
pub const MAX_REPORTS: usize = 64;

/// An agent's layers. A call passes only if each allows it, and layers are only ever added.
#[derive(Clone, Debug, Default)]
pub struct Grant(Vec<Carried>);

/// A layer, and how it came to its holder.
#[derive(Clone, Debug)]
pub struct Carried {
    pub layer: Arc<Layer>,
    /// From the agent that imposed it to the one that handed it to the holder.
    pub route: Vec<Hop>,
    /// Today's version of a layer that was signed under an earlier policy. It can only take away,
    /// so it vouches for nothing. It is never stored, since each holder derives it.
    pub(crate) revised: bool,
}

/// One agent that passed a layer on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hop {
    pub agent: String,
    pub role: String,
    pub by: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Spawn,
    Request,
    Note,
    Report,
}

/// What a layer does about a call outside it, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    /// It asks, but only about an outward or critical effect at a target that the user didn't name.
    Report,
    /// It asks. Its `deny` still denies.
    Note,
    /// It denies.
    Full,
}

impl Grant {
    pub fn layers(&self) -> &[Carried] {
        &self.0
    }

    /// Adds a layer unless an equal one already binds as tightly, and says whether it was new.
    pub fn add(&mut self, new: Carried) -> Result<bool, Refusal> {
        if self.covers(&new) {
            return Ok(false);
        }
        if self.0.iter().filter(|old| old.is_report() == new.is_report()).count() >= MAX_LAYERS {
            let reason = format!("an agent carries at most {MAX_LAYERS} layers");
            return Err(Refusal::new(Code::LimitExceeded, reason).with_fix("use a fresh agent"));
        }
        self.0.push(new);
        Ok(true)
    }

    fn covers(&self, new: &Carried) -> bool {
        self.0.iter().any(|old| {
            let is_equal = old.layer.digest == new.layer.digest
                && old.strength() >= new.strength()
                && (old.vouches() || !new.vouches());
            // A revised layer goes with the next reload, so it can't stand in for one that must stay.
            (is_equal || new.is_report() && old.layer.is_nobodys()) && (!old.revised || new.revised)
        })
    }

    /// The layer to add for `new`. Reading must never fail for want of room.
    pub(crate) fn fit(&self, new: Carried) -> Result<Carried, Refusal> {
        let reports = self.0.iter().filter(|old| old.is_report() && !old.revised).count();
        match new.is_report() && reports >= MAX_REPORTS && !self.covers(&new) {
            true => Carried::of_nobody(),
            false => Ok(new),
        }
    }

    /// Whether some call of this tool could pass, going by its name alone.
    pub fn names(&self, tool: &str) -> bool {
        self.0.iter().all(|carried| carried.names(tool))
    }

    /// Whether some call of this tool could be answered with a handle.
    pub fn gives_handle(&self, tool: &str) -> bool {
        let hides = |carried: &Carried| {
            carried.may_hide_results() && carried.layer.rules_for(tool).any(|rule| rule.as_handle)
        };
        self.0.iter().any(hides)
    }
}

impl Carried {
    /// A report from a writer that reaches nothing, which is at least as strict as any other report.
    pub fn of_nobody() -> Result<Self, Refusal> {
        let layer = Layer::new(Source::Reach, "", Vec::new(), BTreeSet::new())?.into();
        let hop = Hop { agent: String::new(), role: String::new(), by: Via::Report };
        Ok(Self { layer, route: vec![hop], revised: false })
    }

    /// A layer is as strong as the weakest hop that it crossed.
    pub fn strength(&self) -> Strength {
        let of = |hop: &Hop| match hop.by {
            Via::Spawn | Via::Request => Strength::Full,
            Via::Note => Strength::Note,
            Via::Report => Strength::Report,
        };
        self.route.iter().map(of).min().unwrap_or(Strength::Full)
    }

    /// Whether it asks about a call outside it, where others deny.
    pub fn asks(&self) -> bool {
        self.strength() < Strength::Full
    }

    pub fn is_report(&self) -> bool {
        self.strength() == Strength::Report
    }

    /// Only the layers that an agent has by its place in the tree vouch. So no layer that is added
    /// to those can make a verdict milder.
    fn vouches(&self) -> bool {
        !self.revised
            && self.layer.source() != Source::Narrow
            && self.route.iter().all(|hop| hop.by == Via::Spawn)
    }

    /// Whether the constraints of one of its rules vouch. A reach also holds other roles' rules,
    /// which the operator didn't write with this agent in mind.
    pub(crate) fn vouches_by(&self, rule: &Rule) -> bool {
        self.vouches() && rule.can_vouch() && rule.list.split('.').next() == Some(self.layer.role())
    }

    /// Whether its rules have a say in delivering a result as a handle.
    pub(crate) fn may_hide_results(&self) -> bool {
        self.layer.source() != Source::Reach && !self.is_report()
    }

    pub(crate) fn names(&self, tool: &str) -> bool {
        match self.strength() {
            Strength::Report => true,
            Strength::Note => !self.layer.denies(tool),
            Strength::Full => {
                !self.layer.denies(tool) && self.layer.rules_for(tool).next().is_some()
            }
        }
    }

    /// This layer as the next holder gets it.
    pub(crate) fn passed(&self, hop: &Hop) -> Self {
        let route = self.route.iter().chain([hop]).cloned().collect();
        Self { route, ..self.clone() }
    }
}

/// A set of rules, any one of which is enough, and the tools that it bars outright.
#[derive(Debug)]
pub struct Layer {
    content: Content,
    /// The signed spelling, and its digest, by which equal layers are known.
    json: Box<RawValue>,
    digest: String,
    /// Positions in `rules` by tool name, so that rules for other tools cost nothing.
    index: HashMap<String, Vec<usize>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    source: Source,
    role: String,
    rules: Vec<Arc<Rule>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    deny: BTreeSet<String>,
}

/// Where a layer's rules come from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// What a role may use itself.
    Own,
    /// What a role may cause, itself or through others.
    Reach,
    /// What a parent chose to leave its child. An agent wrote it, so it vouches for nothing.
    Narrow,
}

impl Layer {
    pub(crate) fn new(
        source: Source,
        role: &str,
        rules: Vec<Arc<Rule>>,
        deny: BTreeSet<String>,
    ) -> Result<Self, Refusal> {
        let content = Content { source, role: role.into(), rules, deny };
        let json = serde_json::value::to_raw_value(&content).map_err(Refusal::malformed)?;
        Ok(Self::indexed(content, json))
    }

    /// Reads a layer back from a token or the store.
    pub fn parse(json: &RawValue) -> Result<Self, Refusal> {
        let content = serde_json::from_str(json.get()).map_err(Refusal::malformed)?;
        Ok(Self::indexed(content, json.to_owned()))
    }

    fn indexed(content: Content, json: Box<RawValue>) -> Self {
        let mut index: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, rule) in content.rules.iter().enumerate() {
            for name in &rule.tools.names {
                index.entry(name.clone()).or_default().push(position);
            }
        }
        Self { digest: digest(json.get()), content, json, index }
    }

    pub fn source(&self) -> Source {
        self.content.source
    }

    /// The role that the rules belong to, or that narrowed.
    pub fn role(&self) -> &str {
        &self.content.role
    }

    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.content.rules
    }

    pub fn json(&self) -> &RawValue {
        &self.json
    }

    pub fn denies(&self, tool: &str) -> bool {
        self.content.deny.iter().any(|entry| bars(entry, tool))
    }

    /// Whether it stands for writers that are too many, or unknown.
    pub(crate) fn is_nobodys(&self) -> bool {
        self.role().is_empty()
    }

    /// The tools that rules name, with `server.*` as written.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.index.keys().map(String::as_str)
    }

    pub fn rules_for<'a>(&'a self, tool: &'a str) -> impl Iterator<Item = &'a Arc<Rule>> {
        let all = wildcard(tool).and_then(|all| self.index.get(&all));
        let positions = self.index.get(tool).into_iter().chain(all).flatten();
        let rules = positions.filter_map(|position| self.content.rules.get(*position));
        rules.filter(|rule| !rule.tools.unless.contains(tool))
    }
}
