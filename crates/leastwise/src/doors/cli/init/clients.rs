//! `init --client`: guarding a coding client whole.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use clap::ValueEnum;
use futures::future::join_all;
use leastwise_core::policy::Policy;
use leastwise_core::text::quote;
use leastwise_engine::base::disk;
use leastwise_engine::base::state::State;

use super::super::{Locations, doctor, say};
use super::{Init, SortedServers, program, sort_by_policy};
use crate::Error;
use crate::authoring::analysis::load_as;
use crate::authoring::init::client::working_folder;
use crate::authoring::init::draft::Draft;
use crate::authoring::init::hooks::installed::{Installed, Plan};
use crate::authoring::init::hooks::policy::{self, ClientRules};
use crate::authoring::init::hooks::{Guard, Installer, Site, installer};
use crate::authoring::init::preset::ASSISTANT;
use crate::authoring::init::server::{self, Server};
use crate::authoring::init::survey::survey;
use crate::authoring::init::wrap::{self, Backups};
use crate::authoring::init::{self, document, own_program, report, workdir};
use crate::doors::hooks::{Address, ClientName};

/// One run of `init --client`.
struct Setup<'a> {
    locations: &'a Locations,
    /// The policy's whole path.
    file: String,
    site: Site<'a>,
    installed: &'a Installed,
    client: ClientName,
    installer: &'static dyn Installer,
}

/// The policy as it is to be.
struct NewPolicy {
    text: String,
    servers: SortedServers,
    /// A line for each server that is new in it.
    summary: Vec<String>,
}

impl Init {
    pub(super) async fn set_up_client(
        &self,
        locations: &Locations,
        client: ClientName,
    ) -> Result<(), Error> {
        let state = locations.folder()?;
        let installed = &Installed::load(&state)?;
        let (site, file) = (Site::new(working_folder()?, installed)?, &locations.policy);
        let (file, installer) = (disk::resolve(file)?, installer(client.name())?);
        let setup = Setup { locations, file, site, installed, client, installer };
        setup.check(self.force)?;
        let exists = locations.policy.exists();
        let old = exists.then(|| document::read(&locations.policy)).transpose()?;
        let new = match old.as_ref().filter(|_| !self.force) {
            Some(old) => setup.extend(old)?,
            None => setup.draft(old.as_deref()).await?,
        };
        // Before anything is written, since a client's file may be unfit.
        let plan = self.wrap.then(|| setup.plan(&new.servers)).transpose()?;
        if self.wrap && !State::exists(&state) {
            State::create(state, locations.store.as_deref(), None)?;
        }
        setup.save(old.as_deref(), &new, self.force)?;
        let Some(plan) = plan else {
            say("")?;
            say("Nothing is guarded yet. Read the policy, then run:")?;
            return say(format!("  {} init --wrap --client {}", program(locations), client.name()));
        };
        setup.install(&plan, &new.servers)?;
        setup.report(new.servers).await
    }
}

