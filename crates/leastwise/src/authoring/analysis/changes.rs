//! The authority that one policy has and another hadn't. What can't be shown to be no wider counts.

use std::path::Path;
use std::time::Duration;

use leastwise_core::policy::sandbox::{Access, Mount, Sandbox, USUAL_TIMEOUT};
use leastwise_core::policy::{Effect, Policy, Role, Server, Tool, ValueKind};
use leastwise_engine::base::disk::LocalDisk;
use serde::Serialize;
use serde_json::json;

use super::cover::widened;
use super::graph::Graph;

#[derive(Serialize)]
pub struct Addition {
    /// The table that it is in, such as `roles.lead`.
    pub at: String,
    pub what: String,
}

pub fn added(old: &Policy, new: &Policy) -> Vec<Addition> {
    let (before, after, mut all) = (Graph::beside(old, new), Graph::beside(new, old), Vec::new());
    let mut note = |at: String, found: Vec<String>| {
        all.extend(found.into_iter().map(|what| Addition { at: at.clone(), what }))
    };
    let params = [old.sample_params(), new.sample_params()];
    for (_, node, role) in after.roles() {
        let was = old.roles.get(node.name);
        let mut found = of_settings(was, role);
        let own = Vec::from_iter(was.into_iter().flat_map(|was| &was.own));
        let uses = widened(&after, &own, &Vec::from_iter(&role.own), role, true);
        let reach = Vec::from_iter(was.into_iter().flat_map(|was| old.reach_of(was)));
        let unbarred = |tool: &String| was.is_some_and(|was| was.denies(tool));
        let mut causes = widened(&after, &reach, &Vec::from_iter(new.reach_of(role)), role, false);
        causes.extend(
            after
                .names(&node.reach)
                .into_iter()
                .map(String::from)
                .filter(unbarred)
                .map(|tool| (tool, "")),
        );
        causes.retain(|(tool, _)| uses.iter().all(|(other, _)| other != tool));
        found.extend(uses.iter().map(|(tool, how)| format!("may use {tool}{how}")));
        found.extend(causes.iter().map(|(tool, how)| format!("may cause {tool}{how}")));
        let taints = |policy: &Policy, params| {
            policy
                .sandbox(node.name, params, &LocalDisk)
                .is_ok_and(|(settings, _)| settings.taints(&policy.credentials))
        };
        let has_mounts = role.own.iter().any(|written| written.name.starts_with("sandbox:"));
        found.extend(
            (has_mounts && taints(old, &params[0]) && !taints(new, &params[1]))
                .then(|| "now trusts its mounts and egress".into()),
        );
        let lifted = was.into_iter().flat_map(|was| &was.deny).filter(|entry| !role.denies(entry));
        found.extend(lifted.map(|entry| format!("no longer denies {entry}")));
        if let (Ok((then, ran)), Ok((now, runs))) = (
            old.sandbox(node.name, &params[0], &LocalDisk),
            new.sandbox(node.name, &params[1], &LocalDisk),
        ) {
            found.extend(of_sandbox(&then, &now));
            found.extend(when([(runs.is_some() && runs != ran, "runs another `command`")]));
        }
        found.sort();
        found.dedup();
        note(format!("roles.{}", node.name), found);
    }
    for name in after.names(&after.all()) {
        if let Some((was, is)) = before.tool(name).zip(after.tool(name)) {
            note(name.into(), of_tool(was, is));
        }
    }
    for (name, server) in &new.servers {
        let shape = |server: &Server| format!("{:?}", (&server.endpoint, &server.roots));
        let differs = old.servers.get(name).is_some_and(|was| shape(was) != shape(server));
        let is_lost = |flag: fn(&ValueKind) -> bool| {
            let mut kinds = old.servers.get(name).into_iter().flat_map(|was| &was.kinds);
            kinds.any(|(kind, was)| flag(was) && !server.kinds.get(kind).is_some_and(flag))
        };
        let is_placed_anew = old.servers.get(name).is_some_and(|was| {
            let places = |server: &Server| {
                let kinds = server.kinds.iter().filter(|(_, kind)| !kind.within.is_empty());
                json!(Vec::from_iter(kinds.map(|(name, kind)| (name, &kind.within))))
            };
            places(was) != places(server)
        });
        note(
            format!("servers.{name}"),
            when([
                (differs, "is reached, started or confined in another way"),
                (
                    is_lost(|kind| kind.opaque),
                    "has a kind of value that the user's request can now vouch for (`prose`)",
                ),
                (
                    is_lost(|kind| kind.stored),
                    "has a kind of value whose writers are no longer tracked (`stored`)",
                ),
                (is_placed_anew, "has a kind of value with another `within`"),
            ]),
        );
    }
    for (name, task) in &new.tasks {
        let shape = |task: &leastwise_core::policy::Task| {
            json!([task.inputs.json(), task.reply.as_ref().map(|reply| reply.json())])
        };
        note(
            format!("tasks.{name}"),
            when([(
                old.tasks.get(name).is_some_and(|was| shape(was) != shape(task)),
                "has another schema",
            )]),
        );
    }
    note(
        "approvals".into(),
        when([
            (
                new.approvals.prompt && !old.approvals.prompt,
                "can be given by the client's own prompt",
            ),
            (new.approvals.remember_for > old.approvals.remember_for, "are remembered for longer"),
        ]),
    );
    for (name, credential) in &new.credentials {
        let shape = |each: &leastwise_core::policy::Credential| {
            format!("{:?}", (&each.secret, &each.header, &each.ca, &each.revoke))
        };
        note(
            format!("credentials.{name}"),
            when([(
                old.credentials.get(name).is_some_and(|was| shape(was) != shape(credential)),
                "has another secret, or another way to send or revoke it",
            )]),
        );
    }
    let spares =
        old.alerts.revoke.iter().any(|(kind, scope)| new.alerts.revoke.get(kind) != Some(scope));
    note("alerts".into(), when([(spares, "no longer revoke the same agents or runs (`revoke`)")]));
    note(
        "screen".into(),
        when([(
            new.screen != old.screen && new.screen == Default::default(),
            "no longer defuses suspicious text, and only flags it",
        )]),
    );
    all
}

