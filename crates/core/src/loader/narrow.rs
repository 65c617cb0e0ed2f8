//! Reading the rules that a parent leaves its child. An agent writes them, so their cost is
//! bounded.

use std::sync::Arc;

use serde_json::Value;

use super::binder::Binder;
use super::node::{Document, Node};
use super::refusal;
use crate::Disk;
use crate::constraint::{MAX_PATTERN_BYTES, compile};
use crate::json::digest;
use crate::policy::rule::Rule;
use crate::policy::{Params, Policy, WrittenRule};
use crate::refusal::{Code, Refusal};

const MAX_NARROW_RULES: usize = 256;
const MAX_NARROW_BYTES: usize = 64 << 10;
const MAX_PATTERNS: usize = 16;
const MAX_COMPILED_BYTES: usize = 20 << 20;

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
    check_patterns(rules, &mut 0, &mut 0)?;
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
fn check_patterns(value: &Value, count: &mut usize, bytes: &mut usize) -> Result<(), Refusal> {
    if let Some(pattern) = value.get("pattern").and_then(Value::as_str) {
        let source = pattern.replace("${", "");
        // The library tells only whether a pattern fits a limit.
        let limits = std::iter::successors(Some(128 << 10), |limit| Some(limit * 2));
        let size = limits
            .take_while(|limit| *limit <= MAX_PATTERN_BYTES.min(MAX_COMPILED_BYTES - *bytes))
            .find(|limit| {
                !matches!(compile(&source, *limit), Err(regex::Error::CompiledTooBig(_)))
            });
        *count += 1;
        *bytes += size.filter(|_| *count <= MAX_PATTERNS).ok_or_else(|| {
            let reason = "`narrow` holds at most 16 patterns, of 20 MiB in all once compiled";
            Refusal::new(Code::TooLarge, reason)
                .with_fix("write `\\w+` with `max_len`, or [a-z0-9_] in place of a repeated \\w")
        })?;
    }
    let mut inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|map| map.values()));
    inner.try_for_each(|value| check_patterns(value, count, bytes))
}