impl Setup<'_> {
    fn check(&self, force: bool) -> Result<(), Error> {
        self.site.find(self.installer)?;
        if self.site.home.canonicalize().is_ok_and(|home| home.starts_with(&self.site.project)) {
            return Err(Error::setup(
                "run this in a project's folder: here the agent could write your whole home folder",
            ));
        }
        if let Some(wrapped) = Backups::in_state(&self.locations.folder()?).wrappings()?.first() {
            let help = "this file's servers are wrapped with this policy already; first run \
                `leastwise init --undo`";
            return Err(Error::file(&wrapped.config, help));
        }
        for (name, other) in &self.installed.clients {
            let help = match other.project != self.site.project {
                true => format!(
                    "this policy guards {}; run this command there",
                    other.project.display()
                ),
                false if force && name != self.client.name() => format!(
                    "{name} uses this policy too, and --force would drop its rules; first run \
                     `leastwise init --undo --client {name}`"
                ),
                false => continue,
            };
            return Err(Error::file(&self.locations.policy, help));
        }
        Ok(())
    }

    fn base(&self) -> &Path {
        Path::new(&self.file).parent().unwrap_or(Path::new("/"))
    }

    fn load(&self, text: &str) -> Result<Policy, Error> {
        load_as(&self.locations.policy.to_string_lossy(), &self.file, text)
    }

    /// The client's servers that a policy can have, and the rest.
    fn servers(&self) -> Result<(Vec<Server>, SortedServers), Error> {
        let found = self.installer.servers(&self.site)?;
        let (mut servers, left) =
            server::translate(&found.entries, &self.site.project, &found.restrictions);
        for server in &mut servers {
            if ClientName::value_variants().iter().any(|it| it.server() == server.name) {
                server.name += "-server";
            }
        }
        let gaps = servers.iter().flat_map(|it| found.restrictions.lapsing_hooks(&it.title));
        let gaps = gaps.collect();
        let moved = self.installed.clients.get(self.client.name()).map(|it| it.taken.clone());
        let moved = moved.unwrap_or_default();
        Ok((servers, SortedServers { left, moved, gaps, guarded: Vec::new() }))
    }

    async fn draft(&self, old: Option<&str>) -> Result<NewPolicy, Error> {
        let (mut servers, mut sorted) = self.servers()?;
        if let Some(old) = old.and_then(|text| self.load(text).ok()) {
            for server in &mut servers {
                server.start.was_at_root = workdir::is_at_root(&old, &server.name);
            }
        }
        if !servers.is_empty() {
            say(format!("Asking the MCP servers of {} for their tools.", self.installer.title()))?;
        }
        let mut surveyed = Vec::new();
        for outcome in join_all(servers.into_iter().map(survey)).await {
            match outcome {
                Ok(each) => surveyed.push(each),
                Err(left) => sorted.left.push(left),
            }
        }
        // The client's own tools count as one server.
        sorted.check(surveyed.len() + 1)?;
        let draft = Draft::new(&surveyed, &self.site.project, self.base(), None);
        let rules = ClientRules::new(self.installer, self.client.server(), &draft)?;
        let mut text = policy::text(&draft, &rules);
        text += &init::accepted(&self.load(&text)?);
        let summary = report::servers(&draft, &super::program(self.locations));
        sorted.gaps.extend(report::gaps(&draft));
        sorted.gaps.extend(report::tracked_secret(&draft));
        sorted.guarded = surveyed.into_iter().map(|each| each.server).collect();
        Ok(NewPolicy { text, servers: sorted, summary })
    }

    /// A policy that exists is used as it is, once it has the client's tools.
    fn extend(&self, old: &str) -> Result<NewPolicy, Error> {
        let (shown, mut policy) = (&self.locations.policy, self.load(old)?);
        let has = |it: &ClientName| policy.servers.get(it.server()).is_some_and(|it| it.is_host());
        let has_role = policy.roles.get(ASSISTANT).is_some_and(|role| role.entry.is_some());
        let Some(model) = ClientName::value_variants().iter().find(|it| has(it) && has_role) else {
            let help = "this policy is not for a coding client's own tools; replace it with \
                --force, or name another file with --policy";
            return Err(Error::file(shown, help));
        };
        let mut text = old.to_owned();
        if !has(&self.client) {
            let draft = Draft::new(&[], &self.site.project, self.base(), None);
            let rules = ClientRules::new(self.installer, self.client.server(), &draft)?;
            text = policy::with_client(shown, old, &rules, model.server())?;
            policy = self.load(&text)?;
        }
        let (servers, mut sorted) = self.servers()?;
        sort_by_policy(&shown.to_string_lossy(), &policy, ASSISTANT, servers, &mut sorted);
        sorted.check(sorted.guarded.len() + 1)?;
        Ok(NewPolicy { text, servers: sorted, summary: Vec::new() })
    }

    fn plan(&self, servers: &SortedServers) -> Result<Plan, Error> {
        let (name, state) = (self.client.name(), self.locations.folder()?);
        let places =
            ["--policy", &self.file, "--state", &state.to_string_lossy()].map(String::from);
        let words =
            |first: &[&str]| first.iter().map(|it| it.to_string()).chain(places.clone()).collect();
        // The gateway starts all of the policy's servers, whichever client they came from.
        let mut env =
            BTreeMap::from_iter(self.installed.clients.values().flat_map(|it| it.env.clone()));
        env.extend(servers.guarded.iter().flat_map(|server| server.variables.clone()));
        let program = own_program()?.to_string_lossy().into_owned();
        let guard = Guard {
            shell_start: Address::new(&state, self.client, ASSISTANT, 0).shell_within(&program),
            program,
            hook_args: words(&["hook", name]),
            gateway_args: words(&["mcp", "--client", name, "--role", ASSISTANT]),
            env,
            taken: servers.guarded.iter().map(|server| server.title.clone()).collect(),
        };
        self.installed.install(&self.site, self.installer, &guard)
    }

    fn save(&self, old: Option<&str>, new: &NewPolicy, force: bool) -> Result<(), Error> {
        let (shown, file) = (&self.locations.policy, Path::new(&self.file));
        let Some(old) = old else {
            let saved = fs::create_dir_all(self.base()).and_then(|()| fs::write(file, &new.text));
            saved.map_err(|error| Error::file(shown, error))?;
            say(format!("Wrote {}. It is short: read it, and commit it.", shown.display()))?;
            return new.summary.iter().try_for_each(say);
        };
        if old == new.text {
            return say(format!("Using {} as it is.", shown.display()));
        }
        let copy = Backups::in_state(&self.locations.folder()?).keep(shown, old.as_bytes())?;
        wrap::rewrite(file, &new.text)?;
        say(format!("Kept the old policy as {}", copy.display()))?;
        say(match force {
            true => format!("Wrote {}.", shown.display()),
            false => {
                format!("Added the tools of {} to {}.", self.installer.title(), shown.display())
            }
        })?;
        new.summary.iter().try_for_each(say)
    }

    fn install(&self, plan: &Plan, servers: &SortedServers) -> Result<(), Error> {
        let (copies, title) = (plan.commit()?, self.installer.title());
        say(match plan.rewrites.is_empty() {
            true => format!("{title} has Leastwise's hooks and MCP server already."),
            false => {
                format!(
                    "Added Leastwise's hooks and MCP server to {title}, in files that git doesn't \
                     track:"
                )
            }
        })?;
        for each in &plan.rewrites {
            say(format!("  {}", short(&each.file, &self.site.project)))?;
        }
        for (file, copy) in copies {
            let file = short(&file, &self.site.project);
            say(format!("Kept a copy of the old {file}: {}", copy.display()))?;
        }
        let names = Vec::from_iter(servers.guarded.iter().map(|server| quote(&server.title)));
        match names.is_empty() {
            true => Ok(()),
            false => say(format!("{title} now reaches {} through Leastwise.", names.join(", "))),
        }
    }

    async fn report(&self, servers: SortedServers) -> Result<(), Error> {
        let (title, program) = (self.installer.title(), program(self.locations));
        let mut lines = report::sandbox(doctor::sandbox_fault().await);
        lines.extend(report::beside_hooks(&servers.guarded, &servers.left, servers.gaps));
        let obstacles = self.installer.obstacles(&self.site)?.into_iter();
        let obstacles =
            obstacles.map(|(why, fix)| format!("The hooks won't fire yet: {why}; {fix}."));
        let notes = Vec::from_iter(self.installer.notes(&self.site).into_iter().chain(obstacles));
        lines.extend(notes.first().map(|_| String::new()).into_iter().chain(notes));
        lines.extend([
            String::new(),
            format!("Start {title} in this folder, or restart it. Then:"),
            format!("  to see that the hooks fire: {program} doctor"),
            format!(
                "  to approve calls that {title} can't ask you about: {program} approve --watch"
            ),
            format!("  to go back: {program} init --undo"),
        ]);
        lines.iter().try_for_each(say)
    }
}

