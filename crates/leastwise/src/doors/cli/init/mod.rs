//! `init`.

mod clients;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use futures::future::join_all;
use leastwise_core::policy::Policy;
use leastwise_core::text::quote;
use leastwise_engine::base::disk;
use leastwise_engine::base::disk::LocalDisk;
use leastwise_engine::base::state::State;

use super::signals::stop_signal;
use super::{Locations, Outcome, say};
use crate::Error;
use crate::authoring::analysis;
use crate::authoring::init;
use crate::authoring::init::client::{self, Config};
use crate::authoring::init::document::Document;
use crate::authoring::init::draft::Draft;
use crate::authoring::init::framework::Framework;
use crate::authoring::init::preset::{ASSISTANT, Preset};
use crate::authoring::init::report::{self, pasted};
use crate::authoring::init::restrictions::Restrictions;
use crate::authoring::init::server::{self, Server, UnguardedServer};
use crate::authoring::init::survey::{Surveyed, survey};
use crate::authoring::init::workdir;
use crate::authoring::init::wrap::{self, Backups, Undone};
use crate::doors::hooks::ClientName;

#[derive(Args)]
pub struct Init {
    /// The file that lists your client's MCP servers. `init` starts each to list its tools
    /// [default: the nearest file of Claude Code, Claude Desktop, Cursor or VS Code]
    #[arg(value_name = "MCP_JSON")]
    config: Option<PathBuf>,
    /// The set of roles to put in the policy [default: coding]
    #[arg(long, value_enum)]
    preset: Option<Preset>,
    /// Also edit the client's settings, so that its calls go through Leastwise. An existing policy
    /// is kept. Without this, nothing is guarded yet
    #[arg(long)]
    wrap: bool,
    /// Undo --wrap: take Leastwise out of the client's settings, and keep the policy
    #[arg(long, conflicts_with_all = ["preset", "wrap", "force", "user"])]
    undo: bool,
    /// Replace a policy that exists, and keep a copy of it
    #[arg(long)]
    force: bool,
    /// Guard the servers in your user-wide settings, instead of this project's
    #[arg(long)]
    user: bool,
    /// Guard this coding agent's own tools, shell, subagents and MCP servers. Without this, only
    /// MCP servers are guarded
    #[arg(long, value_enum, conflicts_with_all = ["config", "preset", "user"])]
    client: Option<ClientName>,
}

/// Which servers a policy has, and what there is to say of them.
#[derive(Default)]
struct SortedServers {
    guarded: Vec<Server>,
    left: Vec<UnguardedServer>,
    gaps: Vec<String>,
    /// By an earlier `--wrap`.
    moved: Vec<String>,
}

impl SortedServers {
    /// Something must be guarded, and nothing that was guarded may go back to the client unasked.
    fn check(&self, guarded: usize) -> Result<(), Error> {
        let lost = self.left.iter().filter(|left| guarded == 0 || self.moved.contains(&left.title));
        let causes = lost.map(|UnguardedServer { title, why }| {
            format!(" {} can't be guarded: {why}.", quote(title))
        });
        match String::from_iter(causes) {
            causes if causes.is_empty() && guarded > 0 => Ok(()),
            causes => Err(Error::setup(format!("nothing was written.{causes}"))),
        }
    }
}

