//! Whether some rules allow anything that others didn't. In doubt, they do.

use std::path::Path;

use leastwise_core::constraint::Constraint;
use leastwise_core::constraint::selector::Found;
use leastwise_core::policy::rule::{Placed, Rule, Tainted};
use leastwise_core::policy::{Policy, Role, Tool, WrittenRule};
use leastwise_core::trust::runnable::is_named;
use serde_json::{Value, json};

use super::graph::Graph;

/// The tools for which one of `after` allows something that none of `before` did, and in what way.
pub fn widened(
    graph: &Graph,
    before: &[&WrittenRule],
    after: &[&WrittenRule],
    role: &Role,
    own: bool,
) -> Vec<(String, &'static str)> {
    let mut found = Vec::new();
    for written in after {
        for name in
            graph.names(&graph.named_by([*written])).into_iter().filter(|name| !role.denies(name))
        {
            let Some(tool) = graph.tool(name) else { continue };
            let mode = |rule: &Rule| {
                if own {
                    rule.own_tainted(name, tool)
                } else {
                    rule.tainted.unwrap_or(Tainted::Allow)
                }
            };
            let earlier = || before.iter().filter(|old| old.rule.tools.contains(name));
            // A narrower rule held a broader one back wherever it matched, and must still.
            let still_holds = |old: &WrittenRule| {
                let replaces = |new: &&&WrittenRule| {
                    new.rule.tools.contains(name)
                        && new.rule.list == old.rule.list
                        && matches_all(new, old, tool)
                };
                after.iter().filter(replaces).any(|new| new.rule.breadth < written.rule.breadth)
            };
            let is_freed = |cover: &WrittenRule| {
                earlier().any(|old| {
                    (&old.rule.list, old.rule.ask) == (&cover.rule.list, cover.rule.ask)
                        && old.rule.breadth < cover.rule.breadth
                        && !still_holds(old)
                })
            };
            let covers = |old: &&&WrittenRule| {
                let (was, is) = (&old.rule, &written.rule);
                (is.ask || !was.ask)
                    && (is.as_handle || !was.as_handle)
                    && mode(was) <= mode(is)
                    && matches_all(old, written, tool)
                    && is_within_budget(old, written, before, after)
                    && (is.ask
                        || mode(was) != Tainted::Vouched
                        || mode(is) != Tainted::Vouched
                        || is.vouch.is_subset(&was.vouch))
                    && !((vouches_anew(was, is, tool) || owns_more(old, written, tool))
                        && needs_vouching(graph.policy, name, tool))
                    && !is_freed(old)
            };
            if !earlier().any(|old| covers(&old)) {
                found.push((
                    name.to_owned(),
                    if earlier().next().is_none() { "" } else { " in more cases" },
                ));
            }
        }
    }
    found
}

/// Whether every call that `tight` matches, `wide` does.
fn matches_all(wide: &WrittenRule, tight: &WrittenRule, tool: &Tool) -> bool {
    let inner = tight.rule.placed(tool);
    let is_kept = |outer: &Placed| {
        inner.iter().any(|each| {
            each.selector == outer.selector && implies(each.constraint, outer.constraint)
        })
    };
    // Outside a run all parameters of a type look alike, so what mentions one is compared as
    // written.
    let same_params = ["args", "where"].into_iter().all(|key| {
        let mut entries = wide.source.get(key).and_then(Value::as_object).into_iter().flatten();
        entries.all(|(name, outer)| {
            let other = tight.source.get(key).and_then(|all| all.get(name));
            // With no such entry, any of its others may be what stands in for this one.
            let compared = json!([outer, other.unwrap_or(&tight.source)]);
            other.is_some_and(|other| is_written_within(other, outer))
                || !compared.to_string().contains("${")
        })
    });
    same_params && wide.rule.placed(tool).iter().all(is_kept)
}