/// A policy for servers alone would block all of a client's own tools.
pub(super) fn check_none(locations: &Locations) -> Result<(), Error> {
    let Ok(state) = locations.folder() else { return Ok(()) };
    let Some((name, _)) = Installed::load(&state)?.clients.pop_first() else { return Ok(()) };
    let help = format!(
        "the hooks of {name} use this policy; add --client {name}, or give another --policy"
    );
    Err(Error::file(&locations.policy, help))
}

/// Takes out one client's hooks and gateway, or every client's. Says whether there were any.
pub(super) fn undo(locations: &Locations, only: Option<ClientName>) -> Result<bool, Error> {
    let installed = Installed::load(&locations.folder()?)?;
    let names = installed.clients.keys().map(String::as_str);
    let names = Vec::from_iter(names.filter(|name| only.is_none_or(|it| it.name() == *name)));
    if names.is_empty() {
        return Ok(false);
    }
    let (plan, here) = (installed.uninstall(&names)?, working_folder()?);
    let copies = plan.commit()?;
    for each in &plan.rewrites {
        let verb = if each.is_removal() { "Removed" } else { "Restored" };
        say(format!("{verb} {}", short(&each.file, &here)))?;
        for (_, copy) in copies.iter().filter(|(file, _)| *file == each.file) {
            say("  The file was edited after `init`. Those edits stay, except in Leastwise's \
                entries.")?;
            say(format!("  A copy from before this undo: {}", copy.display()))?;
        }
    }
    for name in names {
        say(format!("{} is no longer guarded here. Restart it.", installer(name)?.title()))?;
    }
    say(format!("{} and the record of past calls are kept.", locations.policy.display()))
        .map(|()| true)
}

/// A path from the project's folder, or from the home folder.
fn short(file: &Path, project: &Path) -> String {
    let in_home = dirs::home_dir().and_then(|home| file.strip_prefix(home).ok());
    match (file.strip_prefix(project), in_home) {
        (Ok(inside), _) => inside.display().to_string(),
        (_, Some(inside)) => format!("~/{}", inside.display()),
        _ => file.display().to_string(),
    }
}
