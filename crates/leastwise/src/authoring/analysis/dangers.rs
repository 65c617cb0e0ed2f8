//! Where a policy meets this machine's files: code that agents could plant, and excepted files that
//! they could see by another way.

mod mounts;
pub mod repositories;

use std::collections::BTreeSet;
use std::path::Path;

use leastwise_core::constraint::Constraint;
use leastwise_core::constraint::selector::Found;
use leastwise_core::policy::rule::{Tainted, VouchSource, server_of};
use leastwise_core::policy::sandbox::{Access, Sandbox, UNCONFINED, WIDEN};
use leastwise_core::policy::{Location, Policy, Role, Tool, WrittenRule};
use leastwise_core::programs::{Load, join};
use leastwise_core::text::printable;
use leastwise_core::trust::runnable;
use leastwise_engine::base::disk::LocalDisk;

use super::findings::Finding;
use super::graph::Graph;

/// How many paths one finding lists.
const MAX_LISTED: usize = 5;

/// One tool, as one rule gives it to a role.
struct Use<'a> {
    written: &'a WrittenRule,
    name: &'a str,
    tool: &'a Tool,
}

/// One role, and what is found about it.
struct Inspection<'a> {
    policy: &'a Policy,
    role: &'a str,
    place: &'a Location,
    uses: Vec<Use<'a>>,
    sandbox: Sandbox,
    found: Vec<Finding>,
}

/// A finding, but for its role.
struct Danger<'a> {
    kind: &'static str,
    subject: &'a str,
    place: &'a Location,
    tools: Vec<&'a str>,
    message: String,
    path: Vec<String>,
    fix: String,
    guarded: bool,
}

pub fn all(graph: &Graph) -> Vec<Finding> {
    let (policy, params) = (graph.policy, graph.policy.sample_params());
    let everyone: Vec<_> = graph.roles().flat_map(|(_, _, role)| uses(graph, role)).collect();
    let mut found = Vec::new();
    for (_, node, role) in graph.roles() {
        let sandbox = policy.sandbox(node.name, &params, &LocalDisk);
        let mut inspection = Inspection {
            policy,
            role: node.name,
            place: &role.location,
            uses: uses(graph, role),
            sandbox: sandbox.map(|(settings, _)| settings).unwrap_or_default(),
            found: Vec::new(),
        };
        inspection.loaded_code();
        inspection.runnable_files();
        inspection.unbounded_writes();
        inspection.fetching_prompts();
        inspection.unasked_commands();
        inspection.repositories();
        inspection.mounts(&everyone);
        found.extend(inspection.found);
    }
    found
}

fn uses<'a>(graph: &'a Graph, role: &'a Role) -> Vec<Use<'a>> {
    let tools = |written: &'a WrittenRule| {
        let names = graph.names(&graph.named_by([written])).into_iter();
        names.filter_map(move |name| Some(Use { written, name, tool: graph.tool(name)? }))
    };
    role.own.iter().flat_map(tools).collect()
}

impl<'a> Use<'a> {
    fn on_paths(&self) -> Vec<&'a Constraint> {
        let placed = self.written.rule.placed(self.tool).into_iter();
        let on_paths =
            placed.filter(|it| self.tool.of_kind("path").any(|path| path == it.selector));
        on_paths.map(|placed| placed.constraint).collect()
    }

    /// The folders in which a tainted agent's ordinary writes go ahead.
    fn roots(&self) -> BTreeSet<&'a str> {
        let own = self.written.rule.own.iter().filter(|(kind, _)| kind == "path");
        let constraints = self.on_paths().into_iter().chain(own.map(|(_, each)| each));
        let roots = constraints.flat_map(|each| each.under.iter().flatten()).map(String::as_str);
        roots.chain(self.is_unbounded().then_some("/")).collect()
    }

    /// Whether `inward` vouches for a path that no constraint holds to a place.
    fn is_unbounded(&self) -> bool {
        let (rule, placed) = (&self.written.rule, self.written.rule.placed(self.tool));
        let mut paths = self.tool.targets.iter().filter(|(_, kind)| kind == "path");
        let is_bound =
            |path| placed.iter().any(|it| it.selector == path && it.constraint.vouches());
        rule.vouch.contains(&VouchSource::Inward)
            && !rule.ask
            && self.tool.is_inward()
            && !self.tool.is_read()
            && paths.any(|(path, _)| !is_bound(path))
    }

    fn permits(&self, path: &str) -> bool {
        self.on_paths().iter().all(|each| each.check(Found::Value(&path.into())).is_ok())
    }

    fn writes_files(&self) -> bool {
        let has_path = self.tool.targets.iter().any(|(_, kind)| kind == "path");
        has_path && !self.tool.is_read() && self.tool.git.is_none()
    }

    /// Whether a tainted agent's call goes ahead unasked, whatever it runs or writes.
    fn is_free(&self) -> bool {
        !self.written.rule.ask && self.written.rule.tainted == Some(Tainted::Allow)
    }
}