impl Init {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        if self.undo {
            return self.undo(locations).map(|()| Outcome::Fine);
        }
        if self.wrap && self.is_team() {
            return Err(Error::setup(
                "this --preset is for a team, but a client is one agent; leave out --wrap, and \
                 run the team with `leastwise serve`",
            ));
        }
        // Dropping the work stops the servers, and removes the drafts that hold their secrets.
        let stop = stop_signal()?;
        tokio::select! {
            done = self.set_up(locations) => done.map(|()| Outcome::Fine),
            () = stop => Ok(Outcome::Exit(130)),
        }
    }

    async fn set_up(&self, locations: &Locations) -> Result<(), Error> {
        if let Some(client) = self.client {
            return self.set_up_client(locations, client).await;
        }
        if self.wrap || self.force {
            clients::check_none(locations)?;
        }
        let Some(config) = self.find()? else {
            let project = client::working_folder()?;
            let stock = self.preset.unwrap_or(Preset::Coding).stock(&project)?;
            say("No client has MCP servers here, so the policy uses the preset's own.")?;
            let gaps = self.write(locations, &stock, &project, None)?;
            report::unprotected(None, &[], gaps).iter().try_for_each(say)?;
            return self.advise(locations, None);
        };
        let backups = Backups::in_state(&locations.folder()?);
        let earlier = backups.wrapping_of(&config)?;
        let entries = match &earlier {
            Some(earlier) => {
                let text = backups.unwrapped(earlier, &config.text)?;
                Document::parse(&config.path, &text)?.members(&config.place)
            }
            None => config.servers.clone(),
        };
        let gateway = entries.iter().find(|(_, entry)| client::is_gateway(entry));
        if let Some((name, _)) = gateway.filter(|_| self.wrap || entries.len() == 1) {
            return Err(Error::setup(format!(
                "{config}: {} runs Leastwise, but wasn't set up with this policy; give that \
                 entry's --policy and --state, or take it out with `leastwise init --undo {}`",
                quote(name),
                pasted(&config.path),
            )));
        }
        let moved = earlier.map(|earlier| earlier.moved).unwrap_or_default();
        let restrictions = Restrictions::of(&config, &moved)?;
        let (servers, left) = server::translate(&entries, &config.project, &restrictions);
        let mut sorted = SortedServers { left, moved, ..SortedServers::default() };
        let role = match self.wrap && !self.force && locations.policy.exists() {
            true => keep_policy(locations, servers, &mut sorted)?,
            false => self
                .draft(locations, &config, servers, &mut sorted)
                .await
                .map(|()| ASSISTANT)?
                .into(),
        };
        if self.wrap {
            wrap(locations, &config, &role, &sorted.guarded)?;
            if sorted
                .guarded
                .iter()
                .any(|it| matches!(it.endpoint, server::Endpoint::Command { .. }))
            {
                say("A server inherits only PATH and the variables in its `pass_env`.")?;
            }
            sorted.gaps.extend(report::lapsing(&restrictions, &sorted.guarded));
        } else if let names @ [_, ..] = &report::variables_to_set(sorted.guarded.iter())[..] {
            let how = if self.is_team() { "Set them for Leastwise" } else { "--wrap sets them" };
            say(format!(
                "The policy reads these environment variables: {}. {how}.",
                names.join(", ")
            ))?;
        }
        sorted.gaps.extend(sorted.guarded.iter().flat_map(report::unredacted));
        report::unprotected(Some(&config), &sorted.left, sorted.gaps).iter().try_for_each(say)?;
        self.advise(locations, Some(&config))
    }

    /// With a preset and no client, there is still a policy to write.
    fn find(&self) -> Result<Option<Config>, Error> {
        if let Some(file) = &self.config {
            return Config::named(file, self.user).map(Some);
        }
        match Config::usual(self.user)?.into_iter().next().transpose()? {
            None if self.preset.is_none() || self.wrap => Err(self.nothing_found()?),
            found => Ok(found),
        }
    }

    fn nothing_found(&self) -> Result<Error, Error> {
        if !self.wrap
            && !self.user
            && let Some(framework) = Framework::of(client::working_folder()?.as_ref())
        {
            framework.steps().iter().try_for_each(say)?;
            return Ok(Error::setup(
                "wrote no policy, since no MCP client has servers here; follow the steps above, or \
                 start from a general policy with --preset",
            ));
        }
        Ok(Error::setup(
            "found no servers of Claude Code, Claude Desktop, Cursor or VS Code; name the file \
             that lists your MCP servers, guard a coding agent with --client (such as `--client \
             claude-code`), or write a general policy with --preset",
        ))
    }

    async fn draft(
        &self,
        locations: &Locations,
        config: &Config,
        mut servers: Vec<Server>,
        sorted: &mut SortedServers,
    ) -> Result<(), Error> {
        if let Ok(old) = Policy::load("", &disk::resolve(&locations.policy)?, &LocalDisk) {
            for server in &mut servers {
                server.start.was_at_root = workdir::is_at_root(&old, &server.name);
            }
        }
        say(format!("Asking the servers of {config} for their tools."))?;
        let mut surveyed = Vec::new();
        for outcome in join_all(servers.into_iter().map(survey)).await {
            match outcome {
                Ok(each) => surveyed.push(each),
                Err(left) => sorted.left.push(left),
            }
        }
        sorted.check(surveyed.len())?;
        sorted.gaps = self.write(locations, &surveyed, &config.project, Some(&config.path))?;
        sorted.guarded = surveyed.into_iter().map(|each| each.server).collect();
        Ok(())
    }

    /// Writes the policy, and returns the gaps that come with its servers.
    fn write(
        &self,
        locations: &Locations,
        servers: &[Surveyed],
        project: &Path,
        config: Option<&Path>,
    ) -> Result<Vec<String>, Error> {
        let (shown, file) = (&locations.policy, disk::resolve(&locations.policy)?);
        let base = Path::new(&file).parent().unwrap_or(Path::new("/"));
        let draft = Draft::new(servers, project, base, config);
        let mut text = draft.text(self.preset.unwrap_or(Preset::Coding));
        text += &init::accepted(&analysis::load_as("the draft", &file, &text)?);
        let old = fs::read(&file).ok();
        if old.as_deref() == Some(text.as_bytes()) {
            say(format!("{} is up to date:", shown.display()))?;
        } else {
            if let Some(old) = &old {
                if !self.force {
                    let help = "this policy exists already; replace it with --force, or name \
                        another file with --policy";
                    return Err(Error::file(shown, help));
                }
                let copy = Backups::in_state(&locations.folder()?).keep(shown, old)?;
                say(format!("Kept the old policy as {}", copy.display()))?;
            }
            let mut options = OpenOptions::new();
            options.write(true).truncate(true).create_new(old.is_none());
            let saved = fs::create_dir_all(base)
                .and_then(|()| options.open(&file)?.write_all(text.as_bytes()));
            saved.map_err(|error| Error::file(shown, error))?;
            say(format!("Wrote {}:", shown.display()))?;
        }
        report::servers(&draft, &program(locations)).iter().try_for_each(say)?;
        Ok(report::gaps(&draft))
    }

    fn advise(&self, locations: &Locations, config: Option<&Config>) -> Result<(), Error> {
        let program = program(locations);
        let file: String = self.config.iter().map(|file| format!(" {}", pasted(file))).collect();
        let user = if self.user { " --user" } else { "" };
        say("")?;
        if self.wrap {
            say("Restart the client. Then, in this folder:")?;
            say(format!(
                "  to approve or refuse calls that wait for you: {program} approve --watch"
            ))?;
            return say(format!("  to go back: {program} init --undo{file}"));
        }
        say("Nothing is guarded yet. Read the policy, then run:")?;
        say(match config {
            _ if self.is_team() => format!("  {program} serve"),
            Some(_) => format!("  {program} init --wrap{user}{file}"),
            None => format!(
                "  {program} mcp --role {ASSISTANT}    (add this to your client as an MCP server)"
            ),
        })
    }

    fn undo(&self, locations: &Locations) -> Result<(), Error> {
        if self.config.is_none() && clients::undo(locations, self.client)? {
            return Ok(());
        }
        if let Some(client) = self.client {
            let name = client.name();
            return Err(Error::setup(format!(
                "{name} isn't set up with this policy; give --policy"
            )));
        }
        let file = self.config.as_deref().map(disk::resolve).transpose()?.map(PathBuf::from);
        // The gateway's entry says where its backup is, from whatever folder this is run.
        let lists = file.iter().flat_map(|file| Config::all_in(file, Path::new("/"))).flatten();
        let entries = lists.flat_map(|list| list.servers.into_values()).filter(client::is_gateway);
        let states = entries.filter_map(|entry| {
            let words = client::strings(entry.get("args"));
            let state = words.iter().skip_while(|word| *word != "--state").nth(1)?;
            Some(PathBuf::from(state))
        });
        for folder in [locations.folder()?].into_iter().chain(states) {
            let backups = Backups::in_state(&folder);
            let mut wrappings = backups.wrappings()?;
            wrappings.retain(|each| file.as_ref().is_none_or(|file| *file == each.config));
            for wrapping in &wrappings {
                let undone = backups.undo(wrapping)?;
                say(format!("Restored {}. Restart the client.", wrapping.config.display()))?;
                if let Undone::Merged { edited, original } = undone {
                    say("The file was edited since it was wrapped. Your edits stay, except in")?;
                    say("Leastwise's own entry, such as a new token. Both versions are kept:")?;
                    say(format!("  before it was wrapped: {}", original.display()))?;
                    say(format!("  until just now: {}", edited.display()))?;
                }
            }
            if !wrappings.is_empty() {
                return Ok(());
            }
        }
        Err(Error::setup(
            "nothing is wrapped with this policy, so there is nothing to undo; name the client's \
             file, or give the --policy that you used with --wrap",
        ))
    }

    fn is_team(&self) -> bool {
        self.preset.is_some_and(|preset| preset != Preset::Coding)
    }
}

