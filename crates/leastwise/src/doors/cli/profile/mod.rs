//! `profile`.

mod dialogue;
mod listing;
mod offered;

use std::fs;
use std::io::{IsTerminal, Write};
use std::path::Path;

use clap::{Args, ValueEnum};
use leastwise_core::Disk;
use leastwise_core::policy::rule::server_of;
use leastwise_core::policy::{Effect, Policy};
use leastwise_core::text::{quote, suggest};
use leastwise_engine::base::disk::{self, LocalDisk};

use self::dialogue::Dialogue;
use super::init::program;
use super::signals::stop_signal;
use super::{Locations, Outcome, say, written};
use crate::Error;
use crate::authoring::analysis::load_as;
use crate::authoring::profile::{self, Draft, Group, rules};

#[derive(Args)]
pub struct Profile {
    /// The policy's name for the MCP server. With no options, you confirm each group of guesses at
    /// the terminal
    server: String,
    /// Confirm the guesses of these groups
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    confirm: Vec<Group>,
    /// Give a tool the effect read, write or critical, or with skip leave it without a profile
    #[arg(long, value_name = "TOOL=EFFECT", value_delimiter = ',', value_parser = correction)]
    set: Vec<(String, Option<Effect>)>,
    /// Also move reads and writes that already have a profile from the roles' `ask` to `allow`
    #[arg(long)]
    allow: bool,
    /// Add the confirmed tools to the profile, and change no role
    #[arg(long, conflicts_with = "allow")]
    keep_rules: bool,
    /// Print the guesses as TOML, to correct and add to the policy yourself
    #[arg(long, conflicts_with_all = ["confirm", "set", "allow", "keep_rules"])]
    print: bool,
}

/// The policy as it was when the command began.
struct Original {
    file: String,
    text: String,
    policy: Policy,
}

impl Profile {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        // Dropping the work stops the server.
        let stop = stop_signal()?;
        tokio::select! {
            done = self.describe(locations) => done,
            () = stop => Ok(Outcome::Exit(130)),
        }
    }

    async fn describe(&self, locations: &Locations) -> Result<Outcome, Error> {
        let (original, name) = (Original::read(locations)?, self.server.as_str());
        let servers = original.policy.servers.iter().filter(|(_, server)| !server.is_host());
        let Some((_, server)) = servers.clone().find(|(other, _)| *other == name) else {
            let help = suggest(name, servers.map(|(name, _)| name));
            return Err(Error::setup(format!(
                "the policy has no MCP server {}; {help}",
                quote(name)
            )));
        };
        let offered = offered::tools(locations, &original.file, name, server).await?;
        let names = Vec::from_iter(offered.iter().map(|(tool, _)| tool.clone()));
        let held = profile::placeholders(&original.text, name)?;
        let mut draft = Draft::new((name, server), offered, &held);
        if self.print {
            let printed = std::io::stdout().write_all(draft.guesses().as_bytes());
            return written(printed).map(|()| Outcome::Fine);
        }
        listing::opening(&draft, names.len())?;
        let is_told = self.allow || !self.confirm.is_empty() || !self.set.is_empty();
        let is_attended = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut dialogue = (is_attended && !is_told).then(Dialogue::new);
        let command = format!("{} profile {name}", program(locations));
        match &mut dialogue {
            Some(dialogue) => {
                if !dialogue.go_through(&mut draft).await? {
                    return say("Nothing was written.").map(|()| Outcome::Fine);
                }
            }
            None if is_told => {
                self.follow_flags(&mut draft, &names)?;
                listing::confirmed(&draft)?;
            }
            None => listing::unconfirmed(&draft, &command)?,
        }

        let is_new = |tool: &str| draft.confirmed().any(|(it, _)| it.name == tool);
        let described = match draft.confirmed().next() {
            Some(_) => draft.added_to(&original.text)?,
            None => original.text.clone(),
        };
        // A role that was allowed some of these tools asks about the others by its owner's choice.
        let is_unused = original
            .policy
            .roles
            .values()
            .flat_map(|role| &role.own)
            .all(|it| it.rule.ask || server_of(&it.name) != name);
        let takes_all = self.allow || is_unused && !is_told;
        let wanted = |tool: &str| !self.keep_rules && (takes_all || is_new(tool));
        let edited = rules::allow((&original.file, &described), name, wanted)?;
        listing::edit(locations, &described, &edited)?;
        let takes_rules = match &mut dialogue {
            _ if edited.text == described => false,
            Some(dialogue) => match dialogue.agrees("Make this edit of the rules?").await? {
                Some(agrees) => agrees,
                None => return say("Nothing was written.").map(|()| Outcome::Fine),
            },
            None if is_told => true,
            None => say(format!("To make this edit: {command} --allow")).map(|()| false)?,
        };
        let text = if takes_rules { edited.text } else { described };
        if text == original.text {
            return say("Nothing was written.").map(|()| Outcome::Fine);
        }
        let policy = load_as("the edited policy", &original.file, &text)?;
        original.replace(&text)?;
        listing::closing(locations, &draft, &policy, &names)?;
        let found = rules::new_findings(&original.policy, &policy);
        found.iter().try_for_each(|it| say(format!("`check` now finds that {}", it.message)))?;
        Ok(if found.is_empty() { Outcome::Fine } else { Outcome::Findings })
    }

    fn follow_flags(&self, draft: &mut Draft, offered: &[String]) -> Result<(), Error> {
        for group in &self.confirm {
            draft.members(*group).into_iter().try_for_each(|at| draft.confirm(at))?;
        }
        for (name, effect) in &self.set {
            match draft.tools.iter().position(|tool| tool.name == *name) {
                Some(at) => draft.correct(at, *effect)?,
                None if offered.contains(name) => say(format!(
                    "{} is described already, and stays as it is. To change it, edit the policy.",
                    quote(name)
                ))?,
                None => {
                    let (tool, help) = (quote(name), suggest(name, offered));
                    return Err(Error::setup(format!("the server has no tool {tool}; {help}")));
                }
            }
        }
        Ok(())
    }
}

