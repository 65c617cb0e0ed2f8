//! `hook` and `shell`, which a coding client starts, and the `keeper` that serves them.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use clap::Args;
use leastwise_engine::base::disk;

use super::{Locations, Outcome};
use crate::Error;
use crate::authoring::init::own_program;
use crate::doors::hooks::claude_line::Line;
use crate::doors::hooks::{self, Address, ClientName, Reply, Request};

/// An event can hold a whole file, twice.
const MAX_EVENT_BYTES: u64 = 64 << 20;
const NESTED: &str = "\nLeastwise's sandbox can't start inside Codex's. To ask the user, make the \
    call again with `sandbox_permissions: \"require_escalated\"`.";

#[derive(Args)]
pub struct Hook {
    /// The coding client whose event is on standard input
    #[arg(value_enum)]
    client: ClientName,
    /// The policy's role for each conversation's main agent
    #[arg(long, default_value = "assistant")]
    role: String,
    /// Be Claude Code's shell prefix, and run this line
    #[arg(long, hide = true, allow_hyphen_values = true)]
    line: Option<String>,
}

impl Hook {
    pub(super) fn run(self, locations: &Locations) -> ExitCode {
        if let Some(line) = &self.line {
            return finish(self.run_line(locations, line).unwrap_or_else(|error| {
                Reply::not_run(format!("Leastwise can't run this command: {error}"))
            }));
        }
        let mut event = String::new();
        let read = std::io::stdin().take(MAX_EVENT_BYTES).read_to_string(&mut event);
        let read = read.map_err(|error| Error::setup(format!("can't read the event: {error}")));
        let reply = read.and_then(|_| self.ask(locations, event.clone()));
        finish(reply.unwrap_or_else(|error| self.client.failure(&event, &error)))
    }

    fn ask(&self, locations: &Locations, event: String) -> Result<Reply, Error> {
        let (policy, state) = (disk::resolve(&locations.policy)?, locations.folder()?);
        let owner = hooks::client_process();
        let mut keeper = Command::new(own_program()?);
        keeper.args(["keeper", self.client.name(), "--role", &self.role, "--policy", &policy]);
        keeper.arg("--state").arg(&state).arg("--owner").arg(owner.to_string());
        keeper.envs(locations.store.iter().map(|url| ("LEASTWISE_STORE", url)));
        let address = Address::new(&state, self.client, &self.role, owner);
        address.ask(&Request::Hook { event, variables: self.client.variables() }, Some(keeper))
    }

    fn run_line(&self, locations: &Locations, line: &str) -> Result<Reply, Error> {
        let cwd = std::env::current_dir().unwrap_or_default();
        let read = Line::read(line, std::env::var_os("CLAUDE_PROJECT_DIR").is_some());
        let unknown = || {
            Error::setup(
                "this version of Claude Code wraps commands in an unknown way; ask the user to \
                 update Leastwise",
            )
        };
        let Line::Command { command, folder_to } = read.ok_or_else(unknown)? else {
            return Ok(Reply::not_run(Command::new("/bin/sh").args(["-c", line]).exec()));
        };
        let conversation = std::env::var("CLAUDE_CODE_SESSION_ID").map_err(|_| unknown())?;
        let request =
            Request::Command { conversation, command, cwd: cwd.clone(), env: variables() };
        let owner = hooks::client_process();
        let address = Address::new(&locations.folder()?, self.client, &self.role, owner);
        let reply = address.ask(&request, None)?;
        if let (Some(command), true) = (&reply.unconfined, reply.is_plain) {
            let mut bash = Command::new("bash");
            let error = bash.current_dir(cwd).args(["-c", command]).stdin(Stdio::null()).exec();
            return Ok(Reply::not_run(error));
        }
        if reply.unconfined.is_some() {
            // The line loads the user's aliases and functions, which were saved for one shell.
            let shell = if line.contains("/snapshot-zsh-") { "zsh" } else { "bash" };
            let error = Command::new(shell).current_dir(cwd).args(["-c", line]).exec();
            return Ok(Reply::not_run(error));
        }
        note_folder(Some(folder_to), &reply);
        Ok(reply)
    }
}

#[derive(Args)]
pub struct Shell {
    /// The keeper's socket, and the command's number there
    socket: PathBuf,
    ticket: String,
    /// Write the folder in which the command ends to this file
    #[arg(long, value_name = "FILE")]
    folder_to: Option<PathBuf>,
    /// Refuse a socket that isn't in this folder, so that a client's rule can allow any words after
    #[arg(long, value_name = "FOLDER", conflicts_with = "folder_to")]
    within: Option<PathBuf>,
    /// The command, for people and for the client's own rules. What runs is what was admitted
    #[arg(last = true)]
    shown: Vec<String>,
}

impl Shell {
    pub(super) fn run(self) -> ExitCode {
        if self.within.as_deref().is_some_and(|it| self.socket.parent() != Some(it)) {
            return finish(Reply::not_run(
                "Leastwise: the command didn't run, since its socket is outside the --within \
                 folder.",
            ));
        }
        let cwd = std::env::current_dir().unwrap_or_default();
        let request = Request::Shell { ticket: self.ticket, cwd: cwd.clone(), env: variables() };
        let reply = Address::at(self.socket).ask(&request, None).unwrap_or_else(|error| {
            Reply::not_run(format!("{error}{}", self.within.map_or("", |_| NESTED)))
        });
        if let Some(command) = &reply.unconfined {
            let error = Command::new("bash").current_dir(cwd).args(["-c", command]).exec();
            return finish(Reply::not_run(error));
        }
        note_folder(self.folder_to, &reply);
        finish(reply)
    }
}

fn variables() -> Vec<(String, String)> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    std::env::vars_os().filter_map(text).collect()
}

/// The next command then starts where this one ended.
fn note_folder(file: Option<PathBuf>, reply: &Reply) {
    if let Some((file, folder)) = file.zip(reply.cwd.as_ref()) {
        drop(std::fs::write(file, folder.as_os_str().as_encoded_bytes()));
    }
}

fn finish(Reply { stdout, stderr, code, .. }: Reply) -> ExitCode {
    drop(std::io::stderr().write_all(stderr.as_bytes()));
    match std::io::stdout().write_all(stdout.as_bytes()).and_then(|()| std::io::stdout().flush()) {
        Ok(()) => code.into(),
        Err(_) => 2.into(),
    }
}

#[derive(Args)]
pub struct Keeper {
    #[command(flatten)]
    hook: Hook,
    /// The client's process
    #[arg(long)]
    owner: i32,
}

impl Keeper {
    pub(super) async fn run(self, locations: &Locations) -> Result<Outcome, Error> {
        let Hook { client, role, .. } = self.hook;
        let stop = super::signals::stop_signal()?;
        let engine = locations.engine().await?;
        let served =
            hooks::keep(&engine, (client, role), &locations.policy, self.owner, stop).await;
        engine.stop().await;
        served.map(|()| Outcome::Fine)
    }
}