/// This program as the user would type it, to get this policy and state.
pub(super) fn program(locations: &Locations) -> String {
    let mut program = String::from("leastwise");
    if locations.policy != Path::new("leastwise.toml") {
        program += &format!(" --policy {}", pasted(&locations.policy));
    }
    program.extend(locations.state.iter().map(|state| format!(" --state {}", pasted(state))));
    program
}

/// Sorts the servers, and returns the role for the client.
fn keep_policy(
    locations: &Locations,
    servers: Vec<Server>,
    sorted: &mut SortedServers,
) -> Result<String, Error> {
    let shown = locations.policy.to_string_lossy();
    let policy = Policy::load(&shown, &disk::resolve(&locations.policy)?, &LocalDisk)?;
    let usable = policy.roles.iter().filter(|(_, role)| {
        role.entry.is_some()
            && role.params.is_empty()
            && !role.has_command()
            && role.spawns.is_empty()
    });
    let role = match Vec::from_iter(usable.map(|(name, _)| name.as_str()))[..] {
        [only] => only,
        ref names if names.contains(&ASSISTANT) => ASSISTANT,
        _ => {
            let help = format!(
                "this policy has no entry role `{ASSISTANT}` for the client to act as; add one \
                 with an `entry`, or replace the policy with --force"
            );
            return Err(Error::file(&locations.policy, help));
        }
    };
    sort_by_policy(&shown, &policy, role, servers, sorted);
    sorted.check(sorted.guarded.len())?;
    say(format!("Using {shown} as it is.")).map(|()| role.into())
}