/// Whether two constraints are written alike, but for alternatives that `tight` leaves out and
/// exceptions that it adds.
fn is_written_within(tight: &Value, wide: &Value) -> bool {
    fn listed(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    let (Some(tight), Some(wide)) = (tight.as_object(), wide.as_object()) else {
        return tight == wide;
    };
    let fits = |(key, old): (&String, &Value)| {
        tight.get(key).is_some_and(|new| match key.as_str() {
            "except" => listed(old).iter().all(|each| listed(new).contains(each)),
            "one_of" | "prefix" | "under" | "url" | "domain" | "host" => {
                listed(new).iter().all(|each| listed(old).contains(each))
            }
            _ => new == old,
        })
    };
    wide.iter().all(fits) && tight.keys().all(|key| key == "except" || wide.contains_key(key))
}

/// Each rule has a budget of its own, so all that take an old one's place must fit in it together.
fn is_within_budget(
    old: &WrittenRule,
    new: &WrittenRule,
    before: &[&WrittenRule],
    after: &[&WrittenRule],
) -> bool {
    // A user's counter keeps its name when its limit is raised.
    let is_same =
        old.rule.budget == new.rule.budget && at_most(new.rule.max_calls, old.rule.max_calls);
    if old.rule.budget.is_none() || is_same {
        return true;
    }
    let overlaps = |other: &WrittenRule| {
        other.rule.tools.names.iter().any(|tool| old.rule.tools.contains(tool))
    };
    let is_other = |other: &WrittenRule| {
        before
            .iter()
            .any(|known| known.rule.budget != old.rule.budget && known.source == other.source)
    };
    let heirs = Vec::from_iter(after.iter().filter(|other| {
        other.rule.list == new.rule.list
            && overlaps(other)
            && (other.source == new.source || !is_other(other))
    }));
    let calls = heirs.iter().try_fold(0_u64, |sum, heir| sum.checked_add(heir.rule.max_calls?));
    // A user can have many runs, and a run many windows, so neither way of counting fits the other.
    let counts_as_long = |heir: &&&WrittenRule| match (heir.rule.per_user, old.rule.per_user) {
        (Some(window), Some(was)) => window >= was,
        (window, was) => window == was,
    };
    at_most(calls, old.rule.max_calls)
        && heirs.iter().all(counts_as_long)
        && (heirs.len() == 1 || !old.source.to_string().contains("max_total"))
}

/// A target that the operator names is vouched for, so a tighter rule can let more through unasked.
fn vouches_anew(old: &Rule, new: &Rule, tool: &Tool) -> bool {
    let (before, after) = (old.placed(tool), new.placed(tool));
    let is_anew = |now: &Placed| {
        let mut earlier = before.iter().filter(|then| then.selector == now.selector);
        now.constraint.vouches()
            && tool.targets.iter().any(|(target, _)| target == now.selector)
            && !earlier.any(|then| vouches_as_much(then.constraint, now.constraint))
    };
    after.iter().any(is_anew)
}

/// Whether `wide` vouches for those of its values that `tight` vouches for. `under` and `prefix`
/// leave out what makes things run, which naming the file or its folder takes in.
fn vouches_as_much(wide: &Constraint, tight: &Constraint) -> bool {
    let values = tight.one_of.iter().flatten().filter_map(Value::as_str).map(String::from);
    let in_folders = tight.under.iter().flatten().map(|folder| format!("{folder}/file"));
    let is_plain = |name: String| match &wide.under {
        Some(roots) => roots.iter().any(|root| !is_named(&name, root)),
        None => !is_named(&name, ""),
    };
    wide.names_values()
        || json!(wide) == json!(tight)
        || wide.vouches() && values.chain(in_folders).all(is_plain)
}

/// Whether `own` takes in a value of one of the tool's targets that it didn't.
fn owns_more(old: &WrittenRule, new: &WrittenRule, tool: &Tool) -> bool {
    let is_kept = |(kind, now): &(String, Constraint)| {
        let [was, is] = [old, new].map(|each| each.source.get("own").and_then(|it| it.get(kind)));
        // Outside a run all parameters of a type look alike.
        let same_params = !json!([was, is]).to_string().contains("${")
            || is.zip(was).is_some_and(|(is, was)| is_written_within(is, was));
        let mut earlier = old.rule.own.iter().filter(|(other, _)| other == kind);
        // It vouches only in the lists of the agent's own role and of its ancestors.
        old.rule.list == new.rule.list
            && same_params
            && earlier.any(|(_, then)| implies(now, then) && vouches_as_much(then, now))
    };
    let is_targeted = |kind: &String| tool.targets.iter().any(|(_, other)| other == kind);
    !new.rule.own.iter().filter(|(kind, _)| is_targeted(kind)).all(is_kept)
}

/// Whether any rule of the policy depends on vouching for this tool. Any layer's constraint
/// vouches.
pub fn needs_vouching(policy: &Policy, name: &str, tool: &Tool) -> bool {
    let mut rules = policy.roles.values().flat_map(|role| role.own.iter().chain(&role.delegates));
    rules.any(|WrittenRule { rule, .. }| {
        !rule.ask && rule.tools.contains(name) && rule.own_tainted(name, tool) == Tainted::Vouched
    })
}

fn at_most<T: PartialOrd>(new: Option<T>, old: Option<T>) -> bool {
    old.is_none_or(|old| new.is_some_and(|new| new <= old))
}

/// Whether every value that passes `tight` passes `wide`.
fn implies(tight: &Constraint, wide: &Constraint) -> bool {
    fn within<T>(
        new: &Option<Vec<T>>,
        old: &Option<Vec<T>>,
        fits: impl Fn(&T, &T) -> bool,
    ) -> bool {
        old.as_ref().is_none_or(|old| {
            new.as_ref()
                .is_some_and(|new| new.iter().all(|each| old.iter().any(|other| fits(each, other))))
        })
    }
    let number =
        |number: &Option<serde_json::Number>| number.as_ref().and_then(|number| number.as_f64());
    let same = |new, old: serde_json::Value| old.is_null() || new == old;
    let by_value = tight
        .one_of
        .as_ref()
        .map(|values| values.iter().all(|value| wide.check(Found::Value(value)).is_ok()));
    let by_parts = || {
        wide.one_of.is_none()
            && at_most(number(&tight.max), number(&wide.max))
            && at_most(number(&tight.min).map(|min| -min), number(&wide.min).map(|min| -min))
            && at_most(tight.max_len, wide.max_len)
            && within(&tight.under, &wide.under, |new, old| {
                if wide.except.is_some() { new == old } else { Path::new(new).starts_with(old) }
            })
            && match (&tight.except, &wide.except) {
                (Some(new), Some(old)) => new.includes(old),
                (None, Some(old)) => Vec::from(old.clone()).is_empty(),
                (_, None) => true,
            }
            && within(&tight.url, &wide.url, |new, old| {
                new == old || old.as_str().ends_with('/') && new.as_str().starts_with(old.as_str())
            })
            && within(&tight.prefix, &wide.prefix, |new, old| {
                let alone = Constraint { prefix: Some(vec![old.clone()]), ..Constraint::default() };
                alone.check(Found::Value(&format!("{new}name").into())).is_ok()
            })
            && within(&tight.domain, &wide.domain, PartialEq::eq)
            && within(&tight.host, &wide.host, PartialEq::eq)
            && same(json!(tight.pattern), json!(wide.pattern))
            && same(json!(tight.keys), json!(wide.keys))
    };
    json!(tight) == json!(wide)
        || (wide.optional || !tight.optional)
            && at_most(tight.max_total, wide.max_total)
            && (by_value == Some(true) || by_parts())
}
