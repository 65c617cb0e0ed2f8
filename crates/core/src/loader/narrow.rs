//! Reading the rules that a parent leaves its child. An agent writes them, so their cost is
//! bounded.

use std::sync::Arc;

use serde_json::Value;

use super::binder::Binder;
use super::node::{Document, Node};
use super::refusal;
use crate::Disk;
use crate::json::digest;
use crate::policy::rule::Rule;
use crate::policy::{Params, Policy, WrittenRule};
use crate::refusal::{Code, Refusal};

const MAX_NARROW_RULES: usize = 256;
const MAX_NARROW_BYTES: usize = 64 << 10;

/// The rules of a `narrow` for the agent `child`.
pub(crate) fn narrowing(
    policy: &Policy,
    rules: &Value,
    child: &str,
    params: &Params,
    disk: &dyn Disk,
) -> Result<Vec<Arc<Rule>>, Refusal> {
    if rules.as_array().is_some_and(|rules| rules.len() > MAX_NARROW_RULES)
        || rules.to_string().len() > MAX_NARROW_BYTES
    {
        return Err(Refusal::new(Code::TooLarge, "`narrow` holds at most 256 rules and 64 KiB"));
    }
    check_patterns(rules, &mut 0)?;
    let document = Document::from_json("narrow", rules.clone());
    let binder = Binder { params, disk, base: &policy.base };
    let read = |node: &Node| {
        if let Some(window) = node.get("per_user") {
            let help = "leave it out, and the budget counts for this child";
            return Err(window.problem("only the policy can give a user a budget", help));
        }
        // Only a budget needs to know whose it is. Without one, equal narrowings stay equal.
        let mut rule = WrittenRule::parse(node, "narrow", &policy.servers, binder)?.rule;
        if let Some(budget) = &mut Arc::make_mut(&mut rule).budget {
            *budget = digest(format!("{child} {budget}"));
        }
        Ok(rule)
    };
    let rules = document.root().list().and_then(|list| list.iter().map(read).collect());
    rules.map_err(|problem| refusal(Code::Malformed, problem))
}

/// A short pattern can compile to megabytes, and an agent writes these.
fn check_patterns(value: &Value, count: &mut usize) -> Result<(), Refusal> {
    if let Some(pattern) = value.get("pattern").and_then(Value::as_str) {
        *count += 1;
        let compiled =
            regex::RegexBuilder::new(&pattern.replace("${", "")).size_limit(256 << 10).build();
        if *count > 16 || matches!(compiled, Err(regex::Error::CompiledTooBig(_))) {
            let refusal = Refusal::new(
                Code::TooLarge,
                "`narrow` holds at most 16 patterns, each of at most 256 KiB once compiled",
            );
            return Err(refusal.with_fix("write [a-z0-9_] in place of a repeated \\w"));
        }
    }
    let mut inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|map| map.values()));
    inner.try_for_each(|value| check_patterns(value, count))
}