/// Sorts the servers by whether the policy has them. A server that was wrapped stays so: taking it
/// out of the policy must not hand it back unguarded.
fn sort_by_policy(
    shown: &str,
    policy: &Policy,
    role: &str,
    servers: Vec<Server>,
    sorted: &mut SortedServers,
) {
    for server in servers {
        let is_known = policy.servers.get(&server.name).is_some_and(|known| !known.is_host());
        let excess = policy
            .roles
            .get(role)
            .and_then(|role| server.limits.exceeded_by(policy, role, &server.name));
        let why = match excess {
            _ if !is_known => Some(format!("{shown} has no `servers.{}`; add it", server.name)),
            excess => excess.map(|excess| format!("{shown} {excess}; change that")),
        };
        match why {
            Some(why) if !sorted.moved.contains(&server.title) => {
                sorted
                    .left
                    .push(UnguardedServer { title: server.title, why: why + ", or give --force" });
            }
            why => {
                let gap = why.filter(|_| is_known);
                sorted
                    .gaps
                    .extend(gap.map(|why| format!("The server {}: {why}.", quote(&server.title))));
                sorted.guarded.push(server);
            }
        }
    }
}

fn wrap(
    locations: &Locations,
    config: &Config,
    role: &str,
    servers: &[Server],
) -> Result<(), Error> {
    let (policy, state) = (disk::resolve(&locations.policy)?, locations.folder()?);
    let env = servers.iter().flat_map(|server| &server.variables);
    let env = env.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    let mut entry = wrap::entry(config, [&policy, &state.to_string_lossy(), role], env)?;
    // The client now times every call by this entry. A short time would hold for all the servers.
    let longest = servers.iter().filter_map(|server| server.timeout).max();
    if let Some((entry, longest)) = entry.as_object_mut().zip(longest.filter(|it| it.seconds > 60))
    {
        entry.insert("timeout".into(), longest.written.into());
    }
    let moved: Vec<String> = servers.iter().map(|server| server.title.clone()).collect();
    let names = Vec::from_iter(moved.iter().map(|name| quote(name))).join(", ");
    // So that `approve --watch` can be started before the client is.
    if locations.store.is_none() && !State::exists(&state) {
        State::create(state.clone(), None, None)?;
    }
    match Backups::in_state(&state).wrap(config, moved, entry)? {
        Some(backup) => {
            say(format!("{config} now reaches {names} through Leastwise."))?;
            say(format!("The file's backup is {}", backup.display()))
        }
        None => say(format!("{config} already reaches {names} through Leastwise.")),
    }
}
