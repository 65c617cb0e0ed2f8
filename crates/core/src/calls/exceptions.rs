//! What a sandbox's mounts must not show, by the `except` of every layer.

use std::path::Path;
use std::sync::Arc;

use super::Examined;
use super::matching::LayerMatch;
use crate::constraint::path::Except;
use crate::policy::rule::{Rule, Tainted};
use crate::policy::sandbox::{LIST_SUFFIX, MOUNT, Mount};
use crate::refusal::Refusal;

/// A path is hidden if any one layer hides it.
#[derive(Clone, Debug, Default)]
pub struct Exceptions(Vec<Alternatives>);

/// The ways in which one layer grants a mount. Any one is enough, so the layer hides a path only if
/// each of them has an exception for it.
type Alternatives = Vec<Vec<Exception>>;

#[derive(Clone, Debug, PartialEq)]
struct Exception {
    roots: Vec<String>,
    except: Except,
}

impl Exceptions {
    /// Of a table that no layer stands over, as a server's.
    pub fn of_table(mounts: &[Mount]) -> Self {
        let of_mount = |mount: &Mount| {
            Some(Exception { roots: vec![mount.path.clone()], except: mount.except.clone()? })
        };
        let mut all = Self::default();
        all.add(vec![mounts.iter().filter_map(of_mount).collect()]);
        all
    }

    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|layer| self.add(layer.clone()));
    }

    /// Whether it is sure to hide all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|layer| self.0.contains(layer))
    }

    pub fn hides(&self, path: &Path) -> bool {
        let covers = |each: &Exception| each.except.covers_under(path, &each.roots);
        self.0.iter().any(|layer| layer.iter().all(|way| way.iter().any(covers)))
    }

    /// As [`Self::hides`], and quicker, for a path in a folder that isn't hidden.
    pub fn hides_entry(&self, path: &Path) -> bool {
        self.each().any(|each| each.except.names(path, &each.roots)) && self.hides(path)
    }

    /// Whether anything in this folder, or the folder itself, could be hidden.
    pub fn bear_on(&self, folder: &Path) -> bool {
        let mut roots = self.each().flat_map(|each| &each.roots).map(Path::new);
        roots.any(|root| folder.starts_with(root) || root.starts_with(folder))
    }

    fn each(&self) -> impl Iterator<Item = &Exception> {
        self.0.iter().flatten().flatten()
    }

    fn add(&mut self, mut layer: Alternatives) {
        layer.dedup();
        if !layer.is_empty() && !layer.iter().any(Vec::is_empty) && !self.0.contains(&layer) {
            self.0.push(layer);
        }
    }
}

impl Examined {
    /// What the layers keep from the mount that this call asks for.
    pub fn exceptions(&self) -> Result<Exceptions, Refusal> {
        let mut all = Exceptions::default();
        let layers = &self.outcome.as_ref().map_err(Refusal::clone)?.layers;
        for layer in layers.iter().filter(|layer| !layer.carried.is_report()) {
            // A rule that may yet refuse the mount can't lift another rule's exception.
            let (sure, unsure): (Vec<_>, Vec<_>) = layer.rules.iter().partition(|rule| {
                rule.budget.is_none() && rule.tainted.is_none_or(|when| when == Tainted::Allow)
            });
            match sure.is_empty() {
                true => unsure.iter().for_each(|rule| all.add(vec![of_rule(rule, layer)])),
                false => all.add(sure.iter().map(|rule| of_rule(rule, layer)).collect()),
            }
        }
        Ok(all)
    }
}

/// The mounts of one `sandbox` table stand together, or one would show what another excepts.
fn of_rule(rule: &Arc<Rule>, layer: &LayerMatch) -> Vec<Exception> {
    let is_with = |other: &&Arc<Rule>| {
        Arc::ptr_eq(other, rule) || other.list == rule.list && rule.list.ends_with(LIST_SUFFIX)
    };
    let constraints = layer.carried.layer.rules_for(MOUNT).filter(is_with).flat_map(|rule| {
        rule.args.iter().map(|(_, each)| each).chain(rule.kinds.iter().map(|(_, each)| each))
    });
    constraints
        .filter_map(|each| {
            Some(Exception { roots: each.under.clone()?, except: each.except.clone()? })
        })
        .collect()
}
