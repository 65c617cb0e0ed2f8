//! The keys of a call's arguments: which have one reading, and which an open schema lets in.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Call;
use crate::authority::grant::Grant;
use crate::json::{check_case, fold_case};
use crate::policy::Tool;
use crate::policy::schema::Openings;
use crate::refusal::Refusal;

impl Call {
    /// Of two keys that differ only in letter case, a server could read the one that wasn't
    /// checked. In an object that nothing looks into, there is no check to slip past.
    pub(super) fn check_case(&self, tool: &Tool, grant: &Grant) -> Result<(), Refusal> {
        let layers = grant.layers().iter();
        let rules = layers.flat_map(|carried| carried.layer.rules_for(&self.tool));
        let placed =
            rules.flat_map(|rule| rule.placed(tool)).map(|it| (it.selector, it.constraint));
        let required = tool.requires.iter().map(|(selector, constraint)| (selector, constraint));
        let of_results = tool.vouches.iter().flat_map(|field| &field.args).map(|(a, b)| (a, b));
        let mut objects = vec![&self.args];
        objects.extend(self.args.get("arguments").filter(|_| self.tool.ends_with(":prompts")));
        for (selector, constraint) in placed.chain(required).chain(of_results) {
            selector.passes_through(&self.args, &mut objects);
            if constraint.keys.is_some() {
                objects.extend(selector.select(&self.args).into_iter().filter_map(|it| it.value()));
            }
        }
        let typed = tool.targets.iter().chain(&tool.kinds).map(|(selector, _)| selector);
        for selector in typed.chain(&tool.content).chain(&tool.other) {
            selector.passes_through(&self.args, &mut objects);
        }
        objects.sort_by_key(|object| std::ptr::from_ref(*object));
        objects.dedup_by_key(|object| std::ptr::from_ref(*object));
        let mut objects = objects.into_iter().filter_map(Value::as_object);
        objects.try_for_each(check_case).map_err(|error| {
            Refusal::malformed(error).with_hint("two of its keys differ only in letter case")
        })
    }

    /// The first argument that is neither declared nor let in. A further argument could say where
    /// the effect lands, or undo a constraint, so only a profile lets one in beside those.
    pub(super) fn stranger(
        &self,
        tool: &Tool,
        schema: Option<&Value>,
        grant: &Grant,
        declared: &BTreeSet<&str>,
    ) -> Option<&str> {
        let keys = self.args.as_object()?.keys().map(String::as_str);
        let mut further = keys.filter(|key| !declared.contains(key)).peekable();
        further.peek()?;
        let layers = grant.layers().iter().filter(|it| !(it.is_report() && tool.is_inward()));
        let mut rules = layers.flat_map(|carried| carried.layer.rules_for(&self.tool));
        let is_free = tool.targets.is_empty()
            && tool.requires.is_empty()
            && rules.all(|rule| rule.args.is_empty() && rule.kinds.is_empty());
        let openings = schema.filter(|_| tool.extra_arguments || is_free).map(Openings::of);
        let known = declared.iter().copied().chain(tool.arguments());
        let known: Vec<_> = known.map(|name| (name, fold_case(name))).collect();
        let poses = |key: &str| {
            let folded = fold_case(key);
            known.iter().any(|(name, other)| *other == folded && *name != key)
        };
        further.find(|key| poses(key) || !openings.as_ref().is_some_and(|it| it.admit(key)))
    }
}
