//! A layer: a set of rules, with who imposed it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::digest;
use crate::policy::rule::{Rule, bars, wildcard};
use crate::policy::{Params, Policy};
use crate::refusal::Refusal;
use crate::route::Source;
use crate::{Disk, loader};

/// A set of rules, any one of which is enough, and the tools that it bars outright.
#[derive(Debug)]
pub struct Layer {
    content: Content,
    /// The signed spelling, and its digest, by which equal layers are known.
    json: Box<RawValue>,
    pub(super) digest: String,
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

impl Policy {
    /// A role's own rules or its reach, bound to a run's parameters.
    pub fn layer(
        &self,
        source: Source,
        name: &str,
        params: &Params,
        disk: &dyn Disk,
    ) -> Result<Layer, Refusal> {
        let role = self.role(name)?;
        let written = match source {
            Source::Reach => Vec::from_iter(self.reach_of(role)),
            _ => Vec::from_iter(&role.own),
        };
        Layer::new(source, name, loader::bind(self, &written, params, disk)?, role.deny.clone())
    }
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