fn of_sandbox(was: &Sandbox, is: &Sandbox) -> Vec<String> {
    let sizes = |each: &Sandbox| {
        let millis = |time: Option<Duration>| time.map_or(u64::MAX, |time| time.as_millis() as u64);
        let times = [each.cpu, each.timeout, each.timeout.or(Some(USUAL_TIMEOUT))].map(millis);
        let others =
            [each.memory, each.disk, each.output, each.processes, each.subprocesses.into()];
        others.into_iter().chain(times)
    };
    let writes = |each: &Sandbox, path: &str| {
        let around = each.mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.path));
        around.max_by_key(|mount| mount.path.len()).is_some_and(|it| it.access == Access::Write)
    };
    // An exception holds in every mount of its table, so one that is dropped can widen another.
    let is_lifted = |old: &Mount| {
        let overlaps = |new: &Mount| {
            Path::new(&new.path).starts_with(&old.path)
                || Path::new(&old.path).starts_with(&new.path)
        };
        old.except.as_ref().is_some_and(|globs| {
            let keeps = |new: &Mount| {
                new.path == old.path && new.except.as_ref().is_some_and(|it| it.includes(globs))
            };
            is.mounts.iter().any(overlaps) && !is.mounts.iter().any(keeps)
        })
    };
    when([
        (was.mounts.iter().any(is_lifted), "may see files that a mount's `except` used to hide"),
        (
            was.mounts.iter().any(|mount| writes(is, &mount.path) && !writes(was, &mount.path)),
            "may write where a mount kept it from writing",
        ),
        (
            was.refusals().any(|concern| is.refusals().all(|other| other != concern)),
            "may run code that its sandbox's `review` used to refuse",
        ),
        (
            sizes(is).zip(sizes(was)).any(|(now, then)| now > then),
            "has higher limits in its sandbox",
        ),
    ])
}

