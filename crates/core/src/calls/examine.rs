//! Examining a call: all the work towards a verdict that needs no live state.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cause::ruled_out;
use super::claims::claims;
use super::matching::LayerMatch;
use super::observing::Waiver;
use super::types::{Context, Matched};
use super::{branches, git, widening, wording};
use crate::policy::rule::server_of;
use crate::policy::{Policy, Server, Tool};
use crate::refusal::{Code, Refusal};
use crate::trust::handle;
use crate::trust::writers::Places;
use crate::trust::{Marks, sources};

/// A call as an agent asked for it.
#[derive(Clone, Debug)]
pub struct Call {
    /// `server.tool`, or a feature such as `server:resources`.
    pub tool: String,
    pub args: Value,
}

impl Call {
    /// What an approval is bound to.
    pub fn approval_digest(&self, agent: &str, policy: &Policy) -> String {
        crate::json::digest_value(json!([agent, self.tool, self.args, policy.digest]))
    }

    /// Some rights have a tool's name, but only a sandbox or a server may use them.
    pub fn check_user(&self, by_sandbox: bool, by_server: bool) -> Result<(), Refusal> {
        let right = match self.tool.split_at(server_of(&self.tool).len()) {
            ("sandbox", name) if name != ".exec" && !by_sandbox => "a right of a sandbox",
            (_, ":sampling" | ":elicitation") if !by_server => "a server's right to ask for input",
            _ => return Ok(()),
        };
        Err(Refusal::new(Code::UnknownTool, format!("this is {right}, and not a tool")))
    }
}

/// A call with all the work done that needs no live state. Only [`Call::examine`] makes one.
#[derive(Debug)]
pub struct Examined {
    pub(super) call: Call,
    pub(super) outcome: Result<Matched, Refusal>,
    /// For the first layer that has no rule for it.
    pub(super) unmatched: Option<Refusal>,
    pub(super) waiver: Waiver,
}

impl Call {
    pub fn examine(mut self, context: &Context) -> Examined {
        let outcome = self.check_name(context).and_then(|()| self.matched(context));
        let mut layers = outcome.iter().flat_map(|matched| &matched.layers);
        let unmatched = layers.find_map(|layer| {
            Some(wording::refusal(layer.miss.as_ref()?, &layer.carried, &self.tool))
        });
        Examined { call: self, outcome, unmatched, waiver: Waiver::default() }
    }

    pub(super) fn check_name(&self, context: &Context) -> Result<(), Refusal> {
        context.policy.tool(&self.tool)?;
        match ruled_out(context.policy, context.grant, &self.tool) {
            Some((carried, cause)) => Err(wording::refusal(&cause, carried, &self.tool)),
            None => Ok(()),
        }
    }

    pub(super) fn matched(&mut self, context: &Context) -> Result<Matched, Refusal> {
        self.matched_as(context.policy.tool(&self.tool)?, context, Err)
    }

    pub(super) fn matched_as(
        &mut self,
        (server, tool): (&Server, &Arc<Tool>),
        context: &Context,
        undeclared: impl FnOnce(Refusal) -> Result<(), Refusal>,
    ) -> Result<Matched, Refusal> {
        let Context { policy, grant, .. } = context;
        let schema = context.schema.clone()?;
        if !self.args.is_object() {
            return Err(Refusal::new(Code::Malformed, "`args` must be an object"));
        }
        let given = (!context.handles.is_empty()).then(|| self.args.clone());
        let handles = handle::expand(tool, &mut self.args, context.handles)?;
        self.check_case(tool, grant)?;
        if Arc::ptr_eq(tool, &server.feature) {
            self.check_feature()?;
        } else {
            self.check_declared(tool, schema.or(tool.schema_json()), grant).or_else(undeclared)?;
        }
        self.join_relative_paths(server, tool, context.disk);
        let mut earlier = Vec::new();
        let paths =
            self.normalise(tool, server.is_host(), given.as_ref(), context, &mut earlier)?;
        self.check_profile(tool, context.disk)?;
        branches::check_new(self, tool, context)?;
        widening::check_paths(self, context)?;
        let runs_code = git::runs_code(self, server, tool, context);
        let mut layers: Vec<_> = grant
            .layers()
            .iter()
            .map(|carried| self.match_layer(carried, tool, given.as_ref(), policy))
            .collect();
        let mut earlier_claims = Vec::new();
        for (position, call) in &earlier {
            call.check_profile(tool, context.disk)?;
            let then = call.match_earlier(*position, &mut layers, tool, given.as_ref(), policy);
            earlier_claims.extend(claims(context, tool, call, &then));
        }
        if runs_code.is_none() && self.is_beyond_reports(tool, &layers) {
            for layer in layers.iter_mut().filter(|layer| layer.carried.is_report()) {
                (layer.rules, layer.miss, layer.abstains) = (Vec::new(), None, true);
            }
        }
        let mut places = Places::of(policy, &self.tool, &self.args, &Vec::from_iter(&paths));
        places.add_repository(&git::shared_folders(self, tool, context), runs_code.is_some());
        let matched = Matched {
            tool: tool.clone(),
            claims: [claims(context, tool, self, &layers), earlier_claims].concat(),
            places,
            marks: Marks { tainted: !tool.trusted, private: tool.is_private(&self.args) },
            is_fetch: tool.is_fetch(&self.args),
            links_written: sources::links_written(policy, tool, &self.args),
            sources: policy.sources.clone(),
            layers,
            handles,
            runs_code,
        };
        // Last, since the pathspecs that it adds are no paths for a rule to judge.
        git::keep_out_excepted(self, tool, &matched.layers, context)?;
        Ok(matched)
    }
}

impl Matched {
    /// A result can echo its arguments, so a call that holds a handle is answered with one.
    pub fn as_handle(&self) -> bool {
        let hiding = self.layers.iter().filter(|layer| layer.carried.may_hide_results());
        self.handles.is_some() || hiding.flat_map(|layer| &layer.rules).any(|rule| rule.as_handle)
    }
}

impl Examined {
    /// Whether every layer has a rule for it, budgets and marks aside. Lists are filtered by this.
    pub fn is_matched(&self) -> bool {
        let matches = |layer: &LayerMatch| layer.miss.is_none() || layer.carried.asks();
        self.outcome.as_ref().is_ok_and(|it| self.waiver.is_open || it.layers.iter().all(matches))
    }

    /// Why a layer has no rule for it, if one hasn't. For what is held already, and can't ask.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.outcome.as_ref().err().or(self.unmatched.as_ref())
    }

    /// Adds a reason to deny it. There is no way back.
    pub fn refuse(&mut self, refusal: Refusal) {
        if self.is_matched() {
            self.outcome = Err(refusal);
        }
    }

    /// Whether the call could have an effect, so that its record must reach the disk first.
    pub fn has_effect(&self) -> bool {
        self.outcome
            .as_ref()
            .is_ok_and(|matched| !matched.tool.is_read() || matched.places.any_written())
    }

    /// The marks that the result would give the caller, leaving aside who wrote what it reads.
    pub fn result_marks(&self) -> Marks {
        let shown = self.outcome.as_ref().ok().filter(|matched| !matched.as_handle());
        shown.map(|matched| matched.marks).unwrap_or_default()
    }

    /// Whether it is a read or an effect that nobody else sees, and runs no code.
    pub fn is_inward(&self) -> bool {
        let is = |matched: &Matched| matched.tool.is_inward() && matched.runs_code.is_none();
        self.outcome.as_ref().is_ok_and(is)
    }
}