impl Inspection<'_> {
    fn finding(&self, danger: Danger) -> Finding {
        let Danger { kind, subject, place, tools, message, path, fix, guarded } = danger;
        Finding {
            id: format!("{kind}:{}:{subject}", self.role),
            kind,
            role: self.role.into(),
            tools: BTreeSet::from_iter(tools).into_iter().map(String::from).collect(),
            message,
            path,
            place: place.to_string(),
            fix,
            guarded,
        }
    }

    fn loaded_code(&mut self) {
        let role = self.role;
        for (name, loads) in &self.policy.startup(&LocalDisk).loads {
            let writers = self.uses.iter().filter(|it| it.writes_files());
            let (mut tools, mut places) = (Vec::new(), BTreeSet::new());
            for load in loads {
                for writer in writers.clone() {
                    let reaches = |root: &&str| reaches(load, root, |it| writer.permits(it));
                    if writer.roots().iter().any(reaches) {
                        tools.push(writer.name);
                        places.insert(describe(load));
                    }
                }
                let mut mounts = self.sandbox.mounts.iter().filter(|it| it.access == Access::Write);
                if mounts.any(|it| {
                    reaches(load, &it.path, |path| mounts::can_write(&self.sandbox, path))
                }) {
                    places.insert(describe(load));
                }
            }
            if places.is_empty() {
                continue;
            }
            let place = self.policy.servers.get(name).map(|server| &server.location);
            let place = place.or(self.policy.credentials.get(name).map(|it| &it.location));
            self.found.push(
                self.finding(Danger {
                    kind: "loads_writable",
                    subject: name,
                    place: place.unwrap_or(self.place),
                    tools,
                    message: format!("starting {name} loads code from where {role} may write"),
                    path: vec![
                        format!("{role} writes {}", listed(places)),
                        format!("that code runs when {name} next starts"),
                    ],
                    fix: "give the server a `cwd` that no agent writes in or above, and keep its \
                    program and scripts out of those folders too"
                        .into(),
                    guarded: false,
                }),
            );
        }
    }

    fn runnable_files(&mut self) {
        let role = self.role;
        for server in self.policy.servers.keys() {
            let writers =
                self.uses.iter().filter(|it| it.writes_files() && server_of(it.name) == server);
            // Where the operator names each file, none is written by surprise.
            let writers = writers.filter(|it| {
                let named = it.on_paths().iter().any(|each| each.names_values());
                !it.written.rule.ask && it.written.rule.tainted <= Some(Tainted::Vouched) && !named
            });
            let (free, wary): (Vec<_>, Vec<_>) = writers.partition(|it| it.is_free());
            let (guarded, writers) = if free.is_empty() { (true, wary) } else { (false, free) };
            let Some(first) = writers.first() else { continue };
            let roots: BTreeSet<_> = writers.iter().flat_map(|it| it.roots()).collect();
            if guarded && roots.is_empty() {
                continue;
            }
            let mut places = BTreeSet::new();
            for root in roots {
                let permits = |path: &str| writers.iter().any(|it| it.permits(path));
                let loads = self.pointed_at(root).into_iter();
                let loads = loads.filter(|it| !runnable::is_named(it.path(), root));
                places
                    .extend(loads.filter(|it| reaches(it, root, permits)).map(|it| describe(&it)));
            }
            let mut path = vec![format!("{role} writes a hidden file, or CI or agent settings")];
            if let Some(step) = path.first_mut().filter(|_| !places.is_empty()) {
                *step += &format!(", or {}", listed(places));
            }
            path.push(
                if guarded {
                    "the call asks if the agent has read untrusted text"
                } else {
                    "git, CI or an editor runs that file"
                }
                .into(),
            );
            let how = if guarded { "if a person agrees" } else { "with no approval" };
            self.found.push(
                self.finding(Danger {
                    kind: "runnable_write",
                    subject: server,
                    place: &first.written.location,
                    tools: writers.iter().map(|it| it.name).collect(),
                    message: format!(
                        "through {server}, {role} can write files that make things run, \
                    {how}"
                    ),
                    path,
                    fix: "remove `tainted` from this rule; if the rule limits paths with `under`, \
                    ordinary files there still need no approval"
                        .into(),
                    guarded,
                }),
            );
        }
    }

    fn unbounded_writes(&mut self) {
        let role = self.role;
        for server in self.policy.servers.keys() {
            let writers = self.uses.iter().filter(|it| server_of(it.name) == server);
            let writers = Vec::from_iter(writers.filter(|it| it.is_unbounded()));
            let Some(first) = writers.first() else { continue };
            self.found.push(self.finding(Danger {
                kind: "inward_anywhere",
                subject: server,
                place: &first.written.location,
                tools: writers.iter().map(|it| it.name).collect(),
                message: format!(
                    "{role} can change any ordinary file that {server} reaches, with no approval"
                ),
                path: vec![format!("{role} calls {} on a path of its choice", first.name)],
                fix: "replace vouch = \"inward\" with where.path.under = \"FOLDER\"; ordinary \
                    files in that folder still need no approval".into(),
                guarded: false,
            }));
        }
    }

    /// Under `allow`, even a critical right is free to an agent that is not yet tainted.
    fn unasked_commands(&mut self) {
        for Use { written, name, .. } in self.uses.iter().filter(|it| !it.written.rule.ask) {
            let gain = match *name {
                UNCONFINED => "run a command outside the sandbox",
                WIDEN => "give a command more hosts, paths and the user's logins",
                _ => continue,
            };
            let role = self.role;
            let when = match written.rule.tainted {
                Some(Tainted::Allow) => "whatever it has read",
                _ => "until it has read untrusted text",
            };
            self.found.push(self.finding(Danger {
                kind: "unasked_command",
                subject: name.trim_start_matches("sandbox:"),
                place: &written.location,
                tools: vec![name],
                message: format!("{role} can {gain} with no approval"),
                path: vec![format!("{role} uses {name} unasked, {when}")],
                fix: "move this rule from `allow` to `ask`".into(),
                guarded: false,
            }));
        }
    }

    /// All that git and the policy's commands point at, as seen from a folder.
    fn pointed_at(&self, root: &str) -> Vec<Load> {
        let by_git = runnable::pointed_at(root, root, self.policy, &LocalDisk);
        let by_commands = self.policy.startup(&LocalDisk).loads.values().flatten().cloned();
        by_commands.chain(by_git.unwrap_or_else(|| vec![Load::Tree(root.into())])).collect()
    }

    /// The fetch server has a prompt that fetches too, and a prompt is judged as a read.
    fn fetching_prompts(&mut self) {
        for Use { written, name, .. } in &self.uses {
            let Some(server) = name.strip_suffix(":prompts") else { continue };
            let fetch = self.policy.servers.get(server).and_then(|it| it.tools.get("fetch"));
            let rule = &written.rule;
            let is_free = !rule.ask && rule.tainted <= Some(Tainted::Allow) && rule.args.is_empty();
            if is_free && fetch.is_some_and(|tool| tool.has_kind("url")) {
                self.found.push(self.finding(Danger {
                    kind: "prompt_fetches",
                    subject: server,
                    place: &written.location,
                    tools: vec![name],
                    message: format!("{name} can fetch any URL with no approval"),
                    path: vec![format!(
                        "{} gets the prompt `fetch`, with data in its URL",
                        self.role
                    )],
                    fix: "remove this rule, or move it to `ask`".into(),
                    guarded: false,
                }));
            }
        }
    }
}

/// Whether some file that is loaded lies beneath `root`, and may be written.
fn reaches(load: &Load, root: &str, may_write: impl Fn(&str) -> bool) -> bool {
    let inner = if Path::new(root).starts_with(load.path()) { root } else { load.path() };
    [inner.into(), join(inner, "module.py")].iter().any(|path| {
        Path::new(path).starts_with(root) && load.covers(path, false, &LocalDisk) && may_write(path)
    })
}

fn describe(load: &Load) -> String {
    match load {
        Load::File(path) | Load::Tree(path) => path.clone(),
        Load::Programs(folder) => format!("a program in {folder}"),
        Load::Beside(folder) | Load::Sources(folder) => format!("a source file in {folder}"),
        Load::Modules(folder, _) => format!("a Python module in {folder}"),
    }
}

/// The first few of these names, which an agent may have chosen.
fn listed(names: BTreeSet<String>) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_LISTED).map(|name| printable(name)));
    match names.len().saturating_sub(MAX_LISTED) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
