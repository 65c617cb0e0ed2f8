//! Giving a call's arguments one reading, and refusing those that can't have one.

use std::path::Path;

use serde_json::Value;

use super::argument_wording::{self as wording, bad_argument};
use super::matching::check_unprying;
use super::{Call, Context};
use crate::Disk;
use crate::authority::grant::Grant;
use crate::constraint::path::may_be_within;
use crate::constraint::selector::{Found, Selector};
use crate::constraint::web;
use crate::policy::rule::Placed;
use crate::policy::{Tool, schema};
use crate::refusal::Refusal;
use crate::route::Source;

/// How many paths one call may name, since each is looked up on disk.
pub(super) const MAX_PATHS: usize = 1024;

impl Call {
    pub(super) fn check_feature(&self) -> Result<(), Refusal> {
        let item = match self.tool.rsplit(':').next() {
            Some("resources") => "uri",
            Some("prompts") => "name",
            // The runtime writes the arguments of a server's request for input.
            _ => return Ok(()),
        };
        if let Some(key) = self.keys().find(|key| ![item, "arguments"].contains(key)) {
            return Err(wording::not_of_feature(&self.tool, key));
        }
        match self.args.get(item) {
            Some(Value::String(uri)) if item == "uri" && web::has_dot_segment(uri) => {
                Err(bad_argument(item, "holds a dot segment"))
            }
            Some(Value::String(_)) | None => Ok(()),
            Some(_) => Err(bad_argument(item, "is not a string")),
        }
    }

    pub(super) fn check_declared(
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
        match self.stranger(tool, schema, grant, &declared).or_else(nested) {
            Some(key) => Err(wording::undeclared(&self.tool, key)),
            None => Ok(()),
        }
    }

    /// Rewrites each path and constrained URL to the one spelling that is checked and forwarded,
    /// and returns where the paths are. The profile and the layers that an agent was spawned with
    /// come first. Where a later layer then changes a spelling, the call as it stood is kept in
    /// `earlier`: the layers before that one must allow it too, or adding a layer could lift them.
    pub(super) fn normalise(
        &mut self,
        tool: &Tool,
        hosted: bool,
        given: Option<&Value>,
        context: &Context,
        earlier: &mut Vec<(usize, Self)>,
    ) -> Result<Vec<Selector>, Refusal> {
        let (name, layers) = (self.tool.clone(), context.grant.layers().iter().enumerate());
        let mut paths: Vec<&Selector> = tool.of_kind("path").collect();
        let (mut urls, mut count): (Vec<&Selector>, _) = (Vec::new(), 0);
        for selector in &paths {
            // A path that is still relative would start at a folder of the server's choice. The
            // host's own code may mean anything by one, and it fails `under` in any case.
            self.resolve_paths(selector, !hosted, tool, context, &mut count)?;
        }
        let (first, later): (Vec<_>, Vec<_>) = layers.partition(|(_, carried)| carried.vouches());
        for (position, carried) in first.into_iter().chain(later) {
            let rules = carried.layer.rules_for(&name);
            let rules = rules.filter(|rule| check_unprying(carried, rule, tool, given).is_ok());
            for Placed { selector, constraint, .. } in rules.flat_map(|rule| rule.placed(tool)) {
                let is_path = constraint.under.is_some() && !paths.contains(&selector);
                let is_url = constraint.url.is_some() && !urls.contains(&selector);
                let before = ((is_path || is_url) && !carried.vouches()).then(|| self.clone());
                if is_path {
                    paths.push(selector);
                    self.resolve_paths(selector, false, tool, context, &mut count)?;
                }
                if is_url {
                    urls.push(selector);
                    self.respell_urls(selector)?;
                }
                earlier.extend(before.filter(|it| it.args != self.args).map(|it| (position, it)));
            }
        }
        Ok(paths.into_iter().cloned().collect())
    }

    fn resolve_paths(
        &mut self,
        selector: &Selector,
        strict: bool,
        tool: &Tool,
        context: &Context,
        count: &mut usize,
    ) -> Result<(), Refusal> {
        if strict && selector.select(&self.args).contains(&Found::Misshapen) {
            return Err(bad_argument(selector, "has another shape than the profile gives it"));
        }
        selector.edit(&mut self.args, &mut |value| {
            *count += 1;
            match value.as_str().filter(|path| Path::new(path).is_absolute()) {
                _ if *count > MAX_PATHS => Err(wording::too_many_paths(MAX_PATHS)),
                Some(path) => {
                    resolve(path, selector, tool, context).map(|path| *value = path.into())
                }
                None if strict => Err(bad_argument(selector, "must be an absolute path")),
                None => Ok(()),
            }
        })
    }

    fn respell_urls(&mut self, selector: &Selector) -> Result<(), Refusal> {
        selector.edit(&mut self.args, &mut |value| {
            if let Some(Ok(url)) = value.as_str().map(web::parse_url) {
                *value = url.as_str().into();
            }
            Ok(())
        })
    }

    pub(super) fn check_profile(&self, tool: &Tool, disk: &dyn Disk) -> Result<(), Refusal> {
        if let Some(Err(failure)) = tool.schema.as_ref().map(|schema| schema.check(&self.args)) {
            return Err(bad_argument("args", &failure));
        }
        for (selector, constraint) in &tool.requires {
            for found in selector.select(&self.args) {
                constraint.check(found).map_err(|failure| bad_argument(selector, failure))?;
            }
        }
        for (selector, entry) in &tool.contains {
            let holds = |found: &Found| {
                let folder = found.value().and_then(Value::as_str);
                folder.is_some_and(|folder| disk.exists(&format!("{folder}/{entry}")))
            };
            if !selector.select(&self.args).iter().all(holds) {
                return Err(wording::lacks_entry(selector, entry));
            }
        }
        Ok(())
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.args.as_object().into_iter().flat_map(|args| args.keys()).map(String::as_str)
    }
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
        return Err(wording::protected(selector));
    }
    Ok(path)
}
