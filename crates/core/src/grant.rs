//! Layers of rules, and the list of them that an agent carries.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::digest;
use crate::refusal::{Code, Refusal};
use crate::rule::{Rule, bars, wildcard};

/// How many different layers one agent may carry.
pub const MAX_LAYERS: usize = 256;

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
    pub by: Passage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Passage {
    Spawn,
    Request,
    Note,
}

impl Grant {
    pub fn layers(&self) -> &[Carried] {
        &self.0
    }

    /// Adds a layer unless an equal one already binds as tightly, and says whether it was new.
    pub fn add(&mut self, new: Carried) -> Result<bool, Refusal> {
        // A revised layer goes with the next reload, so it can't stand in for one that must stay.
        let covers = |old: &Carried| {
            old.layer.digest == new.layer.digest
                && (!old.asks() || new.asks())
                && (!old.revised || new.revised)
        };
        if self.0.iter().any(covers) {
            return Ok(false);
        }
        if self.0.len() >= MAX_LAYERS {
            let reason = format!("an agent carries at most {MAX_LAYERS} layers");
            return Err(Refusal::new(Code::LimitExceeded, reason).with_fix("use a fresh agent"));
        }
        self.0.push(new);
        Ok(true)
    }

    /// Whether some call of this tool could pass, going by its name alone.
    pub fn names(&self, tool: &str) -> bool {
        self.0.iter().all(|carried| carried.names(tool))
    }

    /// Whether some call of this tool could be answered with a handle.
    pub fn gives_handle(&self, tool: &str) -> bool {
        self.0.iter().any(|carried| carried.layer.gives_handle(tool))
    }
}

impl Carried {
    /// A layer that came through a note asks about a call outside it, where others deny.
    pub fn asks(&self) -> bool {
        self.route.iter().any(|hop| hop.by == Passage::Note)
    }

    pub(crate) fn names(&self, tool: &str) -> bool {
        !self.layer.denies(tool) && (self.asks() || self.layer.rules_for(tool).next().is_some())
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

    /// Whether a rule here has a tool's result come as a handle. A reach has no say in that.
    fn gives_handle(&self, tool: &str) -> bool {
        self.source() != Source::Reach && self.rules_for(tool).any(|rule| rule.as_handle)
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
