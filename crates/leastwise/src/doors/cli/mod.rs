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
mod signals;
mod store;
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

const ABOUT: &str = "\
Leastwise checks each tool call of your LLM agents against a policy, before the call runs.

Start in your project's folder, with one of these:
  leastwise init --client claude-code   Write a policy for Claude Code (or codex, gemini, opencode)
  leastwise init                        Write one for an MCP client, or see the steps for Python
Each prints what to run next. For more about a command, run `leastwise COMMAND --help`.";

#[derive(Parser)]
#[command(name = "leastwise", version, about = ABOUT)]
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
    /// The folder for Leastwise's keys and database [default: a folder of this policy's own, under
    /// your state directory]
    #[arg(long, global = true, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Use the PostgreSQL database at this postgres:// URL [default: SQLite, in the state folder]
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
    /// Write a first policy, and set up a coding agent or an MCP client to use it
    ///
    /// Without --wrap, `init` writes only the policy, so that you can read it first. With --wrap,
    /// it also edits the client's settings, so that the client's calls go through Leastwise.
    ///
    /// Examples:
    ///   leastwise init --client claude-code          Write a policy for Claude Code
    ///   leastwise init --client claude-code --wrap   Start guarding Claude Code
    ///   leastwise init .cursor/mcp.json --wrap       Guard the MCP servers in this file
    ///   leastwise init --undo                        Restore the client's settings
    #[command(verbatim_doc_comment)]
    Init(init::Init),
    /// Tell the policy what each tool of an MCP server does, so that fewer calls need approval
    ///
    /// A profile says whether each tool reads, writes or is critical (hard to undo). This command
    /// guesses from the tools' definitions, and adds the guesses that you confirm to the policy.
    ///
    /// Examples:
    ///   leastwise profile jira
    ///   leastwise profile jira --confirm read,write --set close_issue=critical
    #[command(verbatim_doc_comment)]
    Profile(profile::Profile),
    /// Run Leastwise as a server, with its HTTP API, MCP endpoint and browser console
    Serve(serve::Serve),
    /// Serve the policy's MCP servers to one agent over stdio, and check each call
    ///
    /// This is the gateway: the one MCP server that a client starts in place of its own servers.
    /// `leastwise init --wrap` puts this command in the client's settings for you.
    ///
    /// Example:
    ///   leastwise mcp --role assistant
    #[command(verbatim_doc_comment)]
    Mcp(agent::Mcp),
    /// Run an agent's program in a sandbox, with only the files and network that its role allows
    ///
    /// Example:
    ///   leastwise run --role assistant --request "Fix the tests." -- python3 agent.py
    #[command(verbatim_doc_comment)]
    Run(agent::Run),
    /// Check one hook event of a coding client (the client runs this, once `init` has set it up)
    Hook(hook::Hook),
    /// Run a command that a hook has admitted
    #[command(hide = true)]
    Shell(hook::Shell),
    /// Serve one coding client's hooks for as long as it runs
    #[command(hide = true)]
    Keeper(hook::Keeper),
    /// Test the sandbox and each coding client's hooks, and say how to fix what fails
    Doctor(doctor::Doctor),
    /// Find the policy's weak points, and show what each role can do itself or through others
    Check(check::Check),
    /// Show whether the policy would allow a call, deny it or ask a person, and why
    ///
    /// No tool is called. With --via, you describe what happened before the call.
    ///
    /// Examples:
    ///   leastwise explain --role assistant --tainted app.send_mail '{"to": "eve@example.com"}'
    ///   leastwise explain --role lead --via spawn:researcher --via report:writer app.send_mail
    #[command(verbatim_doc_comment)]
    Explain(explain::Explain),
    /// Print a first policy for the outline of an app that is on standard input
    #[command(hide = true)]
    Draft,
    /// Print a diff that fits the policy to what your agents really did
    ///
    /// For runs made with --observe, the diff adds what the agents used and the policy lacks.
    /// For other runs, it removes what they didn't use. The policy file is not changed.
    ///
    /// Example:
    ///   leastwise learn --all > policy.diff
    ///   patch -p0 < policy.diff   (once you have read the diff)
    #[command(verbatim_doc_comment)]
    Learn(learn::Learn),
    /// Read a Python agent project without running it, and report its weak points
    Review(review::Review),
    /// List the calls that wait for a person's approval, and approve or refuse them
    Approve(approve::Approve),
    /// List the approvals that Leastwise was told to remember, or forget some
    Answers(answers::Answers),
    /// Print a one-time login link for the browser console of `leastwise serve`
    Console(console::Console),
    /// Print a paragraph for your system prompt that explains the tags around untrusted text
    Prompt,
    /// Print the record of what agents did, and what Leastwise decided
    Log(log::Log),
    /// Print the whole record as JSON Lines, for another system to read
    Export(log::Export),
    /// List alerts about suspicious activity, or acknowledge them
    Alerts(alerts::Alerts),
    /// Show the steps that led from the user's request to a call or an agent
    Trace(trace::Trace),
    /// Stop an agent and its descendants, or a whole run, from making any more calls
    Revoke(revoke::Revoke),
    /// List the MCP tool definitions that Leastwise has saved, or accept ones that changed
    Tools(tools::Tools),
    /// Log in to a remote MCP server with OAuth, or list the logins
    Login(login::Login),
    /// Log out of a remote MCP server, and revoke its tokens
    Logout(login::Logout),
    /// Refresh a login for a gateway, which it may outlive
    #[command(hide = true, name = leastwise_engine::oauth::refresh::COMMAND)]
    RefreshLogin,
    /// List, rotate or revoke the root keys, which sign agents' tokens
    Keys(keys::Keys),
    /// List, add or revoke credentials for your apps and for the people who approve calls
    Operators(operators::Operators),
    /// Move Leastwise's database from SQLite to PostgreSQL
    #[command(subcommand)]
    Store(store::Store),
    /// Inspect or verify an agent's token (the signed statement of its rights), offline
    #[command(subcommand)]
    Token(token::Token),
    /// Check the record for tampering, print a checkpoint of it, or archive its old entries
    #[command(subcommand)]
    Audit(audit::Audit),
    /// Print the JSON Schema of the policy, for editors
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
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
