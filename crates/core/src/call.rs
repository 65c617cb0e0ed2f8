//! Examining a call: giving its arguments one reading, and finding the rules that match them.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::constraint::path::may_be_within;
use crate::constraint::web;
use crate::grant::{Carried, Grant, Source};
use crate::policy::sandbox::{CREDENTIAL, EGRESS, EXEC, MOUNT};
use crate::policy::{Policy, Tool, schema};
use crate::refusal::{Code, Refusal};
use crate::rule::{Mismatch, Rule, Tainted};
use crate::selector::{Found, Selector};
use crate::text::quote;
use crate::trust::Marks;
use crate::trust::handle::{self, HandleOrigin, Held};
use crate::trust::vouch::{self, Claim};
use crate::trust::writers::Places;
use crate::{Disk, git};

/// How many paths one call may name, since each is looked up on disk.
const MAX_PATHS: usize = 1024;

/// A call as an agent asked for it.
#[derive(Clone, Debug)]
pub struct Call {
    /// `server.tool`, or a feature such as `server:resources`.
    pub tool: String,
    pub args: Value,
}

/// What a call is examined against.
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub grant: &'a Grant,
    pub disk: &'a dyn Disk,
    /// The upstream's pinned schema for the tool, or why the tool can't be used now.
    pub schema: Result<Option<&'a Value>, Refusal>,
    pub handles: &'a Held,
    /// Protected beside the policy's own list. Keys can be rotated at any time.
    pub key_files: &'a [String],
}

/// A call with all the work done that needs no live state. Only [`Call::examine`] makes one.
#[derive(Debug)]
pub struct Examined {
    pub(crate) call: Call,
    pub(crate) outcome: Result<Matched, Refusal>,
}

#[derive(Debug)]
pub(crate) struct Matched {
    pub tool: Arc<Tool>,
    pub layers: Vec<LayerMatch>,
    pub claims: Vec<Claim>,
    /// Of the handles that the call held, if it held any.
    pub handles: Option<HandleOrigin>,
    pub places: Places,
    /// What its result brings by itself.
    pub marks: Marks,
    /// How the call would run code that an agent could have written, if it would.
    pub runs_code: Option<String>,
}

impl Matched {
    /// A result can echo its arguments, so a call that holds a handle is answered with one.
    pub fn as_handle(&self) -> bool {
        let hiding = self.layers.iter().filter(|layer| layer.carried.may_hide_results());
        self.handles.is_some() || hiding.flat_map(|layer| &layer.rules).any(|rule| rule.as_handle)
    }
}

#[derive(Debug)]
pub(crate) struct LayerMatch {
    pub carried: Carried,
    /// The rules whose constraints hold. If there are none, `refusal` says why.
    pub rules: Vec<Arc<Rule>>,
    pub refusal: Option<Refusal>,
    /// It came by a report, and the call is one on which those have no say.
    pub abstains: bool,
}

impl Examined {
    /// The call as it would be forwarded.
    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Whether every layer has a rule for it, budgets and marks aside. Lists are filtered by this.
    pub fn is_matched(&self) -> bool {
        let matches = |layer: &LayerMatch| layer.refusal.is_none() || layer.carried.asks();
        self.outcome.as_ref().is_ok_and(|matched| matched.layers.iter().all(matches))
    }

