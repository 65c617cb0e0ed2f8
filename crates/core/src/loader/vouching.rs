//! Reading a rule's `vouch` and `own`, and refusing what could never vouch.

use std::collections::{BTreeMap, BTreeSet};

use super::node::Node;
use crate::policy::rule::{Rule, Tainted, VouchSource};
use crate::policy::{Problem, Role, Server, Tool};
use crate::text::{quote, suggest};

/// Each is looked up for each value of a call, and an agent can write a `narrow`.
const MAX_SOURCES: usize = 16;

pub(super) fn sources(rule: &Node) -> Result<BTreeSet<VouchSource>, Problem> {
    let source = |item: &Node| match item.str()? {
        "inward" => Ok(VouchSource::Inward),
        "made" => Ok(VouchSource::Made),
        "cited" => Ok(VouchSource::Cited),
        "site" => Ok(VouchSource::Site),
        other => {
            other.strip_prefix("role:").map(|it| VouchSource::Role(it.into())).ok_or_else(|| {
                let help = suggest(other, ["cited", "inward", "made", "site", "role:NAME"]);
                item.problem(format!("{} is not a source that `vouch` takes", quote(other)), help)
            })
        }
    };
    let sources = rule.read("vouch", |list| list.one_or_more(source))?.unwrap_or_default();
    if sources.len() > MAX_SOURCES {
        let message = format!("`vouch` lists at most {MAX_SOURCES} sources");
        return Err(rule.problem(message, "name fewer roles"));
    }
    Ok(sources.into_iter().collect())
}

/// `tools` are those of the rule's that the server's profile describes.
pub(super) fn check(
    rule: &Rule,
    node: &Node,
    server: &Server,
    tools: &[&Tool],
) -> Result<(), Problem> {
    let Some(written) = node.get("vouch").or(node.get("own")) else { return Ok(()) };
    if rule.tainted.is_some_and(|tainted| tainted != Tainted::Vouched) {
        let message =
            "`vouch` and `own` do nothing with this `tainted`: only \"vouched\" uses them";
        return Err(written.problem(message, "remove `tainted`, or set it to \"vouched\""));
    }
    for source in &rule.vouch {
        let (name, lack, help) = match source {
            VouchSource::Site if !tools.iter().any(|it| it.fetches) => {
                ("site", "no tool of this rule fetches", "give one `fetches = true` in its profile")
            }
            VouchSource::Made if !server.tools.values().any(|it| it.makes.is_some()) => {
                ("made", "no tool of this server makes anything", "give one `makes` in its profile")
            }
            VouchSource::Inward if !tools.iter().any(|it| it.is_inward() && !it.is_read()) => (
                "inward",
                "no tool of this rule is an inward write (one that nobody else sees)",
                "give one `outward = false` in its profile",
            ),
            _ => continue,
        };
        return Err(written.problem(format!("{lack}, so `{name}` can never vouch"), help));
    }
    let known = BTreeSet::from_iter(tools.iter().flat_map(|it| &it.targets).map(|(_, kind)| kind));
    for ((kind, constraint), (_, item)) in rule.own.iter().zip(node.entries_at("own")?) {
        if !known.contains(kind) {
            let message = format!("no tool of this rule has a target of the kind {}", quote(kind));
            return Err(item.problem(message, suggest(kind, &known)));
        }
        if !constraint.vouches() || constraint.under.is_some() && kind != "path" {
            let help = "use a value, `one_of`, `prefix`, `url`, `domain`, `host`, or for a `path` \
                        `under`";
            return Err(item.problem(
                "`own` must name the values that are the user's own, and this constraint doesn't",
                help,
            ));
        }
    }
    Ok(())
}

/// The sources that any rule turns on.
pub(super) fn in_use(roles: &BTreeMap<String, Role>) -> Result<BTreeSet<VouchSource>, Problem> {
    let mut all = BTreeSet::new();
    for written in roles.values().flat_map(|role| role.own.iter().chain(&role.delegates)) {
        for source in &written.rule.vouch {
            if let VouchSource::Role(name) = source
                && !roles.contains_key(name)
            {
                let message = format!("there is no role {}", quote(name));
                return Err(written.location.problem(message, suggest(name, roles.keys())));
            }
            all.insert(source.clone());
        }
    }
    Ok(all)
}
