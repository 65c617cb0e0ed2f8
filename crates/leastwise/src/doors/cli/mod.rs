//! The command line.

mod agent;
mod alerts;
mod answers;
mod approve;
mod audit;
mod check;
mod console;
mod doctor;
mod draft;
mod editing;
mod explain;
mod hook;
mod init;
mod keys;
mod learn;
mod log;
mod logging;
mod login;
mod operators;
mod profile;
mod review;
mod revoke;
mod serve;
mod store;
mod suspend;
mod token;
mod tools;
mod trace;
mod vouchers;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use leastwise_core::loader::parse_duration;
use leastwise_core::text::printable;
use leastwise_engine::Engine;
use leastwise_engine::base::state::State;
use tracing_subscriber::filter::LevelFilter;

use crate::Error;

/// A security runtime for teams of LLM agents.
#[derive(Parser)]
#[command(name = "leastwise", version)]
struct Cli {
    #[command(flatten)]
    locations: Locations,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
struct Locations {
    /// The policy file
    #[arg(long, global = true, value_name = "FILE", default_value = "leastwise.toml")]
    policy: PathBuf,
    /// The state folder [default: one for this policy, under your state directory]
    #[arg(long, global = true, value_name = "DIR")]
    state: Option<PathBuf>,
    /// A postgres:// URL [default: a file in the state folder]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "LEASTWISE_STORE",
        hide_env_values = true
    )]
    store: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a policy from an MCP client's servers, and point the client at the gateway
    Init(init::Init),
    /// Draft a profile from a server's tools, and have the policy use what you confirm
    Profile(profile::Profile),
    /// Run the HTTP API and the MCP gateway
    Serve(serve::Serve),
    /// Be one agent's MCP server on standard input and output
    Mcp(agent::Mcp),
    /// Run a program as an isolated agent, in a sandbox
    Run(agent::Run),
    /// Answer one event of a coding client's hooks, on standard input and output
    Hook(hook::Hook),
    /// Run a command that a hook has admitted
    #[command(hide = true)]
    Shell(hook::Shell),
    /// Serve one coding client's hooks for as long as it runs
    #[command(hide = true)]
    Keeper(hook::Keeper),
    /// Say whether the sandbox and each coding client's hooks work, and how to mend them
    Doctor(doctor::Doctor),
    /// Show what each role can use and cause, and the policy's weak points
    Check(check::Check),
    /// Give the verdict on a call after a chain of spawns and messages, layer by layer
    Explain(explain::Explain),
    /// Print a first policy for the outline of an app that is on standard input
    #[command(hide = true)]
    Draft,
    /// Propose a policy that fits recorded runs, as a diff: wider for observed runs, else tighter
    Learn(learn::Learn),
    /// Read a Python agent project without running it, and report its weak points
    Review(review::Review),
    /// List the calls that wait for a person, and answer them
    Approve(approve::Approve),
    /// List the answers that are remembered, and forget them
    Answers(answers::Answers),
    /// Print a link that logs a browser in to the console, once
    Console(console::Console),
    /// Print the paragraph that explains the labels, for a system prompt
    Prompt,
    /// Print the record
    Log(log::Log),
    /// Write the whole record as JSON Lines
    Export(log::Export),
    /// List alerts, and acknowledge them
    Alerts(alerts::Alerts),
    /// Follow a call or an agent back to the user's request
    Trace(trace::Trace),
    /// Revoke an agent and all beneath it, or a whole run
    Revoke(revoke::Revoke),
    /// List pinned tools with their arguments, and accept changed ones
    Tools(tools::Tools),
    /// Log in to a remote server with OAuth, or list the logins
    Login(login::Login),
    /// Revoke and delete the login to a remote server
    Logout(login::Logout),
    /// Refresh a login for a gateway, which it may outlive
    #[command(hide = true, name = leastwise_engine::oauth::refresh::COMMAND)]
    RefreshLogin,
    /// List, rotate and revoke the root keys
    Keys(keys::Keys),
    /// Add, list and revoke the named credentials of hosts and approvers
    Operators(operators::Operators),
    /// Move the store to PostgreSQL
    #[command(subcommand)]
    Store(store::Store),
    /// Inspect or verify an agent's token, offline
    #[command(subcommand)]
    Token(token::Token),
    /// Verify the record, export a checkpoint of it, or archive its old part
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Print the JSON Schema of the policy, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// How a command that ran to its end came out.
enum Outcome {
    Fine,
    Findings,
    /// As the program that `run` started did.
    Exit(u8),
}

impl Locations {
    /// The state of an earlier start. These commands work even when the policy no longer loads.
    fn open(&self) -> Result<State, Error> {
        State::open(self.folder()?, self.store.as_deref())
    }

    async fn engine(&self) -> Result<Arc<Engine>, Error> {
        self.engine_as(false).await
    }

