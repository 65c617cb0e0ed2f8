//! Whether each installed client's hooks really fire.

use std::process::Stdio;
use std::time::Duration;

use clap::ValueEnum;
use leastwise_core::policy::Policy;
use leastwise_core::text::printable;
use leastwise_engine::base::disk::{self, LocalDisk};
use leastwise_engine::base::state::State;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::super::{Locations, init};
use super::Diagnoses;
use crate::Error;
use crate::authoring::init::hooks::installed::{Client, Installed};
use crate::authoring::init::hooks::{Installer, Site, installer};
use crate::doors::hooks::ClientName;

/// Only so that a hook that hangs can't hold `doctor` too.
const PATIENCE: Duration = Duration::from_secs(60);
/// No first policy lets an agent write it, and it is only asked about.
const OUTSIDE: &str = "/leastwise-doctor/outside-the-project";

impl Diagnoses {
    pub(super) async fn clients(&mut self, locations: &Locations) -> Result<(), Error> {
        let Ok(state) = locations.folder() else { return Ok(()) };
        let installed = Installed::load(&state)?;
        if installed.clients.is_empty() {
            self.without_hooks(locations);
        }
        for (name, client) in &installed.clients {
            let (site, installer) =
                (Site::new(client.project.clone(), &installed)?, installer(name)?);
            let (name, title) = (installer.name(), installer.title());
            let again = format!("run `{} init --wrap --client {name}`", init::program(locations));
            let is_there = installed.check(name);
            if self
                .note(name, is_there, "its settings have Leastwise's hooks and MCP server", &again)
                .is_some()
            {
                for (why, fix) in installer.obstacles(&site)? {
                    self.note(name, Err::<(), _>(format!("the hooks can't fire: {why}")), "", &fix);
                }
            }
            let fix = format!("fix that error, or if Leastwise or the project has moved, {again}");
            let blocked = blocks(installer, &site, client).await;
            self.note(name, blocked, "its hook runs, and blocks a write outside the project", &fix);

            let seen = last_seen(locations.open()?, name).await;
            let works = format!("its last event in the record: {}", seen.as_deref().unwrap_or(""));
            let project = client.project.display();
            let start = format!("start {title} in {project}, send it a prompt, and run this again");
            let fix = Vec::from_iter([start].into_iter().chain(installer.notes(&site))).join("\n");
            self.note(name, seen, &works, &fix);
        }
        Ok(())
    }

    /// A policy comes with a clone, and hooks don't.
    fn without_hooks(&mut self, locations: &Locations) -> Option<()> {
        let policy = Policy::load("", &disk::resolve(&locations.policy).ok()?, &LocalDisk).ok()?;
        let has = |it: &&ClientName| policy.servers.get(it.server()).is_some_and(|it| it.is_host());
        let names = ClientName::value_variants().iter().filter(has).map(|it| it.name());
        let names = Vec::from_iter(names);
        let (first, program) = (names.first()?, init::program(locations));
        let cause = format!(
            "the policy is for {}, but `init` has installed no hooks here",
            names.join(" or ")
        );
        self.note("hooks", Err(cause), "", &format!("run `{program} init --wrap --client {first}`"))
    }
}

async fn last_seen(state: State, client: &str) -> Result<String, String> {
    let time = state.last_event_of(client).await.map_err(|refusal| refusal.reason)?;
    time.ok_or("the record has no event from this client yet".into())
}

/// Runs the installed command on a state of its own, so that the record holds only real events.
async fn blocks(installer: &dyn Installer, site: &Site<'_>, client: &Client) -> Result<(), String> {
    let (program, args) =
        client.hook.split_first().ok_or("no hook is installed for this client")?;
    let failed = |error: std::io::Error| format!("its hook doesn't run: {program}: {error}");
    let scratch = tempfile::tempdir().map_err(failed)?;
    let state = scratch.path().join("state");
    let mut hook = Command::new(program);
    hook.args(args.iter().take_while(|word| *word != "--state")).arg("--state").arg(&state);
    hook.current_dir(&client.project).env_remove("LEASTWISE_STORE").kill_on_drop(true);
    hook.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, event) =
        (hook.spawn().map_err(failed)?, installer.write_event(site, OUTSIDE.as_ref()));
    if let Some(mut input) = child.stdin.take() {
        // What it says of a failure tells more than the broken pipe.
        drop(input.write_all(event.to_string().as_bytes()).await);
    }
    let done = tokio::time::timeout(PATIENCE, child.wait_with_output()).await;
    let done = done.map_err(|_| "its hook gave no answer in 60 seconds")?.map_err(failed)?;
    let said = String::from_utf8_lossy(&[&done.stdout[..], &done.stderr].concat()).into_owned();
    let is_block = done.status.code() == Some(2) || said.contains("\"deny\"");
    // A hook that can't decide blocks too, but it blocks everything.
    let has_decided = match State::open(state, None) {
        Ok(state) => last_seen(state, installer.name()).await.is_ok(),
        Err(_) => false,
    };
    match (has_decided, is_block) {
        (true, true) => Ok(()),
        (true, false) => {
            Err(format!("its hook lets a write to {OUTSIDE} go on, outside the project"))
        }
        (false, _) => Err(format!("its hook can't decide: {}", printable(said.trim()))),
    }
}