fn when<const N: usize>(checks: [(bool, &str); N]) -> Vec<String> {
    checks.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what.into()).collect()
}

fn of_settings(was: Option<&Role>, role: &Role) -> Vec<String> {
    let edges = |role: &Role| -> Vec<String> {
        let spawns = role.spawns.keys().map(|to| format!("may spawn {to}"));
        let requests = role.requests.iter().flat_map(|(to, (tasks, _))| {
            tasks.iter().map(move |task| format!("may ask {to} to {task}"))
        });
        spawns
            .chain(requests)
            .chain(role.notes.keys().map(|to| format!("may send notes to {to}")))
            .chain(role.reports.keys().map(|to| format!("may send reports to {to}")))
            .collect()
    };
    let (before, mut found) = (was.map(edges).unwrap_or_default(), edges(role));
    found.retain(|edge| !before.contains(edge));
    let trust = if role.entry == Some(true) { "trusted" } else { "untrusted" };
    found.extend(
        (role.entry > was.and_then(|was| was.entry))
            .then(|| format!("is an entry, with a request that is {trust}")),
    );
    found.extend(was.into_iter().flat_map(|was| {
        when([
            (
                role.level > was.level || role.max_grant > was.max_grant,
                "has a higher `level` or `max_grant`",
            ),
            (role.min_sender < was.min_sender, "has a lower `min_sender`"),
            (
                [false, true].into_iter().any(|it| role.life(it) > was.life(it)),
                "lives longer (`ttl`)",
            ),
            (
                role.service.is_some() && role.service != was.service,
                "is a service, or one with another key",
            ),
            (
                role.max_children > was.max_children || role.max_depth > was.max_depth,
                "may spawn more or deeper",
            ),
            (
                role.max_concurrent > was.max_concurrent
                    || was.max_rate.is_some_and(|then| role.max_rate.is_none_or(|now| now > then)),
                "may act faster, or do more at once",
            ),
            (
                was.has_command() && !role.has_command(),
                "is no longer isolated: it has lost its `command`",
            ),
        ])
    }));
    found
}

fn of_tool(was: &Tool, is: &Tool) -> Vec<String> {
    let weight = |tool: &Tool| tool.effect.unwrap_or(Effect::Critical) as u8;
    let guards =
        |tool: &Tool| format!("{:?}", (&tool.requires, &tool.contains, &tool.follows, tool.moves));
    let loses = |old: &[_], new: &[_]| old.iter().any(|each| !new.contains(each));
    when([
        (weight(is) < weight(was), "counts as a milder effect"),
        (is.trusted && !was.trusted, "has trusted results"),
        (is.extra_arguments && !was.extra_arguments, "takes extra arguments"),
        (was.is_more_private_than(is), "no longer marks its reader private"),
        (was.is_outward() && !is.is_outward(), "is no longer outward"),
        (
            loses(&was.targets, &is.targets) || loses(&was.kinds, &is.kinds),
            "has lost a target or a kind (`targets`, `kinds`)",
        ),
        (
            is.vouches
                .iter()
                .any(|field| !format!("{:?}", was.vouches).contains(&format!("{field:?}"))),
            "vouches for more values with its results (`vouches`)",
        ),
        (
            is.arguments().iter().any(|name| !was.arguments().contains(name))
                || is.content.iter().any(|each| !was.content.contains(each))
                || was.schema_json() != is.schema_json(),
            "takes other arguments",
        ),
        (is.fetches && !was.fetches, "now fetches, so a whole site can be vouched for"),
        // Without it, a git tool is no longer kept from a branch that exists.
        (is.makes != was.makes && (is.makes.is_some() || is.git.is_some()), "has another `makes`"),
        (
            guards(was) != guards(is) && was.effect.is_some(),
            "has another `requires`, `contains`, `follows` or `moves` in its profile",
        ),
    ])
}