    /// Why a layer has no rule for it, if one hasn't. For what is held already, and can't ask.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.outcome.as_ref().map_or_else(Some, |matched| {
            matched.layers.iter().find_map(|layer| layer.refusal.as_ref())
        })
    }

    /// The targets of an effect that no constraint of the operator's vouches for.
    pub fn open_targets(&self) -> impl Iterator<Item = &Claim> {
        let effect = self.outcome.iter().filter(|matched| !matched.tool.is_read());
        effect
            .flat_map(|matched| &matched.claims)
            .filter(|claim| claim.argument.is_some() && !claim.by_operator)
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

impl Call {
    pub fn examine(mut self, context: &Context) -> Examined {
        let Context { policy, grant, .. } = context;
        let named = policy
            .tool(&self.tool)
            .and_then(|_| crate::explain::by_name(policy, grant, &self.tool).map_or(Ok(()), Err));
        let outcome = named.and_then(|()| self.matched(context));
        Examined { call: self, outcome }
    }

    pub(crate) fn matched(&mut self, context: &Context) -> Result<Matched, Refusal> {
        let Context { policy, grant, .. } = context;
        let (server, tool) = policy.tool(&self.tool)?;

        let schema = context.schema.clone()?;
        if !self.args.is_object() {
            return Err(Refusal::new(Code::Malformed, "`args` must be an object"));
        }
        let given = (!context.handles.is_empty()).then(|| self.args.clone());
        let handles = handle::expand(tool, &mut self.args, context.handles)?;
        if Arc::ptr_eq(tool, &server.feature) {
            self.check_feature()?;
        } else {
            self.check_declared(tool, schema.or(tool.schema_json()), grant)?;
        }
        let paths = self.normalise(tool, server.is_host(), given.as_ref(), context)?;
        self.check_profile(tool, context.disk)?;
        let runs_code = git::call::runs_code(self, server, tool, context);
        let mut layers: Vec<_> = grant
            .layers()
            .iter()
            .map(|carried| self.match_layer(carried, tool, given.as_ref(), policy))
            .collect();
        if runs_code.is_none() && self.is_beyond_reports(tool, &layers) {
            for layer in layers.iter_mut().filter(|layer| layer.carried.is_report()) {
                (layer.rules, layer.refusal, layer.abstains) = (Vec::new(), None, true);
            }
        }
        let matched = Matched {
            tool: tool.clone(),
            claims: vouch::claims(context, tool, &self.args, &layers),
            places: Places::of(policy, &self.tool, &self.args, &Vec::from_iter(&paths)),
            marks: Marks { tainted: !tool.trusted, private: tool.is_private(&self.args) },
            layers,
            handles,
            runs_code,
        };
        // Last, since the pathspecs that it adds are no paths for a rule to judge.
        git::call::keep_out_excepted(self, tool, &matched.layers, context)?;
        Ok(matched)
    }

    /// A report limits only what others can see, or what can't be undone.
    fn is_beyond_reports(&self, tool: &Tool, layers: &[LayerMatch]) -> bool {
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

    fn check_feature(&self) -> Result<(), Refusal> {
        let item = match self.tool.rsplit(':').next() {
            Some("resources") => "uri",
            Some("prompts") => "name",
            // The runtime writes the arguments of a server's request for input.
            _ => return Ok(()),
        };
        if let Some(key) = self.keys().find(|key| ![item, "arguments"].contains(key)) {
            return Err(self.undeclared(key).with_fix("leave it out"));
        }
        match self.args.get(item) {
            Some(Value::String(uri)) if item == "uri" && web::has_dot_segment(uri) => {
                Err(bad_argument(item, "holds a dot segment"))
            }
            Some(Value::String(_)) | None => Ok(()),
            Some(_) => Err(bad_argument(item, "is not a string")),
        }
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.args.as_object().into_iter().flat_map(|args| args.keys()).map(String::as_str)
    }

    fn undeclared(&self, key: &str) -> Refusal {
        let reason = format!("{} declares no argument {}", quote(&self.tool), quote(key));
        Refusal::new(Code::UndeclaredArgument, reason)
    }

    fn check_declared(
        &self,
        tool: &Tool,
        schema: Option<&Value>,
        grant: &Grant,
    ) -> Result<(), Refusal> {
        let mut declared = schema.map(schema::declared).unwrap_or_default();
        if declared.is_empty() {
            declared = tool.arguments();
        }
        if schema.is_none() {
            let own = grant.layers().iter().filter(|carried| carried.layer.source() == Source::Own);
            let rules = own.flat_map(|carried| carried.layer.rules_for(&self.tool));
            declared.extend(
                rules.flat_map(|rule| &rule.args).filter_map(|(selector, _)| selector.argument()),
            );
        }
        let nested = || schema::undeclared_inside(schema?, &self.args);
        match self.keys().find(|key| !declared.contains(key)).or_else(nested) {
            Some(key) => Err(self
                .undeclared(key)
                .with_fix("leave it out, or declare it in the tool's schema or profile")),
            None => Ok(()),
        }
    }

    /// Rewrites each path and constrained URL to the one spelling that is checked and forwarded,
    /// and returns where the paths are.
    fn normalise(
        &mut self,
        tool: &Tool,
        hosted: bool,
        given: Option<&Value>,
        context: &Context,
    ) -> Result<Vec<Selector>, Refusal> {
        let mut paths: Vec<&Selector> = tool.of_kind("path").collect();
        let (profiled, mut urls) = (paths.len(), Vec::new());
        let name = self.tool.clone();
        let rules = context.grant.layers().iter().flat_map(|carried| {
            let rules = carried.layer.rules_for(&name);
            rules.filter(move |rule| check_unprying(carried, rule, tool, given).is_ok())
        });
        for placed in rules.flat_map(|rule| rule.placed(tool)) {
            if placed.constraint.under.is_some() && !paths.contains(&placed.selector) {
                paths.push(placed.selector);
            }
            if placed.constraint.url.is_some() && !urls.contains(&placed.selector) {
                urls.push(placed.selector);
            }
        }
        self.join_relative_paths(tool)?;
        let mut count = 0;
        for (index, selector) in paths.iter().copied().enumerate() {
            // A server would resolve a relative path from a folder of its own choice. The host's
            // own code may mean anything by one, and it fails `under` in any case.
            let strict = index < profiled && !hosted;
            if strict && selector.select(&self.args).contains(&Found::Misshapen) {
                return Err(bad_argument(selector, "has another shape than the profile gives it"));
            }
            selector.edit(&mut self.args, &mut |value| {
                count += 1;
                match value.as_str().filter(|path| Path::new(path).is_absolute()) {
                    _ if count > MAX_PATHS => Err(Refusal::new(
                        Code::TooLarge,
                        format!("a call names at most {MAX_PATHS} paths"),
                    )),
                    Some(path) => {
                        resolve(path, selector, tool, context).map(|path| *value = path.into())
                    }
                    None if strict => Err(bad_argument(selector, "must be an absolute path")),
                    None => Ok(()),
                }
            })?;
        }
        urls.into_iter().try_for_each(|selector| {
            selector.edit(&mut self.args, &mut |value| {
                if let Some(Ok(url)) = value.as_str().map(web::parse_url) {
                    *value = url.as_str().into();
                }
                Ok::<_, Refusal>(())
            })
        })?;
        Ok(paths.into_iter().cloned().collect())
    }

    fn join_relative_paths(&mut self, tool: &Tool) -> Result<(), Refusal> {
        for (selector, base) in &tool.relative_to {
            let [Found::Value(Value::String(base))] = base.select(&self.args)[..] else { continue };
            let base = Path::new(base).to_owned();
            selector.edit(&mut self.args, &mut |value| {
                if let Value::String(path) = value {
                    *path = base.join(&*path).to_string_lossy().into_owned();
                }
                Ok::<_, Refusal>(())
            })?;
        }
        Ok(())
    }

    fn check_profile(&self, tool: &Tool, disk: &dyn Disk) -> Result<(), Refusal> {
        if let Some(Err(failure)) = tool.schema.as_ref().map(|schema| schema.check(&self.args)) {
            return Err(bad_argument("args", &failure));
        }
        for (selector, constraint) in &tool.requires {
            for found in selector.select(&self.args) {
                constraint.check(found).map_err(|failure| bad_argument(selector, failure))?;
            }
        }
        for (selector, entry) in &tool.contains {
            let holds = |found: &Found| matches!(found, Found::Value(Value::String(folder)) if disk.exists(&format!("{folder}/{entry}")));
            if !selector.select(&self.args).iter().all(holds) {
                return Err(bad_argument(
                    selector,
                    &format!("must be a folder that holds {}", quote(entry)),
                ));
            }
        }
        Ok(())
    }

    fn match_layer(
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
        let barred = crate::explain::barred(policy, carried, &self.tool);
        rules.retain(|_| barred.is_none());
        let unmatched = || crate::explain::unmatched(policy, carried, &self.tool, mismatch);
        let refusal = barred.or_else(|| rules.is_empty().then(unmatched));
        LayerMatch { carried: carried.clone(), rules, refusal, abstains: false }
    }
}

/// An agent wrote a narrowing, so its verdicts on a handle's text would spell that text out.
/// `given` is the arguments with their handles, if they hold any.
fn check_unprying(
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
        let failure = "holds a handle, which a narrowing can't look into";
        Err(Mismatch { argument: selector.to_string(), failure })
    })
}

fn resolve(
    path: &str,
    selector: &Selector,
    tool: &Tool,
    context: &Context,
) -> Result<String, Refusal> {
    let path = context.disk.resolve(path).map_err(|cause| bad_argument(selector, &cause))?;
    let touches = |protected: &String| {
        may_be_within(&path, protected) || tool.moves && may_be_within(protected, &path)
    };
    if context.policy.protected.iter().chain(context.key_files).any(touches) {
        let reason = format!(
            "{} leads to the policy, a secret or the runtime's state",
            quote(&selector.to_string())
        );
        return Err(Refusal::new(Code::ProtectedPath, reason));
    }
    Ok(path)
}

fn bad_argument(argument: impl ToString, failure: &str) -> Refusal {
    Refusal::new(Code::BadArgument, format!("{} {failure}", quote(&argument.to_string())))
        .with_hint(format!("it {failure}"))
}
