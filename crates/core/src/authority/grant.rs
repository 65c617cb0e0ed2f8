//! A grant: the layers that an agent carries, and how strongly each binds it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::layer::Layer;
use crate::policy::rule::Rule;
use crate::refusal::{Code, Refusal};
use crate::route::{Hop, Source, Via};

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
            let reason = format!("an agent carries at most {MAX_LAYERS} layers (sets of limits)");
            let fix = match self.0.iter().any(|old| old.strength() == Strength::Note) {
                true => "use a fresh agent, or for findings a `reports` edge in place of `notes`",
                false => "use a fresh agent",
            };
            return Err(Refusal::new(Code::LimitExceeded, reason).with_fix(fix));
        }
        self.0.push(new);
        Ok(true)
    }

    fn covers(&self, new: &Carried) -> bool {
        self.0.iter().any(|old| {
            let is_equal = old.layer.digest == new.layer.digest
                && old.strength() >= new.strength()
                && (old.vouches() || !new.vouches());
            // A revised layer goes with the next reload, so it can't replace one that must stay.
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
    /// A report from a writer that reaches nothing, which is as strict as a report can be.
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
    pub(crate) fn vouches(&self) -> bool {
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