    async fn engine_as(&self, observing: bool) -> Result<Arc<Engine>, Error> {
        Engine::start_as(
            observing,
            &self.policy,
            self.state.as_deref(),
            self.store.as_deref(),
            Some(super::http::serve_isolated),
        )
        .await
    }

    fn folder(&self) -> Result<PathBuf, Error> {
        State::locate(&self.policy, self.state.as_deref())
    }
}

/// Runs the program. The exit status is 0 if fine, 1 for findings, and 2 for unusable input.
pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == leastwise_sandbox::HELPER_ARGUMENT) {
        return leastwise_sandbox::help();
    }
    drop(
        std::env::current_exe()
            .map(|program| leastwise_engine::sandboxes::OWN_PROGRAM.set(program)),
    );
    let Cli { locations, command } = Cli::parse();
    // These run for each call of a coding client's, so they start nothing that they don't need.
    let command = match command {
        Command::Hook(command) => return command.run(&locations),
        Command::Shell(command) => return command.run(),
        command => command,
    };
    let level = match command {
        // What a server prints would bury the questions.
        Command::Profile(_) => LevelFilter::WARN,
        _ => LevelFilter::INFO,
    };
    let serves_agents = matches!(
        command,
        Command::Serve(_) | Command::Mcp(_) | Command::Run(_) | Command::Keeper(_)
    );
    let mut log = logging::Log::start(level, serves_agents);
    if serves_agents {
        leastwise_sandbox::open_files::raise_limit();
    }

    let outcome = leastwise_engine::base::bulk::runtime()
        .map_err(|error| Error::setup(error.to_string()))
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(&locations, command));
            // A read of standard input can't be interrupted, so it is not waited for.
            runtime.shutdown_background();
            outcome
        });
    let status = match outcome {
        Ok(Outcome::Fine) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::FAILURE,
        Ok(Outcome::Exit(code)) => ExitCode::from(code),
        Err(error) => {
            drop(log.write_all(format!("error: {error}\n").as_bytes()));
            ExitCode::from(2)
        }
    };
    drop(log.flush());
    status
}

async fn run(locations: &Locations, command: Command) -> Result<Outcome, Error> {
    match command {
        Command::Init(command) => command.run(locations).await,
        Command::Profile(command) => command.run(locations).await,
        Command::Serve(command) => command.run(locations).await,
        Command::Mcp(command) => command.run(locations).await,
        Command::Run(command) => command.run(locations).await,
        Command::Keeper(command) => command.run(locations).await,
        Command::Hook(_) | Command::Shell(_) => Ok(Outcome::Fine),
        Command::Doctor(command) => command.run(locations).await,
        Command::Approve(command) => command.run(locations).await,
        Command::Answers(command) => command.run(locations).await,
        Command::Console(command) => command.run(locations).await,
        Command::Prompt => say(leastwise_core::trust::label::PROMPT).map(|()| Outcome::Fine),
        Command::Check(command) => command.run(locations),
        Command::Explain(command) => command.run(locations).await,
        Command::Draft => draft::run(locations),
        Command::Learn(command) => command.run(locations).await,
        Command::Review(command) => command.run(),
        Command::Keys(command) => command.run(locations).await,
        Command::Operators(command) => command.run(locations).await,
        Command::Store(command) => command.run(locations).await,
        Command::Token(command) => command.run(locations),
        Command::Log(command) => command.run(locations).await,
        Command::Export(command) => command.run(locations).await,
        Command::Alerts(command) => command.run(locations).await,
        Command::Trace(command) => command.run(locations).await,
        Command::Revoke(command) => command.run(locations).await,
        Command::Tools(command) => command.run(locations).await,
        Command::Login(command) => command.run(locations).await,
        Command::Logout(command) => command.run(locations).await,
        Command::RefreshLogin => login::refresh().await,
        Command::Audit(command) => command.run(locations).await,
        Command::Schema => editing::schema(),
        Command::Completions { shell } => editing::completions(shell),
    }
}

/// Prints one line, which stays one line of plain text whatever an agent put into it.
fn say(line: impl std::fmt::Display) -> Result<(), Error> {
    written(writeln!(std::io::stdout(), "{}", printable(&line.to_string())))
}

fn written(outcome: std::io::Result<()>) -> Result<(), Error> {
    match outcome {
        // As after `| head`. The reader has all that it wanted.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => {
            written.map_err(|error| Error::setup(format!("can't write the output: {error}")))
        }
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let none = ["0", "0s"].contains(&text).then_some(Duration::ZERO);
    none.or_else(|| parse_duration(text)).ok_or("give a duration such as 1h, or 0s")
}

/// On standard error, for each 50,000 records: as one line that changes, where that is a terminal.
fn progress(done: u64, all: u64) {
    let mut errors = std::io::stderr();
    if done.is_multiple_of(50_000) {
        let end = if errors.is_terminal() { '\r' } else { '\n' };
        drop(write!(errors, "{done} of {all} records{end}"));
    }
}
