//! Finding the rules of one layer that match a call.

use std::sync::Arc;

use serde_json::Value;

use super::Call;
use super::cause::Cause;
use super::limits::Miss;
use crate::authority::grant::Carried;
use crate::constraint::selector::{Found, Selector};
use crate::policy::rule::{Mismatch, Rule, Tainted};
use crate::policy::sandbox::{CREDENTIAL, EGRESS, EXEC, MOUNT};
use crate::policy::{Policy, Tool};
use crate::route::Source;
use crate::trust::handle;

#[derive(Debug)]
pub(super) struct LayerMatch {
    pub carried: Carried,
    /// The rules whose constraints hold. If there are none, `miss` says why.
    pub rules: Vec<Arc<Rule>>,
    pub miss: Option<Cause>,
    /// It came by a report, and the call is one on which those have no say.
    pub abstains: bool,
}

impl Call {
    pub(super) fn match_layer(
        &self,
        carried: &Carried,
        tool: &Tool,
        given: Option<&Value>,
        policy: &Policy,
    ) -> LayerMatch {
        let mut rules: Vec<Arc<Rule>> = Vec::new();
        let (mut mismatch, mut dodged): (Option<Mismatch>, Vec<&Rule>) = (None, Vec::new());
        for rule in carried.layer.rules_for(&self.tool) {
            match check_unprying(carried, rule, tool, given)
                .and_then(|()| rule.check(tool, &self.args))
            {
                Ok(()) => rules.push(rule.clone()),
                Err(first) => {
                    dodged.extend(rule.refuses_amount(tool, &self.args).then_some(&**rule));
                    mismatch.get_or_insert(first);
                }
            }
        }
        // Or `git.*` would undo the budget of a `git.git_commit` written beside it, and an amount
        // given as text would slip from a `max_total` to a rule that doesn't count it.
        let all = rules.clone();
        rules.retain(|rule| {
            !all.iter().map(Arc::as_ref).chain(dodged.iter().copied()).any(|other| {
                other.breadth < rule.breadth && other.list == rule.list && other.ask == rule.ask
            })
        });
        let role = carried.layer.role();
        let miss = if carried.layer.denies(&self.tool) {
            rules.clear();
            Some(Cause::Barred(policy.cite(role)))
        } else {
            let miss = |first| Miss::new(first, carried, tool, self);
            let is_rule = mismatch.is_some() && carried.layer.source() == Source::Own;
            let cited =
                || if is_rule { policy.cite_rule(role, &self.tool) } else { policy.cite(role) };
            rules.is_empty().then(|| Cause::NoRule(cited(), mismatch.map(miss)))
        };
        LayerMatch { carried: carried.clone(), rules, miss, abstains: false }
    }

    /// Matches the call as it stood before the layer at `position` respelt it. Each layer that saw
    /// it so keeps only the rules that match both spellings.
    pub(super) fn match_earlier(
        &self,
        position: usize,
        layers: &mut [LayerMatch],
        tool: &Tool,
        given: Option<&Value>,
        policy: &Policy,
    ) -> Vec<LayerMatch> {
        let mut earlier = Vec::new();
        for (at, now) in layers.iter_mut().enumerate() {
            if at < position || now.carried.vouches() {
                let then = self.match_layer(&now.carried, tool, given, policy);
                now.rules.retain(|rule| then.rules.iter().any(|same| Arc::ptr_eq(rule, same)));
                if now.rules.is_empty() && now.miss.is_none() {
                    let neither = || Cause::NoRule(policy.cite(now.carried.layer.role()), None);
                    now.miss = Some(then.miss.clone().unwrap_or_else(neither));
                }
                earlier.push(then);
            }
        }
        earlier
    }

    /// A report limits only what others can see, or what can't be undone.
    pub(super) fn is_beyond_reports(&self, tool: &Tool, layers: &[LayerMatch]) -> bool {
        match self.tool.as_str() {
            EXEC | MOUNT => true,
            // This is the rule that a trusted host or route becomes.
            EGRESS | CREDENTIAL => {
                let own = layers.iter().filter(|layer| layer.carried.layer.source() == Source::Own);
                own.into_iter().all(|layer| {
                    layer.rules.iter().any(|rule| rule.tainted == Some(Tainted::Allow))
                })
            }
            _ => tool.is_inward(),
        }
    }
}

/// An agent wrote a narrowing, so its verdicts on a handle's text would spell that text out.
/// `given` is the arguments with their handles, if they hold any.
pub(super) fn check_unprying(
    carried: &Carried,
    rule: &Rule,
    tool: &Tool,
    given: Option<&Value>,
) -> Result<(), Mismatch> {
    let Some(given) = given.filter(|_| carried.layer.source() == Source::Narrow) else {
        return Ok(());
    };
    let has_handle = |value| !handle::mentioned(value).is_ok_and(|ids| ids.is_empty());
    let pries = |selector: &&Selector| {
        selector.select(given).into_iter().filter_map(Found::value).any(has_handle)
    };
    rule.placed(tool).iter().map(|placed| placed.selector).find(pries).map_or(Ok(()), |selector| {
        let failure = "holds a handle, whose text a `narrow` rule may not check";
        Err(Mismatch { argument: selector.to_string(), failure })
    })
}