impl Original {
    fn read(locations: &Locations) -> Result<Self, Error> {
        let file = disk::resolve(&locations.policy)?;
        let text = LocalDisk.read(&file).map_err(|cause| Error::file(&locations.policy, cause))?;
        let policy = load_as(&locations.policy.to_string_lossy(), &file, &text)?;
        Ok(Self { file, text, policy })
    }

    /// Whole or not at all, since a gateway may load it at any moment.
    fn replace(&self, text: &str) -> Result<(), Error> {
        let path = Path::new(&self.file);
        if LocalDisk.read(&self.file).ok().as_ref() != Some(&self.text) {
            return Err(Error::file(
                path,
                "the policy was changed meanwhile, so nothing was written; run this again",
            ));
        }
        let save = || {
            let mut new = tempfile::NamedTempFile::new_in(&self.policy.base)?;
            new.write_all(text.as_bytes())?;
            new.as_file().set_permissions(fs::metadata(path)?.permissions())?;
            new.as_file().sync_all()?;
            Ok::<_, std::io::Error>(new.persist(path)?)
        };
        save().map(drop).map_err(|error| Error::file(path, error))
    }
}

/// `Some(None)` leaves a tool without a profile.
fn effect(word: &str) -> Option<Option<Effect>> {
    match word {
        "r" | "read" => Some(Some(Effect::Read)),
        "w" | "write" => Some(Some(Effect::Write)),
        "c" | "critical" => Some(Some(Effect::Critical)),
        "s" | "skip" => Some(None),
        _ => None,
    }
}

fn correction(text: &str) -> Result<(String, Option<Effect>), &'static str> {
    let parts = text.rsplit_once('=').and_then(|(tool, word)| Some((tool.into(), effect(word)?)));
    parts.ok_or("give TOOL=read, TOOL=write, TOOL=critical or TOOL=skip")
}

fn groups() -> impl Iterator<Item = Group> {
    Group::value_variants().iter().copied()
}
